"""Readers for the files that no single pandas call reads as the engine does. Each returns a frame of strings."""

import bz2
import gzip
import io
import lzma
import sqlite3
import zipfile
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from python_calamine import CalamineWorkbook

from engine.tables.readers.arff_syntax import parse_arff_header, split_arff_row
from engine.tables.readers.arrow_flattening import flatten_array, format_array, to_arrow_columns
from engine.tables.readers.record_flattening import decode_json, extract_records, flatten_record
from engine.tables.readers.worksheet_cells import find_column_formats, format_cell, iter_displayed_rows, load_worksheet


def open_file(path: str | IO[bytes], compression: str | None = None) -> io.BytesIO:
    """Return the decompressed content of `path` in memory. For a zip archive, that is its largest member."""
    content = Path(path).read_bytes() if isinstance(path, str | Path) else path.read()
    if compression == "zip":
        archive = zipfile.ZipFile(io.BytesIO(content))
        content = archive.read(max(archive.infolist(), key=lambda member: member.file_size))
    elif compression:
        content = {"gzip": gzip, "bz2": bz2, "xz": lzma}[compression].decompress(content)
    return io.BytesIO(content)


def read_arff_file(path: str | IO[bytes], compression: str | None = None, encoding: str = "utf-8") -> pd.DataFrame:
    """Read an ARFF file."""
    stripped_lines = map(str.strip, io.TextIOWrapper(open_file(path, compression), encoding))
    lines = (line for line in stripped_lines if line and not line.startswith("%"))
    attributes = parse_arff_header(lines)
    rows = [split_arff_row(line, attributes) for line in lines]
    return pd.DataFrame(rows, columns=[name for name, _, _ in attributes])


def read_json_file(
    path: str | IO[bytes], compression: str | None = None, encoding: str = "utf-8", lines: bool = False
) -> pd.DataFrame:
    """Read JSON records, or JSON Lines if `lines` is true, with a column for each nested value."""
    file = io.TextIOWrapper(open_file(path, compression), encoding)
    if lines:
        records = [decode_json(line) for line in file if line.strip()]
    else:
        records = extract_records(decode_json(file.read()))
    return pd.DataFrame(map(flatten_record, records))


def read_parquet_file(path: str | IO[bytes], compression: str | None = None) -> pd.DataFrame:
    """Read a Parquet file, with a column for each nested value and durations in seconds."""
    table = pq.read_table(open_file(path, compression))
    return _build_string_frame((name, table[name].combine_chunks()) for name in table.column_names)


def read_stata_file(path: str | IO[bytes], compression: str | None = None, **options: Any) -> pd.DataFrame:
    """Read a Stata file. `options` are passed to pandas."""
    return _build_string_frame(to_arrow_columns(pd.read_stata(open_file(path, compression), **options)))


def read_sas_file(path: str | IO[bytes], compression: str | None = None, encoding: str = "infer") -> pd.DataFrame:
    """Read a SAS data set."""
    frame = pd.read_sas(open_file(path, compression), format="sas7bdat", encoding=encoding)
    return _build_string_frame(to_arrow_columns(frame))


def _build_string_frame(columns: Iterable[tuple[str, pa.Array]]) -> pd.DataFrame:
    leaves = (leaf for name, values in columns for leaf in flatten_array(name, values))
    return pd.DataFrame({name: format_array(values).to_pandas() for name, values in leaves})


def read_sqlite_file(path: str | IO[bytes], query: str, compression: str | None = None) -> pd.DataFrame:
    """Run `query` on an in-memory copy of a SQLite database."""
    if Path(f"{path}-wal").is_file():  # Recent commits are in a write-ahead log.
        with closing(sqlite3.connect(f"{Path(str(path)).resolve().as_uri()}?mode=ro", uri=True)) as connection:
            path = io.BytesIO(connection.serialize())
    content = open_file(path, compression).getbuffer()
    content[18:20] = b"\1\1"  # `deserialize` requires these header bytes to select a rollback journal, not WAL.
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.deserialize(content)
        cursor = connection.execute(query)
        rows = [["" if value is None else str(value) for value in row] for row in cursor]
        return pd.DataFrame(rows, columns=[description[0] for description in cursor.description])


def read_worksheet(
    path: str | IO[bytes], sheet_name: str, compression: str | None = None, **options: Any
) -> pd.DataFrame:
    """Read a worksheet with its merged cells filled and its percentages as displayed. `options` are for `read_csv`."""
    file = open_file(path, compression)
    sheet, merged_ranges = load_worksheet(CalamineWorkbook.from_filelike(file), sheet_name)
    rows = iter_displayed_rows(sheet, merged_ranges, find_column_formats(file, sheet_name))
    text = pd.DataFrame([list(map(format_cell, row)) for row in rows]).to_csv(header=False, index=False)
    return pd.read_csv(io.StringIO(text), **options)
