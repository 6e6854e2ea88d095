"""What the estimators share: scikit-learn's interface, parameter checks and outlier-resistant scaling."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.class_weight import compute_sample_weight

from engine.array_models.base import Array, compute_class_probabilities

WINSORIZED_FRACTION = 0.01
MAX_SCALING_ROWS = 20_000
MIN_ROWS_PER_KNOT = 5


@dataclass(eq=False, repr=False, kw_only=True)
class OutputEstimator(BaseEstimator):
    """An estimator of rows × outputs: one value, one log-odds for two classes, or else a margin per class.

    The fields of a subclass are its parameters.
    """

    random_state: int | None = None

    def compute_outputs(self, X: Any) -> Array:
        raise NotImplementedError

    def encode_target(self, y: Array, sample_weight: Array | None) -> tuple[Array, Array | None]:
        """Return the training targets and weights."""
        return np.asarray(y, float), sample_weight


@dataclass(eq=False, repr=False, kw_only=True)
class OutputClassifier(ClassifierMixin, OutputEstimator):
    """Derives a classifier's methods from `compute_outputs`."""

    class_weight: str | dict[int, float] | None = None

    def encode_target(self, y: Array, sample_weight: Array | None) -> tuple[Array, Array | None]:
        """Set `classes_`. Return the class indices, and `sample_weight` multiplied by the class weights."""
        self.classes_, class_indices = np.unique(y, return_inverse=True)
        if self.class_weight is None:
            return class_indices, sample_weight
        return class_indices, compute_sample_weight(self.class_weight, y) * (
            1 if sample_weight is None else sample_weight
        )

    def decision_function(self, X: Any) -> Array:
        margins = self.compute_outputs(X)
        return margins if margins.shape[1] > 1 else margins[:, 0]

    def predict_proba(self, X: Any) -> Array:
        return compute_class_probabilities(self.compute_outputs(X))

    def predict(self, X: Any) -> Any:
        return self.classes_[self.predict_proba(X).argmax(axis=1)]


class OutputRegressor(RegressorMixin, OutputEstimator):
    """Derives `predict` from `compute_outputs`."""

    def predict(self, X: Any) -> Array:
        return self.compute_outputs(X)[:, 0]


def encode_validation_set(
    estimator: Any, X_val: Any, y_val: Any, sample_weight_val: Array | None
) -> tuple[Array, Array, Array | None] | None:
    """Return the rows on which `estimator` stops early, with targets as in training, or None if there are none."""
    if not estimator.early_stopping or X_val is None or not len(X_val):
        return None
    targets = estimator.classes_.searchsorted(y_val) if hasattr(estimator, "classes_") else np.asarray(y_val, float)
    return X_val, targets, sample_weight_val


def require_positive(name: str, value: Any, number_type: type = float) -> None:
    """Raise `ValueError` unless `value`, the parameter `name`, is a positive `number_type`."""
    if type(value) not in (int, number_type) or not value > 0:
        raise ValueError(f"{name} must be a positive {'integer' if number_type is int else 'number'}; got {value!r}")


def fit_robust_scaling(matrix: Array) -> tuple[Array, Array]:
    """Return the mean and standard deviation of each winsorized feature. Indicators and constants get a scale of 1."""
    sample = np.sort(matrix[:: 1 + len(matrix) // MAX_SCALING_ROWS], axis=0)
    tail_count = min(1 + int(WINSORIZED_FRACTION * len(sample)), (len(sample) - 1) // 4)
    lower, upper = sample[tail_count], sample[-1 - tail_count]
    winsorized = np.ascontiguousarray(sample.clip(lower, upper))
    indicator_mask = ((sample == 0) | (sample == 1)).mean(axis=0) > 0.9
    return winsorized.mean(axis=0), np.where(indicator_mask | (lower == upper), 1, winsorized.std(axis=0))


def fit_knots(matrix: Array, targets: Array, knot_count: int, max_feature_count: int) -> dict[int, Array]:
    """Return up to `knot_count` increasing quantiles for each feature of `matrix` that has over two values."""
    sorted_features = np.sort(matrix.T)
    features = np.flatnonzero(np.count_nonzero(np.diff(sorted_features), axis=1) > 1)
    if len(features) > max_feature_count:  # Keep those with the largest covariance with the target.
        outputs = targets[:, None] if targets.dtype == float else np.eye(targets.max() + 1)[targets]
        covariances = np.abs((outputs - outputs.mean(axis=0)).T @ matrix).max(axis=0)
        order = np.argsort(-covariances[features], kind="stable")
        top_features = features[order[:max_feature_count]]
        features = np.sort(top_features)
    # A knot is the rounded mean of the rows around a quantile, so that it is never the value of one row.
    window_size = min(max(MIN_ROWS_PER_KNOT, len(matrix) // 100), len(matrix))
    starts = np.linspace(0, len(matrix) - window_size, knot_count).astype(int)
    windows = sorted_features[:, starts[:, None] + np.arange(window_size)]
    all_knots = windows.mean(axis=2, dtype=float).round(2)
    return {int(feature): knots for feature in features if len(knots := np.unique(all_knots[feature])) > 1}
