"""Tests whether a statistic differs between a subgroup and the other rows. `docs/methods.md` gives the error rates."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import gammaln, ndtr, ndtri_exp

from engine.evaluation import scoring
from engine.evaluation.predictions import Predictions
from engine.schema.metrics import MetricName
from engine.schema.steps.subgroups import Gap
from engine.tables.array_types import Array

_SIGNIFICANCE_LEVEL = 0.05
_LOG_ODDS_STEP = 0.5  # For a finite difference. It is wide, because a model may have few distinct scores.


@dataclass(frozen=True)
class RowStatistic:
    """A statistic that is the mean of `values`. These and `groups` cover only the rows in `scope_mask`."""

    scope_mask: Array
    values: Array
    groups: Array

    @cached_property
    def deviations(self) -> Array:
        return np.asarray(self.values - self.values.mean())

    @cached_property
    def _group_sums(self) -> Array:
        return np.bincount(self.groups, self.deviations)

    def compute_mean(self, row_mask: Array) -> float | None:
        """Return the statistic of the rows in `row_mask`, or None if none of them is in scope."""
        values = self.values[row_mask[self.scope_mask]]
        return float(values.mean()) if len(values) else None

    def compute_z_score(self, row_mask: Array, variance_factor: float = 1.0) -> float:
        """Return the absolute z-score of the difference between the rows in `row_mask` and the others.

        Variances are taken around the common mean, as in a score test, so a few rows or groups cannot reach a high one.
        """
        mask = row_mask[self.scope_mask]
        if mask.all() or not mask.any() or self.values.min() == self.values.max():
            return 0.0
        fraction, inside = float(mask.mean()), self.deviations[mask]
        total_squares, inside_squares = float(self.deviations @ self.deviations), float(inside @ inside)
        row_variance = (1 - fraction) ** 2 * inside_squares + fraction**2 * (total_squares - inside_squares)
        group_terms = np.bincount(self.groups[mask], inside, len(self._group_sums)) - fraction * self._group_sums
        design_effect = variance_factor * max(1.0, float(group_terms @ group_terms) / row_variance)
        if self.values.dtype == bool:
            counts = np.bincount(2 * mask + self.values, minlength=4)
            return _compute_fisher_z_score(*np.rint(counts / design_effect).astype(int).tolist())
        # The subgroup's own variance guards against its outliers, and the pooled one against its lack of them.
        pooled_variance = fraction * (1 - fraction) * total_squares
        return abs(float(inside.sum())) / math.sqrt(design_effect * max(row_variance, pooled_variance))


def _compute_fisher_z_score(outside_false: int, outside_true: int, inside_false: int, inside_true: int) -> float:
    """Return the z-score of the smaller tail of Fisher's exact test. Importing `scipy.stats` would outlast the step."""
    shifts = np.arange(-min(inside_true, outside_false), min(inside_false, outside_true) + 1)
    cells = (inside_true + shifts, outside_false + shifts, inside_false - shifts, outside_true - shifts)
    log_weights = -np.sum([gammaln(cell + 1) for cell in cells], axis=0)
    sum_logs = np.logaddexp.reduce
    log_tail = min(sum_logs(log_weights[shifts <= 0]), sum_logs(log_weights[shifts >= 0])) - sum_logs(log_weights)
    return -float(ndtri_exp(min(log_tail, math.log(0.5))))


def build_statistics(predictions: Predictions) -> dict[str, RowStatistic]:
    """Return the statistics to compare. The first describes the target alone."""
    y, y_pred, all_mask = predictions.y, predictions.y_pred, np.ones(len(predictions.y), bool)
    if predictions.is_regression:
        values_by_name = {"mean_target": y, "mae": predictions.row_errors, "mean_residual": y - y_pred}
        return {name: RowStatistic(all_mask, values, predictions.groups) for name, values in values_by_name.items()}
    positive_mask, selected_mask = y == predictions.positive_index, y_pred == predictions.positive_index
    definitions = {
        "base_rate": (all_mask, positive_mask),
        "selection_rate": (all_mask, selected_mask),
        "true_positive_rate": (positive_mask, selected_mask),
        "false_positive_rate": (~positive_mask, selected_mask),
        "error_rate": (all_mask, predictions.row_errors),
    }
    return {
        name: RowStatistic(mask, values[mask], predictions.groups[mask]) for name, (mask, values) in definitions.items()
    }


class GapTester:
    """Finds the gaps of subgroups. `subgroup_counts` has the number of subgroups of each column to be tested."""

    def __init__(self, predictions: Predictions, threshold: float | None, subgroup_counts: list[int]) -> None:
        self.statistics = build_statistics(predictions)
        self._tested_names = list(self.statistics)[1:]
        # The two subgroups of a binary column are one comparison.
        comparison_count = sum(count if count > 2 else count - 1 for count in subgroup_counts)
        self.test_count = comparison_count * len(self._tested_names)
        is_fitted = predictions.fold_indices is not None
        metric: MetricName = "rmse" if predictions.is_regression else "auc"
        # A model without skill treats subgroups differently by chance, so its gaps must also hold for the baseline.
        self.lacks_skill = is_fitted and not scoring.beats_baseline(predictions, metric)
        self._baseline_statistics = build_statistics(predictions.build_baseline()) if self.lacks_skill else None
        is_fitted_classifier = is_fitted and not predictions.is_regression
        self._training_factors = _estimate_training_factors(predictions, threshold) if is_fitted_classifier else {}

    def find_gaps(self, row_mask: Array, *, is_feature: bool) -> list[Gap]:
        """Return the significant gaps of the rows in `row_mask`. `is_feature` says that the model reads its column."""
        gaps = []
        for name in self._tested_names:
            variance_factor = self._training_factors.get(name, 1.0) if is_feature else 1.0
            z_score = self.statistics[name].compute_z_score(row_mask, variance_factor)
            if self._baseline_statistics:
                z_score = min(z_score, self._baseline_statistics[name].compute_z_score(row_mask))
            if (p_value := 2 * float(ndtr(-z_score)) * max(self.test_count, 1)) < _SIGNIFICANCE_LEVEL:
                gaps.append(Gap(name, z_score, p_value))
        return gaps


def _estimate_training_factors(predictions: Predictions, threshold: float | None) -> dict[str, float]:
    """Return the factor by which training noise multiplies the variance of each statistic's gap on a feature.

    A model learns a chance offset in log odds for each subgroup of n rows, with variance 1 ÷ (n · mean p(1 − p)), and
    all folds share it. The statistic's slope in that offset carries the variance over (the delta method).
    """
    scores = predictions.response[:, predictions.positive_index]
    if not (information := float(np.mean(scores * (1 - scores)))):
        return {}
    shifted_statistics = []
    for step in (-_LOG_ODDS_STEP, 0, _LOG_ODDS_STEP):
        response = predictions.response.copy()
        response[:, predictions.positive_index] *= math.exp(step)
        shifted = predictions.with_response(response / response.sum(axis=1, keepdims=True), threshold)
        shifted_statistics.append(build_statistics(shifted))
    lower, current, upper = shifted_statistics
    factors = {}
    for name, statistic in current.items():
        if len(statistic.values) and (variance := float(statistic.values.var())):
            slope = float(upper[name].values.mean() - lower[name].values.mean()) / (2 * _LOG_ODDS_STEP)
            factors[name] = 1 + slope**2 * float(statistic.scope_mask.mean()) / (information * variance)
    return factors
