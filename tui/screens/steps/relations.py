"""The screen of the `relations` step."""

from collections.abc import Sequence

from engine.schema.protocol import StepRequest
from engine.schema.steps.relations import ColumnRelation, Result
from tui import bindings
from tui.actions.select_model_and_target import build_column_cells
from tui.screens.step_screen import StepScreen
from tui.views.blocks import clamp_index
from tui.views.steps.relations import State, get_selected_index
from tui.widgets.dialogs import SelectDialog
from tui.widgets.layout import Layout, hsplit, vsplit


class Screen(StepScreen[Result, State]):
    """Ranks the columns by association with the target, and shows how columns relate to each other."""

    HELP = """Association is the fraction of the target's variance that one column explains alone, from 0 to 1, less
    what chance would explain. It compares numbers, categories, dates and text, and sees relations of any shape,
    including missing values. A gray column has no significant association, but may still help together with others.

    The second panel shows the target for each value or range of the selected column. The dotted line is its overall
    level. Only training rows are used, and no model is fitted.

    Tab leads to the most correlated pairs of columns, their matrix and a scatter plot. Without a target there are
    only these, and Enter plots the selected pair."""
    NARROW_PAGES = (hsplit("ranking", "profile", weights=(3, 5)), "pairs", "matrix", "scatter")
    WIDE_PAGES = (vsplit(hsplit("ranking", "profile", weights=(2, 3)), "scatter"), vsplit("pairs", "matrix"))
    BINDINGS = [
        *bindings.create_vertical_bindings("select", "Select a column or, without a target, a pair"),
        *bindings.create_horizontal_bindings("bin", "Move through the selected column's values"),
        bindings.create_binding("enter", "open", "open", "Open the rows of this bin, or plot this pair"),
        bindings.create_binding("s", "select_scatter", "scatter", "Plot any two columns against each other"),
        bindings.create_binding("d", "ignore_column", "ignore", "Ignore the selected column in every step"),
    ]

    def get_pages(self, is_wide: bool) -> Sequence[Layout]:
        if self.session.study.target is not None:
            return super().get_pages(is_wide)
        return (vsplit("pairs", "scatter"), "matrix") if is_wide else self.NARROW_PAGES[1:]

    def move_cursor(self, result: Result, dx: int, dy: int) -> State:
        assert self.response
        if not result.columns:
            return self.state.replace(pair_index=clamp_index(self.state.pair_index + dy, len(result.correlations)))
        column = result.columns[clamp_index(get_selected_index(self.response, self.state) + dy, len(result.columns))]
        bin_index = 0 if dy or not column.profile else clamp_index(self.state.bin_index + dx, len(column.profile.bins))
        return self.state.replace(detail=column.name, bin_index=bin_index)

    def get_displayed_request(self) -> StepRequest:
        request, column = super().get_displayed_request(), self._get_selected_column()
        return request.replace(params=request.params | {"detail": column.name}) if column else request

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "ignore_column":
            column, columns = self._get_selected_column(), self.response.study.columns if self.response else []
            feature_names = [summary.name for summary in columns if summary.role == "feature"]
            return column is not None and column.name in feature_names and len(feature_names) > 1
        if action == "select_scatter":
            return self.response is not None
        return super().check_action(action, parameters)

    def action_open(self) -> None:
        """Open the rows of this bin, or plot this pair."""
        if column := self._get_selected_column():
            if column.profile:
                bin_index = clamp_index(self.state.bin_index, len(column.profile.bins))
                self.open_rows(f"{column.name}: {column.profile.bins[bin_index].label}", [bin_index])
            else:
                self.set_params(f"described {column.name}", detail=column.name)
        elif self.response and (pairs := self.response.result.correlations):
            pair = pairs[clamp_index(self.state.pair_index, len(pairs))]
            self._show_scatter(pair.first, pair.second)

    def action_select_scatter(self) -> None:
        """Plot any two columns against each other."""
        assert self.response
        columns, selected = self.response.study.columns, self._get_selected_column()
        items = [(column.name, build_column_cells(column)) for column in columns if column.column_type != "text"]

        def select_y_column(x_name: str) -> None:
            title, target = f"Plot {x_name} against", self.session.study.target
            self.app.push_screen(SelectDialog(title, items, lambda y_name: self._show_scatter(x_name, y_name), target))

        self.app.push_screen(
            SelectDialog("Horizontal axis", items, select_y_column, selected.name if selected else None)
        )

    def action_ignore_column(self) -> None:
        """Ignore the selected column in every step."""
        if column := self._get_selected_column():
            self.set_state(bin_index=0)
            self.apply_fix(self.session.state.build_ignore_fix(column.name).replace(params={"detail": None}))

    def _get_selected_column(self) -> ColumnRelation | None:
        if self.response and self.response.result.columns:
            return self.response.result.columns[get_selected_index(self.response, self.state)]
        return None

    def _show_scatter(self, x_name: str, y_name: str) -> None:
        self.set_params(f"plotted {y_name} against {x_name}", scatter_x=x_name, scatter_y=y_name)
        self.panel_grid.request_focus("scatter")
        self.repaint()
