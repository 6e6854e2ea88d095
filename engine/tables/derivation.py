"""Applies `--derive` and `--where` to a raw table. A derived column has string cells, like a column of the file."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pyarrow as pa

from engine.schema import formatting
from engine.schema.exceptions import UsageError
from engine.schema.study import ColumnType, Study, split_derivation
from engine.tables.column import Column
from engine.tables.expressions import MAX_RESULT_BYTES, RowExpression, parse_expression
from engine.tables.parsing.type_inference import infer_column
from engine.tables.readers.sheet import RawTable, RowFilter
from engine.tables.sql_evaluation import format_sql_values

_MAX_DERIVED_COLUMNS = 100
_MAX_NUMBER_BYTES = 32  # The size of a formatted number, with its offset.


def get_parsed_column(raw_table: RawTable, name: str, column_type: ColumnType | None) -> Column:
    """Return column `name` parsed as `column_type` (inferred if None), caching it on `raw_table`.

    A filter does not affect parsing: its rows are selected from the parsed column.
    """
    column_type = column_type or raw_table.derived_types.get(name)
    if (name, column_type) not in raw_table.column_cache:
        if raw_table.parent and name in raw_table.parent.cells:
            column = get_parsed_column(raw_table.parent, name, column_type)
            column = column.select_rows(raw_table.row_filter.kept_indices) if raw_table.row_filter else column
        else:
            column = infer_column(name, raw_table.cells[name], column_type, raw_table.get_column_hints(name))
        raw_table.column_cache[name, column_type] = column
    return raw_table.column_cache[name, column_type]


def parse_derivations(definitions: Sequence[tuple[str, str]], file_names: Collection[str]) -> dict[str, RowExpression]:
    """Validate `definitions`, which are (name, expression) pairs, for a file with the columns `file_names`."""
    if len(definitions) > _MAX_DERIVED_COLUMNS:
        raise UsageError(f"At most {_MAX_DERIVED_COLUMNS} columns can be derived.", option="derive")
    expressions: dict[str, RowExpression] = {}
    for name, text in definitions:
        column_names = [*file_names, *expressions]
        with name_option_in_errors("derive", name):
            if existing_name := next((other for other in column_names if other.lower() == name.lower()), None):
                raise UsageError(f"There is already a column {existing_name!r}. Choose another name.")
            expressions[name] = parse_expression(text, column_names, expressions)
    return expressions


def derive_columns(raw_table: RawTable, study: Study) -> RawTable:
    """Return `raw_table` with the derived columns of `study` appended."""
    definitions = [split_derivation(derivation) for derivation in study.derivations]
    for derivation, (name, text) in zip(study.derivations, definitions, strict=True):
        if not name or not text or name[-1] in "<>!" or text[0] == "=":
            raise UsageError(f"--derive takes NAME=EXPR, such as total=a+b, not {derivation!r}.", option="derive")
    derived_table = replace(raw_table, column_cache={}, parent=raw_table)
    for name, expression in parse_derivations(definitions, raw_table.cells).items():
        with name_option_in_errors("derive", name):
            inputs = _parse_inputs(derived_table, expression, study)
            derived_table = append_derived_column(derived_table, name, expression, inputs)
    return derived_table


def append_derived_column(
    raw_table: RawTable, name: str, expression: RowExpression, inputs: Mapping[str, Column]
) -> RawTable:
    """Return `raw_table` with the column `name`, which is `expression` evaluated on `inputs`."""
    row_count = len(raw_table.line_numbers)
    values = expression.evaluate(inputs, row_count)
    derived_types = dict(raw_table.derived_types)
    if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
        derived_types[name] = "date"
    elif values.type not in (pa.string(), pa.large_string(), pa.bool_()):
        derived_types[name] = "number"
    cells = raw_table.cells | {name: format_sql_values(values)}
    derived_columns = raw_table.derived_columns | {name: expression}
    derived_bytes = sum(cells[other].nbytes - _MAX_NUMBER_BYTES * row_count for other in derived_columns)
    file_bytes = sum(cells[other].nbytes for other in cells if other not in derived_columns)
    if derived_bytes > MAX_RESULT_BYTES + file_bytes:
        raise UsageError(f"The derived columns exceed the file by over {formatting.format_bytes(MAX_RESULT_BYTES)}.")
    return replace(raw_table, cells=cells, derived_columns=derived_columns, derived_types=derived_types)


def filter_rows(raw_table: RawTable, study: Study) -> RawTable:
    """Return the rows of `raw_table` for which the `--where` condition of `study` is true."""
    if not study.row_filter:
        return raw_table
    with name_option_in_errors("where"):
        condition = parse_expression(study.row_filter, raw_table.cells, raw_table.derived_columns)
        return select_matching_rows(raw_table, condition, _parse_inputs(raw_table, condition, study))


def select_matching_rows(raw_table: RawTable, condition: RowExpression, inputs: Mapping[str, Column]) -> RawTable:
    """Return the rows of `raw_table` for which `condition` is true on `inputs`, or raise `UsageError` if none is."""
    true_mask, null_mask = condition.evaluate_condition(inputs, len(raw_table.line_numbers))
    if not len(kept_indices := np.flatnonzero(true_mask)):
        condition_text = formatting.truncate_text(condition.text, 60)
        raise UsageError(f"{condition_text} is true for no row of {raw_table.name}.", option="where")
    selection_mask = pa.array(true_mask)
    return replace(
        raw_table,
        cells={name: cells.filter(selection_mask) for name, cells in raw_table.cells.items()},
        line_numbers=raw_table.line_numbers[kept_indices],
        column_cache={},
        parent=raw_table,
        row_filter=RowFilter(condition, kept_indices, int(null_mask.sum())),
    )


def find_source_names(derived_columns: Mapping[str, RowExpression], names: Iterable[str | None]) -> set[str]:
    """Return `names` and the columns that those among `derived_columns` read, directly or not."""
    source_names = {name for name in names if name is not None}
    for name, expression in reversed(list(derived_columns.items())):
        if name in source_names:
            source_names.update(expression.column_names)
    return source_names


def list_source_names(raw_table: RawTable, names: Iterable[str | None]) -> list[str]:
    """Return the result of `find_source_names` in the column order of `raw_table`."""
    source_names = find_source_names(raw_table.derived_columns, names)
    return [name for name in raw_table.cells if name in source_names]


@contextmanager
def name_option_in_errors(option: str, column_name: str = "") -> Iterator[None]:
    """Prefix the message of a `UsageError` with the flag of `option`, and with `column_name`."""
    try:
        yield
    except UsageError as error:
        raise UsageError(f"--{option} {column_name}".rstrip() + f": {error}", option=option) from error


def _parse_inputs(raw_table: RawTable, expression: RowExpression, study: Study) -> dict[str, Column]:
    """Return the columns that `expression` reads, after checking that it can be evaluated on them."""
    inputs = {
        name: get_parsed_column(raw_table, name, study.column_types.get(name)) for name in expression.column_names
    }
    expression.validate_on_sample(inputs, len(raw_table.line_numbers))
    return inputs
