"""Renders a step response as text for standard output."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rich.color import ColorSystem

from engine.schema.base import FrozenStruct
from engine.schema.findings import Finding
from engine.schema.protocol import StepResponse
from engine.schema.step_registry import get_step
from tui.render.lines import Line, make_segment, measure_line, truncate_line, wrap_text
from tui.render.panels import render_finding, render_panel
from tui.views.blocks import Panel
from tui.views.static_view import build_static_view
from tui.views.summary_line import format_recipe_line, format_study_line


def render_response(response: StepResponse[Any], state: FrozenStruct, width: int) -> Iterator[Line]:
    """Yield the title, summary, panels and findings of `response` as lines."""
    step, view = get_step(response.step), build_static_view(response, state)
    yield [make_segment(f"{step.title}: {step.question}", "accent", bold=True)]
    for text in filter(None, (format_study_line(response.study), format_recipe_line(response))):
        yield from ([make_segment(wrapped_line, "muted")] for wrapped_line in wrap_text(text, width))
    for panel in view.panels.values():
        yield from render_titled_panel(panel, width)
    yield from render_findings(view.merge_findings(response.findings), width)


def render_titled_panel(panel: Panel, width: int) -> Iterator[Line]:
    """Yield a heading and the lines of `panel`, truncated to `width`."""
    yield []
    yield _render_heading(panel.title, width)
    yield from (truncate_line(line, width) for line in render_panel(panel, width))


def render_findings(findings: Sequence[Finding], width: int, title: str = "Findings") -> Iterator[Line]:
    """Yield the heading `title` and the lines of `findings`, or nothing if there are none."""
    if findings:
        yield []
        yield _render_heading(title, width)
    for finding in findings:
        yield from render_finding(finding, width)


def format_lines(lines: Iterable[Line], use_color: bool) -> str:
    """Join `lines` into a string, with ANSI color codes if `use_color` is true."""

    def format_line(line: Line) -> str:
        if not use_color:
            return "".join(segment.text for segment in line).rstrip()
        return "".join(
            style.render(text, color_system=ColorSystem.EIGHT_BIT) if style else text for text, style, _ in line
        )

    return "".join(f"{format_line(line)}\n" for line in lines)


def _render_heading(title: str, width: int) -> Line:
    prefix = truncate_line([make_segment("── ", "muted"), make_segment(f"{title} ", bold=True)], width)
    return [*prefix, make_segment("─" * (width - measure_line(prefix)), "muted")]
