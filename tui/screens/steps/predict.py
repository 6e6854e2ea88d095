"""The screen of the `predict` step."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from engine.schema import formatting
from engine.schema.category_order import sort_for_display
from engine.schema.exceptions import UsageError
from engine.schema.findings import SuggestedFix
from engine.schema.sample_datasets import resolve_source_path
from engine.schema.steps.predict import Result
from tui import bindings
from tui.screens.step_screen import StepScreen
from tui.views.blocks import Panel, Paragraph, Span, View, clamp_index
from tui.views.steps.predict import State, get_selected_index
from tui.widgets.dialogs import InputDialog, MenuItems, SelectDialog
from tui.widgets.layout import Layout, hsplit, vsplit
from tui.widgets.path_dialog import PathDialog


class Screen(StepScreen[Result, State]):
    """Applies a saved model to a file or an edited row, and explains each prediction."""

    HELP = """Applies a saved model to the rows of a file, or to one row that you enter. Columns are matched by name
    and parsed as in training. 100 rows are listed at a time, and g goes to any other line. Press e to export every
    row with its prediction.

    A feature's contribution is its SHAP value: how much it moves the predicted probability, in percentage points, or a
    regressor's prediction, in the target's units. The typical value is the training median or mode. A SHAP value
    describes the model, not a causal effect. A decision tree also shows the row's decision path: the
    conditions that lead to its leaf.

    A regressor gives each row a prediction interval, which should contain the actual value in 90% of rows like the
    training rows (the coverage option). If the file has the target, the scores include the observed coverage.

    PSI is the population stability index of a feature against the training rows: under 0.1 is stable, and over 0.2 is
    drift. A ! marks a row with an unseen category or a value far out of range."""
    NARROW_PAGES = (
        hsplit("rows", vsplit("path", "why"), weights=(3, 5)),
        "drift",
        vsplit("model", hsplit("scores", "matrix")),
        "distribution",
    )
    WIDE_PAGES = (
        hsplit(vsplit("rows", "model"), vsplit("path", "why", "drift"), weights=(2, 3)),
        vsplit(hsplit("scores", "matrix", "distribution"), "drift"),
    )
    BINDINGS = [
        *bindings.create_vertical_bindings("row", "Move through the rows"),
        bindings.create_binding("enter", "edit_cell", "edit", "Edit a cell of this row and predict again"),
        bindings.create_binding("escape", "discard_edits", "back", "Discard the edited row and return to the file"),
        bindings.create_binding("n", "select_input_file", "input file", "Select the file to predict"),
        bindings.create_binding("e", "export", "export", "Write every row with its prediction"),
        bindings.create_binding("m", "select_model_file", "model", "Select the saved model"),
        bindings.create_binding("g", "go_to_line", "line", "Explain the row on any line of the file"),
    ]

    def ensure_started(self) -> None:
        """Select the model file that was just saved, if any, and start the step once a model file is set."""
        if saved_model_path := self.session.saved_model_path:
            self.session.saved_model_path = None
            self.session.runs.pop(self.step.name, None)
            fix = SuggestedFix(f"model {saved_model_path}", params={"model_file": saved_model_path, "value": {}})
            self.session.push_state(self.session.state.apply_fix(fix, self.step.name))
        if self.params.model_file:
            super().ensure_started()

    def get_pages(self, is_wide: bool) -> Sequence[Layout]:
        if not self.response or len(self.response.result.outcomes) <= (4 if is_wide else 3):
            return super().get_pages(is_wide)
        # A confusion matrix with many classes needs the full width.
        return (
            [self.WIDE_PAGES[0], vsplit("matrix", "scores")]
            if is_wide
            else [*self.NARROW_PAGES[:2], vsplit("model", "scores"), "matrix"]
        )

    def build_placeholder_view(self) -> View:
        if self.params.model_file:
            return super().build_placeholder_view()
        hint = Paragraph(
            "To save one, open the final test and press s, or run: tenfold train FILE -o MODEL.tenfold", "muted"
        )
        return View(
            {"": Panel("No model yet", [Paragraph("Press m to select a saved model.", "accent", bold=True), hint])}
        )

    def move_cursor(self, result: Result, dx: int, dy: int) -> State:
        assert self.response
        index = clamp_index(get_selected_index(self.response, self.state) + dy, len(result.explained_rows))
        return State(result.explained_rows[index].line_number or None)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        enabled_by_action = {
            "edit_cell": self.response is not None,
            "move": self.response is not None,
            "go_to_line": bool(self.params.model_file),
            "select_input_file": bool(self.params.model_file),
            "discard_edits": bool(self.params.cell_values) and not self.panel_grid.is_zoomed,
            "rerun": bool(self.params.model_file),
        }
        return enabled_by_action[action] if action in enabled_by_action else super().check_action(action, parameters)

    def action_select_model_file(self) -> None:
        """Select the saved model."""

        def apply_model_file(name: str) -> None:
            if name:
                self._set_params_silently(f"model {name}", model_file=name, value={})
            else:
                self.app.push_screen(
                    PathDialog("Saved model", f"Paths are relative to {Path.cwd()}", "", submit_model_path)
                )

        def submit_model_path(text: str) -> None:
            apply_model_file(_parse_existing_path(text))

        model_paths = sorted(
            (path for path in Path().glob("*.tenfold") if path.is_file()), key=lambda path: -path.stat().st_mtime
        )
        items: MenuItems[str] = [
            (str(path), [path.name, Span(formatting.format_bytes(path.stat().st_size), "muted")])
            for path in model_paths
        ]
        if items:
            self.app.push_screen(
                SelectDialog("Saved models in this directory", [*items, ("", ["Type a path"])], apply_model_file)
            )
        else:
            apply_model_file("")

    def action_select_input_file(self) -> None:
        """Select the file to predict."""

        def apply_input_file(text: str) -> None:
            self._set_params_silently(
                f"rows of {text.strip() or 'the open table'}",
                new_rows=_parse_existing_path(text) or None,
                line=None,
                value={},
            )

        hint = f"Leave it empty for the open table. Paths are relative to {Path.cwd()}"
        self.app.push_screen(PathDialog("File to predict", hint, self.params.input_file or "", apply_input_file))

    def action_go_to_line(self) -> None:
        """Explain the row on any line of the file."""

        def apply_line_number(text: str) -> None:
            if not (number := text.strip().replace(",", "")).isdecimal() or not int(number):
                raise UsageError(f"The line number must be a positive integer, such as 250, not {text!r}.")
            self._set_params_silently(f"line {int(number)}", line=int(number), value={})

        self.app.push_screen(InputDialog("Go to a line", "A line number in the file", "", apply_line_number))

    def action_edit_cell(self) -> None:
        """Edit a cell of this row and predict again."""
        if (response := self.response) is None:
            return
        row = response.result.explained_rows[get_selected_index(response, self.state)]

        def apply_value(name: str, text: str) -> None:
            self._set_params_silently(
                f"{name} {text or 'missing'}",
                line=row.line_number or None,
                value=self.params.cell_values | {name: text},
            )

        def prompt_value(name: str) -> None:
            hint = "Use the training file's format. Leave it empty for a missing value."
            self.app.push_screen(InputDialog(name, hint, row.cells[name], partial(apply_value, name)))

        def edit_cell(name: str) -> None:
            def apply_category(category: str) -> None:
                return apply_value(name, category) if category else prompt_value(name)

            if categories := response.result.categories.get(name):
                category_items: MenuItems[str] = [
                    (category, [category or Span("Type another", "muted")])
                    for category in (*sort_for_display(categories), "")
                ]
                self.app.push_screen(SelectDialog(name, category_items, apply_category, row.cells[name]))
            else:
                prompt_value(name)

        items: MenuItems[str] = [(name, [name, Span(cell, "muted")]) for name, cell in row.cells.items()]
        self.app.push_screen(SelectDialog("Edit a cell", items, edit_cell))

    def action_discard_edits(self) -> None:
        """Discard the edited row and return to the file."""
        self._set_params_silently("back to the file", value={})

    def _set_params_silently(self, label: str, **changes: object) -> None:
        self.set_params(label, **changes)
        self.show_message("")  # Clear the status message, which would hide the findings.


def _parse_existing_path(text: str) -> str:
    """Expand `text` to a path, or "" if blank. Raise `UsageError` if it does not exist, so that the dialog reopens."""
    name = str(Path(text.strip()).expanduser()) if text.strip() else ""
    if name and not resolve_source_path(name).exists():
        raise UsageError(f"There is no file {name}.")
    return name
