"""Tests that workbooks, Parquet, SQLite, Stata and ARFF files keep their types."""

import datetime
import gzip
import json
import sqlite3
from contextlib import closing

import pandas as pd
import pyarrow as pa
import pytest

from engine.schema.exceptions import UsageError
from engine.tables.readers import arrow_tables
from engine.tables.sources import SourceCache
from tests.support.engine import get_finding
from tests.support.file_formats import build_arff, build_parquet, build_sqlite, build_stata, build_workbook
from tests.support.reading import decode_column, decode_table, parse_table

CODED_COLUMNS = {"size": [1.5, 2.5, 3.5, 4.5], "code": ["10", "20", "30", "10"]}
NESTED_RECORDS = [
    {"user": {"address": {"lat": 1.5}}, "vector": [0.5], "matrix": [[1.5, 2]], "tags": ["a"]},
    {"user": None, "vector": [], "matrix": None, "tags": []},
    {"user": {"address": {"lat": 2.5}}, "vector": [2.5, 3.5], "matrix": [[3.5, 4]], "tags": ["a", "b"]},
]
ARFF_HEADER = """@RELATION test
@attribute 'body mass' REAL
@attribute grade{ 1, 2, NA, a, A }
@attribute note string
@attribute day date "dd-MM-yyyy"
@DATA
"""


def to_rows(columns):
    return [list(columns), *zip(*columns.values(), strict=True)]


@pytest.mark.parametrize(
    "build_file",
    [
        build_parquet,
        build_arff,
        build_stata,
        lambda columns: build_stata(columns, version=114),
        lambda columns: build_sqlite({"only": columns}),
        lambda columns: build_workbook(only=to_rows(columns)),
    ],
    ids=["Parquet", "ARFF", "Stata", "old Stata", "SQLite", "xlsx"],
)
def test_digits_stored_as_text_are_categories_if_file_also_stores_numbers(build_file):
    content = build_file(CODED_COLUMNS)
    table = parse_table(content)
    assert decode_table(table) == {
        "size": ("number", [1.5, 2.5, 3.5, 4.5]),
        "code": ("category", CODED_COLUMNS["code"]),
    }
    assert decode_table(parse_table(gzip.compress(content))) == decode_table(table)
    fixed_table = parse_table(content, **get_finding(table, "digit-strings").suggested_fix.study)
    assert decode_column(fixed_table.columns["code"]) == [10, 20, 30, 10]
    text_only_table = parse_table(build_file(CODED_COLUMNS | {"size": ["1.5", "2.5", "3.5", "4.5"]}))
    assert [column.column_type for column in text_only_table.columns.values()] == ["number", "number"]


def test_stored_numbers_ignore_decimal_option_and_infinite_values():
    table = parse_table(
        build_parquet({"a": [1.234, 2.0, 3.0], "b": [2.5, float("inf"), float("inf")]}), decimal="comma"
    )
    assert decode_table(table) == {"a": ("number", [1.234, 2, 3]), "b": ("number", [2.5, None, None])}


@pytest.mark.parametrize(("build_file", "level_type"), [(build_parquet, int), (build_stata, str)])
def test_categorical_of_numbers_stays_categorical(build_file, level_type):
    table = parse_table(build_file(pd.DataFrame({"level": pd.Categorical(map(level_type, [3, 5, 7, 3]))})))
    assert decode_table(table) == {"level": ("category", ["3", "5", "7", "3"])}


def test_stata_value_labels_replace_their_codes():
    columns = {"sex": [1, 2] * 10, "age": [*range(30, 49), 99]}
    labels = {"sex": {1: "male", 2: "female"}, "age": {99: "refused"}}
    assert decode_table(parse_table(build_stata(columns, value_labels=labels))) == {
        "sex": ("category", ["male", "female"] * 10),
        "age": ("number", [*range(30, 49), None]),
    }
    table = parse_table(build_stata(columns, value_labels={"sex": {1: "other", 2: "other"}}))
    assert get_finding(table, "value-labels") and decode_column(table.columns["sex"]) == [1, 2] * 10


@pytest.mark.parametrize("file_format", ["Parquet", "JSON Lines"])
def test_nested_values_are_flattened_at_any_depth(file_format, monkeypatch):
    monkeypatch.setattr(arrow_tables, "_BATCH_BYTES", 1)  # Each row is a batch, with its own list lengths.
    content = (
        build_parquet(pa.Table.from_pylist(NESTED_RECORDS))
        if file_format == "Parquet"
        else "\n".join(map(json.dumps, NESTED_RECORDS))
    )
    assert decode_table(parse_table(content)) == {
        "user.address.lat": ("number", [1.5, None, 2.5]),
        "vector.0": ("number", [0.5, None, 2.5]),
        "vector.1": ("number", [None, None, 3.5]),
        "matrix.0.0": ("number", [1.5, None, 3.5]),
        "matrix.0.1": ("number", [2, None, 4]),
        "tags": ("category", ['["a"]', "[]", '["a", "b"]']),
    }


def test_parquet_map_has_one_column_per_key():
    values = pa.array([[("a", 2)], [("b", 3), ("a", 4)]], pa.map_(pa.string(), pa.int64()))
    assert decode_table(parse_table(build_parquet({"m": values}))) == {
        "m.a": ("number", [2, 4]),
        "m.b": ("number", [None, 3]),
    }


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_parquet_duration_is_read_in_seconds(unit):
    durations = pa.array([datetime.timedelta(days=400, seconds=5), None], pa.duration(unit))
    assert decode_table(parse_table(build_parquet({"wait": durations}))) == {"wait": ("number", [34_560_005, None])}


@pytest.mark.parametrize(
    ("number_format", "expected_cells"),
    [
        ("0%", ["7%", "150%", "2500%"]),
        ("0.0%;[Red]-0.0%", ["7%", "150%", "2500%"]),
        ('0.0"%"', ["0.07", "1.5", "25"]),
        ("0.0\\%", ["0.07", "1.5", "25"]),
        ("00000", ["00.07", "001.5", "00025"]),
    ],
)
def test_workbook_applies_percent_and_zero_padding_formats(number_format, expected_cells):
    rows = [[], [None, "size", "rate"], [None, 3, 0.07], [None, 5, 1.5], [None, 4, 25]]
    content = build_workbook(cover=[], data=rows, number_formats={"C": number_format})
    cells = parse_table(content).raw_table.cells
    assert (cells["size"].to_pylist(), cells["rate"].to_pylist()) == (["3", "5", "4"], expected_cells)


def test_merged_cells_fill_their_range():
    rows = [[None, "Report"], [None, "site", "a", "b"], [None, "x", 2, 3], [None, None, 4], [None, "y", 6, 7]]
    table = parse_table(build_workbook(only=rows, merged_ranges=["B1:D1", "B3:B4", "C4:D4"]))
    assert decode_table(table) == {
        "site": ("category", ["x", "x", "y"]),
        "a": ("number", [2, 4, 6]),
        "b": ("number", [3, 4, 7]),
    }


@pytest.mark.parametrize("lower_names", [["pulse", "weight", "pulse", "weight"], [*"abcd"], [2019, 2020, 2019, 2020]])
def test_merged_header_levels_are_joined(lower_names):
    rows = [["Trial"], ["patient", "Before", None, "After"], [None, *lower_names]]
    rows += [[f"P{index}", 60 + index, 70.5, 62, 68.5] for index in range(5)]
    table = parse_table(build_workbook(only=rows, merged_ranges=["A1:E1", "A2:A3", "B2:C2", "D2:E2"]))
    upper_names = ["Before", "Before", "After", "After"]
    assert list(table.columns) == ["patient", *map("{} {}".format, upper_names, lower_names, strict=True)]
    assert table.row_count == 5


def test_workbook_date_out_of_range_raises_usage_error():
    with pytest.raises(UsageError, match="date that is out of range"):
        parse_table(build_workbook(only=[["day"], [45_000], [-1e20]], number_formats={"A": "yyyy-mm-dd"}))


def test_arff_reads_dense_and_sparse_rows():
    rows = (
        """1.5, NA, 'it\\'s, "né"', 01-02-2024\n% note\n?,a,"x",? % note\n2 A y 02-02-2024\n{0 3, 2 'z, z', 3 ?}, {5}"""
    )
    table = parse_table("% comment\n" * 2000 + ARFF_HEADER + rows)
    assert decode_table(table) == {
        "body mass": ("number", [1.5, None, 2, 3]),
        "grade": ("category", ["NA", "a", "A", "1"]),
        "note": ("category", ['it\'s, "né"', "x", "y", "z, z"]),
        "day": ("date", ["2024-02-01", None, "2024-02-02", None]),
    }
    assert list(table.raw_table.line_numbers) == [2007, 2009, 2010, 2011]


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (ARFF_HEADER + "1,a,x\n", "Line 7 .* has 3 values, but its ARFF header declares 4"),
        (ARFF_HEADER + "{9 1}\n", "not a readable ARFF file"),
        (ARFF_HEADER, "is empty"),
        (ARFF_HEADER.replace("string", "relational"), "relational attribute 'note'"),
        (build_sqlite({"only": CODED_COLUMNS})[:300], "not a readable SQLite file"),
        (build_stata(CODED_COLUMNS)[:300], "not a readable Stata file"),
        (bytes(12) + b"\xc2\xea\x81\x60" + bytes(300), "not a readable SAS file"),
        (b"$FL2@(#) SPSS DATA FILE\xff", "is an SPSS file"),
        (b"ARROW1\0\0\xff", "is an Arrow or Feather file"),
        (gzip.compress(b"X\n\0\0\0\3\0"), "is an R data file"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_invalid_or_unsupported_file_is_rejected_by_format_name(content, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        parse_table(content)


def test_sqlite_tables_are_sheets_with_any_name():
    name = 'a"; DROP TABLE other; --'
    content = build_sqlite({name: CODED_COLUMNS, "other": {"x": [0.1 + 0.2, None]}})
    assert parse_table(content).raw_table.sheet_sizes == {name: "4 rows of 2 columns", "other": "2 rows of 1 column"}
    assert parse_table(content).row_count == 4
    assert decode_table(parse_table(content, sheet="other")) == {"x": ("number", [0.1 + 0.2, None])}


def test_sqlite_write_ahead_log_is_read_and_no_file_is_changed(tmp_path):
    def read_values():
        return decode_column(parse_table(SourceCache().get_source(str(path)).content).columns["x"])

    with closing(sqlite3.connect(path := tmp_path / "a?b.db")) as connection:
        connection.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t (x); INSERT INTO t VALUES (2), (3)")
        assert read_values() == [2, 3]
    content = path.read_bytes()
    assert read_values() == [2, 3]
    assert [*tmp_path.iterdir()] == [path] and path.read_bytes() == content
