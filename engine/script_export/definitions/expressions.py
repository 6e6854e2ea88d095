"""Evaluates the SQL of derived columns and filters on a parsed table."""

import pandas as pd
import pyarrow as pa

from engine.tables.sql_evaluation import SqlType, convert_to_sql_type, format_sql_values, iter_sql_batches


def evaluate_sql(sql: str, table: pd.DataFrame, sql_types: dict[str, SqlType], row_count: int) -> pd.Series:
    """Return the value of `sql` for each row of `table` as a string, which is empty for NULL."""
    inputs = {}
    for name, sql_type in sql_types.items():
        values = table[name].to_numpy(object, na_value=None)
        value_type = pa.float64() if sql_type in ("number", "date") else pa.large_string()
        inputs[name] = convert_to_sql_type(pa.array(values, value_type), sql_type)
    return format_sql_values(pa.concat_arrays([*iter_sql_batches(sql, inputs, row_count)])).to_pandas()


def parse_derived_number(cells: pd.Series) -> pd.Series:
    """Parse the result of `evaluate_sql` as floats. `pd.to_numeric` can change their last digit."""
    return cells.mask(cells == "").astype(object).astype(float)
