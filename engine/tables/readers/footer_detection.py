"""Detects footer rows (totals and footnotes) below a table."""

import re

import numpy as np
import pyarrow.compute as pc

from engine.schema.findings import SuggestedFix
from engine.tables.array_types import Array
from engine.tables.parsing.numbers import to_numbers
from engine.tables.parsing.strings import NUMERIC_MISSING_MARKERS, is_number_or_date
from engine.tables.readers.row_batch import ParseWarning, ReadContext, RowBatch

_MAX_FOOTER_ROWS = 12
_MAX_COMPARED_COLUMNS = 60
_MAX_SUMMED_COLUMNS = 12
_MIN_SUMMAND_COUNT = 4
_MEAN_TOLERANCE = 0.05  # In standard deviations.
_TOTAL_LABEL_PATTERN = re.compile(
    r"((grand|sub|overall)[ -]?)?(totals?|totale?s?|totaal|sum|summe|somme|suma|gesamt(summe)?|итого|合计|合計|"
    r"(?P<mean>average|mean))( ?\(.*\))? ?:?",
    re.IGNORECASE,
)
_FOOTNOTE_PATTERN = re.compile(r"[#*(`]|(source|note|notes|generated|exported|copyright)\b", re.IGNORECASE)

_KEEP_FOOTER_FIX = SuggestedFix("keep these rows", study={"footer": 0})
_TOTALS_WARNING = ParseWarning("totals-row", "info", "Skipped as a totals row: {lines}.", _KEEP_FOOTER_FIX)
_LIKELY_TOTALS_WARNING = ParseWarning(
    "totals-row",
    "warning",
    "Skipped as a totals row, based on its label: {lines}. If it is data, add --footer 0.",
    _KEEP_FOOTER_FIX,
)
_KEPT_FOOTER_WARNING = ParseWarning(
    "totals-row", "warning", "Predicted like any row, but possibly a total or a note: {lines}. --footer N skips N rows."
)
_FOOTNOTES_WARNING = ParseWarning("footer-rows", "info", "Skipped as footer notes: {lines}.", _KEEP_FOOTER_FIX)


def remove_footer(batch: RowBatch, context: ReadContext, *, is_entire_table: bool) -> RowBatch:
    """Return `batch` without its footer rows. It holds the table's last rows, or all of them if `is_entire_table`."""
    end = len(batch)
    if context.study.footer_row_count is not None:
        end = max(0, end - context.study.footer_row_count)
        context.add_warning(_FOOTNOTES_WARNING, batch.line_numbers[end:])
    else:
        while end > max(1, len(batch) - _MAX_FOOTER_ROWS) and (
            warning := _classify_footer_row(batch, end - 1, is_entire_table)
        ):
            end -= 1
            context.add_warning(
                _KEPT_FOOTER_WARNING if context.mode.keeps_all_rows else warning, [batch.line_numbers[end]]
            )
        if context.mode.keeps_all_rows:
            return batch
    return batch if end == len(batch) else batch.slice_rows(0, end)


def _classify_footer_row(batch: RowBatch, row_index: int, is_entire_table: bool) -> ParseWarning | None:
    """Return the warning for the footer row at `row_index`, or None if the row is data."""
    *preceding_rows, row = batch.get_stripped_rows(max(0, row_index - 30), row_index + 1, _MAX_COMPARED_COLUMNS)
    text_cells = [cell for cell in row if cell not in NUMERIC_MISSING_MARKERS and not is_number_or_date(cell)]
    label = text_cells[0] if text_cells else ""
    label_index, non_empty_count = row.index(label) if label else 0, sum(map(bool, row))
    if label and _is_repeated_value(batch, row_index, label_index):
        return None
    is_sparser = non_empty_count < min(sum(map(bool, other_row)) for other_row in preceding_rows)
    if label_match := _TOTAL_LABEL_PATTERN.fullmatch(label):
        numeric_columns = _get_numeric_columns(batch, row_index)
        if label_match["mean"]:  # "Average" is also a common rating, so its label alone is no evidence.
            previous_label = preceding_rows[-1][label_index]
            is_summary = (numeric_columns and all(map(_is_last_value_mean, numeric_columns))) or (
                _TOTAL_LABEL_PATTERN.fullmatch(previous_label)
                and not _is_repeated_value(batch, row_index - 1, label_index)
            )
        elif _count_matching_sums(batch, row_index, is_entire_table, min_summand_count=1):
            return _TOTALS_WARNING
        else:
            is_summary = is_sparser or not numeric_columns or any(map(_is_last_value_outlier, numeric_columns))
        has_label_position = not any(row[:label_index]) or any(
            is_number_or_date(other_row[label_index]) for other_row in preceding_rows
        )
        return _LIKELY_TOTALS_WARNING if is_summary and has_label_position and len(text_cells) == 1 else None
    if label and non_empty_count == 1:
        follows_blank_line = (
            " " in label and (np.diff(batch.line_numbers[max(0, row_index - 3) : row_index + 1]) > 1).any()
        )
        are_rows_multicell = (
            sum(sum(map(bool, other_row)) > 1 for other_row in preceding_rows) > len(preceding_rows) / 2
        )
        return (
            _FOOTNOTES_WARNING
            if are_rows_multicell
            and (batch.cell_counts[row_index] == 1 or follows_blank_line or _FOOTNOTE_PATTERN.match(label))
            else None
        )
    return (
        _TOTALS_WARNING
        if len(text_cells) <= 1 and _count_matching_sums(batch, row_index, is_entire_table) >= (1 if is_sparser else 2)
        else None
    )


def _is_repeated_value(batch: RowBatch, row_index: int, column_index: int) -> bool:
    """Return whether the cell at (`row_index`, `column_index`) also occurs earlier in its column."""
    column = batch.sample_columns(_MAX_COMPARED_COLUMNS)[column_index]
    return bool(pc.index(column[:row_index], column[row_index]).as_py() >= 0)


def _count_matching_sums(
    batch: RowBatch, row_index: int, is_entire_table: bool, min_summand_count: int = _MIN_SUMMAND_COUNT
) -> int:
    """Count the columns whose cell at `row_index` is the sum of the cells above it."""
    return sum(
        _is_last_value_sum(numbers, is_entire_table, min_summand_count)
        for numbers in _get_numeric_columns(batch, row_index)
    )


def _get_numeric_columns(batch: RowBatch, row_index: int) -> list[Array]:
    """Return the values up to and including `row_index` of the first columns that hold a number in that row."""
    columns = [
        column for column in batch.sample_columns(_MAX_COMPARED_COLUMNS) if is_number_or_date(column[row_index].as_py())
    ]
    return [to_numbers(column[: row_index + 1]) for column in columns[:_MAX_SUMMED_COLUMNS]]


def _is_last_value_outlier(numbers: Array) -> bool:
    """Return whether the last of `numbers` is outside the range of the others."""
    return bool(numbers[-1] > np.fmax.reduce(numbers[:-1]) or numbers[-1] < np.fmin.reduce(numbers[:-1]))


def _is_last_value_mean(numbers: Array) -> bool:
    """Return whether the last of `numbers` is the mean of the others, allowing for rounding."""
    values = numbers[:-1][np.abs(numbers[:-1]) < 1e150]
    return len(values) >= _MIN_SUMMAND_COUNT and bool(
        abs(numbers[-1] - values.mean()) <= _MEAN_TOLERANCE * values.std()
    )


def _is_last_value_sum(numbers: Array, is_entire_table: bool, min_summand_count: int) -> bool:
    """Return whether the last of `numbers` is the total of the others."""
    total, summands = numbers[-1], numbers[:-1][np.abs(numbers[:-1]) > 0]
    if len(summands) < min_summand_count or np.abs(summands).max() > 1e300:
        return False
    # Values of mixed sign can sum to the last row by coincidence.
    if min_summand_count > 1 and not np.abs(summands).max() < abs(total):
        return False
    # For a long file only the last batch is available, and a total exceeds that batch's sum.
    exceeds_partial_sum = not is_entire_table and len(summands) > 1000 and summands.min() > 0 and total > summands.sum()
    return bool(exceeds_partial_sum or np.isclose(total, summands.sum(), rtol=1e-4))
