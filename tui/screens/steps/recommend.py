"""Screen of the `recommend` step."""

from engine.schema.steps.recommend import Result
from tui import bindings
from tui.actions.options_form import edit_option
from tui.screens.step_screen import StepScreen
from tui.views.blocks import clamp_index
from tui.views.steps.recommend import State, get_selected_segment
from tui.widgets.layout import hsplit, vsplit


class Screen(StepScreen[Result, State]):
    """Recommendations, with cursors over the users and the segments."""

    HELP = """Each row is a user and each column an item. Users are segmented by their normalized item counts,
    regardless of how active they are. A segment's top items are those that its users have interacted with more often
    than other users.

    Only items absent from a user's history are recommended. The confidence estimates the fraction of similar users
    who have interacted with the item, from the user's segment and an item-item model. It is not a purchase
    probability.

    For evaluation, one item of each user is held out and the model is refitted without those items. The hit rate is
    how often the held-out item ranks in the top N. The recommendations are worth using if they beat the popularity
    baseline."""
    NARROW_PAGES = (
        vsplit(hsplit("users", "recommendations"), "hit_rate", weights=(11, 6)),
        vsplit("segments", "top_items"),
    )
    WIDE_PAGES = (hsplit(vsplit("hit_rate", "users"), vsplit("recommendations", "segments", "top_items")),)
    BINDINGS = [
        *bindings.create_vertical_bindings("user", "Move through the users"),
        bindings.create_binding("slash", "find_user", "find user", "Go to a user by ID or line", "/"),
        *bindings.create_horizontal_bindings("segment", "Move through the segments"),
        bindings.create_binding("enter", "open", "rows", "Open this segment's users with their recommendations"),
    ]

    def move_cursor(self, result: Result, dx: int, dy: int) -> State:
        """Move the user cursor by `dy`, or the segment cursor by `dx`."""
        self.panel_grid.focused_panel = "users" if dy else "segments"
        if dy:
            return State(clamp_index(self.state.cursor + dy, len(result.users)))
        return self.state.replace(
            segment=clamp_index(get_selected_segment(result, self.state) + dx, len(result.clusters))
        )

    def ensure_started(self) -> None:
        """Start the step if needed, resetting view state that refers to a stale result."""
        if self.session.get_status(self.step.name) == "stale":  # The new list starts at the requested user.
            self.state = State()
        super().ensure_started()

    def action_find_user(self) -> None:
        """Prompt for the ID or line number of a user to display."""
        self.panel_grid.focused_panel = "users"
        edit_option(self, "user")

    def action_open(self) -> None:
        """Open the users of the selected segment with their recommendations."""
        if self.response:
            segment = get_selected_segment(self.response.result, self.state)
            self.open_rows(self.response.result.clusters[segment].name, [segment])
