import numpy as np
import pytest

from engine.schema.exceptions import UsageError
from tests.support import tables
from tests.support.engine import get_finding, get_finding_codes


@pytest.fixture
def run_importance(engine, write_table):
    return lambda table, **options: engine.run_step("importance", write_table(table), target="label", **options)


def get_column_names(response):
    return [column.name for column in response.result.columns]


@pytest.mark.parametrize("model", ["logistic", "boosting"])
def test_injected_noise_columns_are_reported(run_importance, model):
    rng, table = np.random.default_rng(1), tables.make_mixed_table(700, numeric_count=2, categorical_count=1)
    table = table.assign(dice=rng.choice(list("uvwxyz"), 700), static=rng.normal(size=700).round(3))
    response = run_importance(table, model=model)
    noise_finding = get_finding(response, "noise-columns")
    assert get_column_names(response)[0] == "x0"
    assert {"dice", "static"} <= set(noise_finding.columns)
    assert {"x0", "x1"} <= set(noise_finding.suggested_fix.recipe["column"])
    impurities = [column.impurity for column in response.result.columns]
    assert sum(impurities) == pytest.approx(1) if model == "boosting" else impurities == [None] * 5


def test_noise_produces_no_column_findings(run_importance):
    response = run_importance(tables.make_noise_table(column_count=20), model="logistic")
    assert "no-better-than-baseline" in get_finding_codes(response)
    assert not {"top-columns", "dominant-column", "noise-columns"} & set(get_finding_codes(response))


def test_dominant_column_is_reported_with_increasing_partial_dependence(run_importance):
    table = tables.make_noise_table(column_count=3)
    response = run_importance(table.assign(label=np.where(table["x1"] > 0.5, "yes", "no")), model="tree")
    assert get_finding(response, "dominant-column").columns == ["x1"]
    assert all(point.mean == (point.value > 0.5) for point in response.result.columns[0].partial_dependence[::11])


def test_correlated_columns_are_not_reported_as_noise(run_importance):
    table = tables.make_mixed_table(300)
    response = run_importance(table.assign(negated=-table["x0"], alias=table["c1"] + "!"), model="tree")
    assert {pair.columns for pair in response.result.correlated_pairs} == {("x0", "negated"), ("c1", "alias")}
    assert not {"x0", "negated"} & set(get_finding(response, "noise-columns").columns)


def test_top_words_are_attributed_to_their_class(run_importance):
    rng = np.random.default_rng(0)
    labels = rng.choice(["junk", "work", "home"], 200)
    keywords = {"junk": "Prize", "work": "meeting", "home": "dinner"}
    notes = [f"about the {keywords[label]} on day {rng.integers(999)} of this" for label in labels]
    top_words = run_importance({"note": notes, "label": labels}, model="logistic").result.words[:3]
    assert {(word.word, word.class_label) for word in top_words} == {
        (keyword.lower(), label) for label, keyword in keywords.items()
    }


def test_only_recipe_columns_are_listed(run_importance):
    assert set(get_column_names(run_importance(tables.make_mixed_table(), model="logistic", column=["x0", "c1"]))) == {
        "x0",
        "c1",
    }


def test_model_without_probabilities_handles_three_row_class(run_importance):
    table = tables.make_mixed_table(200)
    table.loc[:2, "label"] = "rare"
    response = run_importance(table, model="sklearn.linear_model:RidgeClassifier", metric="brier")
    assert (response.result.metric, get_column_names(response)[0]) == ("balanced_accuracy", "x0")
    assert "other-metric" in get_finding_codes(response)


def test_metric_undefined_on_every_fold_raises_usage_error(run_importance):
    with pytest.raises(UsageError, match="another --metric"):
        run_importance(tables.make_mixed_table(100), model="majority", metric="precision")
