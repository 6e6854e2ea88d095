"""The screen of the `imbalance` step."""

from engine.schema.steps.imbalance import Result
from tui import bindings
from tui.screens.leaderboard_screen import LeaderboardScreen
from tui.views.steps.imbalance import State
from tui.widgets.layout import hsplit, vsplit

_RATIOS = (0.02, 0.05, 0.1, 0.25, 0.5, 0.75, 1.0)


class Screen(LeaderboardScreen[Result, State]):
    """Compares methods for handling class imbalance."""

    HELP = """A model rarely predicts a minority class. Each entry is a method that counters this, applied only to the
    training rows of each fold; the test rows keep their class proportions.

    Most methods trade precision for recall, as a lower threshold does. A method improves the model only if it
    improves the first score, which is independent of the threshold, or if its point lies above the precision-recall
    curve. ★ marks the simplest method that is not significantly worse than the best in both that score and F1.

    ECE is the expected calibration error: the mean difference between predicted probability and observed frequency.
    Rebalancing inflates probabilities, and calibration (c on the ROC screen) corrects them. "rows" is the size of the
    training set.

    The ratio is the size of the minority class after resampling, divided by the size of the majority class.
    SMOTE puts each synthetic row between a minority row and one of its nearest minority neighbors."""
    NARROW_PAGES = ("methods", hsplit("method", "curve"), "smote")
    WIDE_PAGES = (vsplit("methods", hsplit("method", "curve", weights=(2, 3))), "smote")
    BINDINGS = [
        bindings.create_binding("right,l", "change_ratio(1)", "ratio", "Change the resampling ratio (also h l)", "←→"),
        bindings.create_hidden_binding("left,h", "change_ratio(-1)"),
        bindings.create_binding("n", "edit_option('smote_neighbors')", "neighbors", "Set SMOTE's number of neighbors"),
    ]

    def action_change_ratio(self, direction: int) -> None:
        """Change the resampling ratio."""
        run = self.session.runs.get(self.step.name)
        if not run or not run.response:
            return
        class_counts, current_ratio = (
            [count for count in run.response.result.class_counts if count],
            self.params.ratio or self.session.recipe.ratio,
        )
        next_ratios = [
            ratio
            for ratio in _RATIOS[::direction]
            if (ratio - current_ratio) * direction > 0 and ratio > min(class_counts) / max(class_counts)
        ]
        if next_ratios:
            self.set_params(f"ratio {next_ratios[0]:g}", ratio=next_ratios[0])
        else:
            self.show_message(
                "The ratio is at its maximum, 1:1."
                if direction > 0
                else "The class counts already satisfy any lower ratio."
            )
