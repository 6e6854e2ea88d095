"""Defines which values are too rare to learn from, and so are never stored in a model."""

import math

import numpy as np

from engine.tables.array_types import Array

MIN_VALUE_COUNT = 5


def compute_min_count(row_count: int) -> int:
    """Return how many of `row_count` rows must share a value: 5, or a tenth of a tiny table, but at least 2."""
    return max(2, min(MIN_VALUE_COUNT, math.ceil(row_count / 10)))


def build_one_hot_lookup(category_counts: Array, average_unseen: bool) -> Array:
    """Return a row of indicators for each of `category_counts`, and a last row for any other category.

    The last row is the mean over the training rows if `average_unseen` is true, and zeros otherwise. Two categories
    need only one indicator, and none give a constant one.
    """
    lookup = np.eye(len(category_counts) + 1, len(category_counts))
    if average_unseen:
        lookup[-1] = category_counts / category_counts.sum()
    return lookup[:, int(len(category_counts) == 2) :] if len(category_counts) else np.zeros((1, 1))
