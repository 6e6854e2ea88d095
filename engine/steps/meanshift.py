"""The `meanshift` step: the clusters around the density peaks at each selectable bandwidth."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from engine.runtime.tasks import SharedValue, Task
from engine.schema import formatting
from engine.schema.findings import Finding, SuggestedFix
from engine.schema.steps.meanshift import GridPoint, Params, Result
from engine.step_context import StepContext, StepOutput
from engine.tables.row_export import RowExport
from engine.unsupervised.clustering.cluster_tendency import ClusterTendency, create_tendency_task
from engine.unsupervised.clustering.eps_selection import MIN_CLUSTER_FRACTION
from engine.unsupervised.clustering.kmeans_model import build_name_column, check_unused_names
from engine.unsupervised.clustering.mean_shift import MeanShiftFit, build_bandwidth_grid, fit_mean_shift
from engine.unsupervised.clustering.profiles import (
    MAX_PROFILED_CLUSTERS,
    ClusterProfiler,
    describe_profile_method,
    mask_fragmented_labelings,
)
from engine.unsupervised.clustering.silhouette import Silhouettes, compute_silhouettes, describe_silhouette_sampling
from engine.unsupervised.dataset import UnsupervisedDataset
from engine.unsupervised.projection import project_centers, project_dataset

_MAX_FIT_ROWS = 5000


@dataclass(frozen=True)
class _BandwidthSweep:
    """The fit and the silhouettes at each of `bandwidths`."""

    bandwidths: list[float]
    fits: list[MeanShiftFit]
    silhouettes: list[Silhouettes]
    suggested_bandwidth: float
    tendency: ClusterTendency


def run_step(context: StepContext, params: Params) -> Iterator[StepOutput[Result]]:
    """Yield the clusters at each bandwidth of a grid, and the suggested bandwidth."""
    dataset, sweep = context.unsupervised_dataset, _sweep_bandwidths(context, params.bandwidth)
    bandwidths, fits, suggested_bandwidth = sweep.bandwidths, sweep.fits, sweep.suggested_bandwidth
    bandwidth = params.bandwidth or suggested_bandwidth
    projected_modes = project_centers(dataset, [fit.modes[:MAX_PROFILED_CLUSTERS] for fit in fits])
    profiler, grid_points = ClusterProfiler(dataset), []
    for grid_bandwidth, fit, scores, modes in zip(bandwidths, fits, sweep.silhouettes, projected_modes, strict=True):
        context.job.raise_if_cancelled()
        clustering = profiler.describe_clustering(fit.labels, scores).apply_renames(params.cluster_names)
        grid_point = GridPoint(grid_bandwidth, clustering, modes)
        findings = [
            *sweep.tendency.build_findings(),
            *_describe_clusters(dataset, grid_point, suggested_bandwidth),
            *check_unused_names(clustering, params.cluster_names),
        ]
        grid_points.append(grid_point.replace(clustering=clustering.prepend_findings(findings)))
    clustering = grid_points[bandwidths.index(bandwidth)].clustering
    findings = [
        *clustering.findings,
        *_describe_sampling(dataset),
        *describe_profile_method(dataset),
        *describe_silhouette_sampling(dataset),
    ]
    result = Result(bandwidth, suggested_bandwidth, clustering.clusters, grid_points, project_dataset(dataset))
    yield StepOutput(result, findings)


def select_rows(context: StepContext, params: Params, row_selector: list[int]) -> RowExport:
    """Return the rows with their cluster labels, restricted to cluster `row_selector[0]` if given."""
    dataset = context.unsupervised_dataset
    sweep = _sweep_bandwidths(context, params.bandwidth)
    labels = sweep.fits[sweep.bandwidths.index(params.bandwidth or sweep.suggested_bandwidth)].labels
    return dataset.build_cluster_rows(labels, row_selector, build_name_column(dataset, labels, params.cluster_names))


def _sweep_bandwidths(context: StepContext, requested_bandwidth: float | None) -> _BandwidthSweep:
    """Fit the grid and `requested_bandwidth`, which does not affect the suggestion: the grid's best silhouette."""
    dataset = context.unsupervised_dataset
    fit_points = SharedValue(dataset.points.value[dataset.sample_pairwise_indices(_MAX_FIT_ROWS)])
    grid = build_bandwidth_grid(fit_points.value, dataset.study.seed)
    bandwidths = sorted({*grid, requested_bandwidth or grid[0]})
    tasks: list[Task[Any]] = [
        create_tendency_task(dataset),
        *(Task(fit_mean_shift, fit_points, dataset.points, bandwidth, fit_count=1) for bandwidth in bandwidths),
    ]
    tendency, *fits = context.job.gather_results(tasks, "fit")
    silhouettes = compute_silhouettes(context.job, dataset, mask_fragmented_labelings([fit.labels for fit in fits]))
    # A bandwidth that only isolates outliers has a high silhouette but no useful clusters.
    eligible_scores = {
        bandwidth: score
        for bandwidth, fit, scores in zip(bandwidths, fits, silhouettes, strict=True)
        if bandwidth in grid
        and np.mean(fit.labels == 1) >= MIN_CLUSTER_FRACTION
        and (score := scores.compute_mean()) is not None
    }
    suggested_bandwidth = grid[-1]
    if eligible_scores and (tendency.has_convex_clusters or tendency.has_nonconvex_clusters):
        suggested_bandwidth = max(eligible_scores, key=lambda bandwidth: eligible_scores[bandwidth])
    return _BandwidthSweep(bandwidths, fits, silhouettes, suggested_bandwidth, tendency)


def _describe_clusters(
    dataset: UnsupervisedDataset, grid_point: GridPoint, suggested_bandwidth: float
) -> Iterator[Finding]:
    clustering, bandwidth = grid_point.clustering, grid_point.bandwidth
    subject = "The suggested bandwidth" if bandwidth == suggested_bandwidth else "Bandwidth"
    text = f"{subject} {formatting.format_number(bandwidth)} finds {clustering.describe()}"
    small_sizes = [
        cluster.size for cluster in clustering.clusters if cluster.size < MIN_CLUSTER_FRACTION * dataset.row_count
    ]
    if small_sizes:
        text += f"; {len(small_sizes):,} with under {MIN_CLUSTER_FRACTION:.0%} of the rows"
    yield Finding("density-peaks", "info", f"{text}.")
    reset_fix = SuggestedFix(f"use {formatting.format_number(suggested_bandwidth)}", params={"bandwidth": None})
    if len(clustering.clusters) == 1:
        text = "Every row shifts to the same density peak. A smaller --bandwidth may separate several."
        fix = reset_fix if bandwidth > suggested_bandwidth else None
        yield Finding("bandwidth-too-wide", "warning", text, suggested_fix=fix)
    elif sum(small_sizes) > dataset.row_count / 2:
        text = "Most rows are in tiny clusters. A larger --bandwidth merges them."
        fix = reset_fix if bandwidth < suggested_bandwidth else None
        yield Finding("bandwidth-too-narrow", "warning", text, suggested_fix=fix)


def _describe_sampling(dataset: UnsupervisedDataset) -> Iterator[Finding]:
    if (fit_row_count := len(dataset.sample_pairwise_indices(_MAX_FIT_ROWS))) < dataset.row_count:
        text = (
            f"The density peaks are found in a sample of {fit_row_count:,} rows, so very small clusters are missed. "
            "Every row then joins its nearest peak."
        )
        yield Finding("sampled-fit", "info", text)
