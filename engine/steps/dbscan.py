"""The `dbscan` step: clusters and noise at each eps, compared with k-means and mean shift."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from engine.runtime.tasks import Task
from engine.schema import formatting
from engine.schema.clusters import NOISE_LABEL
from engine.schema.findings import Finding, Severity, SuggestedFix
from engine.schema.steps.dbscan import (
    MIN_AGREEMENT_ARI,
    Baseline,
    GridPoint,
    NoisePoint,
    Params,
    Recommendation,
    Result,
)
from engine.step_context import StepContext, StepOutput
from engine.tables.array_types import Array
from engine.tables.row_export import RowExport
from engine.unsupervised.anomaly.column_statistics import explain_anomalies, fit_column_statistics
from engine.unsupervised.clustering.baselines import compute_kmeans_labels, compute_mean_shift_labels
from engine.unsupervised.clustering.cluster_tendency import ClusterTendency, create_tendency_task
from engine.unsupervised.clustering.dbscan_sweep import EpsSweep, sweep_eps
from engine.unsupervised.clustering.eps_selection import MIN_CLUSTER_FRACTION, create_density_test_task
from engine.unsupervised.clustering.kmeans_model import build_name_column, check_unused_names
from engine.unsupervised.clustering.profiles import (
    ClusterProfiler,
    describe_profile_method,
    mask_fragmented_labelings,
)
from engine.unsupervised.clustering.rand_index import compute_adjusted_rand_index
from engine.unsupervised.clustering.silhouette import (
    compute_silhouettes,
    compute_silhouettes_inline,
    describe_silhouette_sampling,
)
from engine.unsupervised.clustering.target_agreement import compute_target_agreement
from engine.unsupervised.dataset import UnsupervisedDataset
from engine.unsupervised.projection import MAX_PROJECTED_ROWS, project_dataset

_MAX_LISTED_NOISE_POINTS = 30
_CURVE_POINTS = 201
_BASELINE_K_VALUES = (2, 3, 4)
_HIGH_DIMENSION_THRESHOLD = 15


def run_step(context: StepContext, params: Params) -> Iterator[StepOutput[Result]]:
    """Yield the clusters at each eps of the grid, with the k-means and mean shift baselines."""
    dataset = context.unsupervised_dataset
    job, seed = context.job, context.study.seed
    sweep = sweep_eps(job, dataset, params.eps, params.min_samples)
    eps, projected_indices = params.eps or sweep.suggested_eps, dataset.sample_indices(MAX_PROJECTED_ROWS)
    eps_index, projected_points = sweep.eps_values.index(eps), dataset.points.value[projected_indices]
    suggested_index = sweep.eps_values.index(sweep.suggested_eps)
    matching_k, suggested_k = (
        max(2, _count_major_clusters(dataset, np.bincount(sweep.labels[index] + 1)[1:].tolist()))
        for index in (eps_index, suggested_index)
    )
    k_values = [matching_k, *sorted({*_BASELINE_K_VALUES, suggested_k} - {matching_k})]
    tasks: list[Task[Any]] = [
        Task(compute_mean_shift_labels, projected_points, seed),
        create_density_test_task(dataset),
        create_tendency_task(dataset),
        *(Task(compute_kmeans_labels, projected_points, k, seed) for k in k_values),
    ]
    mean_shift_labeling, is_dense, tendency, *kmeans_labelings = job.gather_results(tasks, "compare")
    baselines = [_build_baseline(dataset, "k-means", labels) for labels in kmeans_labelings]
    baselines.insert(1, _build_baseline(dataset, "mean shift", mean_shift_labeling))
    scored_labelings = mask_fragmented_labelings(sweep.labels)
    profiler, grid_points = ClusterProfiler(dataset), []
    for grid_eps, labels, silhouettes in zip(
        sweep.eps_values, sweep.labels, compute_silhouettes(job, dataset, scored_labelings), strict=True
    ):
        job.raise_if_cancelled()
        clustering = profiler.describe_clustering(labels, silhouettes).apply_renames(params.cluster_names)
        core_count = int(sweep.get_core_mask(grid_eps).sum())
        baseline_agreements = [
            compute_adjusted_rand_index(labels[projected_indices], np.array(baseline.projection_labels))
            for baseline in baselines
        ]
        grid_points.append(
            GridPoint(
                grid_eps,
                core_count,
                dataset.row_count - core_count - clustering.noise_count,
                clustering,
                baseline_agreements,
            )
        )
    selected = grid_points[eps_index]
    k_distances = np.quantile(sweep.core_distances, np.linspace(0, 1, _CURVE_POINTS)).tolist()
    counts = (selected.clustering.clusters, selected.core_count, selected.border_count, selected.clustering.noise_count)
    noise_points, projection = _list_noise_points(dataset, sweep), project_dataset(dataset)
    result = Result(
        eps,
        sweep.suggested_eps,
        sweep.min_samples,
        *counts,
        is_dense,
        k_distances,
        grid_points,
        baselines,
        noise_points,
        projection,
        np.maximum(sweep.core_distances, sweep.membership_distances)[projected_indices].tolist(),
        _recommend_method(grid_points[suggested_index], baselines, tendency, is_dense=is_dense),
    )
    for index, grid_point in enumerate(grid_points):
        findings = [
            *_summarize_clusters(dataset, result, grid_point, tendency),
            *_check_eps(dataset, result, grid_point),
        ]
        findings += check_unused_names(grid_point.clustering, params.cluster_names)
        grid_points[index] = grid_point.replace(clustering=grid_point.clustering.prepend_findings(findings))
    findings = [
        *grid_points[eps_index].clustering.findings,
        *_check_dimension_count(dataset, result),
        *describe_profile_method(dataset),
        *_describe_sampling(dataset, sweep),
        *describe_silhouette_sampling(dataset),
    ]
    yield StepOutput(result.replace(grid_points=grid_points), findings)


def select_rows(context: StepContext, params: Params, row_selector: list[int]) -> RowExport:
    """Return the labeled rows. If `row_selector` is `[NOISE_LABEL]`, return the noise, most isolated first."""
    dataset = context.unsupervised_dataset
    sweep = sweep_eps(context.job, dataset, params.eps, params.min_samples)
    eps = params.eps or sweep.suggested_eps
    labels = sweep.labels[sweep.eps_values.index(eps)]
    noise_indices, reasons = np.flatnonzero(labels == NOISE_LABEL), np.full(dataset.row_count, "", object)
    if row_selector in ([], [NOISE_LABEL]):
        reasons[noise_indices] = [" · ".join(row_reasons) for row_reasons in _explain_rows(dataset, noise_indices)]
    type_indices = (labels != NOISE_LABEL) * (1 + sweep.get_core_mask(eps))
    point_types = np.array(["noise", "border", "core"], object)[type_indices]
    extra_columns = build_name_column(dataset, labels, params.cluster_names) | {
        "position": point_types,
        "reasons": reasons,
    }
    if row_selector == [NOISE_LABEL]:
        return RowExport(
            dataset.table,
            {"reasons": reasons},
            noise_indices[np.argsort(-sweep.membership_distances[noise_indices], kind="stable")],
        )
    return dataset.build_cluster_rows(labels, row_selector, extra_columns)


def _count_major_clusters(dataset: UnsupervisedDataset, sizes: Iterable[int]) -> int:
    return sum(size >= MIN_CLUSTER_FRACTION * dataset.row_count for size in sizes)


def _explain_rows(dataset: UnsupervisedDataset, row_indices: Array) -> list[list[str]]:
    return (
        explain_anomalies(
            [fit_column_statistics(column) for column in dataset.columns.values()], dataset.columns, row_indices
        )
        if len(row_indices)
        else []
    )


def _list_noise_points(dataset: UnsupervisedDataset, sweep: EpsSweep) -> list[NoisePoint]:
    row_indices = np.argsort(-sweep.membership_distances, kind="stable")[:_MAX_LISTED_NOISE_POINTS]
    lines = dataset.table.raw_table.line_numbers[row_indices].tolist()
    return [
        NoisePoint(*fields)
        for fields in zip(
            lines, sweep.membership_distances[row_indices].tolist(), _explain_rows(dataset, row_indices), strict=True
        )
    ]


def _build_baseline(dataset: UnsupervisedDataset, name: str, labels: Array) -> Baseline:
    row_indices = dataset.sample_indices(MAX_PROJECTED_ROWS)
    silhouette = compute_silhouettes_inline(dataset.points.value[row_indices], labels[None])[0].compute_mean()
    return Baseline(
        name, int(labels.max()) + 1, labels.tolist(), silhouette, compute_target_agreement(dataset, row_indices, labels)
    )


def _recommend_method(
    suggested: GridPoint, baselines: list[Baseline], tendency: ClusterTendency, *, is_dense: bool
) -> Recommendation:
    if not is_dense and not tendency.has_convex_clusters:
        return Recommendation(None, "Use neither: the rows have no cluster structure.")
    if not is_dense:
        return Recommendation("kmeans", "Use k-means: no low-density region separates the clusters.")
    agreement, k = max(
        (agreement, baseline.cluster_count)
        for agreement, baseline in zip(suggested.baseline_aris, baselines, strict=True)
        if baseline.name == "k-means"
    )
    eps_text = f"eps {formatting.format_number(suggested.eps)}"
    if agreement < MIN_AGREEMENT_ARI:
        text = f"Use DBSCAN at {eps_text}: k-means cuts across its dense clusters at every k tried."
        return Recommendation("dbscan", text)
    text = f"Use k-means with k = {k}: it finds clusters like those at {eps_text}, and can assign new rows."
    return Recommendation("kmeans", text)


def _summarize_clusters(
    dataset: UnsupervisedDataset, result: Result, grid_point: GridPoint, tendency: ClusterTendency
) -> Iterator[Finding]:
    clustering, noise_text = grid_point.clustering, "no noise"
    if clustering.noise_count:
        noise_percent = formatting.format_percent(clustering.noise_count / dataset.row_count)
        noise_text = f"leaves {formatting.format_count(clustering.noise_count, 'row')} ({noise_percent}) as noise"
    summary = f"{formatting.format_count(len(clustering.clusters), 'cluster')} and {noise_text}"
    if not result.has_dense_clusters and not tendency.has_convex_clusters:
        text = "No cluster structure: clusters persist over no wider an eps range than in random data."
        yield Finding("no-structure", "warning", text)
    elif not result.has_dense_clusters:
        text = "No low-density regions separate these clusters, so kmeans or gmm will describe them better."
        yield Finding("no-dense-groups", "info", text)
    subject = "The suggested eps" if grid_point.eps == result.suggested_eps else "DBSCAN with eps"
    severity: Severity = "good" if result.has_dense_clusters and grid_point.eps == result.suggested_eps else "info"
    yield Finding("dense-clusters", severity, f"{subject} {formatting.format_number(grid_point.eps)} finds {summary}.")
    kmeans, agreement = result.baselines[0], grid_point.baseline_aris[0]
    # K-means is fitted at one k, so it is comparable only with an eps that gives as many clusters.
    has_same_k = (
        _count_major_clusters(dataset, (cluster.size for cluster in clustering.clusters)) == kmeans.cluster_count
    )
    if result.has_dense_clusters and has_same_k and clustering.noise_count < dataset.row_count / 2:
        if agreement < MIN_AGREEMENT_ARI:
            text = f"K-means with k = {kmeans.cluster_count} cuts across these clusters (adjusted Rand {agreement:.2f})"
            yield Finding("kmeans-differs", "info", f"{text}: it assumes convex clusters of similar variance.")
        else:
            text = f"K-means with k = {kmeans.cluster_count} finds similar clusters (adjusted Rand {agreement:.2f})."
            yield Finding("kmeans-agrees", "info", text)


def _check_eps(dataset: UnsupervisedDataset, result: Result, grid_point: GridPoint) -> Iterator[Finding]:
    clustering = grid_point.clustering
    reset_eps_fix = SuggestedFix(f"use eps {formatting.format_number(result.suggested_eps)}", params={"radius": None})
    if clustering.noise_count > dataset.row_count / 2:
        text = f"Most rows have under {result.min_samples} neighbors within eps. Raise --radius or lower --neighbours."
        yield Finding(
            "mostly-noise",
            "warning",
            text,
            suggested_fix=reset_eps_fix if grid_point.eps < result.suggested_eps else None,
        )
    elif grid_point.eps > result.suggested_eps and len(clustering.clusters) == 1 and not clustering.noise_count:
        yield Finding(
            "radius-too-wide", "warning", "This eps merges every row into one cluster.", suggested_fix=reset_eps_fix
        )


def _check_dimension_count(dataset: UnsupervisedDataset, result: Result) -> Iterator[Finding]:
    if (dimension_count := dataset.points.value.shape[1]) > _HIGH_DIMENSION_THRESHOLD and not result.has_dense_clusters:
        text = (
            f"In {dimension_count} dimensions all rows are about equally far apart. DBSCAN does best on a few columns."
        )
        yield Finding("many-columns", "info", text)


def _describe_sampling(dataset: UnsupervisedDataset, sweep: EpsSweep) -> Iterator[Finding]:
    if sweep.fit_row_count < dataset.row_count:
        text = (
            f"Neighbors are counted in a sample of {sweep.fit_row_count:,} rows, so very small clusters are missed. "
            "Each other row joins a core point within eps, or is noise."
        )
        yield Finding("sampled-fit", "info", text)
