"""The `choose-k` step: WCSS and silhouette at each k, and a recommended k."""

from collections.abc import Iterator

import numpy as np

from engine.schema import formatting
from engine.schema.clusters import rate_silhouette
from engine.schema.findings import Finding
from engine.schema.steps.choose_k import Candidate, Params, Result
from engine.schema.steps.hyperparameters import KMeansHyperparameters
from engine.step_context import StepContext, StepOutput
from engine.tables.row_export import RowExport
from engine.unsupervised.clustering.k_selection import KSweep, iter_k_sweep
from engine.unsupervised.clustering.kmeans import KSelection, describe_init_sampling
from engine.unsupervised.clustering.profiles import ClusterProfiler, describe_profile_method
from engine.unsupervised.clustering.silhouette import MAX_EXACT_ROWS, Silhouettes, describe_silhouette_sampling
from engine.unsupervised.projection import project_dataset

_SILHOUETTE_PLOT_POINTS = 120


def run_step(context: StepContext, params: Params) -> Iterator[StepOutput[Result]]:
    """Yield partial results as each k is fitted, then the profiled candidates and the recommendation."""
    dataset = context.unsupervised_dataset
    projection = project_dataset(dataset)
    for sweep in _iter_sweep(context, params):
        candidates = {k: _build_candidate(sweep, k) for k in sweep.partitions}
        result = Result(None, None, None, sweep.k_values[-1], list(candidates.values()), projection)
        if sweep.selection is None or sweep.tendency is None:
            yield StepOutput(result)
            continue
        profiler, selection = ClusterProfiler(dataset), sweep.selection
        main_findings = sweep.tendency.build_findings() or [_describe_recommendation(selection, candidates)]
        if selection.best_silhouette_k == params.max_k and sweep.tendency.has_convex_clusters:
            text = f"The silhouette is best at the largest k tried, {params.max_k}. Raise --max-k to look further."
            main_findings.append(Finding("k-at-limit", "info", text))
        clusterings = {}
        for k in sweep.k_values:
            clustering = profiler.describe_clustering(sweep.partitions[k].labels, sweep.silhouettes[k])
            findings = [*main_findings]
            if k != selection.k:
                findings.append(Finding("selected-k", "info", f"The selected k gives {clustering.describe()}."))
            clusterings[k] = clustering.prepend_findings(findings)
        profiled_candidates = [
            candidates[k].replace(
                clustering=clusterings[k], silhouette_profile=_compute_silhouette_quantiles(sweep.silhouettes[k])
            )
            for k in sweep.k_values
        ]
        findings = [
            *clusterings[context.recipe.k or selection.k].findings,
            *describe_profile_method(dataset),
            *describe_silhouette_sampling(dataset, MAX_EXACT_ROWS),
            *describe_init_sampling(dataset),
        ]
        yield StepOutput(
            result.replace(
                k=selection.k,
                elbow_k=selection.knee,
                best_silhouette_k=selection.best_silhouette_k,
                candidates=profiled_candidates,
            ),
            findings,
        )


def select_rows(context: StepContext, params: Params, row_selector: list[int]) -> RowExport:
    """Return the rows with their cluster labels, restricted to cluster `row_selector[0]` if given."""
    *_, sweep = _iter_sweep(context, params)
    assert sweep.selection
    return context.unsupervised_dataset.build_cluster_rows(
        sweep.partitions[context.recipe.k or sweep.selection.k].labels, row_selector
    )


def _iter_sweep(context: StepContext, params: Params) -> Iterator[KSweep]:
    hyperparameters = KMeansHyperparameters(context.study.seed)
    return iter_k_sweep(context.job, context.unsupervised_dataset, context.recipe.k, hyperparameters, params.max_k)


def _build_candidate(sweep: KSweep, k: int) -> Candidate:
    wcss, previous_partition = sweep.partitions[k].wcss, sweep.partitions.get(k - 1)
    wcss_reduction = 1 - wcss / previous_partition.wcss if previous_partition and previous_partition.wcss else None
    return Candidate(k, wcss, sweep.silhouettes[k].compute_mean() if sweep.silhouettes else None, wcss_reduction)


def _compute_silhouette_quantiles(silhouettes: Silhouettes) -> list[list[float]]:
    if silhouettes.compute_mean() is None:
        return []
    quantiles = []
    for cluster in range(silhouettes.labels.max() + 1):
        values = silhouettes.values[silhouettes.labels == cluster]
        point_count = max(1, round(_SILHOUETTE_PLOT_POINTS * len(values) / len(silhouettes.values)))
        quantiles.append(
            np.quantile(values, 1 - (np.arange(point_count) + 0.5) / point_count).round(3).tolist()
            if len(values)
            else []
        )
    return quantiles


def _describe_recommendation(selection: KSelection, candidates: dict[int, Candidate]) -> Finding:
    def format_silhouette(k: int) -> str:
        return f"{candidates[k].silhouette or 0:.2f}"

    silhouette = candidates[selection.k].silhouette
    rating_text = f"{format_silhouette(selection.k)}, {rate_silhouette(silhouette)}"
    if selection.knee in (None, selection.best_silhouette_k) or selection.best_silhouette_k is None:
        evidence = "the elbow and the best silhouette agree" if selection.knee else "that k has the best silhouette"
        return Finding(
            "recommended-k",
            "info" if rate_silhouette(silhouette) in ("", "very weak") else "good",
            f"Use {formatting.format_count(selection.k, 'cluster')}: {evidence} ({rating_text}).",
        )
    assert selection.knee
    if selection.k == selection.knee:
        reason = f"the elbow is there, and the silhouette ({rating_text}) is close to the best"
        reason += f" ({format_silhouette(selection.best_silhouette_k)} at {selection.best_silhouette_k})"
    else:
        reason = f"they are the best separated (silhouette {rating_text})."
        reason += (
            f" The elbow is at {selection.knee}, where clusters overlap more ({format_silhouette(selection.knee)})"
        )
    return Finding("recommended-k", "info", f"Use {selection.k} clusters: {reason}.")
