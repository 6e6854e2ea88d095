"""The screen of the `explain` step."""

from engine.schema.steps.explain import Result
from tui import bindings
from tui.screens.step_screen import StepScreen
from tui.views.blocks import clamp_index
from tui.views.steps.explain import State, get_selected_index
from tui.widgets.layout import hsplit, vsplit


class Screen(StepScreen[Result, State]):
    """Shows SHAP values by feature and by row, and a linear model's coefficients."""

    HELP = """A SHAP value is how much one feature's value moves one row's prediction away from the base value, the
    mean prediction for a few background rows. A row's values add up to its prediction, in percentage points or in the
    target's units. They describe the model, not a causal effect. Each row is explained by a fold's model that was not
    trained on it.

    The mean |SHAP| ranks the features. The dependence plot has a point for each sampled row; vertical spread at one
    value comes from interactions with other features and from differences between the folds. With more than two
    classes, directions and plots are for the positive class, which p selects.

    The waterfall adds one row's values, largest first. It lists the ten highest predictions, and then evenly spaced
    ones down to the lowest. Press g for any other row.

    A linear model also has coefficients, per unit of each feature and against the most frequent category. An odds
    ratio of 1.2 means that one more unit multiplies the odds by 1.2, with the other features held fixed."""
    NARROW_PAGES = ("columns", "curve", "waterfall", "coefficients")
    WIDE_PAGES = (vsplit(hsplit("columns", "curve", weights=(3, 2)), "waterfall"), "coefficients")
    BINDINGS = [
        *bindings.create_vertical_bindings("feature", "Select a feature"),
        bindings.create_binding("enter", "open", "plot", "Open the feature's dependence plot"),
        *bindings.create_horizontal_bindings("row", "Show the waterfall of the next or previous row"),
        bindings.create_binding("g", "select_row", "find row", "Explain a row, by ID or line number"),
        bindings.create_binding("n", "show_highest_row", "highest", "Explain the row with the highest prediction"),
    ]

    def move_cursor(self, result: Result, dx: int, dy: int) -> State:
        """Move the row cursor by `dx`, or the feature cursor by `dy`."""
        if dx:
            offset = dx if self.panel_grid.focused_panel == "waterfall" else 0
            self.panel_grid.focused_panel = "waterfall"
            return self.state.replace(row_index=clamp_index(self.state.row_index + offset, len(result.rows)))
        if self.panel_grid.focused_panel != "curve":
            self.panel_grid.focused_panel = "columns"
        selected_index = clamp_index(get_selected_index(result, self.state) + dy, len(result.columns))
        return self.state.replace(curve=result.columns[selected_index].name)

    def action_open(self) -> None:
        """Open the feature's dependence plot."""
        self.panel_grid.focused_panel = "curve"
        self.repaint()

    def action_go_back(self) -> None:
        if self.panel_grid.is_zoomed or self.panel_grid.focused_panel == "columns":
            super().action_go_back()
        else:
            self.panel_grid.focused_panel = "columns"
            self.repaint()

    def action_select_row(self) -> None:
        """Prompt for the row to explain, which the result lists first."""
        self.panel_grid.focused_panel = "waterfall"
        self.set_state(row_index=0)
        self.action_edit_option("row")

    def action_show_highest_row(self) -> None:
        """Explain the row with the highest prediction, which is first unless a row was requested."""
        self.panel_grid.focused_panel = "waterfall"
        self.set_state(row_index=0)
        if self.params.row is not None:
            self.set_params("showing the highest prediction", row=None)
