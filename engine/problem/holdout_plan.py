"""Selects the holdout, and infers the group column, from the file's columns as they are parsed by default.

`--ignore`, `--kind` and `--derive` change neither, so they do not move rows into or out of the holdout.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from engine.problem import splitters
from engine.problem.duplicates import Duplicates, find_duplicates
from engine.problem.entities import find_entity_column
from engine.problem.groups import merge_groups
from engine.problem.hash_split import combine_hashes, hash_values, split_by_hash
from engine.schema.study import Study
from engine.tables.array_types import Array
from engine.tables.column import Column
from engine.tables.id_detection import is_order_independent_id
from engine.tables.table import Table

_MIN_NEW_ENTITY_FRACTION = 0.25
_LATEST_FRACTION = 0.2


@dataclass(frozen=True)
class HoldoutPlan:
    """The inputs of a holdout split. A row's key is its value of `key_column`, or else of all `value_columns`."""

    value_columns: list[Column]
    key_column: Column | None
    group_column: Column | None
    duplicates: Duplicates
    row_indices: Array  # The rows to split.
    strata: Array
    times: Array | None
    fraction: float
    seed: int

    @property
    def uses_value_columns(self) -> bool:
        """Whether any row lacks a value of `key_column`."""
        return self.key_column is None or bool(self.key_column.missing_mask.any())

    @cached_property
    def keys(self) -> Array:
        """The hash of each table row's key."""
        key_hashes = hash_column(self.key_column) if self.key_column else np.zeros(len(self.strata), np.uint64)
        if not self.uses_value_columns:
            return key_hashes
        return np.where(key_hashes == 0, combine_hashes(map(hash_column, self.value_columns)), key_hashes)

    def get_columns(self) -> list[Column]:
        """Return the columns that a split by hash reads, or [] if the plan makes no such split."""
        if not self.fraction or self.times is not None:
            return []
        columns = [*(self.value_columns if self.uses_value_columns else ()), self.key_column, *self.duplicates.columns]
        return list({column.name: column for column in columns if column}.values())

    def split_rows(self, duplicates: Duplicates, groups: Array) -> tuple[Array, Array]:
        """Return the (development, holdout) indices for a study whose features have `duplicates` and `groups`."""
        if duplicates is self.duplicates and self.times is None:
            return self.default_split
        return self._compute_split(duplicates.ids, groups)

    @cached_property
    def default_split(self) -> tuple[Array, Array]:
        """The (development, holdout) indices for the default features."""
        return self._compute_split(self.duplicates.ids, self._key_groups)

    @cached_property
    def _key_groups(self) -> Array:
        return merge_groups(self.duplicates.ids, self.group_column) if self.group_column else self.duplicates.ids

    def _compute_split(self, duplicate_ids: Array, groups: Array) -> tuple[Array, Array]:
        if not self.fraction or not len(self.row_indices):
            return self.row_indices, self.row_indices[:0]
        if self.times is not None:
            return splitters.split_by_time(self.row_indices, self.times, groups, self.fraction)
        return split_by_hash(
            self.row_indices, self.strata, self.keys, self._key_groups, duplicate_ids, self.fraction, self.seed
        )


def hash_column(column: Column) -> Array:
    """Return the hash of each value of `column`, or 0 for a missing one."""
    if column.is_numeric:
        return hash_values(pd.Series(column.values))
    codes, categories = column.values, np.array([*column.categories, None], object)
    if len(codes) < len(categories):
        return hash_values(pd.Series(categories[codes], dtype=object))
    hashes: Array = hash_values(pd.Series(categories, dtype=object))[codes]
    return hashes


def get_default_features(table: Table, study: Study) -> list[Column]:
    """Return the columns that would be features without `--ignore`, `--keep`, `--kind` and `--derive`."""
    reserved_names = (study.id_column, study.group_column, study.time_column)
    return [
        table.get_default_column(name)
        for name in _list_input_names(table, study)
        if name not in reserved_names and table.get_default_role(name) == "feature"
    ]


def _list_input_names(table: Table, study: Study) -> list[str]:
    """Return the columns of the file, except for the target or the sources of a derived one."""
    target_names = table.list_file_names([study.target])
    return [name for name in table.raw_table.file_table.cells if name not in target_names]


def find_feature_duplicates(
    table: Table, get_column: Callable[[str], Column], strata: Array, study: Study
) -> Duplicates:
    """Return the duplicates in the features of `table`, whose values `get_column` gives by name.

    A derived feature depends on its sources, which would make chance matches look like duplicates. It is replaced by
    them, and only if the other features reveal no duplicates.
    """
    feature_names = [column.name for column in table.get_columns_by_role("feature")]
    file_names = [name for name in feature_names if name not in table.raw_table.derived_columns]
    duplicates = find_study_duplicates([*map(get_column, file_names)], strata, study)
    if not duplicates.columns and (source_names := table.list_file_names(feature_names)) != file_names:
        return find_study_duplicates([*map(get_column, source_names)], strata, study)
    return duplicates


def find_study_duplicates(columns: list[Column], strata: Array, study: Study) -> Duplicates:
    """Return the result of `find_duplicates`, or no duplicates if `study` does not keep them together."""
    is_disabled = study.has_external_predictions or study.duplicate_handling == "split"
    return find_duplicates([] if is_disabled else columns, strata)


def build_holdout_plan(
    table: Table, study: Study, row_indices: Array, strata: Array, times: Array | None, fraction: float
) -> HoldoutPlan:
    """Return the plan that holds out `fraction` of `row_indices`."""
    # pandas renumbers its unnamed index, so that column does not identify a row across versions of a file.
    names = [name for name in _list_input_names(table, study) if name != table.raw_table.index_column]
    columns = [table.get_default_column(name) for name in names]
    key_name = study.group_column or study.id_column
    key_column = (
        table.get_default_column(key_name) if key_name else next(filter(is_order_independent_id, columns), None)
    )

    return HoldoutPlan(
        value_columns=columns or table.get_feature_columns(),
        key_column=key_column,
        group_column=key_column if study.group_column else None,
        duplicates=find_study_duplicates(get_default_features(table, study), strata, study),
        row_indices=row_indices,
        strata=strata,
        times=times,
        fraction=fraction,
        seed=study.seed,
    )


def infer_group_column(table: Table, study: Study, target: Column, plan: HoldoutPlan) -> Column | None:
    """Return the column of `table` that identifies entities with several rows, or None.

    A candidate is judged on labels that are outside the holdout both with and without it as the group.
    """
    row_indices, duplicate_ids = plan.row_indices, plan.duplicates.ids
    development_mask = np.zeros(table.row_count, bool)
    development_mask[plan.default_split[0]] = True

    def select_labels(column: Column, sample_indices: Array) -> Array:
        if plan.times is None:
            sample_column = replace(column, values=column.values[sample_indices])
            sample_plan = replace(
                plan,
                key_column=sample_column,
                group_column=sample_column,
                duplicates=Duplicates(pd.factorize(duplicate_ids[sample_indices])[0]),
                row_indices=np.arange(len(sample_indices)),
                strata=plan.strata[sample_indices],
            )
            sample_indices = sample_indices[sample_plan.default_split[0]]
        selected_indices: Array = sample_indices[development_mask[sample_indices]]
        return selected_indices

    derived_columns = table.raw_table.derived_columns
    feature_names = [column.name for column in table.get_feature_columns() if column.name not in derived_columns]
    columns = [
        table.get_default_column(name)
        for name in _list_input_names(table, study)
        if name != study.time_column and feature_names != [name]
    ]
    features = get_default_features(table, study)
    column = find_entity_column(columns, features, target, row_indices, duplicate_ids, select_labels)
    # A kept column remains a candidate, so that an alias or an attribute of its entities does not replace it.
    if column is None or column.name in study.kept_columns:
        return None
    if plan.times is not None:
        # In panel data the same entities recur in every period, so grouping would leave no rows to score.
        groups = merge_groups(duplicate_ids, column)
        earlier_indices, new_indices = splitters.split_by_time(row_indices, plan.times, groups, _LATEST_FRACTION)
        if len(new_indices) < _MIN_NEW_ENTITY_FRACTION * (len(row_indices) - len(earlier_indices)):
            return None
    return column
