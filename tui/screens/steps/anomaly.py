"""Screen of the `anomaly` step."""

from engine.schema import formatting
from engine.schema.steps.anomaly import FALSE_NEGATIVE_ROWS, FLAGGED_ROWS, Result, ThresholdPoint
from tui import bindings
from tui.actions.options_form import edit_option
from tui.screens.step_screen import StepScreen
from tui.views.blocks import Span, clamp_index
from tui.views.steps.anomaly import State, get_selected_thresholds
from tui.widgets.dialogs import MenuItems, SelectDialog
from tui.widgets.layout import hsplit, vsplit


class Screen(StepScreen[Result, State]):
    """Anomaly scores, with actions to adjust the review and block thresholds and to open the flagged rows."""

    HELP = """An isolation forest isolates an anomalous row with fewer random splits than a normal one. That gives
    each row a score from 0 to 1, which increases further if one of its values is extreme for its column. Normal rows
    score under about 0.55. The reasons compare a row's most anomalous values with the central 90% of their columns.

    Rows at or above the first threshold are flagged for review, and at or above the second are blocked. Without
    labels the first defaults to "unusual", a score that similar Gaussian data without anomalies rarely reaches.

    Known labels never affect the scores. They evaluate them, and select the threshold with the best F2, which
    weights a false negative more than a false positive. Its metrics have a small optimistic bias. FPR is the false
    positive rate. An anomaly is not always an error: read the reasons before blocking anything.

    The contamination option flags a fixed fraction of the rows instead. The rule option is an SQL condition, such as
    amount > 1000, to compare the forest with. The param option sets the number of trees, n_estimators."""
    NARROW_PAGES = (
        vsplit(hsplit("scores", "actions", weights=(6, 5)), "top_anomalies", weights=(10, 7)),
        vsplit("top_anomalies", hsplit("reasons", "path_length"), weights=(10, 7)),
        hsplit("confusion", "actions"),
        "thresholds",
    )
    WIDE_PAGES = (
        vsplit(
            hsplit(vsplit("scores", "actions"), vsplit("thresholds", "reasons"), weights=(3, 5)),
            "top_anomalies",
            weights=(3, 2),
        ),
        vsplit(hsplit("path_length", "confusion"), "top_anomalies", weights=(1, 3)),
    )
    BINDINGS = [
        *bindings.create_horizontal_bindings("review", "Adjust the review threshold"),
        bindings.create_binding("full_stop", "adjust_block_threshold(1)", "block", "Adjust the block threshold", ", ."),
        bindings.create_hidden_binding("comma", "adjust_block_threshold(-1)"),
        *bindings.create_vertical_bindings("", "Move through the top anomalies"),
        bindings.create_binding("enter", "open", "rows", "Open the rows flagged for review or blocked"),
        bindings.create_binding(
            "number_sign", "edit_top_n", "top", "Set how many top anomalies to list and export", "#"
        ),
        bindings.create_binding(
            "e", "export", "export", "Export the top anomalies, all rows with their scores, or this result"
        ),
        bindings.create_binding("n", "select_next_candidate", "next", "Jump to the next candidate threshold"),
        bindings.create_binding("w", "open_false_negatives", "", "Open the false negatives: approved anomalies"),
        bindings.create_binding("c", "select_normal_classes", "", "Choose which classes are normal"),
    ]

    def move_cursor(self, result: Result, dx: int, dy: int) -> State:
        """Move the review threshold by `dx` grid points, or the row cursor by `dy`."""
        if dx:
            return self._set_review_threshold(
                result, _get_adjacent_threshold(result, get_selected_thresholds(result, self.state)[0], dx)
            )
        return self.state.replace(cursor=clamp_index(self.state.cursor + dy, len(result.top_anomalies)))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """Return whether `action` is enabled for the displayed result."""
        if action in ("open_false_negatives", "select_normal_classes"):
            return self.response is not None and self.response.result.evaluation is not None
        if action == "open" and self.response:
            return get_selected_thresholds(self.response.result, self.state)[0].flagged_count > 0
        return super().check_action(action, parameters)

    def action_adjust_block_threshold(self, delta: int) -> None:
        """Move the block threshold by `delta` grid points, lowering the review threshold if it is higher."""
        if self.response:
            review, block = get_selected_thresholds(self.response.result, self.state)
            block_threshold = _get_adjacent_threshold(self.response.result, block, delta)
            self.set_state(review_threshold=min(review.threshold, block_threshold), block_threshold=block_threshold)

    def action_select_next_candidate(self) -> None:
        """Set the review threshold to the next candidate threshold, wrapping around."""
        if self.response:
            result = self.response.result
            current = get_selected_thresholds(result, self.state)[0].threshold
            thresholds = list(dict.fromkeys(candidate.threshold for candidate in result.candidate_thresholds))
            self.state = self._set_review_threshold(
                result, thresholds[(thresholds.index(current) + 1) % len(thresholds) if current in thresholds else 0]
            )
            self.repaint()

    def action_open(self) -> None:
        """Open the flagged rows."""
        self.open_rows("Flagged rows, highest score first", [FLAGGED_ROWS])

    def action_edit_top_n(self) -> None:
        """Prompt for the number of top anomalies to list."""
        edit_option(self, "top")

    def action_open_false_negatives(self) -> None:
        """Open the labeled anomalies that score below the review threshold."""
        self.open_rows("False negatives", [FALSE_NEGATIVE_ROWS])

    def action_select_normal_classes(self) -> None:
        """Prompt for a class to toggle between normal and anomalous."""
        if not self.response or not (evaluation := self.response.result.evaluation):
            return

        def toggle_class(label: str) -> None:
            normal_classes = sorted({*evaluation.normal_classes} ^ {label})
            if not 0 < len(normal_classes) < len(choices):  # One group would be empty, so swap the two groups.
                normal_classes = evaluation.anomalous_classes
            self.set_params(f"normal: {formatting.format_list(normal_classes)}", normal=normal_classes)

        choices: MenuItems[str] = [(label, [label, Span("normal", "good")]) for label in evaluation.normal_classes]
        choices += [(label, [label, Span("anomaly", "warning")]) for label in evaluation.anomalous_classes]
        self.app.push_screen(SelectDialog("Toggle a class: normal or anomaly", choices, toggle_class))

    def _set_review_threshold(self, result: Result, threshold: float) -> State:
        """Return a state with both thresholds set explicitly, so that exports match the display."""
        return self.state.replace(
            review_threshold=threshold,
            block_threshold=max(threshold, get_selected_thresholds(result, self.state)[1].threshold),
        )


def _get_adjacent_threshold(result: Result, grid_point: ThresholdPoint, delta: int) -> float:
    return result.threshold_points[
        clamp_index(result.threshold_points.index(grid_point) + delta, len(result.threshold_points))
    ].threshold
