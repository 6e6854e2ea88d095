"""Derived columns and the row filter: values, roles, splits and holdout counts."""

import numpy as np
import pandas as pd
import pytest

from engine.model_selection import holdout, holdout_evaluation
from engine.schema.exceptions import UsageError
from engine.schema.recipe import Recipe
from engine.schema.study import Study
from engine.step_context import StudyCache
from engine.tables.sources import SourceCache
from tests.support import tables
from tests.support.problems import load_problem

ORDERS = pd.DataFrame(
    {
        "unit price": [7, 0, None, -3.5],
        "start": ["2024-01-31", "2024-02-28", None, "2023-12-25"],
        "end": ["2024-02-02 12:00", "2024-03-01 00:00", "2024-01-01 00:00", "2023-12-25 00:00"],
        "paid": ["Yes", "no", "YES", None],
    }
)


def load_table(path, **options):
    return StudyCache(SourceCache()).get_table(Study(str(path)).with_values(options))


def get_role_finding(table, code):
    (finding,) = (finding for finding in table.role_findings if finding.code == code)
    return finding


def list_lines(problem, row_indices):
    return set(problem.table.raw_table.line_numbers[row_indices].tolist())


def test_derived_columns_have_the_type_of_their_expression(write_table):
    expected = {
        'half = "unit price" // 2': ("number", ["3", "0", "missing", "-1"]),
        '"a.b" = 7 / "unit price"': ("number", ["1", "missing", "missing", "-2"]),
        'days = "end" - start': ("number", ["2.5", "2", "missing", "0"]),
        "due = start + INTERVAL 1 DAY": ("date", ["2024-02-01", "2024-02-29", "missing", "2023-12-26"]),
        "late = days > 2 AND paid": ("boolean", ["true", "false", "missing", "false"]),
        "code = CASE WHEN late THEN 'NA' WHEN half = 0 THEN '007' END": ("category", ["NA", "007", *["missing"] * 2]),
    }
    table = load_table(write_table(ORDERS), derive=list(expected))
    columns = list(table.columns.values())[ORDERS.shape[1] :]
    assert [(item.column_type, [*map(item.format_value, item.values)]) for item in columns] == [*expected.values()]
    assert ["a.b"] in [finding.columns for finding in table.findings if finding.code == "derived-missing"]


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"derive": ["PAID=1"]}, "already a column 'paid'"),
        ({"derive": ["a=1", "a=2"]}, "already a column 'a'"),
        ({"derive": ["a=b", "b=1"]}, "--derive a: .*'b'"),
        ({"derive": ["start >= end"]}, "NAME=EXPR"),
        ({"derive": ["a=" + "||".join(["paid"] * 9), "b=" + "||".join("a" * 9)]}, "enlarge"),
        ({"derive": ["a=paid::int", "b=a+1"], "target": "paid", "ignore": ["a"]}, "'b' reads the target"),
        ({"derive": ["a=NOT paid"], "target": "a", "keep": ["paid"]}, "'paid' cannot be a feature"),
        ({"where": "year(start) > 3000"}, "true for no row"),
        ({"where": "start"}, "true or false"),
    ],
)
def test_invalid_options_are_refused(write_table, options, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        load_table(write_table(ORDERS), **options)


def test_filter_reports_null_rows_and_the_target(write_table):
    table = load_table(write_table(ORDERS), where='"unit price" >= 0 AND paid IS NOT NULL', target="paid")
    assert (table.raw_table.line_numbers.tolist(), table.filtered_count) == ([2, 3], 2)
    assert "leaves out 2, including 1 where it is NULL" in get_role_finding(table, "filtered-rows").text
    assert get_role_finding(table, "filter-reads-target").level == "warning"


def test_filter_does_not_change_the_reported_task_of_a_column(write_table):
    table = tables.make_regression_table(200).assign(label=[*range(100), *[1, 2] * 50], year=[1] * 100 + [2] * 100)
    problem = load_problem(write_table(table), where="year = 2")
    tasks = {summary.name: summary.task for summary in problem.table.column_summaries}
    assert tasks["label"] == problem.problem_type.name == "regression"


def test_sources_of_a_derived_target_are_not_features(write_table):
    derivations = ["total=x0+x1", "band=if(total > 10, 'high', 'low')", "square=x0*x0", "other=x2*2"]
    problem = load_problem(write_table(tables.make_mixed_table().drop(columns="label")), "band", derive=derivations)
    assert [column.name for column in problem.table.get_feature_columns()] == ["x2", "x3", "c0", "c1", "other"]
    assert get_role_finding(problem.table, "target-sources").columns == ["x0", "x1", "total", "square"]


@pytest.mark.parametrize(
    "table",
    [tables.make_mixed_table(class_count=3), tables.make_regression_table(), tables.make_entity_table()],
    ids=["classification", "regression", "entities"],
)
def test_expressions_keep_the_holdout_the_group_and_the_folds(write_table, table):
    path = write_table(table)
    original = load_problem(path)
    problem = load_problem(path, derive=["sum=x0+x1", "sign=x0>0"], where="x0 > -0.5 AND label::text <> 'class 0'")
    kept_lines = list_lines(problem, slice(None))
    assert 0 < len(kept_lines) < len(table)
    assert problem.study.group_column == original.study.group_column == ("who" if "who" in table else None)
    assert "class 0" not in problem.classes
    assert list_lines(problem, problem.holdout_indices) == list_lines(original, original.holdout_indices) & kept_lines
    for fold, original_fold in zip(problem.folds, original.folds, strict=True):
        expected_lines = list_lines(original, original_fold.value.test_indices) & kept_lines
        assert list_lines(problem, fold.value.test_indices) == expected_lines


def test_duplicates_are_found_in_the_ignored_sources_of_features(write_table):
    table = tables.make_mixed_table(200)[["x0", "x1", "c0", "label"]]
    problem = load_problem(write_table(pd.concat([table, table[:50]])), derive=["sum=x0+x1"], ignore=["x0", "x1"])
    assert problem.groups[:50].tolist() == problem.groups[200:].tolist()


def test_time_holdout_is_redrawn_only_if_the_filter_empties_a_side(write_table):
    path = write_table(tables.make_mixed_table().assign(day=np.arange(300) // 3))
    for condition, expected_days in (("day >= 50", (80, 99)), ("day < 50", (40, 49))):
        problem = load_problem(path, time="day", where=condition)
        holdout_days = problem.times[problem.holdout_indices]
        assert (holdout_days.min(), holdout_days.max()) == expected_days
        assert len(problem.folds) == 5


def test_each_changed_expression_is_a_new_holdout_evaluation(write_table):
    path = write_table(tables.make_mixed_table(seed=91))

    def count_evaluations(**options):
        problem = load_problem(path, **options)
        return holdout_evaluation._record_evaluation(problem, holdout.get_internal_holdout(problem), Recipe("logistic"))

    options = [
        {},
        {"derive": ["a=x0+x1"], "ignore": ["a"]},
        {"derive": ["a=x0+x1"]},
        {"derive": ["a = X0 + x1"]},
        {"derive": ["a=x0-x1"]},
        {"where": "x0 > 0"},
    ]
    assert [count_evaluations(**item) for item in options] == [1, 1, 2, 2, 3, 4]
