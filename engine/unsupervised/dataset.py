"""A table prepared for unsupervised learning: the selected features, their scaler and the scaled points."""

import re
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from engine.problem.problem import Problem
from engine.runtime.tasks import SharedValue
from engine.schema import formatting
from engine.schema.exceptions import UsageError
from engine.schema.findings import Finding
from engine.schema.study import Study
from engine.tables.array_types import MAX_FEATURE_MAGNITUDE, Array
from engine.tables.column import Column
from engine.tables.row_export import RowExport
from engine.tables.table import Table
from engine.unsupervised.scaling import MAX_CATEGORIES, FeatureScaler, NumericScaler, fit_feature_scaler

_MIN_ROW_COUNT = 3
_REFERENCE_DIMENSION_COUNT = 20  # Above this, row limits are reduced to bound the run time.
_MAX_CYCLE_LENGTH = 60  # Cyclic counters such as hour, minute or week number are valid features.
_MONETARY_NAME_PATTERN = re.compile(
    r"(?i)spen[dt]|amount|revenue|sales|charges|cost|income|profit|paid|turnover|monetary"
)
_NON_ADDITIVE_NAME_PATTERN = re.compile(
    r"(?i)days|duration|time|since|year|tenure|rate|ratio|share|score|code|zip|mean|average"
)
_SCALING_DESCRIPTIONS = {
    "auto": "Numeric features are standardized",
    "standard": "Numeric features are standardized",
    "minmax": "Numeric features are min-max scaled",
    "robust": "Numeric features are scaled by their IQR",
    "none": "Numeric features are not scaled, so the largest dominate",
}


@dataclass(frozen=True)
class UnsupervisedDataset:
    """Input of the unsupervised steps. `problem` is set if the study has a usable target, which is never a feature."""

    table: Table
    study: Study
    columns: dict[str, Column]
    scaler: FeatureScaler
    problem: Problem | None

    @property
    def row_count(self) -> int:
        return self.table.row_count

    @cached_property
    def points(self) -> SharedValue[Array]:
        """The scaled feature matrix, with shape (rows, dimensions)."""
        return SharedValue(self.scaler.transform_columns(self.columns))

    @cached_property
    def additive_columns(self) -> list[Column]:
        """Non-negative columns with a meaningful sum: those with a monetary name, or with large, skewed values.

        Columns matched by name come first; each group is sorted by descending sum.
        """
        candidates = []
        for column_scaler in self.scaler.column_scalers:
            column = self.columns[column_scaler.column]
            if isinstance(column_scaler, NumericScaler) and column.column_type == "number" and column.unique_count > 10:
                has_monetary_name = bool(_MONETARY_NAME_PATTERN.search(column.name)) and not re.search(
                    r"(?i)days|rate|ratio|share", column.name
                )
                has_monetary_distribution = (
                    column_scaler.asinh_scale > 0
                    and column_scaler.fill_value >= 100
                    and not _NON_ADDITIVE_NAME_PATTERN.search(column.name)
                )
                if (
                    (has_monetary_name or has_monetary_distribution)
                    and np.nanmin(column.values) >= 0
                    and np.nanmax(column.values) < MAX_FEATURE_MAGNITUDE
                ):
                    candidates.append((not has_monetary_name, -np.nansum(column.values), column.name))
        return [self.columns[name] for *_, name in sorted(candidates)]

    def sample_indices(self, max_rows: int) -> Array:
        """Return at most `max_rows` sorted row indices. A smaller sample is a subset of every larger one."""
        return np.arange(self.row_count) if self.row_count <= max_rows else np.sort(self._shuffled_indices[:max_rows])

    def sample_pairwise_indices(self, max_rows: int) -> Array:
        """Return `sample_indices` for a method that needs all pairwise distances: fewer in many dimensions."""
        dimension_ratio = min(_REFERENCE_DIMENSION_COUNT / self.points.value.shape[1], 1)
        return self.sample_indices(max(1000, int(round(max_rows * np.sqrt(dimension_ratio), -3))))

    def create_subsample(self, max_rows: int) -> UnsupervisedDataset:
        """Return a dataset of at most `max_rows` rows that shares this scaler and has no `problem`."""
        row_indices, raw_table = self.sample_indices(max_rows), self.table.raw_table
        cells = {name: column.take(row_indices) for name, column in raw_table.cells.items()}
        columns = {name: take_rows(column, row_indices) for name, column in self.table.columns.items()}
        table = replace(
            self.table,
            raw_table=replace(
                raw_table, cells=cells, line_numbers=raw_table.line_numbers[row_indices], column_cache={}, parent=None
            ),
            columns=columns,
        )
        return UnsupervisedDataset(table, self.study, {name: columns[name] for name in self.columns}, self.scaler, None)

    def count_distinct_rows(self, limit: int) -> int:
        """Return the number of distinct points, capped at `limit`."""
        for row_indices in (self.sample_indices(20 * limit), slice(None)):
            if (distinct_count := len(np.unique(self.points.value[row_indices], axis=0))) >= limit:
                break
        return min(distinct_count, limit)

    def validate_k(self, k: int) -> None:
        """Raise `UsageError` if `k` exceeds the number of distinct rows."""
        if (distinct_count := self.count_distinct_rows(k)) < k:
            distinct_count_text = formatting.format_count(distinct_count, "distinct row")
            raise UsageError(
                f"--k {k:,} exceeds the table's {distinct_count_text}. Choose a --k of {distinct_count:,} or less.",
                option="k",
            )

    def build_cluster_rows(
        self, labels: Array, row_selector: list[int], extra_columns: dict[str, Array] | None = None
    ) -> RowExport:
        """Return the rows with a `cluster` column, restricted to cluster `row_selector[0]` if a selector is given."""
        selected_indices = np.flatnonzero(labels == row_selector[0]) if row_selector else None
        return RowExport(self.table, {"cluster": labels} | (extra_columns or {}), selected_indices)

    def describe_preprocessing(self) -> Finding:
        """Return a finding that lists how columns were scaled, imputed, encoded or excluded."""
        numeric_scalers = [
            column_scaler for column_scaler in self.scaler.column_scalers if isinstance(column_scaler, NumericScaler)
        ]
        categorical_columns = [column for column in self.columns.values() if not column.is_numeric]
        transformed_names = [column_scaler.column for column_scaler in numeric_scalers if column_scaler.asinh_scale]
        excluded_columns = [column for column in self.table.get_feature_columns() if column.name not in self.columns]
        templates = {
            f"{_SCALING_DESCRIPTIONS[self.study.scale]}, after an asinh transform of {{}}.": transformed_names,
            f"{_SCALING_DESCRIPTIONS[self.study.scale]}.": []
            if transformed_names
            else [column_scaler.column for column_scaler in numeric_scalers],
            "Missing values in {} are imputed with the median.": [
                column_scaler.column
                for column_scaler in numeric_scalers
                if self.columns[column_scaler.column].missing_mask.any()
            ],
            "One-hot encoded: {}.": [column.name for column in categorical_columns],
            f"Only the {MAX_CATEGORIES} most frequent categories of {{}} are encoded.": [
                column.name for column in categorical_columns if column.unique_count > MAX_CATEGORIES
            ],
            "Excluded as text or high-cardinality: {}.": [
                column.name for column in excluded_columns if not column.is_numeric
            ],
            "Excluded as a serial number: {}.": [column.name for column in excluded_columns if column.is_numeric],
            "Excluded as IDs: {}.": [column.name for column in self.table.get_columns_by_role("id")],
        }
        text = " ".join(
            template.format(formatting.format_list(names, 3)) for template, names in templates.items() if names
        )
        return Finding("scaling", "info", text, transformed_names)

    @cached_property
    def _shuffled_indices(self) -> Array:
        return np.random.default_rng(self.study.seed).permutation(self.row_count)


def take_rows(column: Column, row_indices: Array) -> Column:
    """Return a copy of `column` restricted to `row_indices`."""
    return Column(column.name, column.column_format, column.values[row_indices], column.categories)


def _is_distance_feature(column: Column) -> bool:
    """Return false for text and for high-cardinality categories such as names, which only add noise to distances."""
    if column.is_numeric or column.unique_count <= MAX_CATEGORIES:
        return column.column_type != "text"
    category_counts = np.sort(np.bincount(column.values[~column.missing_mask]))
    return column.column_type != "text" and bool(category_counts[-MAX_CATEGORIES:].sum() >= category_counts.sum() / 2)


def _is_serial_number(column: Column) -> bool:
    """Return whether `column` is a row counter, possibly one that restarts with each batch."""
    if column.column_type != "number" or column.unique_count <= _MAX_CYCLE_LENGTH:
        return False
    return bool(np.mean(np.diff(column.values) == 1) >= 0.9)


def prepare_unsupervised_dataset(table: Table, study: Study, problem: Problem | None) -> UnsupervisedDataset:
    """Select the columns of `table` that are usable in distances and fit their scaler."""
    columns = {column.name: column for column in table.get_feature_columns() if _is_distance_feature(column)}
    informative_columns = {
        name: column for name, column in columns.items() if name in study.kept_columns or not _is_serial_number(column)
    }
    columns = informative_columns or columns
    if not columns:
        raise UsageError(
            "The Explore steps need a numeric, date or categorical column, but this table has only free text."
        )
    if table.row_count < _MIN_ROW_COUNT:
        row_count_text = formatting.format_count(table.row_count, "row")
        raise UsageError(f"The Explore steps need at least {_MIN_ROW_COUNT} rows, but this table has {row_count_text}.")
    return UnsupervisedDataset(table, study, columns, fit_feature_scaler(list(columns.values()), study.scale), problem)
