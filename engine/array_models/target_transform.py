"""The transform between a regression target and the values that an estimator is fitted on."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from engine.array_models.base import Array

# "extreme" rescales only a target whose unit or offset would lose precision. "scale" also divides any other by its
# standard deviation, and "standardize" also subtracts its mean.
TargetScaling = Literal["extreme", "scale", "standardize"]

_ORDINARY_STD_RANGE = (1e-3, 1e9)
_MAX_OFFSET_RATIO = 1e3  # The mean, in standard deviations, above which float32 would blur the differences.
_ZERO_SHIFT_QUANTILE = 0.1


@dataclass(frozen=True)
class TargetTransform:
    """Maps `y` to `(z - center) / scale`, where `z` is `log(y + log_shift)`, or `y` if `log_shift` is None.

    The inverse limits `z` to `max_log`, since the exponential of an extrapolation can be arbitrarily large.
    """

    center: float = 0.0
    scale: float = 1.0
    log_shift: float | None = None
    max_log: float = 0.0

    def transform(self, y: Array) -> Array:
        """Return `y` on the estimator's scale."""
        with np.errstate(divide="ignore", invalid="ignore"):  # A zero or a negative value outside the training rows.
            values = y if self.log_shift is None else np.log(y + self.log_shift)
        return np.asarray((values - self.center) / self.scale)

    def inverse_transform(self, outputs: Array) -> Array:
        """Return the estimator's `outputs` in the target's units."""
        values = np.asarray(outputs, float) * self.scale + self.center
        if self.log_shift is None:
            return np.asarray(values)
        capped_values = np.minimum(values, self.max_log)
        targets = np.exp(capped_values) - self.log_shift
        non_negative_targets = np.maximum(targets, 0)
        return np.asarray(non_negative_targets)


@dataclass(frozen=True)
class TransformedRegressor:
    """A fitted `estimator` of the transformed target, which predicts in the target's units."""

    estimator: Any
    target_transform: TargetTransform

    def predict(self, matrix: Any) -> Array:
        return self.target_transform.inverse_transform(np.ravel(self.estimator.predict(matrix)))


def fit_target_transform(y: Array, log_target: bool, scaling: TargetScaling) -> TargetTransform:
    """Return the transform of the training targets `y`, which must not be negative if `log_target` is true.

    Zeros are shifted by a low quantile of the positive values, so that the logarithm does not depend on the unit.
    """
    log_shift, max_log = None, 0.0
    if log_target:
        positive_values = y[y > 0] if y.any() else np.ones(1)
        log_shift = 0.0 if y.all() else float(np.quantile(positive_values, _ZERO_SHIFT_QUANTILE, method="lower"))
        y = np.log(y + log_shift)
        max_log = float(np.ceil(4 * y.max()) / 4 + 0.5)  # About twice the maximum, rounded so as not to store it.
    mean, std = float(y.mean()), float(y.std()) or 1.0
    is_centered = scaling == "standardize" or abs(mean) > _MAX_OFFSET_RATIO * std
    is_scaled = scaling != "extreme" or not _ORDINARY_STD_RANGE[0] < std < _ORDINARY_STD_RANGE[1]
    return TargetTransform(mean if is_centered else 0.0, std if is_scaled else 1.0, log_shift, max_log)
