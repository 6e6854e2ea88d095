"""Tests for parsing times of day, durations, timestamps, two-digit years and numbers with a unit."""

from datetime import date

import pytest

from engine.tables.parsing.strings import is_number_or_date
from tests.support.engine import get_finding, get_finding_codes
from tests.support.reading import decode_column, infer_test_column, parse_new_cells, read_two_column_table


@pytest.mark.parametrize(
    ("texts", "expected_seconds"),
    [
        (["13:43:25", "08:26", "", "00:00:01.5"], [49_405, 30_360, None, 1.5]),
        (["12:05 AM", "1:05:09 pm", "12 p.m."], [300, 47_109, 43_200]),
        (["30:36:37", "-0:05:00", "0"], [110_197, -300, 0]),
        (["59:30", "1:02:03"], [3570, 3723]),
        (["1:23.5", "1:24"], [83.5, 84]),
        (["1 days 06:36:37", "1 day, 6:36:37", "-1 days +23:00:00", "2 days"], [110_197, 110_197, -3600, 172_800]),
        (["PT1H30M", "P1DT2H", "PT1.5S"], [5400, 93_600, 1.5]),
        (["1h 30m", "45m", "2h"], [5400, 2700, 7200]),
        (["2 hrs 5 mins", "1 hr 1 min", "3 mins 20 secs"], [7500, 3660, 200]),
        (["13:43:25Z", "08:26:00+02:00", "00:00:01.5-05"], [49_405, 30_360, 1.5]),
    ],
)
def test_times_and_durations_are_seconds(texts, expected_seconds):
    column = infer_test_column(texts)
    assert (column.column_type, decode_column(column)) == ("number", expected_seconds)
    assert parse_new_cells(column, texts[-1:]) == expected_seconds[-1:]


def test_unique_times_of_day_are_a_feature():
    table = read_two_column_table([f"{hour * 7 % 24:02}:{hour:02}:00" for hour in range(24)])
    assert (table.roles["x"], table.columns["x"].format_value(49_405)) == ("feature", "13:43:25")


@pytest.mark.parametrize(
    ("text", "expected_date"),
    [
        ("Mon Jan 02 12:09:16 +0100 2023", "2023-01-02T11:09:16"),
        ("Mon Jan  2 12:09:16 2023", "2023-01-02T12:09:16"),
        ("Mon Jan 02 12:09:16 PST 2023", "2023-01-02T12:09:16"),
        ("Mon Jan 02 2023 12:09:16 GMT+0100 (Central European Time)", "2023-01-02T11:09:16"),
        ("10/Oct/2000:13:55:36 -0700", "2000-10-10T20:55:36"),
        ("31JAN2024:10:00:00", "2024-01-31T10:00:00"),
        ("2024-01-31 10:00:00,123", "2024-01-31T10:00:00"),
        ("20141013T000000", "2014-10-13"),
        ("20141013T101500Z", "2014-10-13T10:15:00"),
        ("2023-OCT-05", "2023-10-05"),
        ("10:00 31/01/2024", "2024-01-31T10:00:00"),
        ("2024-01-31 10.15.00", "2024-01-31T10:15:00"),
        ("2024-01-31-10.15.00.000000", "2024-01-31T10:15:00"),
        ("Jan-23", "2023-01-01"),
        ("Jan/23", "2023-01-01"),
        ("03/2024", "2024-03-01"),
    ],
)
def test_timestamp_formats_are_parsed(text, expected_date):
    column = infer_test_column([text, "", text])
    assert (column.column_type, decode_column(column)) == ("date", [expected_date, None, expected_date])


@pytest.mark.parametrize("text", ["Mon Jan 02 12:09:16 +0000 2023", "10/Oct/2000:13:55:36 -0700", "1 days 06:36:37"])
def test_layout_detection_recognizes_timestamps_and_durations(text):
    assert is_number_or_date(text)


@pytest.mark.parametrize("number", [1706695200, 1706695200000])
def test_unix_times_are_dates_only_with_date_column_name(number):
    assert decode_column(read_two_column_table([number], name="timestamp", header="yes").columns["timestamp"]) == [
        "2024-01-31T10:00:00"
    ]
    assert infer_test_column([str(number)]).column_type == "number"


@pytest.mark.parametrize(
    ("name", "years"),
    [
        ("x", range(1925, 1995)),
        ("x", range(1935, 2016, 2)),
        ("x", [1950, 2005]),
        ("x", range(1945, date.today().year + 1)),
        ("x", range(2020, 2036)),
        ("x", range(1990, 2031)),
        ("dob", range(1921, 1940)),
        ("maturity_date", range(2025, 2056)),
    ],
    ids=str,
)
def test_two_digit_years_get_the_century_of_their_column(name, years):
    texts = [f"01/15/{year % 100:02}" for year in years]
    column = read_two_column_table(texts, name=name).columns[name]
    assert decode_column(column) == [f"{year}-01-15" for year in years]
    assert parse_new_cells(column, texts[:1]) == [f"{years[0]}-01-15"]


@pytest.mark.parametrize(
    ("texts", "expected_values", "expected_text"),
    [
        (["1151 CC", "872 cc", "", "1,248 CC"], [1151, 872, None, 1248], "50 CC"),
        (["1 month", "36 months", "60 months"], [1, 36, 60], "50 months"),
        (["-3,5°C", "12°C"], [-3.5, 12], "50 °C"),
        (["5m", "300m"], [5, 300], "50 m"),
        (["70 m2", "85.5 m2"], [70, 85.5], "50 m2"),
        (["700 sq ft", "850 sq ft"], [700, 850], "50 sq ft"),
    ],
)
def test_numbers_with_constant_unit_are_numbers(texts, expected_values, expected_text):
    column = infer_test_column(texts)
    assert (column.column_type, decode_column(column)) == ("number", expected_values)
    assert column.format_value(50) == expected_text


@pytest.mark.parametrize(
    "texts",
    [
        ["3G", "4G", "5G"],
        ["1st", "2nd", "3rd"],
        ["5 kg", "300 g"],
        ["P1M", "P2M"],
        ["1:1", "1:2", "16:9"],
        ["Mar-01", "Mar-15", "Apr-30"],
        ["Mar/01", "Mar/15", "Apr/30"],
        ["09:00-10:00", "10:00-11:00"],
        ["Flat 2019", "Lot 12 2020"],
    ],
)
def test_codes_and_mixed_units_are_categories(texts):
    column = infer_test_column(texts)
    assert (column.column_type, decode_column(column)) == ("category", texts)


def test_rare_second_unit_is_not_blanked():
    texts = [f"{number % 50}K" for number in range(199)]
    texts.insert(101, "1.2M")
    table = read_two_column_table(texts)
    assert not table.columns["x"].missing_mask.any()
    assert "'1.2M'" in get_finding(table, "mostly-numbers").text
    assert "unreadable-cells" in get_finding_codes(read_two_column_table(texts, kind={"x": "number"}))


@pytest.mark.parametrize(
    ("training_texts", "new_texts", "expected_values"),
    [
        (["13:43:25", "08:26:07"], ["3600", "0.25"], [3600, 0.25]),
        (["3600", "110197"], ["1 days 06:36:37", "1:05 PM"], [110_197, 47_100]),
        (["3600", "110197"], ["5m"], [None]),
        (["59:30", "1:02:03"], ["10:30"], [630]),
        (["5 kg", "7 kg"], ["6kg", "8", "900 g"], [6, 8, None]),
        (["20141013T000000"], ["2015-02-01"], ["2015-02-01"]),
    ],
)
def test_new_cells_keep_the_training_unit(training_texts, new_texts, expected_values):
    assert parse_new_cells(infer_test_column(training_texts), new_texts) == expected_values
