from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

from engine.schema.exceptions import UsageError
from engine.schema.recipe import Recipe
from engine.schema.study import Study
from engine.step_context import StudyCache
from engine.tables.sources import SourceCache
from engine.training import cross_validation
from engine.training.pipeline import prepare_training
from tests.support import tables
from tests.support.engine import get_finding

FAST_OPTIONS = {"target": "label", "folds": 2, "rates": []}


def load_two_fold_problem(path):
    return StudyCache(SourceCache()).get_problem(Study(str(path), "label", fold_count=2))


def test_early_stopping_does_not_use_validation_fold(write_table):
    problem = load_two_fold_problem(write_table(pd.concat([tables.make_mixed_table(300)] * 2)))
    dataset, fold = problem.dataset.value, problem.folds[0].value
    fit_spec = cross_validation.build_fit_spec(problem, Recipe("boosting"))
    flipped = dataset.y.copy()
    non_training_indices = np.setdiff1d(np.arange(len(flipped)), fold.train_indices)
    flipped[non_training_indices] = 1 - flipped[non_training_indices]

    original_result, flipped_result = (
        cross_validation.fit_fold(variant, fold, fit_spec) for variant in (dataset, replace(dataset, y=flipped))
    )
    assert original_result.load_model().estimator.n_iter_ < 500
    np.testing.assert_array_equal(
        original_result.load_model().estimator.validation_score_,
        flipped_result.load_model().estimator.validation_score_,
    )
    np.testing.assert_array_equal(original_result.response, flipped_result.response)
    training = prepare_training(dataset, fold.train_indices, fit_spec.recipe, fit_spec.stats, 0)
    assert not set(map(bytes, training.matrix)) & set(map(bytes, training.fit_params["X_val"]))


def test_early_stopping_and_round_limit_are_reported(engine, write_table):
    path = write_table(tables.make_mixed_table(600))
    response = engine.run_step("boosting", path, **FAST_OPTIONS, patience=4)
    curve = response.result.curves[0]
    assert (curve.stop_reason, curve.round_count, curve.fold_round_counts[-1]) == (
        "stalled",
        curve.best_round + 4,
        curve.round_count,
    )
    assert f"round {curve.round_count}" in get_finding(response, "stopped-early").text

    limited_response = engine.run_step("boosting", path, **FAST_OPTIONS, rounds=3)
    assert limited_response.result.curves[0].stop_reason == "limit"
    assert get_finding(limited_response, "out-of-rounds").suggested_fix.params == {"rounds": 6}


def test_fixed_round_loss_is_computed_on_validation_fold(engine, write_table):
    path = write_table(tables.make_mixed_table(200, class_count=3))
    response = engine.run_step("boosting", path, **FAST_OPTIONS, rounds=25, rate=0.5)
    curve, problem = response.result.curves[0], load_two_fold_problem(path)
    recipe = next(model.recipe for model in response.result.models if model.name == "rate 0.5")
    fold_result = cross_validation.fit_fold(
        problem.dataset.value, problem.folds[-1].value, cross_validation.build_fit_spec(problem, recipe)
    )

    assert (curve.stop_reason, curve.round_count) == ("fixed", 25)
    assert curve.validation_loss[-1] == pytest.approx(
        log_loss(problem.y[fold_result.row_indices], fold_result.response), abs=1e-5
    )
    assert get_finding(response, "too-many-rounds").suggested_fix


def test_streamed_loss_matches_cached_run(engine, write_table):
    path = write_table(tables.make_mixed_table(800, seed=5))
    options = FAST_OPTIONS | {"rate": 0.002, "rounds": 700, "patience": 700}
    curves = [response.result.curves[0] for response in engine.collect_responses("boosting", path, **options)]
    assert any(curve.stop_reason is None and 0 < curve.round_count < 700 for curve in curves)
    assert all(curve.train_loss == curves[-1].train_loss[: len(curve.train_loss)] for curve in curves)

    cached_response = engine.run_step("boosting", path, **options | {"rates": [0.002]})
    assert (cached_response.stats.fit_count, cached_response.result.curves[0]) == (0, curves[-1])


def test_zero_learning_rate_raises_usage_error(engine, write_table):
    with pytest.raises(UsageError, match="above 0"):
        engine.run_step("boosting", write_table(tables.make_mixed_table(40)), **FAST_OPTIONS, rate=0.0)
