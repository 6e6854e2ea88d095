"""Correlations between columns: Spearman's for ordered ones, and the correlation ratio where one has categories."""

from collections.abc import Sequence
from functools import cache
from itertools import combinations

import numpy as np

from engine.checks.sample_statistics import compute_ranks
from engine.relations.association import Outcome
from engine.relations.binning import MAX_DISCRETE_VALUES
from engine.relations.sample import RelationSample
from engine.schema.steps.relations import Correlation, CorrelationMatrix
from engine.tables.array_types import Array
from engine.tables.column import Column

MAX_CATEGORY_PAIR_COLUMNS = 30
MAX_CATEGORY_PAIR_ROWS = 10_000

_MAX_PAIRS = 20
_MAX_EXACT_PAIRS = 100
_MATRIX_SIZE = 8
_MIN_COMMON_ROWS = 10


def is_ordered(column: Column) -> bool:
    """Return whether `column` has ranks: it holds numbers, dates or two categories."""
    return column.is_numeric or (column.column_type != "text" and len(column.categories) == 2)


def compute_spearman(first: Column, second: Column) -> float | None:
    """Return Spearman's correlation on the rows where neither column is missing, or None if it is undefined."""
    return _correlate_codes(_encode_order(first), _encode_order(second))


def find_correlations(sample: RelationSample, columns: Sequence[Column]) -> tuple[list[Correlation], CorrelationMatrix]:
    """Return the strongest pairs of `columns`, and the Spearman matrix of the columns in the strongest ones."""
    ordered_columns = [column for column in columns if is_ordered(column)]
    names, codes = [column.name for column in ordered_columns], [_encode_order(column) for column in ordered_columns]

    @cache
    def correlate(first_index: int, second_index: int) -> float | None:
        return _correlate_codes(codes[first_index], codes[second_index])

    index_pairs = [pair for pair in _screen_pairs(codes) if correlate(*pair) is not None]
    index_pairs.sort(key=lambda pair: -abs(correlate(*pair) or 0))
    pairs = [
        Correlation(names[first], names[second], "spearman", correlate(first, second) or 0)
        for first, second in index_pairs
    ]
    pairs += _correlate_categories(sample, columns)
    matrix_indices = list(dict.fromkeys(index for pair in index_pairs for index in pair))[:_MATRIX_SIZE]
    matrix = CorrelationMatrix(
        [names[index] for index in matrix_indices],
        [[correlate(*sorted((row, column))) for column in matrix_indices] for row in matrix_indices],
    )
    return sorted(pairs, key=lambda pair: -abs(pair.value))[:_MAX_PAIRS], matrix


def _encode_order(column: Column) -> Array:
    """Return the index of each value among the sorted distinct ones, or -1 if it is missing."""
    return np.where(column.missing_mask, -1, np.unique(column.values, return_inverse=True)[1])


def _correlate_codes(first_codes: Array, second_codes: Array) -> float | None:
    common_mask = (first_codes >= 0) & (second_codes >= 0)
    mean_rank = (np.count_nonzero(common_mask) + 1) / 2
    first_ranks, second_ranks = (compute_ranks(codes[common_mask]) - mean_rank for codes in (first_codes, second_codes))
    scale = np.sqrt((first_ranks @ first_ranks) * (second_ranks @ second_ranks))
    return float(np.clip(first_ranks @ second_ranks / scale, -1, 1)) if scale else None


def _screen_pairs(codes: list[Array]) -> list[tuple[int, int]]:
    """Return the index pairs that correlate most if each column is ranked once, rather than once for each pair."""
    if len(codes) < 2:
        return []
    present_mask = np.array(codes) >= 0
    scores = np.zeros(present_mask.shape, np.float32)
    for column_scores, column_codes, mask in zip(scores, codes, present_mask, strict=True):
        column_scores[mask] = compute_ranks(column_codes[mask]) / max(mask.sum(), 1)
    presence = present_mask.astype(np.float32)
    common_counts = presence @ presence.T
    sums, divisors = scores @ presence.T, np.maximum(common_counts, 1)
    variances = np.maximum(np.square(scores) @ presence.T - sums**2 / divisors, 1e-3)
    strengths = np.abs(scores @ scores.T - sums * sums.T / divisors) / np.sqrt(variances * variances.T)
    first_indices, second_indices = np.nonzero(np.triu(common_counts >= min(_MIN_COMMON_ROWS, len(codes[0])), 1))
    order = np.argsort(-strengths[first_indices, second_indices], kind="stable")[:_MAX_EXACT_PAIRS]
    return list(zip(first_indices[order].tolist(), second_indices[order].tolist(), strict=True))


def _correlate_categories(sample: RelationSample, columns: Sequence[Column]) -> list[Correlation]:
    """Return the square root of the association for each pair with an unordered column, among the first `columns`."""
    columns = [column for column in columns if column.column_type != "text"][:MAX_CATEGORY_PAIR_COLUMNS]
    row_mask = np.arange(len(sample.groups)) % -(-len(sample.groups) // MAX_CATEGORY_PAIR_ROWS) == 0

    @cache
    def get_bin_indices(column: Column, max_count: int | None) -> Array:
        bin_indices: Array = sample.bin_column(column, max_count).bin_indices
        return bin_indices

    @cache
    def get_outcome(column: Column) -> tuple[Outcome | None, Array]:
        mask = row_mask & ~column.missing_mask
        if not mask.any():
            return None, mask
        if column.is_numeric:
            return Outcome.from_numbers(column.values[mask], sample.groups[mask]), mask
        return Outcome.from_classes(get_bin_indices(column, MAX_DISCRETE_VALUES)[mask], sample.groups[mask]), mask

    pairs = []
    for pair in combinations(columns, 2):
        # The column with more categories explains the other, as a city determines its country.
        explained, explaining = sorted(pair, key=lambda column: len(column.categories))
        if not is_ordered(explaining):
            outcome, mask = get_outcome(explained)
            if outcome and (value := outcome.compute_association(get_bin_indices(explaining, None)[mask]).value):
                pairs.append(Correlation(explaining.name, explained.name, "correlation_ratio", value**0.5))
    return pairs
