"""Tests that codes stay distinct, and for missing-value markers and the one-key fixes that suggest them."""

from dataclasses import replace

import msgspec
import numpy as np
import pytest

from engine.tables.column import ColumnFormat
from tests.support.engine import get_finding, get_finding_codes
from tests.support.reading import decode_column, infer_test_column, parse_new_cells, parse_table, read_two_column_table


@pytest.mark.parametrize(
    "texts",
    [
        [str(1582218195625938900 + index) if index % 3 == 0 else "" for index in range(30)],
        [*map(str, range(10)), "-1582218195625938901", "-1582218195625938902"],
        ["1", "13", "4", "15", "C", "D", *[""] * 20],
        ["3.1", "3.2", "3.9", "3.10"] * 5,
        ["401.9", "250.00", "250.0", "428.0"] * 5,
        ["401.9", "008.45", "038.11", "428.0"] * 5,
        ["1", "2", "3", "1,2", "1,3", "2,3"],
        ["1", "2", "3", "2,1", "1,2,3"] * 3,
    ],
)
def test_codes_are_neither_merged_nor_blanked(texts):
    column = infer_test_column(texts)
    expected_values = [text or None for text in texts]
    assert (column.column_type, decode_column(column)) == ("category", expected_values)
    assert parse_new_cells(column, texts) == expected_values


@pytest.mark.parametrize(
    "texts",
    [
        [f"{value / 10:.{1 + (index % 7 == 0)}f}" for index, value in enumerate([*range(10, 40)] * 12)],
        [*["2.5", "3.25", "4.5"] * 20, "2.50"],
        ["0.0", "0.00", "1.5", "2.25"] * 5,
        ["05.3", "12.0", "07.1"] * 5,
        ["1", "1,5", "2", "2,5", "3", "4,5", "5"],
        ["1", "2", "3", "1,2", "2,2", "3,1"],
    ],
)
def test_inconsistently_formatted_quantities_are_numbers(texts):
    assert decode_column(infer_test_column(texts)) == [float(text.replace(",", ".")) for text in texts]


def test_unordered_option_lists_in_decimal_point_file_are_categories():
    answers = ["1", "2", "3", "3,1", "1,2"]
    table = parse_table("a,x\n" + "".join(f'{index}.5,"{answer}"\n' for index, answer in enumerate(answers)))
    assert decode_column(table.columns["x"]) == answers
    assert "'3,1'" in get_finding(table, "number-like-codes").text


def test_option_lists_do_not_imply_decimal_comma():
    answers = ["1", "2", "3", "1,3", "1,2"]
    table = parse_table("a,x\n" + "".join(f'1.250,"{answer}"\n' for answer in answers))
    assert decode_column(table.columns["a"]) == [1.25] * 5


@pytest.mark.parametrize(
    ("texts", "marker", "expected_values"),
    [
        (["1.5", "-999.0", "-999", "999"], "-999", [1.5, None, None, 999]),
        (["6,5", "-99,90", "9", "-99"], "-99,9", [6.5, None, 9, -99]),
        (["6,5", "-99,9"], "-99.9", [6.5, None]),
        (["5 kg", "-1 kg", "7 kg"], "-1", [5, None, 7]),
        (["0", "1", "-9.0"], "-9", ["0", "1", None]),
        (["low", "high", "-9.00"], "-9", ["low", "high", None]),
    ],
)
def test_markers_match_by_value(texts, marker, expected_values):
    table = read_two_column_table(texts, gap=(marker,), header="yes")
    assert decode_column(table.columns["x"]) == parse_new_cells(table.columns["x"], texts) == expected_values
    assert not table.findings


def test_released_format_parses_markers_and_years_as_in_its_training():
    def parse_with_format(encoded_format, texts):
        column_format = msgspec.json.decode(encoded_format, type=ColumnFormat)
        return parse_new_cells(replace(infer_test_column(["1"]), column_format=column_format), texts)

    assert parse_with_format('{"kind": "number", "gaps": ["-999"]}', ["-999", "-999.0"]) == [None, -999]
    assert parse_with_format('{"kind": "date"}', ["1/15/34", "1/15/49"]) == ["2034-01-15", "1949-01-15"]
    assert parse_with_format("""{"kind": "category", "labels": ["'+ve", "'-ve"]}""", ["'-ve"]) == ["'-ve"]


def test_unmatched_marker_is_reported():
    finding = get_finding(read_two_column_table([3, -999, 4], gap=("-999", "-888", "x=7")), "unmatched-marker")
    assert (finding.level, finding.suggested_fix.study) == ("warning", {"gap": ["-999"]})
    assert "'-888' and 'x=7'" in finding.text


def test_sentinel_fix_changes_only_its_columns():
    rows = [("-999.0", "-999", "NA"), ("-999.0", "-1200", "a"), ("0.5", "800", "b"), ("-1.5", "-300", "a")] * 2
    content = "x,balance,label\n" + "".join(f"{','.join(row)}\n" for row in rows)
    finding = get_finding(parse_table(content), "likely-sentinel")
    table = parse_table(content, **finding.suggested_fix.study)
    assert (finding.level, finding.columns) == ("warning", ["x"])
    assert [int(column.missing_mask.sum()) for column in table.columns.values()] == [4, 0, 2]
    assert not table.findings


@pytest.mark.parametrize("texts", [[18, 45, 99, 99, 80], [-9, -9, -5, 3, 7], [1, 2, 3, 999], [499, 999, 999, 199]])
def test_ordinary_extremes_are_not_sentinels(texts):
    assert not read_two_column_table(texts).findings


@pytest.mark.parametrize(
    ("name", "is_suggested"),
    [("zipcode", True), ("EDUCATION", True), ("TrafficType", True), ("years_of_education", False), ("rooms", False)],
)
def test_likely_codes_have_a_fix(name, is_suggested):
    texts = np.arange(30) % 7
    table = read_two_column_table(texts, name=name)
    assert ("likely-codes" in get_finding_codes(table)) == is_suggested
    if is_suggested:
        fixed_table = read_two_column_table(texts, name=name, **get_finding(table, "likely-codes").suggested_fix.study)
        assert (fixed_table.columns[name].column_type, fixed_table.findings) == ("category", [])


@pytest.mark.parametrize(("unique_count", "expected_level"), [(5, "info"), (80, "warning")])
def test_mostly_numbers_is_a_warning_only_with_high_cardinality(unique_count, expected_level):
    finding = get_finding(read_two_column_table([*np.arange(80) % unique_count, *"CD" * 10]), "mostly-numbers")
    assert finding.level == expected_level
    assert "20 cells missing" in finding.suggested_fix.label


@pytest.mark.parametrize("option", ["group", "id", "target"])
def test_type_is_suggested_only_for_features(option):
    texts = ["101", "102", "103", "PC 17"] * 5
    assert "mostly-numbers" in get_finding_codes(read_two_column_table(texts))
    assert not read_two_column_table(texts, **{option: "x"}).findings
