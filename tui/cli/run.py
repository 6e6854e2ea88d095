"""`tenfold run STEP FILE`: one command per step, generated from its `Params` and its view's `State`."""

import importlib
import threading
from collections.abc import Collection
from functools import partial
from typing import Any

import click

from engine.schema.base import FrozenStruct
from engine.schema.exceptions import UsageError
from engine.schema.problem_types import INAPPLICABLE_OPTIONS
from engine.schema.protocol import ExportFile, RunStep, StepResponse
from engine.schema.recipe import Recipe
from engine.schema.step_registry import STEPS, get_step
from engine.schema.steps.base import Step
from engine.schema.study import StudySummary
from tui.cli import output
from tui.cli.completion import StudyCommand
from tui.cli.flags import (
    FILE_ARGUMENT,
    FORCE_FLAG,
    JSON_FLAG,
    ParsedArguments,
    build_flags,
    build_output_flag,
    normalize_source,
)
from tui.options import filter_option_values
lazy from tui.render.text import render_response


class StepCommandGroup(click.Group):
    """A group with one subcommand per step, built on demand."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        """Return the step names in registry order."""
        return [step.name for step in STEPS]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        """Build the command of step `cmd_name` from its parameters, view state and exports."""
        step = get_step(cmd_name)
        export_flags = [
            build_output_flag(
                [f"--{export.name}", f"export_{export.name}"], f"OUT.{export.suffix}", f"Write {export.description}"
            )
            for export in step.exports
        ]
        flags = build_flags(step.spec.Params, step.import_module("tui.views.steps").State)
        applied_names = (*step.recipe_options, *step.spec.Params.get_external_names())
        for flag in flags:  # Parse these, so that the error can say why they are refused, but omit them from --help.
            if isinstance(flag, click.Option) and flag.name in Recipe.get_external_names():
                flag.hidden = flag.name not in applied_names
        parameters = [FILE_ARGUMENT, JSON_FLAG, *export_flags, FORCE_FLAG, *flags]
        return StudyCommand(step.name, callback=partial(_run_step, step), params=parameters, help=step.question)


def _run_step(step: Step, /, file: str, as_json: bool, **raw_options: Any) -> None:
    params_type, state_type = step.spec.Params, step.import_module("tui.views.steps").State
    arguments = ParsedArguments.parse(raw_options, params_type, state_type)
    study = arguments.build_study(normalize_source(file))
    (request,) = arguments.build_requests([step], study, filter_option_values(params_type, arguments.values))
    exports = arguments.build_output_files(
        {f"--{export.name}": raw_options[f"export_{export.name}"] for export in step.exports}, request
    )
    state_values = filter_option_values(state_type, arguments.values)
    with arguments.create_client(file) as client:
        if not as_json:  # Importing plotext takes as long as a cached response, so run the two concurrently.
            threading.Thread(target=importlib.import_module, args=["tui.render.plots"]).start()
        response = output.wait_for_response(client.iter_replies(RunStep, request), step.name)
        _validate_view_options(state_values, response.study)
        for flag, destination in exports.items():
            output.wait_for_reply(client.iter_replies(ExportFile, request, flag.removeprefix("--"), destination))
    print_response(response, state_type.from_dict(state_values), as_json)


def _validate_view_options(names: Collection[str], study: StudySummary) -> None:
    """Raise `UsageError` if one of the view options `names` does not apply to the task that the engine inferred."""
    for name in INAPPLICABLE_OPTIONS[study.task] if study.task else ():
        if name in names:
            raise UsageError(f"--{name.replace('_', '-')} does not apply to {study.task}. Remove it.", option=name)


def print_response(response: StepResponse[Any], state: FrozenStruct, as_json: bool) -> None:
    """Print `response` as JSON, or as text rendered with the view `state`."""
    output.print_warnings(response)
    if as_json:
        output.print_json(response)
        return
    output.print_lines(render_response(response, state, output.get_text_width()))


run = StepCommandGroup("run", help="Run one step on a file, and print its result as text or JSON.")
