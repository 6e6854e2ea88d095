import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.model_selection import ParameterGrid
from sklearn.neighbors import KNeighborsClassifier
from threadpoolctl import threadpool_limits

from engine.model_selection import shared_fits
from engine.schema.recipe import Recipe
from engine.training import cross_validation
from tests.support import tables
from tests.support.problems import load_problem, prepare_training, run_task_inline

KNN_GRID = {"n_neighbors": [1, 3, 4, 15], "weights": ["uniform", "distance"]}
TABLES = {
    "mixed": lambda: tables.make_mixed_table(200, missing_fraction=0.05),
    "three classes": lambda: tables.make_mixed_table(200, class_count=3, categorical_count=5),
    "few categories": lambda: tables.make_mixed_table(200, categorical_count=3).filter(regex="c.|label"),
    "many categories": lambda: tables.make_mixed_table(200, categorical_count=7).filter(regex="c.|label"),
}


@pytest.fixture(autouse=True, scope="module")
def limit_to_one_thread():
    """Use one thread, as workers do. When other tests share the cores, OpenMP threads busy-wait for seconds."""
    with threadpool_limits(1):
        yield


def run_shared_fit(problem, recipes):
    split_specs = [shared_fits.split_fit_spec(cross_validation.build_fit_spec(problem, recipe)) for recipe in recipes]
    assert all(shared_fit == split_specs[0][0] and grid_point for shared_fit, grid_point in split_specs)
    grid_points = [grid_point for _, grid_point in split_specs]
    return run_task_inline(shared_fits.create_shared_fit_tasks(problem, split_specs[0][0], grid_points)[0])


def assert_matches_separate_fits(problem, model, grid, estimator_class):
    recipes = [Recipe(model, point) for point in ParameterGrid(grid)]
    fold = problem.folds[0].value
    prepared = prepare_training(problem, recipes[0], fold.train_indices)
    validation_matrix = prepared.encoder.encode(problem.dataset.value.columns, fold.test_indices)
    for recipe, fold_result in zip(recipes, run_shared_fit(problem, recipes), strict=True):
        expected = estimator_class(**recipe.params).fit(prepared.matrix, prepared.y).predict_proba(validation_matrix)
        np.testing.assert_allclose(fold_result.response, expected, atol=1e-7, err_msg=str(recipe.params))


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_shared_knn_fit_matches_every_k_and_weighting(write_table, table, metric):
    problem = load_problem(write_table(TABLES[table]()))
    assert_matches_separate_fits(problem, "knn", KNN_GRID | {"metric": [metric]}, KNeighborsClassifier)


@pytest.mark.parametrize(
    ("model", "estimator_class"), [("forest", RandomForestClassifier), ("extra-trees", ExtraTreesClassifier)]
)
def test_shared_forest_fit_matches_every_tree_count(write_table, model, estimator_class):
    grid = {"n_estimators": [1, 4, 9], "min_samples_leaf": [3], "random_state": [0]}
    assert_matches_separate_fits(load_problem(write_table(TABLES["three classes"]())), model, grid, estimator_class)


@pytest.mark.parametrize("table", ["mixed", "three classes"])
def test_shared_boosting_fit_matches_every_round_count(write_table, table):
    grid = {"max_iter": [1, 3, 8], "min_samples_leaf": [10], "l2_regularization": [0.5], "max_leaf_nodes": [8]}
    assert_matches_separate_fits(
        load_problem(write_table(TABLES[table]())), "boosting", grid, HistGradientBoostingClassifier
    )


@pytest.mark.parametrize(
    ("model", "size_parameter"),
    [("knn", "n_neighbors"), ("forest", "n_estimators"), ("boosting", "max_iter"), ("lightgbm", "n_estimators")],
)
@pytest.mark.parametrize(
    "recipe_options", [{"resampling": "smote"}, {"weighted": True}, {"column": ["x0", "c0"]}], ids=str
)
def test_shared_fit_preserves_other_recipe_settings(write_table, model, size_parameter, recipe_options):
    if model == "knn" and "weighted" in recipe_options:
        recipe_options = {"resampling": "oversample"}  # k-NN takes no weights.
    problem = load_problem(write_table(TABLES["mixed"]()))
    recipes = [Recipe(model, {size_parameter: count}).with_values(recipe_options) for count in (2, 5)]
    for recipe, fold_result in zip(recipes, run_shared_fit(problem, recipes), strict=True):
        expected = run_task_inline(cross_validation.build_fold_tasks(problem, recipe)[0])
        np.testing.assert_allclose(fold_result.response, expected.response, atol=1e-7)


def test_n_neighbors_above_row_count_uses_all_rows(write_table):
    problem = load_problem(write_table(tables.make_mixed_table(30)))
    small_k, large_k = run_shared_fit(problem, [Recipe("knn", {"n_neighbors": k}) for k in (3, 500)])
    assert np.ptp(large_k.response[:, 0]) < 1e-12 < np.ptp(small_k.response[:, 0])


@pytest.mark.parametrize(
    "recipe",
    [
        Recipe("forest", calibration="sigmoid"),
        Recipe("forest", {"n_estimators": 0}),
        Recipe("knn", {"weights": "heavy"}),
        Recipe("boosting", {"early_stopping": True}),
        Recipe("logistic"),
    ],
    ids=Recipe.describe,
)
def test_fit_is_not_shared_when_results_would_differ(write_table, recipe):
    problem = load_problem(write_table(tables.make_mixed_table(60)))
    _, grid_point = shared_fits.split_fit_spec(cross_validation.build_fit_spec(problem, recipe))
    assert grid_point == {}
