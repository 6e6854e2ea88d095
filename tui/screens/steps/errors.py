"""The screen of the `errors` step."""

from engine.schema.steps.errors import Result
from tui import bindings
from tui.screens.step_screen import StepScreen
from tui.views.blocks import clamp_index
from tui.views.steps.errors import State, format_entry_title
from tui.widgets.layout import hsplit, vsplit


class Screen(StepScreen[Result, State]):
    """Shows the error slices and error types, with examples."""

    HELP = """A slice is a subset of rows with a higher error rate than the rest. A pattern is a slice within one
    class: the rows of that class that are misclassified. The vertical line through the error bars is the overall
    error rate.

    Among many candidate rules, some look bad by chance. So each is found on half of the rows and validated on the
    other half. One that fails validation is marked "unconfirmed", and is no reason to act.

    False negatives are positive rows predicted as negative; false positives are the reverse. Confident errors often
    indicate wrong labels. Borderline rows are close to the threshold, whether or not they are predicted correctly.

    In a regression, a slice has a larger MAE than the rest, or predictions that are too low or too high on average.
    The residual column is the mean of actual minus predicted. The largest errors are the top fifth by size.

    Enter opens all rows of the selected entry, the largest errors first, and e there exports them."""
    NARROW_PAGES = (vsplit("list", "detail", weights=(10, 7)), "examples", "contrasts")
    WIDE_PAGES = (vsplit("list", "detail", hsplit("examples", "contrasts", weights=(3, 2)), weights=(14, 10, 9)),)
    BINDINGS = [
        *bindings.create_vertical_bindings("select", "Move through the slices and error types"),
        bindings.create_binding("enter", "open", "rows", "Open the rows of this entry, to view or export them"),
    ]

    def move_cursor(self, result: Result, dx: int, dy: int) -> State:
        return State(clamp_index(self.state.entry_index + dy, len(result.list_error_groups())))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        # The list changes when the search ends, after which an index would select different rows.
        if action == "open" and self.session.get_status(self.step.name) != "done":
            return False
        return super().check_action(action, parameters)

    def action_open(self) -> None:
        """Open the rows of this entry, to view or export them."""
        if self.response:
            index = self.move_cursor(self.response.result, 0, 0).entry_index
            entry = self.response.result.list_error_groups()[index]
            self.open_rows(format_entry_title(entry, self.response.study), [index])
