"""`tenfold train FILE -o MODEL.tenfold`: trains and saves a model."""

import sys
from collections.abc import Iterable, Iterator
from typing import Any

import click
import msgspec

from engine.schema import formatting
from engine.schema.protocol import EngineMessage, ResponseMessage, RunStep
from engine.schema.step_registry import get_step
from engine.schema.steps.train import Params
from tui.cli import command_builder, output
from tui.cli.completion import StudyCommand
from tui.cli.flags import (
    FILE_ARGUMENT,
    FORCE_FLAG,
    JSON_FLAG,
    MemberOptions,
    ParsedArguments,
    build_flags,
    build_output_flag,
    normalize_source,
)
from tui.cli.run import print_response
from tui.options import filter_option_values
from tui.render.sanitize import sanitize_text
from tui.views.steps.train import State

_OUTPUT_FLAG = build_output_flag(
    ["-o", "--output", "output_path"], "MODEL.tenfold", "Save the model here", required=True
)
_SCRIPT_FLAG = build_output_flag(["--script", "script_path"], "OUT.py", "Also write a plain scikit-learn script")


@click.command(
    "train",
    cls=StudyCommand,
    params=[FILE_ARGUMENT, _OUTPUT_FLAG, _SCRIPT_FLAG, JSON_FLAG, FORCE_FLAG, *build_flags(Params, MemberOptions)],
)
def train_model(file: str, output_path: str, script_path: str | None, as_json: bool, **raw_options: Any) -> None:
    """Train and save a model. Without --model or --recipe, search for the best within --budget."""
    arguments = ParsedArguments.parse(raw_options, Params, MemberOptions)
    study = arguments.build_study(normalize_source(file))
    (request,) = arguments.build_requests([get_step("train")], study, filter_option_values(Params, arguments.values))
    destinations = arguments.build_output_files({"--output": output_path, "--script": script_path}, request)
    output_params = {flag.removeprefix("--"): output_file for flag, output_file in destinations.items()}
    request = request.replace(params=request.params | msgspec.to_builtins(output_params))
    with arguments.create_client(file) as client:
        response = output.wait_for_response(
            _log_stage_results(client.iter_replies(RunStep, request, is_interactive=True)), "train"
        )
    print_response(response, State(decisions_printed=sys.stdout.isatty() and sys.stderr.isatty()), as_json)
    sys.stdout.flush()
    repeat_arguments = command_builder.build_study_arguments(study, response.recipe)
    if improvement := response.result.improvement:
        repeat_arguments += command_builder.iter_flag_arguments(Params, {"scored_folds": improvement.fold_limit})
    repeat_command = command_builder.join_arguments(["tenfold", "train", *repeat_arguments, "-o", output_path])
    saved_message = f"Saved {formatting.format_list([output_file.path for output_file in destinations.values()])}."
    repeat_note = f" To repeat this recipe exactly: {repeat_command}" if improvement else ""
    output.print_diagnostic(sanitize_text(saved_message) + repeat_note)


def _log_stage_results(replies: Iterable[EngineMessage]) -> Iterator[EngineMessage]:
    """Pass `replies` through, printing the result of each completed search stage to stderr."""
    logged_count = 0
    for reply in replies:
        if isinstance(reply, ResponseMessage) and (improvement := reply.decode_response("train").result.improvement):
            completed = [
                stage_result for stage_result in improvement.stages if stage_result.status not in ("waiting", "running")
            ]
            for stage_result in completed[logged_count:]:
                score_text = formatting.format_score(stage_result.score, improvement.metric)
                line = f"{stage_result.stage:<10} {score_text}  {sanitize_text(stage_result.text)}"
                output.print_diagnostic(f"\r\x1b[K{line}" if sys.stderr.isatty() else line)
            logged_count = len(completed)
        yield reply
