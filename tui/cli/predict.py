"""`tenfold predict MODEL FILE`: writes each input row followed by the model's predictions."""

import csv
import shutil
import sys
from pathlib import Path
from typing import Any

import click

from engine.client import EngineClient
from engine.launcher import create_temp_directory
from engine.schema.exceptions import UsageError
from engine.schema.output_file import OutputFile
from engine.schema.protocol import ExportCompleted, ExportFile, RunStep, StepRequest, StepResponse
from engine.schema.steps.predict import Params, Result
from engine.schema.study import PARSE_OPTIONS, STDIN_SOURCE, Study
from engine.system.temp_files import get_temp_root
from tui.cli import completion, output
from tui.cli.flags import FORCE_FLAG, JSON_FLAG, ParsedArguments, build_flags, normalize_source, open_pipe
from tui.cli.run import print_response
from tui.options import filter_option_values
from tui.render.sanitize import sanitize_text
from tui.views.steps.predict import State, build_view
lazy from tui.render.text import render_findings, render_titled_panel

_MODEL_ARGUMENT = click.Argument(["model_file"], metavar="MODEL.tenfold", shell_complete=completion.complete_files)
_FILE_ARGUMENT = click.Argument(["file"], required=False, shell_complete=completion.complete_tables)
_OUTPUT_FLAG = click.Option(["-o", "--output", "output_path"], metavar="OUT.csv", help="Output file (standard output)")
_SUPPORTED_OPTIONS = (
    "line",
    "value",
    "reasons",
    "shap",
    "flags",
    "coverage",
    "jobs",
    "cluster",
    "no_cache",
    *PARSE_OPTIONS,
)


@click.command(
    "predict",
    params=[
        _MODEL_ARGUMENT,
        _FILE_ARGUMENT,
        _OUTPUT_FLAG,
        FORCE_FLAG,
        JSON_FLAG,
        *(flag for flag in build_flags(Params) if flag.name in _SUPPORTED_OPTIONS),
    ],
)
def predict_rows(file: str | None, model_file: str, output_path: str | None, as_json: bool, **raw_options: Any) -> None:
    """Add a saved model's predictions to the rows of a file. With --line or --value, explain one row."""
    arguments = ParsedArguments.parse(raw_options, Params)
    params: dict[str, Any] = filter_option_values(Params, arguments.values) | {"model_file": model_file}
    explain_row = "line" in params or "value" in params
    if file is None and ("line" in params or not explain_row):
        raise UsageError("Pass the FILE to predict, or give one row with --value COL=VALUE for each column.")
    if output_path and "line" in params and "value" not in params:
        raise UsageError("--line explains one row on the screen. Omit -o, or write every row with --reasons.")
    if params.get("shap") and not output_path and (explain_row or as_json):
        raise UsageError("--shap adds columns to the CSV output. Pass -o OUT.csv, or omit --json, --line and --value.")
    study = Study(normalize_source(file or ""))
    destinations = arguments.build_output_files({"--output": output_path}, StepRequest("predict", study, params=params))
    with (
        create_temp_directory(get_temp_root()) as temp_directory,
        EngineClient(raw_options["jobs"], cache=False, cluster=raw_options["cluster"]) as client,
    ):
        client.start()
        study = (
            Study(_spool_if_piped(file, temp_directory.path))
            if file
            else _write_single_row_table(params["value"], temp_directory.path)
        )
        request = StepRequest(
            "predict", study.with_values(filter_option_values(Study, arguments.values)), params=params
        )
        if destinations or not (explain_row or as_json):
            destination = destinations.get("--output") or OutputFile(str(temp_directory.path / "predictions.csv"))
            _write_predictions(client, request, destination, to_stdout=not destinations)
        if as_json:
            print_response(output.wait_for_response(client.iter_replies(RunStep, request), "predict"), State(), as_json)
        elif explain_row and not output_path:
            _print_explanation(output.wait_for_response(client.iter_replies(RunStep, request), "predict"))


def _write_predictions(client: EngineClient, request: StepRequest, destination: OutputFile, to_stdout: bool) -> None:
    reply = output.wait_for_reply(client.iter_replies(ExportFile, request, "rows", destination))
    assert isinstance(reply, ExportCompleted)
    try:
        if to_stdout:
            _print_file(Path(destination.path))
    finally:  # Print the findings even if the consumer, such as `head`, closed the pipe.
        for finding in reply.findings:
            prefix = "warning: " if finding.level == "warning" else ""
            output.print_diagnostic(prefix + sanitize_text(finding.text))


def _print_explanation(response: StepResponse[Result]) -> None:
    """Print one row's explanation, omitting findings that describe the whole file."""
    panels, width = build_view(response, State()).panels, output.get_text_width()
    lines = [line for name in ("why", "model") for line in render_titled_panel(panels[name], width)]
    output.print_lines([*lines[1:], *render_findings(response.findings if response.result.file is None else [], width)])


def _write_single_row_table(cells: dict[str, str], temp_directory: Path) -> Study:
    """Write `cells` as a one-row CSV file and return its study, because every request requires a table."""
    with (path := temp_directory / "the typed row").open("w", newline="", errors="replace") as file:
        csv.writer(file, quoting=csv.QUOTE_ALL).writerows([cells, cells.values()])
    return Study(str(path), delimiter=",", header="yes")


def _spool_if_piped(file: str, temp_directory: Path) -> str:
    """Return a path for `file`. A pipe is copied into `temp_directory`, because it may not fit in memory."""
    if normalize_source(file) != STDIN_SOURCE:
        return file
    spool_path = temp_directory / "standard input"
    try:
        with spool_path.open("wb") as spool_file:
            shutil.copyfileobj(open_pipe(file), spool_file)
    except OSError as error:
        raise UsageError(
            f"Cannot spool the piped input to {temp_directory}: {error.strerror}. Pass a file path instead."
        ) from None
    return str(spool_path)


def _print_file(path: Path) -> None:
    with path.open("rb") as file:
        if sys.stdout.isatty():  # A terminal would interpret escape sequences in a cell.
            for line in file:
                print(sanitize_text(line.decode().rstrip("\n")))
            return
        try:
            shutil.copyfileobj(file, sys.stdout.buffer)
            sys.stdout.flush()
        except BrokenPipeError:
            raise
        except OSError as error:
            raise UsageError(f"The predictions could not be written: {error.strerror}.") from None
