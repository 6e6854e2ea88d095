"""Per-row silhouette coefficients of many clusterings from one pass over the pairwise distances."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from engine.runtime.job import Job
from engine.runtime.tasks import SharedValue, Task
from engine.schema import formatting
from engine.schema.findings import Finding
from engine.tables.array_types import Array
from engine.unsupervised.dataset import UnsupervisedDataset

MAX_EXACT_ROWS = 20_000
DEFAULT_SAMPLE_ROWS = 4000
_BLOCK_SIZE = 384  # Chosen so that one block of distances fits in the CPU cache.
_MAX_FLOAT64_ROWS = 5000  # Above this, use float32, which changes a mean silhouette in the sixth digit.
_ROWS_PER_TASK = 2500


@dataclass(frozen=True)
class Silhouettes:
    """Coefficients of one clustering on the sampled rows. NaN for noise, and for all rows if there is one cluster."""

    labels: Array
    values: Array

    def compute_mean(self, cluster: int | None = None) -> float | None:
        """Return the mean over `cluster`, or over all rows if it is None. Return None if all values are NaN."""
        values = self.values if cluster is None else self.values[self.labels == cluster]
        defined_values = values[~np.isnan(values)]
        return float(defined_values.mean()) if len(defined_values) else None


def compute_silhouettes(
    job: Job, dataset: UnsupervisedDataset, labelings: Sequence[Array], max_rows: int = DEFAULT_SAMPLE_ROWS
) -> list[Silhouettes]:
    """Compute the silhouettes of each of `labelings` on a sample of at most `max_rows` rows."""
    row_indices = dataset.sample_indices(max_rows)
    points = SharedValue(dataset.points.value[row_indices])
    labels = SharedValue(np.array([labeling[row_indices] for labeling in labelings]))
    # The shard count depends only on the row count, so floating-point sums are identical on every machine.
    shard_count = max(1, len(row_indices) // _ROWS_PER_TASK // 2 * 2)
    tasks = [
        Task(compute_distance_sums, points, labels, shard_index, shard_count) for shard_index in range(shard_count)
    ]
    sums = sum(job.gather_results(tasks, "silhouette"))
    return build_silhouettes(np.asarray(sums), labels.value)


def compute_silhouettes_inline(points: Array, labelings: Array) -> list[Silhouettes]:
    """Compute the silhouettes of all `points` under each of `labelings` in the calling process."""
    return build_silhouettes(compute_distance_sums(points, labelings, 0, 1), labelings)


def describe_silhouette_sampling(dataset: UnsupervisedDataset, max_rows: int = DEFAULT_SAMPLE_ROWS) -> list[Finding]:
    """Return a finding if `dataset` has more than `max_rows` rows."""
    text = f"Silhouettes use a sample of {max_rows:,} of the {formatting.format_count(dataset.row_count, 'row')}."
    return [Finding("sampled", "info", text)] if dataset.row_count > max_rows else []


def compute_distance_sums(points: Array, labelings: Array, shard_index: int, shard_count: int) -> Array:
    """Return one shard's contribution to the summed distance from each point to each cluster of each labeling."""
    dtype: DTypeLike = np.float64 if len(points) <= _MAX_FLOAT64_ROWS else np.float32
    order = np.lexsort(labelings[::-1])  # After sorting by label, each block spans only a few clusters.
    points, labelings = points[order] - points.mean(axis=0), labelings[:, order]
    points /= np.abs(points).max() or 1  # Silhouettes are scale-invariant; normalizing prevents overflow.
    squared_norms, ones = (points**2).sum(axis=1), np.ones(len(points))
    # Augment the matrices so that one product gives the squared distances |a|² − 2ab + |b|².
    left = np.column_stack([points, squared_norms, ones]).astype(dtype)
    right = np.column_stack([-2 * points, ones, squared_norms]).astype(dtype)
    membership = np.hstack([labels[:, None] == np.arange(labels.max() + 1) for labels in labelings]).astype(dtype)
    blocks = []
    for start in range(0, len(points), _BLOCK_SIZE):
        row_slice = slice(start, start + _BLOCK_SIZE)
        present_clusters = np.flatnonzero(membership[row_slice].any(axis=0))
        blocks.append((row_slice, present_clusters, membership[row_slice].T[present_clusters]))
    sums = np.zeros(membership.shape[::-1])
    for index in range(shard_index, len(blocks), shard_count):
        rows_a, clusters_a, membership_a = blocks[index]
        for rows_b, clusters_b, membership_b in blocks[index:]:
            distances = left[rows_a] @ right[rows_b].T
            np.sqrt(np.abs(distances, out=distances), out=distances)
            if rows_b == rows_a:
                np.fill_diagonal(distances, 0)
            else:
                sums[clusters_a, rows_b] += membership_a @ distances
            sums[clusters_b, rows_a] += membership_b @ distances.T
    return sums.T[np.argsort(order)]


def build_silhouettes(sums: Array, labelings: Array) -> list[Silhouettes]:
    """Convert the total `sums` from `compute_distance_sums` to the silhouettes of each of `labelings`."""
    silhouettes, start = [], 0
    for labels in labelings:
        sizes = np.bincount(labels[labels >= 0])
        values, clustered_indices = np.full(len(labels), np.nan), np.flatnonzero(labels >= 0)
        if np.count_nonzero(sizes) > 1:
            cluster_labels, block = labels[clustered_indices], sums[clustered_indices, start : start + len(sizes)]
            intra_distances = block[np.arange(len(cluster_labels)), cluster_labels] / np.maximum(
                sizes[cluster_labels] - 1, 1
            )
            is_other_cluster = (sizes > 0) & (np.arange(len(sizes)) != cluster_labels[:, None])
            nearest_distances = np.where(is_other_cluster, block / np.maximum(sizes, 1), np.inf).min(axis=1)
            denominators = np.maximum(nearest_distances, intra_distances).clip(1e-300)
            values[clustered_indices] = (
                (nearest_distances - intra_distances) / denominators * (sizes[cluster_labels] > 1)
            )
        silhouettes.append(Silhouettes(labels, values))
        start += len(sizes)
    return silhouettes
