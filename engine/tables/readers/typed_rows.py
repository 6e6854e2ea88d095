"""Converts rows of Python values, as a workbook or a database returns them, to row batches."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from engine.tables.parsing.locale_inference import SourceType
from engine.tables.readers.row_batch import STRING_TYPE, ReadContext, RowBatch, compute_batch_size


def iter_row_batches(
    rows: Iterator[Sequence[Any]],
    column_count: int,
    format_value: Callable[[Any], str],
    context: ReadContext,
    *,
    first_line_number: int = 1,
    column_names: list[str] | None = None,
) -> Iterator[RowBatch]:
    """Yield `rows` as batches of strings, and record in `context` the type of each column's values so far."""
    type_counts: dict[int, Counter[type]] = {}
    line_number = first_line_number
    while batch := list(itertools.islice(rows, compute_batch_size(column_count))):
        columns = []
        for index, values in enumerate(itertools.zip_longest(*batch, fillvalue="")):
            cells = list(map(format_value, values))
            type_counts.setdefault(index, Counter()).update(map(type, itertools.compress(values, cells)))
            columns.append(pa.array(cells, STRING_TYPE))
            context.memory_budget.reserve_memory(character_count=columns[-1].buffers()[2].size)
        context.source_types = [_infer_source_type(counts) for counts in type_counts.values()]
        yield RowBatch.from_columns(columns, np.arange(line_number, line_number + len(batch)), column_names)
        line_number += len(batch)


def _infer_source_type(type_counts: Counter[type]) -> SourceType | None:
    """Return the type of a column whose non-empty values have `type_counts`, or None if they are mixed."""
    if type_counts.keys() == {str}:
        return "string"
    # A worksheet's column also holds its header, and may hold a few notes.
    return "number" if type_counts[int] + type_counts[float] >= 0.9 * (type_counts.total() - 1) > 0 else None
