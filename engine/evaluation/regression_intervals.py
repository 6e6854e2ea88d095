"""95% confidence intervals of regression metrics, whose row losses can have heavy tails."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from engine.evaluation.confidence_intervals import compute_log_interval, pool_group_variance
from engine.evaluation.metric_value import MetricValue, average_row_losses
from engine.evaluation.predictions import Predictions
from engine.evaluation.regression_metrics import compute_r2, compute_rmse
from engine.schema.exceptions import UndefinedMetricError
from engine.schema.metrics import Estimate
from engine.tables.array_types import Array

# A sample that lacks the rare large errors has both a low loss and a low variance. The log of the upper limit therefore
# rises by this multiple of the margin times the squared skewness of the estimate, up to `_MAX_TAIL_FACTOR`.
_SKEWNESS_WEIGHT = 5
_MAX_TAIL_FACTOR = 2.5

type MetricFunction = Callable[[Predictions], MetricValue]


def estimate_loss(predictions: Predictions, compute_loss: MetricFunction) -> Estimate:
    """Return the loss with an interval on the log scale, whose upper limit allows for a heavy tail."""

    def compute_log_influence(sample: Predictions) -> MetricValue:
        loss = compute_loss(sample)
        return MetricValue(loss.value, loss.influence / (loss.value or math.inf))

    loss = compute_log_influence(predictions)
    reference, reference_influence = _get_reference(predictions, compute_log_influence, loss)
    margin = _compute_margin(predictions, loss.influence, reference, reference_influence)
    group_sums = np.bincount(reference.groups, reference_influence)
    skewness = max(_compute_upper_skewness(reference_influence), _compute_upper_skewness(group_sums))
    tail_factor = math.exp(min(_SKEWNESS_WEIGHT * skewness**2 * margin, math.log(_MAX_TAIL_FACTOR)))
    interval = compute_log_interval(loss.value, margin * loss.value)
    return interval.replace(high=interval.high * tail_factor)


def estimate_r2(predictions: Predictions) -> Estimate:
    """Return R² with its interval, or raise `UndefinedMetricError`.

    R² ÷ (1 − R²) is the explained variance ÷ the MSE. Positive limits combine the intervals of those two (MOVER for a
    ratio), so that a heavy tail of errors moves the lower limit toward 0 but not past it. Other limits come from the
    delta method for log(1 − R²).
    """
    r2, r2_margin = _compute_with_margin(predictions, lambda sample: compute_r2(sample, None))
    unexplained = compute_log_interval(1 - r2.value, r2_margin)
    low, high = min(r2.value, 1 - unexplained.high), max(r2.value, 1 - unexplained.low)
    rmse = estimate_loss(predictions, lambda sample: compute_rmse(sample, None))
    if not 0 < unexplained.value < math.inf or not rmse.value:
        return Estimate(r2.value, low, high)

    # From here on, the unit is the MSE.
    explained, margin = _compute_with_margin(
        predictions, lambda sample: _compute_explained_variance(sample, rmse.value)
    )
    error_influence = average_row_losses((predictions.row_errors / rmse.value) ** 2).influence
    norm_product = float(np.linalg.norm(explained.influence) * np.linalg.norm(error_influence))
    correlation = min(0.0, float(explained.influence @ error_influence) / (norm_product or 1))
    # The normal interval is too wide where a few well-predicted outliers dominate the explained variance.
    lower_margin = min(margin, explained.value - (1 / unexplained.high - 1)) if low > 0 else margin
    if explained.value > lower_margin:
        error_margin = (rmse.high / rmse.value) ** 2 - 1
        ratio, _ = _solve_ratio_limits(explained.value, lower_margin, error_margin, correlation)
        low = min(r2.value, ratio / (1 + ratio))
    if explained.value + margin > 0:
        _, ratio = _solve_ratio_limits(explained.value, margin, 1 - (rmse.low / rmse.value) ** 2, correlation)
        high = max(r2.value, 1 - 1 / (1 + ratio))
    return Estimate(r2.value, low, high)


def _compute_explained_variance(predictions: Predictions, unit: float) -> MetricValue:
    """Return the variance of the target minus the MSE, in multiples of `unit` squared."""
    deviations = (predictions.y - predictions.y.mean()) / unit
    return average_row_losses(deviations**2 - (predictions.row_errors / unit) ** 2)


def _solve_ratio_limits(value: float, margin: float, divisor_margin: float, correlation: float) -> tuple[float, float]:
    """Return Fieller's limits of `value` ± `margin` divided by 1 ± `divisor_margin`.

    The first is valid if `value` exceeds `margin`, and the second if their sum is positive.
    """
    quadratic, constant = 1 - divisor_margin**2, value * value - margin * margin
    linear = value - correlation * margin * divisor_margin
    total = linear + math.sqrt(max(0.0, linear * linear - quadratic * constant))
    return constant / total if total else 0.0, max(0.0, total / quadratic) if quadratic > 0 else math.inf


def _compute_with_margin(predictions: Predictions, compute_value: MetricFunction) -> tuple[MetricValue, float]:
    """Return the statistic of `predictions` and the half-width of its normal interval."""
    statistic = compute_value(predictions)
    reference, reference_influence = _get_reference(predictions, compute_value, statistic)
    return statistic, _compute_margin(predictions, statistic.influence, reference, reference_influence)


def _get_reference(
    predictions: Predictions, compute_value: MetricFunction, statistic: MetricValue
) -> tuple[Predictions, Array]:
    """Return the sample that shows the tail, with its influences: a holdout's folds, or else `predictions` itself."""
    try:
        if reference := predictions.variance_reference:
            return reference, compute_value(reference).influence
    except UndefinedMetricError:
        pass
    return predictions, statistic.influence


def _compute_margin(
    predictions: Predictions, influence: Array, reference: Predictions, reference_influence: Array
) -> float:
    """Return the margin of `influence`, with at least the variance per row that `reference` has."""
    variance = predictions.design.compute_variance(influence)
    if reference is not predictions:
        reference_variance = reference.design.compute_variance(reference_influence)
        if predictions.group_count < len(influence):
            variance = pool_group_variance(variance, reference_variance)
        min_variance = reference_variance.by_row * len(reference_influence) / len(influence)
        variance = replace(variance, by_row=max(variance.by_row, min_variance))
    return predictions.design.compute_margin(variance)


def _compute_upper_skewness(influence: Array) -> float:
    """Return the part of an estimate's skewness that its positive influences cause: 1 if a single one dominates."""
    positive_part = np.maximum(influence, 0) / (np.linalg.norm(influence) or 1)
    return float(positive_part**2 @ positive_part)
