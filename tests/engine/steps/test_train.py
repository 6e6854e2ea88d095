import io

import numpy as np
import pandas as pd
import pytest

from engine.automl import threshold_tuning
from engine.evaluation.predictions import Predictions
from engine.model_selection import imbalance_methods
from engine.model_selection.ranking import Candidate
from engine.problem.response import apply_threshold
from engine.schema.exceptions import UsageError
from engine.schema.recipe import Recipe
from tests.support import models, tables
from tests.support.engine import get_finding, get_finding_codes

# The budget is never reached, so the search is deterministic on any machine.
LARGE_BUDGET_OPTIONS = {"target": "label", "folds": 2, "budget": 3600}
TABLE = tables.make_mixed_table(240, seed=70, positive_fraction=0.18)


def get_stage_statuses(search_result):
    return {stage_result.stage: stage_result.status for stage_result in search_result.stages}


def test_search_runs_every_stage_without_using_holdout(engine, write_table):
    responses = engine.collect_responses("improve", write_table(TABLE), **LARGE_BUDGET_OPTIONS)
    result = responses[-1].result
    assert list(get_stage_statuses(result)) == ["compare", "tune", "ensemble", "imbalance", "select", "threshold"]
    skipped_stages = [stage for stage, status in get_stage_statuses(result).items() if status == "skipped"]
    assert skipped_stages == ["imbalance", "select"]
    assert all(
        any(get_stage_statuses(response.result)[stage] == "running" for response in responses)
        for stage in ("compare", "tune")
    )
    assert result.recipe.model == result.recommended == "weighted-vote"
    assert next(entry for entry in result.models if entry.name == result.recommended).is_tied_with_best
    assert "optimistic" in get_finding_codes(responses[-1])

    keyed_table = TABLE.assign(id=range(len(TABLE)))  # The ID keeps an edited row in the holdout.
    holdout_mask = engine.export_rows(
        "metrics", write_table(keyed_table, "keyed.csv"), target="label", folds=2, model="bayes"
    ).prediction.isna()
    perturbed = keyed_table.assign(x0=TABLE.x0.where(~holdout_mask, -TABLE.x0))
    simple_results = [
        engine.run_step("improve", write_table(table), prefer="simple", **LARGE_BUDGET_OPTIONS).result
        for table in (keyed_table, perturbed)
    ]
    assert (simple_results[0].recipe, simple_results[0].score) == (simple_results[1].recipe, simple_results[1].score)


def test_prefer_simple_selects_interpretable_model_with_few_features(engine, write_table):
    recipe = engine.run_step("improve", write_table(TABLE), prefer="simple", **LARGE_BUDGET_OPTIONS).result.recipe
    assert recipe.model == "logistic"
    assert "x0" in recipe.columns
    assert len(recipe.columns) < 6


@pytest.mark.parametrize(
    ("table", "study_options", "fixed_options"),
    [
        (TABLE, {}, {}),
        (TABLE[:90], {"holdout": 0.2}, {"column": ["x0", "x3"], "weighted": True, "calibration": "sigmoid"}),
        (tables.make_regression_table(90), {"holdout": 0.2, "folds": 3, "scored_folds": 2}, {"log_target": True}),
    ],
)
def test_recorded_recipe_reproduces_model_with_one_holdout_evaluation(
    engine, write_table, tmp_path, table, study_options, fixed_options
):
    path, options = write_table(table), LARGE_BUDGET_OPTIONS | study_options
    first_path, first_response = models.train_model(engine, path, tmp_path / "a", **options, **fixed_options)
    recipe = first_response.recipe.to_dict()
    assert recipe["members"]
    assert fixed_options.items() <= recipe.items()
    second_path, second_response = models.train_model(engine, path, tmp_path / "b", **options, **recipe)
    for name, estimate in first_response.result.metrics.items():
        # A regression interval depends on out-of-fold predictions, whose trees the search sums in another order.
        assert second_response.result.metrics[name].value == estimate.value
        assert second_response.result.metrics[name].to_dict() == pytest.approx(estimate.to_dict(), rel=1e-12)
    metric = first_response.study.metric
    first_score, second_score = (
        response.result.test.cv_metrics[metric] for response in (first_response, second_response)
    )
    assert second_score.value == pytest.approx(first_score.value)
    assert second_response.result.test.holdout_evaluation_count == 1
    pd.testing.assert_frame_equal(
        *(models.predict_file(engine, model_path, path) for model_path in (first_path, second_path))
    )


def test_exhausted_budget_still_evaluates_and_saves_one_model(engine, write_table, tmp_path):
    _, response = models.train_model(
        engine, write_table(TABLE), tmp_path / "m", **LARGE_BUDGET_OPTIONS | {"budget": 0.001}, threshold=0.3, seed=1
    )
    assert response.recipe == Recipe("logistic", threshold=0.3)
    assert {"out-of-time", "over-time"} <= set(get_finding_codes(response))


def test_noise_scores_at_chance_with_baseline_warning(engine, write_table):
    response = engine.run_step("train", write_table(tables.make_noise_table(200, 3, seed=71)), **LARGE_BUDGET_OPTIONS)
    assert response.result.metrics["auc"].low < 0.5 < response.result.metrics["auc"].high
    assert (response.findings[0].code, response.findings[0].level) == ("no-better-than-baseline", "warning")


def test_cost_threshold_matches_roc_step(engine, write_table):
    options = {"target": "label", "model": "logistic", "miss_cost": 5, "seed": 2}
    response = engine.run_step("train", write_table(TABLE), **options)
    candidates = engine.run_step("roc", write_table(TABLE), **options).result.candidate_thresholds
    assert (
        response.recipe.threshold
        == next(candidate.threshold for candidate in candidates if candidate.objective == "cost")
        < 0.5
    )
    (tn, fp), (fn, tp) = response.result.confusion.counts
    assert f"cost {(5 * fn + fp) / (tn + fp + fn + tp):.3g} per row" in get_finding(response, "cost").text
    assert f"{tp} of {tp + fn} yes rows, with {fp} false positive" in get_finding(response, "in-rows").text


def test_trades_accuracy_for_f1_only_with_rare_class_or_f1_metric():
    rng = np.random.default_rng(0)
    positive_probabilities, row_indices = rng.beta(2, 5, 5000), np.arange(5000)
    probabilities, y = (
        np.column_stack([1 - positive_probabilities, positive_probabilities]),
        (rng.random(5000) < positive_probabilities).astype(int),
    )
    candidate = Candidate(
        "m",
        Recipe("m"),
        Predictions(
            row_indices,
            y,
            row_indices,
            probabilities,
            apply_threshold(probabilities, 1, None),
            1,
            "probability",
            row_indices % 5,
        ),
    )

    def tune_threshold(metric, has_rare_class):
        return threshold_tuning.tune_threshold_by_metric(
            candidate, metric, has_rare_class=has_rare_class, prefer_simple=False
        )[0]

    assert tune_threshold("auc", has_rare_class=False) is None
    assert tune_threshold("auc", has_rare_class=True).recipe == tune_threshold("f1", has_rare_class=False).recipe
    assert (
        tune_threshold("f1", has_rare_class=False).recipe
        == imbalance_methods.tune_threshold(candidate.recipe, candidate.predictions, "f1").recipe
    )


@pytest.mark.parametrize(
    ("model", "param", "step", "params"),
    [
        ("kmeans", {}, "kmeans", {}),
        ("gmm", {"covariance_type": "tied"}, "gmm", {"covariance": "tied"}),
        ("isolation-forest", {"review": 0.55}, "anomaly", {"review": 0.55}),
    ],
)
def test_unsupervised_model_predictions_match_step(engine, write_table, tmp_path, model, param, step, params):
    path = write_table(tables.make_mixed_table(120, seed=72, missing_fraction=0.05).drop(columns="label"))
    model_path, response = models.train_model(engine, path, tmp_path / "m", model=model, param=param, k=3)
    actual, expected = models.predict_file(engine, model_path, path), engine.export_rows(step, path, k=3, **params)
    common_columns = [name for name in actual if name != "segment"]
    pd.testing.assert_frame_equal(actual[common_columns], expected[common_columns])
    assert sum(cluster.size for cluster in response.result.clusters) == 120
    assert engine.run_step("predict", path, model_file=model_path).result.explained_rows[0].reasons


def test_kmeans_export_preserves_cluster_names(engine, write_table, tmp_path):
    path = write_table(tables.make_blobs(60))
    (tmp_path / "m").write_bytes(engine.export_file("save", "kmeans", path, k=2, rename={"0": "=big"}))
    rows = pd.read_csv(io.BytesIO(engine.export_file("rows", "predict", path, model_file=str(tmp_path / "m"))))
    assert set(rows.segment[rows.cluster == 0]) == {"'=big"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"param": {"C": 1}, "target": "label"}, "Name it with --model"),
        ({"model": "gmm", "param": {"covariance": "tied"}}, "covariance_type"),
        ({"model": "isolation-forest", "param": {"review": 2}}, "Invalid --param for isolation-forest"),
    ],
)
def test_rejects_inapplicable_options(engine, write_table, options, message):
    with pytest.raises(UsageError, match=message):
        engine.run_step("train", write_table(TABLE), **options)


def test_threshold_must_beat_constant_predictions_and_states_its_cost():
    def tune_threshold(signal):
        rng, row_indices = np.random.default_rng(0), np.arange(1600)
        scores = 1 / (1 + np.exp(1.6 - signal * rng.normal(size=1600)))
        y, probabilities = (rng.random(1600) < scores).astype(int), np.column_stack([1 - scores, scores])
        y_pred = apply_threshold(probabilities, 1, None)
        predictions = Predictions(row_indices, y, row_indices, probabilities, y_pred, 1, fold_indices=row_indices % 5)
        return threshold_tuning.tune_threshold_by_metric(
            Candidate("m", Recipe("m"), predictions), "auc", has_rare_class=True, prefer_simple=False
        )

    weak_candidate, weak_text = tune_threshold(0.25)
    assert weak_candidate is None
    assert "predicting every row positive" in weak_text
    strong_candidate, strong_text = tune_threshold(1.2)
    assert strong_candidate.recipe.threshold < 0.5
    assert "accuracy from" in strong_text
