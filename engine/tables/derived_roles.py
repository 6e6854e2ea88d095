"""Keeps the target out of the features of a table with derived columns, and reports derivations and filters."""

from collections.abc import Iterator, Mapping

import numpy as np

from engine.schema import formatting
from engine.schema.exceptions import UsageError
from engine.schema.findings import Finding
from engine.schema.study import ColumnRole, Study
from engine.tables.column import Column
from engine.tables.derivation import find_source_names, list_source_names
from engine.tables.readers.row_batch import format_line_numbers
from engine.tables.readers.sheet import RawTable

_MAX_CONDITION_LENGTH = 60
_MAX_LISTED_LINES = 8


def list_target_dependents(raw_table: RawTable, target: str | None) -> list[str]:
    """Return the columns that reveal `target`: itself, its sources, and the columns derived from any of those."""
    names = find_source_names(raw_table.derived_columns, [target])
    for name, expression in raw_table.derived_columns.items():
        if not names.isdisjoint(expression.column_names):
            names.add(name)
    return [name for name in raw_table.cells if name in names]


def exclude_target_sources(
    raw_table: RawTable, study: Study, explicit_roles: Mapping[str, ColumnRole]
) -> tuple[dict[str, ColumnRole], list[Finding]]:
    """Return the ignored role for the columns that reveal a derived target, and a finding that lists them.

    Raise `UsageError` if one is kept as a feature, or if a derived column that is in use reads the target.
    """
    target, excluded_names = study.target, []
    for name in list_target_dependents(raw_table, target):
        role = explicit_roles.get(name)
        if role not in ("target", "ignored", "id") and target in list_source_names(raw_table, [name]):
            raise UsageError(
                f"The derived column {name!r} reads the target {target!r}, which would leak it. "
                "Remove it, exclude it with --ignore, or make it the target.",
                option="derive",
            )
        if role == "feature":
            raise UsageError(
                f"{name!r} cannot be a feature, since it reveals the derived target {target!r}. Remove it from --keep.",
                option="keep",
            )
        if role is None:
            excluded_names.append(name)
    text = f"Excluded because they reveal the derived target {target}: {formatting.format_list(excluded_names)}."
    findings = [Finding("target-sources", "info", text, excluded_names)] if excluded_names else []
    return dict.fromkeys(excluded_names, "ignored"), findings


def report_derived_columns(raw_table: RawTable, columns: Mapping[str, Column]) -> Iterator[Finding]:
    """Yield a finding for each derived column that has no value for some complete rows."""
    for name, expression in raw_table.derived_columns.items():
        undefined_mask = columns[name].missing_mask
        for source_name in expression.column_names:
            undefined_mask &= ~columns[source_name].missing_mask
        if len(row_indices := np.flatnonzero(undefined_mask)):
            lines = raw_table.line_numbers[row_indices[:_MAX_LISTED_LINES]].tolist()
            text = (
                f"{name} is missing in {formatting.format_count(len(row_indices), 'row')} whose inputs are not, as "
                f"after a division by zero or without a match: {format_line_numbers(lines, len(row_indices))}."
            )
            yield Finding("derived-missing", "info", text, [name])


def describe_row_filter(raw_table: RawTable) -> str:
    """Return a sentence with the number of rows that the filter of `raw_table` keeps and excludes."""
    assert raw_table.row_filter
    row_count, kept_count = len(raw_table.unfiltered_table.line_numbers), len(raw_table.line_numbers)
    condition = formatting.truncate_text(raw_table.row_filter.condition.text, _MAX_CONDITION_LENGTH)
    text = f"The filter {condition} keeps {kept_count:,} of {formatting.format_count(row_count, 'row')}"
    if kept_count < row_count:
        text += f" and leaves out {row_count - kept_count:,}"
    if null_count := raw_table.row_filter.null_count:
        text += f", including {null_count:,} where it is NULL (a missing value)"
    return f"{text}."


def report_row_filter(raw_table: RawTable, study: Study, constant_names: list[str]) -> Iterator[Finding]:
    """Yield the findings about the filter of `raw_table`, which makes the features `constant_names` constant."""
    assert raw_table.row_filter
    input_names = raw_table.row_filter.condition.column_names
    if not set(list_target_dependents(raw_table, study.target)).isdisjoint(input_names):
        text = (
            f"The filter depends on the target {study.target}, so scores describe only such rows. "
            "A new row cannot be known to be one before its outcome is."
        )
        yield Finding("filter-reads-target", "warning", text, [study.target or ""])
    text = describe_row_filter(raw_table)
    if constant_names:
        text += f" Excluded as constant in the kept rows: {formatting.format_list(constant_names)}."
    yield Finding("filtered-rows", "info", text)
