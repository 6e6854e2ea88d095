"""Evaluates a derived column or a filter while the user edits it."""

import numpy as np

from engine.schema import formatting
from engine.schema.exceptions import UsageError
from engine.schema.protocol import ExpressionPreview, PreviewExpression
from engine.schema.study import split_derivation
from engine.step_context import StudyCache
from engine.tables import derived_roles
from engine.tables.array_types import Array
from engine.tables.column import Column
from engine.tables.derivation import filter_rows, get_parsed_column
from engine.tables.expressions import ExpressionError
from engine.tables.readers.sheet import RawTable

_ROW_COUNT = 8
_MAX_SCANNED_ROWS = 2000
_MAX_CELL_LENGTH = 80


def preview_expression(study_cache: StudyCache, message: PreviewExpression) -> ExpressionPreview:
    """Apply every expression of the study in `message` and describe the edited one, or raise `UsageError`."""
    study, name = message.request.study, message.column_name
    try:
        raw_table = filter_rows(study_cache.get_raw_table(study), study)
    except UsageError as error:
        edited_text = study.row_filter if name is None else dict(map(split_derivation, study.derivations))[name]
        if isinstance(cause := error.__cause__, ExpressionError) and cause.text == edited_text:
            raise UsageError(cause.reason[:1].upper() + cause.reason[1:]) from error  # The editor shows the text.
        raise
    target_names = derived_roles.list_target_dependents(raw_table, study.target)
    if name is not None:
        column = get_parsed_column(raw_table, name, study.column_types.get(name))
        header, rows = _format_rows(
            raw_table, [*raw_table.derived_columns[name].column_names, name], _select_examples(column)
        )
        is_leak = name in target_names and name != study.target
        return ExpressionPreview(message.job_id, _describe_column(column), header, rows, is_leak)
    if not (row_filter := raw_table.row_filter):
        summary = f"No filter: all {formatting.format_count(len(raw_table.line_numbers), 'row')} are used."
        return ExpressionPreview(message.job_id, summary)
    unfiltered_table, input_names = raw_table.unfiltered_table, list(row_filter.condition.column_names)
    kept_mask = np.zeros(len(unfiltered_table.line_numbers), bool)
    kept_mask[row_filter.kept_indices] = True
    excluded_indices = np.flatnonzero(~kept_mask)[: _ROW_COUNT // 2]
    row_indices = np.append(excluded_indices, row_filter.kept_indices[: _ROW_COUNT - len(excluded_indices)])
    header, rows = _format_rows(unfiltered_table, input_names, row_indices)
    return ExpressionPreview(
        message.job_id,
        derived_roles.describe_row_filter(raw_table),
        [*header, "filter"],
        [[*row, "kept" if kept_mask[index] else "left out"] for row, index in zip(rows, row_indices, strict=True)],
        not set(target_names).isdisjoint(input_names),
    )


def _select_examples(column: Column) -> Array:
    """Return the indices of early rows with distinct values of `column`, and of one with a missing value."""
    first_indices = np.sort(np.unique(column.values[:_MAX_SCANNED_ROWS], return_index=True)[1])
    missing_indices = np.flatnonzero(column.missing_mask)[:1]
    candidates = dict.fromkeys([*missing_indices, *first_indices, *range(min(_ROW_COUNT, len(column.values)))])
    return np.sort(list(candidates)[:_ROW_COUNT])


def _describe_column(column: Column) -> str:
    parts = [column.column_type, formatting.format_count(column.unique_count, "distinct value")]
    if column.is_numeric and column.unique_count:
        parts.append(" to ".join(column.format_value(extremum(column.values)) for extremum in (np.nanmin, np.nanmax)))
    missing_count = int(column.missing_mask.sum())
    return " · ".join([*parts, f"missing in {missing_count:,} of {formatting.format_count(len(column.values), 'row')}"])


def _format_rows(raw_table: RawTable, names: list[str], row_indices: Array) -> tuple[list[str], list[list[str]]]:
    rows = [
        [
            str(raw_table.line_numbers[index]),
            *(raw_table.cells[name][index].as_py().strip()[:_MAX_CELL_LENGTH] for name in names),
        ]
        for index in row_indices.tolist()
    ]
    return ["line", *names], rows
