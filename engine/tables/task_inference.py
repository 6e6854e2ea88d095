"""Decides whether a target column holds classes or a quantity."""

import numpy as np

from engine.schema.problem_types import ProblemTypeName
from engine.tables.column import Column

MAX_CLASSES = 200


def infer_task(target: Column) -> ProblemTypeName:
    """Return the problem type of `target` when `--task` is not given."""
    if not target.is_numeric:
        return "classification"
    return "regression" if has_too_many_classes(target) or _is_continuous(target) else "classification"


def has_too_many_classes(target: Column) -> bool:
    """Return whether the distinct values of `target` exceed `MAX_CLASSES`, or have under two rows each."""
    return bool(target.unique_count > min(MAX_CLASSES, max(10, np.count_nonzero(~target.missing_mask) / 2)))


def _is_continuous(column: Column) -> bool:
    if column.unique_count <= 10:
        return False
    present_values = column.values[~column.missing_mask]
    if (present_values != np.floor(present_values)).any():
        return True
    if column.unique_count <= 20:
        return False
    # Integer class codes are consecutive and all frequent, whereas amounts and ages have sparse tails.
    value_counts = np.unique(present_values, return_counts=True)[1]
    return bool(value_counts.min() < 5 or np.ptp(present_values) >= column.unique_count)
