"""Writers that return a table's bytes in each supported file format."""

import datetime
import io
import sqlite3
from contextlib import closing

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet


def build_workbook(*, merged_ranges=(), number_formats=None, **sheets):
    """Return an xlsx file with the rows of each of `sheets`. `number_formats` is keyed by column letter."""
    workbook = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
        for merged_range in merged_ranges:
            sheet.merge_cells(merged_range)
        for letter, number_format in (number_formats or {}).items():
            for cell in sheet[letter]:
                if isinstance(cell.value, int | float):
                    cell.number_format = number_format
    workbook.save(file := io.BytesIO())
    return file.getvalue()


def build_parquet(columns):
    """Return a Parquet file of `columns`."""
    pyarrow.parquet.write_table(pa.table(columns), file := io.BytesIO())
    return file.getvalue()


def build_stata(columns, **options):
    """Return a Stata file of `columns`."""
    pd.DataFrame(columns).to_stata(file := io.BytesIO(), write_index=False, **{"version": 118} | options)
    return file.getvalue()


def build_sqlite(tables):
    """Return a SQLite database of `tables`, each a dict of columns."""
    with closing(sqlite3.connect(":memory:")) as connection:
        for name, columns in tables.items():
            pd.DataFrame(columns).to_sql(name, connection, index=False)
        return connection.serialize()


def build_arff(columns):
    """Return an ARFF file of `columns`, whose values are floats, dates, strings or None."""
    type_names = {float: "numeric", datetime.date: "date 'dd/MM/yyyy'", str: "string"}
    formatters = {float: repr, datetime.date: "{:%d/%m/%Y}".format, str: repr, type(None): lambda _: "?"}
    lines = ["% A comment", "@relation test"]
    for name, values in columns.items():
        lines.append(f"@attribute {name!r} {type_names[type(next(value for value in values if value is not None))]}")
    rows = zip(*columns.values(), strict=True)
    lines += ["@data", *(", ".join(formatters[type(value)](value) for value in row) for row in rows)]
    return "\n".join(lines).encode()
