"""Describes a scored run for the history, and compares two runs on the rows that both scored."""

import hashlib
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from engine.evaluation import scoring
from engine.evaluation.predictions import Predictions
from engine.problem.problem import Problem
from engine.schema.metrics import METRICS
from engine.schema.recipe import Recipe
from engine.schema.steps.history import RunComparison, ScoredRun
from engine.schema.study import PARSE_OPTIONS, Study
from engine.tables.array_types import Array

_MIN_SHARED_ROW_COUNT = 10
# With the resolved target, group and features, these options determine the rows, the folds and the feature values.
_SPLIT_OPTIONS = ("id", "time", "duplicates", "test", "holdout", "folds", "seed")
_IDENTIFYING_OPTIONS = (*PARSE_OPTIONS, "derive", "where", *_SPLIT_OPTIONS)


def build_run(problem: Problem, study: Study, recipe: Recipe) -> ScoredRun:
    """Return the run of the resolved `recipe`, without scores. `study` is the one that `problem` was requested with."""
    features = [
        column for column in problem.table.get_feature_columns() if not recipe.columns or column.name in recipe.columns
    ]
    options, digest = study.to_dict(), problem.table.raw_table.digest
    identity = (
        digest,
        (problem.target.name, problem.problem_type.name, problem.positive_index, problem.metric),
        problem.study.group_column,
        [(column.name, column.column_type) for column in features],
        [options[name] for name in _IDENTIFYING_OPTIONS],
        recipe.replace(columns=[]),
    )
    run_id = hashlib.sha256(msgspec.msgpack.encode(identity, order="deterministic")).hexdigest()[:16]
    return ScoredRun(run_id, digest, study, recipe, [column.name for column in features], problem.metric, None)


def score_run(run: ScoredRun, predictions: Predictions) -> ScoredRun:
    """Return `run` with the score of its out-of-fold `predictions`, in the fallback metric if its own is undefined."""
    if score := scoring.estimate_metric(predictions, run.metric):
        return run.replace(score=score)
    metric = predictions.problem_type.fallback_metric
    return run.replace(metric=metric, score=scoring.estimate_metric(predictions, metric))


@dataclass(frozen=True)
class RunPredictions:
    """A run's out-of-fold predictions, with what is needed to align them with those of another study."""

    predictions: Predictions
    file_row_indices: Array  # The index of each predicted row before `--where`.
    file_layout: tuple[str | None, int]  # The sheet and its row count.
    classes: list[str]

    @classmethod
    def create(cls, problem: Problem, predictions: Predictions) -> RunPredictions:
        """Return `predictions` of `problem` with their positions in the file."""
        table, row_indices = problem.table, predictions.row_indices
        if row_filter := table.raw_table.row_filter:
            row_indices = row_filter.kept_indices[row_indices]
        layout = problem.study.sheet, table.row_count + table.filtered_count
        return cls(predictions, row_indices, layout, problem.classes)


def compare_runs(first: RunPredictions, second: RunPredictions, comparison: RunComparison) -> RunComparison:
    """Return `comparison` with the improvement of `first` over `second` on their shared rows, or with a reason."""
    if first.file_layout != second.file_layout:
        return comparison.replace(reason="they read different rows from the file")
    if first.classes != second.classes:
        return comparison.replace(reason="their targets have different classes, or different tasks")
    if first.predictions.positive_index != second.predictions.positive_index:
        return comparison.replace(reason="their positive classes differ")
    _, first_indices, second_indices = np.intersect1d(
        first.file_row_indices, second.file_row_indices, assume_unique=True, return_indices=True
    )
    if (shared_count := len(first_indices)) < _MIN_SHARED_ROW_COUNT:
        return comparison.replace(reason=f"they scored fewer than {_MIN_SHARED_ROW_COUNT} rows in common")
    first_shared = first.predictions.select_rows(first_indices)
    second_shared = second.predictions.select_rows(second_indices)
    if not np.array_equal(first_shared.y, second_shared.y):
        return comparison.replace(reason="their targets have different values")
    # The coarser grouping gives the wider interval, which is valid for both runs.
    groups = min(first_shared, second_shared, key=lambda predictions: predictions.group_count).groups
    difference = scoring.compare_paired(
        replace(first_shared, groups=groups),
        replace(
            second_shared, groups=groups, row_indices=first_shared.row_indices, table_times=first_shared.table_times
        ),
        comparison.metric,
    )
    return comparison.replace(
        difference=difference,
        shared_row_count=shared_count,
        unshared_row_count=len(first.file_row_indices) + len(second.file_row_indices) - 2 * shared_count,
        reason="" if difference else f"{METRICS[comparison.metric].title} is undefined for one of them",
    )
