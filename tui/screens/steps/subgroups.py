"""The screen of the `subgroups` step."""

from engine.schema import formatting
from engine.schema.steps.subgroups import Result
from tui import bindings
from tui.screens.step_screen import StepScreen
from tui.views.blocks import Span, clamp_index
from tui.views.steps.subgroups import State, get_selected_indices
from tui.widgets.dialogs import MenuItems, SelectDialog
from tui.widgets.layout import hsplit, vsplit


class Screen(StepScreen[Result, State]):
    """Shows the metrics of each value of a column, and marks the significant gaps."""

    HELP = """Each line is a subgroup: the rows with one value, or one range of values, of a column. Any column will do,
    also one that the model ignores. ± is half the width of the 95% interval. With three or more classes, the base rate,
    selection rate, recall and FPR are those of the positive class.

    ▲ and ▼ mark a gap: a significant difference from all other rows, corrected for the number of columns, values and
    statistics tested. A small subgroup without a mark may still have a gap, so read its intervals.

    Read a gap beside the base rate. Where more rows are positive, an accurate model selects more, and at one threshold
    its recall and FPR are usually higher too. A gap at equal base rates is harder to justify. In a regression, a
    positive mean residual means that the subgroup's predictions are too low."""
    NARROW_PAGES = (vsplit("groups", "gaps"), "metrics", "columns")
    WIDE_PAGES = (vsplit("groups", hsplit(vsplit("gaps", "columns"), "metrics", weights=(8, 5)), weights=(2, 3)),)
    BINDINGS = [
        *bindings.create_horizontal_bindings("column", "Show the next or previous column"),
        *bindings.create_vertical_bindings("value", "Select a subgroup"),
        bindings.create_binding("c", "select_column", "add column", "Add any column, or remove one"),
        bindings.create_binding("enter", "open", "rows", "Open the rows of this subgroup"),
    ]

    def move_cursor(self, result: Result, dx: int, dy: int) -> State:
        if not result.columns:
            return self.state
        column_index, value_index = get_selected_indices(result, self.state)
        name = result.columns[clamp_index(column_index + dx, len(result.columns))].name
        return State(name, 0 if dx else clamp_index(value_index + dy, len(result.list_subgroups(name))))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "select_column":  # The default columns are known only when the run ends.
            return self.response is not None and self.session.get_status(self.step.name) != "running"
        return super().check_action(action, parameters)

    def action_select_column(self) -> None:
        """Add any column, or remove one."""
        if not self.response:
            return
        shown_names = [column.name for column in self.response.result.columns]

        def show_column(name: str) -> None:
            self.set_state(column_name=name, value_index=0)
            if name not in shown_names:
                self.set_params(f"added subgroups by {name}", by=[*shown_names, name])

        def remove_column(name: str) -> None:
            if name in shown_names and len(shown_names) > 1:
                self.set_params(f"removed subgroups by {name}", by=[other for other in shown_names if other != name])
            else:
                self.show_message("Only a column marked ✓ can be removed, and one must remain.", "warning")

        items: MenuItems[str] = [
            (
                column.name,
                [
                    column.name,
                    "✓" if column.name in shown_names else "",
                    Span(f"{column.role} · {formatting.format_count(column.distinct_count, 'value')}", "muted"),
                ],
            )
            for column in self.response.study.columns
            if column.role != "target"
        ]
        self.app.push_screen(
            SelectDialog("Subgroups by", items, show_column, secondary_action=("delete", "remove", remove_column))
        )

    def action_open(self) -> None:
        """Open the rows of this subgroup."""
        if self.response and (result := self.response.result).columns:
            column_index, value_index = get_selected_indices(result, self.state)
            subgroup = result.list_subgroups(result.columns[column_index].name)[value_index]
            self.open_rows(subgroup.title, [column_index, value_index])
