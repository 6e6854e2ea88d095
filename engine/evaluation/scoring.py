"""Metric estimates with confidence intervals, and paired comparisons."""

import math
import pkgutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

import numpy as np

from engine.evaluation.confidence_intervals import (
    COMPARISON_INFLATION_FACTOR,
    compute_clustered_variance,
    compute_critical_value,
    compute_log_interval,
    pool_group_variance,
)
from engine.evaluation.metric_value import ClassTerm, MetricValue
from engine.evaluation.predictions import Predictions
from engine.evaluation.regression_intervals import estimate_loss, estimate_r2
from engine.evaluation.regression_metrics import find_best_constant
from engine.schema.exceptions import UndefinedMetricError
from engine.schema.metrics import METRICS, Estimate, MetricEstimates, MetricName, PairedDifference, Verdict
from engine.tables.array_types import Array


def compute_metric(predictions: Predictions, metric: MetricName, class_weights: Array | None = None) -> MetricValue:
    """Return the value of `metric` and each row's influence on it, or raise `UndefinedMetricError`.

    Per-class metrics are averaged with `class_weights`. The default is the positive class for binary problems and
    the macro average otherwise.
    """
    if not METRICS[metric].supports_response(predictions.response_method):
        needs_probabilities = METRICS[metric].response_method == "probability"
        raise UndefinedMetricError(
            "there are no probabilities" if needs_probabilities else "there are labels but no scores"
        )
    return _load_influence_function(metric)(predictions, class_weights)


@cache
def _load_influence_function(metric: MetricName) -> Callable[[Predictions, Array | None], MetricValue]:
    function: Callable[..., MetricValue] = pkgutil.resolve_name(METRICS[metric].influence_function)
    return function


def estimate_metric(
    predictions: Predictions, metric: MetricName, class_weights: Array | None = None
) -> Estimate | None:
    """Return `metric` with its 95% confidence interval, or None if it is undefined."""
    if class_weights is not None:
        return _compute_estimate(predictions, metric, class_weights)
    if metric not in predictions.estimates:
        predictions.estimates[metric] = _compute_estimate(predictions, metric, None)
    return predictions.estimates[metric]


def _compute_estimate(predictions: Predictions, metric: MetricName, class_weights: Array | None) -> Estimate | None:
    interval_method = METRICS[metric].interval_method
    try:
        if interval_method == "heavy_tailed":
            return estimate_loss(predictions, partial(compute_metric, metric=metric))
        if interval_method == "r2":
            return estimate_r2(predictions)
        metric_value = compute_metric(predictions, metric, class_weights)
    except UndefinedMetricError:
        return None
    value, design = metric_value.value, predictions.design
    variance = design.compute_variance(metric_value.influence, metric_value.extra_variance)
    if reference := predictions.variance_reference:
        with suppress(UndefinedMetricError):
            reference_influence = compute_metric(reference, metric, class_weights).influence
            variance = pool_group_variance(variance, reference.design.compute_variance(reference_influence))
    if interval_method == "log":
        return compute_log_interval(value, design.compute_margin(variance))
    if interval_method == "correlation":
        variance = replace(variance, by_row=variance.by_row / 4, by_group=variance.by_group / 4)
        term = ClassTerm(1, (value + 1) / 2, variance.by_row, len(predictions.y))
        rescaled = design.compute_interval([term], variance)
        return Estimate(value, min(value, 2 * rescaled.low - 1), max(value, 2 * rescaled.high - 1))
    interval = design.compute_interval(metric_value.terms, variance)
    value, low, high = interval.value, interval.low, interval.high
    is_macro_average = class_weights is None and len(metric_value.terms) > 1
    # A class without rows could have any score, so it widens the interval of an average over all classes.
    absent_fraction = 1 - len(metric_value.terms) / predictions.output_count if is_macro_average else 0.0
    return Estimate(
        value,
        max(0.0, value - math.hypot(value - low, absent_fraction * low)),
        min(1.0, value + math.hypot(high - value, absent_fraction * (1 - high))),
    )


def estimate_all_metrics(predictions: Predictions) -> MetricEstimates:
    """Return every metric with its confidence interval. Undefined metrics map to None."""
    return {metric: estimate_metric(predictions, metric) for metric in predictions.problem_type.metric_names}


def get_undefined_reasons(predictions: Predictions, metrics: MetricEstimates) -> dict[MetricName, str]:
    """Return the reason why each None entry of `metrics` is undefined for `predictions`."""
    reasons = {}
    for metric in (metric for metric, estimate in metrics.items() if estimate is None):
        try:
            compute_metric(predictions, metric)
        except UndefinedMetricError as error:
            reasons[metric] = str(error)
    return reasons


def compare_paired(first: Predictions, second: Predictions, metric: MetricName) -> PairedDifference | None:
    """Return the improvement of `first` over `second` in `metric`, or None if it is undefined.

    Both must cover the same rows. A comparison with the baseline uses the other side's own interval, so that the
    verdict agrees with the interval that is displayed.
    """
    assert np.array_equal(first.row_indices, second.row_indices)
    subtract_scores = _subtract_baseline if first.is_baseline != second.is_baseline else _subtract_paired
    try:
        difference = subtract_scores(first, second, metric)
    except UndefinedMetricError:
        return None
    limits = sorted(get_signed_score(limit, metric) for limit in (difference.low, difference.high))
    improvement = Estimate(get_signed_score(difference, metric), *limits)
    tolerance = 1e-9 * (float(first.y.std()) if METRICS[metric].unit == "target" else 1)
    if improvement.low > tolerance:
        return PairedDifference(improvement, "better")
    return PairedDifference(improvement, "worse" if improvement.high < -tolerance else "tie")


def _subtract_paired(first: Predictions, second: Predictions, metric: MetricName) -> Estimate:
    first_value, second_value = compute_metric(first, metric), compute_metric(second, metric)
    difference, influence = first_value.value - second_value.value, first_value.influence - second_value.influence
    margin = first.design.compute_margin(first.design.compute_variance(influence))
    if first.fold_indices is not None:
        # Training variance affects all rows of a fold together, so it appears only as between-fold variance.
        fold_variance, fold_count = compute_clustered_variance(influence, first.fold_indices)
        standard_error = math.sqrt(fold_variance * fold_count / max(fold_count - 1, 1))
        fold_margin = compute_critical_value(first.design.group_count, cross_validated=True) * standard_error
        margin = max(margin, fold_margin) * COMPARISON_INFLATION_FACTOR
    return Estimate(difference, difference - margin, difference + margin)


def _subtract_baseline(first: Predictions, second: Predictions, metric: MetricName) -> Estimate:
    model, baseline = (second, first) if first.is_baseline else (first, second)
    baseline_value = compute_metric(baseline, metric).value
    if metric == "rmse" and (r2 := estimate_metric(model, "r2")):
        # Both errors vary with the rows. R² is a function of their ratio, so its interval is the paired one.
        score = Estimate(*(baseline_value * math.sqrt(1 - limit) for limit in (r2.value, r2.high, r2.low)))
    elif model.is_regression and metric != "r2":
        return _subtract_paired(first, second, metric)
    elif estimate := estimate_metric(model, metric):
        score = estimate
    else:
        raise UndefinedMetricError
    value, low, high = (limit - baseline_value for limit in (score.value, score.low, score.high))
    return Estimate(-value, -high, -low) if first.is_baseline else Estimate(value, low, high)


def compare_independent_scores(current: Estimate | None, reference: Estimate | None, metric: MetricName) -> Verdict:
    """Compare `current` with `reference`, scored on different rows, by Newcombe's square-and-add method."""
    if current is None or reference is None:
        return "tie"
    lower, higher = sorted((current, reference), key=lambda estimate: estimate.value)
    if higher.value - lower.value <= math.hypot(lower.high - lower.value, higher.value - higher.low):
        return "tie"
    return "better" if get_signed_score(current, metric) > get_signed_score(reference, metric) else "worse"


def select_baseline_metric(predictions: Predictions, metric: MetricName) -> MetricName:
    """Return `metric`, or the fallback metric if `metric` cannot compare `predictions` with the baseline."""
    if METRICS[metric].has_degenerate_baseline:
        return predictions.problem_type.fallback_metric
    return get_usable_metric(predictions, metric)


def beats_baseline(predictions: Predictions, metric: MetricName) -> bool:
    """Return whether the model is significantly better than a constant prediction. Every step uses this test."""
    metric = select_baseline_metric(predictions, metric)
    difference = compare_paired(predictions, build_best_constant(predictions, metric), metric)
    return difference is not None and difference.verdict == "better"


def build_best_constant(predictions: Predictions, metric: MetricName) -> Predictions:
    """Return the constant predictions that a model must beat in `metric`.

    On a skewed target the median has a lower MAE than the mean, so beating the mean there shows no skill.
    """
    baseline = predictions.build_baseline()
    if not predictions.is_regression:
        return baseline
    return baseline.with_response(np.full(baseline.response.shape, find_best_constant(predictions.y, metric)))


def get_signed_score(score: Estimate | float | None, metric: MetricName) -> float:
    """Return a sort key for `score` on which higher is better for every `metric`. None sorts last."""
    if score is None:
        return -math.inf
    value = score.value if isinstance(score, Estimate) else score
    return value if METRICS[metric].greater_is_better else -value


def get_usable_metric(predictions: Predictions, metric: MetricName) -> MetricName:
    """Return `metric`, or the problem type's fallback metric if `metric` is undefined for `predictions`."""
    return metric if estimate_metric(predictions, metric) else predictions.problem_type.fallback_metric
