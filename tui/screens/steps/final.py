"""The screen of the `final` step."""

from collections.abc import Sequence
from functools import partial

from engine.schema import formatting
from engine.schema.category_order import get_display_order, move_in_display_order
from engine.schema.holdout_usage import list_holdout_evaluations
from engine.schema.steps.final import Result
from tui import bindings
from tui.actions import export
from tui.history import list_change_labels
from tui.screens.step_screen import StepScreen
from tui.views.blocks import Panel, Paragraph, View, clamp_index
from tui.views.steps.final import State, build_decisions_panel
from tui.widgets.layout import Layout, hsplit, vsplit

_NARROW_REGRESSION_PAGES = (vsplit("summary", hsplit("scores", "intervals", weights=(5, 3))), "fit", "decisions")
_WIDE_REGRESSION_PAGES = (vsplit("summary", hsplit(vsplit("scores", "intervals", "decisions"), "fit")),)


class Screen(StepScreen[Result, State]):
    """Evaluates the recipe on the holdout, and saves the model."""

    HELP = """The holdout (test set) was split off when the table was opened, and no other step has used its labels.
    Here the recipe is fitted on all training rows and scored on the holdout. That is the score to report.

    The cross-validation score is shown beside it. The recipe was selected by that score, so it has a small optimistic
    bias; a significant difference is reported as a finding.

    For regression, prediction intervals are calibrated on the cross-validation residuals. Their coverage is the
    fraction of holdout rows whose target lies inside its interval.

    Each distinct recipe or seed scored here is one holdout evaluation. Selecting a model by its holdout score biases
    that score, so evaluations are counted, and clearing the cache does not reset the count.

    Press s to refit the recipe on all rows, including the holdout, and save it for the predict step."""
    NARROW_PAGES = (vsplit("summary", hsplit("scores", "matrix", weights=(5, 3))), "decisions")
    WIDE_PAGES = (vsplit("summary", hsplit("scores", "matrix", weights=(3, 2)), "decisions", weights=(5, 18, 10)),)
    BINDINGS = [
        bindings.create_binding("enter", "evaluate_holdout", "evaluate", "Score the recipe on the holdout"),
        bindings.create_binding("s", "save_model", "save model", "Refit the recipe on all rows, and save it"),
        bindings.create_binding("R", "write_report", "report", "Write the report, as .html, .md or .json"),
        bindings.create_binding(
            "e", "export", "export", "Export a scikit-learn script, the rows, the recipe or this result"
        ),
        *bindings.create_horizontal_bindings("", "Move through the classes of the confusion matrix"),
        bindings.create_binding(
            "w", "open", "errors", "Open the rows that are misclassified or outside their interval"
        ),
    ]

    def ensure_started(self) -> None:
        """Reset the view state without starting the step: only Enter evaluates the holdout."""
        self.state = State(list_change_labels(self.session.history))
        if self.session.get_status(self.step.name) == "stale":
            self.session.stop_step(self.step.name)

    def get_pages(self, is_wide: bool) -> Sequence[Layout]:
        if not self.response:
            return [vsplit("summary", "decisions")]
        if not self.response.result.confusion:
            return _WIDE_REGRESSION_PAGES if is_wide else _NARROW_REGRESSION_PAGES
        if len(self.response.result.confusion.labels) <= (4 if is_wide else 2):
            return super().get_pages(is_wide)
        # A confusion matrix with many classes needs the full width.
        if is_wide:
            return [vsplit("summary", hsplit("scores", "decisions", weights=(3, 2))), "matrix"]
        return [vsplit("summary", "scores"), "matrix", "decisions"]

    def move_cursor(self, result: Result, dx: int, dy: int) -> State:
        if not result.confusion:
            return self.state
        labels, class_index = result.confusion.labels, self.state.class_index
        class_index = get_display_order(labels)[0] if class_index is None else clamp_index(class_index, len(labels))
        class_index = move_in_display_order(labels, class_index, dx)
        return self.state.replace(class_index=class_index) if dx else self.state

    def build_placeholder_view(self) -> View:
        study, summary = self.session.study, self.session.summary
        supervised_summary = summary if summary and summary.task else None
        if self.session.get_status(self.step.name) == "running":
            panel = Panel("Evaluating on the holdout", [Paragraph("Fitting the recipe on all training rows…", "muted")])
        elif supervised_summary and not supervised_summary.holdout_count and not study.test_file:
            text = "Press Enter for the cross-validation score, or o to set a holdout fraction or a test file."
            panel = Panel("No holdout", [Paragraph(text)])
        else:
            if study.test_file:
                rows_text = f"the rows of {study.test_file}"
            elif supervised_summary:
                rows_text = f"the {supervised_summary.holdout_count:,} holdout rows"
            else:
                rows_text = "the holdout"
            evaluation_count = (
                len(
                    list_holdout_evaluations(
                        supervised_summary.digest, supervised_summary.target, study.holdout_namespace
                    )
                )
                if supervised_summary and not study.test_file
                else 0
            )
            usage_text = (
                f" So far: {formatting.format_count(evaluation_count, 'evaluation')}." if evaluation_count else ""
            )
            advice = f"Do this after model selection: each recipe scored here is one holdout evaluation.{usage_text}"
            prompt = Paragraph(f"Press Enter to score the recipe on {rows_text}.", "accent", bold=True)
            panel = Panel("Holdout evaluation", [prompt, Paragraph(advice, "muted")])
        return View({"summary": panel, "decisions": build_decisions_panel(self.session.recipe, self.state.decisions)})

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        status = self.session.get_status(self.step.name)
        if action == "evaluate_holdout":
            return status not in ("running", "done")
        if action == "write_report":
            return status == "done"
        if action == "save_model":
            return self.response is not None
        if action == "rerun":
            return status not in (None, "stale")
        return super().check_action(action, parameters)

    def action_evaluate_holdout(self) -> None:
        """Score the recipe on the holdout."""
        self.session.start_step(self.step.name)
        self.repaint()

    def action_save_model(self) -> None:
        """Refit the recipe on all rows, and save it."""
        request = self.get_displayed_request()
        export.prompt_output_file(self, request, "model.tenfold", partial(export.request_export, self, request, "save"))

    def action_open(self) -> None:
        """Open the rows that are misclassified, or outside their prediction interval."""
        is_regression = self.response and self.response.study.task == "regression"
        self.open_rows("Rows outside their interval" if is_regression else "Misclassified rows", [1])
