"""Baseline clustering methods for comparison with DBSCAN."""

import numpy as np

from engine.schema.steps.hyperparameters import KMeansHyperparameters
from engine.tables.array_types import Array
from engine.unsupervised.clustering.kmeans import fit_kmeans
from engine.unsupervised.clustering.mean_shift import estimate_window_radius, fit_mean_shift

_BANDWIDTH_QUANTILE = 0.2  # Approximate fraction of the rows within one bandwidth of a point.


def compute_kmeans_labels(points: Array, k: int, seed: int) -> Array:
    """Return k-means labels, with `k` capped at the number of distinct `points`."""
    return fit_kmeans(points, min(k, len(np.unique(points, axis=0))), KMeansHyperparameters(seed)).labels


def compute_mean_shift_labels(points: Array, seed: int) -> Array:
    """Return mean shift labels at the bandwidth for `_BANDWIDTH_QUANTILE`."""
    return fit_mean_shift(points, points, estimate_window_radius(points, _BANDWIDTH_QUANTILE, seed)).labels
