"""The screen of the `importance` step."""

from collections.abc import Sequence

from engine.schema import formatting
from engine.schema.metrics import METRICS
from engine.schema.steps.importance import Result
from tui import bindings
from tui.screens.step_screen import StepScreen
from tui.views.blocks import clamp_index
from tui.views.steps.importance import State, get_selected_index
from tui.widgets.layout import Layout, hsplit, vsplit

_COMPACT_LAYOUT_MAX_COLUMNS = 4  # Up to this many, the table and the curve fit on one narrow page.


class Screen(StepScreen[Result, State]):
    """Shows permutation importance and partial dependence."""

    HELP = """Permutation importance is how much the score worsens when one feature is shuffled among rows that the
    model was not trained on. A gray feature's confidence interval includes 0, so its importance is not significant.
    Correlated features substitute for each other, so each appears less important than it is.

    Impurity importance is a feature's fraction of the trees' total impurity decrease on the training rows. It is
    biased toward features with many distinct values, even random ones, so trust permutation importance where the two
    disagree.

    The curve is the partial dependence: the mean prediction if every row had that value, computed on 100 rows of each
    fold. The band is the range over the folds. It describes the model, not a causal effect. For a text feature, each
    word is removed from the rows that contain it, to measure how much it adds to the prediction."""
    NARROW_PAGES = ("columns", "curve")
    WIDE_PAGES = (hsplit("columns", vsplit("curve", "pairs"), weights=(3, 2)),)
    BINDINGS = [
        *bindings.create_vertical_bindings("feature", "Select a feature"),
        bindings.create_binding(
            "enter", "open", "curve", "Open the feature's partial dependence curve, or its top words"
        ),
        bindings.create_binding("d", "ignore_feature", "ignore", "Ignore this feature, to see the score without it"),
    ]

    def get_pages(self, is_wide: bool) -> Sequence[Layout]:
        is_compact = self.response and len(self.response.result.columns) <= _COMPACT_LAYOUT_MAX_COLUMNS
        return (vsplit("columns", "curve"),) if is_compact and not is_wide else super().get_pages(is_wide)

    def move_cursor(self, result: Result, dx: int, dy: int) -> State:
        return State(result.columns[clamp_index(get_selected_index(result, self.state) + dy, len(result.columns))].name)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "ignore_feature":
            return self.response is not None and len(self.response.result.columns) > 1
        return super().check_action(action, parameters)

    def action_ignore_feature(self) -> None:
        """Ignore this feature, to see the score without it."""
        if self.response:
            result = self.response.result
            name = result.columns[get_selected_index(result, self.state)].name
            self.apply_fix(self.session.state.build_ignore_fix(name))
            if result.score:
                title, score = METRICS[result.metric].title, formatting.format_score(result.score, result.metric)
                self.show_message(f"Ignored {name}; with it {title} was {score}. Press u to undo.")

    def action_open(self) -> None:
        """Open the feature's partial dependence curve, or its top words."""
        self.panel_grid.focused_panel, self.panel_grid.is_zoomed = "curve", True
        self.repaint()

    def action_go_back(self) -> None:
        self.panel_grid.focused_panel = "columns"
        super().action_go_back()
