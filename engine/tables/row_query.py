"""Sorts, searches and filters the rows of a `RowExport` for the row viewer."""

import string
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from engine.runtime.lru_cache import LRUCache
from engine.runtime.resources import count_usable_cores
from engine.schema.category_order import find_calendar_order
from engine.schema.protocol import RowPage, RowQuery
from engine.tables.array_types import Array
from engine.tables.column import Column, ColumnFormat
from engine.tables.expressions import parse_expression
from engine.tables.parsing.strings import to_numpy_mask
from engine.tables.parsing.type_inference import parse_column
from engine.tables.row_export import LINE_COLUMN, RowExport, contains_any, format_for_display

_CACHE_SIZE = 6


class QueryableRows:
    """Applies queries to `rows`. It caches each part of a query, so paging and editing one part reuse the others."""

    def __init__(self, rows: RowExport) -> None:
        self._rows = rows
        self._added_columns = rows.rename_added_columns()
        self._cache: LRUCache[Array] = LRUCache(_CACHE_SIZE)

    def get_page(self, query: RowQuery, job_id: int, start: int, row_count: int) -> RowPage:
        """Return up to `row_count` of the rows that match `query`, from `start`."""
        page = self.apply_query(query).get_page(job_id, start, row_count)
        return page.replace(unfiltered_count=len(self._rows.get_row_indices()))

    def apply_query(self, query: RowQuery) -> RowExport:
        """Return the rows that match `query`, in its order. Raises `UsageError` if its condition is invalid."""
        return replace(self._rows, row_indices=self._cache.get_or_create(query, lambda: self._select_indices(query)))

    def _select_indices(self, query: RowQuery) -> Array:
        mask = np.ones(self._rows.table.row_count, bool)
        if condition := query.condition:
            mask &= self._cache.get_or_create(("filter", condition), lambda: self._evaluate_condition(condition))
        if text := query.search_text:
            mask &= self._cache.get_or_create(("search", text), lambda: self._search_cells(text))
        if (column_index := query.sort_column_index) is None:
            row_indices = self._rows.get_row_indices()
        else:
            row_indices = self._cache.get_or_create(
                ("sort", column_index, query.is_descending), lambda: self._sort_rows(column_index, query.is_descending)
            )
        selected_indices: Array = row_indices[mask[row_indices]]
        return selected_indices

    def _sort_rows(self, column_index: int, is_descending: bool) -> Array:
        """Return the row indices, stably sorted by the page column at `column_index`. Missing values are last."""
        row_indices = self._rows.get_row_indices()
        column = self._get_column(self._rows.list_column_names()[column_index - 1] if column_index else None)
        keys = column.values[row_indices]
        if not column.is_numeric:
            order = find_calendar_order(column.categories)
            ranks = np.argsort(order) if order else np.arange(len(column.categories))
            keys = np.append(ranks, np.nan)[keys]
        sorted_indices: Array = row_indices[np.argsort(-keys if is_descending else keys, kind="stable")]
        return sorted_indices

    def _evaluate_condition(self, condition: str) -> Array:
        names, row_count = self._rows.list_column_names(), self._rows.table.row_count
        expression = parse_expression(condition, [*names, LINE_COLUMN], self._rows.table.raw_table.derived_columns)
        columns = {name: self._get_column(name if name in names else None) for name in expression.column_names}
        expression.validate_on_sample(columns, row_count)
        return expression.evaluate_condition(columns, row_count)[0]

    def _search_cells(self, text: str) -> Array:
        """Return a mask of the table's rows in which a cell contains `text`, ignoring case."""
        cells, has_case = self._rows.table.raw_table.cells, text.lower() != text.upper()
        letter = next((character for character in text if character in string.ascii_letters), "")

        def search_column(name: str) -> Array:
            strings = cells[name] if name in cells else format_for_display(self._added_columns[name])
            if letter and not contains_any(strings, letter.lower() + letter.upper()):  # Skips most numeric columns.
                return np.zeros(len(strings), bool)
            return to_numpy_mask(pc.match_substring(strings, text, ignore_case=has_case))

        mask = np.zeros(self._rows.table.row_count, bool)
        with ThreadPoolExecutor(count_usable_cores()) as pool:  # Arrow releases the GIL.
            for column_mask in pool.map(search_column, self._rows.list_column_names()):
                mask |= column_mask
        return mask

    def _get_column(self, name: str | None) -> Column:
        """Return the typed column `name` of the table or of the added columns. None gives the line numbers."""
        table = self._rows.table
        if name is None:
            return Column(LINE_COLUMN, ColumnFormat("number"), table.raw_table.line_numbers.astype(float))
        if name not in self._added_columns:
            return table.columns.get(name) or table.get_default_column(name)
        values = pa.array(self._added_columns[name], from_pandas=True)
        if pa.types.is_integer(values.type) or pa.types.is_floating(values.type):
            return Column(name, ColumnFormat("number"), values.cast(pa.float64()).to_numpy(zero_copy_only=False))
        column_format = ColumnFormat("category", missing_markers=(), merge_variants=False)
        targets = table.get_columns_by_role("target")
        if targets and self._added_columns[name] is self._rows.added_columns.get("prediction"):
            column_format = targets[0].column_format  # A condition can then compare the two.
        return parse_column(name, values.cast(pa.large_string()).fill_null(""), column_format)
