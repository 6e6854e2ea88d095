"""Read a table as a user-item interaction matrix."""

from dataclasses import dataclass

import numpy as np

from engine.schema import formatting
from engine.schema.exceptions import UsageError
from engine.tables.array_types import MAX_FEATURE_MAGNITUDE, Array
from engine.tables.column import Column
from engine.tables.table import Table

_MIN_ITEM_COUNT = 3
_MIN_ITEMS_PER_NON_ITEM_COLUMN = 1.5
_MIN_USER_COUNT = 5
_MIN_ZERO_FRACTION = 0.2
_TRUE_VALUES = ("1", "yes", "y", "true", "t")
_EXPECTED_FORMAT = (
    "Expected a row for each user and a column for each item, holding a count that is 0 or blank for no "
    "interaction, as in sample:browsing."
)


@dataclass(frozen=True)
class Interactions:
    """A user-item count matrix, with the names of its item columns and of the columns that are not items."""

    items: list[str]
    counts: Array  # Shape (users, items).
    excluded_columns: list[str]


def read_interactions(table: Table) -> Interactions:
    """Extract the item columns of `table`. Raise `UsageError` if it is not a user-item matrix."""
    features = table.get_feature_columns()
    item_counts = {column.name: counts for column in features if (counts := _extract_item_counts(column)) is not None}
    excluded_columns = [column.name for column in features if column.name not in item_counts]
    if len(item_counts) < max(_MIN_ITEM_COUNT, _MIN_ITEMS_PER_NON_ITEM_COLUMN * len(excluded_columns)):
        detail = (
            f"Not item counts: {formatting.format_list(excluded_columns)}. "
            "Pivot an event log first, or --ignore other columns."
            if excluded_columns
            else f"There must be at least {_MIN_ITEM_COUNT} items."
        )
        raise UsageError(f"This table is not a user-item matrix. {_EXPECTED_FORMAT} {detail}")
    if table.row_count < _MIN_USER_COUNT:
        raise UsageError(
            f"Recommendations need at least {_MIN_USER_COUNT} users, but this table has {table.row_count}. Add rows."
        )
    return Interactions(list(item_counts), np.column_stack(list(item_counts.values())), excluded_columns)


def _extract_item_counts(column: Column) -> Array | None:
    """Return the interaction count of each user, or None if `column` is a user attribute such as age or region."""
    if column.column_type == "boolean":
        is_true = [category.casefold() in _TRUE_VALUES for category in column.categories]
        return np.asarray(np.array([*is_true, False], np.float32)[column.values]) if any(is_true) else None
    if column.column_type != "number":
        return None
    counts = np.nan_to_num(column.values).clip(max=MAX_FEATURE_MAGNITUDE)
    # A few blanks without zeros indicate missing measurements rather than absent interactions.
    is_integer_with_zeros = (column.values == 0).any() and (counts % 1 == 0).all()
    is_item = counts.min() >= 0 and (is_integer_with_zeros or np.mean(counts == 0) >= _MIN_ZERO_FRACTION)
    return counts.astype(np.float32) if is_item else None
