"""Reads a table of a SQLite database as row batches."""

import math
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from typing import IO, Any

from engine.tables.readers.row_batch import ReadContext, RowBatch, format_shape
from engine.tables.readers.typed_rows import iter_row_batches

_LIST_TABLES_QUERY = """
    SELECT name, ncol FROM sqlite_schema JOIN pragma_table_list AS listed USING (name)
    WHERE (listed.type = 'table' AND name NOT GLOB 'sqlite_*') OR (listed.type = 'view' AND name = ?)
    ORDER BY sqlite_schema.rowid
"""


def quote_identifier(name: str) -> str:
    """Quote `name` for use as a table name in SQL."""
    return '"' + name.replace('"', '""') + '"'


def read_sqlite(file: IO[bytes], context: ReadContext) -> Iterator[RowBatch]:
    """Yield the rows of the selected table. Queries run on a read-only copy of `file` in memory.

    A view is read only if the sheet option names it, since its query may never end.
    """
    with context.translate_errors("SQLite"), closing(sqlite3.connect(":memory:")) as connection:
        content = bytearray()
        while block := file.read(4_000_000):
            context.memory_budget.reserve_memory(character_count=len(block))
            content += block
        content[18:20] = b"\1\1"  # `deserialize` requires these header bytes to select a rollback journal, not WAL.
        connection.deserialize(content)
        del content
        connection.executescript("PRAGMA query_only = ON; PRAGMA trusted_schema = OFF")
        shapes = {
            name: (connection.execute(f"SELECT count(*) FROM {quote_identifier(name)}").fetchone()[0], column_count)
            for name, column_count in connection.execute(_LIST_TABLES_QUERY, [context.study.sheet])
        }
        sizes = {name: math.prod(shape) for name, shape in shapes.items()}
        table_name = context.select_sheet(sizes, lambda name: format_shape(*shapes[name], "row"))
        cursor = connection.execute(f"SELECT * FROM {quote_identifier(table_name)}")
        column_names = [description[0] for description in cursor.description]
        yield from iter_row_batches(cursor, len(column_names), _format_value, context, column_names=column_names)


def _format_value(value: Any) -> str:
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return "" if value is None else str(value)
