"""The screen of the `cv` step."""

from collections.abc import Sequence

from engine.schema.findings import SuggestedFix
from engine.schema.steps.cv import Result
from tui import bindings
from tui.screens.step_screen import StepScreen
from tui.views.steps.cv import State
from tui.widgets.layout import Layout, hsplit, vsplit

_FOLD_COUNTS = (2, 3, 4, 5, 10, 20)
_REPEAT_COUNTS = (1, 3, 5, 10)


class Screen(StepScreen[Result, State]):
    """Compares cross-validation strategies, fold by fold."""

    HELP = """Cross-validation splits the rows into folds and predicts each fold with a model fitted on the others.
    K-fold ignores the target, so a fold can have few rows of a rare class. Stratified k-fold gives every fold the
    same proportions of each class, or of each range of a numeric target.

    Both ignore a group or time column. If they score better than the grouped or time folds, the difference is
    optimistic bias: new rows would not reach that score.

    The out-of-fold score is computed from all predictions together, and is the one that other steps show. The mean
    and standard deviation (SD) are of the per-fold scores. Each error bar is one fold's 95% confidence interval, on a
    common scale.

    The number of folds applies to every step. Repeats reshuffle the folds, in this step only."""
    NARROW_PAGES = (vsplit("strategies", hsplit("stratified", "plain")), "positive_rate")
    BINDINGS = [
        bindings.create_binding(
            "plus,equals_sign", "change_fold_count(1)", "folds", "Change the number of folds, for every step", "+ -"
        ),
        bindings.create_hidden_binding("minus", "change_fold_count(-1)"),
        bindings.create_binding(
            "n", "cycle_repeat_count", "repeats", "Repeat the cross-validation 1, 3, 5 or 10 times"
        ),
        bindings.create_binding("enter", "open", "rows", "Open the rows, each with its fold"),
    ]

    def get_pages(self, is_wide: bool) -> Sequence[Layout]:
        names = (
            [strategy.name for strategy in self.response.result.strategies]
            if self.response
            else ["stratified", "plain"]
        )
        first_row, extra_rows = hsplit(*names[:2]), [hsplit(*names[2:])] if names[2:] else []
        if is_wide:
            return (
                (vsplit("strategies", first_row, *extra_rows), "positive_rate")
                if extra_rows
                else (vsplit("strategies", first_row, "positive_rate"),)
            )
        return vsplit("strategies", first_row), vsplit(*extra_rows, "positive_rate")

    def action_change_fold_count(self, direction: int) -> None:
        """Change the number of folds, for every step."""
        current_count = self.session.study.fold_count
        if counts := [count for count in _FOLD_COUNTS[::direction] if (count - current_count) * direction > 0]:
            self.apply_fix(SuggestedFix(f"{counts[0]} folds", study={"folds": counts[0]}))

    def action_cycle_repeat_count(self) -> None:
        """Repeat the cross-validation 1, 3, 5 or 10 times."""
        count = next((count for count in _REPEAT_COUNTS if count > self.params.repeat_count), 1)
        self.set_params(f"{count} repeats" if count > 1 else "no repeats", repeats=count)

    def action_open(self) -> None:
        """Open the rows, each with its fold."""
        self.open_rows("Rows with their folds")
