"""Extracts the column names, columns and data rows of a table from a file's row batches."""

from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from engine.schema import formatting
from engine.schema.exceptions import UsageError
from engine.schema.findings import Finding, SuggestedFix
from engine.tables.array_types import Array
from engine.tables.parsing.locale_inference import SourceType
from engine.tables.parsing.strings import to_numpy_mask, unescape_formula
from engine.tables.readers.footer_detection import remove_footer
from engine.tables.readers.header_detection import detect_table_start, join_header_levels
from engine.tables.readers.row_batch import ParseWarning, ReadContext, RowBatch

_MIN_DETECTION_ROWS = 100

_TITLE_ROWS_WARNING = ParseWarning(
    "title-rows",
    "info",
    "Skipped as titles above the table: {lines}.",
    SuggestedFix("start at line 1", study={"skip": 0}),
)
_UNITS_ROW_TEMPLATE = "Skipped as units or descriptions below the header: {lines}."
_HEADER_LEVELS_TEMPLATE = "The header has several levels, which were joined into column names: {lines}."
_BLANK_ROWS_WARNING = ParseWarning("blank-rows", "info", "Skipped as blank: {lines}.")
_KEPT_BLANK_ROWS_WARNING = ParseWarning("blank-rows", "warning", "Predicted with every value missing: {lines}.")
_REPEATED_HEADER_WARNING = ParseWarning("repeated-header", "info", "Skipped as a repeated header: {lines}.")
_COMMENT_ROWS_WARNING = ParseWarning("comment-rows", "info", "Skipped as comments: {lines}.")
_SHORT_ROWS_WARNING = ParseWarning(
    "short-rows", "warning", "Fewer cells than the table has columns, so the last were read as missing: {lines}."
)
_STRAY_CELLS_WARNING = ParseWarning(
    "stray-cells", "warning", "Cells beside the table, in an unnamed column, were skipped: {lines}."
)
_NO_HEADER_WARNING = ParseWarning(
    "no-header",
    "info",
    "No header row: {lines} looks like data, so the columns are column_1, column_2 and so on.",
    SuggestedFix("use it as the header", study={"header": "yes"}),
)
_AMBIGUOUS_HEADER_WARNING = ParseWarning(
    "header-guessed",
    "warning",
    "The header was read from {lines}, which could also be a data row. Set --header yes or no.",
    SuggestedFix("read it as data", study={"header": "no"}),
)


class TableExtractor:
    """Detects the table's layout from the first rows and applies it to every batch."""

    def __init__(self, batches: Iterator[RowBatch], context: ReadContext) -> None:
        self._context = context
        self._batches = (self._drop_blank_rows(batch) for batch in batches)
        self._blank_line_numbers: list[Array] = []
        self._header_cells: list[str] = []
        first_batch, self._next_batch = next(self._batches, None), next(self._batches, None)
        while first_batch is not None and self._next_batch is not None and len(first_batch) < _MIN_DETECTION_ROWS:
            first_batch, self._next_batch = first_batch.concatenate_rows(self._next_batch), next(self._batches, None)
        if first_batch is None or not len(first_batch):
            raise context.build_empty_file_error()
        context.read_options["header"] = "yes"
        raw_names, self._pending_batch = (
            (first_batch.column_names, first_batch) if first_batch.column_names else self._extract_header(first_batch)
        )
        self._last_preamble_line = (
            int(first_batch.line_numbers[len(first_batch) - len(self._pending_batch) - 1])
            if len(first_batch) > len(self._pending_batch)
            else 0
        )
        self._kept_column_indices = self._find_used_columns(raw_names)
        unique_names = deduplicate_names(raw_names)
        self.column_names = [unique_names[index] for index in self._kept_column_indices]
        # pandas and R write their row index first, and give it no name.
        self.index_column = (
            self.column_names[0] if self._header_cells and not raw_names[self._kept_column_indices[0]] else None
        )
        self._report_renamed_columns(raw_names, unique_names)

    def iter_data_batches(self) -> Iterator[RowBatch]:
        """Yield batches of data rows. One batch is buffered, since only the last can have a footer."""
        context, is_entire_table = self._context, True
        while self._next_batch is not None:
            batch, self._next_batch = self._next_batch, next(self._batches, None)
            if self._next_batch is None or len(batch) < (context.study.footer_row_count or _MIN_DETECTION_ROWS):
                self._pending_batch = self._pending_batch.concatenate_rows(batch)
            else:
                yield self._extract_data_rows(self._pending_batch)
                self._pending_batch, is_entire_table = batch, False
        if self._pending_batch.column_names is None or context.study.footer_row_count:
            self._pending_batch = remove_footer(self._pending_batch, context, is_entire_table=is_entire_table)
        if is_entire_table and not len(self._pending_batch):
            raise UsageError(
                f"{context.source_name} has a header but no rows. If that line is a row, add --header no.",
                option="header",
            )
        yield self._extract_data_rows(self._pending_batch, is_last_batch=True)

    def get_source_types(self) -> dict[str, SourceType]:
        """Return the declared types by column name. A file that stores no numbers as such declares no strings."""
        types_by_index = dict(enumerate(self._context.source_types))
        stores_numbers = "number" in types_by_index.values()
        return {
            name: source_type
            for name, index in zip(self.column_names, self._kept_column_indices, strict=True)
            if (source_type := types_by_index.get(index)) and (stores_numbers or source_type != "string")
        }

    def _drop_blank_rows(self, batch: RowBatch) -> RowBatch:
        self._context.memory_budget.reserve_memory(cell_count=len(batch) * len(batch.columns))
        if batch.column_names:
            return batch
        blank_indices = _find_matching_rows(batch, lambda _, cells: _match_blank_cells(cells))
        self._blank_line_numbers.append(batch.line_numbers[blank_indices])
        return batch.drop_rows(blank_indices)

    def _extract_header(self, batch: RowBatch) -> tuple[list[str], RowBatch]:
        """Split `batch` into column names (empty if there is no header) and data rows."""
        context = self._context
        table_start = detect_table_start(batch, context.study, joins_levels=not context.mode.is_legacy)
        header_end = table_start.first_row_index + table_start.level_count
        line_number = int(batch.line_numbers[table_start.first_row_index])
        data_batch = batch.slice_rows(table_start.data_row_index)
        context.add_warning(_TITLE_ROWS_WARNING, batch.line_numbers[: table_start.first_row_index])
        units_warning = ParseWarning(
            "units-row", "info", _UNITS_ROW_TEMPLATE, SuggestedFix("keep it as data", study={"skip": line_number - 1})
        )
        context.add_warning(units_warning, batch.line_numbers[header_end : table_start.data_row_index])
        if not table_start.is_confident:
            context.add_warning(_AMBIGUOUS_HEADER_WARNING, [line_number])
        if not table_start.level_count:
            context.read_options["header"] = "no"
            if context.study.header is None:
                context.add_warning(_NO_HEADER_WARNING, [line_number])
            return [""] * len(batch.columns), data_batch
        self._header_cells = [column[header_end - 1].as_py() for column in batch.columns]
        header_rows = batch.get_stripped_rows(table_start.first_row_index, header_end, len(batch.columns))
        names = [unescape_formula(name) for name in join_header_levels(header_rows)]
        if table_start.level_count > 1:
            line_numbers = batch.line_numbers[table_start.first_row_index : header_end].tolist()
            fix = SuggestedFix("use the last level only", study={"skip": line_numbers[-1] - 1})
            context.add_warning(ParseWarning("header-levels", "info", _HEADER_LEVELS_TEMPLATE, fix), line_numbers)
        return self._align_names(names, int(batch.cell_counts[header_end - 1]), data_batch, line_number), data_batch

    def _align_names(self, names: list[str], name_count: int, data_batch: RowBatch, line_number: int) -> list[str]:
        """Align a header of `name_count` cells with the last columns, as pandas and R do, if the rows are longer."""
        filled_indices = [
            index
            for index in range(name_count, len(names))
            if 2 * _match_blank_cells(data_batch.columns[index]).true_count < len(data_batch)
        ]
        if not filled_indices:
            return names
        offset = filled_indices[-1] + 1 - name_count
        has_row_names = offset == 1 and len(data_batch.columns[0].unique()) == len(data_batch)
        if self._context.mode.is_legacy and not has_row_names:
            return names
        message = (
            f"The header on line {line_number} is {formatting.format_count(offset, 'cell')} short, so its names "
            f"were given to the last columns: {names[0]!r} is column {offset + 1}."
        )
        self._context.findings.append(Finding("row-names", "info" if has_row_names else "warning", message))
        return [""] * offset + names[:-offset]

    def _find_used_columns(self, raw_names: list[str]) -> list[int]:
        """Return the indices of the columns that have a name or data, or may have data in later batches."""
        columns = self._pending_batch.columns
        used_indices = [index for index, name in enumerate(raw_names) if name or not _is_empty_column(columns[index])]
        # An empty column between others may have values in a later batch.
        return (
            used_indices
            if self._next_batch is None or not used_indices
            else list(range(used_indices[0], used_indices[-1] + 1))
        )

    def _report_renamed_columns(self, raw_names: list[str], unique_names: list[str]) -> None:
        renamed_indices = [index for index in self._kept_column_indices if unique_names[index] != raw_names[index]]
        if renamed_indices and any(raw_names):
            formatted_names = formatting.format_list(
                [f"{unique_names[index]} (column {index + 1})" for index in renamed_indices]
            )
            message = f"Renamed because of an empty or duplicate name: {formatted_names}."
            self._context.findings.append(
                Finding(
                    "renamed-columns", "info", message, [unique_names[column_index] for column_index in renamed_indices]
                )
            )

    def _extract_data_rows(self, batch: RowBatch, *, is_last_batch: bool = False) -> RowBatch:
        """Drop repeated headers, comment rows and unused columns from `batch`, and record the warnings."""
        context = self._context
        if self._header_cells and len(self._kept_column_indices) > 1:
            repeated_header_indices = _find_matching_rows(
                batch, lambda index, cells: pc.equal(cells, self._header_cells[index])
            )
            context.add_warning(_REPEATED_HEADER_WARNING, batch.line_numbers[repeated_header_indices])
            batch = batch.drop_rows(repeated_header_indices)
        if len(self._kept_column_indices) > 1 and len(single_cell_indices := np.flatnonzero(batch.cell_counts == 1)):
            comment_indices = single_cell_indices[
                to_numpy_mask(pc.starts_with(batch.columns[0].take(single_cell_indices), "#"))
            ]
            context.add_warning(_COMMENT_ROWS_WARNING, batch.line_numbers[comment_indices])
            batch = batch.drop_rows(comment_indices)
        context.add_warning(_SHORT_ROWS_WARNING, batch.line_numbers[batch.cell_counts <= self._kept_column_indices[-1]])
        for index in set(range(len(batch.columns))).difference(self._kept_column_indices):
            context.add_warning(
                _STRAY_CELLS_WARNING, batch.line_numbers[~to_numpy_mask(_match_blank_cells(batch.columns[index]))]
            )
        batch = RowBatch.from_columns([batch.columns[index] for index in self._kept_column_indices], batch.line_numbers)
        if len(batch) and self._blank_line_numbers:
            blank_lines = np.concatenate(self._blank_line_numbers)
            self._blank_line_numbers = [blank_lines[blank_lines > batch.line_numbers[-1]]]
            if context.mode.keeps_all_rows and is_last_batch:  # Spreadsheets pad their exports with such rows.
                context.add_warning(_BLANK_ROWS_WARNING, self._blank_line_numbers[0])
            blank_lines = blank_lines[(blank_lines > self._last_preamble_line) & (blank_lines < batch.line_numbers[-1])]
            if context.mode.keeps_all_rows and len(blank_lines):
                context.add_warning(_KEPT_BLANK_ROWS_WARNING, blank_lines)
                return _insert_blank_rows(batch, blank_lines)
            context.add_warning(_BLANK_ROWS_WARNING, blank_lines)
        return batch


def _insert_blank_rows(batch: RowBatch, blank_line_numbers: Array) -> RowBatch:
    line_numbers = np.append(batch.line_numbers, blank_line_numbers)
    order = np.argsort(line_numbers)
    row_indices = pa.array(order, mask=order >= len(batch))
    return RowBatch.from_columns(
        [cells.take(row_indices).fill_null("") for cells in batch.columns], line_numbers[order]
    )


def _find_matching_rows(batch: RowBatch, predicate: Callable[[int, pa.Array], pa.Array]) -> Array:
    """Return the indices of the rows where `predicate` is true in every column, stopping once none remain."""
    row_indices = np.arange(len(batch))
    for index, column in enumerate(batch.columns):
        if not len(row_indices):
            break
        row_indices = row_indices[
            to_numpy_mask(predicate(index, column if len(row_indices) == len(batch) else column.take(row_indices)))
        ]
    return row_indices


def _match_blank_cells(cells: pa.Array) -> pa.Array:
    return pc.equal(pc.utf8_trim_whitespace(cells), "")


def _is_empty_column(cells: pa.Array) -> bool:
    return not (len(cells) and cells[0].as_py().strip()) and bool(to_numpy_mask(_match_blank_cells(cells)).all())


def deduplicate_names(names: list[str]) -> list[str]:
    """Return `names` with empty names replaced by `column_N` and a numeric suffix on duplicates."""
    used_names, occurrence_counts, unique_names = set(names), Counter[str](), []
    for column_number, raw_name in enumerate(names, 1):
        occurrence_counts[raw_name] += 1
        candidate = f"{raw_name}_{occurrence_counts[raw_name]}" if raw_name else f"column_{column_number}"
        unique_names.append(
            raw_name if raw_name and occurrence_counts[raw_name] == 1 else make_unique_name(candidate, used_names)
        )
        used_names.add(unique_names[-1])
    return unique_names


def make_unique_name(name: str, used_names: set[str]) -> str:
    """Return `name`, with a numeric suffix if needed to make it distinct from `used_names`."""
    candidate, suffix = name, 1
    while candidate in used_names:
        suffix += 1
        candidate = f"{name}_{suffix}"
    return candidate
