"""Scores how well each column predicts a numeric target on its own. Ranks make monotone transforms irrelevant."""

import numpy as np
from scipy.special import betainc

from engine.checks.sample_statistics import compute_percentile_ranks
from engine.checks.univariate_score import (
    MAX_SAMPLED_CELLS,
    IndependenceTest,
    MissingnessLeak,
    ScoreThresholds,
    UnivariateScore,
    assign_halves,
    find_missingness_leak,
)
from engine.problem.problem import Problem
from engine.tables.array_types import Array
from engine.tables.column import Column

_ROW_COUNT_RANGE = (400, 10_000)
_MIN_ROWS_PER_BIN, _MAX_BINS = 10, 50
_MAX_TARGET_BINS = 20
_MIN_BINNED_TARGET_SCORE = 0.3  # A flag that only sets a few rows apart, such as the days a shop is closed, is no leak.
_THRESHOLDS = ScoreThresholds(suspect=((0.88, 3), (0.93, 2)), strong=0.45, always_strong=0.75)


class RankScorer:
    """Scores columns by the two-fold R² of the target's ranks, on a sample of rows sorted by the target."""

    thresholds = _THRESHOLDS
    chance_score = 0.0

    def __init__(self, problem: Problem, columns: list[Column]) -> None:
        max_rows = int(np.clip(MAX_SAMPLED_CELLS / len(columns), *_ROW_COUNT_RANGE))
        row_indices = np.random.default_rng(problem.study.seed).permutation(problem.development_indices)[:max_rows]
        self.row_indices = row_indices[np.argsort(problem.y[row_indices], kind="stable")]
        self.target, self.y = problem.target, problem.y[self.row_indices]
        self.y_ranks = compute_percentile_ranks(self.y) - 0.5
        groups = problem.groups[self.row_indices]
        half_of_row = assign_halves(problem.strata[self.row_indices], groups, problem.study.seed)
        self.half_masks = [half_of_row == 0, half_of_row == 1]
        self.test = IndependenceTest.create(groups, len(columns))
        self.cutoff_test = IndependenceTest.create(groups, len(columns) * len(groups))  # Any row can be the cutoff.

    def score_column(self, column: Column) -> UnivariateScore:
        """Return the univariate score of `column` on this sample."""
        values = column.values[self.row_indices]
        missing_mask = np.isnan(values) if column.is_numeric else values < 0
        missingness_leak = self._find_missingness_leak(missing_mask)
        if column.column_type == "date":  # A trend is no leak, and has a finding of its own.
            return UnivariateScore(column.name, self.chance_score, missingness_leak)
        codes = np.unique(values, return_inverse=True)[1]
        score = self._compute_r2(self._predict_from_codes(codes))
        if column.is_numeric:
            score = max(score, *map(self._compute_r2, self._predict_from_ranks(codes, missing_mask)))
        if not self._is_significant(score):
            return UnivariateScore(column.name, self.chance_score, missingness_leak)
        bin_count = np.count_nonzero(np.diff(codes)) + 1
        is_binned_target = score >= _MIN_BINNED_TARGET_SCORE and bin_count == codes.max() + 1 <= _MAX_TARGET_BINS
        return UnivariateScore(column.name, score, missingness_leak, is_binned_target=bool(is_binned_target))

    def _predict_from_codes(self, codes: Array) -> Array:
        """Return the mean target rank of each row's code in the other half, or 0 if that half lacks the code."""
        y_pred = np.zeros(len(codes))
        for train_mask in self.half_masks:
            counts = np.bincount(codes, train_mask)
            means = np.bincount(codes, train_mask * self.y_ranks) / np.maximum(counts, 1)
            y_pred[~train_mask] = means[codes[~train_mask]]
        return y_pred

    def _predict_from_ranks(self, codes: Array, missing_mask: Array) -> tuple[Array, Array]:
        """Return the two-fold predictions of a line and of a piecewise-linear curve through the ranks of `codes`."""
        x_ranks = np.zeros(len(codes))
        x_ranks[~missing_mask] = compute_percentile_ranks(codes[~missing_mask]) - 0.5
        line, curve = np.zeros((2, len(codes)))
        for half_mask in self.half_masks:
            x, y = x_ranks[half_mask & ~missing_mask], self.y_ranks[half_mask & ~missing_mask]
            if not len(x) or not np.ptp(x):
                continue
            test_mask = ~half_mask & ~missing_mask
            line[test_mask] = np.polyval(np.polyfit(x, y, 1), x_ranks[test_mask])
            bin_count = np.clip(len(x) // _MIN_ROWS_PER_BIN, 1, _MAX_BINS)
            bins = ((x + 0.5) * bin_count).astype(int)
            counts = np.bincount(bins)
            knots, means = (np.bincount(bins, weights)[counts > 0] / counts[counts > 0] for weights in (x, y))
            curve[test_mask] = np.interp(x_ranks[test_mask], knots, means)
        return line, curve

    def _compute_r2(self, y_pred: Array) -> float:
        total_variance = float(self.y_ranks.var())
        return max(0.0, 1 - float(np.mean((self.y_ranks - y_pred) ** 2)) / total_variance) if total_variance else 0.0

    def _is_significant(self, score: float) -> bool:
        """Return whether `score`, taken as a squared correlation between groups, differs from 0."""
        degrees_of_freedom = len(self.y) / self.test.mean_group_size - 2
        return bool(
            degrees_of_freedom > 0 and betainc(degrees_of_freedom / 2, 0.5, 1 - score) < self.test.significance_level
        )

    def _find_missingness_leak(self, missing_mask: Array) -> MissingnessLeak | None:
        """Test the two classes on either side of the target value that best separates the rows in `missing_mask`."""
        boundaries = np.flatnonzero(np.diff(self.y))
        if not missing_mask.any() or not len(boundaries):
            return None
        # The Kolmogorov–Smirnov statistic between the targets of the missing and the present rows, up to a factor.
        distances = np.abs(np.cumsum(missing_mask - missing_mask.mean()))[boundaries]
        cutoff = self.y[boundaries[distances.argmax()]]
        classes = (self.y > cutoff).astype(int)
        descriptions = [
            f"the rows where {self.target.name} {relation} {self.target.format_value(cutoff)}" for relation in "≤>"
        ]
        return find_missingness_leak(missing_mask, classes, np.bincount(classes), descriptions, self.cutoff_test)
