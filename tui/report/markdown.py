"""Renders the report as self-contained Markdown, with plots as text in code blocks."""

import re
from collections.abc import Iterator, Sequence

from engine.schema.findings import Finding
from tui.render.panels import LEVEL_MARKERS, render_panel
from tui.render.sanitize import sanitize_text
from tui.render.text import format_lines
from tui.report.builder import Report
from tui.views.blocks import Block, Cell, HeatMap, Panel, Paragraph, Span, Table
from tui.views.summary_line import format_recipe_line, format_study_line

_PLOT_WIDTH = 90
# Characters that Markdown or its GitHub and GitLab extensions parse as markup, math, a link or a list.
_MARKDOWN_SYNTAX_PATTERN = re.compile(r"[\\`*_\[\]<>|$~&#!@]|:(?=\S)|(?<=www)\.|^[-+=]|(?<=\d)[.)](?=\s)")


def render_markdown(report: Report) -> str:
    """Render `report` as a Markdown document."""
    return "\n\n".join(filter(None, _iter_paragraphs(report))) + "\n"


def _iter_paragraphs(report: Report) -> Iterator[str]:
    yield f"# {_escape_markdown(format_study_line(report.primary_response.study))}"
    yield (recipe := format_recipe_line(report.primary_response)) and f"Recipe: {_escape_markdown(recipe)}"
    yield from ("## Summary", _format_findings(report.build_summary_findings()))
    for section in report.iter_sections():
        yield from (f"## {section.step.title}", section.step.question, _format_findings(section.findings))
        for panel in section.panels:
            yield from (f"### {_escape_markdown(panel.title)}", *map(_format_block, panel.blocks))
    yield from (
        "## Decisions",
        "\n".join(f"{number}. {_escape_markdown(text)}" for number, text in enumerate(report.decisions, 1)),
    )
    yield from (_escape_markdown(f"Skipped {step}: {reason}") for step, reason in report.skip_reasons.items())
    yield from ("### Reproduce this report", _format_code_block(report.command))


def _format_findings(findings: Sequence[Finding]) -> str:
    return "\n".join(f"- {LEVEL_MARKERS[finding.level][0]} {_escape_markdown(finding.text)}" for finding in findings)


def _format_block(block: Block) -> str:
    if isinstance(block, Paragraph):
        return _escape_markdown(block.text)
    if isinstance(block, HeatMap):
        rows: list[list[Cell]] = [
            [name, *(span for span, _ in cells)] for name, cells in zip(block.rows, block.cells, strict=True)
        ]
        return _format_table(Table([block.corner, *block.columns], rows, "<" + ">" * len(block.columns)))
    if isinstance(block, Table):
        return _format_table(block)
    return _format_code_block(format_lines(render_panel(Panel("", [block]), _PLOT_WIDTH), use_color=False).rstrip())


def _format_table(table: Table) -> str:
    """Format `table` as Markdown, omitting graphical cells, which only repeat an adjacent number."""
    rows = [[_get_cell_text(cell) for cell in row] for row in (table.header, *table.rows)]
    text_column_indices = sorted({index for row in rows[1:] for index, text in enumerate(row) if text})

    def format_row(cells: Sequence[str]) -> str:
        return f"| {' | '.join(cells)} |"

    header, *body = (
        format_row([_escape_markdown("".join(row[index : index + 1])) for index in text_column_indices]) for row in rows
    )
    delimiter_row = format_row(
        ["--:" if table.align[index : index + 1] == ">" else "---" for index in text_column_indices]
    )
    return "\n".join([header, delimiter_row, *body]) if text_column_indices else ""


def _get_cell_text(cell: Cell) -> str:
    if isinstance(cell, Span):
        return cell.text
    return cell if isinstance(cell, str) else ""


def _format_code_block(text: str) -> str:
    """Wrap `text` in a code fence longer than any run of backticks in it."""
    fence = "`" * max([3, *(len(backticks) + 1 for backticks in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"


def _escape_markdown(text: str) -> str:
    return _MARKDOWN_SYNTAX_PATTERN.sub(lambda match: f"\\{match[0]}", sanitize_text(text))
