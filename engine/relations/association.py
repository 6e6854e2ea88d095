"""The association measure: the fraction of a variable's variance that bins explain, less what chance would."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import chdtrc

from engine.checks.sample_statistics import compute_ranks
from engine.tables.array_types import Array

_RELATIVE_TOLERANCE = 1e-9


@dataclass(frozen=True)
class Association:
    """`value` is from 0 to 1. `p_value` tests independence."""

    value: float = 0.0
    p_value: float = 1.0


@dataclass(frozen=True)
class Outcome:
    """The variable to explain. `deviations` (rows × outputs) holds centered ranks or centered class indicators."""

    deviations: Array
    groups: Array  # Codes from 0. The rows of a group are not independent.

    @classmethod
    def from_numbers(cls, values: Array, groups: Array) -> Outcome:
        """Return the outcome of the ranks of `values`, which have no NaN."""
        ranks = compute_ranks(np.unique(values, return_inverse=True)[1])
        return cls((ranks - ranks.mean())[:, np.newaxis], groups)

    @classmethod
    def from_classes(cls, codes: Array, groups: Array) -> Outcome:
        """Return the outcome with one indicator for each code from 0 to the maximum of `codes`."""
        indicators = np.equal.outer(codes, np.arange(codes.max() + 1))
        return cls(indicators - indicators.mean(axis=0), groups)

    def select_rows(self, row_mask: Array) -> Outcome:
        """Return the outcome of the rows in `row_mask`, centered again."""
        deviations = self.deviations[row_mask]
        return Outcome(deviations - deviations.mean(axis=0), self.groups[row_mask])

    def compute_association(self, bin_indices: Array) -> Association:
        """Return the association with the bins that `bin_indices` assigns to the rows.

        Under independence only the products of rows of one group add to the expected sum of squares between bins, so
        those are subtracted from it and from the total. A bin with a single group then explains nothing.
        """
        row_counts, variances = np.bincount(bin_indices), self._output_squares
        total_squares = float(variances.sum())
        chance_squares = self._compute_chance_squares(bin_indices, row_counts)
        bin_squares = np.square(sum_rows(self.deviations, bin_indices)).sum(axis=1)
        excess_squares = (bin_squares / np.maximum(row_counts, 1)).sum() - chance_squares
        if excess_squares <= _RELATIVE_TOLERANCE * total_squares:
            return Association()
        # Satterthwaite's approximation, since the outputs differ in variance.
        output_count = max(total_squares**2 / (variances @ variances) - 1, 1)
        bin_count = np.count_nonzero(row_counts)
        statistic = bin_count * output_count * (1 + excess_squares / chance_squares)
        return Association(
            min(float(excess_squares / (total_squares - chance_squares)), 1.0),
            float(chdtrc((bin_count - 1) * output_count, statistic)),
        )

    def _compute_chance_squares(self, bin_indices: Array, row_counts: Array) -> float:
        """Return the sum over each group's rows in each bin, squared and divided by the bin's size."""
        if not self._has_shared_groups:
            return float((self._row_squares / row_counts[bin_indices]).sum())
        cell_indices, cell_keys = pd.factorize(self.groups * len(row_counts) + bin_indices)
        cell_sums = sum_rows(self.deviations, cell_indices)
        return float((np.einsum("ij,ij->i", cell_sums, cell_sums) / row_counts[cell_keys % len(row_counts)]).sum())

    @cached_property
    def _has_shared_groups(self) -> bool:
        return bool(np.bincount(self.groups).max() > 1)

    @cached_property
    def _row_squares(self) -> Array:
        return np.asarray(np.einsum("ij,ij->i", self.deviations, self.deviations))

    @cached_property
    def _output_squares(self) -> Array:
        return np.asarray(np.einsum("ij,ij->j", self.deviations, self.deviations))


def sum_rows(values: Array, indices: Array) -> Array:
    """Return, for each index up to the maximum of `indices`, the sum of the rows of `values` that have it."""
    membership = sparse.csc_array((np.ones(len(indices)), indices, np.arange(len(indices) + 1)))
    return np.asarray(membership @ values)
