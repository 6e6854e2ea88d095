"""Dialogs that select the model, the target, the task and the positive class."""

import re

from engine.models.recipe_editing import replace_model
from engine.models.registry import FAMILIES
from engine.schema import formatting
from engine.schema.category_order import sort_for_display
from engine.schema.findings import SuggestedFix
from engine.schema.problem_types import OTHER_TASK, ProblemTypeName
from engine.schema.step_registry import get_step
from engine.schema.study import ColumnSummary, StudySummary
from tui.protocols import StepController
from tui.session import Session
from tui.views.blocks import Cell, Span
from tui.views.scores import get_short_metric_title
from tui.widgets.dialogs import InputDialog, MenuItems, SelectDialog

_CUSTOM_MODEL_ITEM = "custom…"
_TARGET_NAME_PATTERN = re.compile(
    r"target|label|class|y|outcome|survived|species|diagnosis|churn(ed)?|(is_?)?fraud|(sale_?)?price", re.IGNORECASE
)


def select_model(screen: StepController) -> None:
    """Open the model list and set the selected model in the recipe."""

    def apply_model(model: str) -> None:
        if model == _CUSTOM_MODEL_ITEM:
            hint = "A scikit-learn estimator as package.module:name. The current directory is on the import path."
            screen.app.push_screen(InputDialog("Custom model", hint, "", apply_model))
        elif model.strip():
            set_model(screen, model.strip())

    models = {name: FAMILIES[name].description for name in screen.session.list_models()}
    models[_CUSTOM_MODEL_ITEM] = "Any estimator, as package.module:name"
    scores = _format_leaderboard_scores(screen.session)
    items: MenuItems[str] = [
        (name, [name, scores.get(name, ""), Span(description, "muted")]) for name, description in models.items()
    ]
    screen.app.push_screen(SelectDialog("Model", items, apply_model, screen.session.recipe.model, wrap_column=2))


def set_model(screen: StepController, model: str) -> None:
    """Set `model` in the recipe, unless it is the current one."""
    state = screen.session.state
    if model != screen.session.recipe.model:
        screen.update_session_state(state.replace(label=f"model {model}", recipe=replace_model(state.recipe, model)))


def _format_leaderboard_scores(session: Session) -> dict[str, str]:
    """Return each model's formatted score, or an empty dict unless the compare step's response is up to date."""
    response = session.runs["compare"].response if session.get_status("compare") == "done" else None
    if response is None:
        return {}
    metric, models = response.result.metric, response.result.models
    return {
        entry.name: f"{get_short_metric_title(metric)} {formatting.format_score(entry.metrics.get(metric), metric)}"
        for entry in models
    }


def select_overlay(screen: StepController) -> None:
    """Open a dialog that toggles a model in the step's `overlay` parameter."""
    overlaid_models = list(screen.params.overlay)

    def toggle_model(model: str) -> None:
        overlay = (
            [name for name in overlaid_models if name != model]
            if model in overlaid_models
            else [*overlaid_models, model]
        )
        screen.set_params(f"overlay {formatting.format_list(overlay) or 'removed'}", overlay=overlay)

    items: MenuItems[str] = [
        (name, [name, "✓" if name in overlaid_models else "", Span(FAMILIES[name].description, "muted")])
        for name in screen.session.list_models()
    ]
    screen.app.push_screen(SelectDialog("Overlay a model", items, toggle_model))


def select_target(
    screen: StepController, suggested_target: str | None = None, switched_names: frozenset[str] = frozenset()
) -> None:
    """Open the column list, with the cursor on `suggested_target` if given, and set the target and its task.

    The columns in `switched_names` are listed with the other task than the one they have now.
    """
    summary, study = screen.session.summary, screen.session.study
    if summary is None:  # The table is not loaded yet; the data step prompts once it is.
        screen.apply_fix(SuggestedFix("no target", study={"target": None}))
        screen.tenfold_app.show_step(get_step("data"))
        return

    tasks = {column.name: (column.name == study.target and study.task) or column.task for column in summary.columns}
    tasks |= {name: OTHER_TASK[tasks[name]] for name in switched_names}

    def apply_target(name: str | None) -> None:
        if name is None:
            screen.apply_fix(SuggestedFix("no target", study={"target": None}))
        else:
            _set_target(screen, name, tasks[name], f"target {name} ({tasks[name]})")

    def switch_listed_task(name: str | None) -> None:
        is_switchable = name is not None and can_switch_task(screen.session, name)
        select_target(screen, name, switched_names ^ {name} if name and is_switchable else switched_names)

    run = screen.session.runs.get("data")
    summary_by_column = (
        {profile.name: profile.summary for profile in run.response.result.columns} if run and run.response else {}
    )
    items: MenuItems[str | None] = [
        (None, [Span("(none)", "accent"), "", "", Span("unsupervised steps only", "muted")])
    ]
    for column in summary.columns:
        name, is_candidate = column.name, _is_target_candidate(column, summary)
        _, type_cell, distinct_cell = build_column_cells(column)
        task_text = tasks[name] if is_candidate or name in (study.target, *switched_names) else ""
        task_cell = Span(task_text, "muted" if tasks[name] == column.task else "accent")
        values_cell = Span(summary_by_column[name], "muted") if name in summary_by_column else distinct_cell
        items.append((name, [Span(name, "plain" if is_candidate else "muted"), type_cell, task_cell, values_cell]))
    initial_target = suggested_target or study.target or guess_target(summary)
    title, tab_action = "Which column should be predicted?", ("tab", "switch task", switch_listed_task)
    screen.app.push_screen(SelectDialog(title, items, apply_target, initial_target, secondary_action=tab_action))


def can_switch_task(session: Session, column_name: str | None) -> bool:
    """Return whether column `column_name` holds numbers, which either task can predict, or has an explicit task."""
    if column_name == session.study.target and session.study.task:
        return column_name is not None
    columns = session.summary.columns if session.summary else []
    return any(column.name == column_name and column.column_type in ("number", "boolean") for column in columns)


def switch_task(screen: StepController) -> None:
    """Predict the current target by the other task."""
    target, task = screen.session.study.target, screen.session.task
    if target is not None and task:
        _set_target(screen, target, OTHER_TASK[task], f"task {OTHER_TASK[task]}")


def _set_target(screen: StepController, name: str, task: ProblemTypeName, label: str) -> None:
    """Set the target and its task. An inferred task stays unset, and the metric is kept if the task is the same."""
    session = screen.session
    if (name, task) != (session.study.target, session.task):
        changes = {
            "target": name,
            "task": None if task == session.get_inferred_task(name) else task,
            "metric": session.study.metric if task == session.task else None,
        }
        screen.apply_fix(SuggestedFix(label, study=changes))


def select_positive_class(screen: StepController) -> None:
    """Open the class list and set the positive class."""

    def apply_positive_class(label: str) -> None:
        screen.apply_fix(SuggestedFix(f"positive class {label}", study={"positive": label}))

    if summary := screen.session.summary:
        items = [(label, [label]) for label in sort_for_display(summary.classes)]
        screen.app.push_screen(
            SelectDialog("Which is the positive class?", items, apply_positive_class, summary.positive)
        )


def build_column_cells(column: ColumnSummary) -> list[Cell]:
    """Return the name, type and distinct count of `column` as table cells."""
    return [
        column.name,
        Span(column.column_type, "muted"),
        Span(formatting.format_count(column.distinct_count, "value"), "muted"),
    ]


def guess_target(summary: StudySummary) -> str | None:
    """Guess the target column by name, then by position: labels are usually in the last or the first column."""
    first_column, last_column = summary.columns[0], summary.columns[-1]

    def get_sort_key(column: ColumnSummary) -> tuple[bool, ...]:
        is_non_numeric, is_first_or_last = column.column_type != "number", column in (first_column, last_column)
        return (
            bool(_TARGET_NAME_PATTERN.fullmatch(column.name)),
            is_non_numeric and is_first_or_last,
            column is last_column,
            column.distinct_count == 2,
        )

    candidates = [column for column in reversed(summary.columns) if _is_target_candidate(column, summary)]
    return max(candidates, key=get_sort_key).name if candidates else None


def _is_target_candidate(column: ColumnSummary, summary: StudySummary) -> bool:
    return (
        (2 <= column.distinct_count <= 20 or (column.task == "regression" and column.role != "id"))
        and column.column_type not in ("date", "text")
        and 2 * column.missing_count < summary.kept_row_count
    )
