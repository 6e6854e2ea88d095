"""Renders tables and heat maps as lines."""

import math
from collections.abc import Sequence

from tui.render.lines import (
    Line,
    compute_visible_range,
    fit_line,
    format_overflow_hint,
    highlight_line,
    make_padding,
    make_segment,
    measure_text,
    wrap_text,
)
from tui.theme import appearance
from tui.views.blocks import Bar, Cell, ColorRole, ErrorBar, HeatMap, Span, Sparkline, Table

_COLUMN_SPACING = 2
_MIN_GRAPHIC_WIDTH, _MAX_GRAPHIC_WIDTH = 6, 44
_MIN_TEXT_WIDTH = 6
_MAX_MEASURED_ROWS = 300


def render_table(table: Table, width: int, height: int | None = None) -> list[Line]:
    """Render `table` in `width` cells. `height` limits only a table that has a cursor."""
    row_count, header_height = len(table.rows), int(bool(table.header))
    visible_range = range(row_count)
    if table.cursor is not None and height is not None and row_count + header_height > height:
        visible_range = compute_visible_range(row_count, height - header_height - 1, table.cursor)
    gutter_width = int(table.cursor is not None and table.cursor_column is None)
    measured_rows = [
        *table.rows[:_MAX_MEASURED_ROWS],
        *table.rows[max(visible_range.start, _MAX_MEASURED_ROWS) : visible_range.stop],
    ]
    widths, spacing = _compute_column_widths(table, measured_rows, width - gutter_width)

    def render_row(cells: Sequence[Cell], is_selected: bool) -> list[Line]:
        rendered_cells = {
            index: _render_cell(
                cells[index] if index < len(cells) else "",
                column_width,
                _get_alignment(table, index),
                index == table.wrap_column,
            )
            for index, column_width in widths.items()
        }
        lines = []
        for line_index in range(max(map(len, rendered_cells.values()), default=1)):
            line = [make_segment("▸" if is_selected and not line_index else " ", "accent")] * gutter_width
            for display_index, (index, cell_lines) in enumerate(rendered_cells.items()):
                cell_line = cell_lines[line_index] if line_index < len(cell_lines) else [make_padding(widths[index])]
                line += [
                    make_padding(spacing if display_index else 0),
                    *(highlight_line(cell_line) if is_selected and index == table.cursor_column else cell_line),
                ]
            lines.append(highlight_line(fit_line(line, width)) if is_selected and gutter_width else line)
        return lines

    body = [render_row(table.rows[index], index == table.cursor) for index in visible_range]
    if table.cursor is not None and height is not None:
        # Wrapped rows are taller than one line, so more rows may need to be hidden.
        while len(body) > 1 and sum(map(len, body)) + header_height + (len(visible_range) < row_count) > height:
            drop_last = visible_range.stop - 1 - table.cursor >= table.cursor - visible_range.start
            body, visible_range = (body[:-1], visible_range[:-1]) if drop_last else (body[1:], visible_range[1:])
    header = render_row([Span(name, "muted") for name in table.header], False) if header_height else []
    footer = (
        [[make_padding(gutter_width), make_segment(format_overflow_hint(visible_range, row_count), "muted")]]
        if len(visible_range) < row_count
        else []
    )
    return [*header, *(line for lines in body for line in lines), *footer]


def _get_alignment(table: Table, column_index: int) -> str:
    return table.align[column_index] if column_index < len(table.align) else "<"


def _compute_column_widths(table: Table, rows: Sequence[Sequence[Cell]], width: int) -> tuple[dict[int, int], int]:
    """Return the width of each visible column by index, and the spacing between columns."""
    widths: dict[int, int] = {}
    graphic_indices = set()
    for row in (table.header, *rows):
        for index, cell in enumerate(row):
            widths[index] = max(widths.get(index, 0), _measure_cell(cell))
            if isinstance(cell, Bar | ErrorBar):
                graphic_indices.add(index)
    widths = {index: column_width for index, column_width in widths.items() if column_width}
    if table.priority_column in widths:
        widths[table.priority_column] = min(widths[table.priority_column], width // 2)
    fixed_indices = {*graphic_indices, table.priority_column}
    truncatable_indices = [
        index for index in widths if _get_alignment(table, index) == "<" and index not in fixed_indices
    ]

    def compute_overflow(spacing: int, max_text_width: float = math.inf) -> float:
        required_width = sum(
            min(column_width, max_text_width) if index in truncatable_indices else column_width
            for index, column_width in widths.items()
        )
        return required_width + spacing * (len(widths) - 1) - width

    for index in table.optional_columns:
        if compute_overflow(1, table.preferred_text_width) > 0:
            widths.pop(index, None)
    # Drop optional error bars before reducing the spacing between columns.
    if compute_overflow(_COLUMN_SPACING, table.preferred_text_width) > 0:
        for index in table.optional_columns:
            if any(isinstance(cell, ErrorBar) for row in rows for cell in row[index : index + 1]):
                widths.pop(index, None)
    spacing = _COLUMN_SPACING if compute_overflow(_COLUMN_SPACING, table.preferred_text_width) <= 0 else 1
    max_text_width = min(max(widths.values(), default=0), width)
    while max_text_width > _MIN_TEXT_WIDTH and compute_overflow(spacing, max_text_width) > 0:
        max_text_width -= 1
    widths = {
        index: min(column_width, max_text_width) if index in truncatable_indices else column_width
        for index, column_width in widths.items()
    }
    graphic_indices &= widths.keys()
    extra_width = max(0, -int(compute_overflow(spacing))) // max(len(graphic_indices), 1)
    return widths | {index: min(widths[index] + extra_width, _MAX_GRAPHIC_WIDTH) for index in graphic_indices}, spacing


def _measure_cell(cell: Cell) -> int:
    """Return the width of `cell` before it is truncated or stretched."""
    if isinstance(cell, Bar | ErrorBar):
        return _MIN_GRAPHIC_WIDTH
    if isinstance(cell, Sparkline):
        return len(cell.counts)
    return measure_text(cell if isinstance(cell, str) else cell.text)


def _render_cell(cell: Cell, width: int, align: str, should_wrap: bool) -> list[Line]:
    if isinstance(cell, Bar):
        full_cell_count, eighths = divmod(round(_clip_fraction(cell.fraction) * width * 8), 8)
        text = "█" * full_cell_count + " ▏▎▍▌▋▊▉"[eighths].strip()
        indent = min(round(_clip_fraction(cell.start) * width), width - len(text))
        return [fit_line([make_segment(" " * indent + text, cell.color)], width)]
    if isinstance(cell, ErrorBar):
        return [_render_error_bar(cell, width)]
    if isinstance(cell, Sparkline):
        max_count = max(cell.counts, default=0) or 1
        levels = "".join(" ▁▂▃▄▅▆▇"[math.ceil(7 * _clip_fraction(count / max_count))] for count in cell.counts)
        return [fit_line([make_segment(levels, cell.color)], width)]
    span = Span(cell) if isinstance(cell, str) else cell
    wrapped_lines = wrap_text(span.text, width) if should_wrap and measure_text(span.text) > width else [span.text]
    return [fit_line([make_segment(text, span.color, span.bold)], width, align) for text in wrapped_lines]


def _render_error_bar(error_bar: ErrorBar, width: int) -> Line:
    low, value, high = (
        round(_clip_fraction(fraction) * (width - 1)) for fraction in (error_bar.low, error_bar.value, error_bar.high)
    )
    cells = [make_segment("─", error_bar.color) if low <= index <= high else make_padding(1) for index in range(width)]
    if error_bar.reference is not None:
        index = round(_clip_fraction(error_bar.reference) * (width - 1))
        cells[index] = make_segment("┼", error_bar.color) if low <= index <= high else make_segment("┊", "muted")
    cells[value] = make_segment("●", error_bar.color)
    return cells


def _clip_fraction(value: float) -> float:
    """Clip `value` to the range 0 to 1, mapping non-finite values to 0."""
    return max(0.0, min(value, 1.0)) if math.isfinite(value) else 0.0


def render_heat_map(heat_map: HeatMap, width: int, height: int | None = None) -> list[Line]:
    """Render `heat_map` in `width` cells. Its rows are three lines tall if `height` allows."""
    cursor_row, cursor_column = heat_map.cursor or (0, 0)
    label_width = min(max(map(measure_text, [heat_map.corner, *heat_map.rows])), max(width // 3, 9))
    min_cell_width = max((measure_text(span.text) for row in heat_map.cells for span, _ in row), default=1) + 2
    preferred_cell_width = max(min_cell_width, 9, *(measure_text(name) + 1 for name in heat_map.columns))
    cell_width = max(
        min_cell_width, min(preferred_cell_width, (width - label_width - 1) // max(len(heat_map.columns), 1))
    )
    visible_columns = compute_visible_range(
        len(heat_map.columns), (width - label_width - 1) // cell_width, cursor_column
    )
    visible_rows = range(len(heat_map.rows))
    has_hidden_columns = len(visible_columns) < len(heat_map.columns)
    if height is not None and len(visible_rows) + 1 + has_hidden_columns > height:
        visible_rows = compute_visible_range(len(heat_map.rows), height - 2, cursor_row)
    cell_height = 3 if height is not None and 3 * len(visible_rows) + 1 + has_hidden_columns <= height else 1

    header = [*fit_line([make_segment(heat_map.corner, "muted")], label_width), make_padding(1)]
    for column in visible_columns:
        header += [*fit_line([make_segment(heat_map.columns[column], "muted")], cell_width - 1, "^"), make_padding(1)]
    lines = [header]
    for row in visible_rows:
        for line_index in range(cell_height):
            is_middle_line = line_index == cell_height // 2
            row_label = heat_map.rows[row] if is_middle_line else ""
            line = [*fit_line([make_segment(row_label, "muted")], label_width, ">"), make_padding(1)]
            for column in visible_columns:
                span, intensity = heat_map.cells[row][column]
                is_selected = heat_map.cursor == (row, column)
                text = f"[{span.text}]" if is_selected else span.text
                background = appearance.palette.blend(span.color, round(0.06 + 0.44 * _clip_fraction(intensity), 2))
                color_role: ColorRole = "muted" if span.color == "muted" else "plain"
                if is_selected:
                    color_role = "accent"
                cell = make_segment(text if is_middle_line else "", color_role, span.bold or is_selected, background)
                line.append(cell._replace(text=cell.text.center(cell_width)))
            lines.append(line)
    row_hint = format_overflow_hint(visible_rows, len(heat_map.rows))
    column_hint = format_overflow_hint(visible_columns, len(heat_map.columns), "←", "→")
    overflow_hint = f"{row_hint}  {column_hint}".strip()
    return [*lines, [make_segment(overflow_hint, "muted")]] if overflow_hint else lines
