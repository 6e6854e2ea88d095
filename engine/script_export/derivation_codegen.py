"""Describes the derived columns and the filter of a study for the script's templates."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from engine.persistence.derivation_schema import DerivationSchema
from engine.tables.column import Column
from engine.tables.expressions import RowExpression, get_sql_type
from engine.tables.readers.sheet import RawTable
from engine.tables.table import Table


def describe_derivation(schema: DerivationSchema) -> dict[str, Any] | None:
    """Return the template variables of `schema`, or None if it has no expression."""

    def describe_expression(expression: RowExpression) -> tuple[str, dict[str, str]]:
        return expression.sql, {name: get_sql_type(schema.source_formats[name]) for name in expression.column_names}

    expressions, condition = schema.parse_expressions()
    if not expressions and not condition:
        return None
    return {
        "columns": {name: describe_expression(expression) for name, expression in expressions.items()},
        "condition": condition and describe_expression(condition),
        "categories": {
            name: list(column_format.categories)
            for name, column_format in schema.source_formats.items()
            if column_format.column_type == "category" and column_format.categories
        },
    }


def add_derived_cells(frame: pd.DataFrame, raw_table: RawTable) -> pd.DataFrame:
    """Return `frame`, which has all rows of the file of `raw_table`, with the cells of the derived columns."""
    cells = raw_table.unfiltered_table.cells
    derived_cells = {name: cells[name].to_pandas() for name in raw_table.derived_columns}
    return pd.DataFrame(dict(frame.items()) | derived_cells) if derived_cells else frame


def select_kept_cells(frame: pd.DataFrame, raw_table: RawTable) -> pd.DataFrame:
    """Return the rows of `frame` that the filter of `raw_table` keeps."""
    return frame.iloc[raw_table.row_filter.kept_indices] if raw_table.row_filter else frame


def list_source_columns(schema: DerivationSchema, table: Table, test_tables: Sequence[RawTable]) -> list[Column]:
    """Return the columns that the expressions of `schema` read, for all rows of `table` and then of `test_tables`."""
    columns = {name: (table.unfiltered or table).columns[name] for name in schema.source_formats}
    for test_table in test_tables:
        for name, test_column in schema.derive_columns(test_table.file_table).source_columns.items():
            column = columns[name]
            values = test_column.values
            if not column.is_numeric:
                values = np.where(test_column.missing_mask, -1, values + len(column.categories))
            columns[name] = replace(
                column, values=np.append(column.values, values), categories=column.categories + test_column.categories
            )
    return list(columns.values())
