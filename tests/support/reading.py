"""Helpers that call the table reader directly on bytes or text."""

import msgspec
import numpy as np
import pyarrow as pa

from engine.schema.study import Study
from engine.tables.column import ColumnFormat
from engine.tables.parsing.type_inference import infer_column, parse_column
from engine.tables.readers.sheet import read_raw_table
from engine.tables.sources import Source
from engine.tables.table import build_table


def make_source(content):
    return Source.from_bytes("table", content.encode() if isinstance(content, str) else content)


def parse_table(content, **options):
    study = Study("table").with_values(options)
    return build_table(read_raw_table(make_source(content), study), study)


def make_string_array(texts):
    return pa.array(list(texts), pa.large_string())


def infer_test_column(texts, column_type=None):
    """Parse `texts` as a column named x, inferring the type if `column_type` is None."""
    return infer_column("x", make_string_array(texts), column_type)


def read_two_column_table(texts, delimiter="\t", name="x", **options):
    """Read a table with `texts` in column `name` and alternating categories in column y."""
    return parse_table(
        f"{name}{delimiter}y\n" + "".join(f"{text}{delimiter}{'ab'[index % 2]}\n" for index, text in enumerate(texts)),
        **options,
    )


def parse_new_cells(training_column, texts):
    """Decode `texts` as parsed with the format of `training_column`, after saving and loading that format."""
    column_format = msgspec.json.decode(msgspec.json.encode(training_column.column_format), type=ColumnFormat)
    return decode_column(parse_column("x", make_string_array(texts), column_format))


def decode_column(column):
    """Return the values of `column` as numbers, ISO dates or categories, with None for missing values."""
    if column.column_type == "date":
        seconds = (column.values * 86_400).round()
        return [
            None if np.isnan(second) else str(np.datetime64(int(second), "s")).removesuffix("T00:00:00")
            for second in seconds
        ]
    if column.column_type == "number":
        return [None if np.isnan(value) else value for value in column.values.tolist()]
    return [None if code < 0 else column.categories[code] for code in column.values]


def decode_table(table):
    return {name: (column.column_type, decode_column(column)) for name, column in table.columns.items()}
