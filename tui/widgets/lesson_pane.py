"""Renders the open lesson: a pane with its explanation and checks, or a one-line status bar."""

from typing import TYPE_CHECKING

from tui.guide.lesson_session import LessonSession
from tui.guide.views import build_checks_panel, get_check_marker
from tui.render.lines import Line, format_overflow_hint, make_padding, make_segment, truncate_line, wrap_text
from tui.render.panels import render_panel
from tui.widgets.border import BORDER_WIDTH, draw_border

if TYPE_CHECKING:
    from tui.guide.outcome import LessonOutcome

_MIN_SCREEN_WIDTH = 120
_MIN_PANE_WIDTH, _MAX_PANE_WIDTH = 40, 64
_PREFERRED_GRID_WIDTH = 88


def compute_pane_width(screen_width: int) -> int:
    """Return the width of the lesson pane beside a step's panels, or 0 if `screen_width` leaves no room for it."""
    if screen_width < _MIN_SCREEN_WIDTH:
        return 0
    return max(_MIN_PANE_WIDTH, min(screen_width - _PREFERRED_GRID_WIDTH, _MAX_PANE_WIDTH))


class LessonPane:
    """The explanation above the checks. The explanation scrolls; `overflow_hint` says how if it does not fit."""

    def __init__(self, lesson_session: LessonSession, overflow_hint: str = "") -> None:
        self.scroll_offset = 0
        self._lesson_session = lesson_session
        self._overflow_hint = overflow_hint

    def render_lines(self, width: int, height: int) -> list[Line]:
        """Return exactly `height` lines."""
        outcome = self._lesson_session.get_outcome()
        checks_panel = build_checks_panel(outcome)
        check_lines = render_panel(checks_panel, width - BORDER_WIDTH)
        checks_height = min(len(check_lines) + 2, height // 2)
        text_height = height - checks_height - 2
        lines = render_explanation(outcome, width - BORDER_WIDTH, text_height)
        self.scroll_offset = max(0, min(self.scroll_offset, len(lines) - text_height))
        visible_range = range(self.scroll_offset, min(self.scroll_offset + text_height, len(lines)))
        scroll_hint = format_overflow_hint(visible_range, len(lines))
        footer_text = scroll_hint and (self._overflow_hint or scroll_hint)
        title = self._lesson_session.lesson.title
        return [
            *draw_border(title, lines[self.scroll_offset :], width, text_height + 2, False, footer_text),
            *draw_border(checks_panel.title, check_lines, width, checks_height, False),
        ]


def render_lesson_bar(lesson_session: LessonSession, width: int) -> Line:
    """Render the status of each check, followed by the lesson's summary."""
    outcome = lesson_session.get_outcome()
    markers = [get_check_marker(check, outcome.is_pending) for check in outcome.checks]
    line = [
        make_padding(1),
        *(make_segment(marker.text, marker.color, bold=True) for marker in markers),
        make_segment(f" {lesson_session.lesson.summary}", "accent"),
    ]
    return truncate_line(line, width)


def render_explanation(outcome: LessonOutcome, width: int, height: int) -> list[Line]:
    """Render each section with a run-in heading. Sections are separated by a blank line if all fit in `height`."""
    placeholder = "Waiting for the result…" if outcome.is_pending else "Not available. Press u to undo or r to rerun."
    rendered_sections = []
    for section in outcome.sections:
        heading = f"{section.heading}:"
        first_paragraph, *other_paragraphs = section.paragraphs or [placeholder]
        first_line, *other_lines = [
            text
            for paragraph in (f"{heading} {first_paragraph}", *other_paragraphs)
            for text in wrap_text(paragraph, width)
        ]
        heading_line = [make_segment(heading, "accent", bold=True), make_segment(first_line.removeprefix(heading))]
        rendered_sections.append([heading_line, *([make_segment(text)] for text in other_lines)])
    spaced_lines = [line for lines in rendered_sections for line in (*lines, [])][:-1]
    return spaced_lines if len(spaced_lines) <= height else [line for line in spaced_lines if line]
