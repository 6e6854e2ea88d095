"""The `gmm` step: a Gaussian mixture at each k, with membership probabilities."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from engine.persistence import model_export
from engine.runtime.tasks import SharedValue, Task
from engine.schema import formatting
from engine.schema.clusters import FeatureContrast
from engine.schema.exceptions import UsageError
from engine.schema.findings import Finding
from engine.schema.steps.gmm import (
    UNCERTAIN_ROWS,
    UNCERTAINTY_THRESHOLD,
    MixtureResult,
    Params,
    Result,
)
from engine.schema.steps.hyperparameters import KMeansHyperparameters
from engine.step_context import StepContext, StepOutput
from engine.tables.row_export import RowExport
from engine.unsupervised.clustering.cluster_tendency import create_tendency_task
from engine.unsupervised.clustering.gaussian_mixture import (
    MAX_FIT_ROWS,
    MixtureFit,
    build_fit_points,
    compute_jitter_scales,
    create_mixture_tasks,
    fit_selected_mixture,
    get_mixture_k_values,
    select_mixture_k,
)
from engine.unsupervised.clustering.kmeans import fit_kmeans
from engine.unsupervised.clustering.kmeans_model import build_name_column, check_unused_names
from engine.unsupervised.clustering.membership import build_components, count_confidence_bands, list_memberships
from engine.unsupervised.clustering.profiles import ClusterProfiler, describe_profile_method
from engine.unsupervised.clustering.rand_index import compute_adjusted_rand_index
from engine.unsupervised.clustering.replay import replay_mixture
from engine.unsupervised.clustering.silhouette import (
    DEFAULT_SAMPLE_ROWS,
    compute_silhouettes,
    describe_silhouette_sampling,
)
from engine.unsupervised.dataset import UnsupervisedDataset
from engine.unsupervised.projection import MAX_PROJECTED_ROWS, project_dataset


def run_step(context: StepContext, params: Params) -> Iterator[StepOutput[Result]]:
    """Yield the best mixture at each k, with its profiles and its agreement with k-means."""
    dataset = context.unsupervised_dataset
    first_row_index = _find_row_index(dataset, params.row)
    job, default_k_values = context.job, get_mixture_k_values(dataset)
    k_values = sorted({*default_k_values, context.recipe.k or 1})
    sample_indices = dataset.sample_indices(DEFAULT_SAMPLE_ROWS)
    sample_points = SharedValue(dataset.points.value[sample_indices])
    tasks: list[Task[Any]] = [
        *create_mixture_tasks(dataset, k_values, params),
        create_tendency_task(dataset),
    ]
    kmeans_hyperparameters = KMeansHyperparameters(dataset.study.seed)
    tasks += [Task(fit_kmeans, sample_points, min(k, len(sample_indices)), kmeans_hyperparameters) for k in k_values]
    task_results = job.gather_results(tasks, "fit")
    mixtures = task_results[: len(k_values)]
    tendency = task_results[len(k_values)]
    partitions = task_results[len(k_values) + 1 :]
    # Silhouettes use only `sample_indices`, so the other rows need no k-means labels.
    kmeans_labelings = np.zeros((len(k_values), dataset.row_count), np.int32)
    kmeans_labelings[:, sample_indices] = [partition.labels for partition in partitions]
    silhouettes = compute_silhouettes(job, dataset, [*(mixture.labels for mixture in mixtures), *kmeans_labelings])
    profiler = ClusterProfiler(dataset)
    fits = [
        MixtureResult(
            mixture.best_score,
            profiler.describe_clustering(mixture.labels, mixture_silhouettes).apply_renames(params.cluster_names),
            build_components(dataset, mixture),
            count_confidence_bands(mixture),
            compute_adjusted_rand_index(mixture_silhouettes.labels, kmeans_silhouettes.labels),
            kmeans_silhouettes.compute_mean(),
            *_contrast_uncertain_rows(profiler, mixture),
            list_memberships(dataset, mixture, first_row_index),
        )
        for mixture, mixture_silhouettes, kmeans_silhouettes in zip(
            mixtures, silhouettes, silhouettes[len(k_values) :], strict=False
        )
    ]
    recommended_k = select_mixture_k(mixtures[: len(default_k_values)])
    main_findings = tendency.build_findings() or [
        _describe_recommendation(mixtures[: len(default_k_values)], recommended_k)
    ]
    for index, (fit, mixture) in enumerate(zip(fits, mixtures, strict=True)):
        findings = [*main_findings, *_describe_confidence(dataset, fit), *_check_fit(mixture)]
        findings += check_unused_names(fit.clustering, params.cluster_names)
        fits[index] = fit.replace(clustering=fit.clustering.prepend_findings(findings))
    selected_index = k_values.index(context.recipe.k or recommended_k)
    selected = fits[selected_index]
    projected_points = dataset.points.value[dataset.sample_indices(MAX_PROJECTED_ROWS)]
    replay_task = Task(replay_mixture, tasks[selected_index], SharedValue(build_fit_points(dataset)), projected_points)
    (history,) = job.gather_results([replay_task], "replay")
    score, candidates = selected.score, [score for mixture in mixtures for score in mixture.scores]
    summary_fields = (
        score.k,
        score.covariance,
        score.bic,
        score.aic,
        score.log_likelihood,
        selected.clustering.clusters,
    )
    findings = [*selected.clustering.findings, *describe_profile_method(dataset)]
    findings += [*_describe_method(dataset), *describe_silhouette_sampling(dataset)]
    projection, replay = project_dataset(dataset), history.project(dataset)
    yield StepOutput(
        Result(*summary_fields, recommended_k, candidates, fits, projection, history.trace, replay), findings
    )


def select_rows(context: StepContext, params: Params, row_selector: list[int]) -> RowExport:
    """Return the rows with their membership probabilities. `row_selector` is a cluster or `UNCERTAIN_ROWS`."""
    dataset = context.unsupervised_dataset
    mixture = fit_selected_mixture(context.job, dataset, context.recipe.k, params)
    uncertain_mask = mixture.confidence < UNCERTAINTY_THRESHOLD
    type_indices = uncertain_mask * (1 + mixture.low_density_mask)
    uncertainty_types = np.array(["", "borderline", "unusual"], object)[type_indices]
    probabilities = mixture.model.predict_proba(dataset.points.value)[:, mixture.component_order].round(6)
    extra_columns = build_name_column(dataset, mixture.labels, params.cluster_names)
    extra_columns |= {"confidence": mixture.confidence.round(6), "doubt": uncertainty_types}
    extra_columns |= {f"p_{cluster}": column for cluster, column in enumerate(probabilities.T)}
    if row_selector != [UNCERTAIN_ROWS]:
        return dataset.build_cluster_rows(mixture.labels, row_selector, extra_columns)
    uncertain_indices = np.argsort(mixture.confidence, kind="stable")[: uncertain_mask.sum()]
    return RowExport(dataset.table, {"cluster": mixture.labels} | extra_columns, uncertain_indices)


def _find_row_index(dataset: UnsupervisedDataset, name: str | None) -> int | None:
    if name is None:
        return None
    if (row_index := dataset.table.find_row_index(name)) is None:
        raise UsageError(f"--row {name!r} matches no row. Give {dataset.table.describe_row_names()}.", option="row")
    return row_index


def _contrast_uncertain_rows(
    profiler: ClusterProfiler, mixture: MixtureFit
) -> tuple[list[FeatureContrast], list[list[FeatureContrast]]]:
    """Compare the uncertain rows with the confident ones, overall and within each cluster."""
    uncertain_mask = mixture.confidence < UNCERTAINTY_THRESHOLD
    cluster_masks = (mixture.labels == cluster for cluster in range(mixture.labels.max() + 1))
    return profiler.contrast_rows(uncertain_mask, ~uncertain_mask), [
        profiler.contrast_rows(mask & uncertain_mask, mask & ~uncertain_mask) for mask in cluster_masks
    ]


def _describe_recommendation(mixtures: list[MixtureFit], k: int) -> Finding:
    score = mixtures[k - 1].best_score
    lowest_bic_score = min(
        (mixture.best_score for mixture in mixtures if mixture.is_nondegenerate), key=lambda candidate: candidate.bic
    )
    has_lower_bic = any(other.bic < lowest_bic_score.bic - 1e-3 for mixture in mixtures for other in mixture.scores)
    exclusion_text = ", excluding fits with too few rows in a component" if has_lower_bic else ""
    if k == 1:
        text = f"No cluster structure: a single Gaussian has a lower BIC than any mixture{exclusion_text}."
        return Finding("no-structure", "warning", text)
    clusters_text = f"{k} components ({score.covariance} covariance)"
    if lowest_bic_score.k == k:
        return Finding("recommended-k", "good", f"BIC is lowest with {clusters_text}{exclusion_text}.")
    bic_decrease_fraction = (mixtures[0].best_score.bic - score.bic) / (
        mixtures[0].best_score.bic - lowest_bic_score.bic
    )
    text = (
        f"Use {clusters_text}: they give {formatting.format_percent(bic_decrease_fraction)} of the decrease in BIC, "
        f"which is lowest at k = {lowest_bic_score.k}{exclusion_text}."
    )
    return Finding("bic-knee", "info", text)


def _describe_confidence(dataset: UnsupervisedDataset, fit: MixtureResult) -> Iterator[Finding]:
    if fit.score.k > 1:
        uncertain_count = fit.confidence.borderline_count + fit.confidence.outlier_count
        confident_percent = formatting.format_percent(fit.confidence.high_count / dataset.row_count)
        confident_text = f"At k = {fit.score.k}, {confident_percent} of the rows are assigned with high confidence"
        uncertain_text = (
            f"; {uncertain_count:,} uncertain (under {UNCERTAINTY_THRESHOLD:.0%})" if uncertain_count else ""
        )
        yield Finding("confidence", "info", f"{confident_text}{uncertain_text}.")


def _check_fit(mixture: MixtureFit) -> Iterator[Finding]:
    score = mixture.best_score
    if not score.converged:
        text = f"At k = {score.k} EM did not converge in {score.iteration_count} iterations. Lower k or raise max_iter."
        yield Finding("not-converged", "warning", text)
    if not mixture.is_nondegenerate or mixture.labels.max() + 1 < score.k:
        text = f"At k = {score.k} a component has too few rows for its covariance, so BIC misleads. Try a smaller k."
        yield Finding("thin-component", "warning", text)


def _describe_method(dataset: UnsupervisedDataset) -> Iterator[Finding]:
    jitter_scales = compute_jitter_scales(dataset)
    spans = zip(dataset.scaler.column_scalers, dataset.scaler.get_spans(), strict=True)
    if jittered_columns := [column_scaler.column for column_scaler, span in spans if jitter_scales[span].any()]:
        text = "Discrete values are jittered for the fit, so that no component collapses onto one: {}."
        yield Finding("blurred", "info", text.format(formatting.format_list(jittered_columns, 3)), jittered_columns)
    if dataset.row_count > MAX_FIT_ROWS:
        text = f"The mixtures, and so BIC and AIC, are fitted on {MAX_FIT_ROWS:,} rows. Every row is then assigned."
        yield Finding("sampled-fit", "info", text)


def _export_model(context: StepContext, params: Params) -> list[bytes]:
    return [
        model_export.build_mixture_model(context.job, context.unsupervised_dataset, context.recipe.k, params).to_bytes()
    ]


EXPORTS = {"save": _export_model}
