"""The rows and columns that relations are computed from. No holdout row is among them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from engine.checks.univariate_score import MAX_SAMPLED_CELLS
from engine.problem.problem import Problem
from engine.relations.association import Association, Outcome
from engine.relations.binning import Binning, bin_categories, bin_numbers, bin_words
from engine.schema.exceptions import make_unknown_name_error
from engine.tables.array_types import Array
from engine.tables.column import Column
from engine.tables.table import Table

_MAX_ROWS = 50_000
_MIN_ROWS = 1000


@dataclass(frozen=True)
class RelationSample:
    """The rows of `table` at `row_indices`, drawn from `population_count` rows. The other fields cover only those."""

    table: Table
    row_indices: Array
    population_count: int
    columns: list[Column]
    target: Column | None
    groups: Array

    @classmethod
    def create(cls, table: Table, problem: Problem | None, seed: int) -> RelationSample:
        """Sample the development rows of `problem`, or without one all rows, in the features and the time column."""
        columns = [*table.get_feature_columns(), *table.get_columns_by_role("time")]
        population = problem.development_indices if problem else np.arange(table.row_count)
        max_count = int(np.clip(MAX_SAMPLED_CELLS // len(columns), _MIN_ROWS, _MAX_ROWS))
        row_indices = population
        if len(population) > max_count:
            row_indices = np.sort(np.random.default_rng(seed).choice(population, max_count, replace=False))
        return cls(
            table,
            row_indices,
            len(population),
            [column.select_rows(row_indices) for column in columns],
            problem.target.select_rows(row_indices) if problem else None,
            pd.factorize(problem.groups[row_indices])[0] if problem else np.arange(len(row_indices)),
        )

    @cached_property
    def outcome(self) -> Outcome:
        """The target as the variable to explain."""
        assert self.target
        create_outcome = Outcome.from_numbers if self.target.is_numeric else Outcome.from_classes
        return create_outcome(self.target.values, self.groups)

    def get_column(self, name: str) -> Column:
        """Return the sampled rows of any column of the table, or raise `UsageError`."""
        if name not in self.table.columns:
            raise make_unknown_name_error("column", name, self.table.columns)
        if self.target and name == self.target.name:
            return self.target
        return self.table.columns[name].select_rows(self.row_indices)

    def bin_column(self, column: Column, max_category_count: int | None = None) -> Binning:
        """Return the bins of the sampled `column`. A text column needs a target."""
        if column.is_numeric:
            return bin_numbers(column, int(self.groups.max()) + 1)
        if column.column_type == "text":
            return bin_words(column, self.outcome)
        return bin_categories(column, max_category_count)

    def compute_association(self, binning: Binning) -> Association:
        """Return the association of the target with `binning`, on rows that had no part in choosing the bins."""
        if binning.test_mask is None:
            return self.outcome.compute_association(binning.bin_indices)
        return self.outcome.select_rows(binning.test_mask).compute_association(binning.bin_indices[binning.test_mask])
