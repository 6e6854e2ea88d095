"""Explains why a key has no effect on a step's screen."""

import ast
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from textual import events

from engine.schema.steps.base import Step
from tui.screens.step_screen import StepScreen
from tui.step_run import RunStatus
from tui.views.blocks import View

_ALWAYS_EFFECTIVE_ACTIONS = ("app.quit", "cancel", "cycle_panel", "go_back", "toggle_zoom")
_NO_LESSON = "No lesson is open. G lists the lessons."
_ONE_PANEL = "This screen has only one panel."
_NO_MATRIX = "This key acts on the matrix or the bins, on another page. Tab goes there."
_NO_RUNS = "No run has been scored on this file yet."
_NO_MODEL_FILE = "No saved model is selected. Press m to select one."
_NO_ANOMALY_LABELS = "This needs a target that labels the anomalies. Press t to select one."

# These reasons hold with or without a result. A key is an action, or "step.action" for one step's reason.
_REASONS = {
    "cancel": "Nothing to cancel: this step is not running.",
    "undo": "Nothing to undo.",
    "show_explanation": _NO_LESSON,
    "cycle_lesson": _NO_LESSON,
    "select_model": "This step does not use the recipe's model, so there is none to select here.",
    "improve_recipe": "Automatic improvement needs a target (t), and cannot use your own predictions.",
    "select_positive_class": "Only a classification target has a positive class.",
    "switch_task": "Only a numeric target can switch between classification and regression.",
    "show_run_history": "The run history needs a target (t) and fitted models, and a lesson has none.",
    "select_target": "The table has not been read, so there are no columns to choose from.",
    "relations.ignore_column": "This key ignores one of several features in the ranking, which needs a target (t).",
    "hierarchy.zoom_out": "The whole dendrogram is already shown.",
    "tune.reset_grid": "The grid is already the default one.",
    "history.show_run_history": "This is the run history.",
    "improve.select_model": "The search selects the model. Press a to adopt its best recipe.",
    "improve.improve_recipe": "This is the automatic search. Press b for another budget.",
    "improve.open_final_test": "Adopt the best recipe first, with a.",
    "final.evaluate_holdout": "This recipe's final test has already been started.",
    "final.rerun": "The holdout has not been scored with this recipe. Enter scores it.",
    "predict.go_to_line": _NO_MODEL_FILE,
    "predict.select_input_file": _NO_MODEL_FILE,
    "predict.rerun": _NO_MODEL_FILE,
    "predict.discard_edits": "",  # Esc then leaves the zoomed view, or has nothing to leave.
}
# These reasons hold only if there is a result.
_REASONS_WITH_RESULT = {
    "adopt": "Nothing to adopt: what is selected here would not change the recipe.",
    "apply_fix": "Nothing to fix: no finding here recommends a fix. Press ! for all findings and their options.",
    "show_findings": "This step has no findings.",
    "cycle_panel": _ONE_PANEL,
    "toggle_zoom": _ONE_PANEL,
    "write_report": "A report ends with the final test. Go to that step, run it, and press R there.",
    "rename_cluster": "Select a cluster first.",
    "data.open_duplicates": "The table has no duplicate rows.",
    **{f"history.{name}": _NO_RUNS for name in ("restore_run", "set_reference", "edit_note", "copy_command")},
    "relations.ignore_column": "Select a feature first. The time column cannot be ignored.",
    "metrics.move": _NO_MATRIX,
    "metrics.open": _NO_MATRIX,
    "metrics.cycle_normalization": "This key normalizes a classifier's confusion matrix, and none is on this page.",
    "tune.cycle_parameter_pair": "The grid has no other pair of parameters.",
    "importance.ignore_feature": "The only feature cannot be ignored.",
    "kmeans.select_total_column": "The table has no numeric column to total.",
    "dbscan.open_noise": "No row is noise at this eps.",
    "gmm.open_uncertain": "No row is uncertain in this mixture.",
    "anomaly.open": "No row is flagged at this threshold.",
    "anomaly.open_false_negatives": _NO_ANOMALY_LABELS,
    "anomaly.select_normal_classes": _NO_ANOMALY_LABELS,
}
_NO_RESULT_REASONS: dict[RunStatus | None, str] = {
    "running": "This key needs the step's result, which is still being computed.",
    "failed": "This key needs the step's result, and the step failed.",
    "stopped": "This key needs the step's result, and the step was cancelled. Press r to rerun it.",
}


def explain_missing_result(status: RunStatus | None) -> str:
    """Return why a step with run `status` has no result for a key to act on."""
    return _NO_RESULT_REASONS.get(status, "This key needs the step's result, and the step has not run yet.")


def explain_disabled_action(action: str, step: Step, status: RunStatus | None) -> str:
    """Return why `action` is disabled on the screen of `step`, whose run has `status`."""
    for reasons in (_REASONS, _REASONS_WITH_RESULT if status == "done" else {}):
        if (reason := reasons.get(f"{step.name}.{action}", reasons.get(action))) is not None:
            return reason
    return "This key does not apply to this result." if status == "done" else explain_missing_result(status)


@contextmanager
def explain_ineffective_key(screen: StepScreen[Any, Any], event: events.Key) -> Iterator[None]:
    """Wrap the handling of `event`, and then show why it had no visible effect on `screen`, if so."""
    binding = next((binding for binding in screen.list_bindings() if event.key in binding.key.split(",")), None)
    action, _, arguments = binding.action.partition("(") if binding else ("", "", "")
    parameters = ast.literal_eval(f"({arguments[:-1]},)") if arguments else ()
    status, response, view = screen.session.get_status(screen.step.name), screen.response, screen.get_view()
    session_state, run = screen.session.state, screen.session.runs.get(screen.step.name)
    is_enabled = screen.check_action(action, parameters)
    yield
    if screen.app.screen is not screen or screen.has_message or (is_enabled and action in _ALWAYS_EFFECTIVE_ACTIONS):
        return
    reason = ""
    if binding is None:
        if event.is_printable or event.key in ("enter", "left", "right"):
            name = event.key if not event.is_printable or event.key == "space" else event.character
            reason = f"The {name} key has no function in this step. Press ? for its keys."
    elif not is_enabled:
        reason = explain_disabled_action(action, screen.step, status)
    elif screen.session.state is session_state and screen.session.runs.get(screen.step.name) is run:
        reason = _explain_hidden_change(screen, view) if response else explain_missing_result(status)
    screen.show_message(reason, "warning")


def _explain_hidden_change(screen: StepScreen[Any, Any], previous_view: View) -> str:
    """Return a note if the view differs from `previous_view` only in panels on other pages."""
    view = screen.get_view()
    if view is previous_view or view.findings != previous_view.findings:
        return ""
    changed_names = [name for name, panel in view.panels.items() if panel != previous_view.panels.get(name)]
    if not changed_names or any(map(screen.panel_grid.is_visible, changed_names)):
        return ""
    return f"That changed a panel on another page: {view.panels[changed_names[0]].title}. Tab goes there."
