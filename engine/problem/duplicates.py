"""Detects duplicate rows by comparing the observed number of equal rows with the number expected by chance."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from engine.problem.splitters import divide_into_copies
from engine.tables.array_types import Array
from engine.tables.column import Column

# A row's matches are the other rows that equal it. Expected values assume independent columns.
_RARE_MATCHES_PER_ROW = 0.02
_MAX_EXPECTED_MATCHES_PER_ROW = 1
_MAX_EXCESS_MATCHES_PER_ROW = 4  # A larger excess indicates correlated columns.
_MAX_PARTIAL_MATCHES_PER_ROW = 12
_MIN_EXCESS_RATIO, _MIN_EXCESS_Z_SCORE = 1.5, 5
# The gain of a subset of the columns is the fraction of rows that it adds as duplicates.
_MIN_PARTIAL_GAIN, _LARGE_PARTIAL_GAIN = 0.02, 0.25
_MAX_FURTHER_RATIO, _MAX_FURTHER_RATIO_OF_LARGE_GAIN = 0.2, 0.5  # The gain of omitting one more column, relatively.
_MIN_HIGH_CARDINALITY = 20
_MIN_DISTINCT_ROWS = 20
_MAX_SAMPLED_ROWS = 10_000
_LEADING_COLUMN_COUNT = 4
_MAX_LEAVE_ONE_OUT_COLUMNS = 100


@dataclass(frozen=True, eq=False)
class Duplicates:
    """An ID per row, shared by the rows that are equal in `columns`. Without `columns`, no rows are duplicates.

    If `copy_count` is set, the whole table was repeated that many times and also has chance matches. Equal rows with
    the same stratum then form sets of `copy_count` rows.
    """

    ids: Array
    columns: Sequence[Column] = ()
    copy_count: int | None = None


def find_duplicates(columns: list[Column], strata: Array) -> Duplicates:
    """Return the rows that are equal in all of `columns`, or in nearly all, unless chance explains them."""
    row_count = len(strata)
    if not columns:
        return Duplicates(np.arange(row_count))
    probabilities = {column: _estimate_collision_probability(column) for column in columns}
    matched_columns = _select_partial_columns(probabilities, row_count) or columns
    row_ids = _factorize_rows(sorted(matched_columns, key=probabilities.__getitem__))
    set_sizes = np.bincount(row_ids)
    if len(set_sizes) == row_count:
        return Duplicates(row_ids)
    if (
        len(matched_columns) < len(columns)
        or any(column.column_type == "text" for column in columns)
        or _exceeds_chance(set_sizes, row_count * float(np.prod(list(probabilities.values()))))
    ):
        return Duplicates(row_ids, matched_columns)
    labeled_ids = pd.factorize(row_ids * (strata.max() + 2) + strata)[0]
    set_sizes = np.bincount(labeled_ids)
    copy_count = int(np.gcd.reduce(set_sizes))
    # Equal set sizes indicate a balanced design.
    if copy_count > 1 and len(set_sizes) >= _MIN_DISTINCT_ROWS and np.ptp(set_sizes):
        return Duplicates(divide_into_copies(labeled_ids, copy_count), columns, copy_count)
    return Duplicates(np.arange(row_count))


def _factorize_rows(columns: list[Column]) -> Array:
    """Return an ID per row, shared by equal rows. Later `columns` are read only for rows equal in the first ones."""
    hashes = _sum_hashes(columns[:_LEADING_COLUMN_COUNT], slice(None))
    row_ids: Array = pd.factorize(hashes)[0]
    repeated_indices = np.flatnonzero(np.bincount(row_ids)[row_ids] > 1)
    if len(repeated_indices) and (later_columns := columns[_LEADING_COLUMN_COUNT:]):
        hashes[repeated_indices] += _sum_hashes(later_columns, repeated_indices)
        row_ids = pd.factorize(hashes)[0]
    return row_ids


def _select_partial_columns(probabilities: Mapping[Column, float], row_count: int) -> list[Column] | None:
    """Return the subset of the columns that reveals the most duplicates which differ elsewhere, as in a batch name."""
    anchors = sorted(probabilities, key=probabilities.__getitem__)[:2]
    best_columns, best_gain = None, 0.0
    samples = {anchor: _sample_rows(anchor) for anchor in anchors}
    distinct_counts = {
        anchor: len(pd.unique(_sum_hashes(list(probabilities), sample))) for anchor, sample in samples.items()
    }
    for columns, anchor, hashes in _iter_column_subsets(list(probabilities), samples):
        expected_matches = row_count * float(np.prod([probabilities[column] for column in columns]))
        if len(columns) < 2 or expected_matches > _MAX_EXPECTED_MATCHES_PER_ROW:
            continue
        set_sizes = np.bincount(pd.factorize(hashes)[0])
        gain = (distinct_counts[anchor] - len(set_sizes)) / len(hashes)
        if (
            gain < best_gain + _MIN_PARTIAL_GAIN
            or len(set_sizes) < _MIN_DISTINCT_ROWS
            or _count_matches_per_row(set_sizes) > _MAX_PARTIAL_MATCHES_PER_ROW
            or not _exceeds_chance(set_sizes, expected_matches)
        ):
            continue
        # Chance matches of correlated columns multiply as columns are omitted, whereas copies do not.
        further_hashes = (hashes - _sum_hashes([column], samples[anchor]) for column in columns)
        further_gain = (len(set_sizes) - min(len(pd.unique(item)) for item in further_hashes)) / len(hashes)
        is_large_gain = gain >= best_gain + _LARGE_PARTIAL_GAIN
        max_ratio = _MAX_FURTHER_RATIO_OF_LARGE_GAIN if is_large_gain else _MAX_FURTHER_RATIO
        if (is_large_gain or expected_matches < _RARE_MATCHES_PER_ROW) and further_gain < max_ratio * gain:
            best_columns, best_gain = columns, gain
    return best_columns


def _iter_column_subsets(
    columns: list[Column], samples: Mapping[Column, Array]
) -> Iterator[tuple[list[Column], Column, Array]]:
    """Yield all or the high-cardinality `columns`, less at most one, with a key of `samples` and its row hashes."""
    high_cardinality_columns = [column for column in columns if column.unique_count >= _MIN_HIGH_CARDINALITY]
    for base_columns in dict.fromkeys((tuple(columns), tuple(high_cardinality_columns))):
        base_hashes = {
            anchor: _sum_hashes(list(base_columns), sample)
            for anchor, sample in samples.items()
            if anchor in base_columns
        }
        for omitted in (None, *(base_columns if len(base_columns) <= _MAX_LEAVE_ONE_OUT_COLUMNS else ())):
            if anchor := next((anchor for anchor in base_hashes if anchor is not omitted), None):
                omitted_hashes = _sum_hashes([omitted], samples[anchor]) if omitted else 0
                subset = [column for column in base_columns if column is not omitted]
                yield subset, anchor, base_hashes[anchor] - omitted_hashes


def _sample_rows(column: Column) -> Array:
    """Return about `_MAX_SAMPLED_ROWS` row indices. Rows with equal values in `column` are sampled together."""
    if len(column.values) <= _MAX_SAMPLED_ROWS:
        return np.arange(len(column.values))
    hashes = _sum_hashes([column], slice(None))
    return np.flatnonzero(hashes <= np.partition(hashes, _MAX_SAMPLED_ROWS)[_MAX_SAMPLED_ROWS])


def _sum_hashes(columns: list[Column], rows: Array | slice) -> Array:
    """Return a hash of each of `rows`. It is a sum over `columns`, so that one column can be subtracted."""
    hashes = np.zeros(len(columns[0].values[rows]), np.uint64)
    for column in columns:
        bits = (column.values[rows] + 0.0).view(np.uint64)
        hashes += pd.util.hash_array(bits + zlib.crc32(column.name.encode(errors="replace")))
    return hashes


def _count_matches_per_row(set_sizes: Array) -> float:
    return float(set_sizes @ (set_sizes - 1) / set_sizes.sum())


def _exceeds_chance(set_sizes: Array, expected_matches: float) -> bool:
    """Return whether sets of equal rows with `set_sizes` are unlikely, given `expected_matches` per row."""
    if expected_matches < _RARE_MATCHES_PER_ROW:
        return True
    observed_matches = _count_matches_per_row(set_sizes)
    standard_error = np.sqrt(2 * expected_matches / set_sizes.sum())  # The number of equal pairs is about Poisson.
    return bool(
        expected_matches <= _MAX_EXPECTED_MATCHES_PER_ROW
        and observed_matches >= _MIN_EXCESS_RATIO * expected_matches
        and _MIN_EXCESS_Z_SCORE * standard_error <= observed_matches - expected_matches <= _MAX_EXCESS_MATCHES_PER_ROW
    )


def _estimate_collision_probability(column: Column) -> float:
    """Return the probability that two random rows have the same value in `column`."""
    sample = column.values
    if len(sample) > _MAX_SAMPLED_ROWS:
        sample = sample[np.random.default_rng(0).integers(len(sample), size=_MAX_SAMPLED_ROWS)]
    values, value_counts = np.unique(sample, return_counts=True)
    probability = float(value_counts @ value_counts) / len(sample) ** 2
    if column.is_numeric and len(values) > max(_MIN_HIGH_CARDINALITY, len(sample) / 10):
        # A continuous column has many possible values between the observed ones, so collisions are rarer.
        spacings = np.diff(values[~np.isnan(values)])
        probability *= float(spacings.min() / np.median(spacings))
    return probability
