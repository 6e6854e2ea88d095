"""Fitted clusterings that assign new rows. Model files store them, so this module imports no scikit-learn."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from engine.tables.array_types import Array
from engine.tables.column import Column
from engine.unsupervised.scaling import FeatureScaler


@dataclass(frozen=True)
class KMeansModel:
    """Fitted k-means centers with their scaler and cluster names."""

    scaler: FeatureScaler
    centers: Array
    names: list[str]

    def compute_squared_distances(self, columns: Mapping[str, Column]) -> Array:
        """Return the squared Euclidean distances to the centers, with shape (rows, clusters)."""
        points = self.scaler.transform_columns(columns)
        return np.column_stack([np.square(points - center).sum(axis=1) for center in self.centers])


@dataclass(frozen=True)
class MixtureModel:
    """A fitted Gaussian mixture with its scaler and cluster names."""

    scaler: FeatureScaler
    model: Any  # scikit-learn's `GaussianMixture`, or its stored form.
    component_order: Array
    names: list[str]

    def predict_proba(self, columns: Mapping[str, Column]) -> Array:
        """Return membership probabilities with shape (rows, clusters)."""
        probabilities: Array = self.model.predict_proba(self.scaler.transform_columns(columns))[:, self.component_order]
        return probabilities
