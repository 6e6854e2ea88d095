"""Prediction intervals by normalized conformal prediction, calibrated on out-of-fold predictions."""

from dataclasses import dataclass

import numpy as np

from engine.array_models.base import Array, require

_MAX_KNOT_COUNT = 20
_MIN_ROWS_PER_KNOT = 150
_SCALE_QUANTILE = 0.95
_MIN_SCALE_RATIO = 0.25  # Of the mean absolute residual. It bounds the scores where residuals have one sign.
_SCALE_FOLD_COUNT = 5
_STORED_COVERAGES = (*(percent / 100 for percent in range(1, 100)), 0.995, 0.998, 0.999)


@dataclass(frozen=True)
class ConformalIntervals:
    """The interval of a prediction `p` is `[p - q * lower_scale(p), p + q * upper_scale(p)]`.

    The scales are piecewise linear between `knots`. A residual divided by the scale of its side is its nonconformity
    score, and `q` is the quantile of the scores for the requested coverage.
    """

    knots: Array  # Increasing predictions.
    lower_scales: Array
    upper_scales: Array
    coverages: Array  # Increasing. The last is the highest that the number of calibration rows supports.
    score_quantiles: Array
    is_non_negative: bool

    def compute_bounds(self, y_pred: Array, coverage: float) -> tuple[Array, Array]:
        """Return the lower and upper bounds that contain the target with probability `coverage`.

        The bounds always contain `y_pred`, so only a negative prediction gives a non-negative target a negative bound.
        Above `coverages[-1]`, the scores are assumed to have an exponential tail.
        """
        require(0 < coverage < 1, f"coverage must be above 0 and below 1, got {coverage}")
        tail_ratio = max(1.0, np.log1p(-coverage) / np.log1p(-self.coverages[-1]))
        quantile = tail_ratio * np.interp(coverage, np.append(0, self.coverages), np.append(0, self.score_quantiles))
        low = y_pred - quantile * _interpolate_scales(y_pred, self.knots, self.lower_scales)
        high = y_pred + quantile * _interpolate_scales(y_pred, self.knots, self.upper_scales)
        if not self.is_non_negative:
            return low, high
        min_low = np.minimum(y_pred, 0)
        return np.maximum(low, min_low), high

    def validate(self) -> None:
        """Raise `ValueError` if the arrays do not define nested, finite intervals."""
        for grid, values in (
            (self.knots, self.lower_scales),
            (self.knots, self.upper_scales),
            (self.coverages, self.score_quantiles),
        ):
            require(grid.ndim == 1 and len(grid) and grid.shape == values.shape, "interval arrays differ in shape")
            require(np.isfinite(grid).all() and np.isfinite(values).all(), "interval arrays must be finite")
            require((np.diff(grid) > 0).all(), "interval knots and coverages must increase")
            require((values >= 0).all(), "interval scales and score_quantiles must not be negative")
        require(self.coverages[0] > 0 and self.coverages[-1] < 1, "interval coverages must be between 0 and 1")
        require((np.diff(self.score_quantiles) >= 0).all(), "interval score_quantiles must not decrease")


def fit_conformal_intervals(y: Array, y_pred: Array) -> ConformalIntervals:
    """Calibrate intervals on the targets `y` and their out-of-fold predictions `y_pred`, of at least 2 rows."""
    row_count = len(y)
    require(row_count >= 2, f"prediction intervals need at least 2 rows, got {row_count}")
    order = np.lexsort((y, y_pred))
    predictions, residuals = np.asarray(y_pred, float)[order], np.asarray(y - y_pred, float)[order]
    scores = np.zeros(row_count)
    for fold_index in range(min(_SCALE_FOLD_COUNT, row_count)):  # A residual must not set its own scale.
        mask = np.arange(row_count) % _SCALE_FOLD_COUNT == fold_index
        knots, lower_scales, upper_scales = _fit_scales(predictions[~mask], residuals[~mask], np.abs(residuals).mean())
        lower_scores = -residuals[mask] / _interpolate_scales(predictions[mask], knots, lower_scales)
        upper_scores = residuals[mask] / _interpolate_scales(predictions[mask], knots, upper_scales)
        scores[mask] = np.maximum(lower_scores, upper_scores)
    ranks = np.ceil((row_count + 1) * np.array(_STORED_COVERAGES))  # The finite-sample correction.
    ranks = ranks[ranks <= row_count]
    return ConformalIntervals(
        *_fit_scales(predictions, residuals, np.abs(residuals).mean()),
        coverages=np.array(_STORED_COVERAGES[: len(ranks)]),
        score_quantiles=np.quantile(scores, ranks / row_count),
        is_non_negative=bool((y >= 0).all()),
    )


def _fit_scales(predictions: Array, residuals: Array, fallback_scale: float) -> tuple[Array, Array, Array]:
    """Return knots at quantiles of the sorted `predictions`, and the lower and upper residual scales around each.

    `fallback_scale` applies where every residual is zero.
    """
    row_count = len(predictions)
    knot_count = min(max(row_count // _MIN_ROWS_PER_KNOT, 1), _MAX_KNOT_COUNT)
    radius = row_count // (2 * knot_count)
    knots = np.unique(predictions[radius :: 2 * radius or 1][:knot_count])
    scales = []
    for knot in knots:
        center = int(np.searchsorted(predictions, knot) + np.searchsorted(predictions, knot, "right")) // 2
        first, last = predictions[max(center - radius, 0)], predictions[min(center + radius, row_count - 1)]
        window = residuals[np.searchsorted(predictions, first) : np.searchsorted(predictions, last, "right")]
        min_scale = _MIN_SCALE_RATIO * (np.abs(window).mean() or fallback_scale or 1.0)
        signed_residuals = [-window, window]
        quantiles = np.quantile(signed_residuals, _SCALE_QUANTILE, axis=1)
        scales.append(np.maximum(quantiles, min_scale))
    lower_scales, upper_scales = np.transpose(scales).copy()
    return knots, lower_scales, upper_scales


def _interpolate_scales(y_pred: Array, knots: Array, scales: Array) -> Array:
    """Return the scale at each of `y_pred`. Beyond an outer knot, a scale that grows from the middle keeps growing."""
    interpolated = np.asarray(np.interp(y_pred, knots, scales))
    middle = len(knots) // 2
    for end in (0, -1):
        if span := knots[end] - knots[middle]:
            slope = np.clip((scales[end] - scales[middle]) / abs(span), 0, 1)
            interpolated += slope * np.maximum(np.sign(span) * (y_pred - knots[end]), 0)
    return interpolated
