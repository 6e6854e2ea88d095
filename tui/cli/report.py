"""`tenfold report FILE -o OUT`: runs the steps and writes a report."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from engine.schema.exceptions import UsageError
from tui.cli import output
from tui.cli.completion import StudyCommand
from tui.cli.flags import (
    FILE_ARGUMENT,
    FORCE_FLAG,
    ParsedArguments,
    build_flags,
    build_output_flag,
    build_step_flag,
    normalize_source,
)
from tui.render.sanitize import sanitize_text
from tui.report.step_selection import select_report_steps
lazy from tui.render.text import render_findings
lazy from tui.report.builder import build_report
lazy from tui.report.writer import validate_report_destination, write_report


@click.command(
    "report",
    cls=StudyCommand,
    params=[
        FILE_ARGUMENT,
        build_output_flag(["-o", "--output", "output_path"], "OUT.html|OUT.md|OUT.json", "Output file", required=True),
        build_step_flag("step_names", "Include only this step (repeatable)", multiple=True),
        click.Option(["--all-steps"], is_flag=True, help="Include every step that applies, not only the main ones"),
        FORCE_FLAG,
        *build_flags(),
    ],
)
def generate_report(
    file: str, output_path: str, step_names: tuple[str, ...], all_steps: bool, **raw_options: Any
) -> None:
    """Run the main steps and write a report. After Ctrl+C, it has the steps that finished."""
    if step_names and all_steps:
        raise UsageError("Give --step or --all-steps, not both.")
    arguments = ParsedArguments.parse(raw_options)
    study = arguments.build_study(normalize_source(file))
    request = arguments.build_requests(select_report_steps(study, step_names, all_steps=all_steps), study, {})[0]
    recipe, destination = request.recipe, arguments.build_output_files({"--output": output_path}, request)["--output"]
    with arguments.create_client(file) as client:
        client.start()
        validate_report_destination(destination, study)
        with _defer_interrupt() as cancel_event:
            with output.show_progress() as on_progress:
                report = build_report(
                    client,
                    study,
                    recipe,
                    step_names,
                    on_progress=on_progress,
                    cancel_event=cancel_event,
                    all_steps=all_steps,
                )
            write_report(report, destination, study)
            output.print_lines(
                render_findings(report.build_summary_findings(), output.get_text_width(), f"Wrote {output_path}")
            )


@contextmanager
def _defer_interrupt() -> Iterator[threading.Event]:
    """Yield an event that the first Ctrl+C sets, and raise `KeyboardInterrupt` on exit. A second one raises at once."""
    interrupt_event, previous_handler = threading.Event(), signal.getsignal(signal.SIGINT)

    def handle_interrupt(*_: object) -> None:
        signal.signal(signal.SIGINT, previous_handler)
        interrupt_event.set()

    if previous_handler != signal.SIG_IGN:
        signal.signal(signal.SIGINT, handle_interrupt)
    try:
        yield interrupt_event
    except UsageError as error:
        if not interrupt_event.is_set():
            raise
        output.print_diagnostic(f"tenfold: {sanitize_text(str(error))}")
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    if interrupt_event.is_set():
        raise KeyboardInterrupt
