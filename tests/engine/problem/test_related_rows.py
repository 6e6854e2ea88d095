"""Entities, duplicates and counters are detected by default, and legitimate features are left alone."""

import numpy as np
import pandas as pd
import pytest

from engine.checks import audit
from engine.schema.recipe import Recipe
from tests.support import tables
from tests.support.noise_studies import find_false_positive_seeds
from tests.support.problems import load_problem


def get_common_findings(problem):
    return {finding.code: finding for finding in audit.get_common_findings(problem, Recipe())}


def get_feature_names(problem):
    return list(problem.dataset.value.columns)


def make_category_table(row_count, column_count):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.choice(list("pqr"), (row_count, column_count))).add_prefix("x")
    return table.assign(label=rng.choice(["no", "yes"], row_count))


@pytest.mark.parametrize("feature_correlation", [0, 0.9])
@pytest.mark.parametrize("format_id", [int, lambda n: n * 7919 % 100_003, "P{}".format, lambda n: f"{n * 7919:x}-z"])
def test_entity_column_becomes_group_whatever_its_name(write_table, format_id, feature_correlation):
    table = tables.make_entity_table(feature_correlation=feature_correlation).sample(frac=1, random_state=0)
    path = write_table(table.assign(who=table["who"].map(format_id)))
    problem, explicit_problem = load_problem(path), load_problem(path, group="who")
    assert (problem.study, problem.table.roles) == (explicit_problem.study, explicit_problem.table.roles)
    assert problem.holdout_indices.tolist() == explicit_problem.holdout_indices.tolist()
    assert len(np.unique(problem.groups)) == 60
    kept_problem = load_problem(path, **get_common_findings(problem)["inferred-group"].suggested_fix.study)
    assert kept_problem.study.group_column is None
    assert "who" in get_feature_names(kept_problem)


def test_coarsest_entity_is_preferred_to_its_visits_and_attributes(write_table):
    table = tables.make_entity_table(entity_size=12)
    heights = np.random.default_rng(1).integers(120, 220, 60)
    table = table.assign(visit=np.arange(720) // 3, height=heights[table["who"] - 1001])
    assert load_problem(write_table(table)).study.group_column == "who"
    assert load_problem(write_table(table), keep=["who"]).study.group_column is None


def test_ignored_entity_column_still_groups(write_table):
    assert load_problem(write_table(tables.make_entity_table()), ignore=["who"]).study.group_column == "who"


def test_holdout_labels_do_not_decide_the_group(write_table):
    table = tables.make_entity_table(feature_correlation=0)
    holdout_indices = load_problem(write_table(table), group="who", holdout=0.8).holdout_indices
    is_holdout = table.index.isin(holdout_indices)
    random_labels = np.random.default_rng(1).choice(["no", "yes"], len(table))
    path = write_table(table.assign(label=np.where(is_holdout, table["label"], random_labels)))
    assert load_problem(path, holdout=0.8).study.group_column is None
    assert load_problem(path, holdout=0).study.group_column == "who"


@pytest.mark.parametrize("name", ["zip", "store_id", "country", "v7"])
def test_column_with_hundreds_of_rows_per_value_is_only_suggested(write_table, name):
    problem = load_problem(write_table(tables.make_entity_table(20, 300).rename(columns={"who": name})))
    assert name in get_feature_names(problem)
    suggestions = [finding for finding in audit.run_full_audit(problem) if finding.code == "repeated-entities"]
    assert [finding.suggested_fix.study for finding in suggestions] == [{"group": name}]


@pytest.mark.parametrize(("name", "expected_group"), [("merchant_id", None), ("patient_id", "patient_id")])
def test_large_groups_that_differ_in_base_rate_need_a_person_name(write_table, name, expected_group):
    table = tables.make_entity_table(12, 250, feature_correlation=0)
    labels = np.random.default_rng(1).random(len(table)) < np.where(table["who"] % 2, 0.25, 0.75)
    path = write_table(table.assign(label=labels).rename(columns={"who": name}))
    assert load_problem(path).study.group_column == expected_group


@pytest.mark.parametrize(("feature_correlation", "expected_group"), [(0.9, "who"), (0, None)])
def test_few_codes_are_entities_only_with_similar_rows(write_table, feature_correlation, expected_group):
    table = tables.make_entity_table(15, 40, feature_correlation)
    path = write_table(table.assign(who=table["who"].map("V{}".format)))
    assert load_problem(path).study.group_column == expected_group


def test_inferred_group_is_reported_after_the_same_explicit_group(write_table):
    path = write_table(tables.make_entity_table(seed=3))
    assert "inferred-group" not in get_common_findings(load_problem(path, group="who"))
    assert "inferred-group" in get_common_findings(load_problem(path))


def test_integer_quantities_and_predictive_categories_stay_features(write_table):
    rng = np.random.default_rng(0)
    quantity, town = rng.integers(18, 90, 900), rng.integers(0, 60, 900)
    amount = rng.lognormal(4, 1.5, 900).round()
    table = pd.DataFrame({"q": quantity, "double": 2 * quantity, "square": quantity**2, "amount": amount})
    table["t"] = [f"t{index}" for index in town]
    for labels in (quantity > 50, amount > 400, rng.random(900) < rng.uniform(0.1, 0.9, 60)[town]):
        assert get_feature_names(load_problem(write_table(table.assign(label=labels)))) == list(table)


def test_entities_that_recur_in_every_period_are_not_inferred_with_time(write_table):
    table = tables.make_entity_table()
    assert load_problem(write_table(table.assign(t=table.index % 10)), time="t").study.group_column is None
    assert load_problem(write_table(table.assign(t=table.index)), time="t").study.group_column == "who"


@pytest.mark.parametrize(
    "counter",
    [1001 + np.arange(300), np.arange(300) ** 2 + 7, 900 - np.arange(300), 50 + np.arange(300) * 7 % 300],
    ids=["consecutive", "increasing", "decreasing", "shuffled"],
)
def test_counter_is_an_id_until_kept(write_table, counter):
    path = write_table(tables.make_noise_table(300, 2).assign(Patient=counter))
    problem = load_problem(path)
    assert get_feature_names(problem) == ["x0", "x1"]
    fix = get_common_findings(problem)["id-column"].suggested_fix
    assert "Patient" in get_feature_names(load_problem(path, **fix.study))


def test_counter_that_was_copied_with_its_rows_is_an_id(write_table):
    table = tables.make_noise_table(300, 2).assign(Patient=1001 + np.arange(300))
    problem = load_problem(write_table(pd.concat([table, table[:150]])))
    assert get_feature_names(problem) == ["x0", "x1"]
    assert get_common_findings(problem)["id-column"].columns == ["Patient"]


def test_unique_amounts_and_years_stay_features(write_table):
    amounts = np.random.default_rng(0).choice(10**6, 120, replace=False)
    table = tables.make_noise_table(120, 1).assign(amount=amounts, year=1900 + np.arange(120))
    assert get_feature_names(load_problem(write_table(table))) == ["x0", "amount", "year"]


@pytest.mark.parametrize(
    ("table", "copy_count", "added_column"),
    [
        (tables.make_noise_table(300, 2), 300, None),
        (tables.make_noise_table(300, 10), 300, None),
        (tables.make_noise_table(300, 6), 300, "batch"),
        (tables.make_noise_table(300, 6), 30, "batch"),
        (tables.make_noise_table(300, 6), 300, "loaded"),
        (make_category_table(300, 9), 300, None),
        (make_category_table(300, 9), 100, None),
        (make_category_table(300, 9), 300, "batch"),
    ],
)
def test_copies_share_a_group_until_split(write_table, table, copy_count, added_column):
    table = pd.concat([table, table[:copy_count]], ignore_index=True)
    added_values = {"batch": np.where(table.index < 300, "jan", "feb"), "loaded": table.index / 7}
    path = write_table(table.assign(**{added_column: added_values[added_column]}) if added_column else table)
    problem = load_problem(path)
    assert problem.groups[:copy_count].tolist() == problem.groups[300:].tolist()
    assert len(np.unique(problem.groups)) > 290
    finding = get_common_findings(problem)["copies"]
    assert (f"apart from {added_column}" in finding.text) == bool(added_column)
    assert len(np.unique(load_problem(path, **finding.suggested_fix.study).groups)) == len(table)


def test_repeated_table_of_few_categories_is_paired_and_chance_matches_are_not(write_table):
    table = make_category_table(400, 4)
    assert len(np.unique(load_problem(write_table(table)).groups)) == 400
    assert np.bincount(load_problem(write_table(pd.concat([table] * 2))).groups).tolist() == [2] * 400


def test_holdout_with_a_baseline_loss_near_zero_is_scored(tmp_path):
    assert find_false_positive_seeds(tmp_path, [1055], has_options=True, model="logistic", folds=2) == []


@pytest.mark.parametrize(("is_regression", "seed_count"), [(False, 20), (True, 10)])
def test_noise_with_related_rows_rarely_beats_baseline(tmp_path, is_regression, seed_count):
    seeds = [
        seed
        for has_options in (False, True)
        for seed in find_false_positive_seeds(
            tmp_path, range(seed_count), has_options=has_options, is_regression=is_regression, model="tree", folds=2
        )
    ]
    assert len(seeds) <= 0.05 * 2 * seed_count
