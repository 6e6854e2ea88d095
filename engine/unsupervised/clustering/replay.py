"""Replay a k-means or EM fit from its winning initialization, one scikit-learn iteration at a time."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.cluster import kmeans_plusplus
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import pairwise_distances_argmin

from engine.schema.clusters import Replay
from engine.schema.steps import gmm, kmeans
from engine.schema.steps.hyperparameters import KMeansHyperparameters
from engine.tables.array_types import Array
from engine.unsupervised.clustering.gaussian_mixture import MixtureFit
from engine.unsupervised.clustering.kmeans import build_kmeans_params, fit_partition
from engine.unsupervised.clustering.profiles import relabel_by_size
from engine.unsupervised.dataset import UnsupervisedDataset
from engine.unsupervised.projection import project_centers

_AUTO_RANDOM_INIT_COUNT = 10  # scikit-learn's `n_init="auto"` for random initialization.


@dataclass(frozen=True)
class FitHistory[T]:
    """The iterations of one fit, with clusters numbered as in its result.

    `centers` starts with the initial ones. `labels` has each iteration's assignment of the projected rows.
    """

    trace: list[T]
    centers: list[Array]
    labels: list[Array]

    def project(self, dataset: UnsupervisedDataset) -> Replay:
        """Return the centers and labels on the projection of `dataset`."""
        return Replay(project_centers(dataset, self.centers), [labels.tolist() for labels in self.labels])


def replay_kmeans(
    points: Array,
    projected_indices: Array,
    k: int,
    hyperparameters: KMeansHyperparameters,
    wcss: float,
    iteration_count: int,
) -> FitHistory[kmeans.Iteration]:
    """Replay the initialization of `fit_kmeans` that reached `wcss` in `iteration_count` iterations."""
    kmeans_params = build_kmeans_params(points, k, hyperparameters)

    def measure_mismatch(initial_centers: Array) -> tuple[bool, bool, float]:
        partition = fit_partition(points, k, **kmeans_params | {"init": initial_centers, "n_init": 1})
        difference = abs(partition.wcss - wcss)
        return difference > 1e-9 * wcss, partition.iteration_count != iteration_count, difference

    candidates = list(_iter_initial_centers(points, k, kmeans_params))
    centers = [min(candidates, key=measure_mismatch) if len(candidates) > 1 else candidates[0]]
    offset = points.mean(axis=0)  # `KMeans` centers the points too, which decides ties.
    labels = pairwise_distances_argmin(points - offset, centers[0] - offset)
    trace, projected_labels, changed_count = [], [], len(points)
    for iteration in range(1, iteration_count + 1):
        # One iteration updates the centers from `labels`, and then returns the next assignment.
        partition = fit_partition(points, k, init=centers[-1], n_init=1, max_iter=1, tol=0)
        trace.append(kmeans.Iteration(iteration, partition.wcss, changed_count))
        centers.append(partition.centers)
        projected_labels.append(labels[projected_indices])
        labels, changed_count = partition.labels, int(np.sum(partition.labels != labels))
    order = relabel_by_size(labels)[1]
    return _renumber_clusters(FitHistory(trace, centers, projected_labels), np.append(order, np.arange(len(order), k)))


def replay_mixture(mixture: MixtureFit, fit_points: Array, projected_points: Array) -> FitHistory[gmm.Iteration]:
    """Replay the winning initialization of `mixture`, which was fitted on `fit_points`."""
    model, score, initial_lower_bound = mixture.model, mixture.best_score, mixture.initial_lower_bound
    if model.means_init is None:
        random_state = np.random.RandomState(model.random_state)  # Successive initializations share one generator.
        candidates = [
            clone(model).set_params(n_init=1, max_iter=0, random_state=random_state).fit(fit_points)
            for _ in range(model.n_init)
        ]
        replayed_model = min(candidates, key=lambda candidate: abs(candidate.score(fit_points) - initial_lower_bound))
        centers, labels = [replayed_model.means_.copy()], [replayed_model.predict(projected_points)]
    else:  # `max_iter=0` fails with given precisions. They are isotropic and equal, so the first E step is simple.
        squared_distances = cdist(projected_points, model.means_init, "sqeuclidean")
        log_densities = np.log(model.weights_init) - model.precisions_init.flat[0] * squared_distances / 2
        replayed_model, centers, labels = clone(model), [model.means_init], [log_densities.argmax(axis=1)]
    replayed_model.set_params(warm_start=True, max_iter=1)
    log_jacobian = score.log_likelihood - model.score(fit_points) * len(fit_points)
    trace = []
    for iteration in range(1, score.iteration_count + 1):
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            replayed_model.fit(fit_points)
        log_likelihood = replayed_model.score(fit_points) * len(fit_points) + log_jacobian
        trace.append(gmm.Iteration(iteration, float(log_likelihood)))
        centers.append(replayed_model.means_.copy())
        labels.append(replayed_model.predict(projected_points))
    return _renumber_clusters(FitHistory(trace, centers, labels[:-1]), mixture.component_order)


def _iter_initial_centers(points: Array, k: int, kmeans_params: dict[str, Any]) -> Iterator[Array]:
    """Yield the initial centers that `KMeans(k, **kmeans_params)` draws for `points`."""
    init, init_count = kmeans_params["init"], kmeans_params["n_init"]
    if not isinstance(init, str):
        yield init
        return
    if init_count == "auto":
        init_count = _AUTO_RANDOM_INIT_COUNT if init == "random" else 1
    random_state, row_count = np.random.RandomState(kmeans_params["random_state"]), len(points)
    for _ in range(init_count):
        if init == "random":
            yield points[random_state.choice(row_count, k, replace=False, p=np.ones(row_count) / row_count)]
        else:
            yield points[kmeans_plusplus(points - points.mean(axis=0), k, random_state=random_state)[1]]


def _renumber_clusters[T](history: FitHistory[T], order: Array) -> FitHistory[T]:
    """Return `history` with cluster `order[i]` numbered i."""
    new_labels = np.argsort(order)
    return FitHistory(
        history.trace,
        [centers[order] for centers in history.centers],
        [new_labels[labels] for labels in history.labels],
    )
