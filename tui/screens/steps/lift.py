"""The screen of the `lift` step."""

from engine.schema.protocol import StepResponse
from engine.schema.recipe import Recipe
from engine.schema.steps.lift import Result
from tui import bindings
from tui.screens.step_screen import StepScreen
from tui.views.blocks import clamp_index
from tui.views.steps.lift import State
from tui.widgets.layout import hsplit, vsplit


class Screen(StepScreen[Result, State]):
    """Shows the gains and lift curves, with a movable top fraction of the rows."""

    HELP = """Use this when you can act on only some of the rows, such as the customers to contact. Rows are ranked by
    their score for the positive class. The gains curve shows the fraction of all positives that the top rows hold
    (recall). Lift is their precision divided by the base rate: how many times more positives they hold than a random
    selection of the same size.

    Rows with equal scores share the best of their ranks and are selected together, because no threshold can separate
    them. The top 10% can therefore hold more than 10% of the rows.

    a adopts the threshold that selects exactly these rows. On new rows it selects about the same fraction, as long as
    their scores are distributed alike."""
    NARROW_PAGES = (hsplit("gains", "top", weights=(21, 19)), "deciles", "lift")
    WIDE_PAGES = (vsplit(hsplit("gains", "lift"), hsplit("deciles", "top", weights=(5, 3)), weights=(4, 3)),)
    BINDINGS = [
        *bindings.create_horizontal_bindings("top %", "Select more or fewer rows"),
        bindings.create_binding("enter", "open", "rows", "Open the selected rows, highest score first"),
    ]

    def move_cursor(self, result: Result, dx: int, dy: int) -> State:
        if not dx:
            return self.state
        current = result.find_selection(self.state.top)
        if abs(dx) > 1:  # By percentage points, since the selections are denser below 1%.
            return State(result.find_selection(max(current.fraction + dx / 100, min(current.fraction, 0.01))).fraction)
        index = clamp_index(result.selections.index(current) + dx, len(result.selections))
        return State(result.selections[index].fraction)

    def get_recipe_to_adopt(self, response: StepResponse[Result]) -> Recipe | None:
        """Return the recipe with the threshold of the selected rows, once they come from all folds."""
        threshold = response.result.find_selection(self.state.top).threshold
        if self.session.get_status(self.step.name) != "done" or threshold == response.recipe.threshold:
            return None
        return response.recipe.replace(threshold=threshold, cost_ratio=None)

    def action_adopt(self) -> None:
        """Adopt the threshold of the selected rows, and keep them selected through the rerun."""
        top = self.state.top
        super().action_adopt()
        self.set_state(top=top)

    def action_open(self) -> None:
        """Open the selected rows, highest score first."""
        if self.response:
            selection = self.response.result.find_selection(self.state.top)
            self.open_rows(f"The {selection.title}, highest score first", [0])
