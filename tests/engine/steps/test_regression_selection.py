"""The steps that compare, tune and inspect models, on a numeric target."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.metrics import root_mean_squared_error

from engine.inspection.column_perturbation import ColumnPerturber
from engine.inspection.out_of_bag import compute_error_curve
from engine.model_selection import ensemble_search, shared_fits
from engine.schema.recipe import Recipe
from engine.schema.steps.tree import get_leaf_indices
from engine.training import boosting_losses, cross_validation
from tests.support import tables
from tests.support.engine import get_finding, get_finding_codes
from tests.support.problems import load_problem, prepare_training, run_task_inline

OPTIONS_BY_STEP = {
    "compare": {"only": ["tree", "knn"]},
    "tune": {"model": "tree", "grid": {"min_samples_leaf": [5, 60]}},
    "importance": {"repeats": 2},
    "select": {"sizes": [1]},
    "ensemble": {"bags": 3},
    "tree": {"depth": 2},
    "forest": {"trees": 6},
    "boosting": {"rounds": 12, "rates": [0.3]},
}
GAIN_CODES = {"tuning-helps", "best-on-edge", "bagging-better", "better-rate", "more-trees", "too-shallow"}
SMALL_FOREST = Recipe("forest", {"n_estimators": 30})


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("regression") / "signal.csv"
    tables.make_regression_table(400).to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def problem(path):
    return load_problem(path, folds=3)


def run_step(engine, step, path, **options):
    default_options = {"target": "label", "folds": 3, "model": "linear"}
    return engine.run_step(step, path, **default_options | OPTIONS_BY_STEP[step] | options)


def fit_first_fold(problem, recipe):
    return run_task_inline(cross_validation.build_fold_tasks(problem, recipe)[0])


@pytest.mark.parametrize("step", OPTIONS_BY_STEP)
def test_no_step_claims_a_gain_on_noise(engine, write_table, step):
    table = tables.make_noise_table(200, 3).assign(label=np.random.default_rng(1).normal(-5e-9, 1e-9, 200))
    response = run_step(engine, step, write_table(table))
    codes = set(get_finding_codes(response))
    assert "no-better-than-baseline" in codes and not codes & GAIN_CODES
    assert {finding.code for finding in response.findings if finding.level == "good"} <= {"out-of-bag-agrees"}
    assert step != "compare" or response.result.recommended == "mean"


def test_compare_recommends_the_mean_on_forest_fires(engine, public_data_directory):
    response = run_step(engine, "compare", public_data_directory / "forestfires.csv", target="area")
    assert response.result.recommended == "mean"


def test_compare_ranks_by_ascending_error_and_keeps_the_log_target(engine, path):
    result = run_step(engine, "compare", path, log_target=True).result
    errors = [entry.metrics["rmse"].value for entry in result.models]
    assert errors == sorted(errors) and result.models[-1].name == "mean" and result.recommended == "linear · log target"
    assert [entry.recipe.log_target for entry in result.models] == [True, True, True, False]


def test_ensemble_has_regressors_residual_correlations_and_no_hard_vote(engine, path):
    response = run_step(engine, "ensemble", path, model="soft-vote")
    result, names = response.result, [member.model for member in response.recipe.members]
    assert names == [member.name for member in result.members] == ["linear", "knn", "tree"]
    assert {entry.name for entry in result.models} == {*names, "soft-vote", "weighted-vote", "stacking", "bagging"}
    assert all(entry.metrics["rmse"] for entry in result.models) and result.joint_error_rate is None
    correlations = np.array([member.residual_correlations for member in result.members])
    np.testing.assert_allclose(correlations, correlations.T)
    assert np.diag(correlations) == pytest.approx(1) and 0.3 < correlations.min() < 0.95


def test_staged_bagging_matches_a_smaller_ensemble(problem):
    small, large = (fit_first_fold(problem, Recipe("bagging", {"n_estimators": n}, log_target=True)) for n in (2, 4))
    stages = ensemble_search.predict_staged_bagging(problem.dataset.value, large, [2, 4])
    np.testing.assert_allclose(stages, [small.response, large.response])


@pytest.mark.parametrize(
    ("model", "name"), [("knn", "n_neighbors"), ("extra-trees", "n_estimators"), ("boosting", "max_iter")]
)
def test_shared_fit_matches_scikit_learn(problem, model, name):
    recipes, fold = [Recipe(model, {name: count}, log_target=True) for count in (2, 5)], problem.folds[0].value
    splits = [shared_fits.split_fit_spec(cross_validation.build_fit_spec(problem, recipe)) for recipe in recipes]
    task, *_ = shared_fits.create_shared_fit_tasks(problem, splits[0][0], [grid_point for _, grid_point in splits])
    for recipe, fold_result in zip(recipes, run_task_inline(task), strict=True):
        setup = prepare_training(problem, recipe, fold.train_indices)
        estimator = clone(setup.estimator).fit(setup.matrix, np.log(problem.y[fold.train_indices]))
        expected = np.exp(estimator.predict(setup.encoder.encode(problem.dataset.value.columns, fold.test_indices)))
        np.testing.assert_allclose(fold_result.response[:, 0], expected, rtol=1e-6)


@pytest.mark.parametrize(
    "recipe",
    [
        SMALL_FOREST.replace(log_target=True),
        *(Recipe("boosting", {"max_iter": 5, "loss": loss}) for loss in ("squared_error", "poisson")),
    ],
)
def test_fast_permutation_matches_the_estimator(problem, recipe):
    fold_result = fit_first_fold(problem, recipe)
    perturber = ColumnPerturber(fold_result.load_model(), problem.dataset.value.columns, fold_result.row_indices)
    permutations = np.random.default_rng(0).permutation(len(fold_result.row_indices))[None]
    actual = perturber.predict_permuted("x0", permutations)
    assert perturber._tree_predictor
    perturber._tree_predictor = None
    np.testing.assert_allclose(actual, perturber.predict_permuted("x0", permutations), rtol=1e-12)


def test_partial_dependence_and_word_effects_are_in_target_units(engine, write_table):
    rng = np.random.default_rng(0)
    x, words = rng.normal(size=300), rng.choice(["the", "of", "house", "near", "town", "with", "old"], (300, 8))
    words[::3, 0] = "flood"
    label = 1000 + 50 * x - 80 * (words[:, 0] == "flood")
    table = {"x": x, "note": [" ".join(row) for row in words], "label": label}
    result = run_step(engine, "importance", write_table(table)).result
    points = next(column for column in result.columns if column.name == "x").partial_dependence
    assert np.polyfit(*zip(*((point.value, point.mean) for point in points), strict=True), 1) == pytest.approx(
        [50, 973], rel=0.05
    )
    assert result.words[0].word == "flood" and -100 < result.words[0].prediction_delta < -50


@pytest.mark.parametrize("scale", [1, 1e-9])
def test_tree_nodes_describe_their_rows_in_target_units(engine, path, write_table, scale):
    scaled_path = write_table(pd.read_csv(path).eval(f"label = label * {scale}"))
    options = {"target": "label", "folds": 3, "depth": 2, "least_gain": 0.05}
    nodes = engine.run_step("tree", scaled_path, **options).result.nodes
    groups = engine.export_rows("tree", scaled_path, **options).groupby("rule").label
    leaves = [nodes[index] for index in get_leaf_indices(nodes)]
    expected = np.column_stack([groups.size(), groups.mean(), groups.std(ddof=0)])
    np.testing.assert_allclose([(leaf.row_count, leaf.value, leaf.impurity) for leaf in leaves], expected, rtol=1e-6)
    explained = (
        1 - sum(leaf.row_count * leaf.impurity**2 for leaf in leaves) / nodes[0].row_count / nodes[0].impurity ** 2
    )
    gains = [node.gain for node in nodes if node.gain is not None]
    assert sum(gains) == pytest.approx(explained) and min(gains) >= 0.05
    assert 0 < nodes[0].runner_ups[0].gain < nodes[0].gain
    assert (
        f"THEN label is {leaves[0].format_value(nodes[0])}\n"
        in engine.export_file("rules", "tree", scaled_path, **options).decode()
    )


def test_out_of_bag_rmse_matches_scikit_learn(problem):
    recipe, fold = SMALL_FOREST.replace(log_target=True), cross_validation.make_refit_fold(problem).value
    curve = compute_error_curve(problem.dataset.value, fold, cross_validation.build_fit_spec(problem, recipe), 0, None)
    setup = prepare_training(problem, recipe)
    forest = setup.estimator.set_params(oob_score=True).fit(setup.matrix, setup.y)
    expected = root_mean_squared_error(problem.y[fold.train_indices], np.exp(forest.oob_prediction_))
    assert curve[-1] == (30, pytest.approx(expected))


def test_recorded_boosting_loss_is_the_rmse_in_target_units(problem):
    setup = prepare_training(problem, Recipe("boosting", {"max_iter": 5, "early_stopping": True}))
    model, transform = setup.fit(), setup.target_transform
    y, y_train = transform.inverse_transform(setup.fit_params["y_val"]), transform.inverse_transform(setup.y)
    recorded = [loss for _, loss in boosting_losses.get_recorded_losses(setup.estimator, transform)]
    matrix = setup.fit_params["X_val"]
    assert recorded == pytest.approx(
        boosting_losses.compute_staged_losses(setup.estimator, transform, matrix, y, y_train)
    )
    assert recorded[-1] == pytest.approx(root_mean_squared_error(y, model.estimator.predict(matrix)))


def test_boosting_curve_of_a_log_target_is_in_target_units(engine, path):
    plain, logged = (
        run_step(engine, "boosting", path, rates=[0.1], patience=5, log_target=log_target)
        for log_target in (False, True)
    )
    assert logged.result.curves[0].stop_reason == "limit" and get_finding(logged, "beats-baseline")
    assert logged.result.curves[0].validation_loss == pytest.approx(plain.result.curves[0].validation_loss, rel=0.1)
