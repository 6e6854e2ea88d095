import shlex
import subprocess
from typing import Annotated

import msgspec
import pytest

from engine.schema import base
from engine.schema.exceptions import UsageError
from engine.schema.protocol import StepRequest
from engine.schema.recipe import Recipe
from engine.schema.steps.learning import Params
from engine.schema.study import Study
from tui.cli.command_builder import build_command, iter_flag_arguments, join_arguments
from tui.cli.flags import ParsedArguments
from tui.cli.run import run
from tui.options import filter_option_values, get_options


def find_option(struct_type, name):
    return next(option for option in get_options(struct_type) if option.name == name)


@pytest.mark.parametrize(
    ("struct_type", "name", "arguments", "expected"),
    [
        (Study, "holdout", ["20%"], 0.2),
        (Study, "ignore", ["a,b", "c"], ["a,b", "c"]),
        (Study, "gap", ["-99,9", "?"], ("-99,9", "?")),
        (Study, "kind", ["a=b=text"], {"a=b": "text"}),
        (Params, "sizes", ["0.1,0.5", "1"], (0.1, 0.5, 1)),
        (
            Recipe,
            "param",
            ["C=1e-2", "depth=none", "p=true", "s=lbfgs"],
            {"C": 0.01, "depth": None, "p": True, "s": "lbfgs"},
        ),
    ],
)
def test_option_parses_arguments(struct_type, name, arguments, expected):
    assert find_option(struct_type, name).parse(arguments) == expected


@pytest.mark.parametrize(
    ("struct_type", "name", "argument", "expected_message"),
    [
        (Study, "folds", "1", "whole number >= 2"),
        (Study, "metric", "acuracy", "Did you mean 'accuracy'"),
        (Study, "holdout", "nan", "takes a number"),
        (Study, "kind", "age", "COL=TYPE"),
        (Recipe, "k", "0", ">= 1"),
    ],
)
def test_invalid_option_value_raises_usage_error(struct_type, name, argument, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        find_option(struct_type, name).parse([argument])


@pytest.mark.parametrize(
    "recipe",
    [
        Recipe(
            "tree", {"max_depth": None, "criterion": "gini", "odd": "5"}, ["-a", "b c"], weighted=True, threshold=0.3
        ),
        Recipe("soft-vote", members=[Recipe("knn"), Recipe("tree", {"max_depth": 3})]),
    ],
)
def test_copied_command_round_trips_request(recipe):
    study = Study(
        "my table.csv", target="$x$", ignored_columns=['"; import os', "=1+1"], column_types={"[/]": "text"}, seed=3
    )
    request = StepRequest("learning", study, recipe, {"sizes": (0.5, 1.0)})
    _, _, step, *arguments = shlex.split(build_command(request))
    click_params = run.get_command(None, step).make_context(step, arguments).params
    cli_options = ParsedArguments.parse(click_params, Params)
    assert (
        StepRequest(
            step,
            cli_options.build_study(click_params["file"]),
            cli_options.build_recipe(),
            filter_option_values(Params, cli_options.values),
        )
        == request
    )


def test_shell_quoting_round_trips_special_characters():
    arguments = ["$(true)", "it's", "a\x1b[2J\n\\'b", "\u202e漢"]
    command = join_arguments(["printf", "%s\\0", *arguments])
    assert command.isprintable()
    assert subprocess.check_output(["bash", "-c", command]).decode().split("\0")[:-1] == arguments


def test_usage_error_has_suggested_option(engine):
    with pytest.raises(UsageError) as raised:
        engine.run_step("metrics", "sample:customers")
    assert raised.value.option == "target"


def test_flags_and_option_dicts_use_external_names():
    class RenamedParams(base.FrozenStruct, frozen=True):
        tree_count: Annotated[int, base.declare_option("Number of trees")] = msgspec.field(default=100, name="trees")

    params = RenamedParams.from_dict(ParsedArguments.parse({"trees": ("5",)}, RenamedParams).values)
    assert params == RenamedParams(tree_count=5) == RenamedParams().with_values({"trees": 5})
    assert list(iter_flag_arguments(RenamedParams, params.to_dict())) == ["--trees", "5"]
