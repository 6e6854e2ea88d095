"""Reads a worksheet's cells as a spreadsheet displays them. Exported scripts include these definitions."""

import datetime
import re
import zipfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any
from xml.etree import ElementTree

type ColumnFormats = dict[int, tuple[int, str]]  # Column index -> (index of the first formatted row, number format).

# The lookahead captures the style index. An empty cell is a self-closing element, which does not match.
_STYLED_CELL_PATTERN = re.compile(rb'<(?:\w+:)?c(?=[^>]*? s="(\d+)"|)[^>]*? r="([A-Z]{1,3})(\d+)"[^>/]*>')


def parse_column_letters(letters: bytes) -> int:
    """Convert a column reference such as b"AB" to its one-based number."""
    return sum((letter - 64) * 26**exponent for exponent, letter in enumerate(reversed(letters)))


def format_cell(value: Any) -> str:
    """Format `value` as the General format does: 15 significant digits, and 3 rather than 3.0."""
    if isinstance(value, str):
        return value
    if isinstance(value, float):
        return f"{value:.0f}" if 1e15 <= abs(value) < 1e21 and value.is_integer() else f"{value:.15g}"
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    return str(getattr(value, "value", value))


def load_worksheet(workbook: Any, sheet_name: str, load_merged_cells: bool = True) -> tuple[Any, list[Any]]:
    """Return a sheet of a calamine `workbook`, and its merged ranges, which take a second pass to load."""
    from python_calamine import MergedCellsNotSupported

    if load_merged_cells:
        with suppress(MergedCellsNotSupported):  # OpenDocument.
            sheet = workbook.get_sheet_by_name(sheet_name, load_merged_cells=True)
            return sheet, sheet.merged_cell_ranges
    return workbook.get_sheet_by_name(sheet_name, load_merged_cells=False), []


def iter_displayed_rows(sheet: Any, merged_ranges: list[Any], column_formats: ColumnFormats) -> Iterator[list[Any]]:
    """Yield the rows of a calamine `sheet`, with `merged_ranges` filled and `column_formats` applied.

    Durations are converted to seconds.
    """
    first_column = sheet.start[1]
    ranges_by_row = defaultdict(list)
    for (top, left), (bottom, right) in merged_ranges:
        if first_column <= left < first_column + sheet.width:
            ranges_by_row[top].append((bottom, range(left - first_column, min(right + 1 - first_column, sheet.width))))
    merged_cells: dict[int, tuple[int, Any]] = {}  # Column index -> (index of the range's last row, value).
    for row_index, row in enumerate(sheet.iter_rows(preserve_errors=True)):
        if datetime.timedelta in map(type, row):
            row = [value.total_seconds() if isinstance(value, datetime.timedelta) else value for value in row]
        for column, (first_row_index, number_format) in column_formats.items():
            index = column - first_column
            if row_index >= first_row_index and 0 <= index < len(row) and type(row[index]) in (int, float):
                row[index] = _apply_number_format(row[index], number_format)
        for bottom, columns in ranges_by_row.get(row_index, []):
            is_banner = len(columns) > 1 and columns[0] == 0 and row.count("") == len(row) - 1  # A title or a note.
            if not is_banner:
                merged_cells |= dict.fromkeys(columns, (bottom, row[columns[0]]))
        for column, (bottom, value) in merged_cells.items():
            if row_index <= bottom:
                row[column] = value
        yield row


def _apply_number_format(value: float, number_format: str) -> str:
    return f"{value * 100:.15g}%" if number_format == "%" else format_cell(value).zfill(len(number_format))


def find_column_formats(file: IO[bytes], sheet_name: str) -> ColumnFormats:
    """Return the columns of an xlsx worksheet whose cells are mostly percentages ("%") or zero-padded ("00000").

    calamine does not expose number formats. Other workbook formats give an empty result.
    """
    archive = zipfile.ZipFile(file) if zipfile.is_zipfile(file) else None
    if archive is None or "xl/styles.xml" not in archive.namelist() or not (styles := _read_style_formats(archive)):
        return {}
    format_counts: dict[bytes, Counter[str]] = defaultdict(Counter)
    first_rows: dict[tuple[bytes, str], int] = {}
    for match in _STYLED_CELL_PATTERN.finditer(archive.read(_find_sheet_member(archive, sheet_name))):
        number_format = styles.get(int(match[1] or 0), "")
        format_counts[match[2]][number_format] += 1
        first_rows.setdefault((match[2], number_format), int(match[3]) - 1)
    return {
        parse_column_letters(letters) - 1: (first_row_index, number_format)
        for (letters, number_format), first_row_index in first_rows.items()
        # A few formatted cells among plain ones, as in a summary row, do not set the column's format.
        if number_format and 4 * format_counts[letters][number_format] >= format_counts[letters].total()
    }


def _read_style_formats(archive: zipfile.ZipFile) -> dict[int, str]:
    """Return the number format of each percent or zero-padded cell style, by style index."""
    styles = ElementTree.fromstring(archive.read("xl/styles.xml"))
    codes: dict[str | None, str] = {"9": "0%", "10": "0.00%"}  # The built-in percent formats.
    codes |= {item.get("numFmtId"): item.get("formatCode", "") for item in styles.iterfind("{*}numFmts/*")}
    style_formats = {}
    for index, style in enumerate(styles.iterfind("{*}cellXfs/*")):
        code = codes.get(style.get("numFmtId"), "")
        if "%" in re.sub(r'"[^"]*"|\[[^\]]*\]|[\\_*].', "", code):  # A literal percent sign does not scale the value.
            style_formats[index] = "%"
        elif re.fullmatch("0{3,30}", code):
            style_formats[index] = code
    return style_formats


def _find_sheet_member(archive: zipfile.ZipFile, sheet_name: str) -> str:
    sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind("{*}sheets/*")
    attributes = next(sheet.attrib for sheet in sheets if sheet.get("name") == sheet_name)
    relationship_id = next(value for key, value in attributes.items() if key.endswith("}id"))
    relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = next(item.attrib["Target"] for item in relationships if item.get("Id") == relationship_id)
    return target[1:] if target.startswith("/") else f"xl/{target}"
