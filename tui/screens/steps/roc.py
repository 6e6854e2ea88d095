"""The screen of the `roc` step."""

from functools import partial

from engine.schema.findings import SuggestedFix
from engine.schema.protocol import StepResponse
from engine.schema.recipe import Recipe
from engine.schema.steps.roc import Params, Result
from tui import bindings
from tui.actions.options_form import prompt_option_value
from tui.actions.select_model_and_target import select_overlay
from tui.screens.step_screen import StepScreen
from tui.views.blocks import clamp_index
from tui.views.steps.roc import State
from tui.widgets.layout import hsplit, vsplit

_NEXT_CALIBRATION = {None: "sigmoid", "sigmoid": "isotonic", "isotonic": None}


class Screen(StepScreen[Result, State]):
    """Shows the ROC, precision-recall and calibration curves, with a movable threshold."""

    HELP = """The model gives each row a score, and rows at or above the threshold are predicted positive. A lower
    threshold gives more true positives and more false positives. The ROC curve shows this trade-off at every
    threshold: closer to the top left is better, and the dotted diagonal is random guessing.

    The letters mark the candidate thresholds: best F1, the precision and recall targets, and minimum cost. $ sets the
    costs of a false negative and a false positive, and the targets are under o. The candidates were selected on these
    same rows, so their scores have a small optimistic bias. In the table of thresholds, TPR is the recall, and
    "flagged" is the fraction of rows that are predicted positive.

    The calibration curve plots observed frequency against mean predicted probability. Points on the diagonal mean
    that the scores are calibrated probabilities."""
    NARROW_PAGES = (
        hsplit("roc", vsplit("threshold", "candidates"), weights=(4, 3)),
        "thresholds",
        hsplit("precision", "calibration"),
    )
    WIDE_PAGES = (
        hsplit(
            vsplit("roc", hsplit("precision", "calibration"), weights=(3, 2)),
            vsplit("threshold", "candidates", "classes"),
            weights=(8, 5),
        ),
        "thresholds",
    )
    BINDINGS = [
        *bindings.create_horizontal_bindings("threshold", "Move the threshold"),
        bindings.create_binding("n", "cycle_candidate_threshold", "next", "Jump to the next candidate threshold"),
        bindings.create_binding(
            "dollar_sign", "edit_costs", "costs", "Set the error costs, to find the minimum-cost threshold", "$"
        ),
        bindings.create_binding("enter", "open", "", "Open the rows misclassified at this threshold"),
        bindings.create_binding("v", "select_overlay", "", "Overlay another model"),
        bindings.create_binding("c", "cycle_calibration", "", "Cycle the calibration: sigmoid, isotonic or none"),
    ]

    def move_cursor(self, result: Result, dx: int, dy: int) -> State:
        if not dx:
            return self.state
        current_threshold = result.find_nearest_point(self.state.threshold).threshold
        candidate_thresholds = {candidate.threshold for candidate in result.candidate_thresholds}
        # Candidate thresholds lie between grid points. Skip them in a multi-step move, which would be off by one.
        thresholds = [point.threshold for point in result.threshold_points]
        thresholds = [
            threshold
            for threshold in thresholds
            if abs(dx) == 1
            or threshold == current_threshold
            or threshold not in candidate_thresholds
            or threshold == round(threshold, 2)
        ]
        return State(thresholds[clamp_index(thresholds.index(current_threshold) + dx, len(thresholds))])

    def get_recipe_to_adopt(self, response: StepResponse[Result]) -> Recipe:
        """Return the recipe with the selected threshold. The minimum-cost threshold keeps its costs."""
        threshold, costs = self.state.threshold, Params.from_dict(response.params)
        if threshold in (None, response.recipe.threshold):
            return response.recipe
        is_min_cost = costs.has_custom_costs and threshold == response.result.candidate_thresholds[-1].threshold
        return response.recipe.replace(threshold=threshold, cost_ratio=costs.ratio if is_min_cost else None)

    def action_cycle_candidate_threshold(self) -> None:
        """Jump to the next candidate threshold."""
        if self.response:
            result = self.response.result
            current_threshold = result.find_nearest_point(self.state.threshold).threshold
            thresholds = list(
                dict.fromkeys(
                    candidate.threshold for candidate in result.candidate_thresholds if candidate.threshold is not None
                )
            )
            self.set_state(
                threshold=thresholds[
                    (thresholds.index(current_threshold) + 1) % len(thresholds)
                    if current_threshold in thresholds
                    else 0
                ]
            )

    def action_edit_costs(self) -> None:
        """Set the error costs, to find the minimum-cost threshold."""
        summary = self.session.summary
        label = summary.format_class() if summary and summary.positive else "positive"

        def apply_costs(false_negative_cost: float, false_positive_cost: float) -> None:
            description = f"false negative cost {false_negative_cost:g}, false positive cost {false_positive_cost:g}"
            self.set_params(description, miss_cost=false_negative_cost, false_alarm_cost=false_positive_cost)

        def prompt_false_positive_cost(false_negative_cost: float) -> None:
            prompt_option_value(
                self,
                "false_alarm_cost",
                f"Cost of wrongly predicting {label}",
                partial(apply_costs, false_negative_cost),
            )

        prompt_option_value(self, "miss_cost", f"Cost of missing {label}", prompt_false_positive_cost)

    def action_open(self) -> None:
        """Open the rows misclassified at this threshold."""
        self.open_rows("Misclassified at this threshold, most confident first", [1])

    def action_select_overlay(self) -> None:
        """Overlay another model."""
        select_overlay(self)

    def action_cycle_calibration(self) -> None:
        """Cycle the calibration: sigmoid, isotonic or none."""
        method = _NEXT_CALIBRATION[self.session.recipe.calibration]
        # Calibration changes the scores, which invalidates the current threshold.
        self.apply_fix(SuggestedFix(f"{method or 'no'} calibration", recipe={"calibration": method, "threshold": None}))
