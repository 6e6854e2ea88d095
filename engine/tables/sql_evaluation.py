"""Evaluates a validated SQL expression on Arrow arrays. Exported scripts include these definitions."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from engine.tables.parsing.category_matching import BOOLEAN_VALUES, normalize_category
from engine.tables.readers.arrow_flattening import format_array, is_number_type

# How an expression sees a column. An indicator is a boolean column of 0 and 1, which is a number.
type SqlType = Literal["number", "date", "text", "boolean", "indicator"]

_SQL_BATCH_ROWS = 2048
_SQL_TIMEOUT_MILLISECONDS = 10_000
_SQL_TIMEOUT_MILLISECONDS_PER_ROW = 0.05
_DUCKDB_CONFIG: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "memory_limit": "256MB",
    "temp_directory": "",
    "threads": 1,
    # Division by zero gives NULL. Under IEEE rules 0 / 0 is NaN, which SQL orders above every number.
    "ieee_floating_point_ops": False,
}


@cache
def open_database() -> Any:
    """Return an empty in-memory database that cannot access files. Each use needs a cursor of its own."""
    import duckdb

    database = duckdb.connect(config=_DUCKDB_CONFIG)
    database.execute("SET GLOBAL error_on_division_by_zero = false")
    database.execute("SET allowed_configs = ['max_execution_time']; SET lock_configuration = true")
    return database


def convert_to_sql_type(values: pa.Array, sql_type: SqlType) -> pa.Array:
    """Convert parsed `values`, which are numbers, days since 1970 or strings, to `sql_type`."""
    if sql_type == "date":
        milliseconds = pc.round(pc.multiply(values.cast(pa.float64()), 86_400_000))
        return milliseconds.cast(pa.int64()).cast(pa.timestamp("ms")).cast(pa.timestamp("us"))
    if sql_type in ("number", "text"):
        return values.cast(pa.float64() if sql_type == "number" else pa.large_string())
    encoded = values.cast(pa.large_string()).dictionary_encode()
    keys = [normalize_category(category) for category in encoded.dictionary.to_pylist()]
    if sql_type == "boolean":
        return pa.array([BOOLEAN_VALUES.get(key) for key in keys], pa.bool_()).take(encoded.indices)
    numbers = [float(key) if key.isdecimal() else BOOLEAN_VALUES.get(key, np.nan) for key in keys]
    return pa.array(np.array(numbers, float), from_pandas=True).take(encoded.indices)


def iter_sql_batches(sql: str, inputs: Mapping[str, pa.Array], row_count: int) -> Iterator[pa.Array]:
    """Yield the values of the expression `sql` for the `row_count` rows of `inputs`, a batch at a time."""
    import duckdb

    table = pa.table(dict(inputs) or {"unused": pa.nulls(row_count)})
    timeout = int(_SQL_TIMEOUT_MILLISECONDS + _SQL_TIMEOUT_MILLISECONDS_PER_ROW * row_count)
    with open_database().cursor() as cursor:
        cursor.execute(f"SET SESSION max_execution_time = {timeout}")
        for batch in cursor.from_arrow(table).select(duckdb.SQLExpression(sql)).to_arrow_reader(_SQL_BATCH_ROWS):
            yield batch.column(0)


def format_sql_values(values: pa.Array) -> pa.Array:
    """Return `values` as cells: an interval in days, a time of day in seconds, and "" unless a number is finite."""
    if pa.types.is_interval(values.type):
        parts = np.frombuffer(values.buffers()[1], "i4,i4,i8", len(values), 16 * values.offset)
        days = 30.0 * parts["f0"] + parts["f1"] + parts["f2"] / 86_400e9
        values = pa.array(days, mask=values.is_null().to_numpy(zero_copy_only=False))
    elif pa.types.is_time(values.type):
        values = pc.divide(values.cast(pa.time64("us")).cast(pa.int64()), 1e6)
    elif pa.types.is_timestamp(values.type):
        values = values.cast(pa.timestamp("ms"), safe=False)
    if is_number_type(values.type) and not pa.types.is_integer(values.type):
        numbers = pc.add(values.cast(pa.float64()), 0.0)  # Adding zero turns -0 into 0.
        values = pc.if_else(pc.is_finite(numbers), numbers, None)
    return format_array(values)
