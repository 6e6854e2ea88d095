"""`tenfold history FILE`: lists the runs that were scored on a file."""

from typing import Any

import click

from engine import run_history
from engine.schema.exceptions import UsageError
from engine.schema.findings import Finding
from engine.schema.protocol import RunStep, StepRequest
from engine.schema.sample_datasets import resolve_source_path
from engine.schema.steps.history import HistoryEntry, Result, ScoredRun
from engine.schema.study import STDIN_SOURCE
from tui.cli import output
from tui.cli.appearance import APPEARANCE_FLAGS
from tui.cli.command_builder import build_run_command
from tui.cli.flags import ENGINE_FLAGS, FILE_ARGUMENT, JSON_FLAG, ParsedArguments, normalize_source
from tui.views.run_changes import describe_changes
lazy from tui.render.text import render_findings, render_titled_panel
lazy from tui.views.steps.history import build_static_panel

_JSON_FORMAT_VERSION = 1
_REFERENCE_FLAG = click.Option(
    ["--reference", "reference_number"],
    type=int,
    metavar="N",
    help="Add paired differences from run N and from each run's predecessor; refits what is not cached",
)


@click.command("history", params=[FILE_ARGUMENT, JSON_FLAG, _REFERENCE_FLAG, *ENGINE_FLAGS, *APPEARANCE_FLAGS])
def list_runs(file: str, as_json: bool, reference_number: int | None, **raw_options: Any) -> None:
    """List every recipe and column set that was scored on a file."""
    if normalize_source(file) == STDIN_SOURCE:
        raise UsageError("Standard input has no history. Specify a file.")
    history = run_history.load_history(file)
    if not history.runs and not resolve_source_path(file).is_file():
        raise UsageError(f"There is no file {file}. Check the path, or try sample:churn.")
    result, findings = Result([HistoryEntry(run) for run in history.runs]), history.findings
    if reference_number is not None:
        result, findings = _compare_runs(history.runs, reference_number, ParsedArguments({}, raw_options))
    if as_json:
        previous_runs = [None, *(entry.run for entry in result.entries)]
        runs = list(map(_build_json_fields, result.entries, previous_runs, strict=False))
        output.print_json({"format": _JSON_FORMAT_VERSION, "step": "history", "runs": runs, "findings": findings})
        return
    width = output.get_text_width()
    output.print_lines([*render_titled_panel(build_static_panel(result), width), *render_findings(findings, width)][1:])


def _compare_runs(
    runs: list[ScoredRun], reference_number: int, arguments: ParsedArguments
) -> tuple[Result, list[Finding]]:
    reference = next((run for run in runs if run.number == reference_number), None)
    if reference is None:
        raise UsageError(f"There is no run {reference_number}. Omit --reference to list the runs.")
    params = {"reference": reference_number, "last": len(runs)}
    with arguments.create_client(None) as client:
        replies = client.iter_replies(RunStep, StepRequest("history", reference.study, reference.recipe, params))
        response = output.wait_for_response(replies, "history")
    findings = [finding for finding in response.findings if finding.code != "latest-change"]
    return response.result.replace(current_number=None), findings


def _build_json_fields(entry: HistoryEntry, previous_run: ScoredRun | None) -> dict[str, Any]:
    fields = {name: value for name, value in entry.run.to_dict().items() if name not in ("id", "study")}
    return fields | {
        "target": entry.run.study.target,
        "where": entry.run.study.row_filter,
        "change": describe_changes(entry.run, previous_run),
        "command": build_run_command(entry.run),
        "from_previous": entry.from_previous,
        "from_reference": entry.from_reference,
    }
