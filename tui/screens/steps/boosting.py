"""The screen of the `boosting` step."""

from engine.schema.leaderboard import LeaderboardEntry
from engine.schema.steps.boosting import Result
from tui import bindings
from tui.screens.leaderboard_screen import LeaderboardScreen
from tui.views.leaderboard import find_entry
from tui.views.steps.boosting import State
from tui.widgets.layout import hsplit, vsplit


class Screen(LeaderboardScreen[Result, State]):
    """Shows gradient boosting's loss curves and compares learning rates."""

    HELP = """Gradient boosting adds one small tree per round, fitted to the errors of the earlier trees. The learning
    rate scales each tree's contribution: a low rate needs more rounds and sometimes scores a little better.

    The training loss always decreases. Early stopping ends training once the validation loss stops decreasing. That
    loss is measured on a validation set of 10% of the fold's training rows, so the test rows do not influence it.
    With a patience of 0, or under 300 rows, the number of rounds is fixed and the curve shows the loss on the test
    rows.

    The curves are from the last fold: log loss, or for regression the RMSE in the target's units. With a log target,
    early stopping uses the error of the logarithm, so it may not stop near the lowest RMSE. The scores are out-of-fold
    over all folds, and ★ marks the recommended model."""
    NARROW_PAGES = (hsplit("loss", vsplit("models", "early_stopping"), weights=(1, 1)), "rates")
    WIDE_PAGES = (vsplit(hsplit("loss", "rates"), hsplit("models", "early_stopping", weights=(7, 3))),)
    BINDINGS = [
        bindings.create_binding("s", "edit_option('rate')", "rate", "Set the learning rate"),
        bindings.create_binding("d", "edit_option('depth')", "depth", "Set the depth of each tree"),
        bindings.create_binding("n", "edit_option('rounds')", "rounds", "Set the maximum number of rounds"),
        bindings.create_binding("w", "edit_option('patience')", "", "Set the early-stopping patience, in rounds"),
    ]

    def get_selected_entry(self, result: Result) -> LeaderboardEntry:
        return find_entry(result.models, self.state.selected_name, result.curves[0].name)
