"""The screen of the `metrics` step."""

from collections.abc import Sequence

from engine.schema.category_order import move_in_display_order
from engine.schema.steps.metrics import Result
from tui import bindings
from tui.screens.step_screen import StepScreen
from tui.views.blocks import clamp_index
from tui.views.steps.metrics import State, get_selected_cell
from tui.widgets.layout import Layout, hsplit, vsplit

_NEXT_NORMALIZATION = {"none": "row", "row": "column", "column": "none"}


class Screen(StepScreen[Result, State]):
    """Shows the metrics, with the confusion matrix or the sizes of the errors."""

    HELP = """All predictions here are out-of-fold: each row was predicted by a model that was not trained on it. In
    the confusion matrix, rows are the actual class and columns the predicted class, so every off-diagonal cell is an
    error. TP, FN, FP and TN are true positives, false negatives, false positives and true negatives.

    Precision is the fraction of positive predictions that are correct; recall is the fraction of actual positives
    that are found. AUC and average precision measure the ranking, independent of the threshold. For log loss and the
    Brier score, lower is better. The baseline always predicts the majority class: a score means little unless it
    beats that.

    For a numeric target, RMSE, MAE and median AE are in the target's units, and lower is better. R² is 1 for perfect
    predictions and 0 for the baseline, which always predicts the mean. The Errors panel gives the absolute error that
    each fraction of the rows stays within.

    The interval is a 95% confidence interval for the score on new rows."""
    NARROW_PAGES = (hsplit("matrix", "scores", weights=(3, 5)), vsplit("classes", "formulas"))
    WIDE_PAGES = (vsplit(hsplit("matrix", "scores", weights=(2, 3)), "classes", "formulas"),)
    BINDINGS = [
        *bindings.create_horizontal_bindings("select", "Move through the confusion matrix or the prediction bins"),
        bindings.create_binding("enter", "open", "rows", "Open the selected rows"),
        bindings.create_binding(
            "n", "cycle_normalization", "normalize", "Show counts, or normalize by row or by column"
        ),
    ]

    @property
    def _is_regression(self) -> bool:
        return self.response is not None and self.response.study.task == "regression"

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """Return whether `action` is enabled. A vertical move always is, since it also scrolls."""
        if action == "cycle_normalization":
            return self.panel_grid.is_visible("matrix")
        is_cell_action = action == "open" or (action == "move" and parameters[:1] != (0,))
        if is_cell_action and not self.panel_grid.is_visible("bins" if self._is_regression else "matrix"):
            return False
        return super().check_action(action, parameters)

    def get_pages(self, is_wide: bool) -> Sequence[Layout]:
        if self._is_regression:
            summary = hsplit("scores", "quantiles", weights=(2, 1))
            return (vsplit(summary, "bins", "formulas"),) if is_wide else (vsplit(summary, "bins"), "formulas")
        class_count = len(self.response.study.classes) if self.response else 0
        if is_wide and class_count > 3:
            return vsplit(hsplit("matrix", "scores", weights=(2, 3)), "classes"), "formulas"
        return (
            ("scores", "matrix", vsplit("classes", "formulas"))
            if class_count > 2 and not is_wide
            else super().get_pages(is_wide)
        )

    def move_cursor(self, result: Result, dx: int, dy: int) -> State:
        assert self.response
        if bins := result.prediction_bins:
            return self.state.replace(bin_index=clamp_index(self.state.bin_index + dx + dy, len(bins)))
        actual, predicted = get_selected_cell(self.response, self.state)
        labels = self.response.study.classes
        cell = move_in_display_order(labels, actual, dy), move_in_display_order(labels, predicted, dx)
        return self.state.replace(cell=cell)

    def action_cycle_normalization(self) -> None:
        """Show counts, or normalize by row or by column."""
        self.set_state(normalization=_NEXT_NORMALIZATION[self.state.normalization])

    def action_open(self) -> None:
        """Open the rows of the selected cell or bin."""
        if self.response and (bins := self.response.result.prediction_bins):
            bin_index = clamp_index(self.state.bin_index, len(bins))
            self.open_rows(f"Predicted {bins[bin_index].label}", [bin_index])
        elif self.response:
            labels, (actual, predicted) = self.response.study.classes, get_selected_cell(self.response, self.state)
            self.open_rows(
                f"Actual {self.response.study.format_class(labels[actual])}, predicted {labels[predicted]}",
                [actual, predicted],
            )
