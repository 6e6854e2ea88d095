"""K-means fitting and selection of k."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from engine.runtime.tasks import Task
from engine.schema.clusters import DEFAULT_MAX_K
from engine.schema.findings import Finding
from engine.schema.steps.hyperparameters import KMeansHyperparameters
from engine.tables.array_types import Array
from engine.unsupervised.clustering.profiles import relabel_by_size
from engine.unsupervised.dataset import UnsupervisedDataset

MAX_INIT_ROWS = 20_000
_SILHOUETTE_TOLERANCE = 0.02
_MIN_CLUSTER_FRACTION = 0.01


@dataclass(frozen=True)
class Partition:
    """The result of one k-means fit."""

    labels: Array
    centers: Array
    wcss: float
    iteration_count: int


@dataclass(frozen=True)
class KSelection:
    """The selected `k` and the two criteria behind it: the WCSS knee and the best silhouette."""

    k: int
    knee: int | None
    best_silhouette_k: int | None


def create_kmeans_task(dataset: UnsupervisedDataset, k: int, hyperparameters: KMeansHyperparameters) -> Task[Partition]:
    """Return a task that fits k-means with `k` clusters on all rows of `dataset`."""
    return Task(fit_kmeans, dataset.points, k, hyperparameters, fit_count=1)


def fit_kmeans(points: Array, k: int, hyperparameters: KMeansHyperparameters) -> Partition:
    """Fit k-means and number the clusters by descending size."""
    partition = fit_partition(points, k, **build_kmeans_params(points, k, hyperparameters))
    labels, order = relabel_by_size(partition.labels)
    return replace(partition, labels=labels, centers=partition.centers[order])


def build_kmeans_params(points: Array, k: int, hyperparameters: KMeansHyperparameters) -> dict[str, Any]:
    """Return the keyword arguments of `KMeans`.

    Above `MAX_INIT_ROWS` rows, the initializations run on a sample and the best one is refined on all `points`.
    """
    kmeans_params = hyperparameters.to_dict()
    if k == 1:
        kmeans_params["n_init"] = 1
    elif len(points) > MAX_INIT_ROWS:
        rng = np.random.default_rng(hyperparameters.random_state)
        sample = points[rng.choice(len(points), MAX_INIT_ROWS, replace=False)]
        kmeans_params |= {"init": fit_kmeans(sample, k, hyperparameters).centers, "n_init": 1}
    return kmeans_params


def fit_partition(points: Array, k: int, **kmeans_params: object) -> Partition:
    """Fit `KMeans(k, **kmeans_params)` on `points`."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # A sample may repeat rows.
        model = KMeans(k, **kmeans_params).fit(points)
    return Partition(model.labels_, model.cluster_centers_, float(model.inertia_), int(model.n_iter_))


def describe_init_sampling(dataset: UnsupervisedDataset) -> list[Finding]:
    """Return a finding if the k-means initializations ran on a sample."""
    text = f"The initializations use {MAX_INIT_ROWS:,} rows; the best is refined on all rows."
    return [Finding("sampled-starts", "info", text)] if dataset.row_count > MAX_INIT_ROWS else []


def get_k_values(dataset: UnsupervisedDataset, max_k: int = DEFAULT_MAX_K) -> list[int]:
    """Return the k values to sweep, starting at 1. The silhouette requires fewer clusters than rows."""
    return list(range(1, min(dataset.count_distinct_rows(max_k), dataset.row_count - 1) + 1))


def select_k(partitions: list[Partition], silhouettes: list[float | None]) -> KSelection:
    """Select the k with the best silhouette, or the knee if its silhouette is within `_SILHOUETTE_TOLERANCE`.

    `partitions` and `silhouettes` are ordered by k, starting at 1.
    """
    knee = find_knee(np.array([partition.wcss for partition in partitions]))
    scores = {k: score for k, score in enumerate(silhouettes, 1) if score is not None}
    # Exclude a k that only isolates outliers: it has a high silhouette but no useful segments.
    eligible_scores = {
        k: score
        for k, score in scores.items()
        if np.sort(np.bincount(labels := partitions[k - 1].labels, minlength=2))[-2]
        >= _MIN_CLUSTER_FRACTION * len(labels)
    } or scores
    if not eligible_scores:
        return KSelection(1, knee, None)
    best_silhouette_k = max(eligible_scores, key=lambda k: eligible_scores[k])
    is_knee_within_tolerance = (
        knee is not None
        and knee in eligible_scores
        and eligible_scores[knee] >= eligible_scores[best_silhouette_k] - _SILHOUETTE_TOLERANCE
    )
    return KSelection(knee if knee and is_knee_within_tolerance else best_silhouette_k, knee, best_silhouette_k)


def find_knee(decreasing_values: Array) -> int | None:
    """Return the 1-based index of the value farthest below the chord between the endpoints, or None if none is."""
    chord_distances = (
        np.linspace(decreasing_values[0], decreasing_values[-1], len(decreasing_values)) - decreasing_values
    )
    return int(chord_distances.argmax()) + 1 if chord_distances.max() > 0 else None
