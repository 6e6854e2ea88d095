"""Detects columns whose values identify rows: named IDs, unique labels and counters."""

import re
from dataclasses import replace

import numpy as np

from engine.tables.array_types import Array
from engine.tables.column import Column

MIN_ID_UNIQUE_FRACTION = 0.95  # Unique values divided by the row count.

_MIN_NAMED_ID_UNIQUE_FRACTION = 0.4  # Applies if the column name indicates an ID.
_MIN_NAMED_ID_UNIQUE_COUNT = 20
_MIN_ID_ROW_COUNT = 10
_MIN_COUNTER_ROW_COUNT = 20
_MIN_EXPECTED_COLLISIONS = 10  # A quantity then has no repeated value with probability exp(-10).
_YEAR_NAME_PATTERN = re.compile(r"(?i)year|(^|[\W_])yr")
_POSSIBLE_ID_NAME_PATTERN = re.compile(
    r"(?i:(^|[\W_])(key|index|row|no|nr|number)$)|[a-z](No|Number)$|^Unnamed|^__index"
)
_ID_NAME_PATTERN = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid)$|^id[\W_]|(sample|serial|record|case|order|invoice|account)[\W_]?(no|nr|number)$)"
    r"|[a-z]I[dD]$"
)


def is_id_column(column: Column, *, is_unnamed_index: bool = False) -> bool:
    """Return whether the values of `column` identify rows. `is_unnamed_index` marks the index that pandas writes."""
    if is_labeled_id(column, is_unnamed_index=is_unnamed_index):
        return True
    return _may_be_counter(column) and (_is_collision_free(column) or _is_monotonic(column))


def is_id_of_distinct_rows(column: Column, distinct_mask: Array) -> bool:
    """Return whether `column` is an ID in the rows of `distinct_mask`."""
    if column.unique_count < _MIN_NAMED_ID_UNIQUE_FRACTION * np.count_nonzero(distinct_mask) or not is_discrete(column):
        return False
    return is_id_column(column if distinct_mask.all() else replace(column, values=column.values[distinct_mask]))


def is_order_independent_id(column: Column) -> bool:
    """Return whether `column` is an ID on evidence that sorting the rows does not change."""
    return is_labeled_id(column) or (_may_be_counter(column) and _is_collision_free(column))


def is_labeled_id(column: Column, *, is_unnamed_index: bool = False) -> bool:
    """Return whether `column` has nearly unique labels, or nearly unique integers and the name of an ID."""
    row_count = len(column.values)
    if row_count < _MIN_ID_ROW_COUNT and not is_unnamed_index:
        return False
    if column.unique_count < _MIN_NAMED_ID_UNIQUE_FRACTION * row_count or not is_discrete(column):
        return False
    if column.unique_count < MIN_ID_UNIQUE_FRACTION * row_count:
        return column.unique_count >= _MIN_NAMED_ID_UNIQUE_COUNT and bool(_ID_NAME_PATTERN.search(column.name))
    return (
        column.column_type == "category"
        or is_unnamed_index
        or bool(_ID_NAME_PATTERN.search(column.name) or _POSSIBLE_ID_NAME_PATTERN.search(column.name))
    )


def is_discrete(column: Column) -> bool:
    """Return whether `column` holds categories or integers."""
    if column.column_type != "number":
        return column.column_type == "category"
    return not any((values > np.floor(values)).any() for values in (column.values[:100], column.values))


def _may_be_counter(column: Column) -> bool:
    row_count = len(column.values)
    return (
        column.column_type == "number"
        and row_count >= _MIN_ID_ROW_COUNT
        and column.unique_count >= MIN_ID_UNIQUE_FRACTION * row_count
        and is_discrete(column)
        and not _YEAR_NAME_PATTERN.search(column.name)
    )


def _is_collision_free(column: Column) -> bool:
    """Return whether `column` repeats far fewer values than independent draws from its range would."""
    values = column.values[~column.missing_mask]
    expected_collisions = len(values) ** 2 / 4 / (values.max() / 2 - values.min() / 2 + 0.5)
    collision_count = len(values) - column.unique_count
    return bool(expected_collisions >= _MIN_EXPECTED_COLLISIONS * (1 + collision_count))


def _is_monotonic(column: Column) -> bool:
    """Return whether `column` strictly increases or decreases. A short column must count from 0 or 1."""
    values = column.values[~column.missing_mask]
    if len(values) < _MIN_COUNTER_ROW_COUNT:
        return values[0] in (0, 1) and bool((values == values[0] + np.arange(len(values))).all())
    return bool((values[1:] > values[:-1]).all() or (values[1:] < values[:-1]).all())
