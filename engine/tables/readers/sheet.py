"""Reads a file into a `RawTable`: named columns of unparsed strings."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from engine.schema.exceptions import UsageError
from engine.schema.findings import Finding
from engine.schema.study import ColumnType, Study
from engine.tables.array_types import Array
from engine.tables.column import Column
from engine.tables.expressions import RowExpression
from engine.tables.memory_limits import MemoryBudget
from engine.tables.parsing.locale_inference import LocaleHints, SourceType, infer_locale_hints
from engine.tables.parsing.missing_markers import select_column_markers
from engine.tables.readers.arrow_flattening import flatten_array, format_array
from engine.tables.readers.arrow_tables import flatten_legacy_array, get_source_type
from engine.tables.readers.format_detection import read_batches
from engine.tables.readers.row_batch import ReadContext, ReaderMode
from engine.tables.readers.table_extraction import TableExtractor, deduplicate_names
from engine.tables.sources import Source

_DEFAULT_MODE = ReaderMode()
_SKIPPED_ROW_CODES = {
    "title-rows",
    "blank-rows",
    "units-row",
    "repeated-header",
    "comment-rows",
    "totals-row",
    "footer-rows",
}


@dataclass(frozen=True)
class RowFilter:
    """The outcome of `--where`: the indices of the rows that it keeps, and for how many others it was NULL."""

    condition: RowExpression
    kept_indices: Array
    null_count: int


@dataclass(frozen=True)
class RawTable:
    """A table before type inference: each column's cells exactly as in the file, and how the file was read."""

    name: str
    digest: str
    cells: dict[str, pa.Array]
    line_numbers: Array  # The line of the file on which each row starts; without lines, the row's number.
    read_options: dict[str, str]  # The detected and specified options that the file was read with.
    findings: list[Finding] = field(default_factory=list)
    column_cache: dict[Any, Column] = field(default_factory=dict)  # Avoids reparsing when only a role changes.
    locale_hints: LocaleHints = field(default_factory=LocaleHints)
    sheet_sizes: dict[str, str] = field(default_factory=dict)  # The tables of a workbook or a zip, and their sizes.
    index_column: str | None = None  # A first column that the header leaves unnamed.
    source_types: dict[str, SourceType] = field(default_factory=dict)
    parent: RawTable | None = None  # The table that this one extends with `derived_columns`, or else filters.
    derived_columns: dict[str, RowExpression] = field(default_factory=dict)  # Their cells follow those of the file.
    derived_types: dict[str, ColumnType] = field(default_factory=dict)  # Of the derived numbers and dates.
    row_filter: RowFilter | None = None

    @property
    def file_table(self) -> RawTable:
        """The table as it was read, before `--derive` and `--where`."""
        return self.parent.file_table if self.parent else self

    @property
    def unfiltered_table(self) -> RawTable:
        """The table before `--where`."""
        return self.parent if self.parent and self.row_filter else self

    def get_reading_warnings(self) -> list[Finding]:
        """Return the warnings, and the findings about skipped rows, for a test or prediction file."""
        return [
            finding.replace(suggested_fix=None)  # A fix would change the options of the training file.
            for finding in self.findings
            if finding.level == "warning" or finding.code in _SKIPPED_ROW_CODES
        ]

    def get_column_hints(self, name: str) -> LocaleHints:
        """Return the hints for parsing column `name`: those of the file, and the column's declared type."""
        if name in self.derived_columns:
            hints = LocaleHints("point", self.locale_hints.date_order, merge_variants=False)
            return replace(hints, source_type="number" if self.derived_types.get(name) == "number" else "category")
        source_type = self.source_types.get(name)
        decimal = "point" if source_type == "number" else self.locale_hints.decimal
        markers = select_column_markers(self.locale_hints.missing_markers, name, self.cells)
        return replace(self.locale_hints, source_type=source_type, decimal=decimal, missing_markers=markers)


def read_raw_table(source: Source, study: Study, mode: ReaderMode = _DEFAULT_MODE) -> RawTable:
    """Read all of `source` into memory, with the reader options of `study`."""
    memory_budget = MemoryBudget(source.name)
    column_chunks: dict[str, list[pa.Array]] = {}
    line_number_chunks = []
    for chunk in _read_chunks(source, study, memory_budget, mode):
        line_number_chunks.append(chunk.line_numbers)
        for name, cells in chunk.cells.items():
            column_chunks.setdefault(name, []).append(cells)
    if len(line_number_chunks) == 1:
        return chunk
    # Each column's chunks are freed as it is concatenated, so the table is never in memory twice.
    columns = {name: pa.concat_arrays(column_chunks.pop(name)) for name in chunk.cells}
    return replace(chunk, cells=columns, line_numbers=np.concatenate(line_number_chunks))


def iter_raw_chunks(source: Source, study: Study, mode: ReaderMode = _DEFAULT_MODE) -> Iterator[RawTable]:
    """Yield the rows of `read_raw_table` a few megabytes at a time.

    Get `source` from `SourceCache.get_streaming_source`.
    All chunks have the same columns. Findings accumulate, so the last chunk has those of the entire file.
    """
    memory_budget = MemoryBudget(source.name, is_streaming=True)
    for chunk in _read_chunks(source, study, memory_budget, mode):
        yield chunk
        memory_budget.release_memory()


def read_arrow_table(name: str, table: pa.Table, mode: ReaderMode) -> RawTable:
    """Return the cells that a Parquet file of `table` has, for a model to parse with its own column formats."""
    flatten = flatten_legacy_array if mode.is_legacy else flatten_array
    columns: list[tuple[str, pa.Array]] = []
    for column_name, column in zip(table.column_names, table.columns, strict=True):
        columns += flatten(column_name, column.chunk(0) if column.num_chunks == 1 else column.combine_chunks())
    leaf_names = deduplicate_names([leaf_name for leaf_name, _ in columns])
    leaves = dict(zip(leaf_names, (leaf for _, leaf in columns), strict=True))
    return RawTable(
        name,
        "",
        {leaf_name: format_array(leaf) for leaf_name, leaf in leaves.items()},
        np.arange(1, table.num_rows + 1),
        {"form": "Arrow", "header": "yes"},
        source_types={key: source_type for key, leaf in leaves.items() if (source_type := get_source_type(leaf.type))},
    )


def _read_chunks(source: Source, study: Study, memory_budget: MemoryBudget, mode: ReaderMode) -> Iterator[RawTable]:
    context, locale_hints = ReadContext(source.name, study, memory_budget, mode), None
    try:
        with source.open() as file:
            extractor = TableExtractor(read_batches(file, context), context)
            for batch in extractor.iter_data_batches():
                cells = dict(zip(extractor.column_names, batch.columns, strict=True))
                locale_hints = locale_hints or infer_locale_hints(cells, context.read_options, study)
                yield RawTable(
                    source.name,
                    source.digest,
                    cells,
                    batch.line_numbers,
                    context.read_options | locale_hints.to_read_options(),
                    context.collect_findings(),
                    {},
                    locale_hints,
                    context.sheet_sizes,
                    extractor.index_column,
                    extractor.get_source_types(),
                )
    except MemoryError:
        raise memory_budget.build_memory_error() from None
    except RecursionError:
        raise UsageError(f"{source.name} is nested too deeply to be a table. Export it as flat records.") from None
