"""Finds the simplest calls that read a file as Tenfold did. Each call is verified by running it."""

import io
import sqlite3
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from python_calamine import CalamineError

from engine.schema.exceptions import UsageError
from engine.script_export.definitions import readers
from engine.script_export.definitions.converters import (
    parse_category,
    parse_date,
    parse_duration,
    parse_formatted_number,
    parse_number,
    parse_percent,
    parse_quantity,
    parse_quoted_category,
    parse_serial_date,
    parse_short_date,
    parse_with_overrides,
    parse_zoned_date,
)
from engine.script_export.expressions import Expression
from engine.tables.array_types import Array
from engine.tables.column import Column, ColumnFormat
from engine.tables.parsing.date_formats import ZONE_NAME_PATTERN, guess_date_formats, swap_day_and_month
from engine.tables.parsing.dates import DATE_SERIAL_RANGES
from engine.tables.parsing.missing_markers import parse_marker_values
from engine.tables.parsing.units import build_unit_pattern
from engine.tables.readers.sheet import RawTable
from engine.tables.readers.sqlite import quote_identifier
from engine.tables.sources import Source

_DELIMITERS = {"comma": ",", "semicolon": ";", "pipe": "|", "tab": "\t", "space": " ", "spaces": r"\s+", "none": "\x1f"}
_PANDAS_COMPRESSIONS = {"bzip2": "bz2"}
_QUOTING_OPTIONS: tuple[dict[str, Any], ...] = (
    {},
    {"quoting": 3},
    {"skipinitialspace": True},
    {"escapechar": "\\"},
    {"quotechar": "'"},
)
_READER_ERRORS = (ValueError, LookupError, ImportError, TypeError, OSError, CalamineError, sqlite3.Error)
_MAX_OVERRIDES = 2000
_SUGGESTED_FIX = "Save the table as a plain CSV file, and export the script from that."


@dataclass(frozen=True)
class ReaderCall:
    """The call `function(path, **options)`, with every cell read as a string."""

    function: Callable[..., pd.DataFrame]  # From pandas or from `readers`.
    options: dict[str, Any]

    @property
    def returns_typed_values(self) -> bool:
        return self.function in (pd.read_parquet, pd.read_json)

    def get_script_function(self) -> Callable[..., pd.DataFrame] | Expression:
        """Return `function` as a script refers to it."""
        is_from_pandas = self.function.__module__.startswith("pandas")
        return Expression(f"pd.{self.function.__name__}") if is_from_pandas else self.function

    def read_frame(self, source: Source) -> pd.DataFrame:
        """Execute the call on the content of `source`."""
        with warnings.catch_warnings(action="ignore"):
            frame = self.function(io.BytesIO(source.content), **self.options)
        return frame.astype(str).reset_index(drop=True) if self.returns_typed_values else frame


@dataclass(frozen=True)
class ConverterCall:
    """The call `function(cells, **options)`, which parses one column."""

    function: Callable[..., pd.Series]
    options: dict[str, Any]


def find_reader_call(
    source: Source, raw_table: RawTable, required_columns: Sequence[str]
) -> tuple[ReaderCall, pd.DataFrame]:
    """Return the reader call that reproduces `required_columns` of `raw_table`, and its data frame.

    Typed file formats stringify values differently, so the call with the fewest mismatches is the fallback.
    """
    expected = {
        name: raw_table.cells[name].to_pandas().str.strip().array
        for name in required_columns
        if name in raw_table.cells
    }
    best_match: tuple[int, ReaderCall, pd.DataFrame] | None = None
    for reader_call in _iter_reader_calls(source, raw_table):
        with suppress(*_READER_ERRORS):
            frame = reader_call.read_frame(source)
            if len(frame) != len(raw_table.line_numbers) or not isinstance(frame.index, pd.RangeIndex):
                continue
            if all((frame[name].fillna("").str.strip() == cells).all() for name, cells in expected.items()):
                return reader_call, frame
            # Retained quotes are not mismatches: a converter strips them without embedding cell values in the script.
            mismatch_count = sum(
                int((parse_quoted_category(frame[name], ()).fillna("") != cells).sum())
                for name, cells in expected.items()
            )
            if best_match is None or mismatch_count < best_match[0]:
                best_match = mismatch_count, reader_call, frame
    if best_match is None:
        raise UsageError(f"A script cannot read {raw_table.name} as Tenfold did. {_SUGGESTED_FIX}")
    return best_match[1:]


def find_converter_call(cells: pd.Series, column: Column) -> ConverterCall:
    """Return the converter call that reproduces `column` from `cells` with the fewest per-value overrides."""
    cells = cells[: len(column.values)]
    expected = column.values if column.is_numeric else np.array([*column.categories, None], object)[column.values]
    best_match: tuple[ConverterCall, Array] | None = None
    for converter_call in _iter_converter_calls(cells, column):
        with warnings.catch_warnings(action="ignore"), suppress(ValueError, OverflowError):
            mismatch_mask = _compute_mismatch_mask(converter_call.function(cells, **converter_call.options), expected)
            if not mismatch_mask.any():
                return converter_call
            if best_match is None or cells[mismatch_mask].nunique() < cells[best_match[1]].nunique():
                best_match = converter_call, mismatch_mask
    assert best_match is not None
    converter_call, mismatch_mask = best_match
    overrides = {
        cell: value
        for cell, value in zip(cells[mismatch_mask], expected[mismatch_mask].tolist(), strict=True)
        if pd.notna(cell)
    }
    options: dict[str, Any] = {"converter": converter_call.function, "overrides": overrides} | converter_call.options
    if (
        len(overrides) > _MAX_OVERRIDES
        or _compute_mismatch_mask(parse_with_overrides(cells, **options), expected).any()
    ):
        raise UsageError(f"pandas cannot read the column {column.name!r} as Tenfold did. {_SUGGESTED_FIX}")
    return ConverterCall(parse_with_overrides, options)


def _compute_mismatch_mask(actual: pd.Series, expected: Array) -> Array:
    if expected.dtype == object:
        return np.asarray(actual.to_numpy(object, na_value=None) != expected)
    return np.asarray(~np.isclose(actual.to_numpy(float), expected, rtol=1e-13, atol=0, equal_nan=True))


def _iter_converter_calls(cells: pd.Series, column: Column) -> Iterator[ConverterCall]:
    if not column.is_numeric:
        missing_markers = column.column_format.missing_markers
        options = {} if missing_markers is None else {"missing_markers": list(missing_markers)}
        yield from (ConverterCall(converter, options) for converter in (parse_category, parse_quoted_category))
    elif column.column_type == "number":
        yield from _iter_number_calls(column.column_format)
    else:
        yield from _iter_date_calls(cells[~column.missing_mask].dropna()[:20].str.strip(), column.column_format)


def _iter_number_calls(column_format: ColumnFormat) -> Iterator[ConverterCall]:
    marker_values = parse_marker_values(column_format.missing_markers or (), column_format.decimal == "comma")
    missing_values = marker_values[~np.isnan(marker_values)].tolist()
    options: dict[str, Any] = {"missing_values": missing_values} if missing_values else {}
    if column_format.duration_format:
        yield ConverterCall(parse_duration, {"is_minutes_first": column_format.duration_format == "m:ss"} | options)
    elif column_format.accepts_fractions:
        yield from (ConverterCall(parse_percent, {"decimal": separator} | options) for separator in ".,")
    elif column_format.unit:
        options["unit_pattern"] = build_unit_pattern(column_format.unit)
        yield from (ConverterCall(parse_quantity, {"decimal": separator} | options) for separator in ".,")
    else:
        yield ConverterCall(parse_number, options)
        yield from (ConverterCall(parse_formatted_number, {"decimal": separator} | options) for separator in ".,")


def _iter_date_calls(samples: pd.Series, column_format: ColumnFormat) -> Iterator[ConverterCall]:
    day_first = column_format.date_order == "day-first"
    mixed_options: list[dict[str, Any]] = [
        {"date_format": "mixed", "dayfirst": dayfirst} for dayfirst in (day_first, not day_first)
    ]
    if not samples.str.contains(r"\d{4}").all():
        month_options = [{"date_format": date_format} for date_format in ("%b-%y", "%b/%y", "%b '%y")]
        for options in [*mixed_options, *month_options]:
            yield ConverterCall(parse_short_date, {"max_short_year": column_format.max_short_year} | options)
    yield ConverterCall(parse_date, {"date_format": "ISO8601"})
    date_formats = guess_date_formats(samples)
    date_formats = [*map(swap_day_and_month, date_formats)] if day_first else date_formats
    for date_format in date_formats:
        yield ConverterCall(parse_date, {"date_format": date_format})
    yield from (ConverterCall(parse_date, options) for options in mixed_options)
    for date_format in date_formats:
        yield ConverterCall(parse_zoned_date, {"zone_pattern": ZONE_NAME_PATTERN, "date_format": date_format})
    for _, _, count_per_day, epoch in DATE_SERIAL_RANGES:
        yield ConverterCall(parse_serial_date, {"count_per_day": count_per_day, "epoch": epoch})


def _iter_reader_calls(source: Source, raw_table: RawTable) -> Iterator[ReaderCall]:
    read_options, file_format = raw_table.read_options, raw_table.read_options.get("form")
    compression_options = (
        {"compression": _PANDAS_COMPRESSIONS.get(compression, compression)}
        if (compression := read_options.get("packing"))
        else {}
    )
    encoding = read_options.get("encoding", "utf-8")
    encoding_options = {} if encoding in ("ascii", "utf-8") else {"encoding": encoding}
    string_options = {"dtype": "str", "keep_default_na": False}
    file_options = compression_options | encoding_options
    if file_format == "Parquet":
        yield ReaderCall(pd.read_parquet, {})
        yield ReaderCall(readers.read_parquet_file, file_options)
    elif file_format in ("JSON", "JSON Lines"):
        json_options = file_options | ({"lines": True} if file_format == "JSON Lines" else {})
        yield ReaderCall(pd.read_json, {"dtype": False, "precise_float": True, **json_options})
        yield ReaderCall(readers.read_json_file, json_options)
    elif file_format == "ARFF":
        yield ReaderCall(readers.read_arff_file, file_options)
    elif file_format == "SAS":
        yield ReaderCall(readers.read_sas_file, file_options)
    elif file_format == "Stata":
        yield ReaderCall(readers.read_stata_file, file_options)
        yield ReaderCall(readers.read_stata_file, file_options | {"convert_categoricals": False})
    elif file_format == "SQLite":
        query = f"SELECT * FROM {quote_identifier(read_options['sheet'])}"
        yield ReaderCall(readers.read_sqlite_file, {"query": query, **file_options})
    elif file_format == "workbook":
        options = {"sheet_name": read_options["sheet"], **string_options}
        for reader_call in (
            ReaderCall(pd.read_excel, options | {"engine": "calamine"}),
            ReaderCall(readers.read_worksheet, options | file_options),
        ):
            yield from _iter_layout_variants(reader_call, source, raw_table, raw_table.line_numbers - 1)
    else:
        delimiter = _DELIMITERS.get(read_options["delimiter"], read_options["delimiter"])
        newline_counts = sum(cells.to_pandas().str.count("\n").to_numpy(int) for cells in raw_table.cells.values())
        record_indices = raw_table.line_numbers - 1 - (np.cumsum(newline_counts) - newline_counts)
        for quoting in _QUOTING_OPTIONS:
            options = ({} if delimiter == "," else {"sep": delimiter}) | quoting | file_options | string_options
            yield from _iter_layout_variants(ReaderCall(pd.read_csv, options), source, raw_table, record_indices)


def _iter_layout_variants(
    reader_call: ReaderCall, source: Source, raw_table: RawTable, record_indices: Array
) -> Iterator[ReaderCall]:
    """Yield `reader_call`, then variants with explicit rows and columns. `record_indices` are zero-based."""
    if raw_table.read_options["header"] == "yes":
        yield reader_call
    skipped_indices = np.setdiff1d(np.arange(record_indices[-1]), record_indices).tolist()
    options = reader_call.options | {"header": None}
    if skipped_indices:
        options["skiprows"] = (
            len(skipped_indices) if skipped_indices[-1] == len(skipped_indices) - 1 else skipped_indices
        )
    with suppress(*_READER_ERRORS):
        first_row = enumerate(
            ReaderCall(reader_call.function, options | {"nrows": 1}).read_frame(source).iloc[0].fillna("")
        )
        names, cells = list(raw_table.cells), [cells[0].as_py().strip() for cells in raw_table.cells.values()]
        matched_indices = [next((index for index, value in first_row if value.strip() == cell), None) for cell in cells]
        named_options = options | {"names": names}
        for column_indices in (None, list(range(len(names))), matched_indices):
            for row_limit in ({}, {"nrows": len(record_indices)}):
                yield ReaderCall(
                    reader_call.function,
                    named_options | ({"usecols": column_indices} if column_indices else {}) | row_limit,
                )
