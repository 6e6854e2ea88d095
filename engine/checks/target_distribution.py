"""Findings about the distribution of a numeric target, and about an inferred task that could be the other one."""

from collections.abc import Iterator

import numpy as np

from engine.checks.sample_statistics import compute_skewness
from engine.problem.problem import Problem
from engine.problem.target_limits import find_target_limit
from engine.schema import formatting
from engine.schema.findings import Finding, Severity, SuggestedFix
from engine.tables.array_types import Array
from engine.tables.task_inference import has_too_many_classes

_MIN_ROWS = 20
_MIN_SKEWNESS = 1
_MIN_ZERO_FRACTION = 0.1
_OUTLIER_DISTANCE = 3  # From the median, in units of the range between the 5th and 95th percentiles.
_MIN_OUTLIER_VARIANCE_FRACTION, _DOMINANT_VARIANCE_FRACTION = 0.1, 0.5
_MIN_ORDINAL_VALUES, _MAX_CLASS_CODES = 4, 50


def report_target_distribution(problem: Problem) -> Iterator[Finding]:
    """Yield findings on the outliers, limits, zeros and skew of a numeric target, from the development rows."""
    y = problem.y[problem.development_indices]
    if not problem.is_regression or len(y) < _MIN_ROWS or not np.ptp(y):
        return
    name, format_value = problem.target.name, problem.target.format_value
    outlier_mask = _find_outliers(y)
    yield from _report_outliers(problem, y, outlier_mask)
    for adjective, is_upper in (("capped", True), ("floored", False)):
        limit = find_target_limit(y, problem.groups[problem.development_indices], is_upper=is_upper)
        if limit and limit.value:  # Zeros have a finding of their own.
            text = (
                f"{name} looks {adjective} at {format_value(limit.value)}: {limit.row_count:,} training rows have "
                "exactly that value. Their true values may lie beyond it, and a model learns the limit."
            )
            yield Finding(f"{adjective}-target", "info", text, [name])
    zero_fraction = float(np.mean(y == 0))
    if zero_fraction >= _MIN_ZERO_FRACTION and zero_fraction > 2 * np.mean(y == np.abs(y[y != 0]).min()):
        text = (
            f"{name} is 0 in {formatting.format_percent(zero_fraction)} of training rows. Check that 0 does not mean "
            "missing. A model predicts the expected value, which is rarely exactly 0."
        )
        yield Finding("target-zeros", "info", text, [name])
    # A single outlier can give any distribution a large skewness.
    if min(abs(compute_skewness(y[~outlier_mask])), abs(skewness := compute_skewness(y))) >= _MIN_SKEWNESS:
        advice = "--metric mae gives it less weight"
        if skewness > 0 and y.min() >= 0:
            advice = "The residuals step tests whether --log-target helps"
        text = (
            f"{name} is {'right' if skewness > 0 else 'left'}-skewed (skewness {skewness:.1f}), so its tail "
            f"dominates RMSE. {advice}."
        )
        yield Finding("target-skew", "info", text, [name])


def suggest_other_task(problem: Problem) -> Iterator[Finding]:
    """Yield a `--task` hint if the task was inferred from numbers that could be classes as well as amounts."""
    name = problem.target.name
    column = problem.table.columns[name]
    if problem.study.task or column.column_type != "number" or column.unique_count < _MIN_ORDINAL_VALUES:
        return
    if not problem.is_regression:
        text = (
            f"The {column.unique_count} values of {name} are treated as unordered classes. If they are ratings or "
            "counts, regression uses their order (--task)."
        )
        yield Finding("task-hint", "info", text, [name], SuggestedFix("use regression", study={"task": "regression"}))
    elif (
        column.unique_count <= _MAX_CLASS_CODES
        and not has_too_many_classes(column)
        and not (problem.y[problem.labeled_mask] % 1).any()
    ):
        text = (
            f"The {column.unique_count} integer values of {name} are treated as amounts. If they are codes, "
            "use classification (--task)."
        )
        fix = SuggestedFix("use classification", study={"task": "classification"})
        yield Finding("task-hint", "info", text, [name], fix)


def _find_outliers(y: Array) -> Array:
    """Return a mask of the values far from the median. The scale ignores zeros, which may be most of the rows."""
    nonzero_values = y[y != 0]
    low, high = np.quantile(nonzero_values, 0.05, method="higher"), np.quantile(nonzero_values, 0.95, method="lower")
    distances: Array = np.abs(y - np.median(nonzero_values))
    return np.asarray((y != 0) & (high > low) & (distances > _OUTLIER_DISTANCE * (high - low)))


def _report_outliers(problem: Problem, y: Array, outlier_mask: Array) -> Iterator[Finding]:
    squared_deviations = (y - y.mean()) ** 2
    variance_fraction = float(squared_deviations[outlier_mask].sum() / squared_deviations.sum())
    if variance_fraction < _MIN_OUTLIER_VARIANCE_FRACTION:
        return
    name, row_index = problem.target.name, int(problem.development_indices[squared_deviations.argmax()])
    count_text = formatting.format_count(int(outlier_mask.sum()), "outlier accounts", "outliers account")
    text = (
        f"{count_text} for {formatting.format_percent(variance_fraction)} of the variance of {name}. The farthest is "
        f"{problem.target.format_value(problem.y[row_index])}, on {problem.table.format_row_name(row_index)}. "
        "Check for entry errors."
    )
    fix = SuggestedFix("rank models by MAE", study={"metric": "mae"}) if problem.metric in ("rmse", "r2") else None
    level: Severity = "warning" if variance_fraction >= _DOMINANT_VARIANCE_FRACTION else "info"
    yield Finding("target-outliers", level, text, [name], fix)
