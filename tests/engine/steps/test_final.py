import re

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from engine.schema.exceptions import UsageError
from engine.system.directories import get_app_directory, list_cache_entries
from tests.support import tables
from tests.support.engine import get_finding, get_finding_codes

BASE_OPTIONS = {"target": "label", "model": "logistic"}


def compute_reference_auc(training, test):
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(training.drop(columns="label"), training.label)
    return roc_auc_score(test.label, model.predict_proba(test.drop(columns="label"))[:, 1])


@pytest.fixture
def train_test_tables():
    table = tables.make_mixed_table(300, categorical_count=0, seed=41)
    return table[:200], table[200:]


def test_holdout_score_matches_scikit_learn(engine, write_table):
    table = tables.make_mixed_table(300, categorical_count=0, seed=40)
    path = write_table(table)
    result = engine.run_step("final", path, **BASE_OPTIONS).result
    holdout_mask = engine.export_rows("final", path, **BASE_OPTIONS).prediction.notna()

    assert (holdout_mask == engine.export_rows("metrics", path, **BASE_OPTIONS).prediction.isna()).all()
    assert (result.scored_on, result.test_count, result.train_count) == (
        "holdout",
        holdout_mask.sum(),
        (~holdout_mask).sum(),
    )
    assert result.test_count == pytest.approx(60, abs=15)
    assert result.metrics["auc"].value == pytest.approx(
        compute_reference_auc(table[~holdout_mask], table[holdout_mask])
    )
    assert result.cv_metrics == engine.run_step("metrics", path, **BASE_OPTIONS).result.metrics


@pytest.mark.usefixtures("empty_cache")
def test_counts_distinct_holdout_evaluations_independently_of_cache(engine, write_table):
    path = write_table(tables.make_mixed_table(120, seed=42))

    def count_evaluations(source=path, **options):
        return engine.run_step("final", source, **BASE_OPTIONS, **options).result.holdout_evaluation_count

    assert [
        count_evaluations(),
        count_evaluations(),
        count_evaluations(param={"C": 1.0}),
        count_evaluations(metric="f1"),
    ] == [1, 1, 1, 1]
    assert [count_evaluations(threshold=0.3), count_evaluations(seed=1), count_evaluations()] == [2, 3, 3]
    initial_entries = {entry for entry, _ in list_cache_entries(get_app_directory("cache"))}
    assert count_evaluations(write_table(path.read_text(), "renamed.csv")) == 3
    assert {entry for entry, _ in list_cache_entries(get_app_directory("cache"))} > initial_entries
    assert get_finding(engine.run_step("final", path, **BASE_OPTIONS, seed=2), "many-looks").level == "warning"
    assert list((get_app_directory("state") / "looks").iterdir())


def test_reports_cv_scores_without_holdout(engine, write_table):
    response = engine.run_step("final", write_table(tables.make_mixed_table(60)), **BASE_OPTIONS)
    assert (response.result.scored_on, response.result.holdout_evaluation_count) == ("folds", 0)
    assert get_finding(response, "not-tested").level == "warning"


def test_test_file_is_matched_by_column_name_and_normalized_label(engine, write_table, train_test_tables):
    training, test = train_test_tables
    reformatted = test.assign(label=test.label.str.upper() + ".", extra=1).iloc[:, ::-1]
    options = BASE_OPTIONS | {"test": str(write_table(reformatted.to_csv(index=False, sep=";"), "test.csv"))}
    response = engine.run_step("final", write_table(training), **options)

    assert (response.result.scored_on, response.result.train_count) == ("test file", 200)
    assert response.result.metrics["auc"].value == pytest.approx(compute_reference_auc(training, test))
    assert "'YES.' as 'yes'" in get_finding(response, "labels-matched").text
    rows = engine.export_rows("final", write_table(training), **options)
    assert list(rows.x0) == list(test.x0)
    assert roc_auc_score(test.label, rows.p_yes) == pytest.approx(response.result.metrics["auc"].value)


@pytest.mark.parametrize(
    ("corrupt_table", "message"),
    [
        (lambda test: test.replace({"yes": "maybe"}), "'maybe'.*one to one"),
        (lambda test: test.assign(label=np.resize(["yes", "yes.", "no"], 100)), "one to one"),
        (lambda test: test.drop(columns="x1"), "lacks the column 'x1'"),
        (lambda test: test.assign(label=""), "No row"),
    ],
)
def test_rejects_incompatible_test_file(engine, write_table, train_test_tables, corrupt_table, message):
    with pytest.raises(UsageError, match=message):
        engine.run_step(
            "final",
            write_table(train_test_tables[0]),
            **BASE_OPTIONS,
            test=str(write_table(corrupt_table(train_test_tables[1]), "test.csv")),
        )


def test_overlapping_rows_do_not_inflate_score(engine, write_table):
    table = tables.make_noise_table(300, seed=43)
    options = {"target": "label", "model": "tree"}
    response = engine.run_step("final", write_table(table), **options, test=str(write_table(table[:150], "test.csv")))
    assert get_finding(response, "test-overlap").level == "warning"
    assert "no-better-than-baseline" in get_finding_codes(response)
    with pytest.raises(UsageError, match="other rows"):
        engine.run_step("final", write_table(table), **options, test=str(write_table(table, "test.csv")))


def test_adult_error_rate_matches_reference_value(engine, public_data_directory):
    options = {"target": "column_15", "folds": 2, "test": str(public_data_directory / "adult-test.csv")}
    response = engine.run_step("final", public_data_directory / "adult.data", **options)
    assert (response.recipe.model, response.result.test_count) == ("lightgbm", 16_281)
    assert response.result.metrics["error_rate"].value == pytest.approx(0.127, abs=0.003)
    assert "labels-matched" in get_finding_codes(response)


def test_single_holdout_group_has_an_interval_and_is_reported(engine, write_table):
    table = tables.make_noise_table(600, 3).assign(hospital=list("ABCDEF") * 100)
    response = engine.run_step("final", write_table(table), target="label", model="logistic", group="hospital")
    auc = response.result.metrics["auc"]
    assert auc.high - auc.low > 0.15
    assert re.search(r"\([12] groups? by hospital\)", get_finding(response, "no-better-than-baseline").text)


def test_evaluation_count_continues_after_editing_the_file(engine, write_table):
    table = tables.make_mixed_table(120, seed=44)
    versions = [table, table[1:], table.sort_values("x0"), tables.make_mixed_table(120, seed=45)]
    responses = [engine.run_step("final", write_table(version), **BASE_OPTIONS, folds=2) for version in versions]
    assert [response.result.holdout_evaluation_count for response in responses] == [1, 2, 3, 1]


def test_inferred_group_is_reported_and_applies_to_test_file(engine, write_table):
    table = tables.make_entity_table()
    path, test_path = write_table(table[:405]), write_table(table[405:], "test.csv")
    response = engine.run_step("final", path, **BASE_OPTIONS, folds=2, test=str(test_path))
    assert (response.study.group_column, response.result.train_count) == ("who", 400)
    assert {"inferred-group", "no-better-than-baseline"} <= set(get_finding_codes(response))
    assert [column.role for column in response.study.columns if column.name == "who"] == ["group"]


@pytest.mark.parametrize("has_drift", [False, True])
def test_reports_both_scores_if_time_ordered_folds_score_worse(engine, write_table, has_drift):
    table = tables.make_mixed_table(1500, seed=46).assign(day=pd.date_range("2020-01-01", periods=1500))
    if has_drift:
        table["label"] = np.where(np.random.default_rng(0).random(1500) < np.linspace(0.1, 0.9, 1500), "yes", "no")
    response = engine.run_step("final", write_table(table), **BASE_OPTIONS)
    assert ("time-matters" in get_finding_codes(response)) == has_drift
    if has_drift:
        finding = get_finding(response, "time-matters")
        ordered_auc, *_, shuffled_auc = map(float, re.findall(r"0\.\d{3}", finding.text))
        assert ordered_auc == pytest.approx(0.5, abs=0.06)
        assert shuffled_auc == pytest.approx(response.result.metrics["auc"].value, abs=0.001)
        assert finding.suggested_fix.study == {"time": "day"}
