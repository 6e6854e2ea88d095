import pytest

from engine.model_selection import search_space
from engine.models.registry import FAMILIES
from engine.models.search_parameters import apply_hyperparameters
from engine.schema.ensemble_methods import ENSEMBLE_METHODS
from engine.schema.exceptions import UsageError
from engine.schema.recipe import Recipe
from tests.support import tables
from tests.support.problems import load_problem


@pytest.fixture
def build_space(write_table):
    problem = load_problem(write_table(tables.make_mixed_table(60)))
    return lambda recipe, *grid: search_space.build_search_space(None, problem, recipe, *grid)


@pytest.mark.parametrize("model", FAMILIES | ENSEMBLE_METHODS)
def test_every_model_has_valid_default_space(write_table, model):
    is_regressor = model in FAMILIES and "classification" not in FAMILIES[model].estimators
    problem = load_problem(write_table((tables.make_regression_table if is_regressor else tables.make_mixed_table)(60)))
    default_space = search_space.build_search_space(None, problem, Recipe(model))
    assert search_space.count_candidates(default_space) > 1
    assert search_space.build_search_space(None, problem, Recipe(model), default_space) == default_space


def test_ranges_are_expanded_and_deduplicated(build_space):
    grid = {"C": ["0.001..1000", 1.0], "max_iter": ["100..400"]}
    assert build_space(Recipe("logistic"), grid) == {
        "C": [0.001, 0.01, 0.1, 1.0, 10.0, 100.0, 1000.0],
        "max_iter": [100, 150, 200, 250, 300, 350, 400],
    }


@pytest.mark.parametrize(
    ("grid", "reason"),
    [
        ({"max_dept": [1]}, "Did you mean 'max_depth'"),
        ({"n_neighbors": [1]}, "parameter of knn, not of tree"),
        ({"max_depth": []}, "no values"),
        ({"max_depth": ["1.2.3..4"]}, "not a range"),
    ],
)
def test_invalid_grid_raises_usage_error(build_space, grid, reason):
    with pytest.raises(UsageError, match=reason):
        build_space(Recipe("tree"), grid)


def test_oversized_grid_is_rejected_but_can_be_sampled():
    oversized_space = {name: list(range(1000)) for name in "abcdefgh"}
    with pytest.raises(UsageError, match="limit is 10,000"):
        search_space.generate_candidates(oversized_space, None, 0)
    sampled = search_space.generate_candidates(oversized_space, 50, 0)
    assert len({tuple(point.values()) for point in sampled}) == 50
    assert (
        sampled
        == search_space.generate_candidates(oversized_space, 50, 0)
        != search_space.generate_candidates(oversized_space, 50, 1)
    )


@pytest.mark.parametrize(
    ("values", "best", "expected"),
    [
        ([1, 3, 15], 15, [75, 375]),
        ([1, 3, 15], 3, []),
        ([1, 3, 15], 1, []),
        ([0.1, 1.0, 10.0], 0.1, [0.01, 0.001]),
        ([0.3, 0.6], 0.6, [1.0]),
        ([2, 4, None], 4, []),
    ],
)
def test_values_are_extrapolated_past_grid_boundary(values, best, expected):
    assert search_space.extrapolate_values(values, best) == expected


def test_search_parameters_apply_to_ensemble_members():
    recipe = Recipe("soft-vote", members=[Recipe("knn", {"p": 1}), Recipe("tree"), Recipe("knn")], threshold=0.3)
    point = {"knn2__n_neighbors": 9, "tree__max_depth": 2}
    members = [Recipe("knn", {"p": 1}), Recipe("tree", {"max_depth": 2}), Recipe("knn", {"n_neighbors": 9})]
    assert apply_hyperparameters(recipe, point, point) == recipe.replace(members=members)
