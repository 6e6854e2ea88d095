"""Converts the notes from column parsing to findings."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

import numpy as np

from engine.schema import formatting
from engine.schema.findings import Finding, Severity, SuggestedFix
from engine.schema.study import ColumnRole, Study
from engine.tables.column import Column, ColumnNote
from engine.tables.readers.row_batch import format_line_numbers
from engine.tables.readers.sheet import RawTable

_MAX_FINDINGS_PER_CODE = 5
_MAX_LOW_CARDINALITY = 30
_MIN_ROWS_PER_CATEGORY = 10
# These suggest another reading of a column's values, which would corrupt the keys of a group or an ID.
_SUGGESTION_CODES = frozenset(
    {"mostly-numbers", "mostly-dates", "digit-strings", "number-like-codes", "likely-codes", "likely-sentinel"}
)

# `cell` is the first affected cell, and `value` is its parsed value.
_MESSAGE_TEMPLATES: dict[str, tuple[Severity, str]] = {
    "unreadable-cells": ("warning", "{name}: cells such as {cell} are not {type}s, and were read as missing: {lines}."),
    "mostly-numbers": (
        "warning",
        "{name} is mostly numbers, but read as categorical due to cells such as {cell}: {lines}.",
    ),
    "number-like-codes": ("info", "{name} is read as categories, since {cell} looks like a code or a list."),
    "likely-codes": ("info", "{name} is read as a quantity, but its name suggests that {cell} is a code."),
    "likely-sentinel": ("warning", "{name}: {value} is far from the other values, and may mean missing: {lines}."),
    "digit-strings": ("info", "{name} is stored as text, so digits such as {cell} are read as categories."),
    "mostly-dates": (
        "warning",
        "{name} is mostly dates, but read as categorical due to cells such as {cell}: {lines}.",
    ),
    "ambiguous-decimal": (
        "warning",
        "{name}: {cell} on line {line} is ambiguous, and was read as {value}. Set --decimal point or --decimal comma.",
    ),
    "ambiguous-dates": (
        "warning",
        "{name}: {cell} on line {line} is ambiguous, and was read as {value}. "
        "Set --dates day-first or --dates month-first.",
    ),
    "mixed-decimal": ("warning", "{name} mixes decimal separators. {cell} was read as {value}; check {lines}."),
    "mixed-dates": ("warning", "{name} mixes day-first and month-first. {cell} was read as {value}; check {lines}."),
    "mixed-percent": ("warning", "{name} is in percent, but {cell} has no sign. It was read as {value}%: {lines}."),
    "mixed-currencies": ("warning", "{name} mixes currencies ({detail}), and none was converted: {lines}."),
    "numbered-days": ("info", "{name} contains dates written as numbers: {cell} on line {line} was read as {value}."),
    "labels-merged": ("info", "{name}: read {detail}, on {lines}."),
    "na-kept": ("info", "{name}: NA is kept as a category, since the other values are similar codes: {lines}."),
}


def build_parsing_findings(
    raw_table: RawTable, columns: Iterable[Column], roles: Mapping[str, ColumnRole], study: Study
) -> list[Finding]:
    """Build findings from the notes of `columns`, grouped by note code."""
    notes_by_code = defaultdict(list)
    for column in columns:
        for note in column.notes:
            if note.code not in _SUGGESTION_CODES or roles[column.name] in ("feature", "time"):
                notes_by_code[note.code].append((column, note))
    return [
        finding
        for column_notes in notes_by_code.values()
        for finding in _iter_findings_for_code(raw_table, column_notes, study)
    ]


def report_unmatched_markers(columns: Collection[Column], study: Study) -> list[Finding]:
    """Return a warning that names the missing-value markers of `study` that match no cell of `columns`, if any."""
    matched_markers = {
        spelling
        for column in columns
        for marker in column.matched_markers
        for spelling in (marker, f"{column.name}={marker}")
    }
    if not (unmatched_markers := [marker for marker in study.missing_markers if marker not in matched_markers]):
        return []
    text = f"No cell matches --gap {formatting.format_list([repr(marker) for marker in unmatched_markers])}."
    if any("," in marker for marker in unmatched_markers):
        text += " Repeat --gap for each marker."
    fix = SuggestedFix(
        "remove the unmatched markers",
        study={"gap": [marker for marker in study.missing_markers if marker in matched_markers]},
    )
    return [Finding("unmatched-marker", "warning", text, suggested_fix=fix)]


def _iter_findings_for_code(
    raw_table: RawTable, column_notes: list[tuple[Column, ColumnNote]], study: Study
) -> Iterator[Finding]:
    """Yield findings for notes that share a code. Those that one fix resolves are reported once."""
    has_shared_fix = column_notes[0][1].code.startswith(("ambiguous", "likely-sentinel"))
    reported_notes = column_notes[: 1 if has_shared_fix else _MAX_FINDINGS_PER_CODE]
    for column, note in reported_notes:
        template = _MESSAGE_TEMPLATES[note.code][1]
        row_index = note.row_indices[0]
        is_last_reported = column is reported_notes[-1][0]
        unreported_notes = column_notes[len(reported_notes) :] if is_last_reported else []
        unreported_names = [other_column.name for other_column, _ in unreported_notes]
        message = template.format(
            name=column.name,
            type=column.column_type,
            cell=repr(raw_table.cells[column.name][row_index].as_py().strip()[:40]),
            value=_format_parsed_value(column, row_index),
            line=raw_table.line_numbers[row_index],
            lines=format_line_numbers(raw_table.line_numbers[list(note.row_indices)].tolist(), note.row_count),
            detail=note.detail,
        )
        if unreported_names:
            message += f" Also affects {formatting.format_list(unreported_names)}."
        fix = _suggest_fix(column, note, study)
        if note.code == "likely-sentinel":
            markers = [
                f"{other.name}={_format_parsed_value(other, other_note.row_indices[0])}"
                for other, other_note in column_notes
            ]
            fix = SuggestedFix("read it as missing", study={"gap": [*study.missing_markers, *markers]})
        yield Finding(note.code, _get_severity(column, note), message, [column.name, *unreported_names], fix)


def _get_severity(column: Column, note: ColumnNote) -> Severity:
    if note.code == "likely-sentinel" and column.values[note.row_indices[0]] > 0:
        return "info"  # A maximum such as 999 may be a real value or a cap.
    if note.code == "mostly-numbers" and column.unique_count <= min(
        _MAX_LOW_CARDINALITY, np.count_nonzero(~column.missing_mask) / _MIN_ROWS_PER_CATEGORY
    ):
        return "info"  # A model learns a few frequent values as well from categories as from numbers.
    return _MESSAGE_TEMPLATES[note.code][0]


def _format_parsed_value(column: Column, row_index: int) -> str:
    return (
        f"{column.values[row_index]:.15g}"
        if column.column_type == "number"
        else column.format_value(column.values[row_index])
    )


def _suggest_fix(column: Column, note: ColumnNote, study: Study) -> SuggestedFix | None:
    type_by_code = {
        "unreadable-cells": "category",
        "mostly-numbers": "number",
        "digit-strings": "number",
        "number-like-codes": "number",
        "likely-codes": "category",
        "mostly-dates": "date",
        "numbered-days": "number",
    }
    if column_type := type_by_code.get(note.code):
        label = f"read {column.name} as {column_type}"
        if note.code.startswith("mostly-"):
            label += f", with {formatting.format_count(note.row_count, 'cell')} missing"
        return SuggestedFix(label, study={"kind": study.column_types | {column.name: column_type}})
    if note.code == "ambiguous-decimal":
        alternative = "comma" if column.column_format.decimal == "point" else "point"
        return SuggestedFix(f"use a decimal {alternative}", study={"decimal": alternative})
    if note.code == "ambiguous-dates":
        alternative = "day-first" if column.column_format.date_order == "month-first" else "month-first"
        return SuggestedFix(f"read dates {alternative}", study={"dates": alternative})
    if note.code == "labels-merged":
        return SuggestedFix("keep variants separate", study={"spellings": "keep"})
    return None
