"""The sets of rows within which AUC and average precision rank scores. Exported scripts include this code."""

import numpy as np

from engine.tables.array_types import Array


def find_uneven_folds(y: Array, fold_indices: Array) -> list[Array]:
    """Return each fold's row mask if class fractions differ between folds more than stratified folds do, else []."""
    masks = [fold_indices == index for index in np.flatnonzero(np.bincount(fold_indices))]
    class_counts = np.bincount(y)
    for mask in masks:
        expected_counts = class_counts * mask.mean()
        deviations = np.abs(np.bincount(y[mask], minlength=len(class_counts)) - expected_counts)
        # Rounding accounts for 2 rows. A quarter of a standard error biases a pooled score negligibly.
        if (deviations > np.maximum(2, np.sqrt(expected_counts) / 4)).any():
            return masks
    return []


def build_ranking_strata(positive_mask: Array, uneven_folds: list[Array]) -> list[tuple[Array, float]]:
    """Return the row mask and Mantel-Haenszel weight of each stratum that has positive and negative rows.

    Each fold's model learns its own base rate, so `uneven_folds` are ranked separately. If none of them has both
    positive and negative rows, all rows are ranked together.
    """
    for masks in (uneven_folds, [np.ones(len(positive_mask), bool)]):
        weights = [float(positive_mask[mask].var() * mask.sum()) for mask in masks]
        if any(weights):
            return [(mask, weight) for mask, weight in zip(masks, weights, strict=True) if weight]
    return []
