import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine.problem import groups, splitters
from engine.tables.column import Column, ColumnFormat


@given(st.integers(0, 1000), st.integers(2, 7), st.sampled_from([1, 3, 20]), st.integers(2, 4))
def test_folds_partition_rows_without_dividing_groups(seed, n_splits, group_size, class_count):
    rng = np.random.default_rng(seed)
    y, groups = rng.integers(0, class_count, 300), rng.integers(0, 300 // group_size, 300)
    development, holdout = splitters.split_stratified(np.arange(300), y, groups, 0.2, seed)
    folds = splitters.make_stratified_folds(development, y, groups, n_splits, seed)
    assert sorted(np.concatenate([holdout, *(fold.test_indices for fold in folds)])) == list(range(300))
    assert not set(groups[development]) & set(groups[holdout])
    assert all(
        len(fold.test_indices) and not set(groups[fold.train_indices]) & set(groups[fold.test_indices])
        for fold in folds
    )


def test_ungrouped_class_counts_differ_by_at_most_one():
    y = np.repeat([0, 1, 2], [203, 41, 7])
    folds = splitters.make_stratified_folds(np.arange(251), y, np.arange(251), 5, 0)
    assert np.ptp([np.bincount(y[fold.test_indices]) for fold in folds], axis=0).max() == 1


def test_unequal_groups_produce_balanced_folds():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(150), np.ceil(200 / np.arange(2, 152)).astype(int))
    y = (rng.random(len(groups)) < rng.beta(1, 3, 150)[groups]).astype(int)
    counts = [
        np.bincount(y[fold.test_indices])
        for fold in splitters.make_stratified_folds(np.arange(len(y)), y, groups, 5, 0)
    ]
    assert np.ptp(counts, axis=0).max() <= 4


@given(st.integers(0, 1000))
def test_time_folds_train_on_earlier_rows_of_other_groups(seed):
    rng = np.random.default_rng(seed)
    times, groups = rng.integers(0, 30, 200).astype(float), rng.integers(0, 400, 200)
    development, holdout = splitters.split_by_time(np.arange(200), times, groups, 0.2)
    for train, test in [
        (development, holdout),
        *((f.train_indices, f.test_indices) for f in splitters.make_time_folds(development, times, groups, 5)),
    ]:
        assert times[train].max() < times[test].min()
        assert not set(groups[train]) & set(groups[test])


@pytest.mark.parametrize(("row_counts", "expected"), [([25] * 4, 25), ([10, 10, 80], 80), ([70, 12, 9, 9], 18)])
def test_time_holdout_starts_at_nearest_change_of_time(row_counts, expected):
    times = np.repeat(np.arange(len(row_counts)), row_counts).astype(float)
    development, holdout = splitters.split_by_time(np.arange(100), times, np.arange(100), 0.2)
    assert (development.tolist(), len(holdout)) == (list(range(100 - expected)), expected)


def test_time_folds_test_a_latest_time_that_has_most_rows():
    (fold,) = splitters.make_time_folds(np.arange(100), np.repeat([0.0, 1.0], [10, 90]), np.arange(100), 5)
    assert (len(fold.train_indices), len(fold.test_indices)) == (10, 90)


def test_duplicates_merge_groups_and_missing_values_do_not():
    group_column = Column("g", ColumnFormat("category"), np.array([0, 0, 1, 1, -1, -1]), ("a", "b"))
    merged = groups.merge_groups(np.array([0, 1, 1, 2, 3, 4]), group_column)
    assert len(set(merged[:4])) == 1
    assert len(set(merged)) == 3
