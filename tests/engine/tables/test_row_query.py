"""Tests the row viewer's sort, search and filter."""

import numpy as np
import pytest

from engine.schema.exceptions import UsageError
from engine.schema.protocol import RowQuery
from engine.tables.row_export import RowExport
from engine.tables.row_query import QueryableRows
from tests.support.reading import parse_table

CSV_TEXT = """amount,month,day,note,churned
10,June,03/02/2024,a.b,yes
,Feb,25/12/2023,ÉTÉ,no
9,,01/03/2024,axb,no
-2,Dec,,50%,yes
10,Mar,14/01/2024,,no
"""
ADDED_COLUMNS = {
    "prediction": np.array(["no", "no", None, "no", "no"], object),
    "p_yes": np.array([0.25, 0.125, np.nan, 0.4, 0.01]),
    "rank": np.array([10, 2, None, 1, 3], object),
}


@pytest.fixture(scope="module")
def rows():
    return QueryableRows(RowExport(parse_table(CSV_TEXT, target="churned"), ADDED_COLUMNS))


def select_indices(rows, **fields):
    return rows.apply_query(RowQuery(**fields)).row_indices.tolist()


@pytest.mark.parametrize(
    ("name", "ascending", "descending"),
    [
        ("line", [0, 1, 2, 3, 4], [4, 3, 2, 1, 0]),
        ("amount", [3, 2, 0, 4, 1], [0, 4, 2, 3, 1]),
        ("month", [1, 4, 0, 3, 2], [3, 0, 4, 1, 2]),
        ("day", [1, 4, 0, 2, 3], [2, 0, 4, 1, 3]),
        ("p_yes", [4, 1, 0, 3, 2], [3, 0, 1, 4, 2]),
        ("rank", [3, 1, 4, 0, 2], [0, 4, 1, 3, 2]),
    ],
)
def test_sort_is_typed_and_stable_with_missing_values_last(rows, name, ascending, descending):
    column_index = rows.get_page(RowQuery(), 0, 0, 0).header.index(name)
    assert select_indices(rows, sort_column_index=column_index) == ascending
    assert select_indices(rows, sort_column_index=column_index, is_descending=True) == descending


@pytest.mark.parametrize(("text", "expected"), [("A.B", [0]), ("été", [1]), ("%", [3]), ("0.125", [1]), ("zz", [])])
def test_search_matches_plain_text_in_any_column(rows, text, expected):
    assert select_indices(rows, search_text=text) == expected


@pytest.mark.parametrize(
    ("condition", "expected"),
    [("prediction <> churned", [0, 3]), ("p_yes < 0.2 AND amount > 0", [4]), ("rank IS NULL OR line = 2", [0, 2])],
)
def test_filter_reads_file_and_added_columns(rows, condition, expected):
    assert select_indices(rows, condition=condition) == expected


@pytest.mark.parametrize(("condition", "message"), [("amont > 1", "amount"), ("amount + 1", "true or false")])
def test_invalid_condition_raises_usage_error(rows, condition, message):
    with pytest.raises(UsageError, match=message):
        select_indices(rows, condition=condition)


def test_query_combines_its_parts_within_the_selection_and_is_cached():
    rows = QueryableRows(RowExport(parse_table(CSV_TEXT), row_indices=np.array([0, 2, 3, 1])))
    query = RowQuery(sort_column_index=1, search_text="2024", condition="amount > 0")
    page = rows.get_page(query, 0, 0, 10)
    assert ([row[1] for row in page.rows], page.total_count, page.unfiltered_count) == (["9", "10"], 2, 4)
    assert rows.apply_query(query).row_indices is rows.apply_query(query).row_indices
