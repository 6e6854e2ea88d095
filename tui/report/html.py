"""Renders the report as one self-contained HTML file with no scripts."""

from itertools import zip_longest
from typing import Any

import jinja2

from tui.render.sanitize import sanitize_text
from tui.report import svg_charts
from tui.report.builder import Report
from tui.views.blocks import Cell, ColorRole, HeatMap, Panel, Span, Sparkline, Table
from tui.views.summary_line import format_recipe_line, format_study_line

_MAX_NARROW_TABLE_WIDTH = 70  # Characters. A wider table takes both columns of the page.
_MIN_GRAPHIC_WIDTH = 9
_MAX_UNWRAPPED_LENGTH = 50
_TREE_CHARACTERS = tuple("│├╰╷")  # Text trees align only in a monospace font.


def render_html(report: Report) -> str:
    """Render `report` as an HTML document."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tui.report", "."),
        autoescape=True,
        finalize=lambda value: sanitize_text(value) if type(value) is str else value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    template_globals: dict[str, Any] = {
        "charts": svg_charts,
        "get_type_name": lambda value: type(value).__name__,
        "get_color_class": _get_color_class,
        "get_cell_class": _get_cell_class,
        "format_percent": _format_css_percent,
        "is_wide_panel": _is_wide_panel,
        "sort_panels": _sort_panels,
    }
    environment.globals.update(template_globals)
    primary_response = report.primary_response
    template = environment.get_template("page.html.jinja")
    return template.render(
        report=report,
        summary_findings=report.build_summary_findings(),
        name=primary_response.study.name,
        study_line=format_study_line(primary_response.study),
        recipe=format_recipe_line(primary_response),
    )


def _get_color_class(color_role: ColorRole) -> str:
    """Return the CSS class for `color_role`."""
    return f"s{color_role % 8}" if isinstance(color_role, int) else color_role


def _format_css_percent(fraction: float) -> str:
    """Format `fraction`, clipped to the range 0 to 1, as a CSS percentage."""
    return f"{min(fraction, 1) if fraction > 0 else 0:.1%}"


def _get_cell_class(table: Table, column_index: int, cell: Cell) -> str:
    """Return the CSS class for `cell` in column `column_index` of `table`."""
    if not isinstance(cell, str | Span):
        return "" if isinstance(cell, Sparkline) else "graphic"
    text = cell if isinstance(cell, str) else cell.text
    if table.align[column_index : column_index + 1] == ">":
        return "right"
    if text.lstrip()[:1] in _TREE_CHARACTERS:
        return "branch"
    return "wraps" if table.wrap_column == column_index or len(text) > _MAX_UNWRAPPED_LENGTH else ""


def _sort_panels(panels: list[Panel]) -> list[Panel]:
    """Group narrow `panels` so that they fill rows in pairs, keeping the first panel first."""
    return sorted(panels, key=lambda panel: _is_wide_panel(panel) != _is_wide_panel(panels[0]))


def _is_wide_panel(panel: Panel) -> bool:
    """Return whether `panel` has a table or heat map that needs both page columns."""

    def measure_cell(cell: object) -> int:
        if isinstance(cell, str):
            return 2 + len(cell)
        return 2 + (len(cell.text) if isinstance(cell, Span) else _MIN_GRAPHIC_WIDTH)

    def measure_table(table: Table) -> int:
        return sum(max(map(measure_cell, column)) for column in zip_longest(table.header, *table.rows, fillvalue=""))

    def measure_heat_map(heat_map: HeatMap) -> int:
        names = [max(heat_map.rows, key=len, default=""), *heat_map.columns]
        return sum(max(len(name), 3) + 4 for name in names)

    widths = [measure_table(block) for block in panel.blocks if isinstance(block, Table)]
    widths += [measure_heat_map(block) for block in panel.blocks if isinstance(block, HeatMap)]
    return max(widths, default=0) > _MAX_NARROW_TABLE_WIDTH
