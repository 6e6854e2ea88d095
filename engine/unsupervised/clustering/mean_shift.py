"""Mean shift with a flat kernel, started from every row of a sample."""

from dataclasses import dataclass

import numpy as np
from sklearn.cluster import estimate_bandwidth
from sklearn.metrics import pairwise_distances_argmin

from engine.tables.array_types import Array
from engine.unsupervised.clustering.eps_selection import round_radius
from engine.unsupervised.clustering.profiles import relabel_by_size

_LOW_QUANTILE, _HIGH_QUANTILE = 0.03, 0.3  # The latter is scikit-learn's default.
_GRID_SIZE = 6
_MAX_GRID_RATIO = 6
_BANDWIDTH_SAMPLE_ROWS = 400
_MAX_ITERATIONS, _TOLERANCE = 300, 1e-3  # As in scikit-learn. The tolerance is relative to the bandwidth.
_SEEDS_PER_BLOCK = 48  # Chosen so that one block of distances stays in the CPU cache.


@dataclass(frozen=True)
class MeanShiftFit:
    """`modes` are the density peaks, in the order of their clusters."""

    labels: Array
    modes: Array


def estimate_window_radius(points: Array, quantile: float, seed: int) -> float:
    """Return the mean radius that holds the fraction `quantile` of `points`. It is positive even for duplicates."""
    radius = estimate_bandwidth(points, quantile=quantile, n_samples=_BANDWIDTH_SAMPLE_ROWS, random_state=seed)
    return float(max(radius, 1e-3 * points.std(axis=0).max()) or 1)


def build_bandwidth_grid(points: Array, seed: int) -> list[float]:
    """Return ascending bandwidths, from a window that holds few of `points` to one beyond scikit-learn's default."""
    low, high = (estimate_window_radius(points, quantile, seed) for quantile in (_LOW_QUANTILE, _HIGH_QUANTILE))
    bandwidths = np.geomspace(max(low, high / _MAX_GRID_RATIO), high, _GRID_SIZE).tolist()
    return sorted({round_radius(bandwidth) for bandwidth in (*bandwidths, 1.5 * high)})


def fit_mean_shift(fit_points: Array, points: Array, bandwidth: float) -> MeanShiftFit:
    """Find the modes that `MeanShift(bandwidth=bandwidth)` finds in `fit_points`, and assign `points` to them."""
    offset = fit_points.mean(axis=0)  # Centering limits the rounding error of the distances.
    modes = _merge_modes(*_shift_seeds(fit_points - offset, bandwidth), bandwidth) + offset
    labels, order = relabel_by_size(pairwise_distances_argmin(points, modes))
    return MeanShiftFit(labels, modes[order[: labels.max() + 1]])


def _shift_seeds(points: Array, bandwidth: float) -> tuple[Array, Array]:
    """Shift all `points` uphill, and return the positions at which they converge and the row counts of those windows.

    scikit-learn shifts one seed at a time, which is far slower.
    """
    seeds, converged_means, converged_counts = np.unique(points, axis=0), [], []
    for iteration in range(_MAX_ITERATIONS + 1):
        means, counts = _compute_window_means(seeds, points, bandwidth)
        shifts = np.linalg.norm(means - seeds, axis=1)
        converged_mask = (shifts <= _TOLERANCE * bandwidth) | (iteration == _MAX_ITERATIONS)
        converged_means.append(means[converged_mask])
        converged_counts.append(counts[converged_mask])
        seeds = np.unique(means[~converged_mask], axis=0)
        if not len(seeds):
            break
    return np.vstack(converged_means), np.concatenate(converged_counts)


def _merge_modes(means: Array, counts: Array, bandwidth: float) -> Array:
    """Return `means` by descending `counts`, without those within `bandwidth` of a kept one, as scikit-learn does."""
    candidates, modes = means[np.lexsort([*means.T[::-1], counts])[::-1]], []
    while len(candidates):
        modes.append(candidates[0].copy())  # A view would keep each array of candidates in memory.
        candidates = candidates[np.linalg.norm(candidates - candidates[0], axis=1) > bandwidth]
    return np.array(modes)


def _compute_window_means(seeds: Array, points: Array, bandwidth: float) -> tuple[Array, Array]:
    """Return the mean and the count of the `points` within `bandwidth` of each of `seeds`. An empty window stays."""
    # Augment the matrices so that one product gives the squared distances, and another the sums and the counts.
    left = np.column_stack([-2 * seeds, np.ones(len(seeds)), (seeds**2).sum(axis=1)])
    right = np.column_stack([points, (points**2).sum(axis=1), np.ones(len(points))])
    totals, buffer = np.empty_like(left), np.empty((_SEEDS_PER_BLOCK, len(points)))
    for start in range(0, len(seeds), _SEEDS_PER_BLOCK):
        block = left[start : start + _SEEDS_PER_BLOCK]
        distances = np.matmul(block, right.T, out=buffer[: len(block)])
        totals[start : start + len(block)] = np.less_equal(distances, bandwidth**2, out=distances) @ right
    sums, counts = totals[:, :-2], totals[:, -1:]
    return np.where(counts > 0, sums / np.maximum(counts, 1), seeds), counts[:, 0]
