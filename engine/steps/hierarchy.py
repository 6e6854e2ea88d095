"""The `hierarchy` step: a dendrogram and the clusters at each selectable cut."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from engine.runtime.tasks import Task
from engine.schema import formatting
from engine.schema.exceptions import UsageError
from engine.schema.findings import Finding, SuggestedFix
from engine.schema.steps.hierarchy import DendrogramCut, Merge, Node, Params, Result
from engine.step_context import StepContext, StepOutput
from engine.tables.array_types import Array
from engine.tables.row_export import RowExport
from engine.unsupervised.clustering.agglomerative import (
    MAX_VECTOR_ROWS,
    MICRO_CLUSTER_COUNT,
    VECTOR_LINKAGES,
    LinkageTree,
    build_linkage_tree,
    get_max_exact_rows,
    has_fastcluster,
)
from engine.unsupervised.clustering.cluster_tendency import ClusterTendency, create_tendency_task
from engine.unsupervised.clustering.kmeans_model import build_name_column, check_unused_names
from engine.unsupervised.clustering.profiles import ClusterProfiler, describe_profile_method, relabel_by_size
from engine.unsupervised.clustering.silhouette import compute_silhouettes, describe_silhouette_sampling
from engine.unsupervised.dataset import UnsupervisedDataset
from engine.unsupervised.projection import project_dataset

_STORED_MERGE_COUNT = 300
_MAX_CUT_CLUSTERS = 15
_DOMINANT_CLUSTER_FRACTION = 0.95


def run_step(context: StepContext, params: Params) -> Iterator[StepOutput[Result]]:
    """Yield the truncated dendrogram and the clusters at each cut."""
    dataset = context.unsupervised_dataset
    tree, tendency = _build_tree(context, params)
    suggested_k = _suggest_k(tree)
    k = context.recipe.k or suggested_k
    k_values = sorted({*range(2, min(_MAX_CUT_CLUSTERS, len(tree.children) + 1) + 1), k})
    labelings, roots_by_cut = zip(*(_cut_tree(tree, cut_k) for cut_k in k_values), strict=True)
    profiler, silhouettes = ClusterProfiler(dataset), compute_silhouettes(context.job, dataset, labelings)
    cuts = [
        DendrogramCut(
            cut_k,
            _compute_cut_height(tree, cut_k),
            roots.tolist(),
            profiler.describe_clustering(labels, scores).apply_renames(params.cluster_names),
        )
        for cut_k, labels, roots, scores in zip(k_values, labelings, roots_by_cut, silhouettes, strict=True)
    ]
    children = [*((left, right) for left, right in tree.children.tolist()), *[None] * (len(tree.children) + 1)]
    nodes = [
        Node(*node) for node in zip(tree.heights.tolist(), tree.compute_node_sizes().tolist(), children, strict=True)
    ]
    main_findings = tendency.build_findings() or [_describe_suggested_cut(tree, cuts[k_values.index(suggested_k)])]
    for index, cut in enumerate(cuts):
        findings = [*main_findings, *_check_cut(dataset, params, cut, suggested_k)]
        findings += check_unused_names(cut.clustering, params.cluster_names)
        cuts[index] = cut.replace(clustering=cut.clustering.prepend_findings(findings))
    clustering = cuts[k_values.index(k)].clustering
    findings = [
        *clustering.findings,
        *_describe_micro_clusters(dataset, params),
        *describe_profile_method(dataset),
        *describe_silhouette_sampling(dataset),
    ]
    merges = [
        Merge(nodes[index].height, (left, right), (nodes[left].row_count, nodes[right].row_count), index + 1)
        for index, (left, right) in enumerate(tree.children[: max(_MAX_CUT_CLUSTERS, k)].tolist())
    ]
    yield StepOutput(
        Result(k, suggested_k, clustering.clusters, nodes, cuts, project_dataset(dataset), merges), findings
    )


def select_rows(context: StepContext, params: Params, row_selector: list[int]) -> RowExport:
    """Return the rows with their cluster labels, restricted to cluster `row_selector[0]` if given."""
    tree, _ = _build_tree(context, params)
    labels = _cut_tree(tree, context.recipe.k or _suggest_k(tree))[0]
    return context.unsupervised_dataset.build_cluster_rows(
        labels, row_selector, build_name_column(context.unsupervised_dataset, labels, params.cluster_names)
    )


def _build_tree(context: StepContext, params: Params) -> tuple[LinkageTree, ClusterTendency]:
    dataset, k = context.unsupervised_dataset, context.recipe.k or 2
    dataset.validate_k(k)
    max_merges = max(_STORED_MERGE_COUNT, k)
    tasks: list[Task[Any]] = [
        Task(build_linkage_tree, dataset.points, params.linkage, max_merges, dataset.study.seed, fit_count=1),
        create_tendency_task(dataset),
    ]
    tree, tendency = context.job.gather_results(tasks, "linkage")
    if k > len(tree.children) + 1:
        raise UsageError(
            f"--k {k:,} exceeds the dendrogram's {len(tree.children) + 1:,} leaves. Choose a smaller --k.", option="k"
        )
    return tree, tendency


def _cut_tree(tree: LinkageTree, k: int) -> tuple[Array, Array]:
    labels, nodes = relabel_by_size(tree.cut_clusters(k))
    return labels, nodes[:k]


def _get_merge_heights(tree: LinkageTree) -> Array:
    """Return the merge heights in descending order. The cut for k clusters lies between indices k - 2 and k - 1."""
    merge_count = len(tree.children)
    return np.append(tree.heights[:merge_count], tree.heights[merge_count:].max())


def _suggest_k(tree: LinkageTree) -> int:
    """Return the cluster count at the largest difference between consecutive merge heights."""
    return int(np.argmax(-np.diff(_get_merge_heights(tree)[:_MAX_CUT_CLUSTERS]))) + 2


def _compute_cut_height(tree: LinkageTree, k: int) -> float:
    return float(_get_merge_heights(tree)[max(k - 2, 0) : k].mean())


def _describe_suggested_cut(tree: LinkageTree, cut: DendrogramCut) -> Finding:
    upper_height, lower_height = map(formatting.format_number, _get_merge_heights(tree)[cut.k - 2 : cut.k])
    text = f"The largest merge height jump, {lower_height} to {upper_height}, gives {cut.clustering.describe()}."
    return Finding("suggested-cut", "info", text)


def _check_cut(dataset: UnsupervisedDataset, params: Params, cut: DendrogramCut, suggested_k: int) -> Iterator[Finding]:
    if cut.k != suggested_k:
        yield Finding("selected-k", "info", f"The selected cut gives {cut.clustering.describe()}.")
    largest_fraction = cut.clustering.clusters[0].size / dataset.row_count
    if largest_fraction >= _DOMINANT_CLUSTER_FRACTION and cut.k > 1:
        text = (
            f"One cluster holds {formatting.format_percent(largest_fraction)} of the rows: "
            "this cut only isolates outliers."
        )
        suggested_fix = (
            SuggestedFix("use Ward linkage", params={"linkage": "ward"}) if params.linkage != "ward" else None
        )
        yield Finding("one-big-cluster", "warning", text, suggested_fix=suggested_fix)


def _describe_micro_clusters(dataset: UnsupervisedDataset, params: Params) -> Iterator[Finding]:
    if dataset.row_count > (max_exact_rows := get_max_exact_rows(params.linkage)):
        text = (
            f"Above {max_exact_rows:,} rows {params.linkage} linkage merges up to "
            f"{MICRO_CLUSTER_COUNT:,} micro-clusters rather than single rows. Every row is still assigned."
        )
        if params.linkage in VECTOR_LINKAGES and not has_fastcluster():
            text += f" Installing fastcluster raises the limit to {MAX_VECTOR_ROWS:,} rows."
        yield Finding("micro-clusters", "info", text)
