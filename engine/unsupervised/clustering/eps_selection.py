"""Suggest eps for DBSCAN and test whether dense clusters exist.

Both use cluster persistence as eps increases. True clusters stay separate over a wide eps range, whereas random
density fluctuations merge almost as soon as they appear.
"""

from dataclasses import dataclass
from itertools import groupby

import numpy as np

from engine.runtime.tasks import Task
from engine.schema.clusters import NOISE_LABEL
from engine.tables.array_types import Array
from engine.unsupervised.clustering.dbscan import ReachabilityTree, build_reachability_tree
from engine.unsupervised.clustering.kmeans import find_knee
from engine.unsupervised.dataset import UnsupervisedDataset
from engine.unsupervised.null_reference import DENSITY_TEST_ROWS, find_discrete_spans, generate_null_references

_EPS_GRID_SIZE = 60
MIN_CLUSTER_FRACTION = 0.02  # Clusters with a smaller fraction of the rows are ignored as fragments.
_MIN_COVERAGE = 0.75
_SUFFICIENT_PERSISTENCE = 0.2
_EPS_COUNT_BELOW, _EPS_COUNT_ABOVE = 9, 11


@dataclass(frozen=True)
class Plateau:
    """An eps range with a constant number of clusters of at least `MIN_CLUSTER_FRACTION` of the rows.

    `coverage` is the fraction of rows in those clusters at each of `eps_values`.
    """

    cluster_count: int
    eps_values: Array
    coverage: Array
    persistence: float


def get_default_min_samples(dataset: UnsupervisedDataset) -> int:
    """Return twice the dimension count, clipped to [10, 20] and reduced for small tables."""
    preferred_min_samples = int(np.clip(2 * dataset.points.value.shape[1], 10, 20))
    return max(2, min(preferred_min_samples, max(dataset.row_count // 30, 5), dataset.row_count // 4))


def suggest_eps(tree: ReachabilityTree) -> float:
    """Return the knee of the k-distance curve, clamped to an eps range in which the clusters persist."""
    core_distances = np.sort(tree.neighbors.core_distances)[::-1]
    knee = float(
        core_distances[(find_knee(core_distances[len(core_distances) // 200 :]) or 1) - 1 + len(core_distances) // 200]
    )
    candidates = [plateau for plateau in find_plateaus(tree) if plateau.coverage[-1] >= _MIN_COVERAGE]
    max_persistence = max((plateau.persistence for plateau in candidates), default=0)
    # Clusters that merge pairwise at a larger eps still count, so accept less than the maximum persistence.
    persistent_plateaus = [
        plateau
        for plateau in candidates
        if plateau.persistence >= max(0.02, min(0.3 * max_persistence, _SUFFICIENT_PERSISTENCE))
    ]
    if not persistent_plateaus:
        return round_radius(max(knee, _compute_eps_bounds(tree)[0]))
    selected = max(persistent_plateaus, key=lambda plateau: (plateau.cluster_count, plateau.persistence))
    full_coverage_eps = selected.eps_values[np.argmax(selected.coverage >= selected.coverage[-1] - 0.01)]
    return round_radius(min(max(knee, full_coverage_eps), selected.eps_values[-1]))


def build_eps_grid(tree: ReachabilityTree, suggested_eps: float, requested_eps: float | None) -> list[float]:
    """Return sorted eps values, ranging from mostly noise to a single cluster."""
    low, high = _compute_eps_bounds(tree)
    below = np.geomspace(np.clip(low, suggested_eps / 6, suggested_eps / 1.3), suggested_eps, _EPS_COUNT_BELOW + 1)
    above = np.geomspace(suggested_eps, np.clip(high, suggested_eps * 1.3, suggested_eps * 6), _EPS_COUNT_ABOVE + 1)
    eps_values: list[float] = below[:-1].tolist() + above[1:].tolist()
    return sorted({*map(round_radius, eps_values), suggested_eps, requested_eps or suggested_eps})


def find_plateaus(tree: ReachabilityTree) -> list[Plateau]:
    """Return the plateaus with at least two clusters.

    Persistence is the width of the range in log eps, discounted for noise and for unbalanced cluster sizes.
    """
    row_count, min_samples = tree.neighbors.indices.shape
    eps_values = np.geomspace(*_compute_eps_bounds(tree), _EPS_GRID_SIZE)
    log_step, grid_results = np.log(eps_values[1] / eps_values[0]), []
    for eps in eps_values:
        labels = tree.label_points(eps)
        sizes = np.bincount(labels[labels != NOISE_LABEL])
        sizes = sizes[sizes >= max(MIN_CLUSTER_FRACTION * row_count, min_samples)] / row_count
        grid_results.append((len(sizes), eps, sizes.sum(), sizes.sum() - sizes.max(initial=0)))
    plateaus = []
    for cluster_count, group in groupby(grid_results, key=lambda grid_result: grid_result[0]):
        _, plateau_eps_values, coverage, minority_fractions = np.array(list(group)).T
        if cluster_count > 1:
            plateaus.append(
                Plateau(
                    cluster_count,
                    plateau_eps_values,
                    coverage,
                    float(log_step * coverage**2 @ np.minimum(4 * minority_fractions, 1)),
                )
            )
    return plateaus


def create_density_test_task(dataset: UnsupervisedDataset) -> Task[bool]:
    """Return a task that tests whether a sample of `dataset` has dense clusters."""
    return Task(
        _has_dense_clusters,
        dataset.points.value[dataset.sample_indices(DENSITY_TEST_ROWS)],
        find_discrete_spans(dataset),
        dataset.study.seed,
    )


def find_dense_clusters(points: Array, discrete_spans: list[tuple[int, int]], seed: int) -> Array | None:
    """Return the labels of the most persistent clusters, or None if the null references have similar ones."""
    # In one dimension any random interval without points splits a cluster, so require more neighbors.
    min_samples = max(2, min(10 if points.shape[1] > 1 else 30, len(points) // 8))
    tree = build_reachability_tree(points, min_samples)
    plateau = max(find_plateaus(tree), key=lambda plateau: plateau.persistence, default=None)
    null_persistences = [
        null_plateau.persistence
        for null_points in generate_null_references(points, discrete_spans, seed)
        for null_plateau in find_plateaus(build_reachability_tree(null_points, min_samples))
    ]
    if plateau is None or plateau.persistence <= 2.5 * max(null_persistences, default=0) + 0.03:
        return None
    return tree.label_points(plateau.eps_values[-1])


def _has_dense_clusters(points: Array, discrete_spans: list[tuple[int, int]], seed: int) -> bool:
    return find_dense_clusters(points, discrete_spans, seed) is not None


def _compute_eps_bounds(tree: ReachabilityTree) -> tuple[float, float]:
    """Return the (low, high) eps bounds. Both are positive even if most rows are duplicates."""
    edge_lengths = tree.edge_lengths[tree.edge_lengths > 0]
    if not len(edge_lengths):
        return 0.5, 1.0
    low = max(float(np.quantile(tree.neighbors.core_distances, 0.1)), float(edge_lengths.min()) / 2)
    return low, max(float(edge_lengths.max()), low) * 1.02


def round_radius(radius: float) -> float:
    """Round an eps or a bandwidth to the three significant digits that are displayed."""
    return float(f"{radius:.3g}")
