"""Probability calibration, equivalent to scikit-learn's `CalibratedClassifierCV(ensemble=False)`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from engine.preprocessing.feature_encoder import Matrix
from engine.problem.response import compute_response
from engine.schema.recipe import Calibration
from engine.sklearn_internals import sigmoid_calibrator
from engine.tables.array_types import Array


@dataclass(frozen=True)
class CalibratedClassifier:
    """A fitted estimator with a calibrator per class. A binary classifier has one, for the second class."""

    estimator: Any
    calibrators: list[Any]

    @property
    def classes_(self) -> Array:
        return np.asarray(self.estimator.classes_)

    def predict_proba(self, matrix: Matrix) -> Array:
        """Return calibrated probabilities for `matrix`, normalized to sum to 1 in each row."""
        scores = compute_raw_scores(self.estimator, matrix).T
        probabilities = np.column_stack(
            [calibrator.predict(score) for calibrator, score in zip(self.calibrators, scores, strict=True)]
        )
        if len(self.calibrators) == 1:
            return np.column_stack([1 - probabilities, probabilities]).clip(0, 1)
        totals = probabilities.sum(axis=1, keepdims=True)
        return np.asarray(
            np.divide(
                probabilities, totals, out=np.full_like(probabilities, 1 / len(self.calibrators)), where=totals > 0
            )
        )


def compute_raw_scores(estimator: Any, matrix: Matrix) -> Array:
    """Return the calibrators' input. Decision-function margins are preferred, since they do not saturate at 0 and 1."""
    seen_classes = estimator.classes_
    if hasattr(estimator, "decision_function"):
        return np.asarray(estimator.decision_function(matrix)).reshape(matrix.shape[0], -1)
    return compute_response(estimator, matrix, max(seen_classes) + 1)[
        :, seen_classes[1:] if len(seen_classes) == 2 else seen_classes
    ]


def fit_calibration(estimator: Any, method: Calibration, scores: Array, y: Array) -> CalibratedClassifier:
    """Fit calibrators for `estimator`. `scores` are out-of-fold results of `compute_raw_scores`."""
    from sklearn.isotonic import IsotonicRegression

    calibrators = [
        (
            IsotonicRegression(out_of_bounds="clip") if method == "isotonic" else sigmoid_calibrator.create_calibrator()
        ).fit(score, (y == class_index).astype(int))
        for class_index, score in zip(estimator.classes_[-scores.shape[1] :], scores.T, strict=True)
    ]
    return CalibratedClassifier(estimator, calibrators)
