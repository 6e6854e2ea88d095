"""K-means segments: bootstrap stability, custom names, and a model that assigns new rows."""

from collections.abc import Mapping

import numpy as np
from sklearn.metrics import pairwise_distances_argmin

from engine.runtime.job import Job
from engine.runtime.tasks import Task
from engine.schema import formatting
from engine.schema.clusters import Clustering
from engine.schema.findings import Finding
from engine.schema.steps.hyperparameters import KMeansHyperparameters
from engine.schema.steps.kmeans import Params
from engine.tables.array_types import Array
from engine.unsupervised.clustering.cluster_models import KMeansModel
from engine.unsupervised.clustering.k_selection import iter_k_sweep
from engine.unsupervised.clustering.kmeans import Partition, create_kmeans_task, fit_partition
from engine.unsupervised.clustering.profiles import ClusterProfiler
from engine.unsupervised.clustering.silhouette import Silhouettes
from engine.unsupervised.dataset import UnsupervisedDataset

BOOTSTRAP_COUNT = 8
MAX_BOOTSTRAP_ROWS = 1500
_MAX_BOOTSTRAP_INITS = 3


def fit_kmeans_model(job: Job, dataset: UnsupervisedDataset, k: int | None, params: Params) -> KMeansModel:
    """Fit the same clusters as the `kmeans` step and return them as a model for new rows."""
    partition = fit_selected_partition(job, dataset, k, params)
    return KMeansModel(
        dataset.scaler, partition.centers, get_cluster_names(dataset, partition.labels, params.cluster_names)
    )


def fit_selected_partition(job: Job, dataset: UnsupervisedDataset, k: int | None, params: Params) -> Partition:
    """Fit k-means with `k` clusters, or with the recommended k if `k` is None."""
    hyperparameters = KMeansHyperparameters.parse(params.param_values, dataset.study.seed)
    if k:
        dataset.validate_k(k)
        return job.gather_results([create_kmeans_task(dataset, k, hyperparameters)], "fit")[0]
    *_, sweep = iter_k_sweep(job, dataset, None, hyperparameters)
    assert sweep.selection
    return sweep.partitions[sweep.selection.k]


def get_cluster_names(dataset: UnsupervisedDataset, labels: Array, renames: Mapping[str, str]) -> list[str]:
    """Return the name of each cluster in `labels`, after applying `renames`."""
    empty_silhouettes = Silhouettes(labels[:0], np.empty(0))
    return [
        cluster.name
        for cluster in ClusterProfiler(dataset)
        .describe_clustering(labels, empty_silhouettes)
        .apply_renames(renames)
        .clusters
    ]


def build_name_column(dataset: UnsupervisedDataset, labels: Array, renames: Mapping[str, str]) -> dict[str, Array]:
    """Return the `segment` column for exported rows, or no column if `renames` is empty."""
    return (
        {"segment": np.array([*get_cluster_names(dataset, labels, renames), "noise"], object)[labels]}
        if renames
        else {}
    )


def check_unused_names(clustering: Clustering, renames: Mapping[str, str]) -> list[Finding]:
    """Return a finding if any name in `renames` matched no cluster."""
    unused_names = sorted(set(renames.values()) - {cluster.name for cluster in clustering.clusters})
    text = f"No cluster matches the --rename entry for {formatting.format_list(unused_names)}."
    return [Finding("unused-name", "info", text)] if unused_names else []


def create_stability_task(
    dataset: UnsupervisedDataset, partition: Partition, hyperparameters: KMeansHyperparameters
) -> Task[list[float | None]]:
    """Return a task that computes the bootstrap stability of `partition` on a sample of `dataset`."""
    row_indices = dataset.sample_indices(MAX_BOOTSTRAP_ROWS)
    k = len(partition.centers)
    return Task(compute_stability, dataset.points.value[row_indices], partition.labels[row_indices], k, hyperparameters)


def compute_stability(
    points: Array, labels: Array, k: int, hyperparameters: KMeansHyperparameters
) -> list[float | None]:
    """Return each cluster's mean Jaccard index with its best match over `BOOTSTRAP_COUNT` bootstrap fits.

    The value is None for a cluster that does not occur in `labels`.
    """
    rng, sizes, jaccard_scores = (
        np.random.default_rng(hyperparameters.random_state),
        np.bincount(labels, minlength=k),
        [],
    )
    if hyperparameters.n_init != "auto":
        hyperparameters = hyperparameters.replace(n_init=min(hyperparameters.n_init, _MAX_BOOTSTRAP_INITS))
    for _ in range(BOOTSTRAP_COUNT):
        fit_seed, bootstrap_indices = int(rng.integers(2**31)), rng.integers(len(points), size=len(points))
        kmeans_params = hyperparameters.replace(random_state=fit_seed).to_dict()
        partition = fit_partition(points[bootstrap_indices], min(k, len(points)), **kmeans_params)
        bootstrap_labels = pairwise_distances_argmin(points, partition.centers)
        intersections = np.bincount(labels * k + bootstrap_labels, minlength=k * k).reshape(k, k)
        unions = sizes[:, None] + intersections.sum(axis=0) - intersections
        jaccard_scores.append((intersections / np.maximum(unions, 1)).max(axis=1))
    return [
        float(jaccard) if size else None for jaccard, size in zip(np.mean(jaccard_scores, axis=0), sizes, strict=True)
    ]
