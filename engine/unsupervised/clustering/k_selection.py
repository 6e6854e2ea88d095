"""K-means sweep over k, shared by `choose-k` and the steps that need a default k."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from engine.runtime.job import Job
from engine.runtime.tasks import Task
from engine.schema.clusters import DEFAULT_MAX_K
from engine.schema.steps.hyperparameters import KMeansHyperparameters
from engine.unsupervised.clustering.cluster_tendency import ClusterTendency, create_tendency_task
from engine.unsupervised.clustering.kmeans import KSelection, Partition, create_kmeans_task, get_k_values, select_k
from engine.unsupervised.clustering.silhouette import MAX_EXACT_ROWS, Silhouettes, compute_silhouettes
from engine.unsupervised.dataset import UnsupervisedDataset


@dataclass(frozen=True)
class KSweep:
    """Results keyed by k. `silhouettes`, `selection` and `tendency` are set once all partitions are fitted."""

    k_values: list[int]
    partitions: dict[int, Partition]
    silhouettes: dict[int, Silhouettes] = field(default_factory=dict)
    selection: KSelection | None = None
    tendency: ClusterTendency | None = None


def iter_k_sweep(
    job: Job,
    dataset: UnsupervisedDataset,
    extra_k: int | None,
    hyperparameters: KMeansHyperparameters,
    max_k: int = DEFAULT_MAX_K,
) -> Iterator[KSweep]:
    """Yield partial sweeps, then the complete one. `extra_k` is fitted too, but does not affect the selection."""
    default_k_values = get_k_values(dataset, max_k)
    if extra_k:
        dataset.validate_k(extra_k)
    k_values = sorted({*default_k_values, extra_k or 1})
    tasks: list[Task[Any]] = [
        create_tendency_task(dataset),
        *(create_kmeans_task(dataset, k, hyperparameters) for k in k_values),
    ]
    for batch in job.iter_results(tasks, "fit"):
        tendency, *fit_results = batch.values
        partitions = {k: partition for k, partition in zip(k_values, fit_results, strict=True) if partition}
        if partitions and job.is_interactive:
            yield KSweep(k_values, partitions)
    labelings = [partition.labels for partition in partitions.values()]
    silhouettes = dict(zip(k_values, compute_silhouettes(job, dataset, labelings, MAX_EXACT_ROWS), strict=True))
    selection = select_k(
        [partitions[k] for k in default_k_values], [silhouettes[k].compute_mean() for k in default_k_values]
    )
    yield KSweep(k_values, partitions, silhouettes, selection, tendency)
