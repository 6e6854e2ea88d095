import numpy as np
import pytest

from engine.schema.exceptions import UsageError
from tests.support import tables
from tests.support.engine import get_finding, get_finding_codes


@pytest.fixture
def run_tune(engine, write_table):
    path = write_table(tables.make_mixed_table(250))
    return lambda step="tune", **options: engine.run_step(step, path, target="label", **options)


def test_default_knn_grid_needs_two_fits_per_fold(run_tune):
    response = run_tune(model="knn", seed=11)
    scores = [candidate.score.value for candidate in response.result.candidates]
    assert len(scores) == 28
    assert scores == sorted(scores, reverse=True)
    assert response.stats.fit_count + response.stats.cached_fit_count == 10
    assert response.result.defaults.params == {"n_neighbors": 5, "weights": "uniform", "metric": "euclidean"}
    assert response.result.difference_from_defaults.difference.value == pytest.approx(
        scores[0] - response.result.defaults.score.value
    )
    assert response.result.effects[0].name == "n_neighbors"


@pytest.mark.parametrize(
    "fixed_options", [{"threshold": 0.2, "column": ["x0", "x1"]}, {"calibration": "sigmoid"}], ids=str
)
def test_search_preserves_other_recipe_settings(run_tune, fixed_options):
    recipe = {"model": "knn", "metric": "f1"} | fixed_options
    best = run_tune(**recipe, param={"p": 1}, grid={"n_neighbors": [3, 9]}).result.candidates[0]
    assert best.score == run_tune("metrics", **recipe, param={"p": 1} | best.params).result.metrics["f1"]


@pytest.mark.usefixtures("empty_cache")
def test_ensemble_search_fits_each_member_configuration_once(run_tune):
    grid = {"knn__n_neighbors": [5, 25], "tree__max_depth": [2, 10]}
    response = run_tune(model="soft-vote", grid=grid, seed=12, folds=2)
    assert len({candidate.score for candidate in response.result.candidates}) == 4
    assert response.stats.fit_count == 2 * (2 + 1 + 2)
    assert response.result.defaults.params == {"knn__n_neighbors": 5, "tree__max_depth": 10}


def test_max_iter_grid_disables_early_stopping(run_tune):
    options = {"model": "boosting", "param": {"early_stopping": True, "n_iter_no_change": 1, "tol": 10}, "folds": 2}
    candidates = run_tune(**options, grid={"max_iter": [3, 8]}, metric="log_loss").result.candidates
    assert [candidate.params["max_iter"] for candidate in candidates] == [8, 3]


def test_failed_candidate_does_not_affect_others(run_tune):
    response = run_tune(model="knn", grid={"n_neighbors": [0, 3, "many", 9], "metric": ["euclidean", "crow"]})
    assert {candidate.params["n_neighbors"] for candidate in response.result.candidates} == {3, 9}
    assert len(response.result.failed) == 6
    assert "n_neighbors" in get_finding(response, "candidates-failed").text


def test_worker_crash_does_not_affect_other_candidates(run_tune):
    response = run_tune(
        model="tests.support.custom_estimators:CrashingClassifier", grid={"crashes": [False, True]}, folds=2
    )
    assert [candidate.params for candidate in response.result.candidates] == [{"crashes": False}]
    assert "died" in response.result.failed[0].reason


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"model": "logistic", "grid": {"C": [-1, -2]}}, r"No candidate could be scored.*'C'"),
        ({"model": "logistic", "grid": {"C": list(range(1, 102)), "max_iter": list(range(100))}}, "10,100 candidates"),
        ({"model": "logistic", "budget": 0}, "above 0"),
        ({"model": "sklearn.svm:LinearSVC", "grid": {"CC": [1]}}, "Did you mean 'C'"),
        ({"model": "tests.support.custom_estimators:CrashingClassifier"}, "no default grid.*crashes"),
    ],
)
def test_invalid_search_options_raise_usage_error(run_tune, options, reason):
    with pytest.raises(UsageError, match=reason):
        run_tune(**options)


def test_model_without_probabilities_uses_fallback_metric(run_tune):
    response = run_tune(model="sklearn.linear_model:RidgeClassifier", metric="log_loss")
    assert list(response.result.grid) == ["alpha"]
    assert response.result.metric == "balanced_accuracy"
    assert "other-metric" in get_finding_codes(response)


def test_timed_out_search_is_reproducible_and_not_cached(run_tune):
    options = {"model": "tree", "grid": {"max_depth": [1, 2, 3, 4]}}
    timed_out = run_tune(**options, budget=1e-6)
    assert 0 < timed_out.result.evaluated_count < 4
    assert f"--first {timed_out.result.evaluated_count}" in get_finding(timed_out, "budget-reached").text
    assert run_tune(**options, first=timed_out.result.evaluated_count).result == timed_out.result
    assert run_tune(**options, budget=100).result.evaluated_count == 4


def test_random_search_samples_from_ranges(run_tune):
    candidates = run_tune(model="knn", grid={"n_neighbors": ["1..60"]}, random=8).result.candidates
    assert len({candidate.params["n_neighbors"] for candidate in candidates}) == 8


def test_best_value_on_boundary_suggests_extended_grid(run_tune):
    response = run_tune(model="knn", grid={"n_neighbors": [1, 2, 8]})
    assert get_finding(response, "best-on-edge").suggested_fix.params == {"grid": {"n_neighbors": [1, 2, 8, 32, 128]}}


def test_parameter_without_effect_gives_tied_candidates(run_tune):
    response = run_tune(model="logistic", grid={"max_iter": [500, 600]})
    assert {"all-tie", "tuning-ties"} <= set(get_finding_codes(response))
    assert "best-on-edge" not in get_finding_codes(response)


def test_noise_does_not_beat_baseline(engine, write_table):
    response = engine.run_step("tune", write_table(tables.make_noise_table()), target="label", model="knn")
    assert "no-better-than-baseline" in get_finding_codes(response)


@pytest.mark.parametrize("model", ["knn", "bayes"])
def test_search_handles_multiclass_text_with_three_row_class(engine, write_table, model):
    rng = np.random.default_rng(0)
    labels = [*rng.integers(0, 8, 150), 8, 8, 8]
    texts = [f"please send the {'abcdefghi'[label] * 4} item number {rng.integers(999)} to me" for label in labels]
    response = engine.run_step("tune", write_table({"note": texts, "label": labels}), target="label", model=model)
    assert response.result.candidates[0].score.value > 0.9
    assert not response.result.failed
