"""The `kmeans` step: k-means segments at every selectable k."""

from collections.abc import Iterable, Iterator
from typing import Any

from engine.persistence import model_export
from engine.runtime.tasks import Task
from engine.schema import formatting
from engine.schema.exceptions import UsageError, make_unknown_name_error
from engine.schema.findings import Finding, SuggestedFix
from engine.schema.steps.hyperparameters import KMeansHyperparameters
from engine.schema.steps.kmeans import Centroid, Params, Result, Segmentation, rate_stability
from engine.step_context import StepContext, StepOutput
from engine.tables.array_types import Array
from engine.tables.column import Column
from engine.tables.row_export import RowExport
from engine.unsupervised.clustering.k_selection import iter_k_sweep
from engine.unsupervised.clustering.kmeans import describe_init_sampling
from engine.unsupervised.clustering.kmeans_model import (
    MAX_BOOTSTRAP_ROWS,
    build_name_column,
    check_unused_names,
    create_stability_task,
    fit_selected_partition,
)
from engine.unsupervised.clustering.profiles import ClusterProfiler, describe_profile_method, sum_by_cluster
from engine.unsupervised.clustering.replay import replay_kmeans
from engine.unsupervised.clustering.silhouette import MAX_EXACT_ROWS, describe_silhouette_sampling
from engine.unsupervised.dataset import UnsupervisedDataset
from engine.unsupervised.projection import MAX_PROJECTED_ROWS, project_dataset
from engine.unsupervised.scaling import CategoricalScaler

_DOMINANT_CLUSTER_FRACTION = 0.9


def run_step(context: StepContext, params: Params) -> Iterator[StepOutput[Result]]:
    """Yield the segmentation at every k, then yield it again with bootstrap stability and the selected fit's trace."""
    dataset = context.unsupervised_dataset
    total_column = _resolve_total_column(dataset, params.total_column)
    hyperparameters = KMeansHyperparameters.parse(params.param_values, context.study.seed)
    *_, sweep = iter_k_sweep(context.job, dataset, context.recipe.k, hyperparameters)
    assert sweep.selection and sweep.tendency
    profiler, k = ClusterProfiler(dataset), context.recipe.k or sweep.selection.k
    segmentations = {
        candidate_k: Segmentation(
            candidate_k,
            partition.wcss,
            partition.iteration_count,
            profiler.describe_clustering(partition.labels, sweep.silhouettes[candidate_k]).apply_renames(
                params.cluster_names
            ),
            sum_by_cluster(total_column, partition.labels)[1:].tolist() if total_column else [],
            centroids=[_unscale_centroid(dataset, center) for center in partition.centers],
        )
        for candidate_k, partition in sweep.partitions.items()
        if candidate_k > 1 or candidate_k == k
    }
    selected, recommended_k = segmentations[k], sweep.selection.k
    result = Result(
        k,
        recommended_k,
        selected.clustering.clusters,
        selected.wcss,
        selected.iteration_count,
        total_column.name if total_column else None,
        [],
        project_dataset(dataset),
        selected.centroids,
    )
    tendency_findings = sweep.tendency.build_findings()
    notes = [
        *describe_profile_method(dataset),
        *describe_silhouette_sampling(dataset, MAX_EXACT_ROWS),
        *describe_init_sampling(dataset),
    ]

    def add_findings(segmentation: Segmentation) -> Segmentation:
        findings = [
            *(tendency_findings or [_summarize_segmentation(segmentation, recommended_k)]),
            *_check_dominant_cluster(dataset, segmentation),
            *_check_convergence(segmentation, hyperparameters.max_iter),
            *_check_stability(dataset, segmentation, has_convex_clusters=not tendency_findings),
            *check_unused_names(segmentation.clustering, params.cluster_names),
        ]
        return segmentation.replace(clustering=segmentation.clustering.prepend_findings(findings))

    def build_output(result: Result, segmentations: Iterable[Segmentation]) -> StepOutput[Result]:
        described = {segmentation.k: add_findings(segmentation) for segmentation in segmentations}
        findings = [*described[k].clustering.findings, *notes]
        return StepOutput(result.replace(segmentations=list(described.values())), findings)

    yield build_output(result, segmentations.values())
    projected_indices = dataset.sample_indices(MAX_PROJECTED_ROWS)
    tasks: list[Task[Any]] = [
        Task(replay_kmeans, dataset.points, projected_indices, k, hyperparameters, result.wcss, result.iteration_count),
        *(
            create_stability_task(dataset, sweep.partitions[candidate_k], hyperparameters)
            for candidate_k in segmentations
        ),
    ]
    history, *stabilities = context.job.gather_results(tasks, "bootstrap")
    yield build_output(
        result.replace(trace=history.trace, replay=history.project(dataset)),
        (
            segmentation.replace(stability=stability)
            for segmentation, stability in zip(segmentations.values(), stabilities, strict=True)
        ),
    )


def select_rows(context: StepContext, params: Params, row_selector: list[int]) -> RowExport:
    """Return the rows with their cluster labels, restricted to cluster `row_selector[0]` if given."""
    dataset = context.unsupervised_dataset
    labels = fit_selected_partition(context.job, dataset, context.recipe.k, params).labels
    return dataset.build_cluster_rows(labels, row_selector, build_name_column(dataset, labels, params.cluster_names))


def _unscale_centroid(dataset: UnsupervisedDataset, center: Array) -> Centroid:
    centroid: Centroid = {}
    for column_scaler, span in zip(dataset.scaler.column_scalers, dataset.scaler.get_spans(), strict=True):
        column = dataset.columns[column_scaler.column]
        if isinstance(column_scaler, CategoricalScaler):
            centroid[column.name] = column_scaler.get_most_frequent_category(center[span]) or "missing"
        else:
            value = column_scaler.unscale_value(float(center[span.start]))
            centroid[column.name] = column.format_value(value) if column.column_type == "date" else value
    return centroid


def _resolve_total_column(dataset: UnsupervisedDataset, name: str | None) -> Column | None:
    if name is None:
        return next(iter(dataset.additive_columns), None)
    if name not in dataset.table.columns:
        raise make_unknown_name_error("column", name, dataset.table.columns)
    if dataset.problem and name == dataset.problem.target.name:
        raise UsageError(
            f"--share {name!r} is the target, which is already described per segment. Choose another column.",
            option="share",
        )
    if (column := dataset.table.columns[name]).column_type != "number":
        raise UsageError(
            f"--share {name!r} is not numeric, so it cannot be summed. Choose a numeric column.",
            option="share",
        )
    return column


def _summarize_segmentation(segmentation: Segmentation, recommended_k: int) -> Finding:
    text, clusters = segmentation.clustering.describe("segment"), segmentation.clustering.clusters
    if segmentation.k == recommended_k:
        largest_percent = formatting.format_percent(clusters[0].size / sum(cluster.size for cluster in clusters))
        largest = f"“{clusters[0].name}” ({largest_percent})"
        return Finding("segments", "info", f"The recommended split has {text}; the largest is {largest}.")
    return Finding(
        "segments",
        "info",
        f"The rows are split into {text}; the recommended k is {recommended_k}.",
        suggested_fix=SuggestedFix(f"use k = {recommended_k}", recipe={"k": None}),
    )


def _check_convergence(segmentation: Segmentation, max_iter: int) -> Iterator[Finding]:
    if segmentation.k > 1 and segmentation.iteration_count >= max_iter:
        text = f"At k = {segmentation.k} k-means stopped at max_iter = {max_iter}, so it may not have converged."
        yield Finding("not-converged", "warning", text)


def _check_dominant_cluster(dataset: UnsupervisedDataset, segmentation: Segmentation) -> list[Finding]:
    largest_fraction = segmentation.clustering.clusters[0].size / dataset.row_count
    text = (
        f"At k = {segmentation.k} one segment holds {formatting.format_percent(largest_fraction)} of the rows: "
        "the rest may only be outliers."
    )
    suggested_fix = (
        None if dataset.study.scale == "auto" else SuggestedFix("transform skewed columns", study={"scale": "auto"})
    )
    return (
        [Finding("one-big-cluster", "warning", text, suggested_fix=suggested_fix)]
        if segmentation.k > 1 and largest_fraction >= _DOMINANT_CLUSTER_FRACTION
        else []
    )


def _check_stability(
    dataset: UnsupervisedDataset, segmentation: Segmentation, *, has_convex_clusters: bool
) -> Iterator[Finding]:
    stabilities = {str(index): value for index, value in enumerate(segmentation.stability) if value is not None}
    if segmentation.k == 1 or not stabilities:
        return
    min_stability = min(stabilities.values())
    rating = rate_stability(min_stability)
    sample_text = f" of {MAX_BOOTSTRAP_ROWS:,} rows" if dataset.row_count > MAX_BOOTSTRAP_ROWS else ""
    evidence = f"across bootstrap samples{sample_text} (lowest Jaccard index {min_stability:.2f})"
    least_stable = [index for index, value in stabilities.items() if rate_stability(value) == rating]
    noun, verb = ("segments", "are") if len(least_stable) > 1 else ("segment", "is")
    subject = f"At k = {segmentation.k}, {noun} {formatting.format_list(least_stable)} {verb}"
    if rating == "unstable":
        advice = ": try a smaller k" if segmentation.k > 2 else ""
        yield Finding("unstable-segments", "warning", f"{subject} unstable {evidence}{advice}.")
    elif rating == "fair":
        yield Finding("fairly-stable-segments", "info", f"{subject} only fairly stable {evidence}.")
    elif has_convex_clusters:  # An arbitrary split can be stable too, which does not make it good.
        yield Finding("stable-segments", "good", f"At k = {segmentation.k} every segment is stable {evidence}.")


def _export_model(context: StepContext, params: Params) -> list[bytes]:
    return [
        model_export.build_kmeans_model(context.job, context.unsupervised_dataset, context.recipe.k, params).to_bytes()
    ]


EXPORTS = {"save": _export_model}
