"""Per-iteration losses of a boosting model, during and after fitting: log loss, or RMSE in the target's units."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import numpy as np

from engine.array_models.target_transform import TargetTransform
from engine.runtime import worker
from engine.tables.array_types import Array

_REPORT_INTERVAL_SECONDS = 0.15
_BOOSTING_CLASS_NAMES = ("HistGradientBoostingClassifier", "HistGradientBoostingRegressor")
_MIN_PROBABILITY = np.finfo(float).eps


def get_recorded_losses(estimator: Any, target_transform: TargetTransform | None) -> list[tuple[float, float]]:
    """Return the (training, validation) loss per iteration, from iteration 0.

    The list is empty without early stopping, and if a regressor's recorded loss does not determine its RMSE.
    """
    score_histories = (getattr(estimator, name, ()) for name in ("train_score_", "validation_score_"))
    losses = -np.array(list(zip(*score_histories, strict=False)))
    if target_transform:
        if target_transform.log_shift is not None or (estimator.loss, estimator.scoring) != ("squared_error", "loss"):
            return []
        losses = target_transform.scale * np.sqrt(2 * losses)  # scikit-learn records half the mean squared error.
    return [(train_loss, validation_loss) for train_loss, validation_loss in losses.tolist()]


def compute_staged_losses(
    estimator: Any, target_transform: TargetTransform | None, matrix: Array, y: Array, y_train: Array
) -> list[float]:
    """Return the loss on `matrix` per iteration, from iteration 0. `y` and `y_train` are not transformed.

    Classes absent from training are excluded.
    """
    if target_transform:
        stages = chain([target_transform.transform(y_train).mean()], estimator.staged_predict(matrix))
        return [float(np.sqrt(np.mean((y - target_transform.inverse_transform(stage)) ** 2))) for stage in stages]
    seen_mask = np.isin(y, estimator.classes_)
    class_indices = np.searchsorted(estimator.classes_, y[seen_mask])
    priors = np.bincount(y_train)[y[seen_mask]] / len(y_train)
    true_class_probabilities = (
        stage[seen_mask][np.arange(len(class_indices)), class_indices]
        for stage in estimator.staged_predict_proba(matrix)
    )
    return [
        float(-np.log(np.maximum(probabilities, _MIN_PROBABILITY)).sum() / max(len(class_indices), 1))
        for probabilities in chain([priors], true_class_probabilities)
    ]


@contextmanager
def stream_losses(estimator: Any, target_transform: TargetTransform | None) -> Iterator[None]:
    """Send new losses as progress events while `estimator` fits. scikit-learn has no callback, so a thread polls."""
    # Compared by name, since importing these classes would slow every other model's start-up.
    if not any(base.__name__ in _BOOSTING_CLASS_NAMES for base in type(estimator).__mro__):
        yield
        return
    fit_finished = threading.Event()

    def poll_losses() -> None:
        sent_count = 0
        while not fit_finished.wait(_REPORT_INTERVAL_SECONDS):
            if new_losses := get_recorded_losses(estimator, target_transform)[sent_count:]:
                worker.report_progress(new_losses)
                sent_count += len(new_losses)

    reporter_thread = threading.Thread(target=poll_losses)
    reporter_thread.start()
    try:
        yield
    finally:
        fit_finished.set()
        reporter_thread.join()
