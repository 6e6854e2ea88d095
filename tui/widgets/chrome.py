"""Screen chrome: the header, the step list and the footer."""

import time
from collections.abc import Sequence

from textual.binding import Binding

from engine.schema import formatting
from engine.schema.step_registry import list_steps
from engine.schema.steps.base import Step
from tui.render.lines import (
    Line,
    compute_visible_range,
    fit_line,
    highlight_line,
    justify_line,
    make_padding,
    make_segment,
    measure_line,
    measure_text,
    truncate_line,
)
from tui.session import Session
from tui.step_run import RunStatus, StepRun
from tui.views.blocks import ColorRole
from tui.views.summary_line import format_study_line

STEP_LIST_WIDTH = 22
STATUS_ICONS: dict[RunStatus | None, tuple[str, ColorRole]] = {
    None: (" ", "muted"),
    "running": ("◐", "accent"),
    "done": ("✓", "good"),
    "stale": ("○", "muted"),
    "stopped": ("■", "muted"),
    "failed": ("✗", "bad"),
}
_PROGRESS_BAR_WIDTH = 10
_MIN_TABLE_NAME_WIDTH = 8  # In a narrow header, the table's name is truncated before the target.
_PINNED_BINDING_COUNT = 3


def render_header(session: Session, step: Step, section: str, width: int) -> list[Line]:
    """Render the two header lines: the study and recipe, then `section` with the step's title and progress."""
    study, recipe = session.study, session.recipe
    external_columns = " and ".join(name for name in (study.score_column, study.prediction_column) if name)
    if external_columns:
        recipe_text = f"evaluating {external_columns}"
    elif recipe.model:
        recipe_text = recipe.describe()
    else:
        recipe_text = ""
    recipe_text = " · ".join(
        filter(
            None, [recipe_text, f"k = {recipe.k}" if recipe.k else "", _format_ignored_columns(study.ignored_columns)]
        )
    )
    summary = session.summary and session.summary.replace(task=session.task)
    study_text = format_study_line(summary) if summary else study.source
    study_line = [make_segment(study_text)]
    if summary and measure_text(study_text) > (study_width := width - measure_text(f" Tenfold   {recipe_text} ")):
        target_text = format_study_line(summary, include_counts=False).removeprefix(summary.name)
        name_width = max(study_width - measure_text(target_text), _MIN_TABLE_NAME_WIDTH)
        study_line = [*truncate_line([make_segment(summary.name)], name_width), make_segment(target_text)]
    steps = list_steps(session.task)
    step_position = f"  {steps.index(step) + 1}/{len(steps)}" if step in steps and section == step.section else ""
    return [
        justify_line(
            [make_segment(" Tenfold  ", "accent", bold=True), *study_line],
            [make_segment(f"{recipe_text} ", 2)],
            width,
        ),
        justify_line(
            [
                make_segment(f" {section} › ", "muted"),
                make_segment(step.title, bold=True),
                make_segment(step_position, "muted"),
            ],
            [*_render_progress(session.runs.get(step.name)), make_padding(1)],
            width,
        ),
    ]


def _format_ignored_columns(ignored_columns: Sequence[str]) -> str:
    if not ignored_columns:
        return ""
    if len(ignored_columns) == 1:
        return f"without {ignored_columns[0]}"
    return f"without {formatting.format_count(len(ignored_columns), 'column')}"


def _render_progress(run: StepRun | None) -> Line:
    if run is None:
        return []
    if run.status == "done" and run.response:
        stats = run.response.stats
        parts = [
            formatting.format_count(stats.fit_count, "fit") if stats.fit_count else "",
            f"{stats.cached_fit_count:,} reused" if stats.cached_fit_count else "",
        ]
        return [
            make_segment("✓ ", "good"),
            make_segment(" · ".join(filter(None, [*parts, formatting.format_duration(stats.seconds)])), "muted"),
        ]
    if run.status != "running":
        return [make_segment(f"{run.status} · r to rerun", "bad" if run.status == "failed" else "warning")]
    progress, remaining_seconds = run.progress, run.remaining_seconds
    time_text = f" {time.monotonic() - run.start_time:.0f} s" + (
        f" · {remaining_seconds + 0.5:.0f} s left" if remaining_seconds else ""
    )
    if progress is None or not progress.total_count:
        return [make_segment(progress.unit if progress else "starting", "accent"), make_segment(time_text, "muted")]
    filled_width = _PROGRESS_BAR_WIDTH * progress.completed_count // progress.total_count
    progress_text = f"{progress.unit} {progress.completed_count:,}/{progress.total_count:,} {'━' * filled_width}"
    return [
        make_segment(progress_text, "accent"),
        make_segment("─" * (_PROGRESS_BAR_WIDTH - filled_width) + time_text, "muted"),
    ]


def render_step_list(session: Session, current_step: Step, height: int) -> list[Line]:
    """Render the sidebar of steps with their status icons, scrolled to keep `current_step` visible."""
    lines: list[Line] = []
    step_line_indices: set[int] = set()
    cursor, steps = 0, list_steps(session.task)
    for previous_step, step in zip((None, *steps), steps, strict=False):
        if previous_step is None or previous_step.section != step.section:
            lines.append([make_segment(f" {step.section.upper()}", "muted")])
        icon, color = STATUS_ICONS[session.get_status(step.name)]
        line = [
            make_segment("▸" if step == current_step else " ", "accent"),
            make_segment(f"{icon} ", color),
            make_segment(step.title),
        ]
        if step == current_step:
            cursor, line = len(lines), highlight_line(fit_line(line, STEP_LIST_WIDTH - 1))
        step_line_indices.add(len(lines))
        lines.append(line)
    visible_range = compute_visible_range(len(lines), height, cursor)
    visible_lines = [lines[index] for index in visible_range]
    # An overflow hint replaces the first or last visible line, and so hides that line too.
    for index, arrow, hidden_indices in (
        (0, "↑", range(visible_range.start + 1)),
        (-1, "↓", range(visible_range.stop - 1, len(lines))),
    ):
        if len(hidden_indices) > 1:
            hidden_count = len(step_line_indices.intersection(hidden_indices))
            visible_lines[index] = [make_segment(f"   {arrow} {hidden_count} more", "muted")]
    return [fit_line(line, STEP_LIST_WIDTH) for line in (*visible_lines, *[[]] * (height - len(visible_lines)))]


def render_footer(bindings: Sequence[Binding], width: int) -> Line:
    """Render the key hints that fit in `width`, always keeping the last `_PINNED_BINDING_COUNT`."""
    hints = [
        [
            make_segment(f" {binding.key_display}", "accent", bold=True),
            make_segment(f" {binding.description}", "muted"),
            make_padding(1),
        ]
        for binding in bindings
        if binding.show
    ]
    while len(hints) > _PINNED_BINDING_COUNT and sum(map(measure_line, hints)) > width + 1:
        del hints[-_PINNED_BINDING_COUNT - 1]
    return [segment for hint in hints for segment in hint][:-1]
