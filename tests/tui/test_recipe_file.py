import pytest

from engine.schema.exceptions import UsageError
from engine.schema.recipe import Recipe
from engine.schema.study import Study
from tui import history
from tui.cli.flags import ParsedArguments
from tui.recipe_file import dump_recipe, load_recipe

FOREST_RECIPE = Recipe(
    "forest",
    {"max_depth": None, "max_features": 1.0, "n_estimators": 1, "class_weight": {"yes": 2}},
    ['größe "cm"', "a.b"],
    "smote",
    ratio=0.5,
    weighted=True,
    calibration="isotonic",
    threshold=0.31,
)
VOTING_RECIPE = Recipe(
    "weighted-vote", {"weights": [0.25, 0.75]}, members=[Recipe("tree", {"max_depth": None}), Recipe("knn")]
)


@pytest.fixture
def write_recipe_file(tmp_path):
    def write_content(content):
        (tmp_path / "recipe.toml").write_bytes(content)
        return str(tmp_path / "recipe.toml")

    return write_content


@pytest.mark.parametrize("recipe", [FOREST_RECIPE, VOTING_RECIPE, Recipe()])
def test_recipe_round_trips_through_file_and_history(write_recipe_file, recipe):
    path = write_recipe_file(dump_recipe(recipe))
    history.save_session("roc", [history.SessionState("adopted", Study(path), recipe)])
    # Compare reprs: max_features=1.0 (a fraction) differs from max_features=1 (a count).
    assert repr(sorted(load_recipe(path).params.items())) == repr(sorted(recipe.params.items()))
    assert load_recipe(path) == history.load_session(path).history[-1].recipe == recipe


def test_flags_override_recipe_file(write_recipe_file):
    click_params = {"recipe": write_recipe_file(dump_recipe(FOREST_RECIPE))}
    overridden = ParsedArguments({"param": {"max_depth": 3}, "threshold": 0.6}, click_params).build_recipe()
    assert overridden == FOREST_RECIPE.replace(params=FOREST_RECIPE.params | {"max_depth": 3}, threshold=0.6)
    assert ParsedArguments({"model": "tree"}, click_params).build_recipe() == FOREST_RECIPE.replace(
        model="tree", params={}, threshold=None
    )


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (b'modle = "tree"', "modle"),
        (b"ratio = 3", "ratio"),
        (b"model: tree", "not a recipe"),
        (b"format = 2", "newer"),
        (b'format = "1"', "Expected `int`"),
        (b"", "is empty"),
    ],
)
def test_invalid_recipe_file_raises_usage_error(write_recipe_file, content, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        load_recipe(write_recipe_file(content))
