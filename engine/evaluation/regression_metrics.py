"""Regression metrics and their influence functions. Values equal scikit-learn's.

Each metric's function takes the unused `class_weights` so that all metrics have one signature.
"""

import numpy as np

from engine.evaluation.metric_value import MetricValue, average_row_losses
from engine.evaluation.predictions import Predictions
from engine.schema.exceptions import UndefinedMetricError
from engine.schema.metrics import MetricName
from engine.tables.array_types import Array


def compute_rmse(predictions: Predictions, class_weights: Array | None) -> MetricValue:
    """Return the root mean squared error."""
    mean_squared_error = average_row_losses(predictions.row_errors**2)
    value = mean_squared_error.value**0.5
    return MetricValue(value, mean_squared_error.influence / (2 * value or 1))


def compute_mae(predictions: Predictions, class_weights: Array | None) -> MetricValue:
    """Return the mean absolute error."""
    return average_row_losses(predictions.row_errors)


def compute_median_ae(predictions: Predictions, class_weights: Array | None) -> MetricValue:
    """Return the median absolute error. The density at the median comes from two nearby quantiles."""
    errors = predictions.row_errors
    bandwidth = min(0.5, len(errors) ** (-1 / 3))  # Hall and Sheather's, for a 95% interval of the median.
    lower, value, upper = np.quantile(errors, [0.5 - bandwidth, 0.5, 0.5 + bandwidth])
    above_mask = errors > value
    return MetricValue(float(value), (above_mask - above_mask.mean()) * (upper - lower) / (2 * bandwidth * len(errors)))


def compute_r2(predictions: Predictions, class_weights: Array | None) -> MetricValue:
    """Return the coefficient of determination: 1 minus the squared error relative to that of the rows' mean."""
    y = predictions.y
    if not np.ptp(y):
        raise UndefinedMetricError("the target is constant in these rows")
    error, variance = average_row_losses(predictions.row_errors**2), average_row_losses((y - y.mean()) ** 2)
    ratio = error.value / variance.value
    return MetricValue(1 - ratio, (ratio * variance.influence - error.influence) / variance.value)


def compute_mape(predictions: Predictions, class_weights: Array | None) -> MetricValue:
    """Return the mean absolute percentage error, as a fraction."""
    if not predictions.y.all():
        raise UndefinedMetricError("the target is 0 in some rows")
    return average_row_losses(predictions.row_errors / np.abs(predictions.y))


def find_best_constant(y: Array, metric: MetricName) -> float:
    """Return the constant prediction of `y` with the best `metric`. For `mape`, `y` must not contain 0."""
    if metric == "mae":
        return float(np.median(y))
    if metric == "mape":
        return float(np.quantile(y, 0.5, weights=1 / np.abs(y), method="inverted_cdf"))
    if metric == "median_ae":  # The midpoint of the shortest range that holds over half of the values.
        values, offset = np.sort(y), len(y) // 2
        start = np.argmin(values[offset:] - values[: len(y) - offset])
        return float(values[start] + values[start + offset]) / 2
    return float(y.mean())
