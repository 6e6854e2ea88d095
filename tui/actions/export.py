"""Export actions: write a file, or show the command that reproduces the screen."""

import re
from collections.abc import Callable
from pathlib import Path

import msgspec

from engine.schema.exceptions import UsageError
from engine.schema.output_file import OutputFile
from engine.schema.protocol import EngineMessage, ExportCompleted, ExportFile, JobFailed, RowQuery, StepRequest
from tui.cli.command_builder import build_command
from tui.protocols import ScreenController, StepController
from tui.recipe_file import dump_recipe
from tui.render.text import format_lines, render_response
from tui.views.blocks import Panel, Paragraph, Span
from tui.widgets.dialogs import MenuItems, PagerDialog, SelectDialog
from tui.widgets.path_dialog import PathDialog

_TEXT_WIDTH = 100


def select_export(screen: StepController) -> None:
    """Open the list of available exports, then prompt for the output path."""
    request, response, step = screen.get_displayed_request(), screen.response, screen.step
    if response is None:
        return
    local_exports: dict[str, tuple[str, str, Callable[[], bytes]]] = {
        "text": (
            "txt",
            "this screen",
            lambda: format_lines(render_response(response, screen.state, _TEXT_WIDTH), False).encode(),
        ),
        "json": ("json", "this result", lambda: msgspec.json.encode(response)),
        "recipe": ("toml", "the current recipe, which commands can load", lambda: dump_recipe(screen.session.recipe)),
    }
    exports = {export.name: (export.suffix, export.description) for export in step.exports} | {
        export_name: (suffix, description) for export_name, (suffix, description, _) in local_exports.items()
    }

    def start_export(export_name: str) -> None:
        def write_export(output_file: OutputFile) -> None:
            if export_name not in local_exports:
                request_export(screen, request, export_name, output_file)
                return
            output_file.write([local_exports[export_name][2]()], request.study)
            screen.show_message(f"Wrote {output_file.path}.")

        suffix = exports[export_name][0]
        first_with_suffix = next(other for other in exports if exports[other][0] == suffix)
        prompt_output_file(
            screen,
            request,
            f"{step.name if export_name == first_with_suffix != 'recipe' else export_name}.{suffix}",
            write_export,
        )

    items: MenuItems[str] = [
        (export_name, [export_name, Span(f"{description} (.{suffix})", "muted")])
        for export_name, (suffix, description) in exports.items()
    ]
    screen.app.push_screen(SelectDialog("Export", items, start_export))


def prompt_output_file(
    screen: ScreenController, request: StepRequest, name_suffix: str, on_confirm: Callable[[OutputFile], None]
) -> None:
    """Prompt for an output path, by default the table's name plus `name_suffix`, and confirm before overwriting."""

    def overwrite_file(output_file: OutputFile | None) -> None:
        try:
            if output_file:
                on_confirm(output_file)
        except UsageError as error:
            screen.show_message(str(error), "bad")

    def submit_path(text: str) -> None:
        output_file = OutputFile(str(Path(text.strip()).expanduser()), force=True)
        output_file.validate(request.study, *request.list_input_paths())
        if not Path(output_file.path).exists():
            on_confirm(output_file.replace(force=False))
            return
        items = [(None, ["No, keep it"]), (output_file, ["Yes, overwrite it"])]
        screen.app.push_screen(SelectDialog(f"{output_file.path} exists. Overwrite it?", items, overwrite_file))

    stem = re.sub(r"[^\w.]+", "-", Path(request.study.source.removeprefix("sample:")).stem).strip("-") or "table"
    screen.app.push_screen(
        PathDialog("Write to", f"Paths are relative to {Path.cwd()}", f"{stem}-{name_suffix}", submit_path)
    )


def request_export(
    screen: ScreenController,
    request: StepRequest,
    export_name: str,
    output_file: OutputFile,
    row_selector: list[int] | None = None,
    query: RowQuery | None = None,
) -> None:
    """Request that the engine write the step's export `export_name` to `output_file`."""
    app = screen.tenfold_app

    def report_success(path: str) -> None:
        if export_name == "save" and app.session:
            app.session.saved_model_path = path
        app.show_message(f"Saved {path}. The predict step will use it." if export_name == "save" else f"Wrote {path}.")

    def handle_reply(reply: EngineMessage) -> None:
        if isinstance(reply, ExportCompleted):
            app.call_later(report_success, reply.path)
        elif isinstance(reply, JobFailed):
            app.call_later(app.show_message, reply.message, "bad")

    screen.show_message(f"Writing {output_file.path}…", "accent")
    app.client.submit(
        handle_reply, ExportFile, request, export_name, output_file, row_selector or [], query or RowQuery()
    )


def show_command(screen: StepController) -> None:
    """Show and copy the command line that reproduces `screen`."""
    request = screen.get_displayed_request()
    if screen.step.models:  # Which recipe fields apply depends on the model, so resolve the default.
        request = request.replace(recipe=request.recipe.replace(model=screen.session.recipe.model))
    copy_command(screen, build_command(request, screen.state))


def copy_command(screen: ScreenController, command: str) -> None:
    """Copy `command` to the clipboard, and show it."""
    screen.app.copy_to_clipboard(command)
    note = Paragraph("Copied to the clipboard, if the terminal supports OSC 52.", "muted")
    screen.app.push_screen(PagerDialog(Panel("Equivalent command", [Paragraph(command, bold=True), note])))
