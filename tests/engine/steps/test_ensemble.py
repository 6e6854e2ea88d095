import numpy as np
import pandas as pd
import pytest

from engine.evaluation.predictions import Predictions
from engine.model_selection import ensemble_search
from engine.schema.exceptions import UsageError
from engine.schema.recipe import Recipe
from engine.training import cross_validation
from tests.support import tables
from tests.support.engine import get_finding, get_finding_codes
from tests.support.problems import load_problem

VOTING_ONLY_OPTIONS = {"model": "knn", "without": ["stacking", "bagging"]}
FAST_OPTIONS = {"target": "label", "model": "logistic", "bags": 5}


def get_entries_by_name(response):
    return {entry.name: entry for entry in response.result.models}


@pytest.mark.parametrize(
    "table",
    [
        tables.make_noise_table(300, 200),
        tables.make_noise_table(2000, positive_fraction=0.05),
        pd.concat([tables.make_noise_table(150)] * 3),
    ],
    ids=["wide", "rare", "duplicated"],
)
def test_noise_scores_at_chance(engine, write_table, table):
    response = engine.run_step("ensemble", write_table(table), **FAST_OPTIONS)
    assert len(response.result.models) == 9
    for entry in response.result.models:
        assert entry.metrics["auc"].low < 0.5, entry.name
    assert "no-better-than-baseline" in get_finding_codes(response)
    assert "ensemble-helps" not in get_finding_codes(response)


@pytest.mark.usefixtures("empty_cache")
def test_voting_reuses_cached_member_fits(engine, write_table):
    path = write_table(tables.make_mixed_table(200, seed=31))
    for model in ("knn", "bayes", "tree"):
        engine.run_step("metrics", path, target="label", model=model)
    response = engine.run_step("ensemble", path, target="label", **VOTING_ONLY_OPTIONS)
    assert (response.stats.fit_count, response.stats.cached_fit_count) == (0, 15)
    assert (
        engine.run_step("ensemble", path, target="label", member=["tree", "knn"], **VOTING_ONLY_OPTIONS).stats.fit_count
        == 0
    )
    for method in ensemble_search.VOTING_METHODS:
        assert (
            engine.run_step(
                "metrics", path, target="label", **get_entries_by_name(response)[method].recipe.to_dict()
            ).stats.fit_count
            == 0
        )


@pytest.mark.parametrize(
    "recipe_options", [{}, {"weighted": True, "column": ["x0", "x1", "c0"]}, {"calibration": "sigmoid"}]
)
def test_entry_recipe_has_same_scores_in_metrics_step(engine, write_table, recipe_options):
    path = write_table(tables.make_mixed_table(150, class_count=3, seed=32))
    response = engine.run_step("ensemble", path, **FAST_OPTIONS, **recipe_options, member=["bayes", "knn"])
    for name in ("soft-vote", "hard-vote", "stacking", "bagging", "bayes"):
        entry = get_entries_by_name(response)[name]
        assert all(entry.recipe.to_dict()[field] == value for field, value in recipe_options.items())
        assert (
            engine.run_step("metrics", path, target="label", **entry.recipe.to_dict()).result.metrics == entry.metrics
        )


def test_current_ensemble_keeps_members_and_is_listed_once(engine, write_table):
    members = [Recipe("logistic", {"C": 0.1}), Recipe("tree", {"max_depth": 2}), Recipe("tree")]
    response = engine.run_step(
        "ensemble",
        write_table(tables.make_mixed_table(150)),
        target="label",
        model="soft-vote",
        members=members,
        without=["bagging"],
    )
    assert [member.name for member in response.result.members] == ["logistic", "tree", "tree2"]
    assert [name for name, entry in get_entries_by_name(response).items() if entry.recipe == response.recipe] == [
        "soft-vote"
    ]
    assert get_entries_by_name(response)["stacking"].recipe.members == members


def test_vote_weights_are_cross_fitted():
    y, folds = np.tile([0, 1], 20), np.repeat([0, 1], 20)

    def make_predictions_correct_on(fold):
        y_pred = np.where(folds == fold, y, 1 - y)
        return Predictions(np.arange(40), y, np.arange(40), np.eye(2)[y_pred], y_pred, 1, fold_indices=folds)

    candidate = ensemble_search.evaluate_vote(
        Recipe("weighted-vote"), {"a": make_predictions_correct_on(0), "b": make_predictions_correct_on(1)}
    )
    assert candidate.metrics["accuracy"].value == 0
    assert candidate.recipe.params == {"weights": [0.5, 0.5]}


def test_staged_bagging_equals_smaller_ensemble(write_table):
    problem = load_problem(write_table(tables.make_mixed_table(120, class_count=3)))
    dataset, fold = problem.dataset.value, problem.folds[0].value
    small, large = (
        cross_validation.fit_fold(
            dataset, fold, cross_validation.build_fit_spec(problem, Recipe("bagging", {"n_estimators": count}))
        )
        for count in (3, 6)
    )
    np.testing.assert_allclose(
        ensemble_search.predict_staged_bagging(dataset, large, [3, 6]), [small.response, large.response]
    )


def test_shared_errors_match_member_predictions(engine, write_table):
    path = write_table(tables.make_mixed_table(200, seed=31))
    knn, tree = (engine.export_rows("metrics", path, target="label", model=model).dropna() for model in ("knn", "tree"))
    knn, tree = (rows["prediction"] != rows["label"] for rows in (knn, tree))
    result = engine.run_step("ensemble", path, target="label", member=["knn", "tree"], **VOTING_ONLY_OPTIONS).result
    assert result.members[0].error_rate == pytest.approx(knn.mean())
    assert result.members[0].error_overlap == pytest.approx([1, tree[knn].mean()])
    assert result.joint_error_rate == pytest.approx((knn & tree).mean())


def test_weak_member_is_reported_with_suggested_fix(engine, write_table):
    random_member = Recipe("sklearn.dummy:DummyClassifier", {"strategy": "stratified"})
    members = [Recipe("logistic"), Recipe("bayes"), random_member]
    response = engine.run_step(
        "ensemble",
        write_table(tables.make_mixed_table(400)),
        target="label",
        **VOTING_ONLY_OPTIONS | {"model": "soft-vote"},
        members=members,
        holdout=0,
    )
    assert get_finding(response, "weak-member").suggested_fix.params == {"member": ["logistic", "bayes"]}
    assert response.result.members[2].weight < 0.1


def test_failed_or_non_probabilistic_member_does_not_affect_others(engine, write_table):
    failing_model, margin_model = "sklearn.naive_bayes:MultinomialNB", "sklearn.svm:LinearSVC"
    response = engine.run_step(
        "ensemble",
        write_table(tables.make_mixed_table(150)),
        **FAST_OPTIONS,
        member=["tree", failing_model, margin_model],
    )
    entries = get_entries_by_name(response)
    assert "Negative values" in entries[failing_model].unscored_reason
    assert "no probabilities" in entries["soft-vote"].unscored_reason
    assert all(entries[name].metrics["auc"].value > 0.6 for name in ("hard-vote", "stacking", margin_model))
    assert [member.model for member in entries["stacking"].recipe.members] == ["tree", margin_model]


def test_categorical_table_with_three_row_class(engine, write_table):
    table = tables.make_mixed_table(90, categorical_count=3).filter(regex="c|label")
    table.loc[:2, "label"] = "maybe"
    response = engine.run_step("ensemble", write_table(table), **FAST_OPTIONS)
    assert all(entry.metrics["accuracy"] for entry in response.result.models)


@pytest.mark.parametrize(
    ("options", "reason"),
    [({"member": ["knn"]}, "two members"), ({"member": ["knn", "tre"]}, "'tree'"), ({"bag": "forst"}, "'forest'")],
)
def test_invalid_members_raise_usage_error(engine, write_table, options, reason):
    with pytest.raises(UsageError, match=reason):
        engine.run_step("ensemble", write_table(tables.make_mixed_table(60)), **FAST_OPTIONS, **options)


def test_current_model_is_a_default_member_and_votes_add_up_prediction_times(engine, write_table):
    options = VOTING_ONLY_OPTIONS | {"model": "logistic"}
    response = engine.run_step("ensemble", write_table(tables.make_mixed_table(150)), target="label", **options)
    names = [member.name for member in response.result.members]
    assert names == ["knn", "bayes", "tree", "logistic"]
    seconds = {entry.name: entry.resource_usage.predict_seconds_per_row for entry in response.result.models}
    assert seconds["soft-vote"] == pytest.approx(sum(seconds[name] for name in names))


def test_vote_that_beats_each_member_is_reported(engine):
    response = engine.run_step("ensemble", "sample:machines", **VOTING_ONLY_OPTIONS)
    scores = {entry.name: entry.metrics["auc"].value for entry in response.result.models}
    best_member_score = max(scores[member.name] for member in response.result.members)
    expected_text = f"{max(scores.values()):.3f} against {best_member_score:.3f} at best"
    assert expected_text in get_finding(response, "vote-beats-members").text
