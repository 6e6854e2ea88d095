"""Matches the user's missing-value markers by text and by value, and detects sentinels such as -999."""

import re
from collections.abc import Container

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from engine.schema.study import DecimalSeparator
from engine.tables.array_types import Array
from engine.tables.column import ColumnFormat
from engine.tables.parsing.numbers import parse_numbers
from engine.tables.parsing.strings import encode_dictionary, strip_padding, to_numpy_mask
from engine.tables.parsing.units import QUANTITY_PATTERN

_SENTINEL_PATTERN = re.compile(r"-9+(\.9+)?|99+(\.9+)?|-32768")


def select_column_markers(
    markers: tuple[str, ...] | None, name: str, column_names: Container[str]
) -> tuple[str, ...] | None:
    """Return the `markers` that apply to column `name`, or None. One of the form COL=TEXT applies only to COL."""
    selected_markers = []
    for marker in markers or ():
        scope, separator, text = marker.rpartition("=")
        if not separator or scope not in column_names:
            selected_markers.append(marker)
        elif scope == name:
            selected_markers.append(text)
    return tuple(selected_markers) or None


def parse_marker_values(markers: tuple[str, ...], use_comma: bool) -> Array:
    """Return the value of each of `markers`, or NaN if it is not a number. `use_comma` resolves one such as 9,999."""
    return parse_numbers(pa.array(markers, pa.large_string())).resolve_values(use_comma)


def blank_marked_cells(
    cells: pa.Array, markers: tuple[str, ...], default_decimal: DecimalSeparator | None
) -> tuple[pa.Array, frozenset[str]]:
    """Replace the `cells` that equal one of `markers`, as text or as a number, with "". Return the matched markers too.

    `default_decimal` applies unless the cells show their decimal separator.
    """
    codes, unique_cells = encode_dictionary(cells)
    unique_cells = strip_padding(unique_cells)
    parsed = parse_numbers(pc.replace_substring_regex(unique_cells, QUANTITY_PATTERN, r"\1"))
    is_comma_dominant = parsed.is_alternative_dominant()
    use_comma = default_decimal == "comma" if is_comma_dominant is None else is_comma_dominant
    values = parsed.resolve_values(use_comma)
    marker_values = parse_marker_values(markers, use_comma)
    masks = {
        marker: to_numpy_mask(pc.equal(unique_cells, marker)) | (values == marker_value)
        for marker, marker_value in zip(markers, marker_values, strict=True)
    }
    if not (matched_markers := frozenset(marker for marker, mask in masks.items() if mask.any())):
        return cells, matched_markers
    marked_mask = np.any(list(masks.values()), axis=0)[codes]
    return pc.if_else(marked_mask, pa.scalar("", cells.type), cells), matched_markers


def blank_missing_cells(cells: pa.Array, column_format: ColumnFormat) -> pa.Array:
    """Replace the new `cells` that match the missing-value markers of `column_format` with ""."""
    if not (markers := column_format.missing_markers):
        return cells
    if column_format.match_markers_by_value:
        return blank_marked_cells(cells, markers, column_format.decimal)[0]
    marked_mask = pc.is_in(strip_padding(cells), pa.array(markers, cells.type))
    return pc.if_else(marked_mask, pa.scalar("", cells.type), cells)


def find_sentinel(values: Array) -> float | None:
    """Return the minimum or maximum of `values` if it is a repeated run of nines, isolated from the other values."""
    for extreme in (float(np.fmin.reduce(values)), float(np.fmax.reduce(values))):
        if not _SENTINEL_PATTERN.fullmatch(f"{extreme:.15g}") or np.count_nonzero(values == extreme) < 2:
            continue
        other_values = values[(values != extreme) & ~np.isnan(values)]
        if len(other_values) and (value_range := np.ptp(other_values)):
            distance = np.abs(other_values - extreme).min()
            if distance > 2 * value_range or (extreme < 0 <= other_values.min()):
                return extreme
    return None
