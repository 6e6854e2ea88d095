"""Reads JSON Lines and JSON records as row batches."""

import itertools
import json
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from engine.schema.exceptions import UsageError
from engine.tables.memory_limits import MAX_ROW_CHARACTERS, validate_column_count
from engine.tables.readers.record_flattening import decode_json, extract_records, flatten_record
from engine.tables.readers.row_batch import STRING_TYPE, ReadContext, RowBatch, compute_batch_size

Record = tuple[int, dict[str, str]]


def read_json(open_blocks: Callable[[], Iterator[str]], context: ReadContext) -> Iterator[RowBatch]:
    """Yield JSON records as row batches. `open_blocks` is called twice, because any record may add a column."""
    column_names: dict[str, str] = {}
    filled_names: set[str] = set()
    for row_count, (_, record) in enumerate(_iter_records(open_blocks(), context), 1):
        column_names |= record
        if len(filled_names) < len(column_names):
            filled_names.update(name for name, cell in record.items() if cell and cell != "[]")
        validate_column_count(context.source_name, len(column_names))
        if not context.memory_budget.is_streaming:  # Records with disjoint keys produce a huge, sparse table.
            context.memory_budget.check_capacity(cell_count=row_count * len(column_names))
        if context.read_options["form"] == "JSON Lines":
            context.memory_budget.release_memory()
    context.memory_budget.release_memory()
    # A null or an empty list in place of flattened values is not a column.
    parent_names = {name[:index] for name in column_names for index, character in enumerate(name) if character == "."}
    names = [name for name in column_names if name in filled_names or name not in parent_names]
    records = _iter_records(open_blocks(), context)
    while names and (batch := list(itertools.islice(records, compute_batch_size(len(names))))):
        columns = [pa.array([record.get(name, "") for _, record in batch], STRING_TYPE) for name in names]
        yield RowBatch.from_columns(columns, np.array([line_number for line_number, _ in batch]), names)


def _iter_records(blocks: Iterator[str], context: ReadContext) -> Iterator[Record]:
    """Yield (line or row number, flattened record) from JSON Lines or from one JSON document."""
    prefix = ""
    for block in blocks:
        prefix += block
        if len(prefix) > MAX_ROW_CHARACTERS or "\n{" in prefix or "\n" in prefix[: -len(block) or None]:
            break
    first_line, _, remainder = prefix.lstrip().partition("\n")
    if first_line.startswith("{") and first_line.rstrip().endswith("}") and remainder.lstrip().startswith("{"):
        context.read_options["form"] = "JSON Lines"
        for line_number, text in enumerate(iter_lines(itertools.chain([prefix], blocks), context), 1):
            if text.strip():
                yield line_number, _to_cells(_decode_document(text, line_number, context), context)
    else:
        context.read_options["form"] = "JSON"
        text_blocks = []
        for block in itertools.chain([prefix], blocks):
            # Each value becomes a Python object, at several times the cost of a cell.
            context.memory_budget.reserve_memory(cell_count=4 * block.count(","))
            text_blocks.append(block)
        for row_number, record in enumerate(extract_records(_decode_document("".join(text_blocks), 1, context)), 1):
            yield row_number, _to_cells(record, context)


def iter_lines(blocks: Iterator[str], context: ReadContext) -> Iterator[str]:
    """Yield the lines of the text in `blocks`."""
    remainder = ""
    for block in blocks:
        *complete_lines, remainder = (remainder + block).split("\n")
        context.memory_budget.check_capacity(character_count=8 * len(remainder))
        yield from complete_lines
    yield remainder


def _decode_document(text: str, line_number: int, context: ReadContext) -> Any:
    """Decode `text`, which starts at `line_number` of the file, or raise `UsageError` with the invalid line."""
    try:
        return decode_json(text)
    except json.JSONDecodeError as error:
        raise UsageError(
            f"Line {line_number + error.lineno - 1} of {context.source_name} is not JSON ({error.msg}). "
            "Fix it, or export the file again."
        ) from error


def _to_cells(record: Any, context: ReadContext) -> dict[str, str]:
    if not isinstance(record, dict):
        raise UsageError(
            f'{context.source_name} is JSON, but not records. Write each row as an object: {{"name": value}}.'
        )
    return flatten_record(record, expands_lists=not context.mode.is_legacy)
