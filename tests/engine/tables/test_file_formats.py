"""Tests for file format detection, encodings, invalid files and memory limits."""

import gzip
import io
import zipfile

import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from engine.schema.exceptions import UsageError
from engine.schema.study import Study
from engine.tables import memory_limits
from engine.tables.readers import format_detection
from engine.tables.readers.sheet import iter_raw_chunks
from engine.tables.sources import SourceCache
from tests.support.engine import get_finding
from tests.support.file_formats import build_parquet, build_workbook
from tests.support.reading import decode_column, parse_table

ROWS = [["x", "y"], *([n + 0.5, "ab"[n % 2]] for n in range(20))]
CSV = "".join(f"{x},{y}\n" for x, y in ROWS).encode()


def build_zip(**files):
    """Return the bytes of a zip archive of `files`."""
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        build_workbook(about=[["Read me"]], north=ROWS, south=ROWS[:9]),
        build_zip(about="Read me", north=CSV, south=CSV[:52]),
    ],
    ids=["workbook", "zip"],
)
def test_multi_sheet_file_selects_data_sheet_and_lists_others(content):
    parsed_table = parse_table(content)
    sheets_finding = get_finding(parsed_table, "other-sheets")
    assert (parsed_table.raw_table.read_options["sheet"], list(parsed_table.raw_table.sheet_sizes)) == (
        "north",
        ["about", "north", "south"],
    )
    assert sheets_finding.level == "warning" and "'south' and 'about'" in sheets_finding.text
    assert parse_table(content, **sheets_finding.suggested_fix.study).row_count == 8
    with pytest.raises(UsageError, match="Did you mean 'south'"):
        parse_table(content, sheet="suoth")


def test_workbook_preserves_row_numbers_and_reports_error_cells():
    parsed_table = parse_table(build_workbook(only=[[], [], *ROWS, ["#DIV/0!", "a"]]))
    assert "line 24" in get_finding(parsed_table, "unreadable-cells").text
    assert parse_table(build_workbook(only=[[], ["x", "junk"], *ROWS]), skip=2).raw_table.line_numbers[0] == 4


def test_nested_json_records_with_different_keys_are_flattened():
    parsed_table = parse_table('{"a": 1.50, "b": {"c": true}}\n\n{"a": null, "d": ["w", "x"], "b": {"c": false}}\n')
    assert {name: cells.to_pylist() for name, cells in parsed_table.raw_table.cells.items()} == {
        "a": ["1.50", ""], "b.c": ["true", "false"], "d": ["", '["w", "x"]'],
    }  # fmt: skip
    assert list(parsed_table.raw_table.line_numbers) == [1, 3]


def test_parquet_decimal_point_is_not_parsed_as_thousands_separator():
    parsed_table = parse_table(build_parquet({"a": [1.234, 980.0], "b": ["1,5", "2,5"], "c": [[1], None]}))
    assert [decode_column(column) for column in parsed_table.columns.values()] == [
        [1.234, 980],
        [1.5, 2.5],
        [1, None],
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "windows-1252"])
def test_encoding_is_detected_from_non_ascii_last_row(encoding):
    parsed_table = parse_table(CSV + CSV[4:] * 3000 + "7,café crème\n".encode(encoding))
    assert (parsed_table.raw_table.read_options["encoding"], decode_column(parsed_table.columns["y"])[-1]) == (
        encoding,
        "café crème",
    )


@pytest.mark.parametrize(
    ("content", "options", "expected_message"),
    [
        (b"", {}, "is empty"),
        (b" \n\n", {}, "is empty"),
        (b"[]", {}, "is empty"),
        (CSV, {"skip": 99}, "is empty"),
        (b"x,y\n", {}, "a header but no rows"),
        (bytes(range(256)) * 9, {}, "binary|--encoding"),
        (b"<!DOCTYPE html><p>Sign in</p>", {}, "web page"),
        (gzip.compress(CSV)[:-20], {}, "truncated"),
        (build_workbook(a=ROWS)[:-99], {}, "truncated"),
        (build_parquet({"a": [1]})[:-9], {}, "Parquet"),
        (b'{"a": 1}\n{"a": 2}\n{"a": \n', {}, "Line 3 .* not JSON"),
        (b'// exported\n[\n{"a": 1},\n{"a": 2}\n]', {}, "Line 1 .* not JSON"),
        (b"[[1, 2], [3, 4]]", {}, "not records"),
        pytest.param(b"[" * 200_000, {}, "nested too deeply", id="nested"),
        (CSV + b"7,caf\xe9\n", {"encoding": "utf-8"}, "not utf-8 .*--encoding"),
        (CSV, {"encoding": "hex"}, "no encoding"),
        (CSV, {"delimiter": "ab"}, "one ASCII character"),
        (b"1," * 50_000 + b"1\n", {}, "50,001 columns"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_file_raises_usage_error_with_cause(content, options, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        parse_table(content, **options)


@pytest.mark.parametrize(
    "build_content",
    [
        lambda: gzip.compress(b"1,2\n" * 1_000_000) * 1000,
        lambda: gzip.compress(b"\n" * 4_000_000) * 1000,
        lambda: (b"1," * 3000 + b"\n") * 30 + b"1\n" * 20_000,
        lambda: gzip.compress(b'[{"a": 1}') + gzip.compress(b',{"a": 1}' * 400_000) * 1000,
        lambda: gzip.compress(b'{"a": 1}\n' * 400_000) * 1000,
        lambda: build_parquet({"a": pa.repeat(1, 3_000_000)}),
        lambda: build_workbook(far=[["a"], *[[]] * 5000, {"XFD": 1}]),
    ],
    ids=["rows", "blank lines", "padding", "json", "json lines", "parquet", "far cell"],
)
def test_file_expanding_beyond_available_memory_is_rejected(build_content, monkeypatch):
    monkeypatch.setattr(memory_limits, "get_allocatable_memory", lambda: 30_000_000)
    with pytest.raises(UsageError, match="more than the 30 MB"):
        parse_table(build_content())


def test_file_larger_than_memory_can_be_streamed(tmp_path, monkeypatch):
    monkeypatch.setattr(memory_limits, "get_allocatable_memory", lambda: 1_000_000)
    monkeypatch.setattr(format_detection, "BLOCK_CHARACTERS", 10_000)
    (path := tmp_path / "long.csv").write_bytes(CSV + CSV[4:] * 5000)
    with pytest.raises(UsageError, match="memory"):
        SourceCache().get_source(str(path))
    assert (
        sum(
            len(chunk.line_numbers)
            for chunk in iter_raw_chunks(SourceCache().get_streaming_source(str(path)), Study("-"))
        )
        == 100_020
    )


TEXT_FRAGMENTS = [
    *',,,;\t| \n\n\n""\'#[]{}:\r\0é',
    "a",
    "b",
    "1",
    "2.5",
    "Total",
    "sep=",
    "---",
    "1,2\n",
    "x,y\n",
    "2024-01-31",
]
READER_OPTIONS = st.fixed_dictionaries(
    {},
    optional={
        "header": st.sampled_from(["yes", "no"]),
        "skip": st.integers(0, 3),
        "footer": st.integers(0, 3),
        "quotes": st.sampled_from(["yes", "no"]),
        "long_rows": st.just("skip"),
        "delimiter": st.sampled_from([",", "spaces", "none", "]", "^"]),
    },
)


@settings(max_examples=150)
@given(st.lists(st.sampled_from(TEXT_FRAGMENTS), max_size=40).map("".join), st.just({}) | READER_OPTIONS)
def test_any_text_parses_or_raises_usage_error(text, options):
    try:
        parsed_table = parse_table(text, **options)
    except UsageError:
        return
    assert parsed_table.row_count and parsed_table.columns
    assert {len(column.values) for column in parsed_table.columns.values()} == {parsed_table.row_count}
    assert sorted(set(parsed_table.raw_table.line_numbers)) == list(parsed_table.raw_table.line_numbers)


def test_control_character_delimiter_is_not_detected_as_binary():
    assert list(parse_table("size\1plan\n" + "3\1gold\n4\1iron\n" * 9, delimiter="\1").columns) == ["size", "plan"]


def test_legacy_encoding_warns_with_decoded_name():
    content = "x,温度\n1.5,合格\n2.5,合格\n".encode("gbk")
    finding = get_finding(parse_table(content), "encoding")
    assert finding.level == "warning" and "'ÎÂ¶È'" in finding.text and "--encoding" in finding.text
    assert not parse_table(content, **finding.suggested_fix.study).raw_table.findings
    assert list(parse_table(content, encoding="gbk").columns) == ["x", "温度"]
