"""The screen of the `data` step."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, get_args

from engine.schema.findings import SuggestedFix
from engine.schema.steps.data import ColumnProfile, Result
from engine.schema.study import ColumnRole, ColumnType, Study
from tui import bindings
from tui.actions.reader_options import select_sheet, show_reader_options
from tui.actions.select_model_and_target import select_target
from tui.screens.step_screen import StepScreen
from tui.views.blocks import Span, clamp_index
from tui.views.steps.data import State
from tui.widgets.dialogs import SelectDialog
from tui.widgets.layout import Layout, hsplit, vsplit

_ROLE_DESCRIPTIONS: dict[ColumnRole, str] = {
    "feature": "Use it as a model input",
    "ignored": "Exclude it",
    "target": "Predict it",
    "id": "Identify rows by it; not a feature",
    "group": "Keep rows with equal values in the same fold",
    "time": "Train on the past only",
}
_COMPACT_LAYOUT_MAX_COLUMNS = 5


class Screen(StepScreen[Result, State]):
    """Shows each column's type, role and distribution, and edits types and roles."""

    HELP = """Every column, with its inferred type and its role. Check both before you trust a score: a number parsed
    as a category, or a feature that is only known after the outcome, affects every later step.

    The findings are the data checks: target leakage, ID columns, duplicate rows, conflicting labels, entities with
    several rows, classes too small to learn, and a numeric target's skew, zeros, cap and outliers. Suspect columns are
    marked ▲. f applies the first suggested fix, and ! lists them all.

    The task is inferred from the target's values. T switches between classification and regression.

    D adds a derived column, computed from each row in SQL, or a filter that leaves rows out.

    If the file was parsed incorrectly, w shows and edits the reader options."""
    NARROW_PAGES = ("columns", hsplit("column", vsplit("balance", "reader_options")), "rows")
    WIDE_PAGES = (
        vsplit(
            hsplit("columns", vsplit("balance", "column", "reader_options"), weights=(2, 1)), "rows", weights=(3, 1)
        ),
    )
    BINDINGS = [
        *bindings.create_vertical_bindings("column", "Move through the columns"),
        bindings.create_binding("enter", "open", "rows", "Scroll through all rows"),
        bindings.create_binding("t", "select_target", "target", "Select the target"),
        bindings.create_binding("s", "select_role", "role", "Set this column's role"),
        bindings.create_binding("c", "select_column_type", "type", "Change this column's type"),
        replace(bindings.DERIVE_BINDING, description="derive", show=True),
        bindings.create_binding("d", "open_duplicates", "duplicates", "Open the duplicate rows"),
        bindings.create_binding("p", "select_positive_class", "positive", "Select the positive class"),
        bindings.create_binding(
            "w", "show_reader_options", "reader", "Edit the reader options: sheet, header, delimiter and more"
        ),
    ]
    _prompted_sheets: tuple[str | None, ...] = ()  # Sheets for which the initial dialog has been shown.

    def get_pages(self, is_wide: bool) -> Sequence[Layout]:
        if is_wide or not self.response or len(self.response.result.columns) > _COMPACT_LAYOUT_MAX_COLUMNS:
            return super().get_pages(is_wide)
        return vsplit("columns", "rows"), self.NARROW_PAGES[1]

    def move_cursor(self, result: Result, dx: int, dy: int) -> State:
        return self.state.replace(column_index=clamp_index(self.state.column_index + dy, len(result.columns)))

    def handle_run_update(self) -> None:
        super().handle_run_update()
        study, response = self.session.study, self.response
        needs_target = study.target is None and not study.source.startswith("sample:")
        if response and needs_target and study.sheet not in self._prompted_sheets and self.is_active:
            self._prompted_sheets += (study.sheet,)
            if study.sheet is None and len(response.result.sheets) > 1:
                select_sheet(self, response.result.sheets, response.result.parse_settings["sheet"])
            else:
                select_target(self)

    def action_show_reader_options(self) -> None:
        """Edit the reader options: sheet, header, delimiter and more."""
        result = self.response.result if self.response else None
        show_reader_options(self, result.parse_settings if result else {}, result.sheets if result else {})

    def action_open(self) -> None:
        """Scroll through all rows."""
        self.open_rows("All rows")

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action in ("select_role", "select_column_type", "move"):
            return self.response is not None
        if action == "open_duplicates":
            return any(finding.code == "copies" for finding in self.get_findings(include_dismissed=True))
        return super().check_action(action, parameters)

    def action_open_duplicates(self) -> None:
        """Open the duplicate rows."""
        self.open_rows("Duplicate rows, conflicting labels first", [1])

    def action_select_role(self) -> None:
        """Set this column's role."""
        if column := self._get_selected_column():

            def apply_role(role: ColumnRole) -> None:
                self.apply_fix(
                    SuggestedFix(
                        f"{column.name} as {role}", study=_build_role_changes(self.session.study, column.name, role)
                    )
                )

            items = [(role, [role, Span(description, "muted")]) for role, description in _ROLE_DESCRIPTIONS.items()]
            self.app.push_screen(SelectDialog(f"Role of {column.name}", items, apply_role, column.role))

    def action_select_column_type(self) -> None:
        """Change this column's type."""
        if column := self._get_selected_column():

            def apply_column_type(column_type: ColumnType) -> None:
                self.apply_fix(
                    SuggestedFix(
                        f"{column.name} as {column_type}",
                        study={"kind": self.session.study.column_types | {column.name: column_type}},
                    )
                )

            items = [(column_type, [column_type]) for column_type in get_args(ColumnType)]
            self.app.push_screen(SelectDialog(f"Type of {column.name}", items, apply_column_type, column.column_type))

    def _get_selected_column(self) -> ColumnProfile | None:
        columns = self.response.result.columns if self.response else []
        return columns[clamp_index(self.state.column_index, len(columns))] if columns else None


def _build_role_changes(study: Study, name: str, role: ColumnRole) -> dict[str, Any]:
    """Return the `Study` field changes that give column `name` the `role` and remove it from all other roles."""
    values = study.to_dict()
    changes: dict[str, Any] = {
        field_name: None for field_name in ("target", "id", "group", "time") if values[field_name] == name
    }
    for field, field_role in (("keep", "feature"), ("ignore", "ignored")):
        changes[field] = [other for other in values[field] if other != name]
        if role == field_role:
            changes[field].append(name)
    return changes if role in ("feature", "ignored") else changes | {role: name}
