"""Tests for column type inference and for parsing numbers, dates and categories."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from engine.schema.study import Study
from engine.tables.parsing.locale_inference import LocaleHints, infer_locale_hints
from engine.tables.parsing.type_inference import infer_column, parse_column
from engine.tables.readers.sheet import RawTable
from engine.tables.table import build_table
from tests.support.engine import get_finding, get_finding_codes
from tests.support.reading import (
    decode_column,
    infer_test_column,
    make_string_array,
    parse_new_cells,
    parse_table,
    read_two_column_table,
)


@pytest.mark.parametrize(
    ("texts", "expected_values"),
    [
        (["1,5", "2,250", "-3"], [1.5, 2.25, -3]),
        (["1,234.5", "2,250", "12,34,567"], [1234.5, 2250, 1234567]),
        (["1.234,5", "2.250", "1 000 000"], [1234.5, 2250, 1e6]),
        (["1'234.50", "CHF 20", "−3"], [1234.5, 20, -3]),
        (["$5", "-$2.50", "$-1", "($3)", "$ (4)"], [5, -2.5, -1, -3, -4]),
        (["1.205-", "3.5", "1,200.00-"], [-1.205, 3.5, -1200]),
        (["12%", "7.5 %", "-1%"], [12, 7.5, -1]),
        (["１２", " 3 ", "\xa04", "'5'"], [12, 3, 4, 5]),
        (["1e39", "2E-3", "+.5", "7."], [1e39, 0.002, 0.5, 7]),
        (["4", "?", "NA", "n/a", "null", "", " ", "None", "-", "5"], [4, *[None] * 8, 5]),
    ],
)
def test_number_formats_are_parsed(texts, expected_values):
    column = infer_test_column(texts)
    assert (column.column_type, decode_column(column)) == ("number", expected_values)


@pytest.mark.parametrize(
    ("text", "expected_date"),
    [
        *[
            (text, "2024-01-31")
            for text in ("2024/1/31", "31/01/2024", "1/31/24", "31.01.2024", "31-Jan-24", "31JAN2024")
        ],
        *[(text, "2024-01-31") for text in ("January 31st, 2024", "Wed, 31 Jan 2024", "2024年1月31日")],
        ("02.03.2024", "2024-03-02"),
        ("2024-03", "2024-03-01"),
        ("13/05/68", "1968-05-13"),
        ("1/31/2024 12:05 AM", "2024-01-31T00:05:00"),
        ("1/31/2024 1:05:09 pm", "2024-01-31T13:05:09"),
        ("2024-01-31T10:00:00.000+02:00", "2024-01-31T08:00:00"),
        ("2024-01-31 10:00:00-0530", "2024-01-31T15:30:00"),
    ],
)
def test_date_formats_are_parsed(text, expected_date):
    column = infer_test_column([text, "", text])
    assert (column.column_type, decode_column(column)) == ("date", [expected_date, None, expected_date])


@pytest.mark.parametrize(
    "texts",
    [
        ["007", "012", "120"],
        ["02134", *map(str, range(90210, 90230))],
        ["12345678901234567", "12345678901234568"],
        ["None", "Basic", "Full"],
        ["DE", "NA", "ZA"],
        ["EMEA", "NA", "APAC"],
        ["Na", "K", "Cl"],
        ["AA", "Aa", "aa"],
        ["1.2.10", "1.3.11", "2.10.12"],
        ["10-20", "20-30", "30-40"],
        ["10²", "1½", "3³"],
        ["2024-02-30", "2024-13-01"],
    ],
)
def test_categories_resembling_other_types_are_preserved(texts):
    column = infer_test_column(texts)
    assert (column.column_type, decode_column(column)) == ("category", texts)


def test_na_is_missing_unless_missing_markers_are_overridden():
    texts = ["MALE", "NA", "FEMALE", "unknown"]
    assert decode_column(infer_test_column(texts)) == ["MALE", None, "FEMALE", "unknown"]
    assert decode_column(read_two_column_table(texts, gap=("unknown",)).columns["x"]) == ["MALE", "NA", "FEMALE", None]
    assert decode_column(read_two_column_table([3, -999, 4], gap=("-999",)).columns["x"]) == [3, None, 4]


def test_category_variants_are_merged_and_reported():
    texts = ["Yes", "yes ", "YES", "Yes", "No", "No.", "No", "Y"]
    parsed_table = read_two_column_table(texts)
    assert (parsed_table.columns["x"].column_type, parsed_table.columns["x"].categories) == ("boolean", ("No", "Yes"))
    merge_finding = get_finding(parsed_table, "labels-merged")
    assert "'yes' as 'Yes'" in merge_finding.text and "lines 3, 4, 7 and 9" in merge_finding.text
    assert read_two_column_table(texts, **merge_finding.suggested_fix.study).columns["x"].unique_count == 6


def test_composed_and_decomposed_accents_are_one_category():
    assert infer_test_column(["café", "cafe\u0301", "café", "tea"]).categories == ("café", "tea")


def test_numeric_categories_are_sorted_numerically():
    assert infer_test_column(["10", "2", "1", "2.0", "2"], "category").categories == ("1", "2", "10")


@pytest.mark.parametrize("invalid_cell", ["approx 5", "#DIV/0!", "inf", "1e999"])
def test_number_column_allows_ten_percent_unparsable_cells(invalid_cell):
    texts = [index + 0.5 for index in range(20)]
    texts[0] = texts[7] = invalid_cell
    parsed_table = read_two_column_table(texts)
    assert (parsed_table.columns["x"].column_type, parsed_table.columns["x"].missing_mask.sum()) == ("number", 2)
    assert "lines 2 and 9" in get_finding(parsed_table, "unreadable-cells").text

    texts[3] = invalid_cell
    fix = get_finding(read_two_column_table(texts), "mostly-numbers").suggested_fix
    assert read_two_column_table(texts).columns["x"].column_type == "category"
    assert "lines 2, 5 and 9" in get_finding(read_two_column_table(texts, **fix.study), "unreadable-cells").text


@pytest.mark.parametrize(
    ("texts", "delimiter", "code", "expected_default", "expected_after_fix"),
    [
        (["01/02/2024", "03/04/2024"], ",", "ambiguous-dates", "2024-01-02", "2024-02-01"),
        (["01/02/2024", "03/04/2024"], ";", "ambiguous-dates", "2024-02-01", "2024-01-02"),
        (["1,234", "2,500"], "\t", "ambiguous-decimal", 1234, 1.234),
        (["1,234", "2,500"], ";", "ambiguous-decimal", 1.234, 1234),
        (["1.234", "980", "2.500"], ";", "ambiguous-decimal", 1.234, 1234),
        (["1.234", "980", "75", "2.501"] * 4, ";", "ambiguous-decimal", 1234, 1.234),
        (["1,234", "980", "75", "2,501"] * 4, ";", "ambiguous-decimal", 1234, 1.234),
    ],
)
def test_ambiguous_format_warns_and_option_resolves_it(texts, delimiter, code, expected_default, expected_after_fix):
    parsed_table = read_two_column_table(texts, delimiter)
    warning = get_finding(parsed_table, code)
    fixed_table = read_two_column_table(texts, delimiter, **warning.suggested_fix.study)
    assert warning.level == "warning" and f"--{next(iter(warning.suggested_fix.study))}" in warning.text
    assert (decode_column(parsed_table.columns["x"])[0], decode_column(fixed_table.columns["x"])[0]) == (
        expected_default,
        expected_after_fix,
    )
    assert not fixed_table.findings


def test_other_columns_resolve_ambiguous_format():
    parsed_table = parse_table("a\tb\tc\td\n1,234\t2,5\t01/02/2024\t31/01/2024\n2,500\t3,75\t03/04/2024\t01/01/2024\n")
    assert (decode_column(parsed_table.columns["a"]), decode_column(parsed_table.columns["c"])) == (
        [1.234, 2.5],
        ["2024-02-01", "2024-04-03"],
    )
    assert not parsed_table.findings


@pytest.mark.parametrize(
    ("texts", "code"),
    [
        (["1.5", "2.5", "3,5"], "mixed-decimal"),
        (["13/01/2024", "14/01/2024", "01/15/2024"], "mixed-dates"),
        (["$5", "$6", "€7"], "mixed-currencies"),
        (["5%", "6%", "0.07"], "mixed-percent"),
    ],
)
def test_mixed_conventions_in_column_produce_warning(texts, code):
    assert "line 4" in get_finding(read_two_column_table(texts), code).text


@pytest.mark.parametrize("number", [45322, 20240131])
def test_numbers_parse_as_dates_only_with_date_column_name(number):
    assert (
        decode_column(read_two_column_table([number, number], name="order_date").columns["order_date"])[0]
        == "2024-01-31"
    )
    assert read_two_column_table([number, number], name="paid_to_date").columns["paid_to_date"].column_type == "number"


def test_ignored_column_produces_no_warning():
    assert not get_finding_codes(read_two_column_table(["01/02/2024", "03/04/2024"], ignore=["x"]))


@pytest.mark.parametrize(
    ("training_texts", "new_texts", "expected_values"),
    [
        (["1,5", "2,25"], ["1,250"], [1.25]),
        (["1,5", "2,25"], ["1.250"], [1250]),
        (["1,5", "2,25"], ["1.250", "2.5"], [1.25, 2.5]),
        (["1.5", "2.25"], ["1,250"], [1250]),
        (["1.5", "2.25"], ["1,250", "2,5"], [1.25, 2.5]),
        (["980", "1250"], ["1.250", *["980"] * 8], [1250, *[980] * 8]),
        (["980", "1250"], ["1.250"], [1.25]),
        (["980", "1.250.000"], ["1.250"], [1250]),
        (["0.12", "0.5"], ["12%"], [0.12]),
        (["12%", "50%"], ["12%", "13"], [12, 13]),
        (["31/01/2024"], ["01/02/2024"], ["2024-02-01"]),
        (["31/01/2024"], ["01/02/2024", "01/31/2024"], ["2024-01-02", "2024-01-31"]),
        (["31/01/2024"], ["45322"], ["2024-01-31"]),
        (["Yes", "No"], ["YES", "false", "1"], ["Yes", "No", "Yes"]),
        (["Gold", "Iron", "Tin"], [" gold", "Lead"], ["Gold", "Lead"]),
        (["DE", "NA", "ZA"], ["NA", "?"], ["NA", None]),
        (["007", "120"], ["120", "7"], ["120", "007"]),
    ],
)
def test_new_cells_use_training_format_unless_they_contradict_it(training_texts, new_texts, expected_values):
    assert parse_new_cells(infer_test_column(training_texts), new_texts) == expected_values


CELL_FRAGMENTS = [
    *"0123456789",
    *"0011..,,--+/: '%$€()eET²٣１\xa0\0\n",
    "000",
    "2024",
    "31",
    "Jan",
    "NA",
    "yes",
    "NO",
    "inf",
    "kr",
    "kg",
    "pm",
    "h",
    " days",
]
FRAGMENT_CELLS = st.lists(st.sampled_from(CELL_FRAGMENTS), max_size=7).map("".join)
ARBITRARY_CELLS = st.one_of(
    FRAGMENT_CELLS, st.text(max_size=6), st.floats().map(str), st.integers().map(str), st.datetimes().map(str)
)
ARBITRARY_COLUMNS = st.one_of(
    st.lists(ARBITRARY_CELLS, min_size=1, max_size=12),
    st.tuples(st.lists(ARBITRARY_CELLS, min_size=1, max_size=3), ARBITRARY_CELLS).map(
        lambda parts: parts[0] * 9 + [parts[1]]
    ),
)


@settings(max_examples=150)
@given(ARBITRARY_COLUMNS, st.sampled_from([None, None, None, "number", "date", "category", "boolean", "text"]))
def test_reparsing_with_inferred_format_gives_same_values(texts, column_type):
    study, column_cells = (
        Study("table", column_types={"x": column_type} if column_type else {}),
        make_string_array(texts),
    )
    locale_hints = infer_locale_hints({"x": column_cells}, {}, study)
    parsed_table = build_table(
        RawTable("table", "", {"x": column_cells}, np.arange(len(texts)), {}, locale_hints=locale_hints), study
    )
    column = parsed_table.columns["x"]

    assert len(column.values) == len(texts) and not np.isinf(column.values).any()
    assert len(set(column.categories)) == len(column.categories)
    assert all(column.format_value(value) for value in column.values)
    assert decode_column(parse_column("x", column_cells, column.column_format)) == decode_column(column)


@pytest.mark.parametrize("source_type", ["number", "string", None])
@pytest.mark.parametrize(
    "training_cells",
    [
        ["1,5", "2,25"],
        ["51%", "7%"],
        ["3 kg", "4 kg", "5 kg"],
        ["1:30", "2:45"],
        ["no", "yes"],
        ["''a''", "a", "NA"],
        ["1950-01-02 03:04:05.678901", "2024-02-29 23:00:00.000+0930", "2024-01-31 10:00:00Z"],
    ],
)
def test_single_cell_is_parsed_as_in_a_longer_column(training_cells, source_type):
    column_format = infer_column("x", make_string_array(training_cells)).column_format
    hints = LocaleHints(decimal="point" if source_type == "number" else None, source_type=source_type)
    for cell in [
        *training_cells,
        *column_format.categories,
        "1.250",
        "0.51",
        "1e999",
        "inf",
        "1_0",
        "",
        "2023-02-29 10:00:00",
    ]:
        single, double = (
            parse_column("x", make_string_array([cell] * count), column_format, hints) for count in (1, 2)
        )
        np.testing.assert_allclose(single.values, double.values[:1], rtol=1e-15)
        assert single.categories == double.categories
