"""The score of a single column, and the tests that the scorers of both problem types share."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc, xlogy

from engine.problem.groups import count_groups
from engine.problem.splitters import make_stratified_folds
from engine.tables.array_types import Array

MAX_SAMPLED_CELLS = 3_000_000  # Rows are sampled so that a wide table costs no more than a narrow one.
LEAK_THRESHOLD = 0.98

_FAMILYWISE_ERROR_RATE = 0.001  # Across all columns of the table.
_MIN_EXPECTED_EXCEPTIONS = 20  # The rows of other classes in which a sparse column would be present by chance.


@dataclass(frozen=True)
class MissingnessLeak:
    """A column that is missing (or present) in a fraction `coverage` of some rows and in almost no others."""

    is_missing: bool
    rows_description: str
    coverage: float


@dataclass(frozen=True)
class UnivariateScore:
    """How well one column predicts the target on held-out rows: balanced accuracy, or R² of the target's ranks."""

    column: str
    value: float
    missingness_leak: MissingnessLeak | None = None
    word: str | None = None
    is_binned_target: bool = False  # Each of the column's values is a separate range of a numeric target.

    @property
    def is_leak(self) -> bool:
        """Whether the column leaks the target, whatever the other columns score."""
        return self.missingness_leak is not None or self.is_binned_target or self.value >= LEAK_THRESHOLD


@dataclass(frozen=True)
class ScoreThresholds:
    """The scores from which the best column below `LEAK_THRESHOLD` is a leak or a strong predictor."""

    # (score, ratio) pairs. From that score, it is a leak if the next column's error is `ratio` times its own.
    suspect: tuple[tuple[float, float], ...]
    strong: float  # Applies if the column is well ahead of the next one.
    always_strong: float


@dataclass(frozen=True)
class IndependenceTest:
    """A test at `significance_level` that counts each group of rows as one observation."""

    mean_group_size: float
    significance_level: float

    @classmethod
    def create(cls, groups: Array, test_count: int) -> IndependenceTest:
        """Return the test for rows in `groups`, Bonferroni-corrected for `test_count` tests."""
        return cls(len(groups) / count_groups(groups), _FAMILYWISE_ERROR_RATE / test_count)

    def is_significant(self, counts: Array) -> bool:
        """Return whether a G-test rejects independence in the contingency table `counts`."""
        expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
        deviance = 2 * (xlogy(counts, counts) - xlogy(counts, expected)).sum() / self.mean_group_size
        return bool(chdtrc((len(counts) - 1) * (counts.shape[1] - 1), deviance) < self.significance_level)


def assign_halves(strata: Array, groups: Array, seed: int) -> Array:
    """Return 0 or 1 for each row, balanced within `strata` and equal within `groups`."""
    half_of_row = np.zeros(len(strata), int)
    half_of_row[make_stratified_folds(np.arange(len(strata)), strata, groups, 2, seed)[0].test_indices] = 1
    return half_of_row


def find_missingness_leak(
    missing_mask: Array, y: Array, development_counts: Array, class_descriptions: Sequence[str], test: IndependenceTest
) -> MissingnessLeak | None:
    """Return the class of the sampled labels `y` that `missing_mask`, or its complement, identifies.

    `development_counts` has the class sizes before sampling.
    """
    if not missing_mask.any():
        return None
    class_counts = np.bincount(y)
    for is_missing in (True, False):
        match_counts = np.bincount(y, missing_mask == is_missing)
        coverage = match_counts / class_counts
        estimated_counts = coverage * development_counts
        best_class = int(estimated_counts.argmax())
        # Any subset of rows is nearly pure in a dominant class, so near purity is no evidence there.
        marks_class = (
            development_counts[best_class] < 0.6 * development_counts.sum()
            and coverage[best_class] >= 0.5
            and estimated_counts[best_class] >= LEAK_THRESHOLD * estimated_counts.sum()
        )
        expected_exceptions = coverage[best_class] * (class_counts.sum() - class_counts[best_class])
        is_exclusive = (
            not is_missing
            and expected_exceptions >= _MIN_EXPECTED_EXCEPTIONS
            and match_counts.sum() - match_counts[best_class] <= (1 - LEAK_THRESHOLD) * expected_exceptions
        )
        if (marks_class or is_exclusive) and test.is_significant(np.array([match_counts, class_counts - match_counts])):
            return MissingnessLeak(is_missing, class_descriptions[best_class], float(coverage[best_class]))
    return None
