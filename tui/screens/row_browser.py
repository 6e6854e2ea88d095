"""A paginated browser for the rows that a step selects."""

from collections.abc import Callable

from engine.schema import formatting
from engine.schema.protocol import (
    EngineMessage,
    ExpressionPreview,
    FetchRows,
    JobFailed,
    RowPage,
    RowQuery,
    StepRequest,
)
from tui import bindings
from tui.actions.derive_and_filter import FILTER_HINT
from tui.actions.export import prompt_output_file, request_export
from tui.render.lines import (
    Line,
    compute_visible_range,
    fit_line,
    format_overflow_hint,
    make_segment,
    measure_text,
    wrap_text,
)
from tui.render.tables import render_table
from tui.screens.base import CanvasScreen
from tui.views.blocks import Cell, Panel, Span, Table, build_key_value_table, clamp_index
from tui.views.steps.data import infer_alignment
from tui.widgets.border import BORDER_WIDTH, draw_border
from tui.widgets.dialogs import InputDialog, PagerDialog
from tui.widgets.expression_dialog import ExpressionDialog, PreviewCallback

_PAGE_SIZE = 300
_PREFETCH_ROW_COUNT = 75  # Fetch the next page when the cursor is this close to a page boundary.
_MAX_CELL_WIDTH = 60
_MIN_TRUNCATED_CELL_WIDTH = 20
_PREVIEW_ROW_COUNT = 8
_SEARCH_HINT = "Keeps the rows in which any cell contains this text, in any case. Leave it empty for all rows."


class RowBrowserScreen(CanvasScreen):
    """Shows the rows of `request` that `row_selector` selects, fetching one page at a time."""

    HELP = """Each row is identified by its line number in the file. Cells show the file's raw text. Columns added by
    the step, such as a prediction or a cluster, come first.

    Sorting follows the column's type, with missing values last. The search keeps the rows in which any cell contains
    a text. The filter keeps those for which an SQL condition is true, and can use the added columns, as in
    p_yes > 0.9. All three combine, and change only this list and its export, never the study."""
    BINDINGS = [
        *bindings.create_vertical_bindings("", "Move through the rows"),
        *bindings.create_horizontal_bindings("", "Move through the columns"),
        bindings.create_binding("end,G", f"move(0, {10**12})", "", "Last row"),
        bindings.create_binding("home,g", f"move(0, {-(10**12)})", "", "First row"),
        bindings.create_binding("s", "cycle_sort", "sort", "Sort by this column: ascending, descending, then unsorted"),
        bindings.create_binding("slash", "edit_search", "search", "Search all columns for a text", "/"),
        bindings.create_binding("f", "edit_filter", "filter", "Filter these rows by an SQL condition"),
        bindings.create_binding("c", "clear_query", "clear", "Clear the sort, the search and the filter"),
        bindings.create_binding("enter", "open", "details", "Show every cell of this row in full"),
        bindings.create_binding("e", "export", "export", "Write these rows as CSV"),
        bindings.create_binding("escape", "app.pop_screen", "back", "Back to the step"),
    ]

    def __init__(self, title: str, request: StepRequest, row_selector: list[int]) -> None:
        super().__init__()
        self._panel_title, self._request, self._row_selector = title, request, row_selector
        self._page: RowPage | None = None
        self._column_layouts: dict[int, tuple[int, str]] = {}
        self._error_message = ""
        self.is_fetching = False
        self._cursor_row, self._cursor_column, self._first_column = 0, 1, 1
        self._query = self._page_query = RowQuery()  # They differ until the reply to `_query` arrives.

    def render_content(self, width: int, height: int) -> list[Line]:
        page, inner_width = self._page, width - BORDER_WIDTH
        query_lines = self._render_query(inner_width)
        visible_rows = (
            compute_visible_range(page.total_count, height - 3 - len(query_lines), self._cursor_row)
            if page and page.total_count
            else range(0)
        )
        if not self._error_message and (page is None or not _contains_rows(page, visible_rows)):
            self._fetch_page()
            return draw_border(
                self._panel_title, [*query_lines, [make_segment("Fetching rows…", "muted")]], width, height
            )
        if page is None or self._error_message:
            error_lines = [[make_segment(part, "bad")] for part in wrap_text(self._error_message, inner_width)]
            return draw_border(self._panel_title, [*query_lines, *error_lines], width, height)
        if not _contains_rows(
            page,
            range(
                max(0, self._cursor_row - _PREFETCH_ROW_COUNT),
                min(page.total_count, self._cursor_row + _PREFETCH_ROW_COUNT),
            ),
        ):
            self._fetch_page()
        columns = self._scroll_to_cursor_column(page, inner_width)
        table = self._build_table(page, visible_rows, [0, *columns])
        scroll_hint = format_overflow_hint(range(columns.start - 1, columns.stop - 1), len(page.header) - 1, "←", "→")
        footer_text = (
            f"{scroll_hint}  row {min(self._cursor_row + 1, page.total_count):,} of {page.total_count:,}".strip()
        )
        lines = [fit_line(line, inner_width) for line in render_table(table, inner_width)]
        if not page.total_count:
            lines.append([make_segment("No row matches.", "muted")])
        count_text = _format_match_count(page) if self._page_query == self._query else "updating…"
        return draw_border(
            f"{self._panel_title} · {count_text}", [*query_lines, *lines], width, height, footer_text=footer_text
        )

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """Return whether `action` is enabled."""
        return self._query != RowQuery() if action == "clear_query" else True

    def action_move(self, dx: int, dy: int) -> None:
        """Move the cursor by `dx` columns and `dy` rows."""
        if self._page:
            self._cursor_row = clamp_index(self._cursor_row + dy, self._page.total_count)
            self._cursor_column = clamp_index(self._cursor_column + dx, len(self._page.header))
            self.repaint()

    def action_cycle_sort(self) -> None:
        """Sort by this column: ascending, descending, then unsorted."""
        query = self._query
        if query.sort_column_index != self._cursor_column:
            self._set_query(query.replace(sort_column_index=self._cursor_column, is_descending=False))
        elif query.is_descending:
            self._set_query(query.replace(sort_column_index=None, is_descending=False))
        else:
            self._set_query(query.replace(is_descending=True))

    def action_edit_search(self) -> None:
        """Search all columns for a text."""

        def apply_search(text: str) -> None:
            self._set_query(self._query.replace(search_text=text.strip()))

        self.app.push_screen(InputDialog("Search", _SEARCH_HINT, self._query.search_text, apply_search))

    def action_edit_filter(self) -> None:
        """Filter these rows by an SQL condition. The editor shows the matches or the error while the user types."""

        def request_preview(text: str, on_reply: PreviewCallback) -> bool:
            def forward_reply(reply: RowPage | JobFailed) -> None:
                on_reply(_build_preview(reply, text) if isinstance(reply, RowPage) else reply)

            if needs_preview := bool(text.strip() or self._query.condition):
                query = RowQuery(search_text=self._query.search_text, condition=text.strip())
                self._request_rows(query, 0, _PREVIEW_ROW_COUNT, forward_reply)
            return needs_preview

        self.app.push_screen(
            ExpressionDialog(
                "Filter this list",
                FILTER_HINT,
                self._query.condition,
                column_names=self._page.header[1:] if self._page else [],
                target_note="",
                request_preview=request_preview,
                on_accept=lambda text, preview: self._set_query(self._query.replace(condition=text.strip())),
            )
        )

    def action_clear_query(self) -> None:
        """Clear the sort, the search and the filter."""
        self._set_query(RowQuery())

    def action_open(self) -> None:
        """Show every cell of this row in full."""
        if (page := self._page) and 0 <= self._cursor_row - page.offset < len(page.rows):
            line, *cells = zip(page.header, page.rows[self._cursor_row - page.offset], strict=True)
            self.app.push_screen(PagerDialog(Panel(" ".join(line), [build_key_value_table(*cells)])))

    def action_export(self) -> None:
        """Write these rows as CSV."""
        name_suffix = f"{self._request.step}-rows.csv"
        prompt_output_file(
            self,
            self._request,
            name_suffix,
            lambda output_file: request_export(
                self, self._request, "rows", output_file, self._row_selector, self._query
            ),
        )

    def _set_query(self, query: RowQuery) -> None:
        self._query, self._cursor_row, self._error_message = query, 0, ""
        self._fetch_page()
        self.repaint()

    def _render_query(self, width: int) -> list[Line]:
        """Return up to two lines that describe the active sort, search and filter."""
        query, parts = self._query, []
        if self._page and query.sort_column_index is not None:
            direction = "descending" if query.is_descending else "ascending"
            parts.append(f"sort: {self._page.header[query.sort_column_index]}, {direction}")
        if query.search_text:
            parts.append(f"search: {formatting.truncate_text(query.search_text, 30)}")
        if query.condition:
            parts.append(f"filter: {formatting.truncate_text(query.condition, width - 10)}")
        return [[make_segment(text, "accent")] for text in wrap_text(" · ".join(parts), width)[:2]] if parts else []

    def _build_table(self, page: RowPage, visible_rows: range, columns: list[int]) -> Table:
        def build_cell(row: int, column: int) -> Cell:
            text = page.rows[row - page.offset][column]
            return Span(text, "accent") if row == self._cursor_row else text

        return Table(
            [self._format_heading(page, column) for column in columns],
            [[build_cell(row, column) for column in columns] for row in visible_rows],
            "".join(self._measure_column(page, column)[1] for column in columns),
            cursor=self._cursor_row - visible_rows.start,
            cursor_column=columns.index(self._cursor_column),
        )

    def _format_heading(self, page: RowPage, column: int) -> str:
        if column != self._page_query.sort_column_index:
            return page.header[column]
        return f"{'↓' if self._page_query.is_descending else '↑'}{page.header[column]}"

    def _measure_column(self, page: RowPage, column: int) -> tuple[int, str]:
        """Return the (width, alignment) of `column` on `page`."""
        if column not in self._column_layouts:
            texts = (self._format_heading(page, column), *(row[column] for row in page.rows))
            width = max(measure_text(text[:_MAX_CELL_WIDTH]) for text in texts)
            self._column_layouts[column] = width, infer_alignment([[row[column]] for row in page.rows]) or "<"
        return self._column_layouts[column]

    def _scroll_to_cursor_column(self, page: RowPage, available_width: int) -> range:
        """Scroll by as few columns as needed to show the cursor's, and return the visible ones."""
        self._first_column = max(1, min(self._first_column, self._cursor_column))
        while self._cursor_column >= (columns := self._get_visible_columns(page, available_width)).stop:
            self._first_column += 1
        return columns

    def _get_visible_columns(self, page: RowPage, available_width: int) -> range:
        def get_column_width(column: int) -> int:
            return min(self._measure_column(page, column)[0], available_width // 2) + 2

        stop, used_width = self._first_column, get_column_width(0)
        while stop < len(page.header) and (
            (used_width := used_width + get_column_width(stop)) <= available_width + 1 or stop == self._first_column
        ):
            stop += 1
        # Fill the remaining width with the next column, truncated.
        has_truncated_column = (
            stop < len(page.header)
            and available_width - (used_width - get_column_width(stop)) >= _MIN_TRUNCATED_CELL_WIDTH
        )
        return range(self._first_column, stop + has_truncated_column)

    def _fetch_page(self) -> None:
        """Request the page centered on the cursor, unless a request is in flight."""
        if not self.is_fetching:
            self.is_fetching, query, start = True, self._query, max(0, self._cursor_row - _PAGE_SIZE // 2)
            self._request_rows(query, start, _PAGE_SIZE, lambda reply: self._handle_reply(query, reply))

    def _request_rows(
        self, query: RowQuery, start: int, row_count: int, on_reply: Callable[[RowPage | JobFailed], None]
    ) -> None:
        app = self.tenfold_app

        def forward_reply(reply: EngineMessage) -> None:
            if isinstance(reply, RowPage | JobFailed):
                app.call_later(on_reply, reply)

        app.client.submit(forward_reply, FetchRows, self._request, self._row_selector, start, row_count, query)

    def _handle_reply(self, query: RowQuery, reply: RowPage | JobFailed) -> None:
        self.is_fetching = False
        if query != self._query:
            self._fetch_page()
        elif isinstance(reply, RowPage):
            self._page, self._page_query, self._column_layouts = reply, query, {}
            self._cursor_row = clamp_index(self._cursor_row, reply.total_count)
        else:
            self._error_message = self.tenfold_app.format_advice(reply.message)
        self.repaint()


def _format_match_count(page: RowPage) -> str:
    if page.total_count < page.unfiltered_count:
        return f"{page.total_count:,} of {formatting.format_count(page.unfiltered_count, 'row')}"
    return formatting.format_count(page.total_count, "row")


def _build_preview(page: RowPage, condition: str) -> ExpressionPreview:
    """Return the match count of `page`, and its rows in the columns whose names occur in `condition`."""
    columns = [index for index, name in enumerate(page.header) if not index or name.lower() in condition.lower()]
    header, *rows = ([row[column] for column in columns] for row in (page.header, *page.rows))
    return ExpressionPreview(page.job_id, f"Matches {_format_match_count(page)}.", header, rows if columns[1:] else [])


def _contains_rows(page: RowPage, rows: range) -> bool:
    return page.offset <= rows.start and rows.stop <= page.offset + len(page.rows)
