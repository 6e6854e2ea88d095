"""Builds the command line that reproduces a request."""

import os
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from engine.schema.applied_options import drop_unapplied_options
from engine.schema.base import FrozenStruct
from engine.schema.protocol import StepRequest
from engine.schema.recipe import Recipe
from engine.schema.sample_datasets import make_default_study
from engine.schema.step_registry import get_step
from engine.schema.steps.history import ScoredRun
from engine.schema.study import Study
from tui.options import get_options
from tui.render.sanitize import UNPRINTABLE_PATTERN


def build_command(request: StepRequest, state: FrozenStruct | None = None) -> str:
    """Return the `tenfold run` command for `request`, including the view options in `state`."""
    request = request.normalize()
    recipe = drop_unapplied_options([request])
    arguments = ["tenfold", "run", request.step, *build_study_arguments(request.study, recipe)]
    arguments += iter_flag_arguments(get_step(request.step).spec.Params, request.params)
    if state is not None:
        state_items = state.to_dict().items()
        reserved_names = {*request.params, *Recipe.get_external_names()}
        arguments += iter_flag_arguments(
            type(state), {name: value for name, value in state_items if name not in reserved_names}
        )
    return join_arguments(arguments)


def build_run_command(run: ScoredRun) -> str:
    """Return the command that repeats the cross-validation of `run`. It does not evaluate the holdout."""
    return build_command(StepRequest("metrics", run.study, run.recipe))


def build_study_arguments(study: Study, recipe: Recipe) -> list[str]:
    """Return the FILE argument followed by the flags for `study` and `recipe`."""
    source = f"./{study.source}" if study.source.startswith("-") and study.source != "-" else study.source
    defaults = make_default_study(study.source).to_dict()
    overrides = {name: value for name, value in study.to_dict().items() if value != defaults[name]}
    if recipe.members:  # Flags cannot express nested recipes.
        return [source, *iter_flag_arguments(Study, overrides), "--recipe", msgspec.json.encode(recipe).decode()]
    return [source, *iter_flag_arguments(Study, overrides), *iter_flag_arguments(Recipe, recipe.to_dict())]


def iter_flag_arguments(struct_type: type[msgspec.Struct], values: Mapping[str, Any]) -> Iterator[str]:
    """Yield the arguments for the options of `struct_type` whose `values` differ from the defaults."""
    for option in get_options(struct_type):
        value = values.get(option.name, option.default)
        if option.format_value(value) == option.format_value(option.default):
            continue
        if option.is_boolean:
            yield option.flag if value else f"--no-{option.flag[2:]}"
            continue
        for text in option.format_value(value):
            yield from [f"{option.flag}={text}"] if text.startswith("-") else [option.flag, text]


def join_arguments(arguments: list[str]) -> str:
    """Join `arguments` into a shell-quoted command line."""
    return " ".join(map(_quote_argument, arguments))


def _quote_argument(argument: str) -> str:
    """Quote `argument` for the shell, using ANSI-C quoting if it contains unprintable characters."""
    if not UNPRINTABLE_PATTERN.search(argument):
        return shlex.quote(argument)
    escaped = argument.replace("\\", "\\\\").replace("'", "\\'")
    return (
        "$'"
        + UNPRINTABLE_PATTERN.sub(lambda match: "".join(f"\\{byte:03o}" for byte in os.fsencode(match[0])), escaped)
        + "'"
    )
