"""95% confidence intervals from influence functions. `docs/methods.md` gives their measured coverage."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtrit

from engine.evaluation.metric_value import ClassTerm
from engine.schema.metrics import Estimate
from engine.tables.array_types import Array

# Folds have overlapping training sets, which adds variance that the per-row influences do not capture.
CV_INFLATION_FACTOR = 1.2
# An extra factor for paired differences: test-set noise cancels between two models, but training variance does not.
COMPARISON_INFLATION_FACTOR = 1.1
# With fewer groups, the estimate of the between-group variance is itself noisy.
MIN_GROUPS_FOR_VARIANCE = 30
# An estimated variance is near 0 with few discordant pairs or few groups in a class, so the sample size that it implies
# is capped at this multiple of the effective sample size. Typical ratios for AUC are about 2.
_MAX_SAMPLE_SIZE_RATIO = 4
# Errors that are correlated in time are summed over this many consecutive periods (the method of batch means).
_PERIOD_COUNT = 10
_MAX_LOG_MARGIN = 10  # A pooled variance can dwarf a loss near 0, and the exponential would overflow.
# The t quantile in powers of 1 / degrees of freedom (Abramowitz and Stegun 26.7.5), exact to 1e-13 from this many.
_MIN_DEGREES_FOR_SERIES = 500
_T_QUANTILE_SERIES = (1.959963984540054, 2.372271230298562, 2.8224986157396112, 2.555849679507722, 1.5895340533938225)


@dataclass(frozen=True)
class Variance:
    """The variance of a score if rows are independent, and if only groups are (the cluster-robust variance)."""

    by_row: float
    by_group: float
    group_count: float  # The effective number of groups behind `by_group`.
    by_period: float = 0.0  # If only periods of time are independent.


@dataclass(frozen=True)
class SamplingDesign:
    """How the scored rows depend on each other."""

    groups: Array
    group_count: float  # Kish's effective number, which is below the actual number if group sizes differ.
    label_design_effect: float  # From 1 if labels are independent of groups, to the group size if groups share a label.
    is_cross_validated: bool
    periods: Array | None = None  # Each row's period of time.

    def with_times(self, times: Array) -> SamplingDesign:
        """Return a copy in which rows that are close in `times` may be correlated."""
        ranks = np.argsort(np.argsort(times, kind="stable"))
        return replace(self, periods=ranks * _PERIOD_COUNT // len(times))

    @classmethod
    def create(cls, y: Array, groups: Array, fold_indices: Array | None) -> SamplingDesign:
        """Measure the design of rows with class indices `y`. `fold_indices` is None unless they are out-of-fold."""
        sizes, row_count, is_cross_validated = np.bincount(groups), len(y), fold_indices is not None
        mean_size = float(sizes @ sizes) / row_count
        if mean_size == 1:
            return cls(groups, row_count, 1.0, is_cross_validated)
        fold_indices = np.zeros(row_count, int) if fold_indices is None else fold_indices
        fold_sizes, by_row, by_group = np.bincount(fold_indices).clip(1), 0.0, 0.0
        for class_index in np.flatnonzero(np.bincount(y)):
            class_mask = y == class_index
            residuals = class_mask - (np.bincount(fold_indices, class_mask) / fold_sizes)[fold_indices]
            group_sums = np.bincount(groups, residuals)
            by_row, by_group = by_row + residuals @ residuals, by_group + group_sums @ group_sums
        intraclass_correlation = np.clip((by_group / by_row - 1) / (mean_size - 1), 0, 1) if by_row else 1
        # Moulton's factor, for scores that cluster as strongly as the labels do.
        design_effect = float(1 + (mean_size - 1) * intraclass_correlation**2)
        return cls(groups, row_count / mean_size, design_effect, is_cross_validated)

    def compute_variance(self, influence: Array, extra_variance: float = 0.0) -> Variance:
        """Return the variance of a score on which each row has `influence`, plus `extra_variance`."""
        group_sums = np.bincount(self.groups, influence)
        by_row, by_group = float(influence @ influence), float(group_sums @ group_sums)
        by_period = 0.0 if self.periods is None else float(np.sum(np.bincount(self.periods, influence) ** 2))
        return Variance(by_row + extra_variance, by_group + extra_variance, self.group_count, by_period)

    def compute_margin(self, variance: Variance) -> float:
        """Return the half-width of the widest of the intervals by period, by row and by group."""
        return max(
            variance.by_period
            and compute_critical_value(_PERIOD_COUNT, self.is_cross_validated) * math.sqrt(variance.by_period),
            compute_critical_value(len(self.groups), self.is_cross_validated) * math.sqrt(variance.by_row),
            compute_critical_value(variance.group_count, self.is_cross_validated)
            * math.sqrt(max(variance.by_group, 0)),
        )

    def compute_interval(self, terms: Sequence[ClassTerm], variance: Variance) -> Estimate:
        """Return the weighted mean of `terms` with the union of two intervals.

        Wilson's interval at the sample size that `variance` implies allows for groups and for correlated terms. The
        other adds the terms' own margins in squares (Zou's MOVER), which holds for classes of a few rows.
        """
        value = sum(term.weight * term.value for term in terms)
        shrinkage = 0 if _is_boundary(value) else self.compute_margin(variance) ** 2 / (value * (1 - value))
        wilson = _solve_wilson_interval(value, shrinkage)
        intervals = [(term.weight, self._compute_term_interval(term)) for term in terms]
        lower_margin = math.hypot(*(weight * (interval.value - interval.low) for weight, interval in intervals))
        upper_margin = math.hypot(*(weight * (interval.high - interval.value) for weight, interval in intervals))
        low, high = min(wilson.low, value - lower_margin), max(wilson.high, value + upper_margin)
        return Estimate(wilson.value, max(0.0, low), min(1.0, high))

    def _compute_term_interval(self, term: ClassTerm) -> Estimate:
        value, sample_size = term.value, term.sample_size / self.label_design_effect
        if not _is_boundary(value):
            if term.variance < 1e-24:  # Constant scores.
                return Estimate(value, value, value)
            sample_size = min(value * (1 - value) / term.variance, _MAX_SAMPLE_SIZE_RATIO * sample_size)
        critical_value = compute_critical_value(len(self.groups) / self.label_design_effect, self.is_cross_validated)
        return _solve_wilson_interval(value, critical_value**2 / max(sample_size, 1e-9))


def pool_group_variance(variance: Variance, reference: Variance) -> Variance:
    """Return `variance` with its between-group component estimated from the groups of `reference` too.

    Each sample's component is weighted by its degrees of freedom, so a single group relies on `reference` alone.
    """
    samples = (variance, reference)
    degrees_of_freedom = sum(sample.group_count - 1 for sample in samples)
    if degrees_of_freedom < 1:
        return variance
    sum_of_squares = sum(
        sample.group_count * (sample.group_count * sample.by_group - (sample.group_count - 1) * sample.by_row)
        for sample in samples
    )
    by_group = variance.by_row + sum_of_squares / degrees_of_freedom / variance.group_count
    # `compute_critical_value` applies Bessel's correction, which this estimate already has.
    group_count = degrees_of_freedom + 1
    return replace(variance, by_group=by_group * degrees_of_freedom / group_count, group_count=group_count)


def compute_critical_value(group_count: float, cross_validated: bool) -> float:
    """Return the standard-error multiplier of a two-sided 95% confidence interval.

    This is Student's t quantile with `group_count - 1` degrees of freedom and a small-sample correction,
    multiplied by `CV_INFLATION_FACTOR` if `cross_validated` is true.
    """
    count = max(group_count, 2)
    inflation_factor = CV_INFLATION_FACTOR if cross_validated else 1
    return float(_compute_t_quantile(count - 1) * np.sqrt(count / (count - 1)) * inflation_factor)


def _compute_t_quantile(degrees_of_freedom: float) -> float:
    """Return the 97.5th percentile of Student's t. The series spares `predict` the import of SciPy."""
    if degrees_of_freedom < _MIN_DEGREES_FOR_SERIES:
        return float(stdtrit(degrees_of_freedom, 0.975))
    return sum(term / degrees_of_freedom**power for power, term in enumerate(_T_QUANTILE_SERIES))


def compute_clustered_variance(influence: Array, groups: Array) -> tuple[float, int]:
    """Return the cluster-robust variance, or the row-level variance if that is larger, and the number of groups."""
    group_sums = np.bincount(groups, influence)
    return float(max(group_sums @ group_sums, influence @ influence)), int(np.count_nonzero(np.bincount(groups)))


def estimate_fraction(
    success_mask: Array, groups: Array, fold_indices: Array | None = None, periods: Array | None = None
) -> Estimate:
    """Return the fraction of rows in `success_mask`, with its 95% confidence interval."""
    design = replace(SamplingDesign.create(success_mask.astype(int), groups, fold_indices), periods=periods)
    value, row_count = float(success_mask.mean()), len(success_mask)
    variance = design.compute_variance((success_mask - value) / row_count)
    return design.compute_interval([ClassTerm.from_fraction(1, value, row_count)], variance)


def compute_mean_interval(values: Array, groups: Array, cross_validated: bool) -> Estimate:
    """Return the mean of per-row `values`, such as losses or loss differences, with its 95% confidence interval."""
    mean = float(values.mean())
    variance, group_count = compute_clustered_variance((values - mean) / len(values), groups)
    half_width = compute_critical_value(group_count, cross_validated) * variance**0.5
    return Estimate(mean, mean - half_width, mean + half_width)


def compute_log_interval(value: float, margin: float) -> Estimate:
    """Return the interval of the positive `value` that is symmetric on the log scale. `margin` is on its own scale."""
    factor = math.exp(min(margin / value, _MAX_LOG_MARGIN)) if value > 0 else 1.0
    return Estimate(value, value / factor, max(value * factor, value + margin))


def _is_boundary(fraction: float) -> bool:
    return not 1e-12 < fraction < 1 - 1e-12


def _solve_wilson_interval(value: float, shrinkage: float) -> Estimate:
    """Return Wilson's interval, where `shrinkage` is the squared critical value divided by the sample size."""
    value = min(max(value, 0.0), 1.0)
    center = (value + shrinkage / 2) / (1 + shrinkage)
    half_width = float(np.sqrt(shrinkage * value * (1 - value) + shrinkage**2 / 4) / (1 + shrinkage))
    return Estimate(value, max(0.0, min(value, center - half_width)), min(1.0, max(value, center + half_width)))
