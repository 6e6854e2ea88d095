"""Parses a column as numbers or dates, resolving an ambiguous decimal separator or date order."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from engine.schema import formatting
from engine.tables.array_types import Array
from engine.tables.column import Column, ColumnFormat, ColumnNote
from engine.tables.parsing.dates import convert_numeric_dates, parse_dates
from engine.tables.parsing.durations import DURATION_PATTERN, infer_duration_format, parse_durations
from engine.tables.parsing.locale_inference import LocaleHints
from engine.tables.parsing.numbers import (
    CURRENCY_PATTERN,
    has_thousands_separators,
    may_have_thousands_separators,
    parse_numbers,
    parse_plain_numbers,
)
from engine.tables.parsing.strings import AmbiguousParse, match_regex, normalize_unicode, sample_evenly, to_numpy_mask
from engine.tables.parsing.units import find_unit, remove_unit

_SAMPLE_CELL_COUNT = 60


def infer_number_format(cells: pa.Array) -> ColumnFormat:
    """Return a number format with the unit or the duration format that a sample of the normalized `cells` has."""
    sample = sample_evenly(cells, _SAMPLE_CELL_COUNT)
    if unit := find_unit(sample.to_pylist()):
        return ColumnFormat("number", unit=unit)
    if match_regex(normalize_unicode(sample), DURATION_PATTERN).sum() > len(sample) / 2:
        return ColumnFormat("number", duration_format=infer_duration_format(cells))
    return ColumnFormat("number")


def parse_number_column(
    name: str,
    cells: pa.Array,
    locale_hints: LocaleHints,
    training_format: ColumnFormat | None,
    plain_values: Array | None,
) -> Column:
    """Parse normalized `cells` as numbers, with or without a unit, or as durations in seconds.

    `plain_values` is the result of `parse_plain_numbers` for them.
    """
    if plain_values is not None:
        return _parse_unitless_column(name, cells, locale_hints, training_format, plain_values)
    cell_format = infer_number_format(cells)
    if unit := (training_format or cell_format).unit:
        cells = remove_unit(cells, unit)
        column = _parse_unitless_column(name, cells, locale_hints, training_format, parse_plain_numbers(cells))
        return replace(column, column_format=column.column_format.replace(unit=unit))
    if duration_format := (training_format and training_format.duration_format) or cell_format.duration_format:
        values = parse_durations(cells, duration_format)
        column_format = ColumnFormat("number", duration_format=duration_format)
        return _build_number_column(name, values, column_format, _build_unparsable_notes(cells, values))
    return _parse_unitless_column(name, cells, locale_hints, training_format, None)


def _parse_unitless_column(
    name: str,
    cells: pa.Array,
    locale_hints: LocaleHints,
    training_format: ColumnFormat | None,
    plain_values: Array | None,
) -> Column:

    expected_decimal = (
        locale_hints.decimal
        or locale_hints.inferred_decimal
        or (training_format.decimal if training_format and not training_format.is_integer else None)
    )
    if plain_values is not None and (
        expected_decimal == "point"
        or (expected_decimal is None and not _is_decimal_ambiguous(plain_values, training_format))
    ):
        return _build_number_column(name, plain_values, ColumnFormat("number"), [])
    parsed = parse_numbers(cells)
    is_comma_dominant = parsed.is_alternative_dominant()
    has_commas = bool(to_numpy_mask(pc.match_substring(cells, ",")).any())
    if locale_hints.decimal or (is_comma_dominant is None and expected_decimal):
        use_comma = expected_decimal == "comma"
    elif is_comma_dominant is not None:
        use_comma = is_comma_dominant
    elif has_thousands_separators(np.fmin(np.abs(parsed.primary), np.abs(parsed.alternative))):
        use_comma = not has_commas
    elif training_format:
        use_comma = training_format.decimal == "comma"
    else:
        use_comma = locale_hints.is_semicolon_delimited and has_commas
    values = parsed.resolve_values(use_comma)
    column_format = ColumnFormat("number", "comma" if use_comma else "point")
    notes = _build_convention_notes(
        "decimal", parsed, use_comma, is_confident=bool(locale_hints.decimal or is_comma_dominant is not None)
    )
    if (not use_comma and locale_hints.inferred_decimal == "point") or (
        use_comma and locale_hints.inferred_decimal == "comma" and has_commas
    ):
        notes = [note for note in notes if note.code != "ambiguous-decimal"]
    if plain_values is None:
        percent_mask = to_numpy_mask(pc.match_substring(cells, "%")) & ~np.isnan(values)
        if training_format and training_format.is_fraction:
            values = np.where(percent_mask, values / 100, values)
        elif percent_mask.any():
            accepts_fractions = bool((np.abs(values[percent_mask]) > 1).mean() > 0.5)
            column_format = column_format.replace(has_percent_sign=True, accepts_fractions=accepts_fractions)
            notes += ColumnNote.from_mask("mixed-percent", ~percent_mask & (np.abs(values) > 0))
        notes += _build_currency_notes(cells, values) + _build_unparsable_notes(cells, values)
    return _build_number_column(name, values, column_format, notes)


def _is_decimal_ambiguous(plain_values: Array, training_format: ColumnFormat | None) -> bool:
    """Return whether the points in `plain_values` could be thousands separators."""
    return may_have_thousands_separators(plain_values) or bool(training_format and training_format.decimal == "comma")


def _build_number_column(name: str, values: Array, column_format: ColumnFormat, notes: list[ColumnNote]) -> Column:
    is_fraction = not column_format.has_percent_sign and not (np.abs(values) > 1).any()
    return Column(
        name,
        column_format.replace(is_fraction=is_fraction, is_integer=not (values > np.floor(values)).any()),
        values,
        notes=tuple(notes),
    )


def parse_date_column(
    name: str, cells: pa.Array, locale_hints: LocaleHints, training_format: ColumnFormat | None
) -> Column:
    """Parse normalized `cells` as dates, falling back to YYYYMMDD and spreadsheet serial numbers."""
    parsed, max_short_year = parse_dates(cells, name, training_format.max_short_year if training_format else None)
    is_day_first_dominant = parsed.is_alternative_dominant()
    expected_order = (
        locale_hints.date_order
        or locale_hints.inferred_date_order
        or (training_format.date_order if training_format else None)
    )
    has_dot_separators = bool(match_regex(cells[:100], r"^\d\d?\.").any())  # Dotted dates are day-first by convention.
    if locale_hints.date_order or (is_day_first_dominant is None and expected_order and not has_dot_separators):
        day_first = expected_order == "day-first"
    elif is_day_first_dominant is None:
        day_first = has_dot_separators or locale_hints.is_semicolon_delimited
    else:
        day_first = is_day_first_dominant
    values = parsed.resolve_values(day_first)
    notes = _build_convention_notes(
        "dates",
        parsed,
        day_first,
        is_confident=bool(expected_order or has_dot_separators or is_day_first_dominant is not None),
    )
    if np.isnan(values).all() and (numbers := parse_plain_numbers(cells)) is not None:
        values = convert_numeric_dates(numbers)
        notes += ColumnNote.from_mask("numbered-days", ~np.isnan(values))
    column_format = ColumnFormat(
        "date", date_order="day-first" if day_first else "month-first", max_short_year=max_short_year
    )
    return Column(name, column_format, values, notes=(*notes, *_build_unparsable_notes(cells, values)))


def _build_convention_notes(
    option: str, parsed: AmbiguousParse, use_alternative: bool, *, is_confident: bool
) -> list[ColumnNote]:
    """Build notes for cells that contradict the selected convention and, unless `is_confident`, for ambiguous ones."""
    mixed_notes = ColumnNote.from_mask(
        f"mixed-{option}", parsed.primary_only_mask if use_alternative else parsed.alternative_only_mask
    )
    return mixed_notes + ([] if is_confident else ColumnNote.from_mask(f"ambiguous-{option}", parsed.ambiguous_mask))


def _build_currency_notes(cells: pa.Array, values: Array) -> list[ColumnNote]:
    row_indices = np.flatnonzero(match_regex(cells, CURRENCY_PATTERN) & ~np.isnan(values))
    if not len(row_indices):
        return []
    symbols = pc.utf8_trim(cells.take(row_indices), "0123456789.,'’()+-− \xa0\u202f")
    if len(unique_symbols := symbols.unique()) == 1:
        return []
    other_currency_mask = np.zeros(len(cells), bool)
    other_currency_mask[row_indices] = to_numpy_mask(pc.not_equal(symbols, symbols[0]))
    return ColumnNote.from_mask(
        "mixed-currencies", other_currency_mask, formatting.format_list(unique_symbols[:5].to_pylist())
    )


def _build_unparsable_notes(cells: pa.Array, values: Array) -> list[ColumnNote]:
    return ColumnNote.from_mask("unreadable-cells", np.isnan(values) & to_numpy_mask(cells.is_valid()))
