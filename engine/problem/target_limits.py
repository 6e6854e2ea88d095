"""Detects a maximum or minimum of a numeric target at which values pile up."""

from dataclasses import dataclass

import numpy as np

from engine.tables.array_types import Array

_MIN_GROUPS, _MIN_ROW_FRACTION = 5, 0.01
_MIN_COUNT_RATIO, _NEIGHBOR_COUNT = 4, 5  # A limit has this many times the rows of each of the nearest other values.


@dataclass(frozen=True)
class TargetLimit:
    """The extreme `value` of a target, which `row_count` rows have."""

    value: float
    row_count: int


def find_target_limit(y: Array, groups: Array, *, is_upper: bool) -> TargetLimit | None:
    """Return the maximum (or minimum) of `y` if far more rows, of several `groups`, have it than the next values."""
    values, counts = (array[::-1] if is_upper else array for array in np.unique(y, return_counts=True))
    if len(values) <= _NEIGHBOR_COUNT:
        return None
    limit = float(values[0])
    limit_groups = groups[y == limit]
    if np.unique(limit_groups).size < _MIN_GROUPS:
        return None
    min_count = max(_MIN_ROW_FRACTION * len(y), _MIN_COUNT_RATIO * counts[1 : 1 + _NEIGHBOR_COUNT].max())
    return TargetLimit(limit, int(counts[0])) if counts[0] >= min_count else None
