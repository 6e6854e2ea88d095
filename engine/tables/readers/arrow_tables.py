"""Readers for the formats that load as typed Arrow columns: Parquet, Stata and SAS."""

import warnings
from collections.abc import Iterable, Iterator
from typing import IO, Any

import numpy as np
import pyarrow as pa

from engine.schema.exceptions import UsageError
from engine.schema.findings import Finding
from engine.tables.memory_limits import validate_column_count
from engine.tables.parsing.locale_inference import SourceType
from engine.tables.readers.arrow_flattening import (
    flatten_array,
    format_array,
    is_nested_type,
    is_number_type,
    to_arrow_columns,
)
from engine.tables.readers.row_batch import ReadContext, RowBatch

_BATCH_BYTES = 16_000_000
_SAMPLE_ROW_COUNT = 16


def read_parquet(file: IO[bytes], context: ReadContext) -> Iterator[RowBatch]:
    """Yield the rows of a Parquet `file` as batches of strings, flattening nested columns."""
    import pyarrow.parquet

    context.read_options["form"] = "Parquet"
    try:
        parquet_file = pyarrow.parquet.ParquetFile(file, pre_buffer=False)
        validate_column_count(context.source_name, parquet_file.metadata.num_columns)
        sample_batch = next(parquet_file.iter_batches(_SAMPLE_ROW_COUNT, use_threads=False), None)
        if sample_batch is None or not sample_batch.num_columns:
            return
        # Repeated values compress to almost nothing, so the row size is estimated from decoded rows.
        sample_bytes = max(sample_batch.nbytes, 8 * len(sample_batch) * sample_batch.num_columns)
        batch_size = max(1, _BATCH_BYTES * len(sample_batch) // sample_bytes)
        # Any row may add a list element or a map key, so a first pass collects the names of the nested columns.
        leaf_types = {
            field.name: dict[str, pa.DataType]() for field in sample_batch.schema if is_nested_type(field.type)
        }
        for batch in parquet_file.iter_batches(batch_size, columns=[*leaf_types], use_threads=False):
            for name, types in leaf_types.items():
                types |= {leaf_name: leaf.type for leaf_name, leaf in _iter_leaves(name, batch[name], context)}
        # Parquet stores a pandas categorical of numbers as plain numbers.
        pandas_columns = (parquet_file.schema_arrow.pandas_metadata or {}).get("columns", [])
        categorical_names = {column["name"] for column in pandas_columns if column["pandas_type"] == "categorical"}
        row_number = 1
        for batch in parquet_file.iter_batches(batch_size, use_threads=False):
            columns: list[tuple[str, pa.Array]] = []
            for name, values in zip(batch.column_names, batch.columns, strict=True):
                leaves = dict(_iter_leaves(name, values, context))
                null_leaves = {key: pa.nulls(len(batch), type_) for key, type_ in leaf_types.get(name, {}).items()}
                columns += (null_leaves | leaves).items()
            if columns:
                yield _build_batch(columns, categorical_names, row_number, context)
            row_number += len(batch)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise UsageError(f"{context.source_name} is not a readable Parquet file ({error}). Export it again.") from error


def read_stata(file: IO[bytes], context: ReadContext) -> Iterator[RowBatch]:
    """Yield the rows of a Stata `file`, with value labels in place of their codes."""
    import pandas as pd

    with context.translate_errors("Stata"), warnings.catch_warnings(action="ignore"):
        try:
            frame = pd.read_stata(file, order_categoricals=False)
        except ValueError:  # pandas rejects a value label that several codes share.
            file.seek(0)
            frame = pd.read_stata(file, convert_categoricals=False)
            message = "Some value labels are not unique, so all columns were read as their numeric codes."
            context.findings.append(Finding("value-labels", "warning", message))
    return _read_frame(frame, context)


def read_sas(file: IO[bytes], context: ReadContext) -> Iterator[RowBatch]:
    """Yield the rows of a SAS data set."""
    import pandas as pd

    with context.translate_errors("SAS"):
        if encoding := context.study.encoding:
            context.read_options["encoding"] = encoding
        frame = pd.read_sas(file, format="sas7bdat", encoding=encoding or "infer")
    return _read_frame(frame, context)


def _read_frame(frame: Any, context: ReadContext) -> Iterator[RowBatch]:
    validate_column_count(context.source_name, len(frame.columns))
    if frame.size:
        yield _build_batch(to_arrow_columns(frame), set(), 1, context)


def _iter_leaves(name: str, values: pa.Array, context: ReadContext) -> Iterable[tuple[str, pa.Array]]:
    def check_size(column_count: int) -> None:
        validate_column_count(context.source_name, column_count)
        context.memory_budget.check_capacity(cell_count=column_count * len(values))

    return flatten_legacy_array(name, values) if context.mode.is_legacy else flatten_array(name, values, check_size)


def flatten_legacy_array(name: str, values: pa.Array) -> Iterable[tuple[str, pa.Array]]:
    """Return the named columns that a model of release 0.1 expects for `values`: one level of struct fields."""
    if not pa.types.is_struct(values.type):
        return [(name, values)]
    return zip((f"{name}.{field_name}" for field_name in values.type.names), values.flatten(), strict=True)


def _build_batch(
    columns: list[tuple[str, pa.Array]], categorical_names: set[str], first_row_number: int, context: ReadContext
) -> RowBatch:
    """Convert typed `columns` to a batch of strings, and record their types in `context`."""
    context.memory_budget.reserve_memory(character_count=sum(values.nbytes for _, values in columns))
    context.source_types = [
        "category" if name in categorical_names else get_source_type(values.type) for name, values in columns
    ]
    cells = [format_array(values) for _, values in columns]
    return RowBatch.from_columns(cells, first_row_number + np.arange(len(cells[0])), [name for name, _ in columns])


def get_source_type(data_type: pa.DataType) -> SourceType | None:
    """Return the type that an Arrow column of `data_type` declares to the parser."""
    if pa.types.is_dictionary(data_type):
        return "category"
    if data_type in (pa.string(), pa.large_string(), pa.string_view()):
        return "string"
    return "number" if is_number_type(data_type) else None
