"""Quantizes features ahead of a class-weighted histogram boosting fit.

With weights, scikit-learn sorts a column once per bin edge, which can take ten times as long as the boosting itself.
It skips that for a column with no more distinct values than bins, and splits at the midpoints between them.
"""

import numpy as np

from engine.tables.array_types import Array


def quantize_columns(matrix: Array, y: Array, level_count: int) -> Array:
    """Return `matrix` with each value replaced by the nearest of `level_count` quantiles of its column.

    The quantiles weight all classes of `y` equally. A value and its replacement lie on the same side of every midpoint
    between quantiles, so the fitted model predicts from unquantized values.
    """
    quantized = np.array(matrix, float)
    weights, fractions = 1 / np.bincount(y)[y], (np.arange(level_count) + 0.5) / level_count
    for column in quantized.T:
        if len(np.unique(column)) > level_count:
            levels = np.unique(np.quantile(column, fractions, method="inverted_cdf", weights=weights))
            column[:] = levels[np.searchsorted((levels[:-1] + levels[1:]) / 2, column)]
    return quantized
