"""Selection of a report's steps, and its generation in a background thread."""

import threading

from engine.schema import formatting
from engine.schema.exceptions import InternalError, UsageError
from engine.schema.output_file import OutputFile
from engine.schema.protocol import Progress
from engine.system.crash_log import log_crash
from tui.actions.export import prompt_output_file
from tui.history import list_change_labels
from tui.protocols import StepController
from tui.report.step_selection import filter_default_steps, list_all_steps, list_unsupervised_steps
from tui.views.blocks import Span
from tui.widgets.checklist_dialog import ChecklistDialog
from tui.widgets.dialogs import MenuItems
lazy from tui.report.builder import build_report
lazy from tui.report.writer import validate_report_destination, write_report


def prompt_report(screen: StepController) -> None:
    """Prompt for the steps and the path, and write the report.

    From an Explore step only the Explore steps are offered, so that only the final test evaluates the holdout.
    """
    session, scope = screen.session, "supervised" if screen.step.is_supervised else "unsupervised"
    if session.report_cancel_event:
        screen.show_message("A report is being written. Press x to stop it.", "warning")
        return
    main_steps = list_all_steps(session.study) if screen.step.is_supervised else list_unsupervised_steps()
    main_steps = [step for step in main_steps if step.applies_to(session.task)]
    steps = [*main_steps, *(step for step in list_unsupervised_steps() if step not in main_steps)]
    items: MenuItems[str] = [(step.name, [step.title, Span(step.question, "muted")]) for step in steps]
    default_names = [step.name for step in filter_default_steps(main_steps)]

    def submit_steps(step_names: list[str]) -> None:
        if step_names != checked_names:
            report_steps = session.state.report_steps | {scope: step_names}
            session.push_state(session.state.replace(label="chose the report's steps", report_steps=report_steps))
        _prompt_report_path(screen, step_names)

    checked_names = session.state.report_steps.get(scope, default_names)
    screen.app.push_screen(ChecklistDialog("Steps of the report", items, checked_names, default_names, submit_steps))


def _prompt_report_path(screen: StepController, step_names: list[str]) -> None:
    app, session, cancel_event = screen.tenfold_app, screen.session, threading.Event()
    state, decision_labels = session.state, list_change_labels(session.history)

    def show_progress(progress: Progress) -> None:
        steps_text = f"{progress.completed_count} of {formatting.format_count(progress.total_count, 'step')}"
        app.call_later(app.show_message, f"Writing the report: {steps_text} done. Press x to stop there.", "accent")

    def build_and_write_report(output_file: OutputFile) -> Span:
        try:
            report = build_report(
                app.client,
                state.study,
                state.recipe,
                step_names,
                state.params,
                decision_labels,
                show_progress,
                cancel_event,
            )
            write_report(report, output_file, state.study)
        except Exception as error:
            return Span(str(error) if isinstance(error, UsageError | InternalError) else log_crash(error), "bad")
        if report.cancellation_finding:
            return Span(f"Wrote {output_file.path}. {report.cancellation_finding.text}", "warning")
        return Span(f"Wrote {output_file.path}.", "good")

    def run_report_thread(output_file: OutputFile) -> None:
        message = build_and_write_report(output_file)
        session.report_cancel_event = None
        app.call_later(app.show_message, message.text, message.color)

    def start_report_thread(output_file: OutputFile) -> None:
        validate_report_destination(output_file, state.study)
        session.report_cancel_event = cancel_event
        threading.Thread(target=run_report_thread, args=(output_file,), daemon=True).start()

    prompt_output_file(screen, screen.get_displayed_request(), "report.html", start_report_thread)
