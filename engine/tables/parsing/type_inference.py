"""Infers a column's type from its cells and parses them as that type."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from engine.schema.study import ColumnType
from engine.tables.array_types import Array
from engine.tables.column import Column, ColumnFormat, ColumnNote
from engine.tables.parsing.categories import MAX_MERGED_CATEGORIES, is_na_category, parse_categorical_column
from engine.tables.parsing.category_matching import MISSING_MARKERS, is_boolean_pair
from engine.tables.parsing.codes import (
    PADDED_DECIMAL_PATTERN,
    are_decimal_codes,
    are_identifier_codes,
    are_option_lists,
    has_likely_codes,
)
from engine.tables.parsing.dates import are_month_days, is_date_candidate, is_numeric_date_column
from engine.tables.parsing.locale_inference import LocaleHints
from engine.tables.parsing.missing_markers import blank_marked_cells, blank_missing_cells, find_sentinel
from engine.tables.parsing.numbers import PLAIN_NUMBER_PATTERN, is_number_candidate, parse_plain_numbers
from engine.tables.parsing.numeric_columns import infer_number_format, parse_date_column, parse_number_column
from engine.tables.parsing.strings import (
    encode_dictionary,
    match_regex,
    normalize_cells,
    replace_empty_with_null,
    sample_evenly,
)
from engine.tables.parsing.units import has_quantity_cells

_MAX_UNPARSABLE_FRACTION = 0.1
_SAMPLE_CELL_COUNT = 60
_NO_LOCALE_HINTS = LocaleHints()
_DIGIT_PATTERN = re.compile(r"\d")
_ARROW_TIMESTAMP_PATTERN = re.compile(r"(19|20)\d\d-\d\d-\d\d ([01]\d|2[0-3]):\d\d:\d\d(\.\d+)?(Z|[-+]\d{4})?")


def infer_column(
    name: str, cells: pa.Array, column_type: ColumnType | None = None, locale_hints: LocaleHints = _NO_LOCALE_HINTS
) -> Column:
    """Parse `cells` as `column_type`, or as the inferred type if it is None."""
    if not (markers := locale_hints.missing_markers):
        return _infer_unmarked_column(name, cells, column_type, locale_hints)
    cells, matched_markers = blank_marked_cells(cells, markers, locale_hints.decimal or locale_hints.inferred_decimal)
    column = _infer_unmarked_column(name, cells, column_type, locale_hints)
    column_format = column.column_format.replace(missing_markers=markers, match_markers_by_value=True)
    return replace(column, column_format=column_format, matched_markers=matched_markers)


def parse_column(
    name: str, cells: pa.Array, column_format: ColumnFormat, locale_hints: LocaleHints = _NO_LOCALE_HINTS
) -> Column:
    """Parse new `cells` with the training `column_format`, unless they or `locale_hints` contradict it."""
    if locale_hints.missing_markers:
        column_format = column_format.replace(missing_markers=locale_hints.missing_markers, match_markers_by_value=True)
    cells = blank_missing_cells(cells, column_format)
    if len(cells) == 1 and (column := _parse_canonical_cell(name, cells[0].as_py(), column_format, locale_hints)):
        return column
    if column_format.column_type not in ("number", "date"):
        return parse_categorical_column(name, *encode_dictionary(cells), column_format)
    column = _parse_numeric_column(name, cells, column_format.column_type, locale_hints, column_format)
    if column_format.accepts_fractions and column.column_format.is_fraction:
        # Rounding makes 0.07 exactly 7, as 7% is.
        column = replace(column, values=(column.values * 100).round(12))
    return replace(column, column_format=column_format)


def _parse_canonical_cell(
    name: str, cell: str, column_format: ColumnFormat, locale_hints: LocaleHints
) -> Column | None:
    """Return the column of one `cell` if it is a training category, an ISO timestamp or a typed number, else None.

    Arrow's fixed cost per call would otherwise be most of the time of predicting one row.
    """
    if cell in column_format.categories and not cell.startswith("'"):
        return Column(name, column_format, np.zeros(1, np.int32), (cell,))
    if column_format.column_type == "date" and _ARROW_TIMESTAMP_PATTERN.fullmatch(cell):
        with suppress(ValueError):
            timestamp = datetime.fromisoformat(cell)
            seconds = timestamp.replace(tzinfo=timestamp.tzinfo or UTC).timestamp()
            return Column(name, column_format, np.array([seconds / 86_400]))
    if column_format.column_type != "number" or locale_hints.source_type != "number" or column_format.accepts_fractions:
        return None
    if PLAIN_NUMBER_PATTERN.fullmatch(cell) and math.isfinite(value := float(cell)):
        return Column(name, column_format, np.array([value]))
    return None


def _infer_unmarked_column(
    name: str, cells: pa.Array, column_type: ColumnType | None, locale_hints: LocaleHints
) -> Column:
    """Implement `infer_column` for `cells` in which the user's missing-value markers are already blank."""
    if column_type in ("number", "date"):
        return _parse_numeric_column(name, cells, column_type, locale_hints, None)
    if column_type is not None or locale_hints.source_type == "category":
        return _infer_categorical_column(name, cells, column_type, locale_hints)
    normalized_cells, plain_values = _prepare_cells(cells)
    if locale_hints.source_type == "number" and plain_values is None:  # Such as a column with infinite values.
        return _parse_numeric_column(name, cells, "number", locale_hints, None)
    filled_count = len(cells) - normalized_cells.null_count
    notes: list[ColumnNote] = []
    for candidate in _iter_candidate_columns(name, normalized_cells, plain_values, locale_hints):
        unparsable_note = next((note for note in candidate.notes if note.code == "unreadable-cells"), ColumnNote(""))
        if code_notes := _build_code_notes(candidate, normalized_cells, plain_values, locale_hints):
            notes += code_notes
        elif unparsable_note.row_count > _MAX_UNPARSABLE_FRACTION * filled_count or _has_other_units(
            candidate, normalized_cells
        ):
            if filled_count > 2 * unparsable_note.row_count:
                notes.append(replace(unparsable_note, code=f"mostly-{candidate.column_type}s"))
        elif filled_count and candidate.column_type == "date":
            return candidate
        elif filled_count and _is_quantity(candidate, normalized_cells, unparsable_note.row_count):
            return _attach_suggestions(candidate)
    column = _infer_categorical_column(name, cells, None, locale_hints)
    return replace(column, notes=(*column.notes, *notes)) if notes else column


def _prepare_cells(cells: pa.Array) -> tuple[pa.Array, Array | None]:
    """Return the normalized cells, and their values if all are plain numbers, which usually need no normalization."""
    if (plain_values := parse_plain_numbers(nullable_cells := replace_empty_with_null(cells))) is not None:
        return nullable_cells, plain_values
    normalized_cells = normalize_cells(cells)
    return normalized_cells, parse_plain_numbers(normalized_cells)


def _iter_candidate_columns(
    name: str, normalized_cells: pa.Array, plain_values: Array | None, locale_hints: LocaleHints
) -> Iterator[Column]:
    """Parse the column as each of date and number that a sample makes plausible, so that text is not parsed in full."""
    if plain_values is not None:
        if is_numeric_date_column(name, plain_values):
            yield parse_date_column(name, normalized_cells, locale_hints, None)
        else:
            yield parse_number_column(name, normalized_cells, locale_hints, None, plain_values)
        return
    sample = sample_evenly(normalized_cells, _SAMPLE_CELL_COUNT)
    cells_with_digits = [cell for cell in sample.to_pylist() if _DIGIT_PATTERN.search(cell)]
    if sum(map(is_date_candidate, cells_with_digits)) > len(sample) / 3 and not are_month_days(normalized_cells):
        yield parse_date_column(name, normalized_cells, locale_hints, None)
    number_count = sum(map(is_number_candidate, cells_with_digits))
    if number_count > len(sample) / 3 or infer_number_format(normalized_cells) != ColumnFormat("number"):
        yield parse_number_column(name, normalized_cells, locale_hints, None, None)


def _build_code_notes(
    column: Column, normalized_cells: pa.Array, plain_values: Array | None, locale_hints: LocaleHints
) -> list[ColumnNote]:
    """Return a note if `column` was parsed as numbers from cells that are codes or lists, or else an empty list."""
    if column.column_type != "number" or locale_hints.source_type == "number":
        return []
    if locale_hints.source_type == "string" and pc.all(pc.ascii_is_decimal(normalized_cells)).as_py():
        return ColumnNote.from_mask("digit-strings", ~column.missing_mask)
    if not column.column_format.is_integer and are_decimal_codes(normalized_cells):
        return ColumnNote.from_mask("number-like-codes", match_regex(normalized_cells, PADDED_DECIMAL_PATTERN))
    if plain_values is None and locale_hints.decimal != "comma":
        has_decimal_point = (locale_hints.decimal or locale_hints.inferred_decimal) == "point"
        if are_option_lists(normalized_cells, has_decimal_point=has_decimal_point):
            return ColumnNote.from_mask("number-like-codes", match_regex(normalized_cells, ","))
    return []


def _has_other_units(column: Column, normalized_cells: pa.Array) -> bool:
    """Return whether `column` has a unit and left cells in another unit unparsed, as 1.2M among values such as 50K."""
    return bool(column.column_format.unit) and has_quantity_cells(normalized_cells.filter(column.missing_mask))


def _is_quantity(column: Column, normalized_cells: pa.Array, unparsable_count: int) -> bool:
    """Return whether the number `column` is neither a 0/1 indicator nor a set of identifier codes."""
    values, column_format = column.values, column.column_format
    if column_format.unit or column_format.duration_format:
        return True
    if column_format.is_fraction and not unparsable_count:
        one_count, zero_count = (values == 1).sum(), (values == 0).sum()
        if one_count and zero_count and one_count + zero_count + normalized_cells.null_count == len(values):
            return pc.any(pc.match_substring_regex(normalized_cells.unique(), r"[^01.,]|[.,]000")).as_py() is True
    return not (column_format.is_integer and are_identifier_codes(normalized_cells, values))


def _attach_suggestions(column: Column) -> Column:
    """Return the number `column` with a note for a likely sentinel or for likely codes."""
    if has_likely_codes(column):
        notes = ColumnNote.from_mask("likely-codes", ~column.missing_mask)
    elif (sentinel := find_sentinel(column.values)) is not None:
        notes = ColumnNote.from_mask("likely-sentinel", column.values == sentinel)
    else:
        return column
    return replace(column, notes=(*column.notes, *notes))


def _parse_numeric_column(
    name: str, cells: pa.Array, column_type: ColumnType, locale_hints: LocaleHints, training_format: ColumnFormat | None
) -> Column:
    """Parse `cells` as `column_type`, which is "number" or "date"."""
    normalized_cells, plain_values = _prepare_cells(cells)
    if column_type == "date":
        return parse_date_column(name, normalized_cells, locale_hints, training_format)
    return parse_number_column(name, normalized_cells, locale_hints, training_format, plain_values)


def _infer_categorical_column(
    name: str, cells: pa.Array, column_type: ColumnType | None, locale_hints: LocaleHints
) -> Column:
    """Parse `cells` as a category, boolean or text column, inferring which if `column_type` is None."""
    codes, unique_cells = encode_dictionary(cells)
    raw_categories = unique_cells[:MAX_MERGED_CATEGORIES].to_pylist()
    column_format = ColumnFormat(
        column_type or "category",
        missing_markers=locale_hints.missing_markers,
        merge_variants=locale_hints.merge_variants is not False,
    )
    if locale_hints.merge_variants is None and are_decimal_codes(cells):  # Merging would equate 250.0 and 250.00.
        column_format = column_format.replace(merge_variants=False)
    notes = []
    if locale_hints.source_type == "category":  # Declared levels are distinct, and none of them means missing.
        missing_markers = locale_hints.missing_markers or tuple(sorted(MISSING_MARKERS.difference(raw_categories)))
        column_format = column_format.replace(
            missing_markers=missing_markers, merge_variants=bool(locale_hints.merge_variants)
        )
    elif locale_hints.missing_markers is None and is_na_category(raw_categories):
        column_format = column_format.replace(missing_markers=tuple(sorted(MISSING_MARKERS - {"NA"})))
        notes = ColumnNote.from_mask("na-kept", codes == [category.strip() for category in raw_categories].index("NA"))
    if column_type is None and _is_free_text(raw_categories, codes, len(unique_cells)):
        column_format = column_format.replace(column_type="text")
    column = parse_categorical_column(name, codes, unique_cells, column_format, locale_hints)
    if column_type is None and is_boolean_pair(column.categories):
        column_format = column_format.replace(column_type="boolean")
    if column_format.column_type != "text" and len(column.categories) <= MAX_MERGED_CATEGORIES:
        column_format = column_format.replace(categories=column.categories)
    return Column(name, column_format, column.values, column.categories, (*column.notes, *notes))


def _is_free_text(raw_categories: list[str], codes: Array, unique_count: int) -> bool:
    """Return whether the cells average at least three words and rarely repeat."""
    missing_codes = [index for index, cell in enumerate(raw_categories) if cell.strip() in MISSING_MARKERS]
    cells = [cell for cell in raw_categories[:1000] if cell.strip() not in MISSING_MARKERS]
    # Chinese, Japanese and Thai put no spaces between words.
    word_count = sum(
        len(cell.split()) + (0 if cell.isascii() else sum(map("\u0e00".__le__, cell)) // 3) for cell in cells
    )
    if not cells or word_count < 3 * len(cells):
        return False
    return unique_count - len(missing_codes) > min((len(codes) - int(np.isin(codes, missing_codes).sum())) / 2, 200)
