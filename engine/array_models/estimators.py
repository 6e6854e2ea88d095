"""Array models behind the methods of the scikit-learn estimators that they replace."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from engine.array_models.base import Array, ArrayModel, compute_class_probabilities, compute_sigmoid, require
from engine.array_models.parametric import LinearModel
from engine.array_models.trees import TreeEnsemble


@dataclass(frozen=True)
class ProbabilityClassifier:
    """A classifier whose `model` outputs the probability of each of `classes_`."""

    model: ArrayModel
    classes_: Array

    def predict_proba(self, matrix: Any) -> Array:
        return self.model.compute_outputs(matrix)


@dataclass(frozen=True)
class MarginClassifier:
    """A classifier whose `model` outputs a margin for each of `classes_`, or the log-odds of the second of two."""

    model: ArrayModel
    classes_: Array

    def decision_function(self, matrix: Any) -> Array:
        return self.model.compute_outputs(matrix)

    def predict_proba(self, matrix: Any) -> Array:
        return compute_class_probabilities(self.decision_function(matrix))


@dataclass(frozen=True)
class ArrayRegressor:
    """A regressor whose `model` has one output."""

    model: ArrayModel

    def predict(self, matrix: Any) -> Array:
        return self.model.compute_outputs(matrix)[:, 0]


def wrap_margin_model(model: ArrayModel, estimator: Any) -> MarginClassifier | ArrayRegressor:
    """Return `model`, which outputs margins or values, with the methods of the fitted `estimator`."""
    return MarginClassifier(model, estimator.classes_) if hasattr(estimator, "classes_") else ArrayRegressor(model)


def wrap_array_model(model: ArrayModel, estimator: Any) -> ProbabilityClassifier | ArrayRegressor:
    """Return `model`, which outputs probabilities or values, with the methods of the fitted `estimator`."""
    return ProbabilityClassifier(model, estimator.classes_) if hasattr(estimator, "classes_") else ArrayRegressor(model)


def convert_linear_regressor(estimator: Any) -> ArrayRegressor:
    """Return the fitted linear regression `estimator` as an array model."""
    return ArrayRegressor(LinearModel(np.atleast_2d(estimator.coef_), np.atleast_1d(estimator.intercept_)))


@dataclass(frozen=True)
class BaggingMember:
    """An estimator of the columns `features`. A classifier's classes are indices into those of the ensemble."""

    estimator: Any
    features: Array


@dataclass(frozen=True)
class BaggedClassifier:
    """Averages the probabilities of `members`."""

    members: list[BaggingMember]
    classes_: Array

    def predict_proba(self, matrix: Any) -> Array:
        totals = np.zeros((matrix.shape[0], len(self.classes_)))
        for member in self.members:
            totals[:, member.estimator.classes_] += member.estimator.predict_proba(matrix[:, member.features])
        return totals / len(self.members)


@dataclass(frozen=True)
class BaggedMarginClassifier(BaggedClassifier):
    """Also averages the margins of `members`, which calibration uses."""

    def decision_function(self, matrix: Any) -> Array:
        margins = (member.estimator.decision_function(matrix[:, member.features]) for member in self.members)
        return np.asarray(sum(margins) / len(self.members))


@dataclass(frozen=True)
class BaggedRegressor:
    """Averages the predictions of `members`."""

    members: list[BaggingMember]

    def predict(self, matrix: Any) -> Array:
        predictions = (member.estimator.predict(matrix[:, member.features]) for member in self.members)
        return np.asarray(sum(predictions) / len(self.members))


@dataclass(frozen=True)
class SigmoidCalibrator:
    """Platt scaling: the logistic function of `slope * score + intercept`."""

    slope: float
    intercept: float

    def predict(self, scores: Array) -> Array:
        return compute_sigmoid(self.slope * scores + self.intercept)


@dataclass(frozen=True)
class IsotonicCalibrator:
    """Linear interpolation of `probabilities` at the increasing `scores`, and constant beyond them."""

    scores: Array
    probabilities: Array

    def predict(self, scores: Array) -> Array:
        return np.asarray(np.interp(scores, self.scores, self.probabilities))


@dataclass(frozen=True)
class IsolationTrees:
    """An isolation forest. `expected_path_length` is the sum of `path_lengths` that scores 0.5."""

    path_lengths: TreeEnsemble
    expected_path_length: float

    def validate(self, feature_count: int) -> int:
        require(self.expected_path_length >= 0, "expected_path_length is negative")
        return self.path_lengths.validate(feature_count)

    def score_samples(self, points: Array) -> Array:
        """Return the negated anomaly score of each of `points`."""
        if not self.expected_path_length:  # Each tree was fitted on one row.
            return np.full(len(points), -0.5)
        return np.asarray(-(2 ** -(self.path_lengths.compute_outputs(points)[:, 0] / self.expected_path_length)))
