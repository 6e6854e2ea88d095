"""Tests for detecting headers, footers, delimiters and irregular rows."""

import pytest

from engine.schema.exceptions import UsageError
from tests.support.engine import get_finding, get_finding_codes
from tests.support.reading import decode_column, decode_table, parse_table

HEADER = "name,age,spend\n"
BODY = "ann,31,10.5\nbob,45,20\ncy,28,30\ndee,52,5.25\ned,39,8\n"
CLEAN_CSV = HEADER + BODY


@pytest.mark.parametrize(
    ("text", "code", "expected_lines"),
    [
        ("Customers, by age\n\n" + CLEAN_CSV, "title-rows", "line 1"),
        ("Customers,,\n,,\n" + CLEAN_CSV, "title-rows", "line 1"),
        ("Exported,2024-01-31\nBy,the shop\n" + CLEAN_CSV, "title-rows", "lines 1 and 2"),
        ("# one, two, three\n# four\n" + CLEAN_CSV, "title-rows", "lines 1 and 2"),
        ("Who,Measures,\n" + CLEAN_CSV, "title-rows", "line 1"),
        (HEADER + ",(years),EUR\n" + BODY, "units-row", "line 2"),
        (HEADER + ",-,-\n" + BODY, "units-row", "line 2"),
        (CLEAN_CSV + "Total,195,73.75\n", "totals-row", "line 7"),
        (CLEAN_CSV + "Total,,73.75\nSum,195,\n", "totals-row", "lines 7 and 8"),
        (CLEAN_CSV + ",,73.75\n", "totals-row", "line 7"),
        (CLEAN_CSV + "\nSource: the shop,,\n", "footer-rows", "line 8"),
        ("```csv\n" + CLEAN_CSV + "```\n", "footer-rows", "line 8"),
        (CLEAN_CSV.replace("cy,", HEADER + "cy,"), "repeated-header", "line 4"),
        (CLEAN_CSV.replace("cy,", "# checked\ncy,"), "comment-rows", "line 4"),
        (CLEAN_CSV.replace("cy,", ",,\ncy,"), "blank-rows", "line 4"),
    ],
)
def test_non_data_rows_are_dropped_and_reported_by_line(text, code, expected_lines):
    parsed_table = parse_table(text)
    assert decode_table(parsed_table) == decode_table(parse_table(CLEAN_CSV))
    assert f": {expected_lines}." in get_finding(parsed_table, code).text


@pytest.mark.parametrize(
    "text",
    [
        "sep=;\n" + CLEAN_CSV.replace(",", ";"),
        CLEAN_CSV.replace(",", " , "),
        CLEAN_CSV.replace(",", ",,").replace("\n", ",\n"),
        HEADER + BODY.replace("\n", ",\n"),
        "".join(f"  {line.replace(',', '    ')}\n" for line in CLEAN_CSV.splitlines()),
        "".join(f"| {line.replace(',', ' | ')} |\n" for line in (HEADER + "---,---,---\n" + BODY).splitlines()),
        CLEAN_CSV.rstrip(),
        CLEAN_CSV + "\n  \n,,\n\x1a",
    ],
)
def test_whitespace_and_empty_columns_are_ignored(text):
    assert decode_table(parse_table(text)) == decode_table(parse_table(CLEAN_CSV))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN_CSV + "fay,,\n",
        CLEAN_CSV + "fay,195,3\n",
        CLEAN_CSV.replace("ann", "Total") + "Total,40,2\n",
        HEADER + "al,unknown,\n" + BODY,
        HEADER + "al,,\n\n" + BODY,
    ],
)
def test_irregular_data_row_is_kept(text):
    parsed_table = parse_table(text)
    assert (list(parsed_table.columns), parsed_table.row_count) == (["name", "age", "spend"], 6)


@pytest.mark.parametrize(
    ("text", "code"),
    [("Shop\n" + CLEAN_CSV, "title-rows"), (CLEAN_CSV + "Total,1,2\n", "totals-row"), (BODY, "no-header")],
)
def test_suggested_fix_overrides_detected_layout(text, code):
    parsed_table = parse_table(text)
    fixed_table = parse_table(text, **get_finding(parsed_table, code).suggested_fix.study)
    assert fixed_table.row_count != parsed_table.row_count
    assert code not in get_finding_codes(fixed_table)


@pytest.mark.parametrize("header", ["0,1,2", "country,2019,2020"])
def test_sequential_numbers_are_detected_as_header(header):
    body = BODY if header[0] != "0" else "5,31,10.5\n7,45,20\n3,28,30\n"
    assert list(parse_table(f"{header}\n{body}").columns) == header.split(",")


def test_ambiguous_header_produces_warning():
    text = "ann,york\nbob,leeds\ncy,bath\n"
    assert "--header" in get_finding(parse_table(text), "header-guessed").text
    assert not parse_table(text, header="yes").findings


def test_duplicate_and_empty_column_names_are_made_unique():
    parsed_table = parse_table("a,a,,a_2\n1,2,3,4\n5,6,7,8\n")
    assert list(parsed_table.columns) == ["a", "a_2_2", "column_3", "a_2"]
    assert get_finding(parsed_table, "renamed-columns").columns == ["a_2_2", "column_3"]


@pytest.mark.parametrize("header", [",x,y", "x,y"], ids=["pandas", "R"])
def test_index_column_has_id_role(header):
    parsed_table = parse_table(header + "\n7,1.5,a\n2,2.5,b\n9,3.5,a\n4,4.5,b\n")
    assert parsed_table.roles == {"column_1": "id", "x": "feature", "y": "feature"}
    assert decode_column(parsed_table.columns["x"]) == [1.5, 2.5, 3.5, 4.5]


@pytest.mark.parametrize(
    ("text", "expected_values"),
    [
        ("price\n1,5\n2,25\n3,75\n", [1.5, 2.25, 3.75]),
        ("city\nNew York\nLeeds\nNew York\n", ["New York", "Leeds", "New York"]),
        ("at\n2024-01-31 10:00\n2024-02-01 11:30\n", ["2024-01-31T10:00:00", "2024-02-01T11:30:00"]),
    ],
)
def test_single_column_is_not_split(text, expected_values):
    (column,) = parse_table(text).columns.values()
    assert decode_column(column) == expected_values


def test_rows_record_starting_line_number():
    assert list(parse_table('Title\n\nn,text\n1,"a\nb"\n\n2,c\n3,d\n').raw_table.line_numbers) == [4, 7, 8]


@pytest.mark.parametrize(
    ("cell", "expected_value"),
    [('5" disk', '5" disk'), ('"so he said', '"so he said'), ('"Hi" she said', '"Hi" she said'),
     ('"a "b" c, d"', 'a "b" c, d'), ("'a, b'", "a, b"), (' "a, b"', "a, b")],
)  # fmt: skip
def test_stray_quotes_affect_only_their_cell(cell, expected_value):
    parsed_table = parse_table(f'n,text,m\n1,{cell},4\n2,"plain, too",5\n3,last,6\n')
    assert parsed_table.raw_table.cells["text"].to_pylist() == [expected_value, "plain, too", "last"]
    assert decode_column(parsed_table.columns["m"]) == [4, 5, 6]


def test_rows_between_stray_quotes_are_reported_or_preserved():
    text = 'n\ttext\n1\t"open\n2\tbetween\n3\tclose"\n4\tlast\n5\tone more\n'
    joined_table = parse_table(text)
    assert "line 2" in get_finding(joined_table, "joined-lines").text
    assert parse_table(text, **get_finding(joined_table, "joined-lines").suggested_fix.study).row_count == 5
    assert parse_table(text + '6\ta 5" disk\n').row_count == 6


def test_short_row_is_padded_with_missing_values_and_warns():
    parsed_table = parse_table(CLEAN_CSV.replace("cy,28,30", "cy,28"))
    assert decode_column(parsed_table.columns["spend"])[2] is None
    assert "line 4" in get_finding(parsed_table, "short-rows").text


def test_long_row_is_rejected_unless_skipped():
    text = CLEAN_CSV.replace("cy,", "cy, jr,")
    with pytest.raises(UsageError, match=r"line 4.*--long-rows skip"):
        parse_table(text)
    assert "line 4" in get_finding(parse_table(text, long_rows="skip"), "long-rows").text
    assert list(parse_table(text, long_rows="skip").raw_table.line_numbers) == [2, 3, 5, 6]


@pytest.mark.parametrize(
    "text",
    [
        "amount,joined on,\n  1234.56 ,2024-01-31,\n  0.00 ,,\n" + "  0.00 ,2000-01-01,\n" * 4,
        "Sales by region\nExported today\n\namount\tjoined on\n" + "1\t2000-01-01\n" * 3 + "2\t\n3\t2000-01-02\n",
        "Sales by region\nExported today\n\namount\tjoined on\n" + "1\t2000-01-01\n" * 5,
    ],
)
def test_stray_spaces_are_not_detected_as_delimiter(text):
    assert list(parse_table(text).columns) == ["amount", "joined on"]


SURVEY_BODY = "".join(f"{20 + index},{index % 7}.5,{'yes' if index % 3 else 'no'}\n" for index in range(12))


@pytest.mark.parametrize(
    "annotation_rows",
    [
        'How old are you?,Your score,Would you return?\n"{""Id"":""QID1""}","{""Id"":""QIDx""}","{""Id"":""QID3""}"\n',
        "continuous,continuous,discrete\n,meta,class\n",
        "c,c,d\n,,c\n",
    ],
)
def test_annotation_rows_below_header_are_skipped(annotation_rows):
    parsed_table = parse_table("Q1,Q2,Q3\n" + annotation_rows + SURVEY_BODY)
    assert decode_table(parsed_table) == decode_table(parse_table("Q1,Q2,Q3\n" + SURVEY_BODY))
    assert "lines 2 and 3" in get_finding(parsed_table, "units-row").text


@pytest.mark.parametrize("first_row", ["unknown,refused,yes", "unknown,unknown,maybe", ",,maybe", "<5,>100,maybe"])
def test_first_row_with_text_in_numeric_columns_is_data(first_row):
    assert parse_table(f"Q1,Q2,Q3\n{first_row}\n{SURVEY_BODY}").row_count == 13


@pytest.mark.parametrize("header", ["id,Before,,After,\n,a,b,a,b", "id,Before,Before,After,After\n,a,b,a,b"])
def test_header_levels_in_text_are_joined(header):
    parsed_table = parse_table(header + "\nx,1.5,2,3,4\ny,5,2.5,3,1\nz,7,2,3.5,4\n")
    assert list(parsed_table.columns) == ["id", "Before a", "Before b", "After a", "After b"]
    assert "lines 1 and 2" in get_finding(parsed_table, "header-levels").text


@pytest.mark.parametrize(
    ("header", "expected_names"), [("Q2,Q3", ["column_1", "Q2", "Q3"]), ("Q3", ["column_1", "column_2", "Q3"])]
)
def test_short_header_names_last_columns(header, expected_names):
    parsed_table = parse_table(f"{header}\n{SURVEY_BODY * 2}", header="yes", skip=0)
    assert list(parsed_table.columns) == expected_names
    assert parsed_table.roles["column_1"] == "feature"
    assert get_finding(parsed_table, "row-names").level == "warning"


@pytest.mark.parametrize("names", [range(4000, 3960, -4), range(2024, 2020, -1), range(-20, 30, 10)])
def test_monotonic_numbers_are_detected_as_header(names):
    body = "".join(
        ",".join(f"{row / (index + 3):.3f}" for index in range(len(names))) + ",oil\n" for row in range(1, 30)
    )
    parsed_table = parse_table(",".join(map(str, names)) + ",class\n" + body)
    assert list(parsed_table.columns) == [*map(str, names), "class"]


@pytest.mark.parametrize(
    ("text", "expected_row_count"),
    [
        ("rating,a,b\nGood,0.4,51.0\nAverage,0.9,51.0\n", 2),
        (CLEAN_CSV + "Average,45,7\n", 6),
        (CLEAN_CSV + "Total,40,12\n", 6),
        (CLEAN_CSV + "Average,39,14.8\n", 5),
        (CLEAN_CSV + "Total,195,73.75\nAverage,39,14.75\n", 5),
    ],
)
def test_summary_label_needs_supporting_numbers(text, expected_row_count):
    assert parse_table(text).row_count == expected_row_count
