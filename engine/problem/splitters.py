"""Splitters that keep each group (a `--group` value, a set of duplicates or a single row) on one side."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from engine.tables.array_types import Array

_MAX_BALANCED_GROUPS = 1000  # Groups beyond the largest 1,000 are too small to unbalance a fold.
_MAX_QUANTILE_BINS = 5
_MIN_ROWS_PER_BIN = 40


@dataclass(frozen=True)
class Fold:
    """The training and test row indices of one cross-validation fold."""

    index: int
    train_indices: Array
    test_indices: Array


def bin_by_quantile(y: Array) -> Array:
    """Return the stratum of each value of the continuous target `y`, or -1 for NaN. Equal values share a stratum."""
    labeled_mask = ~np.isnan(y)
    values, strata = y[labeled_mask], np.full(len(y), -1)
    bin_count = min(_MAX_QUANTILE_BINS, len(values) // _MIN_ROWS_PER_BIN)
    edges = np.quantile(values, np.arange(1, bin_count) / bin_count, method="lower") if bin_count > 1 else values[:0]
    strata[labeled_mask] = np.searchsorted(np.unique(edges), values)
    return strata


def compute_strata(y: Array) -> Array:
    """Return the quantile bins of a continuous target `y`, or `y` itself if it holds class indices."""
    return bin_by_quantile(y) if y.dtype == float else y


def make_stratified_folds(row_indices: Array, y: Array, groups: Array, n_splits: int, seed: int) -> list[Fold]:
    """Split `row_indices` into `n_splits` stratified folds. `y` and `groups` cover the whole table.

    Groups are assigned round-robin within each class. If their sizes differ, the largest ones are assigned
    greedily to the least loaded fold.
    """
    group_of_row, strata, group_sizes, random_keys = _summarize_groups(row_indices, y, groups, seed)
    fold_of_group = np.empty(len(group_sizes), int)
    round_robin_order = np.lexsort((random_keys, -group_sizes, strata))
    if len(group_sizes) < len(row_indices):
        largest_groups = np.lexsort((random_keys, -group_sizes))[:_MAX_BALANCED_GROUPS]
        fold_of_group[largest_groups] = _assign_groups_greedily(largest_groups, group_of_row, y[row_indices], n_splits)
        round_robin_order = round_robin_order[~np.isin(round_robin_order, largest_groups)]
    fold_of_group[round_robin_order] = np.arange(len(round_robin_order)) % n_splits
    fold_of_row = fold_of_group[group_of_row]
    return [
        Fold(index, row_indices[fold_of_row != index], row_indices[fold_of_row == index]) for index in range(n_splits)
    ]


def split_stratified(
    row_indices: Array, y: Array, groups: Array, test_fraction: float, seed: int
) -> tuple[Array, Array]:
    """Split `row_indices` into (train, test) indices, stratified and without dividing a group.

    Every class keeps at least one group in the training set. For a fixed `seed`, the test set of a larger
    `test_fraction` is a superset of that of a smaller one.
    """
    group_of_row, strata, group_sizes, random_keys = _summarize_groups(row_indices, y, groups, seed)
    is_test_group = np.zeros(len(group_sizes), bool)
    for stratum in np.unique(strata):
        members = np.flatnonzero(strata == stratum)
        members = members[np.argsort(random_keys[members])]
        cumulative_midpoints = np.cumsum(group_sizes[members]) - group_sizes[members] / 2
        is_test_group[members[:-1]] = cumulative_midpoints[:-1] < test_fraction * group_sizes[members].sum()
    return row_indices[~is_test_group[group_of_row]], row_indices[is_test_group[group_of_row]]


def split_by_time(row_indices: Array, times: Array, groups: Array, test_fraction: float) -> tuple[Array, Array]:
    """Split `row_indices` into (train, test) indices, with the latest `test_fraction` as the test set.

    Equal times stay together, so the split is at the change of time nearest to that fraction. A test row whose group
    occurs in the training set is dropped.
    """
    unique_times, row_counts = np.unique(times[row_indices], return_counts=True)
    later_fractions = 1 - np.cumsum(row_counts[: max(len(row_counts) - 1, 1)]) / len(row_indices)
    test_mask = times[row_indices] > unique_times[np.abs(later_fractions - test_fraction).argmin()]
    return row_indices[~test_mask], _exclude_shared_groups(row_indices[test_mask], row_indices[~test_mask], groups)


def make_time_folds(row_indices: Array, times: Array, groups: Array, n_splits: int) -> list[Fold]:
    """Return expanding-window folds over `n_splits` + 1 periods: each tests one period and trains on earlier ones."""
    edges = np.quantile(times[row_indices], np.arange(1, n_splits + 1) / (n_splits + 1), method="lower")
    earlier_times = times[row_indices][times[row_indices] < times[row_indices].max()]
    if len(earlier_times):  # The latest time is tested even if it has most of the rows.
        edges = np.minimum(edges, earlier_times.max())
    period_of_row = np.searchsorted(edges, times[row_indices], side="left")
    folds: list[Fold] = []
    for period in range(1, n_splits + 1):
        train_indices = row_indices[period_of_row < period]
        if len(test_indices := _exclude_shared_groups(row_indices[period_of_row == period], train_indices, groups)):
            folds.append(Fold(len(folds), train_indices, test_indices))
    return folds


def make_inner_time_folds(row_indices: Array, strata: Array, groups: Array, times: Array, n_splits: int) -> list[Fold]:
    """Return the time-ordered folds that train on every stratum, or [] unless they together test every stratum.

    Rows without a time are left out.
    """
    stratum_count, dated_indices = len(np.unique(strata[row_indices])), row_indices[~np.isnan(times[row_indices])]
    folds = make_time_folds(dated_indices, times, groups, n_splits) if len(dated_indices) else []
    folds = [fold for fold in folds if len(np.unique(strata[fold.train_indices])) == stratum_count]
    tested_strata = {stratum for fold in folds for stratum in np.unique(strata[fold.test_indices])}
    return folds if len(tested_strata) == stratum_count else []


def select_kept_rows(row_indices: Array, kept_indices: Array) -> Array:
    """Return the indices into `kept_indices`, the rows that a filter keeps, of those that are among `row_indices`."""
    return np.flatnonzero(np.isin(kept_indices, row_indices))


def filter_folds(folds: list[Fold], kept_indices: Array) -> list[Fold]:
    """Return `folds` for the table that has only the rows at `kept_indices`."""
    return [
        Fold(fold.index, *(select_kept_rows(side, kept_indices) for side in (fold.train_indices, fold.test_indices)))
        for fold in folds
    ]


def divide_into_copies(set_ids: Array, copy_count: int) -> Array:
    """Return a group ID per row that divides the rows of each of `set_ids` into groups of `copy_count`."""
    chunk_indices = pd.Series(set_ids).groupby(set_ids).cumcount().to_numpy() // copy_count
    groups: Array = pd.factorize(chunk_indices * len(set_ids) + set_ids)[0]
    return groups


def assign_group_strata(group_of_row: Array, strata: Array) -> Array:
    """Return, for each group, the frequency rank of the rarest of its rows' `strata`."""
    frequency_rank = np.argsort(np.argsort(np.bincount(strata), kind="stable"))
    group_strata = np.full(group_of_row.max(initial=-1) + 1, len(frequency_rank))
    np.minimum.at(group_strata, group_of_row, frequency_rank[strata])
    return group_strata


def _assign_groups_greedily(group_indices: Array, group_of_row: Array, y: Array, n_splits: int) -> Array:
    """Assign each of `group_indices` to the fold with the fewest rows of its classes, then the fewest rows in total."""
    class_totals = np.bincount(y)
    group_class_counts = np.column_stack(
        [np.bincount(group_of_row, y == class_index)[group_indices] for class_index in range(len(class_totals))]
    )
    class_fractions = group_class_counts / class_totals.clip(1)
    loads, folds = np.zeros((n_splits, len(class_totals))), np.empty(len(group_indices), int)
    for index, fractions in enumerate(class_fractions):
        folds[index] = np.argmin(loads @ (fractions + 1e-9 * class_totals / len(y)))
        loads[folds[index]] += fractions
    return folds


def _exclude_shared_groups(row_indices: Array, other_indices: Array, groups: Array) -> Array:
    remaining_indices: Array = row_indices[~np.isin(groups[row_indices], groups[other_indices])]
    return remaining_indices


def _summarize_groups(row_indices: Array, y: Array, groups: Array, seed: int) -> tuple[Array, Array, Array, Array]:
    """Return each row's group index, and each group's stratum (its rarest class), size and random sort key."""
    _, first_indices, group_of_row, group_sizes = np.unique(
        groups[row_indices], return_index=True, return_inverse=True, return_counts=True
    )
    strata = assign_group_strata(group_of_row, y[row_indices])
    # Keys are drawn per table row, so that changing a few groups does not change the keys of the others.
    random_keys = np.random.default_rng(seed).random(len(y))[row_indices[first_indices]]
    return group_of_row, strata, group_sizes, random_keys
