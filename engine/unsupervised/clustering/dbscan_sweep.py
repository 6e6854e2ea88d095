"""DBSCAN labels for every row of a table at each selectable eps."""

from dataclasses import dataclass

import numpy as np

from engine.runtime.job import Job
from engine.runtime.tasks import SharedValue, Task
from engine.schema import formatting
from engine.schema.exceptions import UsageError
from engine.tables.array_types import Array
from engine.unsupervised.clustering.dbscan import (
    Assignment,
    assign_fit_points,
    assign_unseen_points,
    build_reachability_tree,
)
from engine.unsupervised.clustering.eps_selection import build_eps_grid, get_default_min_samples, suggest_eps
from engine.unsupervised.clustering.profiles import relabel_by_size
from engine.unsupervised.dataset import UnsupervisedDataset

_MAX_EXACT_ROWS = 20_000
_ROWS_PER_TASK = 20_000


@dataclass(frozen=True)
class EpsSweep:
    """DBSCAN results at each of `eps_values`, with clusters numbered by descending size.

    `fit_row_count` is the number of rows in the neighbor index.
    """

    min_samples: int
    fit_row_count: int
    suggested_eps: float
    eps_values: list[float]
    labels: list[Array]
    core_distances: Array
    membership_distances: Array

    def get_core_mask(self, eps: float) -> Array:
        """Return a mask of the rows that are core points at `eps`."""
        return np.asarray(np.maximum(self.core_distances, self.membership_distances) <= eps)


def select_fit_indices(dataset: UnsupervisedDataset) -> Array:
    """Return the indices of the rows to build the neighbor index from."""
    return dataset.sample_pairwise_indices(_MAX_EXACT_ROWS)


def sweep_eps(job: Job, dataset: UnsupervisedDataset, eps: float | None, requested_min_samples: int | None) -> EpsSweep:
    """Run DBSCAN on a grid of eps values that includes the suggested eps and `eps`, if given."""
    fit_indices, min_samples = select_fit_indices(dataset), requested_min_samples or get_default_min_samples(dataset)
    if min_samples > len(fit_indices):
        row_count_text = formatting.format_count(len(fit_indices), "row")
        raise UsageError(
            f"min_samples {min_samples} cannot be met among {row_count_text}. Choose a smaller --neighbours.",
            option="neighbours",
        )
    fit_points = SharedValue(dataset.points.value[fit_indices])
    tree_task = Task(build_reachability_tree, fit_points, min_samples, fit_count=1)
    tree = job.gather_results([tree_task], "neighbors")[0]
    suggested_eps = job.gather_results([Task(suggest_eps, tree_task)], "eps")[0]
    eps_values = build_eps_grid(tree, suggested_eps, eps)
    remaining_indices = np.setdiff1d(np.arange(dataset.row_count), fit_indices)
    tasks: list[Task[Assignment]] = [Task(assign_fit_points, tree_task, eps_values)]
    for start in range(0, len(remaining_indices), _ROWS_PER_TASK):
        tasks.append(
            Task(
                assign_unseen_points,
                fit_points,
                dataset.points,
                remaining_indices[start : start + _ROWS_PER_TASK],
                tree_task,
                eps_values,
            )
        )
    assignments, order = job.gather_results(tasks, "assign"), np.argsort(np.append(fit_indices, remaining_indices))
    labels = [
        relabel_by_size(eps_labels[order])[0]
        for eps_labels in np.hstack([assignment.labels for assignment in assignments])
    ]
    core_distances, membership_distances = np.hstack(
        [(assignment.core_distances, assignment.membership_distances) for assignment in assignments]
    )[:, order]
    return EpsSweep(
        min_samples, len(fit_indices), suggested_eps, eps_values, labels, core_distances, membership_distances
    )
