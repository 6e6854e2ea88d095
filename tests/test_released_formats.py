"""Config, recipe and state files written by the released version still load without loss."""

import json
import shutil
import tomllib

import msgspec
import pytest

from engine.schema.step_registry import get_step
from tests.support.golden import GOLDEN_DIRECTORY, read_golden_json
from tui import history
from tui.config import load_config
from tui.recipe_file import dump_recipe, load_recipe

(CHOICES_PATH,) = GOLDEN_DIRECTORY.glob("state/choices-*.json")
SAVED_CHOICES = json.loads(CHOICES_PATH.read_text())
SAVED_PARAMS = SAVED_CHOICES["history"][-1]["params"]


@pytest.fixture
def released_home(tmp_path, monkeypatch):
    """Point TENFOLD_HOME at a copy of the golden config file and state directory."""
    shutil.copytree(GOLDEN_DIRECTORY / "state", tmp_path / "state")
    shutil.copy(GOLDEN_DIRECTORY / "config.toml", tmp_path)
    monkeypatch.setenv("TENFOLD_HOME", str(tmp_path))


def assert_encoding_contains(value, expected, path="$"):
    """Assert that `value` encodes to JSON with every key and value of `expected`. Additional keys are allowed."""
    actual = json.loads(msgspec.json.encode(value))
    if isinstance(expected, dict):
        assert expected.keys() <= actual.keys(), path
        for key, item in expected.items():
            assert_encoding_contains(actual[key], item, f"{path}.{key}")
    elif isinstance(expected, list):
        for index, (actual_item, item) in enumerate(zip(actual, expected, strict=True)):
            assert_encoding_contains(actual_item, item, f"{path}[{index}]")
    else:
        assert actual == expected, path


def test_config_file_loads(released_home):
    assert_encoding_contains(load_config(), tomllib.loads((GOLDEN_DIRECTORY / "config.toml").read_text()))


def test_recipe_file_round_trips():
    path = GOLDEN_DIRECTORY / "recipe.toml"
    recipe = load_recipe(str(path))
    assert_encoding_contains(recipe, read_golden_json("recipe.json"))
    assert tomllib.loads(dump_recipe(recipe).decode()) == tomllib.loads(path.read_text())


def test_saved_choices_load(released_home):
    assert_encoding_contains(history.load_session("sample:churn"), SAVED_CHOICES)


@pytest.mark.parametrize("step_name", SAVED_PARAMS)
def test_saved_step_parameters_load(step_name):
    expected = SAVED_PARAMS[step_name]
    assert_encoding_contains(msgspec.convert(expected, get_step(step_name).spec.Params), expected)


def test_only_a_new_recipe_counts_as_a_new_holdout_evaluation(run_command, isolated_home):
    def run_and_count_evaluations(*arguments):
        return json.loads(run_command(*arguments).out)["result"]["looks"]

    shutil.copytree(GOLDEN_DIRECTORY / "state", isolated_home / "state")
    commands = read_golden_json("holdout_commands.json")
    for arguments in commands:
        assert run_and_count_evaluations(*arguments) == len(commands), arguments
    assert run_and_count_evaluations(*commands[0], "--param", "C=0.5") == len(commands) + 1
