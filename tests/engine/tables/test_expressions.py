"""Row expressions: their values, and the syntax that is refused."""

import duckdb
import numpy as np
import pytest

from engine.schema.exceptions import UsageError
from engine.tables import expressions, sql_syntax
from engine.tables.column import Column, ColumnFormat
from engine.tables.expressions import parse_expression

COLUMNS = {
    "amount": Column("amount", ColumnFormat("number"), np.array([5, 2000, np.nan])),
    "Home town": Column("Home town", ColumnFormat("category"), np.array([1, -1, 0]), ("Oslo", "Rome")),
    "day": Column("day", ColumnFormat("date"), np.array([0, 366.5, np.nan])),
    'a.b "c"': Column('a.b "c"', ColumnFormat("number"), np.array([0.0, -7, 7])),
    "x.y": Column("x.y", ColumnFormat("boolean", categories=("0", "1")), np.array([0, 1, -1]), ("0", "1")),
    "paid": Column("paid", ColumnFormat("boolean", categories=("No", "Yes")), np.array([1, 0, -1]), ("No", "Yes")),
}


@pytest.mark.parametrize(
    ("text", "expected_values"),
    [
        ("AMOUNT * 2 + 1 - abs(-1)", [10, 4000, None]),
        ("round(log10(amount / 5 * 10)) % 3", [1, 1, None]),
        ("coalesce(nullif(amount, 5), 0)::int", [0, 2000, 0]),
        ("""upper(replace("Home town", 'o', 'oo')) || '!'""", ["ROOME!", None, "OSLOO!"]),
        (""""Home town" LIKE 'R%' OR amount BETWEEN 1000 AND 3000""", [True, True, None]),
        ("year(day + INTERVAL 1 YEAR) + hour(day)", [1971, 1984, None]),
        ("date_diff('day', DATE '1970-01-01', day) + extract(month FROM day)", [1, 367, None]),
        ("CASE WHEN amount IS NULL THEN 'none' ELSE if(amount IN (5, 6), 'low', 'high') END", ["low", "high", "none"]),
        ("CASE amount WHEN 5 THEN CASE 'case' WHEN 'case' THEN 1 END END", [1, None, None]),
        ('"a.b ""c""" // 2 + 7 // 2', [3, 0, 6]),
        ('coalesce(14 / "a.b ""c""", 99)', [99, -2, 2]),
        ("(amount - 5) / (amount - 5) > 0", [None, True, None]),
        ("amount % 0", [None, None, None]),
        ("coalesce(ln(amount - 1999), sqrt(-amount), -1)", [-1, 0, -1]),
        ("coalesce(replace(\"Home town\", 'Oslo', '4')::int, 0)", [0, 0, 4]),
        ("make_date(2020, least(amount, 13)::int, 1) < DATE '2020-06-01'", [True, None, None]),
        ("x.y + 1", [1, 2, None]),
        ("paid AND paid = 'Yes' AND paid::int = 1", [True, False, None]),
        ("'it''s' || '\\'", ["it's\\"] * 3),
        ("1 < 2", [True, True, True]),
    ],
)
def test_expression_gives_one_value_per_row(text, expected_values):
    assert parse_expression(text, COLUMNS).evaluate(COLUMNS, 3).to_pylist() == expected_values


def test_condition_is_false_for_missing_values():
    expression = parse_expression("amount > 1000", COLUMNS)
    assert expression.column_names == ("amount",)
    assert [mask.tolist() for mask in expression.evaluate_condition(COLUMNS, 3)] == [[0, 1, 0], [0, 0, 1]]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("amount > avg(amount)", "avg"),
        ("amount > lag(amount) OVER ()", "window"),
        ("amount > (SELECT 1)", "subquery"),
        ("random() < 0.5", "random"),
        ("day < now()", "now"),
        ("age(day) > INTERVAL 1 DAY", "age"),
        ("day < current_date", "current_date"),
        ("length(repeat('x', 100)) > 1", "repeat"),
        ("replace(replace('a', 'a', 'aaaaaaaaa'), 'a', 'aaaaaaaaa') = ''", "enlarge"),
        ("length(lpad('x', 100, 'x')) > 1", "lpad"),
        ("range(100) IS NULL", "range"),
        ("||".join(["paid"] * 65) + " = ''", "enlarge"),
        ("levenshtein(paid || paid || paid || paid, 'a') > 1", "quadratic"),
        ("'aa' LIKE '%a%a%a%b'", "pattern"),
        ("ln(" * 9 + "amount" + ")" * 9 + " > 1", "nested"),
        ("Home town", "operator is missing"),
        ("'é' = CASE (case amount WHEN 1 THEN 2 END) WHEN 2 THEN 'a' END", "operand"),
        ("(amount NOT IN (1, 2)) IN (true, false)", "operand"),
        ("amount::int[3] IS NULL", "type"),
        ("true FROM other", "single expression"),
        ("true; SELECT 1", "single expression"),
        ("true, false", "single expression"),
        ("amount >", "syntax error"),
        ("amont > 1", "amount"),
        ("amount + 1", "true or false"),
        ('"Home town"::int > 1', "Rome"),
        ("+".join("1" * 900), "deep|depth"),
        ("1" * 2001, "longer"),
    ],
    ids=lambda value: value[:30],
)
def test_invalid_condition_is_refused(text, expected_message):
    with pytest.raises(UsageError, match=f"^Invalid expression .*: .*({expected_message})"):
        expression = parse_expression(text, COLUMNS)
        expression.validate_on_sample(COLUMNS, 3)
        expression.evaluate_condition(COLUMNS, 3)


def test_result_size_is_bounded(monkeypatch):
    monkeypatch.setattr(expressions, "MAX_RESULT_BYTES", -100)
    with pytest.raises(UsageError, match="exceed"):
        parse_expression("amount", COLUMNS).evaluate(COLUMNS, 3)


def test_allowed_functions_are_nonvolatile_scalars():
    query = """SELECT function_name FROM duckdb_functions() GROUP BY 1
        HAVING bool_and(function_type = 'scalar' AND stability != 'VOLATILE')"""
    assert sql_syntax._FUNCTIONS - {name for (name,) in duckdb.sql(query).fetchall()} == set()
