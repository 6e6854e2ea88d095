"""Removes the unit and the offset of numeric features, so that neither changes a fit.

scikit-learn's trees compute in float32 and ignore differences under 1e-7. A mean and a standard deviation would not do
as origin and unit: one extreme value would make all the others equal at that precision.
"""

import numpy as np

from engine.preprocessing.rare_values import compute_min_count
from engine.tables.array_types import MAX_FEATURE_MAGNITUDE, Array

_MIN_RELATIVE_UNIT = 1e-20  # Keeps a column that spans hundreds of orders of magnitude within the float32 range.


def fit_normalization(matrix: Array) -> tuple[Array, Array, Array]:
    """Return the (median, origin, unit) of each column of `matrix`, ignoring NaN.

    The origin is near the middle distinct value, and the unit is half the median difference between consecutive ones.
    A column that is constant or nearly empty gets an infinite unit, which normalizes every value to 0.
    """
    medians, origins, units = np.zeros(matrix.shape[1]), np.zeros(matrix.shape[1]), np.full(matrix.shape[1], np.inf)
    min_count = max(compute_min_count(len(matrix)), 2)
    # Sorted values are indexed directly, because the overhead of `np.quantile` and `np.median` dominates a wide fit.
    for index, column in enumerate(matrix.T):
        values = np.sort(column[~np.isnan(column)])
        if len(values) < min_count or values[0] == values[-1]:
            continue
        change_mask = values[1:] != values[:-1]
        distinct_mask = np.append(True, change_mask)
        distinct_values = values[distinct_mask]
        half_differences = np.diff(distinct_values / 2)
        half_differences.sort()
        median_difference, large_difference = (
            half_differences[int(quantile * (len(half_differences) - 1))] for quantile in (0.5, 0.9)
        )
        units[index] = max(median_difference, large_difference * _MIN_RELATIVE_UNIT, np.finfo(float).tiny)
        origins[index] = distinct_values[(len(distinct_values) - 1) // 2] + units[index]
        medians[index] = values[(len(values) - 1) // 2] / 2 + values[len(values) // 2] / 2
    return medians, origins, units


def normalize_values(values: Array, origins: Array, units: Array, round_to_float32: bool) -> Array:
    """Return `values` in `units` from `origins`.

    `round_to_float32` discards the rounding error of a unit conversion, which would otherwise decide ties.
    """
    with np.errstate(over="ignore"):
        normalized: Array = values - origins
        normalized /= units
    normalized.clip(-MAX_FEATURE_MAGNITUDE, MAX_FEATURE_MAGNITUDE, out=normalized)
    if round_to_float32:
        normalized[:] = normalized.astype(np.float32)
    return normalized
