import numpy as np
import pytest
from sklearn import metrics as sk

from engine.evaluation import scoring
from engine.models import registry
from engine.schema.exceptions import UsageError
from engine.schema.recipe import Recipe
from engine.training import cross_validation
from tests.support import tables
from tests.support.problems import load_problem, run_task_inline

REFERENCE_FUNCTIONS = {
    "rmse": sk.root_mean_squared_error,
    "mae": sk.mean_absolute_error,
    "median_ae": sk.median_absolute_error,
    "r2": sk.r2_score,
    "mape": sk.mean_absolute_percentage_error,
}
SMALL_FOREST = Recipe("forest", {"n_estimators": 10})


def predict_first_fold(problem, recipe):
    task, *_ = cross_validation.build_fold_tasks(problem, recipe)
    return cross_validation.concatenate_oof_predictions(problem, [run_task_inline(task)])


@pytest.fixture
def problem(write_table):
    return load_problem(write_table(tables.make_regression_table(500)))


def test_metrics_equal_scikit_learn(problem):
    predictions = predict_first_fold(problem, Recipe("linear"))
    estimates = scoring.estimate_all_metrics(predictions)
    assert estimates.keys() == REFERENCE_FUNCTIONS.keys()
    for name, estimate in estimates.items():
        assert estimate.value == pytest.approx(REFERENCE_FUNCTIONS[name](predictions.y, predictions.y_pred))
        assert estimate.low < estimate.value < estimate.high


def test_every_family_and_ensemble_but_the_mean_beats_the_baseline(problem):
    names = [family.name for family in registry.list_families(problem.stats)]
    for name in (*names, "soft-vote", "weighted-vote", "stacking", "bagging"):
        assert scoring.beats_baseline(predict_first_fold(problem, Recipe(name)), "rmse") == (name != "mean"), name


@pytest.mark.parametrize(("scale", "offset"), [(1e-12, 0), (1e40, 0), (-1, 100), (1, 1e11)])
def test_score_does_not_depend_on_the_target_unit(write_table, scale, offset):
    table = tables.make_regression_table(500).assign(zone=np.arange(500) * 7 % 60).astype({"zone": str})
    table["zone"] = "zone " + table["zone"]
    problem, rescaled = (
        load_problem(write_table(table.assign(label=label), name), keep=["zone"])
        for name, label in (("a.csv", table.label), ("b.csv", table.label * scale + offset))
    )
    for recipe in (Recipe("linear"), SMALL_FOREST, Recipe("boosting", {"max_iter": 30})):
        expected, actual = (
            scoring.compute_metric(
                cross_validation.concatenate_oof_predictions(
                    other, [run_task_inline(cross_validation.build_fold_tasks(other, recipe, problem.folds)[0])]
                ),
                "r2",
            ).value
            for other in (problem, rescaled)
        )
        assert actual == pytest.approx(expected, abs=0.03) and actual > 0.3


def test_log_target_predicts_in_the_target_units(write_table):
    x = np.random.default_rng(0).normal(size=300)
    problem = load_problem(write_table({"x": x, "label": 1000 * np.exp(x)}))
    predictions = predict_first_fold(problem, Recipe("linear", {"alpha": 1e-9}, log_target=True))
    np.testing.assert_allclose(predictions.y_pred, predictions.y, rtol=1e-6)


@pytest.mark.parametrize(
    ("label", "options", "recipe", "message"),
    [
        (np.full(100, 2.5), {"task": "regression"}, Recipe(), "is constant"),
        (["a", "b"] * 50, {"task": "regression"}, Recipe(), "does not hold numbers"),
        (np.linspace(-1, 1, 100), {}, Recipe(log_target=True), "--log-target needs a target of 0 or more"),
        (np.linspace(0, 1, 100), {}, Recipe(weighted=True), "--weighted does not apply to regression"),
        (np.linspace(0, 1, 100), {"metric": "auc"}, Recipe(), "--metric auc does not apply to regression"),
        (np.linspace(0, 1, 100), {}, Recipe("hard-vote"), "counts class votes"),
        (["a", "b"] * 50, {}, Recipe(log_target=True), "--log-target does not apply to classification"),
    ],
)
def test_inapplicable_input_is_refused_by_name(write_table, label, options, recipe, message):
    path = write_table({"x": np.random.default_rng(0).normal(size=100), "label": label})
    with pytest.raises(UsageError, match=message):
        cross_validation.build_fit_spec(load_problem(path, **options), recipe)
