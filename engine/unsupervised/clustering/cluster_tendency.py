"""Test for clustering tendency.

Clustering algorithms also partition data that has no clusters, so the best silhouettes are compared with those of
null reference datasets. Non-convex clusters have low silhouettes too, so a density test follows if that one fails.
"""

from dataclasses import dataclass

import numpy as np

from engine.runtime.tasks import Task
from engine.schema.clusters import NOISE_LABEL
from engine.schema.findings import Finding
from engine.schema.steps.dbscan import MIN_AGREEMENT_ARI
from engine.tables.array_types import Array
from engine.unsupervised.clustering.eps_selection import MIN_CLUSTER_FRACTION, find_dense_clusters
from engine.unsupervised.clustering.kmeans import fit_partition
from engine.unsupervised.clustering.rand_index import compute_adjusted_rand_index
from engine.unsupervised.clustering.silhouette import compute_silhouettes_inline
from engine.unsupervised.dataset import UnsupervisedDataset
from engine.unsupervised.null_reference import DENSITY_TEST_ROWS, find_discrete_spans, generate_null_references

_SILHOUETTE_TEST_ROWS = 600
_MAX_MARGIN_FRACTION, _MIN_REDUCED_MARGIN = 0.6, 0.1
_K_VALUES = (2, 3, 4, 5, 7, 10)


@dataclass(frozen=True)
class ClusterTendency:
    """The observed and null silhouettes at the k with the largest difference, or at the best k if the test fails."""

    silhouette: float
    null_silhouette: float
    has_convex_clusters: bool
    has_nonconvex_clusters: bool  # The silhouette test failed, and k-means cuts across the dense clusters.

    def build_findings(self) -> list[Finding]:
        """Return a warning unless the data has convex clusters."""
        if self.has_nonconvex_clusters:
            text = "The rows form dense non-convex shapes, which these clusters may cut across. See dbscan."
            return [Finding("not-round", "warning", text)]
        text = (
            f"No cluster structure: in a k-means test the silhouette ({self.silhouette:.2f}) is not significantly "
            f"above that of random data ({self.null_silhouette:.2f}). These clusters may be arbitrary."
        )
        return [] if self.has_convex_clusters else [Finding("no-structure", "warning", text)]


def create_tendency_task(dataset: UnsupervisedDataset) -> Task[ClusterTendency]:
    """Return a task that tests a sample of `dataset` for clustering tendency."""
    silhouette_points, density_points = (
        dataset.points.value[dataset.sample_indices(max_rows)]
        for max_rows in (_SILHOUETTE_TEST_ROWS, DENSITY_TEST_ROWS)
    )
    return Task(_assess_tendency, silhouette_points, density_points, find_discrete_spans(dataset), dataset.study.seed)


def _assess_tendency(
    points: Array, density_points: Array, discrete_spans: list[tuple[int, int]], seed: int
) -> ClusterTendency:
    observed, *null_results = (
        _compute_silhouettes_by_k(test_points, seed)
        for test_points in (points, *generate_null_references(points, discrete_spans, seed))
    )
    null_silhouettes = np.max(null_results, axis=0)
    # The sampling error of a silhouette is about 1 / sqrt(row count); the constant is a safety margin.
    margin = 0.015 + 0.75 / np.sqrt(len(points))
    # In a tiny table that margin can exceed what is left below the maximum silhouette of 1.
    max_margins = _MAX_MARGIN_FRACTION * (1 - null_silhouettes)
    margins = np.minimum(margin, max_margins.clip(_MIN_REDUCED_MARGIN))
    excess = observed - null_silhouettes - margins
    if excess[best_index := int(excess.argmax())] > 0:
        return ClusterTendency(float(observed[best_index]), float(null_silhouettes[best_index]), True, False)
    dense_labels = find_dense_clusters(density_points, discrete_spans, seed)
    is_convex = dense_labels is not None and _matches_kmeans(density_points, dense_labels, seed)
    return ClusterTendency(
        float(observed.max()),
        float(null_silhouettes[observed.argmax()]),
        is_convex,
        dense_labels is not None and not is_convex,
    )


def _matches_kmeans(points: Array, dense_labels: Array, seed: int) -> bool:
    """Return whether k-means recovers the clusters in `dense_labels`, ignoring noise and fragments."""
    sizes = np.bincount(dense_labels[dense_labels != NOISE_LABEL])
    cluster_indices = np.flatnonzero(sizes >= MIN_CLUSTER_FRACTION * len(points))
    member_mask = np.isin(dense_labels, cluster_indices)
    kmeans_labels = fit_partition(points, len(cluster_indices), n_init=10, random_state=seed).labels
    return compute_adjusted_rand_index(dense_labels[member_mask], kmeans_labels[member_mask]) >= MIN_AGREEMENT_ARI


def _compute_silhouettes_by_k(points: Array, seed: int) -> Array:
    max_k = max(min(len(np.unique(points, axis=0)), len(points) // 2), 1)
    labelings = np.array([fit_partition(points, min(k, max_k), n_init=2, random_state=seed).labels for k in _K_VALUES])
    return np.array(
        [silhouettes.compute_mean() or 0.0 for silhouettes in compute_silhouettes_inline(points, labelings)]
    )
