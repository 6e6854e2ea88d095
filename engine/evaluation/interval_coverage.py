"""The observed coverage of a regression's prediction intervals."""

import numpy as np

from engine.evaluation.confidence_intervals import estimate_fraction
from engine.evaluation.predictions import Predictions
from engine.schema import formatting
from engine.schema.findings import Finding
from engine.schema.steps.final import IntervalCoverage

# Calibration has sampling error too, so a significant shortfall matters only above this ratio of uncovered rows.
_MAX_MISCOVERAGE_RATIO = 1.2


def measure_coverage(predictions: Predictions, coverage: float) -> IntervalCoverage | None:
    """Return how often the intervals of `predictions` contain the target, or None if there are too few rows."""
    low, high = predictions.compute_bounds(coverage)
    if np.isnan(low).any():
        return None
    covered_mask = (low <= predictions.y) & (predictions.y <= high)
    observed = estimate_fraction(covered_mask, predictions.groups, predictions.fold_indices, predictions.design.periods)
    return IntervalCoverage(coverage, observed, float(np.mean(high - low)))


def report_coverage(intervals: IntervalCoverage, rows_text: str, *, is_time_ordered: bool = False) -> Finding:
    """Return a finding with the coverage on the rows named `rows_text`: a warning if it is too low."""
    nominal, observed = intervals.nominal_coverage, intervals.coverage
    value, low, high = map(formatting.format_percent, (observed.value, observed.low, observed.high))
    text = (
        f"The {intervals.format_nominal_coverage()} prediction intervals cover {value} ({low}–{high}) of {rows_text}, "
        f"with a mean width of {formatting.format_quantity(intervals.mean_width)}."
    )
    is_significant, is_large = observed.high < nominal, 1 - observed.value > _MAX_MISCOVERAGE_RATIO * (1 - nominal)
    if is_significant and is_large:
        cause = "Errors change over time" if is_time_ordered else "The errors exceed those of calibration"
        return Finding("low-coverage", "warning", f"{text} {cause}, so expect the lower coverage.")
    return Finding("interval-coverage", "info" if is_significant or is_large else "good", text)
