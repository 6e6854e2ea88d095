"""Compares clusters with the target's classes or values outside the holdout."""

import numpy as np
from scipy.special import chdtrc, fdtrc

from engine.evaluation.confidence_intervals import SamplingDesign, compute_mean_interval
from engine.problem.problem import Problem
from engine.schema import formatting
from engine.schema.clusters import Clustering
from engine.schema.findings import Finding
from engine.tables.array_types import Array
from engine.unsupervised.clustering.naming import abbreviate_label, format_fraction
from engine.unsupervised.clustering.rand_index import compute_adjusted_rand_index
from engine.unsupervised.dataset import UnsupervisedDataset

_MAX_ROWS = 50_000
_MIN_ROWS_FOR_POSITIVE_FRACTION = 100
_MIN_ROWS_FOR_COMPARISON = 10
_MATCH_ARI, _PARTIAL_MATCH_ARI = 0.75, 0.2
_SIGNIFICANCE_LEVEL = 0.01


def add_target_statistics(problem: Problem, clustering: Clustering, labels: Array) -> Clustering:
    """Add each cluster's class distribution or mean target, their agreement with the target, and a finding on both."""
    if problem.is_regression:
        return _add_target_means(problem, clustering, labels)
    row_indices = problem.development_indices[:: 1 + len(problem.development_indices) // _MAX_ROWS]
    y, cluster_labels = problem.y[row_indices], labels[row_indices]
    counts = np.zeros((len(clustering.clusters) + 1, len(problem.classes)), int)  # The last row is the noise.
    np.add.at(counts, (cluster_labels, y), 1)
    clusters = []
    for cluster, class_counts in zip(clustering.clusters, counts, strict=False):
        is_binary, row_count = len(class_counts) == 2, int(class_counts.sum())
        class_index = problem.positive_index if is_binary else int(class_counts.argmax())
        fraction = int(class_counts[class_index]) / max(row_count, 1)
        class_name = abbreviate_label(problem.classes[class_index], problem.classes)
        clusters.append(
            cluster.replace(
                target_summary=f"{format_fraction(fraction)} {class_name}" if row_count else "",
                positive_fraction=fraction if is_binary and row_count >= _MIN_ROWS_FOR_POSITIVE_FRACTION else None,
            )
        )
    target_ari = compute_adjusted_rand_index(y, cluster_labels)
    clustering = clustering.replace(clusters=clusters, target_ari=target_ari)
    if len(clusters) < 2:
        return clustering
    text = _describe_agreement(problem, counts[:-1], target_ari)
    return clustering.prepend_findings([Finding("target-agreement", "info", text, [problem.target.name])])


def compute_target_agreement(dataset: UnsupervisedDataset, row_indices: Array, labels: Array) -> float | None:
    """Return the adjusted Rand index of `labels` with the classes, over the labeled non-holdout `row_indices`."""
    if (problem := dataset.problem) is None or problem.is_regression:
        return None
    development_mask = np.isin(row_indices, problem.development_indices)
    if not development_mask.any():
        return None
    return compute_adjusted_rand_index(problem.y[row_indices[development_mask]], labels[development_mask])


def _add_target_means(problem: Problem, clustering: Clustering, labels: Array) -> Clustering:
    """Add each cluster's mean target and the variance that the clusters explain. Noise points are left out."""
    row_indices = problem.development_indices[labels[problem.development_indices] >= 0]
    y, cluster_labels = problem.y[row_indices], labels[row_indices]
    groups = np.unique(problem.groups[row_indices], return_inverse=True)[1]
    clusters, format_value = [], problem.target.format_value
    for index, cluster in enumerate(clustering.clusters):
        mask = cluster_labels == index
        mean = compute_mean_interval(y[mask], groups[mask], False) if mask.any() and np.ptp(groups[mask]) else None
        summary = f"{format_value(mean.value)} ±{formatting.format_number(mean.high - mean.value, 2)}" if mean else ""
        clusters.append(cluster.replace(target_summary=summary, target_mean=mean))
    clustering = clustering.replace(clusters=clusters)
    means = {index: cluster.target_mean.value for index, cluster in enumerate(clusters) if cluster.target_mean}
    if len(means) < 2 or not np.ptp(y):
        return clustering
    design = SamplingDesign.create(problem.strata[row_indices], groups, None)
    variance_explained, p_value = _analyze_variance(y, cluster_labels, design.label_design_effect)
    name, percent = problem.target.name, formatting.format_percent(variance_explained)
    text = f"{name} does not differ significantly between the clusters, which explain {percent} of its variance."
    if p_value < _SIGNIFICANCE_LEVEL:
        lowest, *_, highest = (
            f"{format_value(means[index])} in cluster {index}" for index in sorted(means, key=means.__getitem__)
        )
        text = (
            f"Mean {name} ranges from {lowest} to {highest}. The clusters explain {percent} of its variance, "
            "though it was not a feature."
        )
    finding = Finding("target-agreement", "info", text, [name])
    return clustering.replace(target_variance_explained=variance_explained).prepend_findings([finding])


def _analyze_variance(y: Array, labels: Array, design_effect: float) -> tuple[float, float]:
    """Return the adjusted R² of `y` on `labels`, and the p-value of an F-test that allows for `design_effect`."""
    counts, deviations = np.bincount(labels), y - y.mean()
    means = np.bincount(labels, deviations) / np.maximum(counts, 1)
    r2 = min(float(counts @ means**2 / (deviations @ deviations)), 1 - 1e-12)
    between_df = int(np.count_nonzero(counts)) - 1
    within_df = max(len(y) / design_effect - between_df - 1, 1)
    adjusted_r2 = 1 - (1 - r2) * (within_df + between_df) / within_df
    return max(round(adjusted_r2, 9), 0.0), float(fdtrc(between_df, within_df, r2 / between_df / (1 - r2) * within_df))


def _describe_agreement(problem: Problem, counts: Array, target_ari: float) -> str:
    """Describe how the target varies across clusters. `counts` has shape (clusters, classes)."""
    name, ari_text = problem.target.name, f"adjusted Rand {target_ari:z.2f}"
    if target_ari >= _PARTIAL_MATCH_ARI:
        verb = "match" if target_ari >= _MATCH_ARI else "partly match"
        return f"The clusters {verb} {name}, which was not a feature ({ari_text})."
    # The adjusted Rand index stays near 0 if a class is a minority in every cluster, even if its rate varies.
    cluster_indices = np.flatnonzero(counts.sum(axis=1) >= _MIN_ROWS_FOR_COMPARISON)
    if len(cluster_indices) < 2:
        return f"Too few clusters have enough labeled rows to compare {name} between them ({ari_text})."
    large_counts = counts[cluster_indices]
    class_index, p_value = _find_most_variable_class(large_counts)
    size_note = " (small clusters aside)" if len(cluster_indices) < len(counts) else ""
    if p_value >= _SIGNIFICANCE_LEVEL:
        return f"{name} does not differ significantly between the clusters{size_note}: {ari_text}."
    if len(problem.classes) == 2:
        class_index = problem.positive_index
    rates = large_counts[:, class_index] / large_counts.sum(axis=1)
    low, high = (
        f"{format_fraction(rates[index])} in cluster {cluster_indices[index]}"
        for index in (rates.argmin(), rates.argmax())
    )
    return (
        f"{name} = {problem.classes[class_index]} ranges from {low} to {high}{size_note}, though it was not a feature."
    )


def _find_most_variable_class(counts: Array) -> tuple[int, float]:
    """Return the class that contributes most to the chi-squared statistic of `counts`, and the test's p-value."""
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    contributions = np.square(counts - expected) / np.where(expected > 0, expected, 1)
    degrees_of_freedom = (len(counts) - 1) * max(int(np.count_nonzero(counts.sum(axis=0))) - 1, 1)
    return int(contributions.sum(axis=0).argmax()), float(chdtrc(degrees_of_freedom, contributions.sum()))
