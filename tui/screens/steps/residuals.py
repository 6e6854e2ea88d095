"""The screen of the `residuals` step."""

from engine.schema.steps.residuals import Result
from tui import bindings
from tui.actions.options_form import edit_option
from tui.screens.step_screen import StepScreen
from tui.views.steps.residuals import State
from tui.widgets.layout import hsplit, vsplit


class Screen(StepScreen[Result, State]):
    """Shows a regression's residuals against its predictions and against a column."""

    HELP = """A residual is the actual value minus the out-of-fold prediction, so a positive one means that the
    prediction was too low. A perfect model has every row on the diagonal of the first plot.

    The residuals of a good model form an even band around 0. If their means (◆) leave 0, the model is biased there. A
    funnel means that the errors grow with the prediction, and a log target may help. A trend against a column is a
    pattern that the model has not learned.

    If the target is skewed and never negative, the model is also fitted to its logarithm. Where that is significantly
    better, f adopts it."""
    NARROW_PAGES = (hsplit("fit", "residuals"), hsplit("column", "distribution"), "column_bins", "bins")
    WIDE_PAGES = (
        vsplit(hsplit("fit", "residuals"), hsplit("column", "distribution")),
        vsplit("bins", "column_bins"),
    )
    BINDINGS = [
        bindings.create_binding("c", "select_column", "column", "Plot the residuals against another column"),
        bindings.create_binding("enter", "open", "worst rows", "Open the rows, largest error first"),
    ]

    def action_select_column(self) -> None:
        """Plot the residuals against another column."""
        edit_option(self, "against")

    def action_open(self) -> None:
        """Open the rows, largest error first."""
        self.open_rows("Rows, largest error first", [0])
