"""Interventional Shapley values of a function of a matrix, whose features are grouped into columns.

A coalition takes its columns from the explained row and the others from a background row. For each background row, a
walk visits coalitions by toggling one column at a time: all of them in Gray code order if there are few columns, and
otherwise those of one permutation and its reverse. The walks depend only on the seed, never on the explained rows.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from math import comb

import numpy as np
from scipy import sparse

from engine.preprocessing.feature_encoder import Matrix
from engine.tables.array_types import Array

MAX_EXACT_COLUMNS = 6
_BACKGROUND_SIZE_RANGE = (4, 20)
_MAX_BACKGROUND_CELLS = 4000  # The background shrinks above 200 columns, since the cost is quadratic in their count.
_MAX_CHUNK_CELLS = 1_000_000


@dataclass(frozen=True)
class Explanation:
    """`values` is rows × columns × requested outputs. With `base`, rows × requested outputs, it sums to the output."""

    values: Array
    base: Array


@dataclass(frozen=True)
class _Walk:
    """Coalitions from the empty one. Coalition `i + 1` differs from coalition `i` by column `toggled_columns[i]`.

    A column's value is the sum, by `weights`, of the outputs at its `with_indices` minus those at `without_indices`.
    """

    toggled_columns: Array
    with_indices: Array
    without_indices: Array
    weights: Array

    def build_masks(self) -> Array:
        """Return steps × columns: whether the column is in the coalition after the step."""
        toggle_masks = self.toggled_columns[:, None] == np.arange(len(self.with_indices))
        return np.asarray(np.logical_xor.accumulate(toggle_masks))


def get_background_size(column_count: int) -> int:
    """Return the number of background rows for a model of `column_count` columns."""
    return int(np.clip(_MAX_BACKGROUND_CELLS // column_count, *_BACKGROUND_SIZE_RANGE))


def count_evaluations(column_count: int) -> int:
    """Return the maximum number of model evaluations that explaining one row takes."""
    walk_length = 2**column_count - 1 if column_count <= MAX_EXACT_COLUMNS else 2 * column_count
    return int(walk_length * get_background_size(column_count))


@dataclass(frozen=True)
class ShapleyGame:
    """Explains `predict`, which maps a matrix to rows × outputs. Feature `i` belongs to column `feature_columns[i]`."""

    predict: Callable[[Matrix], Array]
    background: Matrix
    feature_columns: Array
    column_count: int
    seed: int

    def explain_rows(self, matrix: Matrix, output_indices: Array) -> Explanation:
        """Explain each row of `matrix`, for the outputs in its row of `output_indices`."""
        background_outputs = self._background_outputs
        totals = np.zeros((matrix.shape[0], self.column_count, output_indices.shape[1]))
        row_width = max(matrix.size // max(matrix.shape[0], 1), self.column_count, background_outputs.shape[1])
        chunk_size = max(1, _MAX_CHUNK_CELLS // row_width)
        for background_index, walk in enumerate(self._iter_walks()):
            masks, row_count = walk.build_masks(), max(1, chunk_size // len(walk.toggled_columns))
            for start in range(0, matrix.shape[0], row_count):
                rows = slice(start, start + row_count)
                outputs = self._evaluate_walk(matrix[rows], background_index, walk, masks, chunk_size)
                outputs = np.take_along_axis(outputs, output_indices[rows, None], axis=2)
                differences = outputs[:, walk.with_indices] - outputs[:, walk.without_indices]
                totals[rows] += (differences * walk.weights[:, None]).sum(axis=2)
        return Explanation(totals / len(background_outputs), background_outputs.mean(axis=0)[output_indices])

    @cached_property
    def _background_outputs(self) -> Array:
        return self.predict(self.background)

    @cached_property
    def _membership(self) -> Matrix:
        return build_membership_matrix(self.feature_columns, self.column_count)

    def _iter_walks(self) -> Iterator[_Walk]:
        rng = np.random.default_rng(self.seed)
        for _ in range(self.background.shape[0]):
            if self.column_count <= MAX_EXACT_COLUMNS:
                yield _build_exact_walk(self.column_count)
            else:
                yield _build_antithetic_walk(rng.permutation(self.column_count))

    def _evaluate_walk(
        self, matrix: Matrix, background_index: int, walk: _Walk, masks: Array, chunk_size: int
    ) -> Array:
        """Return rows × coalitions × outputs. Toggling a column that equals the background's needs no evaluation."""
        background = self.background[np.full(matrix.shape[0], background_index)]
        changed_counts = (matrix != background) @ self._membership
        changed_mask = (changed_counts.toarray() if sparse.issparse(changed_counts) else changed_counts) > 0
        row_indices, step_indices = np.nonzero(changed_mask[:, walk.toggled_columns])
        outputs = [self._background_outputs[[background_index]]]
        for start in range(0, len(row_indices), chunk_size):
            rows, steps = row_indices[start : start + chunk_size], step_indices[start : start + chunk_size]
            outputs.append(self.predict(self._mix_rows(matrix[rows], background_index, masks[steps])))
        evaluation_indices = np.zeros((matrix.shape[0], len(masks) + 1), int)
        evaluation_indices[row_indices, step_indices + 1] = np.arange(1, len(row_indices) + 1)
        return np.asarray(np.concatenate(outputs)[np.maximum.accumulate(evaluation_indices, axis=1)])

    def _mix_rows(self, matrix: Matrix, background_index: int, masks: Array) -> Matrix:
        """Return `matrix` with the columns outside each row's mask taken from a background row."""
        if not sparse.issparse(matrix):
            return np.where(masks[:, self.feature_columns], matrix, self.background[background_index])
        background = self.background[np.full(len(masks), background_index)]
        for part, part_masks in ((matrix, masks), (background, ~masks)):
            entry_rows = np.arange(len(masks)).repeat(np.diff(part.indptr))
            part.data *= part_masks[entry_rows, self.feature_columns[part.indices]]
        return (matrix + background).sorted_indices()


def build_membership_matrix(feature_columns: Array, column_count: int) -> Matrix:
    """Return the sparse features × columns matrix that has a 1 where the feature belongs to the column."""
    return sparse.identity(column_count, format="csr")[feature_columns]


def _build_exact_walk(column_count: int) -> _Walk:
    subsets, bits = np.arange(2**column_count), 1 << np.arange(column_count)
    gray_codes = subsets ^ (subsets >> 1)
    index_by_subset = np.argsort(gray_codes)
    subsets_without = np.array([subsets[subsets & bit == 0] for bit in bits])
    sizes = np.bitwise_count(subsets_without[0]).tolist()  # The same for every column.
    return _Walk(
        np.bitwise_count((gray_codes[1:] ^ gray_codes[:-1]) - 1),
        index_by_subset[subsets_without | bits[:, None]],
        index_by_subset[subsets_without],
        np.array([1 / (column_count * comb(column_count - 1, size)) for size in sizes]),
    )


def _build_antithetic_walk(permutation: Array) -> _Walk:
    """Add the columns in order, then remove them in the same order, which retraces the reverse permutation."""
    addition_indices = np.argsort(permutation)
    removal_indices = addition_indices + len(permutation)
    return _Walk(
        np.tile(permutation, 2),
        np.column_stack([addition_indices + 1, removal_indices]),
        np.column_stack([addition_indices, removal_indices + 1]),
        np.full(2, 0.5),
    )
