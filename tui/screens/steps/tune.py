"""The screen of the `tune` step."""

from engine.models.search_parameters import apply_hyperparameters
from engine.schema.findings import SuggestedFix
from engine.schema.protocol import StepRequest, StepResponse
from engine.schema.recipe import Recipe
from engine.schema.steps.tune import Result
from tui import bindings
from tui.actions.options_form import edit_option
from tui.screens.step_screen import StepScreen
from tui.views.blocks import clamp_index
from tui.views.steps.tune import State, get_selected_candidate, list_parameter_pairs
from tui.widgets.layout import hsplit, vsplit


class Screen(StepScreen[Result, State]):
    """Shows the candidates of a hyperparameter search."""

    HELP = """Each candidate is the current recipe with other hyperparameters, cross-validated on the same folds.
    "tie" means no significant difference from the best, so a simpler or faster tied candidate is as good a choice.
    The best score has an optimistic bias, because it was selected on these folds; the final test gives an unbiased
    one.

    The heat map shows the best score for each pair of values; brighter is better. The effects table shows the best
    and the mean score for each value of one hyperparameter. The vertical line through the error bars is the score of
    the defaults.

    Write a grid as NAME=V1,V2 or NAME=LOW..HIGH, with scikit-learn's names; in an ensemble, as MEMBER__NAME. Only
    those hyperparameters vary. For a random search, set random under o. Changing the model resets the grid."""
    NARROW_PAGES = (vsplit("candidates", "gain"), hsplit("heat_map", "effects"))
    WIDE_PAGES = (vsplit("candidates", "gain", hsplit("heat_map", "effects")),)
    BINDINGS = [
        *bindings.create_vertical_bindings("candidate", "Select a candidate"),
        bindings.create_binding("x", "cancel", "stop", "Stop, and keep the best so far"),
        bindings.create_binding("g", "edit_grid", "grid", "Edit the grid"),
        bindings.create_binding("d", "reset_grid", "default grid", "Reset to the model's default grid"),
        bindings.create_binding("b", "edit_budget", "budget", "Set a time budget"),
        bindings.create_binding("n", "cycle_parameter_pair", "", "Show the next two parameters on the heat map"),
    ]

    def move_cursor(self, result: Result, dx: int, dy: int) -> State:
        candidate_count = len(result.candidates)
        return self.state.replace(
            cursor=clamp_index(clamp_index(self.state.cursor, candidate_count) + dy, candidate_count)
        )

    def get_recipe_to_adopt(self, response: StepResponse[Result]) -> Recipe | None:
        candidate = get_selected_candidate(response.result, self.state)
        return (
            None
            if candidate.is_current
            else apply_hyperparameters(response.recipe, candidate.params, response.result.grid)
        )

    def get_displayed_request(self) -> StepRequest:
        """For an interrupted search, replace the time budget with the candidate count, which is reproducible."""
        request, response = super().get_displayed_request(), self.response
        if (
            response
            and response.result.evaluated_count < response.result.planned_count
            and self.session.get_status("tune") != "running"
        ):
            return request.replace(params=request.params | {"budget": None, "first": response.result.evaluated_count})
        return request

    def apply_fix(self, fix: SuggestedFix) -> None:
        """Apply `fix`, clearing the candidate limit if it starts a different search."""
        restarts_search = fix.params.keys() & {"grid", "random", "budget"}
        super().apply_fix(fix.replace(params=fix.params | {"first": None}) if restarts_search else fix)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "reset_grid":
            return bool(self.params.grid)
        if action == "cycle_parameter_pair":
            return self.response is not None and len(list_parameter_pairs(self.response.result)) > 1
        return super().check_action(action, parameters)

    def action_cancel(self) -> None:
        """Cancel and store the candidate count as a parameter, so that adopting does not resume the search."""
        response = self.response
        super().action_cancel()
        if response:
            self.set_params(
                f"stopped after {response.result.evaluated_count:,} candidates", first=response.result.evaluated_count
            )

    def action_edit_grid(self) -> None:
        """Edit the grid."""
        edit_option(self, "grid", self.response.result.grid if self.response else None)

    def action_reset_grid(self) -> None:
        """Reset to the model's default grid."""
        self.set_params("default grid", grid={})

    def action_edit_budget(self) -> None:
        """Set a time budget."""
        edit_option(self, "budget")

    def action_cycle_parameter_pair(self) -> None:
        """Show the next two parameters on the heat map."""
        self.set_state(pair_index=self.state.pair_index + 1)
        self.panel_grid.focused_panel = "heat_map"
