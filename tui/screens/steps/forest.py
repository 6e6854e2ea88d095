"""The screen of the `forest` step."""

from engine.schema.steps.forest import Result
from tui import bindings
from tui.screens.leaderboard_screen import LeaderboardScreen
from tui.views.steps.forest import State
from tui.widgets.layout import vsplit


class Screen(LeaderboardScreen[Result, State]):
    """Compares a single tree with forests, and shows the out-of-bag error."""

    HELP = """A random forest averages many trees, each grown on a bootstrap sample with a random subset of features
    at each split. Extra trees also randomize the split thresholds. One tree has high variance; averaging reduces it.
    "gap" is the generalization gap: the training score's lead over the cross-validation score. A forest's is always
    large, and that alone is not a problem.

    Each bootstrap sample omits about a third of the rows. Predicting every row with the trees that omitted it gives
    the out-of-bag error, with no extra fits. Once the curve is flat, more trees only cost time. The dotted line is
    the cross-validated error. Bootstrap samples ignore duplicate rows, groups and time, so where the two differ,
    trust cross-validation. For regression the error is the RMSE, in the target's units."""
    NARROW_PAGES = (vsplit("models", "out_of_bag"),)
    BINDINGS = [
        bindings.create_binding("n", "edit_option('trees')", "trees", "Set the number of trees"),
        bindings.create_binding("d", "edit_option('depth')", "depth", "Set the maximum depth of the trees"),
        bindings.create_binding(
            "s", "edit_option('sample_share')", "rows", "Set the fraction of rows sampled per tree"
        ),
        bindings.create_binding(
            "c", "edit_option('column_share')", "features", "Set the fraction of features per split"
        ),
    ]
