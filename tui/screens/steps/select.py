"""The screen of the `select` step."""

from engine.schema.protocol import StepResponse
from engine.schema.recipe import Recipe
from engine.schema.steps.select import Result
from tui import bindings
from tui.actions.options_form import edit_option
from tui.screens.step_screen import StepScreen
from tui.views.blocks import clamp_index
from tui.views.steps.select import State, get_selected_index
from tui.widgets.layout import hsplit, vsplit


class Screen(StepScreen[Result, State]):
    """Shows the score of each feature subset."""

    HELP = """Each fold ranks the features by permutation importance within its training rows, keeps the top ones, and
    is scored on rows that were not used for the ranking. The band is the 95% confidence interval. The recommended
    subset is the smallest that is not significantly worse than the best. One more subset drops every feature with
    under 5% of the total importance. A tree model can rank by impurity importance instead, which is faster.

    The list combines the rankings of all folds, and is what a adopts. "folds" counts the folds that selected the
    feature: a low count means that other features would do as well. Times are for one fold.

    Once a subset is adopted, scores in other steps have a small optimistic bias, because the features were selected
    on the same folds. The score here and the final test do not."""
    NARROW_PAGES = (hsplit(vsplit("curve", "change"), "columns", weights=(6, 5)), "subsets")
    WIDE_PAGES = (hsplit(vsplit("curve", "change", "subsets"), "columns", weights=(5, 4)),)
    BINDINGS = [
        *bindings.create_horizontal_bindings("subset", "Keep fewer or more features"),
        bindings.create_binding("s", "edit_sizes", "sizes", "Set the subset sizes to evaluate"),
        bindings.create_binding("b", "edit_option('rank_by')", "rank by", "Rank by permutation or impurity importance"),
    ]

    def move_cursor(self, result: Result, dx: int, dy: int) -> State:
        return State(clamp_index(get_selected_index(result, self.state) + dx + dy, len(result.subsets)))

    def get_recipe_to_adopt(self, response: StepResponse[Result]) -> Recipe | None:
        result = response.result
        selected_columns = [
            column.name for column in result.ranking[: result.subsets[get_selected_index(result, self.state)].size]
        ]
        selected_columns = selected_columns if len(selected_columns) < len(result.ranking) else []
        return (
            None
            if set(selected_columns) == set(response.recipe.columns)
            else response.recipe.replace(columns=selected_columns)
        )

    def action_edit_sizes(self) -> None:
        """Set the subset sizes to evaluate."""
        evaluated_sizes = (
            [subset.size for subset in self.response.result.subsets[:-1] if not subset.is_from_importance_threshold]
            if self.response
            else None
        )
        edit_option(self, "sizes", evaluated_sizes)
