"""Converts DataFrames and arrays to Arrow tables, which the engine reads with their types."""

from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
lazy from sklearn.utils import check_array

from engine.schema import formatting
from engine.tables.readers.arrow_flattening import format_array
from tenfold._exceptions import UsageError

TABLE_NAME = "the table"  # The name of in-memory data in messages and results.


def to_arrow_table(data: Any, required_names: Collection[str] = ()) -> pa.Table:
    """Convert a DataFrame, an Arrow table or a 2D array. Columns without string names are named x0, x1 and so on.

    If `data` is a DataFrame that has all of `required_names`, its other columns are omitted.
    """
    names = get_column_names(data)
    if duplicate_names := [repr(name) for name, count in Counter(names or ()).items() if count > 1]:
        name_list = formatting.format_list(duplicate_names)
        raise UsageError(f"Column names must be unique, but {TABLE_NAME} repeats {name_list}.")
    if isinstance(data, pd.DataFrame):
        labels = dict(zip(names or (), data.columns, strict=False))
        if required_names and labels.keys() >= set(required_names):
            names, series = list(required_names), [data[labels[name]] for name in required_names]
        else:
            series = [values for _, values in data.items()]
        columns = [_to_arrow_array(values.array) for values in series]
    elif names and hasattr(data, "__arrow_c_stream__"):
        columns = pa.table(data).columns
    else:
        columns = [_to_arrow_array(values) for values in _to_matrix(data).T]
    if not columns or not len(columns[0]):
        raise UsageError(f"At least one row and one column are required, but {TABLE_NAME} is empty.")
    return pa.Table.from_arrays(columns, names or [f"x{index}" for index in range(len(columns))])


def get_column_names(data: Any) -> list[str] | None:
    """Return the column names of `data` as strings, or None if it has no name that is a string."""
    names: Sequence[Any] = data.column_names if isinstance(data, pa.Table) else list(getattr(data, "columns", ()))
    return [str(name) for name in names] if any(isinstance(name, str) for name in names) else None


def _to_arrow_array(values: Any) -> pa.Array:
    """Convert a pandas or numpy array. Values that have no Arrow type in common become strings."""
    if isinstance(values, pd.Categorical):
        categories = format_array(_to_arrow_array(values.categories.array))
        return pa.DictionaryArray.from_arrays(pa.array(values.codes, mask=values.codes < 0), categories)
    if type(values) in (pd.arrays.NumpyExtensionArray, pd.arrays.SparseArray):
        values = np.asarray(values)
    if values.dtype.kind == "c":
        raise UsageError("Complex data not supported. Use separate columns for the real and imaginary parts.")
    with suppress(pa.ArrowException, OverflowError, TypeError, UnicodeError):
        array = pa.array(values, from_pandas=True)
        if not isinstance(array.type, pa.BaseExtensionType):  # Such as periods and intervals.
            return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    strings = [str(value).encode(errors="backslashreplace") for value in values]  # Arrow rejects lone surrogates.
    return pa.array(strings, pa.large_string(), mask=np.asarray(pd.isna(values)))


def _to_matrix(data: Any) -> Any:
    try:
        return check_array(data, dtype=None, ensure_all_finite=False, input_name="X")
    except (TypeError, ValueError) as error:
        raise UsageError(str(error)) from None
