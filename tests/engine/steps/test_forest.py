import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier

from engine.schema.exceptions import UsageError
from tests.support import tables
from tests.support.engine import get_finding, get_finding_codes

FAST_OPTIONS = {"target": "label", "folds": 2, "holdout": 0.0}


@pytest.mark.parametrize("class_count", [2, 3])
def test_oob_error_matches_sklearn_at_each_tree_count(engine, write_table, class_count):
    table = tables.make_mixed_table(150, class_count, categorical_count=0)
    result = engine.run_step(
        "forest", write_table(table), **FAST_OPTIONS, trees=45, sample_share=0.7, column_share=0.5
    ).result

    for tree_count in (22, 45):
        reference = RandomForestClassifier(
            tree_count, oob_score=True, max_samples=0.7, max_features=0.5, random_state=0
        )
        assert dict(result.oob_curve)[tree_count] == pytest.approx(
            1 - reference.fit(table.iloc[:, :-1], table.label).oob_score_
        )
    forest = next(model for model in result.models if model.name == "forest")
    assert forest.generalization_gap == pytest.approx(forest.train_score.value - forest.metrics["auc"].value)
    assert forest.generalization_gap > 0


def test_oob_error_is_streamed_during_fit(engine, write_table):
    responses = engine.collect_responses(
        "forest", write_table(tables.make_mixed_table(1500)), **FAST_OPTIONS, trees=60, column_share=1.0
    )
    curves = [response.result.oob_curve for response in responses]
    assert any(0 < len(curve) < 60 for curve in curves)
    assert all(curve == curves[-1][: len(curve)] for curve in curves)


@pytest.mark.parametrize("group", [None, "person"])
def test_duplicates_and_groups_make_oob_error_optimistic(engine, write_table, group):
    table = pd.concat([tables.make_noise_table(80, 5)] * 3)
    if group:
        table = table.assign(x0=table.x0 + 1e-3 * pd.RangeIndex(len(table)).to_numpy(), person=table.index)
    response = engine.run_step("forest", write_table(table), **FAST_OPTIONS, trees=20, group=group)

    oob_finding = get_finding(response, "out-of-bag-too-kind")
    assert oob_finding.level == "warning"
    assert (group or "duplicates") in oob_finding.text
    assert response.result.oob_curve[-1][1] < 0.2
    assert "no-better-than-baseline" in get_finding_codes(response)


def test_forest_without_bootstrap_has_scores_but_no_oob_error(engine, write_table):
    param = {"bootstrap": False}
    result = engine.run_step(
        "forest", write_table(tables.make_mixed_table(80)), **FAST_OPTIONS, trees=3, model="forest", param=param
    ).result
    assert result.oob_curve == []
    assert all(model.metrics for model in result.models)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"sample_share": 1.5}, "fraction above 0"),
        ({"model": "forest", "param": {"n_estimators": "many"}}, "n_estimators"),
    ],
)
def test_invalid_options_raise_usage_error(engine, write_table, options, reason):
    with pytest.raises(UsageError, match=reason):
        engine.run_step("forest", write_table(tables.make_mixed_table(40)), **FAST_OPTIONS, **options)


def test_weighted_oob_error_includes_rare_class(engine, write_table):
    table = tables.make_noise_table(600, 3).assign(label=["yes"] * 15 + ["no"] * 585)
    response = engine.run_step("forest", write_table(table), **FAST_OPTIONS, trees=20, weighted=True)
    # On noise nearly every row of the rare class is an error.
    assert min(error for _, error in response.result.oob_curve) >= 0.8 * 15 / 600
    assert "out-of-bag-agrees" in get_finding_codes(response)


def test_depth_applies_to_every_model(engine, write_table):
    result = engine.run_step(
        "forest", write_table(tables.make_mixed_table(80)), trees=3, depth=2, **FAST_OPTIONS
    ).result
    assert [entry.recipe.params["max_depth"] for entry in result.models] == [2, 2, 2]
