"""Describe a Gaussian mixture's components, and the membership probabilities of its rows."""

import numpy as np
from sklearn.mixture import GaussianMixture

from engine.schema import formatting
from engine.schema.steps.gmm import (
    HIGH_CONFIDENCE,
    MEDIUM_CONFIDENCE,
    UNCERTAINTY_THRESHOLD,
    Component,
    ConfidenceCounts,
    RowMembership,
)
from engine.tables.array_types import Array
from engine.unsupervised.clustering.gaussian_mixture import MixtureFit
from engine.unsupervised.dataset import UnsupervisedDataset

_LISTED_ROW_COUNT = 20


def build_components(dataset: UnsupervisedDataset, mixture: MixtureFit) -> list[Component]:
    """Return each component's weight, and its means and standard deviations in the original units."""
    components, scaled_deviations = [], np.sqrt(_get_variances(mixture.model))
    for index in mixture.component_order:
        center, deviation = mixture.model.means_[index], scaled_deviations[index]
        means, lows, highs = map(dataset.scaler.unscale_numbers, (center, center - deviation, center + deviation))
        formatted_means = {name: dataset.columns[name].format_value(mean) for name, mean in means.items()}
        deviations = {name: (highs[name] - lows[name]) / 2 for name in means}
        components.append(Component(float(mixture.model.weights_[index]), means, formatted_means, deviations))
    return components


def count_confidence_bands(mixture: MixtureFit) -> ConfidenceCounts:
    """Count the rows by their highest membership probability."""
    confidence, uncertain_mask = mixture.confidence, mixture.confidence < UNCERTAINTY_THRESHOLD
    masks = (
        confidence >= HIGH_CONFIDENCE,
        (confidence >= MEDIUM_CONFIDENCE) & (confidence < HIGH_CONFIDENCE),
        confidence < MEDIUM_CONFIDENCE,
        uncertain_mask & ~mixture.low_density_mask,
        uncertain_mask & mixture.low_density_mask,
    )
    return ConfidenceCounts(*(int(mask.sum()) for mask in masks))


def list_memberships(dataset: UnsupervisedDataset, mixture: MixtureFit, first_index: int | None) -> list[RowMembership]:
    """Return the probabilities of the row at `first_index`, if given, and of the rows with the lowest confidence."""
    row_indices = np.argsort(mixture.confidence, kind="stable")[:_LISTED_ROW_COUNT].tolist()
    if first_index is not None:
        row_indices = list(dict.fromkeys([first_index, *row_indices]))
    probabilities = mixture.model.predict_proba(dataset.points.value[row_indices])[:, mixture.component_order]
    return [
        RowMembership(
            dataset.table.format_row_name(row_index),
            row_probabilities.tolist(),
            _suggest_action(row_probabilities, is_low_density=bool(mixture.low_density_mask[row_index])),
        )
        for row_index, row_probabilities in zip(row_indices, probabilities, strict=True)
    ]


def _suggest_action(probabilities: Array, *, is_low_density: bool) -> str:
    ranked_clusters = np.argsort(-probabilities, kind="stable")
    if probabilities.max() >= UNCERTAINTY_THRESHOLD:
        return f"Confident: treat it as cluster {ranked_clusters[0]}."
    if is_low_density:
        return "Unusual, far from every cluster: check it for errors."
    clusters_text = formatting.format_list([str(cluster) for cluster in ranked_clusters[:2]])
    return f"Borderline: test the actions of clusters {clusters_text} on it."


def _get_variances(model: GaussianMixture) -> Array:
    """Return the variance of each component in each dimension."""
    variances = model.covariances_
    if model.covariance_type == "spherical":
        variances = variances[:, None]
    elif model.covariance_type != "diag":
        variances = np.diagonal(variances, axis1=-2, axis2=-1)
    return np.broadcast_to(variances, model.means_.shape)
