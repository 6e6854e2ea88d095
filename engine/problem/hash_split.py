"""The holdout split. A row's side depends on a hash of its key, not on its position or on the other rows."""

from collections.abc import Iterable
from contextlib import suppress
from functools import reduce

import numpy as np
import pandas as pd

from engine.problem.splitters import assign_group_strata
from engine.tables.array_types import Array

_ROUNDED_BITS = 16  # File formats round floats differently, so the last bits of the mantissa are not hashed.
# Some writers round to a fixed number of decimals, such as pandas' JSON writer to 10. Smaller values are not rounded.
_DECIMAL_SCALE = 1e7
_MIN_ROUNDED_MAGNITUDE = 1e-4
_ROUNDING_OFFSET = 0.4995  # With 0.5, a final digit 5 would be a tie, which parsers' last bits break differently.
_HASH_MULTIPLIER = 0x9E3779B97F4A7C15
_MAX_RELATIVE_DEVIATION = 1 / 3  # Of a stratum's test fraction from the requested fraction.


def hash_values(values: pd.Series) -> Array:
    """Return a 64-bit hash of each parsed value, or 0 for a missing one. The string "7" and the number 7 are equal."""
    numbers = values.to_numpy() if values.dtype == float else None
    if numbers is None:
        with suppress(ValueError):
            numbers = values.astype(float).to_numpy()
        if numbers is None or (np.abs(numbers) > 2**53).any():
            strings = values.fillna("").str.lower().to_numpy(object)
            return np.where(values.isna(), np.uint64(0), pd.util.hash_array(strings, categorize=False))
    magnitudes, numbers = np.abs(numbers), numbers + 0.0
    is_small = magnitudes < 2 ** (52 - _ROUNDED_BITS)  # Rounding would merge larger consecutive integers.
    rounded_mask = is_small & (magnitudes >= _MIN_ROUNDED_MAGNITUDE)
    numbers[rounded_mask] = np.floor(numbers[rounded_mask] * _DECIMAL_SCALE + _ROUNDING_OFFSET) / _DECIMAL_SCALE
    bits = numbers.view(np.uint64)
    np.add(bits, 1 << _ROUNDED_BITS - 1, out=bits, where=is_small)
    np.bitwise_and(bits, 2**64 - 2**_ROUNDED_BITS, out=bits, where=is_small)
    bits += 1  # The hash of 0 is 0.
    hashes: Array = pd.util.hash_array(bits)
    hashes[np.isnan(numbers)] = 0
    return hashes


def combine_hashes(column_hashes: Iterable[Array]) -> Array:
    """Return a hash per row from the hashes of its columns, whose order matters."""
    return reduce(lambda combined, hashes: combined * _HASH_MULTIPLIER + hashes, column_hashes)


def split_by_hash(
    row_indices: Array, strata: Array, keys: Array, groups: Array, duplicate_ids: Array, test_fraction: float, seed: int
) -> tuple[Array, Array]:
    """Split `row_indices` into (train, test) indices. The other arrays cover the whole table.

    A group is in the test set if the hash of its smallest key and `seed` is in the lowest `test_fraction` of the hash
    range. That threshold moves only for a stratum whose test fraction would deviate too much. A row outside the test
    set that duplicates a test row is in neither set. Every stratum keeps a training row.
    """
    strata, duplicate_ids = strata[row_indices], duplicate_ids[row_indices]
    group_of_row = pd.factorize(groups[row_indices])[0]
    group_sizes, group_strata = np.bincount(group_of_row), assign_group_strata(group_of_row, strata)
    group_keys = np.full(len(group_sizes), np.iinfo(np.uint64).max, np.uint64)
    np.minimum.at(group_keys, group_of_row, keys[row_indices])
    quantiles = _compute_hash_quantiles(group_keys, group_strata, seed)

    tolerance = _MAX_RELATIVE_DEVIATION * min(test_fraction, 1 - test_fraction)
    is_test_group = np.zeros(len(group_sizes), bool)
    for stratum in np.unique(group_strata):
        members = np.flatnonzero(group_strata == stratum)
        members = members[np.argsort(quantiles[members])]
        midpoints = (np.cumsum(group_sizes[members]) - group_sizes[members] / 2) / group_sizes[members].sum()
        limits = np.where(quantiles[members] < test_fraction, test_fraction + tolerance, test_fraction - tolerance)
        limits[0] = max(limits[0], test_fraction)
        is_test_group[members] = midpoints < limits

    while True:
        test_mask = is_test_group[group_of_row]
        train_mask = ~np.isin(duplicate_ids, duplicate_ids[test_mask])
        absent_indices = np.flatnonzero(~np.isin(strata, strata[train_mask]))
        if not len(absent_indices):
            return row_indices[train_mask], row_indices[test_mask]
        restored_index = absent_indices[quantiles[group_of_row[absent_indices]].argmax()]
        is_test_group[group_of_row[duplicate_ids == duplicate_ids[restored_index]]] = False


def _compute_hash_quantiles(keys: Array, strata: Array, seed: int) -> Array:
    """Map `keys` to uniform values in [0, 1]. Equal keys are numbered first, so that their values are independent."""
    occurrences = np.zeros(len(keys), np.uint64)
    if not pd.Index(keys).is_unique:
        order = np.argsort(strata, kind="stable")
        occurrences[order] = pd.Series(keys[order]).groupby(keys[order], sort=False).cumcount()
    salts = pd.util.hash_array(occurrences + (seed << 32))
    quantiles: Array = pd.util.hash_array(keys ^ salts) / 2.0**64
    return quantiles
