"""The screen of the `learning` step."""

from engine.schema.steps.learning import Result
from tui import bindings
from tui.actions.options_form import edit_option
from tui.actions.select_model_and_target import select_overlay
from tui.screens.step_screen import StepScreen
from tui.views.steps.learning import State
from tui.widgets.layout import hsplit, vsplit


class Screen(StepScreen[Result, State]):
    """Shows the learning curve and its bias-variance diagnosis."""

    HELP = """The learning curve fits the model on increasing numbers of training rows. One line is the training score
    and the other the validation score; the bands are 95% confidence intervals.

    A large generalization gap at the right means high variance: the model overfits, and more rows or a simpler model
    help. Two lines that meet near the baseline mean high bias: more rows will not help, but a more flexible model or
    better features may."""
    NARROW_PAGES = (hsplit("curve", vsplit("diagnosis", "sizes"), weights=(8, 5)),)
    WIDE_PAGES = (vsplit("curve", hsplit("sizes", "diagnosis", weights=(3, 2))),)
    BINDINGS = [
        bindings.create_binding("v", "select_overlay", "overlay", "Overlay another model"),
        bindings.create_binding("s", "edit_sizes", "sizes", "Set the training sizes"),
    ]

    def action_select_overlay(self) -> None:
        """Overlay another model."""
        select_overlay(self)

    def action_edit_sizes(self) -> None:
        """Set the training sizes."""
        edit_option(self, "sizes")
