"""DBSCAN at every eps from one pass over the pairwise distances, with memory use independent of eps.

Two core points share a cluster if a path of core points with edges of at most eps connects them. The minimum
spanning tree under the mutual reachability distance max(d(a, b), core(a), core(b)) has such a path if any exists.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from sklearn.neighbors import NearestNeighbors

from engine.schema.clusters import NOISE_LABEL
from engine.tables.array_types import Array

_MAX_KD_TREE_DIMENSIONS = 6  # Above this, a k-d tree is slower than brute force.
_COMPACTION_INTERVAL = 128


@dataclass(frozen=True)
class Neighbors:
    """The nearest neighbors of each query point, sorted by ascending distance."""

    distances: Array
    indices: Array

    @property
    def core_distances(self) -> Array:
        """The minimum eps at which each point is a core point."""
        return self.distances[:, -1]


@dataclass(frozen=True)
class ReachabilityTree:
    """Minimum spanning tree under the mutual reachability distance.

    Point i is connected to `parents[i]` when eps >= `edge_lengths[i]`. A point is its own first neighbor.
    """

    neighbors: Neighbors
    parents: Array
    edge_lengths: Array

    def label_core_points(self, eps: float) -> Array:
        """Return the cluster of each core point, numbered by first occurrence, and `NOISE_LABEL` otherwise."""
        point_count, connected_indices = len(self.parents), np.flatnonzero(self.edge_lengths <= eps)
        edges = sparse.csr_array(
            (np.ones(len(connected_indices), bool), (connected_indices, self.parents[connected_indices])),
            (point_count, point_count),
        )
        core_mask, labels = self.neighbors.core_distances <= eps, np.full(point_count, NOISE_LABEL, np.int32)
        labels[core_mask] = np.unique(connected_components(edges, directed=False)[1][core_mask], return_inverse=True)[1]
        return labels

    def label_points(self, eps: float) -> Array:
        """Return the same labels as scikit-learn's DBSCAN at `eps`."""
        core_labels = self.label_core_points(eps)
        return np.where(core_labels == NOISE_LABEL, label_border_points(self.neighbors, core_labels, eps), core_labels)

    def compute_membership_distances(self, neighbors: Neighbors) -> Array:
        """Return the minimum eps at which each query point of `neighbors` belongs to a cluster."""
        membership_distances: Array = np.maximum(
            neighbors.distances, self.neighbors.core_distances[neighbors.indices]
        ).min(axis=1)
        return membership_distances


@dataclass(frozen=True)
class Assignment:
    """Cluster assignment of a batch of points. `labels` has shape (eps values, points).

    A point is noise if eps is below its membership distance, and core if eps is at least its core distance.
    """

    labels: Array
    core_distances: Array
    membership_distances: Array


def find_neighbors(fit_points: Array, query_points: Array, neighbor_count: int) -> Neighbors:
    """Return the `neighbor_count` nearest `fit_points` of each of `query_points`."""
    algorithm = "kd_tree" if fit_points.shape[1] <= _MAX_KD_TREE_DIMENSIONS else "brute"
    indices = (
        NearestNeighbors(n_neighbors=neighbor_count, algorithm=algorithm)
        .fit(fit_points)
        .kneighbors(query_points, return_distance=False)
    )
    # Recompute the distances: the search uses dot products, whose rounding error can cross an eps boundary.
    distances = np.column_stack([np.linalg.norm(fit_points[column] - query_points, axis=1) for column in indices.T])
    order = np.argsort(distances, axis=1, kind="stable")
    return Neighbors(np.take_along_axis(distances, order, 1), np.take_along_axis(indices, order, 1).astype(np.int32))


def label_border_points(neighbors: Neighbors, core_labels: Array, eps: float) -> Array:
    """Return the lowest label among the core points within `eps` of each point, or `NOISE_LABEL` if there is none.

    For a non-core point, `neighbors` contains every point within `eps`.
    """
    # As uint32, `NOISE_LABEL` (-1) is the largest value, so `min` prefers any cluster.
    candidate_labels = np.where(neighbors.distances <= eps, core_labels[neighbors.indices], np.int32(NOISE_LABEL)).view(
        np.uint32
    )
    labels: Array = candidate_labels.min(axis=1).view(np.int32)
    return labels


def build_reachability_tree(points: Array, min_samples: int) -> ReachabilityTree:
    """Build the minimum spanning tree with Prim's algorithm on squared distances."""
    neighbors, point_count = find_neighbors(points, points, min_samples), len(points)
    squared_core_distances = neighbors.core_distances**2
    parents = np.zeros(point_count, np.int32)
    in_tree = np.zeros(point_count, bool)
    pending_indices = np.arange(point_count)
    min_distances = np.full(point_count, np.inf)
    nearest_tree_points = np.zeros(point_count, np.int32)
    pending_index = 0
    for step in range(point_count):
        if step % _COMPACTION_INTERVAL == 0:
            pending_mask = ~in_tree[pending_indices]
            pending_index = int(np.count_nonzero(pending_mask[:pending_index]))
            pending_indices = pending_indices[pending_mask]
            min_distances = min_distances[pending_mask]
            nearest_tree_points = nearest_tree_points[pending_mask]
            pending_points, lower_bounds = points[pending_indices], squared_core_distances[pending_indices]
        point_index = pending_indices[pending_index]
        parents[point_index], in_tree[point_index] = nearest_tree_points[pending_index], True
        min_distances[pending_index] = lower_bounds[pending_index] = np.inf
        edge_lengths = cdist(points[point_index : point_index + 1], pending_points, "sqeuclidean")[0]
        np.maximum(edge_lengths, lower_bounds, out=edge_lengths)
        squared_core_distance = squared_core_distances[point_index]
        np.maximum(edge_lengths, squared_core_distance, out=edge_lengths)
        improved_indices = (edge_lengths < min_distances).nonzero()[0]
        min_distances[improved_indices] = edge_lengths[improved_indices]
        nearest_tree_points[improved_indices] = point_index
        pending_index = int(min_distances.argmin())
    edge_lengths = np.linalg.norm(points - points[parents], axis=1)
    return ReachabilityTree(
        neighbors,
        parents,
        np.maximum.reduce([edge_lengths, neighbors.core_distances, neighbors.core_distances[parents]]),
    )


def assign_unseen_points(
    fit_points: Array, points: Array, row_indices: Array, tree: ReachabilityTree, eps_values: list[float]
) -> Assignment:
    """Assign `points[row_indices]`, which are not in `tree`, to its clusters as border points."""
    neighbors = find_neighbors(fit_points, points[row_indices], tree.neighbors.indices.shape[1])
    labels = np.array([label_border_points(neighbors, tree.label_core_points(eps), eps) for eps in eps_values])
    # `min_samples` includes the point itself, so its core distance is that of the second-to-last neighbor.
    return Assignment(labels, neighbors.distances[:, -2], tree.compute_membership_distances(neighbors))


def assign_fit_points(tree: ReachabilityTree, eps_values: list[float]) -> Assignment:
    """Assign the points that `tree` was built from, at each of `eps_values`."""
    labels = np.array([tree.label_points(eps) for eps in eps_values])
    return Assignment(labels, tree.neighbors.core_distances, tree.compute_membership_distances(tree.neighbors))
