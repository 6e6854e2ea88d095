import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier

from engine.schema.exceptions import UsageError
from tests.support import tables
from tests.support.engine import get_finding, get_finding_codes

NOISE_TABLES = {
    "wide": lambda: tables.make_noise_table(300, 200),
    "rare": lambda: tables.make_noise_table(2000, 10, positive_fraction=0.05),
    "duplicated": lambda: pd.concat([tables.make_noise_table(150, 10)] * 3),
}


@pytest.fixture
def run_select(engine, write_table):
    return lambda table, step="select", **options: engine.run_step(step, write_table(table), target="label", **options)


def make_three_signal_table():
    table = tables.make_noise_table(500, 12, seed=3)
    signal = table["x3"] + table["x7"] - table["x10"] + np.random.default_rng(0).normal(0, 0.7, 500)
    return table.assign(label=np.where(signal > 0, "yes", "no"))


@pytest.mark.parametrize(("table", "model"), [("wide", "logistic"), ("rare", "logistic"), ("duplicated", "knn")])
def test_noise_scores_at_chance(run_select, table, model):
    response = run_select(NOISE_TABLES[table](), model=model, metric="auc", sizes=[3, 7])
    assert all(subset.score.low < 0.5 for subset in response.result.subsets)
    assert "no-better-than-baseline" in get_finding_codes(response)


def test_signal_columns_are_selected_and_noise_is_dropped(run_select):
    response = run_select(make_three_signal_table(), model="logistic")
    result = response.result
    assert set(result.selected_columns) == set(get_finding(response, "fewer-suffice").columns) == {"x3", "x7", "x10"}
    assert [subset.size for subset in result.subsets if not subset.is_from_importance_threshold] == [3, 5, 7, 10, 12]
    assert len(get_finding(response, "share-rule").columns) == 9
    # Every fold selected the same three columns, so the cross-fitted score equals the score of that subset.
    assert result.subsets[result.recommended_index].fold_selection_counts[:3] == [5, 5, 5]
    assert (
        result.score
        == run_select(
            make_three_signal_table(), "metrics", model="logistic", column=result.selected_columns
        ).result.metrics["auc"]
    )


def test_previous_selection_does_not_bias_next_run(run_select):
    first = run_select(make_three_signal_table(), model="logistic")
    second = run_select(make_three_signal_table(), model="logistic", column=first.result.selected_columns)
    assert (second.result, second.stats.fit_count) == (first.result, 0)
    assert "starts-from-all" in get_finding_codes(second)


def test_selection_preserves_other_recipe_settings(run_select):
    recipe = {"model": "logistic", "resampling": "undersample", "threshold": 0.3, "metric": "f1", "folds": 2}
    table = tables.make_mixed_table(200)
    assert (
        run_select(table, **recipe).result.subsets[-1].score
        == run_select(table, "metrics", **recipe).result.metrics["f1"]
    )


def test_failed_subset_does_not_affect_others(run_select):
    weights = {"metric_params": {"w": [1] * 12}}  # One for each column.
    response = run_select(make_three_signal_table(), model="knn", param=weights, folds=2, sizes=[5])
    assert [subset.size for subset in response.result.subsets] == [12]
    assert "No score with the top" in get_finding(response, "cuts-failed").text


def test_single_column_is_kept(run_select):
    response = run_select(tables.make_mixed_table(200)[["x0", "label"]], model="logistic")
    assert response.result.selected_columns == ["x0"]
    assert "keep-all" in get_finding_codes(response)


def test_categorical_table_with_model_without_probabilities(run_select):
    table = tables.make_mixed_table(200, categorical_count=4).filter(regex="c.")
    table["label"] = np.where(table["c2"] < "c", "yes", "no")
    assert run_select(table, model="sklearn.svm:LinearSVC", folds=2).result.selected_columns == ["c2"]


def test_invalid_parameter_raises_usage_error(run_select):
    with pytest.raises(UsageError, match="'C'"):
        run_select(make_three_signal_table(), model="logistic", param={"C": -1})


def test_impurity_rule_matches_sklearn(engine, write_table):
    table = make_three_signal_table()
    path, options = write_table(table), {"target": "label", "model": "tree", "param": {"max_depth": 2}, "folds": 2}
    folds = engine.export_rows("cv", path, **options)["fold"]
    features = table.drop(columns="label")
    trees = [DecisionTreeClassifier(max_depth=2).fit(features[folds == n], table.label[folds == n]) for n in (1, 2)]
    expected = pd.Series(np.mean([tree.feature_importances_ for tree in trees], axis=0), features.columns)

    result = engine.run_step("select", path, rank_by="impurity", sizes=[12], **options).result
    assert {item.name: item.importance_fraction for item in result.ranking} == pytest.approx(expected.to_dict())
    assert result.subsets[0].size == (expected >= 0.05).sum()
    finding = get_finding(engine.run_step("importance", path, repeats=1, **options), "low-impurity")
    assert set(finding.suggested_fix.recipe["column"]) == set(expected.index[expected >= 0.05])


def test_subset_far_below_the_best_is_not_recommended(engine):
    options = {"model": "forest", "param": {"n_estimators": 25}, "folds": 3, "rank_by": "impurity", "sizes": [1, 10]}
    result = engine.run_step("select", "sample:machines", **options).result
    assert result.subsets[0].score.high < result.score.low


def test_impurity_ranking_needs_a_tree_model(run_select):
    with pytest.raises(UsageError, match="logistic has no impurity importance"):
        run_select(make_three_signal_table(), model="logistic", rank_by="impurity")
