"""Converts typed Arrow arrays to flat columns of strings. Exported scripts include these definitions."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from engine.tables.readers.record_flattening import format_json_value

_TICKS_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


def is_nested_type(data_type: pa.DataType) -> bool:
    """Return whether `data_type`, or the storage of an extension type, is a struct, list or map."""
    return bool(pa.types.is_nested(getattr(data_type, "storage_type", data_type)))


def is_number_type(data_type: pa.DataType) -> bool:
    """Return whether `data_type` is an integer, float or decimal type."""
    return bool(pa.types.is_integer(data_type) or pa.types.is_floating(data_type) or pa.types.is_decimal(data_type))


def _is_number_list(data_type: pa.DataType) -> bool:
    """Return whether `data_type` is a list of numbers, or of such lists."""
    is_list = isinstance(data_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
    return is_list and (is_number_type(data_type.value_type) or _is_number_list(data_type.value_type))


def flatten_array(
    name: str, values: pa.Array, check_size: Callable[[int], None] = lambda _: None
) -> Iterator[tuple[str, pa.Array]]:
    """Yield a named column for each struct field, map key and numeric list element of `values`, at any depth.

    Durations are converted to seconds. `check_size` receives the column count before a list or map is expanded.
    """
    if isinstance(values, pa.ExtensionArray) and is_nested_type(values.type):
        values = values.storage
    if pa.types.is_struct(values.type):
        children = zip(values.type.names, values.flatten(), strict=True)
    elif pa.types.is_map(values.type):
        keys = values.keys.unique()
        check_size(len(keys))
        children = zip(keys.to_pylist(), (pc.map_lookup(values, key, "last") for key in keys), strict=True)
    elif _is_number_list(values.type):
        lengths, elements = pc.list_value_length(values).fill_null(0).to_numpy(), values.flatten()
        starts, indices = np.cumsum(lengths) - lengths, range(lengths.max(initial=0))
        check_size(len(indices))
        children = zip(indices, (elements.take(pa.array(starts + i, mask=lengths <= i)) for i in indices), strict=True)
    elif pa.types.is_duration(values.type):
        ticks = values.cast(pa.int64()).cast(pa.float64(), safe=False)
        yield name, pc.divide(ticks, _TICKS_PER_SECOND[values.type.unit])
        return
    else:
        yield name, values
        return
    for key, child in children:
        yield from flatten_array(f"{name}.{key}", child, check_size)


def format_array(values: pa.Array) -> pa.Array:
    """Return `values` as strings, with "" for null."""
    try:
        cells = values.cast(pa.large_string())
        return cells.fill_null("") if cells.null_count else cells
    except pa.ArrowInvalid, pa.ArrowNotImplementedError:  # Lists of strings and raw bytes have no cast.
        return pa.array([format_json_value(value) for value in values.to_pylist()], pa.large_string())


def to_arrow_columns(frame: Any) -> list[tuple[str, pa.Array]]:
    """Return the named columns of a pandas `frame`."""
    columns = []
    for name, values in frame.items():
        # Value labels may cover only some codes, as in an age with 99 labeled "refused". Its type is then inferred.
        is_partly_labeled = values.dtype == "category" and values.cat.categories.dtype == object
        array = pa.array(values.astype(str) if is_partly_labeled else values)
        columns.append((name, array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array))
    return columns
