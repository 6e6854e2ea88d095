"""The holdout stays in place when the table or the study is edited."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine.problem.hash_split import hash_values, split_by_hash
from engine.schema.recipe import Recipe
from engine.training import pipeline
from tests.support import tables
from tests.support.problems import load_problem

FULL_TABLE = tables.make_mixed_table(900, missing_fraction=0.03).assign(
    x0=np.random.default_rng(0).normal(size=900),
    code=np.arange(900) % 7,
    flag=np.arange(900) % 3 == 0,
    day=pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(900) * 37 % 400, "D"),
)
KEY_COLUMNS = {
    "values": {},
    "label": {"ref": [f"C{index:04}" for index in range(900)]},
    "counter": {"ref": 1001 + np.arange(900)},
    "group": {"ref": np.arange(900) // 3},
}


@pytest.fixture(params=KEY_COLUMNS)
def keyed_table(request):
    """A table, and a function that returns the index labels of the holdout rows of a version of it."""
    table_options = {"group": "ref"} if request.param == "group" else {}
    directory = request.getfixturevalue("tmp_path")

    def get_holdout(table, suffix="csv", **options):
        path = directory / f"table.{suffix}"
        getattr(table, {"csv": "to_csv", "parquet": "to_parquet", "xlsx": "to_excel"}[suffix])(path, index=False)
        return set(table.index[load_problem(path, **table_options, **options).holdout_indices])

    return FULL_TABLE.assign(**KEY_COLUMNS[request.param]), get_holdout


def test_holdout_survives_edits(keyed_table):
    full_table, get_holdout = keyed_table
    table = full_table[:600]
    expected = get_holdout(table)
    assert len(expected) / len(table) == pytest.approx(0.2, abs=0.05)
    versions = {
        "first row deleted": (table[1:], {}),
        "a third deleted": (table.sample(frac=2 / 3, random_state=0).sort_index(), {}),
        "rows added": (full_table, {}),
        "sorted": (table.sort_values("x1"), {}),
        "ignored": (table, {"ignore": ["x0", "c0"]}),
        "retyped": (table, {"kind": {"code": "category", "day": "text"}}),
        "parquet": (table, {"suffix": "parquet"}),
        "workbook": (table, {"suffix": "xlsx"}),
    }
    for name, (version, options) in versions.items():
        shared_rows = set(table.index) & set(version.index)
        assert len((get_holdout(version, **options) ^ expected) & shared_rows) <= 0.03 * len(expected), name
    assert len(get_holdout(table, seed=1) & expected) < 0.5 * len(expected)


def test_hashes_are_pinned_and_independent_of_type():
    expected = [3462867458514650104, 5797068160775482757, 0]  # A change would move every stored holdout.
    assert hash_values(pd.Series([7.0, 0.1, np.nan])).tolist() == expected
    assert hash_values(pd.Series(["7", "0.1", None])).tolist() == expected
    assert hash_values(pd.Series(["Ab", None])).tolist() == [13037973591947335203, 0]


def test_hashes_ignore_rounding_to_ten_decimals():
    values = pd.Series(np.random.default_rng(0).normal(size=5000))
    assert np.mean(hash_values(values) == hash_values(values.round(10))) > 0.998
    assert (hash_values(values.round(8)) == hash_values(np.nextafter(values.round(8), 9))).all()
    assert len(set(hash_values(values * 1e-9))) == len(values)


def test_equal_rows_that_are_not_duplicates_fall_on_both_sides(write_table):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.choice(list("pq"), 600), "b": rng.choice(list("pq"), 600)})
    table["label"] = rng.choice(["no", "yes"], 600)
    holdouts = [
        version.iloc[load_problem(write_table(version)).holdout_indices].value_counts().to_dict()
        for version in (table, table.sort_values(["b", "label"], ascending=False))
    ]
    assert len(holdouts[0]) == 8
    assert holdouts[0] == holdouts[1]


def test_training_rows_that_duplicate_holdout_rows_are_excluded(write_table):
    table = tables.make_noise_table(300, 6)
    copies = table[:100].assign(x0=table["x0"] + 1, x1=table["x1"] + 1)
    path = write_table(pd.concat([table, copies]))
    problem = load_problem(path, ignore=["x0", "x1"])
    assert problem.holdout_indices.tolist() == load_problem(path).holdout_indices.tolist()
    assert not set(problem.development_indices % 300) & set(problem.holdout_indices % 300)
    assert "test-overlap" in [finding.code for finding in problem.findings]


@given(st.integers(0, 1000), st.sampled_from([1, 3, 40]), st.sampled_from([0.1, 0.2, 0.5, 0.9]))
def test_split_keeps_groups_whole_and_every_class_in_training(seed, group_size, fraction):
    rng = np.random.default_rng(seed)
    y = np.concatenate([rng.integers(0, 2, 295), [2, 2, 2, 3, 4]])
    groups, keys = rng.permutation(300) // group_size, rng.integers(0, 2**63, 300).astype(np.uint64)
    train, test = split_by_hash(np.arange(300), y, keys, groups, np.arange(300), fraction, seed)
    assert sorted([*train, *test]) == list(range(300))
    assert not set(groups[train]) & set(groups[test])
    assert set(y[train]) == set(y)
    assert group_size > 1 or len(test) / 300 == pytest.approx(fraction, rel=0.35)


@pytest.mark.parametrize("year_count", [2, 4])
def test_last_year_is_holdout(write_table, year_count):
    table = tables.make_mixed_table(200).assign(year=2021 + np.arange(200) % year_count)
    problem = load_problem(write_table(table), time="year")
    assert problem.holdout_indices.tolist() == np.flatnonzero(table["year"] == table["year"].max()).tolist()
    assert len(problem.folds) >= 2


def test_inner_folds_follow_time(write_table):
    problem = load_problem(write_table(tables.make_mixed_table(200).assign(t=np.arange(200) * 7 % 200)), time="t")
    recipe = Recipe("logistic", calibration="sigmoid")
    folds = pipeline.make_inner_folds(problem.dataset.value, problem.development_indices, recipe, 0)
    assert len(folds) == pipeline.INNER_FOLD_COUNT
    assert all(problem.times[fold.train_indices].max() < problem.times[fold.test_indices].min() for fold in folds)
