"""The adjusted Rand index, without scikit-learn's input validation, which dominates the time of a call."""

import numpy as np

from engine.tables.array_types import Array


def compute_adjusted_rand_index(first_labels: Array, second_labels: Array) -> float:
    """Return scikit-learn's `adjusted_rand_score` of two non-empty arrays of integer labels."""
    shifted_labels = second_labels.astype(np.int64) - second_labels.min()
    joint_labels = first_labels.astype(np.int64) * (shifted_labels.max() + 1) + shifted_labels
    first_pairs, second_pairs, joint_pairs = map(_count_equal_pairs, (first_labels, second_labels, joint_labels))
    if first_pairs == second_pairs == joint_pairs:
        return 1.0
    all_pairs, chance_term = len(first_labels) * (len(first_labels) - 1), 2 * first_pairs * second_pairs
    return (2 * joint_pairs * all_pairs - chance_term) / ((first_pairs + second_pairs) * all_pairs - chance_term)


def _count_equal_pairs(labels: Array) -> int:
    """Return the number of ordered pairs of different rows that have the same label."""
    counts = np.unique_counts(labels).counts
    return int(counts @ (counts - 1))
