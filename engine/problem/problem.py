"""A supervised problem built from a table and a study: its target, holdout and cross-validation folds."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import SupportsIndex

import numpy as np

from engine.models.dataset_stats import DatasetStats
from engine.problem import splitters
from engine.problem.classification import CLASSIFICATION
from engine.problem.duplicates import Duplicates
from engine.problem.groups import count_groups
from engine.problem.holdout_plan import HoldoutPlan
from engine.problem.problem_type import ProblemType
from engine.problem.regression import REGRESSION
from engine.problem.splitters import Fold
from engine.runtime.tasks import SharedValue
from engine.schema import formatting
from engine.schema.exceptions import UsageError
from engine.schema.findings import Finding
from engine.schema.metrics import MetricName
from engine.schema.study import Study, StudySummary
from engine.tables.array_types import Array
from engine.tables.column import Column
from engine.tables.table import Table


@dataclass(frozen=True)
class Dataset:
    """The data that a worker needs to fit any fold. Arrays cover the whole table, unlabeled rows included."""

    columns: dict[str, Column]
    y: Array
    groups: Array
    output_count: int
    problem_type: ProblemType = CLASSIFICATION
    times: Array | None = None  # The values of the `--time` column.

    def get_strata(self, row_indices: Array) -> Array:
        """Return the stratum of each table row, from the labels at `row_indices` alone. Other rows get -1."""
        return _compute_strata(self.problem_type, self.y, row_indices)

    @property
    def labeled_mask(self) -> Array:
        """Which rows have a target value."""
        return self.problem_type.get_labeled_mask(self.y)


@dataclass(frozen=True)
class Problem:
    """A table with its target, row groups and development/holdout split."""

    table: Table
    study: Study
    target: Column
    positive_index: int
    duplicates: Duplicates
    groups: Array  # An ID per row, shared by duplicates and by rows with the same `--group` value.
    holdout_plan: HoldoutPlan
    development_indices: Array  # The labeled rows outside the holdout, which every step may use.
    holdout_indices: Array
    findings: list[Finding] = field(default_factory=list)
    problem_type: ProblemType = CLASSIFICATION
    unfiltered: Problem | None = None  # With `--where`, the problem of all rows. `holdout_plan` is that problem's.
    is_holdout_redrawn: bool = False  # The split of `unfiltered` left no kept row on one side.
    fold_limit: int | None = None  # If set, `folds` are only the last so many of the study's.

    @property
    def y(self) -> Array:
        """The class index of each table row (-1 if it is unlabeled), or its target value (NaN if unlabeled)."""
        return self.target.values

    @cached_property
    def strata(self) -> Array:
        """The stratum of each table row, which splits keep balanced. It is -1 outside the development rows."""
        return _compute_strata(self.problem_type, self.y, self.development_indices)

    @property
    def is_regression(self) -> bool:
        return self.problem_type == REGRESSION

    @property
    def output_count(self) -> int:
        """The number of columns of a response: one per class, or one for regression."""
        return len(self.classes) or 1

    @property
    def labeled_mask(self) -> Array:
        """Which table rows have a target value."""
        return self.problem_type.get_labeled_mask(self.y)

    @property
    def duplicate_ids(self) -> Array:
        """An ID per table row, shared by duplicate rows."""
        return self.duplicates.ids

    @property
    def times(self) -> Array | None:
        """The value of the `--time` column in each table row."""
        return None if self.study.time_column is None else get_time_values(self.table)

    @property
    def has_time_folds(self) -> bool:
        """Whether `folds` are time-ordered. They are not if the holdout leaves a single time."""
        if self.times is None:
            return False
        return not len(self.holdout_indices) or bool(np.ptp(self.times[self.development_indices]))

    @property
    def classes(self) -> list[str]:
        """The class labels, in class index order. Empty for regression."""
        return list(self.target.categories)

    @property
    def positive_label(self) -> str:
        """The label of the positive class."""
        return self.target.categories[self.positive_index]

    def format_class(self, class_index: SupportsIndex) -> str:
        """Return the label of class `class_index`, formatted for use in a sentence."""
        return formatting.format_class_label(self.target.categories[class_index], self.target.name)

    def format_class_rows(self, class_index: SupportsIndex, noun: str = "rows") -> str:
        """Return `noun` qualified with the label of class `class_index`, for use in a sentence."""
        return formatting.format_class_rows(self.target.categories[class_index], self.target.name, noun)

    @cached_property
    def metric(self) -> MetricName:
        """The study's metric. The default depends on the problem type and the development rows."""
        y = self.y[self.development_indices]
        return self.study.metric or self.problem_type.select_default_metric(y, self.output_count, self.positive_index)

    @cached_property
    def stats(self) -> DatasetStats:
        """The dataset statistics with all features."""
        return self.compute_stats([])

    def compute_stats(self, column_names: list[str]) -> DatasetStats:
        """Return the statistics of the features in `column_names`, or of all features if it is empty."""
        columns = [self.table.columns[name] for name in column_names] or self.table.get_feature_columns()
        has_text = any(column.column_type == "text" for column in columns)
        return DatasetStats(
            len(self.development_indices), len(columns), has_text, self.problem_type.name, self.output_count
        )

    @cached_property
    def dataset(self) -> SharedValue[Dataset]:
        """The features, target and groups, shared with the workers."""
        columns = {column.name: column for column in self.table.get_feature_columns()}
        return SharedValue(Dataset(columns, self.y, self.groups, self.output_count, self.problem_type, self.times))

    @cached_property
    def folds(self) -> list[SharedValue[Fold]]:
        """The cross-validation folds of the development rows: time-ordered with `--time`, else stratified."""
        row_indices, n_splits = self.development_indices, self.study.fold_count
        if inherited_folds := self.inherited_folds:
            folds = inherited_folds
        elif self.has_time_folds:
            folds = splitters.make_time_folds(row_indices, get_time_values(self.table), self.groups, n_splits)
            if not folds:
                raise UsageError(
                    f"Cannot make time-ordered folds from {self.study.time_column!r}: no later rows are independent "
                    "of the earlier ones. Choose another --time column, or omit --group.",
                    option="group",
                )
        elif (group_count := count_groups(self.groups[row_indices])) < n_splits:
            hint = f"Use --folds {group_count}, or add rows." if group_count > 1 else "Add rows."
            groups_text = formatting.format_count(group_count, "independent row or group", "independent rows or groups")
            raise UsageError(
                f"{n_splits} folds cannot be made from {groups_text}. {hint}",
                option="folds" if group_count > 1 else None,
            )
        else:
            folds = splitters.make_stratified_folds(row_indices, self.strata, self.groups, n_splits, self.study.seed)
        return [SharedValue(fold) for fold in folds[-(self.fold_limit or 0) :]]

    @cached_property
    def inherited_folds(self) -> list[Fold]:
        """The kept rows of each fold of `unfiltered`, or [] if there is no filter or those folds are unsuitable."""
        unfiltered, row_filter = self.unfiltered, self.table.raw_table.row_filter
        if not unfiltered or not row_filter or self.is_holdout_redrawn or self.study != unfiltered.study:
            return []
        kept_indices = row_filter.kept_indices
        if not np.array_equal(
            splitters.select_kept_rows(unfiltered.development_indices, kept_indices), self.development_indices
        ):
            return []
        try:
            folds = splitters.filter_folds([fold.value for fold in unfiltered.folds], kept_indices)
        except UsageError:
            return []
        # A stratified fold must train on and test every stratum that has enough rows for that.
        stratum_counts = np.bincount(self.strata[self.development_indices])
        required_strata = np.flatnonzero(stratum_counts >= (np.inf if self.has_time_folds else len(folds)))
        sides = (indices for fold in folds for indices in (fold.train_indices, fold.test_indices))
        are_suitable = all(len(side) and np.isin(required_strata, self.strata[side]).all() for side in sides)
        return folds if are_suitable else []

    def extend_summary(self, summary: StudySummary) -> StudySummary:
        """Return `summary` with the target, classes, metric and holdout size filled in."""
        return summary.replace(
            target=self.target.name,
            task=self.problem_type.name,
            positive=None if self.is_regression else self.positive_label,
            classes=self.classes,
            metric=self.metric,
            holdout_count=len(self.holdout_indices),
            group_column=self.study.group_column,
        )


def _compute_strata(problem_type: ProblemType, y: Array, row_indices: Array) -> Array:
    strata = np.full(len(y), -1, np.int32)
    strata[row_indices] = problem_type.get_strata(y[row_indices])
    return strata


def get_time_values(table: Table) -> Array:
    (column,) = table.get_columns_by_role("time")
    if not column.is_numeric or column.missing_mask.all():
        raise UsageError(
            f"{column.name!r} contains neither dates nor numbers. Choose another --time column.", option="time"
        )
    return column.values
