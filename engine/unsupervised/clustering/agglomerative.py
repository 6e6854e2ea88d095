"""Agglomerative clustering, stored as a truncated dendrogram."""

from dataclasses import dataclass

import numpy as np
from sklearn.cluster import KMeans

from engine.runtime.lazy_imports import guard_imports
from engine.runtime.versions import get_versions
from engine.tables.array_types import Array

# fastcluster computes these linkages in O(n) memory. Any other case needs the O(n²) distance matrix.
VECTOR_LINKAGES = ("ward", "single")
MAX_VECTOR_ROWS = 50_000
MAX_DISTANCE_MATRIX_ROWS = 6000
MICRO_CLUSTER_COUNT = 1000
_REPLICATED_CENTER_COUNT = 5000
_MICRO_CLUSTER_FIT_ROWS = 30_000


@dataclass(frozen=True)
class LinkageTree:
    """For i < `len(children)`, node i is the (i + 1)th highest merge. The remaining nodes are leaves."""

    heights: Array
    children: Array  # Shape (merges, 2).
    leaf_indices: Array

    def compute_node_sizes(self) -> Array:
        """Return the number of rows under each node."""
        sizes = np.bincount(self.leaf_indices, minlength=len(self.heights))
        for node in reversed(range(len(self.children))):
            sizes[node] = sizes[self.children[node]].sum()
        return sizes

    def cut_clusters(self, k: int) -> Array:
        """Return the root node of each row's cluster after undoing the `k - 1` highest merges."""
        cluster_roots = np.arange(len(self.heights))
        for node in range(k - 1, len(self.children)):
            cluster_roots[self.children[node]] = cluster_roots[node]
        return np.asarray(cluster_roots[self.leaf_indices])


def has_fastcluster() -> bool:
    """Return whether the optional fastcluster is installed, according to the versions in every cache key."""
    return "fastcluster" in get_versions()


def get_max_exact_rows(method: str) -> int:
    """Return the row count up to which linkage `method` merges single rows."""
    return MAX_VECTOR_ROWS if method in VECTOR_LINKAGES and has_fastcluster() else MAX_DISTANCE_MATRIX_ROWS


def build_linkage_tree(points: Array, method: str, max_merges: int, seed: int) -> LinkageTree:
    """Return the top `max_merges` merges. Above `get_max_exact_rows(method)` rows, merge micro-clusters instead."""
    with guard_imports():
        if has_fastcluster():
            import fastcluster

            linkage_function = fastcluster.linkage_vector if method in VECTOR_LINKAGES else fastcluster.linkage
        else:
            from scipy.cluster import hierarchy

            linkage_function = hierarchy.linkage

    observation_indices, height_scale = np.arange(len(points)), 1.0
    if len(points) > get_max_exact_rows(method):
        points, observation_indices = _build_micro_clusters(points, seed)
        height_scale = np.sqrt(len(observation_indices) / len(points)) if method == "ward" else 1.0
    return _truncate_linkage(linkage_function(points, method), observation_indices, max_merges, height_scale)


def _build_micro_clusters(points: Array, seed: int) -> tuple[Array, Array]:
    """Return the micro-cluster centers and, for each row, the index of the first replica of its center.

    Each center is replicated in proportion to its size, so that unweighted linkage weights it correctly.
    """
    sample = points[np.random.default_rng(seed).permutation(len(points))[:_MICRO_CLUSTER_FIT_ROWS]]
    distinct_indices = np.unique(sample[: 2 * MICRO_CLUSTER_COUNT], axis=0, return_index=True)[1]
    initial_centers = sample[np.sort(distinct_indices)[:MICRO_CLUSTER_COUNT]]
    model = KMeans(len(initial_centers), init=initial_centers, n_init=1, max_iter=8).fit(sample)
    nonempty_clusters, labels, sizes = np.unique(model.predict(points), return_inverse=True, return_counts=True)
    repeat_counts = np.maximum(1, np.round(sizes * _REPLICATED_CENTER_COUNT / len(points))).astype(int)
    first_replica_indices = np.cumsum(repeat_counts) - repeat_counts
    return np.repeat(model.cluster_centers_[nonempty_clusters], repeat_counts, axis=0), first_replica_indices[labels]


def _truncate_linkage(linkage: Array, observation_indices: Array, merge_count: int, height_scale: float) -> LinkageTree:
    observation_count, pairs = len(linkage) + 1, linkage[:, :2].astype(int)
    # Duplicate rows merge at height 0 and must not be separated by a cut.
    merge_count = min(merge_count, int(np.count_nonzero(linkage[:, 2] > 1e-9 * linkage[-1, 2])))
    root = 2 * observation_count - 2
    top_pairs = pairs[len(pairs) - merge_count :][::-1]
    nodes = [
        *range(root, root - merge_count, -1),
        *(child for child in top_pairs.ravel().tolist() if child <= root - merge_count),
    ]
    node_indices = np.zeros(root + 1, int)
    node_indices[nodes] = np.arange(len(nodes))
    children = node_indices[top_pairs]
    for merge in reversed(range(len(pairs) - merge_count)):
        node_indices[pairs[merge]] = node_indices[observation_count + merge]
    heights = np.append(np.zeros(observation_count), linkage[:, 2] * height_scale)[nodes or [root]]
    return LinkageTree(heights, children, node_indices[observation_indices])
