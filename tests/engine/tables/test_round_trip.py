"""Property tests that a table round-trips through every supported format and convention."""

import bz2
import csv
import datetime
import gzip
import io
import json
import lzma
import re
import zipfile
from functools import partial
from unittest import mock

import openpyxl
import pyarrow as pa
import pyarrow.parquet
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from openpyxl.utils import get_column_letter

from engine.persistence.input_schema import InputSchema
from engine.schema.study import Study
from engine.tables.readers import format_detection
from engine.tables.readers.sheet import iter_raw_chunks, read_raw_table
from tests.support.file_formats import build_arff, build_parquet, build_sqlite, build_stata, build_workbook
from tests.support.reading import decode_column, decode_table, make_source, parse_table

WORDS = ["north", "café", "None", "a,b", "x;y", "up|down", '5" disk', "it's", "two words", "Zürich", '"so"']
COLUMN_STRATEGIES = {
    "amount": ("number", st.integers(-(10**8), 10**8).map(lambda cents: cents / 100)),
    "count": ("number", st.integers(2, 10**6).map(float)),
    "région": ("category", st.sampled_from(WORDS)),
    "zip": ("category", st.integers(0, 999).map("{:05}".format)),
    "paid": ("boolean", st.sampled_from(["yes", "no"])),
    "joined on": ("date", st.dates(datetime.date(1950, 1, 1), datetime.date(2035, 1, 1))),
    "note, free": ("text", st.lists(st.sampled_from([*WORDS, "a\nb"]), min_size=4, max_size=7).map(" ".join)),
}
# Each column gets one value whose format is unambiguous, as any column with many rows would have.
UNAMBIGUOUS_VALUES = {"amount": 1234.56, "count": 1234567.0, "joined on": datetime.date(2024, 1, 31)}
NUMBER_FORMATTERS = [
    "{:.2f}".format,
    "{:,.2f}".format,
    "  {:.2f} ".format,
    "{:.12e}".format,
    lambda value: f"{value:.2f}".replace(".", ","),
    lambda value: f"{value:,.2f} €".translate(str.maketrans(",.", ".,")),
    lambda value: f"{value:,.2f}".translate(str.maketrans(",.", "\xa0,")),
    lambda value: f"${value:,.2f}" if value >= 0 else f"(${-value:,.2f})",
    "{:.2f}%".format,
]
DATE_FORMATS = [
    "%Y-%m-%d",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d.%m.%Y",
    "%Y/%m/%d",
    "%d %b %Y",
    "%B %d, %Y",
    "%Y-%m-%dT00:00:00Z",
]


def compress_zip(content):
    """Return a zip archive of `content` with a macOS metadata member."""
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("table.csv", content)
        archive.writestr("__MACOSX/._table.csv", b"\0\5\26\7")
    return file.getvalue()


@st.composite
def draw_table(draw):
    """Draw a table as lists of values by column name. Every column except amount has a missing value."""
    names = draw(
        st.permutations(
            ["amount", *draw(st.sets(st.sampled_from(sorted(COLUMN_STRATEGIES)[1:]), min_size=1).map(sorted))]
        )
    )
    row_count, columns = draw(st.integers(6, 12)), {}
    for name in names:
        values = draw(
            st.lists(
                COLUMN_STRATEGIES[name][1],
                min_size=row_count,
                max_size=row_count,
                unique=COLUMN_STRATEGIES[name][0] == "text",
            )
        )
        values[:2] = ["yes", "no"] if name == "paid" else [UNAMBIGUOUS_VALUES.get(name, values[0]), values[1]]
        if name != "amount":
            values[draw(st.integers(2, row_count - 1))] = None
        columns[name] = values
    return columns


def build_expected_contents(columns):
    """Return the (type, values) that reading should give for each of `columns`."""
    return {
        name: (
            COLUMN_STRATEGIES[name][0],
            [str(value) if isinstance(value, datetime.date) else value for value in values],
        )
        for name, values in columns.items()
    }


@st.composite
def draw_formatted_rows(draw, columns):
    """Draw `columns` as rows of strings, with optional title, blank and totals rows and a trailing empty column."""
    format_number, date_format = draw(st.sampled_from(NUMBER_FORMATTERS)), draw(st.sampled_from(DATE_FORMATS))
    missing_marker = draw(st.sampled_from(["", "?", "NA", "n/a", "null", " "]))
    formatters = {
        float: format_number,
        datetime.date: lambda day: day.strftime(date_format),
        str: str,
        type(None): lambda _: missing_marker,
    }
    body = [[formatters[type(value)](value) for value in row] for row in zip(*columns.values(), strict=True)]
    column_count, rows = len(columns), [list(columns), *body]
    if draw(st.booleans()):
        rows.insert(3, draw(st.sampled_from([[], [""] * column_count])))
    if draw(st.booleans()):
        totals_row = [format_number(sum(values)) if name == "amount" else "" for name, values in columns.items()]
        rows.append(["Total", *totals_row[1:]] if not totals_row[0] else [*totals_row[:-1], "Total"])
    if draw(st.booleans()):
        padding = [""] * (column_count - 1) * draw(st.booleans())
        rows = [["Sales by region", *padding], ["Exported 2024-01-31", *padding], [], *rows]
    return [[*row, ""] for row in rows] if draw(st.booleans()) else rows


@st.composite
def draw_delimited_file(draw):
    """Draw (columns, file bytes) with a random dialect, line ending, encoding and compression."""
    columns = draw(draw_table())
    csv.writer(
        text := io.StringIO(),
        delimiter=draw(st.sampled_from(",;\t| ")),
        quoting=draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])),
    ).writerows(draw(draw_formatted_rows(columns)))
    file_text = text.getvalue().replace("\r\n", draw(st.sampled_from(["\n", "\r\n", "\r"])))
    content = file_text.encode(draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"])))
    return columns, draw(st.sampled_from([bytes, bytes, gzip.compress, bz2.compress, lzma.compress, compress_zip]))(
        content
    )


@settings(max_examples=80)
@given(draw_delimited_file())
def test_delimited_text_round_trips(delimited_file):
    columns, content = delimited_file
    assert decode_table(parse_table(content)) == build_expected_contents(columns)


@given(draw_table(), st.sampled_from(["parquet", "xlsx", "lines", "records", "wrapped", "columns"]))
def test_parquet_xlsx_and_json_round_trip(columns, file_format):
    file, records = io.BytesIO(), pa.table(columns).to_pylist()
    if file_format == "parquet":
        pyarrow.parquet.write_table(pa.table(columns), file)
    elif file_format == "xlsx":
        workbook = openpyxl.Workbook()
        for row in [["A title"], [], list(columns), *zip(*columns.values(), strict=True)]:
            workbook.active.append([None, *row])
        workbook.save(file)
    else:
        documents = {"lines": records, "records": [records], "wrapped": [{"n": 1, "rows": records}]}.get(
            file_format, [columns]
        )
        file.write("\n".join(json.dumps(document, default=str) for document in documents).encode())
    assert decode_table(parse_table(file.getvalue())) == build_expected_contents(columns)


FILE_FORMATS = ["csv", "parquet", "xlsx", "json", "sqlite", "stata", "arff"]


@st.composite
def draw_typed_table(draw):
    """Draw a table that also has percentages (as fractions), times of day and durations."""
    columns = draw(draw_table())
    row_count = len(columns["amount"])

    def draw_values(first_value, strategy):
        return [first_value, *draw(st.lists(strategy, min_size=row_count - 2, max_size=row_count - 2)), None]

    return columns | {
        "rate": draw_values(0.515, st.integers(11, 1000).map(lambda permille: permille / 1000)),
        "time": draw_values(
            datetime.time(13, 43, 25), st.times().map(lambda time: time.replace(microsecond=0, fold=0))
        ),
        "wait": draw_values(
            datetime.timedelta(0, 110_197), st.integers(2, 10**7).map(lambda n: datetime.timedelta(0, n))
        ),
    }


def write_table(columns, file_format):
    """Return `columns` as a file, using the format's own type for each value if it has one, and otherwise text."""

    def to_text(*names):
        formatters = {name: (lambda rate: f"{rate:.1%}") if name == "rate" else str for name in names}
        return columns | {
            name: [None if value is None else format_value(value) for value in columns[name]]
            for name, format_value in formatters.items()
            if name in columns
        }

    if file_format == "xlsx":
        rows = [list(columns), *zip(*columns.values(), strict=True)]
        return build_workbook(data=rows, number_formats={get_column_letter(list(columns).index("rate") + 1): "0.0%"})
    if file_format == "parquet":
        return build_parquet(to_text("rate"))
    if file_format == "arff":
        return build_arff(to_text("rate", "time", "wait"))
    text_columns = to_text("rate", "time", "wait", "joined_on")
    if file_format == "sqlite":
        return build_sqlite({"data": text_columns})
    if file_format == "stata":
        return build_stata(text_columns)
    if file_format == "json":
        return "\n".join(map(json.dumps, pa.table(text_columns).to_pylist()))
    csv.writer(text := io.StringIO()).writerows([list(columns), *zip(*text_columns.values(), strict=True)])
    return text.getvalue()


@settings(max_examples=4)
@given(draw_typed_table())
def test_any_format_gives_same_table_and_same_model_input(columns):
    columns = {re.sub(r"\W", "_", name): values for name, values in columns.items()}  # As Stata requires.
    contents = {name: write_table(columns, name) for name in FILE_FORMATS}
    tables = {name: parse_table(content) for name, content in contents.items()}
    expected = list(decode_table(tables["csv"]).values())
    assert [values[0] for _, values in expected[-3:]] == [51.5, 49_405, 110_197]
    for training_format, table in tables.items():
        assert list(decode_table(table).values()) == expected, training_format
        assert list(table.roles.values()) == list(tables["csv"].roles.values()), training_format
        schema = InputSchema.from_table(table, list(table.columns.values()), None)
        for new_format, content in contents.items():
            (batch,) = schema.read_batches(partial(iter_raw_chunks, make_source(content)), Study("new"))
            actual = [(column.column_type, decode_column(column)) for column in schema.parse_columns(batch).values()]
            assert actual == expected, (training_format, new_format)


@given(draw_table(), st.sampled_from(",;\t|"))
def test_headerless_table_keeps_first_row(columns, delimiter):
    assume(all(value is not None for value in next(zip(*columns.values(), strict=True))))
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows(zip(*columns.values(), strict=True))
    actual_contents = decode_table(parse_table(text.getvalue()))
    assert list(actual_contents) == [f"column_{index + 1}" for index in range(len(columns))]
    assert list(actual_contents.values()) == list(build_expected_contents(columns).values())


@settings(max_examples=10)
@given(draw_table(), st.integers(3000, 9000), st.sampled_from(["utf-8", "utf-16"]))
def test_chunks_concatenate_to_full_table_for_any_block_size(columns, block_size, encoding):
    rows = list(zip(*columns.values(), strict=True)) * 200
    csv.writer(text := io.StringIO()).writerows([["A title"], list(columns), *rows, ["Source: us"]])
    file_source, study = make_source(text.getvalue().encode(encoding)), Study("table")
    full_table = read_raw_table(file_source, study)
    with mock.patch.object(format_detection, "BLOCK_CHARACTERS", block_size):
        chunks, concatenated_table = list(iter_raw_chunks(file_source, study)), read_raw_table(file_source, study)

    assert len(full_table.line_numbers) == len(rows)
    assert concatenated_table.cells == full_table.cells
    assert {name: pa.concat_arrays([chunk.cells[name] for chunk in chunks]) for name in columns} == full_table.cells
    assert [line_number for chunk in chunks for line_number in chunk.line_numbers] == list(full_table.line_numbers)
    assert chunks[-1].findings == full_table.findings
