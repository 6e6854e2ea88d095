"""Builds a problem from a table and a study: reads the target, groups related rows and splits off the holdout."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from engine.problem import splitters
from engine.problem.classification import CLASSIFICATION
from engine.problem.duplicates import Duplicates
from engine.problem.groups import merge_groups
from engine.problem.holdout_plan import (
    build_holdout_plan,
    find_feature_duplicates,
    get_default_features,
    infer_group_column,
)
from engine.problem.problem import Problem, get_time_values
from engine.problem.problem_type import ProblemType
from engine.problem.regression import REGRESSION
from engine.problem.target import get_positive_index, get_target_name
from engine.schema import formatting
from engine.schema.exceptions import UsageError
from engine.schema.findings import Finding, SuggestedFix
from engine.schema.problem_types import ProblemTypeName
from engine.schema.study import Study
from engine.tables.array_types import Array
from engine.tables.column import Column
from engine.tables.table import Table, build_table, exclude_copied_counters, filter_table
from engine.tables.task_inference import has_too_many_classes, infer_task

PROBLEM_TYPES: dict[ProblemTypeName, ProblemType] = {"classification": CLASSIFICATION, "regression": REGRESSION}
_DEFAULT_HOLDOUT_FRACTION = 0.2
_MIN_ROWS_FOR_HOLDOUT = 100
_MIN_RETAINED_FRACTION = 0.5


def build_problem(table: Table, study: Study) -> Problem:
    """Read the target of `study` from `table`, group related rows and split off the holdout.

    If a group column is inferred, the problem's study and table are those that `--group` would give.
    With `--where`, the whole file is split first, so that a filter moves no row into or out of the holdout.
    """
    unfiltered_table = table.unfiltered or table
    problem_type = PROBLEM_TYPES[study.task or infer_task(unfiltered_table.columns[get_target_name(table, study)])]
    target = problem_type.encode_target(table, study)
    problem_type.validate_options(study, target.name)
    if table.unfiltered is None:
        problem = _split_table(table, study, problem_type, target)
    else:
        unfiltered = _split_table(unfiltered_table, study, problem_type, _read_unfiltered_target(table, target))
        problem = _filter_problem(unfiltered, filter_table(unfiltered.table, table.raw_table, unfiltered.study), target)
    positive_index = 0 if target.is_numeric else get_positive_index(target, study.positive)
    return replace(problem, positive_index=positive_index, findings=[*problem.findings, *_report_split(problem)])


def _split_table(table: Table, study: Study, problem_type: ProblemType, target: Column) -> Problem:
    strata = problem_type.get_strata(target.values)
    times = None if study.time_column is None else get_time_values(table)
    row_indices = _get_usable_indices(target, times)
    plan = build_holdout_plan(table, study, row_indices, strata, times, _get_holdout_fraction(study, len(row_indices)))

    can_infer_group = study.group_column is None and not study.has_external_predictions
    if can_infer_group and (group_column := infer_group_column(table, study, target, plan)):
        study = study.replace(group_column=group_column.name)
        return _split_table(_assign_inferred_group(table, study, group_column), study, problem_type, target)

    duplicates = (
        plan.duplicates
        if table.get_columns_by_role("feature") == get_default_features(table, study)
        else find_feature_duplicates(table, table.columns.__getitem__, strata, study)
    )
    if duplicates.columns:
        table = exclude_copied_counters(table, study, ~pd.Index(duplicates.ids).duplicated())
    groups = _build_groups(table, study, duplicates)
    development_indices, holdout_indices = plan.split_rows(duplicates, groups)
    if times is None and len(development_indices) < _MIN_RETAINED_FRACTION * (len(row_indices) - len(holdout_indices)):
        # The study's features have so many more duplicates that the holdout must take whole sets of them.
        plan = replace(plan, duplicates=duplicates)
        development_indices, holdout_indices = plan.split_rows(duplicates, groups)
    return Problem(
        table=table,
        study=study,
        target=target,
        positive_index=0,
        duplicates=duplicates,
        groups=groups,
        holdout_plan=plan,
        development_indices=development_indices,
        holdout_indices=holdout_indices,
        problem_type=problem_type,
    )


def _read_unfiltered_target(table: Table, target: Column) -> Column:
    """Return `target`, a column of the filtered `table`, for all rows of the file."""
    assert table.unfiltered
    if target.is_numeric:
        return table.unfiltered.get_number_column(target.name)
    column = table.unfiltered.get_categorical_column(target.name)
    if has_too_many_classes(column):  # The filter selects some of the classes, and rows of the others are unlabeled.
        return replace(target, values=column.get_category_indices(target.categories))
    return column


def _filter_problem(unfiltered: Problem, table: Table, target: Column) -> Problem:
    """Return the problem of the rows that `table` keeps, each on the side of the split that it has in `unfiltered`."""
    assert table.raw_table.row_filter
    kept_indices, plan = table.raw_table.row_filter.kept_indices, unfiltered.holdout_plan
    duplicates = replace(
        unfiltered.duplicates,
        ids=pd.factorize(unfiltered.duplicate_ids[kept_indices])[0],
        columns=[table.columns[column.name] for column in unfiltered.duplicates.columns],
    )
    problem = replace(
        unfiltered,
        table=table,
        target=target,
        duplicates=duplicates,
        groups=_build_groups(table, unfiltered.study, duplicates),
        development_indices=splitters.select_kept_rows(unfiltered.development_indices, kept_indices),
        holdout_indices=splitters.select_kept_rows(unfiltered.holdout_indices, kept_indices),
        unfiltered=unfiltered,
    )
    times, row_indices = problem.times, _get_usable_indices(target, problem.times)
    has_both_sides = len(problem.development_indices) and len(problem.holdout_indices)
    if times is not None and plan.fraction and len(row_indices) and not has_both_sides:
        train_indices, holdout_indices = splitters.split_by_time(row_indices, times, problem.groups, plan.fraction)
        text = "The filter keeps rows on only one side of the file's holdout, so the holdout is the latest kept rows."
        return replace(
            problem,
            development_indices=train_indices,
            holdout_indices=holdout_indices,
            findings=[Finding("holdout-redrawn", "info", text)],
            is_holdout_redrawn=True,
        )
    if not len(problem.development_indices):
        raise UsageError("--where keeps no labeled row outside the holdout. Keep more rows.", option="where")
    return problem


def _get_usable_indices(target: Column, times: Array | None) -> Array:
    """Return the indices of the rows that have a target and, with `--time`, a time."""
    return np.flatnonzero(~target.missing_mask if times is None else ~target.missing_mask & ~np.isnan(times))


def _build_groups(table: Table, study: Study, duplicates: Duplicates) -> Array:
    if study.group_column is None:
        return duplicates.ids
    return merge_groups(duplicates.ids, table.get_categorical_column(study.group_column))


def _report_split(problem: Problem) -> Iterator[Finding]:
    """Yield findings about the rows that are on neither side of the split, and about a missing default holdout."""
    table, study, times = problem.table, problem.study, problem.times
    if problem.target.missing_mask.any():
        yield _build_excluded_rows_finding("unlabelled-rows", problem.target, table)
    if times is not None and np.isnan(times).any():
        yield _build_excluded_rows_finding("undated-rows", table.get_columns_by_role("time")[0], table)
    split_count = len(problem.development_indices) + len(problem.holdout_indices)
    if times is None and (excluded_count := int(problem.labeled_mask.sum()) - split_count):
        rows_text = formatting.format_count(excluded_count, "row")
        yield Finding("test-overlap", "info", f"Excluded from training as duplicates of holdout rows: {rows_text}.")
    has_default_holdout = study.holdout_fraction is None and study.test_file is None
    if not problem.holdout_plan.fraction and has_default_holdout and not study.has_external_predictions:
        yield Finding("no-holdout", "info", f"With under {_MIN_ROWS_FOR_HOLDOUT} rows there is no holdout (test set).")
    elif problem.unfiltered and len(problem.unfiltered.holdout_indices) and not len(problem.holdout_indices):
        yield Finding("no-holdout", "info", "The filter keeps no row of the holdout (test set).")


def _assign_inferred_group(table: Table, grouped_study: Study, column: Column) -> Table:
    """Return `table` with `column` as its group, and a finding that says so. An ID column keeps its role."""
    name, grouped_table = column.name, build_table(table.raw_table, grouped_study)
    row_count = int(np.count_nonzero(~column.missing_mask))
    text = (
        f"Grouped by {name}, whose {column.unique_count:,} values identify the entities in {row_count:,} rows: "
        "it is not a feature, and no split divides an entity."
    )
    fix = SuggestedFix(
        f"stop grouping by {name}", study={"keep": [*grouped_study.kept_columns, name]}, disables_safeguard=True
    )
    return replace(
        grouped_table,
        roles=grouped_table.roles | ({name: "id"} if table.roles[name] == "id" else {}),
        role_findings=[Finding("inferred-group", "info", text, [name], fix), *grouped_table.role_findings],
    )


def _get_holdout_fraction(study: Study, row_count: int) -> float:
    """Return the fraction of `row_count` labeled rows to hold out, or 0 if `study` has no holdout."""
    if study.holdout_fraction is not None and not 0 <= study.holdout_fraction <= 0.9:
        raise UsageError(f"--holdout must be a fraction from 0 to 0.9, such as 0.2; got {study.holdout_fraction:g}.")
    if study.test_file is not None or study.has_external_predictions:
        return 0
    if study.holdout_fraction is None:
        return _DEFAULT_HOLDOUT_FRACTION if row_count >= _MIN_ROWS_FOR_HOLDOUT else 0
    return study.holdout_fraction


def _build_excluded_rows_finding(code: str, column: Column, table: Table) -> Finding:
    rows_text = formatting.format_count(int(column.missing_mask.sum()), "row")
    first_line = table.raw_table.line_numbers[column.missing_mask][0]
    text = f"Excluded because {column.name} is missing: {rows_text}, the first on line {first_line}."
    return Finding(code, "info", text, [column.name])
