"""Divides rows into subgroups by one column, and selects the default columns. Nothing here reads the target."""

from dataclasses import dataclass

import numpy as np

from engine.inspection.slice_conditions import round_threshold
from engine.problem.problem import Problem
from engine.schema.category_order import get_display_order
from engine.schema.exceptions import make_unknown_name_error
from engine.schema.steps.subgroups import GroupedColumn
from engine.tables.array_types import Array
from engine.tables.column import Column
from engine.tables.derived_roles import list_target_dependents

_BIN_COUNT = 5
_MAX_VALUES = 50  # Beyond this, the rarest values are pooled.
_MAX_DISCRETE_VALUES = 12  # A numeric column with at most this many values is not binned.
_MAX_INTEGER_CODES = 31
_MIN_ROWS_PER_CODE = 5
_MAX_DEFAULT_COLUMNS = 8
_MAX_DEFAULT_SUBGROUPS = 60


@dataclass(frozen=True)
class Partition:
    """The subgroups of one column. `codes` has each row's index in `labels`, and every label has a row."""

    column: GroupedColumn
    labels: list[str]
    codes: Array


def build_partitions(problem: Problem, names: list[str], row_indices: Array) -> list[Partition]:
    """Divide the rows at `row_indices` by each of the columns `names`, or else by each default column."""
    table = problem.table
    for name in names:
        if name not in table.columns:
            raise make_unknown_name_error("column", name, table.columns)
    partitions: list[Partition] = []
    for name in dict.fromkeys(names or _rank_default_columns(problem)[:_MAX_DEFAULT_COLUMNS]):
        if not names and sum(len(partition.labels) for partition in partitions) >= _MAX_DEFAULT_SUBGROUPS:
            break
        is_identifier = table.roles[name] in ("id", "group")
        partitions.append(partition_rows(table.columns[name], row_indices, is_identifier=is_identifier))
    return partitions


def _rank_default_columns(problem: Problem) -> list[str]:
    """Return the usable columns: ignored ones, then those with few values, fewest first, then continuous ones."""
    table, study = problem.table, problem.study
    # Every model has gaps between ranges of the target, and so between those of a column that reveals it.
    target_names = list_target_dependents(table.raw_table, study.target)
    columns = [
        column
        for name, column in table.columns.items()
        if table.roles[name] != "id"
        and name not in (*target_names, study.score_column, study.prediction_column)
        and column.column_type != "text"
        and column.unique_count + column.missing_mask.any() > 1
        and (column.unique_count <= _MAX_INTEGER_CODES or table.roles[name] != "group")
    ]
    columns.sort(
        key=lambda column: (
            column.name not in study.ignored_columns,
            column.unique_count > _MAX_VALUES and not column.is_numeric,
            min(column.unique_count, _MAX_INTEGER_CODES + 1),
        )
    )
    return [column.name for column in columns]


def partition_rows(column: Column, row_indices: Array, *, is_identifier: bool = False) -> Partition:
    """Divide the rows at `row_indices` by the values or ranges of `column`. An identifier is never binned."""
    present_mask = ~column.missing_mask[row_indices]
    values = column.values[row_indices][present_mask]
    if column.column_type == "date":
        values = np.floor(values)
    distinct_values, value_codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    pooled_count = 0
    if is_binned := column.is_numeric and not is_identifier and not _is_discrete(column, distinct_values, len(values)):
        edges = _compute_bin_edges(column, values)
        value_codes, limits = np.searchsorted(edges, values), [_format_value(column, edge) for edge in edges]
        inner_labels = (f"({limits[index - 1]}, {limits[index]}]" for index in range(1, len(limits)))
        labels = [f"≤ {limits[0]}", *inner_labels, f"> {limits[-1]}"]
    else:
        pooled_count = len(counts) - _MAX_VALUES + 1 if len(counts) > _MAX_VALUES else 0
        kept_indices = np.sort(np.argsort(-counts, kind="stable")[: len(counts) - pooled_count])
        labels = [_format_value(column, value) for value in distinct_values[kept_indices]]
        order = get_display_order(labels)
        kept_indices, labels = kept_indices[order], [labels[index] for index in order]
        new_codes = np.full(len(counts), len(labels))
        new_codes[kept_indices] = np.arange(len(labels))
        value_codes, labels = new_codes[value_codes], [*labels, f"({pooled_count:,} other values)"]
    codes = np.full(len(row_indices), len(labels))
    codes[present_mask] = value_codes
    labels.append("(missing)")
    used_mask = np.bincount(codes) > 0
    return Partition(
        GroupedColumn(column.name, "bins" if is_binned else "values", pooled_count),
        [labels[code] for code in np.flatnonzero(used_mask)],
        (np.cumsum(used_mask) - 1).astype(np.int8)[codes],
    )


def _is_discrete(column: Column, distinct_values: Array, row_count: int) -> bool:
    """Return whether a numeric column has few values, or has integer codes that each occur in several rows."""
    max_code_count = min(_MAX_INTEGER_CODES, row_count / _MIN_ROWS_PER_CODE)
    are_integers = column.column_type == "number" and np.array_equal(distinct_values, np.floor(distinct_values))
    return len(distinct_values) <= max(_MAX_DISCRETE_VALUES, max_code_count if are_integers else 0)


def _compute_bin_edges(column: Column, values: Array) -> list[float]:
    """Return the ascending, inclusive upper limits of all bins but the last: quantiles, rounded for display."""
    finite_values = values[np.isfinite(values)]
    quantiles = np.quantile(finite_values, np.arange(1, _BIN_COUNT) / _BIN_COUNT, method="lower")
    # An edge at the maximum would leave the last bin empty.
    edges: list[float] = np.minimum(quantiles, finite_values[finite_values < finite_values.max()].max()).tolist()
    if column.column_type != "date":
        edges = [round_threshold(edge, edges[-1] - edges[0]) for edge in edges]
    return sorted(set(edges))


def _format_value(column: Column, value: float) -> str:
    """Format `value` at full precision, so that a label identifies its rows exactly."""
    return str(float(value)).removesuffix(".0") if column.column_type == "number" else column.format_value(value)
