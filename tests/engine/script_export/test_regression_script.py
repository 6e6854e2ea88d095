"""Exported regression scripts reproduce the engine's predictions and prediction intervals."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import root_mean_squared_error

from engine.array_models.prediction_intervals import fit_conformal_intervals
from engine.models.registry import FAMILIES
from engine.schema.recipe import Recipe
from engine.training import cross_validation
from tests.engine.script_export.test_script import (
    assert_predict_matches_saved_model,
    assert_script_matches_engine,
    import_script,
    make_fast_recipe,
    make_text_table,
    single_thread,  # noqa: F401  An autouse fixture.
)
from tests.support import tables
from tests.support.problems import load_problem, run_task_inline

MEMBERS = [Recipe("linear", log_target=True), Recipe("tree")]
REGRESSORS = [name for name, family in FAMILIES.items() if "regression" in family.estimators]


def make_table(row_count=400):
    """Return a table with missing values and targets, times, a high-cardinality category and duplicate rows."""
    table, rng = tables.make_regression_table(row_count, missing_fraction=0.05), np.random.default_rng(1)
    table["day"] = rng.integers(0, 200, row_count)
    table["town"] = [f"town{number}" for number in rng.integers(0, 70, row_count)]
    table.loc[::50, "label"] = None
    return pd.concat([table, table[:20]], ignore_index=True)


@pytest.mark.parametrize(
    ("recipe", "options"),
    [
        *((make_fast_recipe(model), {}) for model in [*REGRESSORS, "bagging"]),
        *((Recipe(model, members=MEMBERS), {}) for model in ("soft-vote", "weighted-vote", "stacking")),
        (Recipe("stacking", members=MEMBERS), {"time": "day"}),
        (Recipe("knn", {"max_samples": 0.5}), {}),
        (Recipe("sklearn.linear_model:HuberRegressor", {"max_iter": 500}), {}),
    ],
    ids=lambda value: value.describe() if isinstance(value, Recipe) else ",".join(value),
)
def test_script_matches_engine_for_every_regressor(write_table, recipe, options):
    assert_script_matches_engine(write_table(make_table()), recipe, **options)


@pytest.mark.parametrize(("scale", "log_target"), [(1e-9, True), (-1e9, False)])
def test_script_matches_engine_on_zero_inflated_target_of_any_unit(write_table, scale, log_target):
    table = make_table()
    table["label"] = (table["label"] - 190).clip(0) * scale
    assert_script_matches_engine(write_table(table), make_fast_recipe("forest", log_target=log_target))


def test_predict_matches_saved_regressor(engine, write_table, tmp_path):
    table = make_table()
    assert_predict_matches_saved_model(engine, write_table, tmp_path, table[20:], table[:20], model="linear")


def test_script_matches_engine_with_text_features(write_table):
    table = make_text_table()
    table["label"] = table["x0"] + (table["label"] == "yes")
    assert_script_matches_engine(write_table(table), make_fast_recipe("forest"))


@pytest.mark.parametrize("options", [{"holdout": 0}, {"time": "day"}, {"test": None}], ids=",".join)
def test_script_intervals_match_engine(write_table, capsys, monkeypatch, options):
    table, recipe = make_table(), Recipe("linear", log_target=True)
    path = write_table(table[:350])
    if "test" in options:
        options = {"test": str(write_table(table[350:].assign(label=table["label"] - 200), "test.csv"))}
    script = import_script(assert_script_matches_engine(path, recipe, coverage=0.8, **options))
    problem = load_problem(path, **options)
    fold_results = [*map(run_task_inline, cross_validation.build_fold_tasks(problem, recipe))]
    oof_predictions = cross_validation.concatenate_oof_predictions(problem, fold_results)
    intervals = fit_conformal_intervals(oof_predictions.y, oof_predictions.y_pred)
    rows = script.predict(table[-30:])
    expected = intervals.compute_bounds(rows["prediction"].to_numpy(), 0.8)
    np.testing.assert_allclose([rows["prediction_low"], rows["prediction_high"]], expected, rtol=1e-6)
    if "holdout" in options:
        monkeypatch.setattr("sys.argv", ["script.py"])
        script.main()
        assert (
            f"rmse {root_mean_squared_error(oof_predictions.y, oof_predictions.y_pred):.6g}" in capsys.readouterr().out
        )
