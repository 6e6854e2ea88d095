"""The screen of the `improve` step."""

from engine.schema.protocol import StepResponse
from engine.schema.recipe import Recipe
from engine.schema.step_registry import get_step
from engine.schema.steps.improve import Result
from tui import bindings
from tui.screens.step_screen import StepScreen
from tui.views.steps.improve import State
from tui.widgets.layout import vsplit


class Screen(StepScreen[Result, State]):
    """Shows the progress and result of the automatic search."""

    HELP = """Tenfold fits a portfolio of configurations within a time budget, first those that promise the most gain
    per second. It compares the models, tunes those that do well, and combines the results into a weighted vote. For
    two classes it then tunes the threshold. ✓ marks a stage that changed the recipe, = one that kept it, and – one
    that was skipped.

    Every decision uses cross-validation; the holdout is not used. Press a at any time to adopt the best recipe so
    far, then Enter for the final test. Fits are cached, so r with the same budget gets further."""
    NARROW_PAGES = (vsplit("decisions", "models", weights=(2, 1)),)
    WIDE_PAGES = (vsplit("decisions", "models", weights=(5, 6)),)
    BINDINGS = [
        bindings.create_binding("enter", "open_final_test", "final test", "Go to the final test"),
        bindings.create_binding("b", "edit_option('budget')", "budget", "Set the time budget"),
        bindings.create_binding("c", "edit_cost", "cost", "Set the false negative cost, used to tune the threshold"),
        bindings.create_binding(
            "s", "toggle_preference", "simple or best", "Prefer the simplest tied recipe, or the best score"
        ),
    ]

    def get_recipe_to_adopt(self, response: StepResponse[Result]) -> Recipe | None:
        return response.result.recipe

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        best_recipe = self.response and self.response.result.recipe
        is_adopted = best_recipe == self.session.recipe.replace(k=None)
        enabled_by_action = {
            "adopt": bool(best_recipe) and not is_adopted,
            "open_final_test": is_adopted,
            "edit_cost": self.session.task != "regression",
            "select_model": False,
            "improve_recipe": False,
        }
        return enabled_by_action[action] if action in enabled_by_action else super().check_action(action, parameters)

    def action_open_final_test(self) -> None:
        """Go to the final test."""
        self.tenfold_app.show_step(get_step("final"))

    def action_edit_cost(self) -> None:
        """Set the false negative cost."""
        self.action_edit_option("miss_cost")

    def action_toggle_preference(self) -> None:
        """Prefer the simplest tied recipe, or the best score."""
        prefer = "simple" if self.params.prefer == "best" else "best"
        self.set_params(f"prefer {prefer}", prefer=prefer)
