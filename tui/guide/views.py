"""A lesson's explanation and checks, and the list of courses, as blocks."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from tui.guide.lesson import COURSE_TITLES, Lesson
from tui.views.blocks import Cell, Panel, Span, Table

if TYPE_CHECKING:
    from tui.guide.outcome import CheckResult, LessonOutcome


def get_check_marker(check: CheckResult, is_pending: bool) -> Span:
    """Return the status icon of `check`. One that cannot be computed yet has not failed."""
    if check.passed:
        return Span("✓", "good")
    return Span("○", "muted") if is_pending and check.error else Span("✗", "bad")


def build_checks_panel(outcome: LessonOutcome) -> Panel:
    """Return the checks with their status and value."""
    rows: list[list[Cell]] = [
        [
            get_check_marker(check, outcome.is_pending),
            check.text if outcome.is_pending and check.error else f"{check.text}: {check.display}",
        ]
        for check in outcome.checks
    ]
    passed_count = sum(check.passed for check in outcome.checks)
    return Panel(f"Checks · {passed_count} of {len(rows)}", [Table([], rows, wrap_column=1)])


def build_course_panel(
    course: str, lessons: Sequence[Lesson], completed_ids: Collection[str], cursor: int | None = None
) -> Panel:
    """Return the `lessons` of `course` with the learner's progress."""
    rows: list[list[Cell]] = [
        [
            Span("✓", "good") if lesson.id in completed_ids else Span("○", "muted"),
            Span(lesson.id, "muted"),
            lesson.title,
            Span(lesson.step, "muted"),
        ]
        for lesson in lessons
    ]
    table = Table([], rows, optional_columns=[3], cursor=cursor, preferred_text_width=44)
    return Panel(f"{COURSE_TITLES[course]} · {format_progress(lessons, completed_ids)}", [table])


def format_progress(lessons: Sequence[Lesson], completed_ids: Collection[str]) -> str:
    """Return how many of `lessons` are in `completed_ids`, as text."""
    return f"{sum(lesson.id in completed_ids for lesson in lessons)} of {len(lessons)} done"
