"""The screen of the `compare` step."""

from typing import get_args

from engine.schema.leaderboard import ProfiledEntry
from engine.schema.protocol import StepResponse
from engine.schema.recipe import Recipe
from engine.schema.steps.compare import Result
from tui import bindings
from tui.screens.leaderboard_screen import LeaderboardScreen
from tui.views.steps.compare import SortKey, State, sort_entries
from tui.widgets.dialogs import InputDialog
from tui.widgets.layout import hsplit, vsplit


class Screen(LeaderboardScreen[Result, State]):
    """Shows the model leaderboard."""

    HELP = """Every model is cross-validated on the same folds, the fastest first, along with the recipes that you
    adopted earlier. Each is compared with the best by a paired test over the rows: "tie" means no significant
    difference, and any other difference is shown as a number. The error bars are 95% confidence intervals; two can
    overlap although the paired difference is significant.

    The overall recommendation, ★, is the simplest model that is not significantly worse than the best. The one for
    speed is the fastest that keeps 90% of the best model's lead over the baseline, and the one for interpretability
    is the best that a person can read.

    Times and sizes are for one fold's model on one core. Prediction time is per row, in a batch."""
    NARROW_PAGES = ("leaderboard", vsplit("recommendations", "model"), "metrics", "trade-off")
    WIDE_PAGES = (
        vsplit(
            hsplit("leaderboard", vsplit("recommendations", "model"), weights=(5, 2)),
            hsplit("metrics", "trade-off", weights=(3, 2)),
        ),
    )
    BINDINGS = [
        bindings.create_binding("plus,equals_sign", "add_models", "add", "Add a model with other hyperparameters", "+"),
        bindings.create_binding("s", "toggle_skip", "skip", "Skip or restore the selected model"),
        bindings.create_binding(
            "n", "cycle_sort_key", "sort", "Sort by the next column: score, fit, predict, size, readable"
        ),
    ]

    def list_entries(self, result: Result) -> list[ProfiledEntry]:
        return sort_entries(result, self.state)

    def get_recipe_to_adopt(self, response: StepResponse[Result]) -> Recipe | None:
        return (
            None
            if self.get_selected_entry(response.result).name == response.result.current
            else super().get_recipe_to_adopt(response)
        )

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return (
            self.response is not None
            if action in ("toggle_skip", "cycle_sort_key")
            else super().check_action(action, parameters)
        )

    def action_add_models(self) -> None:
        """Add a model with other hyperparameters."""

        def add_models(text: str) -> None:
            if text.strip():
                self.set_params(f"added {text.strip()}", also=[*self.params.extra_recipes, text.strip()])

        hint = "A model's name, then the values to compare, such as: forest n_estimators=50,200 max_depth=8"
        self.app.push_screen(InputDialog("Add models", hint, "", add_models))

    def action_toggle_skip(self) -> None:
        """Skip or restore the selected model."""
        if self.response:
            name, skipped = self.get_selected_entry(self.response.result).name, self.params.excluded_names
            self.set_state(selected_name=name)
            if name in skipped:
                self.set_params(f"{name} restored", without=[other for other in skipped if other != name])
            else:
                self.set_params(f"{name} skipped", without=[*skipped, name])

    def action_cycle_sort_key(self) -> None:
        """Sort by the next column: score, fit, predict, size, readable."""
        sort_keys = get_args(SortKey)
        self.set_state(sort=sort_keys[(sort_keys.index(self.state.sort) + 1) % len(sort_keys)])
