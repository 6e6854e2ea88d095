"""Cross-validation in the order of a date feature, which shows whether shuffled splits overstate a score."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from engine.problem.problem import Problem
from engine.runtime.tasks import Task
from engine.schema.exceptions import UsageError
from engine.schema.recipe import Recipe
from engine.tables.column import Column
from engine.training.cross_validation import FoldResult, build_fold_tasks

_PERIOD_COUNT = 10
_MIN_DISTINCT_TIMES = 3
_MIN_PRESENT_FRACTION = 0.9


@dataclass(frozen=True)
class TimeCheck:
    """A problem whose `--time` column is a feature of the original one, and the tasks that fit its folds."""

    problem: Problem
    tasks: list[Task[FoldResult]]


def list_time_features(problem: Problem, recipe: Recipe) -> list[Column]:
    """Return the features of `recipe` by which a time check could order the rows."""
    names = recipe.columns or [column.name for column in problem.table.get_feature_columns()]
    if problem.study.time_column is not None or len(names) == 1:
        return []
    return [column for name in names if _can_order_rows(column := problem.table.columns[name])]


def plan_time_check(problem: Problem, recipe: Recipe) -> TimeCheck | None:
    """Plan the fits of `recipe` with a date or year feature as `--time`. Return None if it uses no such feature.

    The development rows stay the same. Of several features, the one along which the target varies most is used.
    """
    if not (columns := list_time_features(problem, recipe)):
        return None
    column = max(columns, key=lambda column: _measure_target_drift(problem, column))
    row_indices = problem.development_indices[~column.missing_mask[problem.development_indices]]

    ordered_problem = replace(
        problem,
        table=replace(problem.table, roles=problem.table.roles | {column.name: "time"}),
        study=problem.study.replace(time_column=column.name),
        development_indices=row_indices,
    )
    with suppress(UsageError):  # No later rows are independent of earlier ones, or an ensemble member needs the column.
        ordered_recipe = recipe.replace(columns=[name for name in recipe.columns if name != column.name])
        return TimeCheck(ordered_problem, build_fold_tasks(ordered_problem, ordered_recipe))
    return None


def _can_order_rows(column: Column) -> bool:
    is_time = column.column_type == "date" or (column.column_type == "number" and column.contains_years)
    return (
        is_time
        and column.unique_count >= _MIN_DISTINCT_TIMES
        and float(np.mean(~column.missing_mask)) >= _MIN_PRESENT_FRACTION
    )


def _measure_target_drift(problem: Problem, column: Column) -> float:
    """Return the chi-squared statistic of the strata against equal periods of `column`."""
    periods = np.ceil(pd.Series(column.values[problem.development_indices]).rank(pct=True) * _PERIOD_COUNT)
    counts = pd.crosstab(periods, problem.strata[problem.development_indices]).to_numpy()
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    return float(((counts - expected) ** 2 / expected).sum())
