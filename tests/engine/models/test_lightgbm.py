import pytest

from engine.client import EngineClient
from engine.models import registry
from engine.models.dataset_stats import DatasetStats
from engine.schema.exceptions import UsageError
from engine.schema.recipe import Recipe
from engine.schema.study import Study
from engine.training import cross_validation
from tests.support import models, tables
from tests.support.engine import EngineDriver
from tests.support.problems import load_problem, run_task_inline
from tui.history import SessionState
from tui.session import Session

STATS = DatasetStats(5000, 10, False)


def test_iteration_count_disables_early_stopping():
    assert registry.resolve_params(Recipe("lightgbm"), STATS)["early_stopping"]
    for name in ("n_estimators", "num_iterations"):
        params = registry.resolve_params(Recipe("lightgbm", {name: 7}), STATS)
        assert (params["early_stopping"], params["n_estimators"]) == (False, 7)


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        (Recipe("lightgbm", {"num_leafs": 4}), "num_leaves"),
        (Recipe("lightgbm", {"lambda_l2": 1, "reg_lambda": 2}), "are the same lightgbm parameter"),
        (Recipe("lightgbm", {"num_leaves": 1}), "lightgbm could not be fitted.*num_leaves"),
        (Recipe("lightgbm", {"learning_rate": "fast"}), "lightgbm could not be fitted.*learning_rate"),
        (Recipe("spline", {"n_knots": 1}), "n_knots must be an integer of at least 2; got 1"),
        (Recipe("kernel", {"alpha": 0}), "alpha must be a positive number; got 0"),
        (Recipe("mlp", {"hidden_layer_sizes": [0]}), "hidden_layer_sizes must be a positive integer; got 0"),
        (Recipe("mlp", {"n_bins": -1}), "n_bins must be an integer from 0 to 320; got -1"),
    ],
)
def test_invalid_parameter_is_a_usage_error(write_table, recipe, message):
    problem = load_problem(write_table(tables.make_mixed_table(60)))
    with pytest.raises(UsageError, match=message):
        run_task_inline(cross_validation.build_fold_tasks(problem, recipe)[0])


@pytest.mark.parametrize(
    ("row_count", "output_count", "expected_model"),
    [(599, 1, "forest"), (600, 1, "lightgbm"), (1499, 2, "forest"), (1500, 5, "lightgbm"), (1999, 6, "forest")],
)
def test_default_model_depends_on_row_and_class_count(row_count, output_count, expected_model):
    stats = DatasetStats(row_count, 10, False, "regression" if output_count == 1 else "classification", output_count)
    assert registry.select_default_model(stats) == expected_model


@pytest.mark.parametrize(
    ("row_count", "param_name", "expected_model"),
    [(1500, "n_estimators", "forest"), (5000, "learning_rate", "boosting"), (5000, "num_leaves", "lightgbm")],
)
def test_parameters_without_a_model_keep_their_scikit_learn_model(row_count, param_name, expected_model):
    assert registry.select_default_model(DatasetStats(row_count, 10, False), [param_name]) == expected_model


def test_engine_works_without_libgomp(tmp_path, monkeypatch, write_table):
    (tmp_path / "lightgbm.py").write_text("raise OSError('libgomp.so.1: cannot open shared object file')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    path = write_table(tables.make_noise_table(2600, 2))
    model_path = models.FIXTURE_DIRECTORIES[2] / "lightgbm.tenfold"
    with EngineClient(jobs=1, cache=False) as client:
        driver = EngineDriver(client)
        response = driver.run_step("metrics", path, target="label")
        with pytest.raises(UsageError, match="apt install libgomp1"):
            driver.run_step("metrics", path, target="label", model="lightgbm")
        predictions = models.predict_new_rows(driver, model_path)
    assert (response.recipe.model, response.study.unavailable_models) == ("boosting", ["lightgbm"])
    assert any(finding.code == "model-unavailable" and "libgomp1" in finding.text for finding in response.findings)
    assert predictions == models.read_expected_predictions(model_path)
    state = SessionState("", Study(str(path), "label"))
    session = Session(client, [state], print, print, print, is_persistent=False)
    assert "lightgbm" in session.list_models()
    session._update_from_response(state.build_request("metrics"), response)
    assert {"lightgbm", "boosting"} & set(session.list_models()) == {"boosting"}
