"""Models of scaled, softly clipped features: splines, random Fourier features and neural networks."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from engine.array_models import basis_functions
from engine.array_models.base import Array, ArrayModel, require, require_count, require_indices
from engine.array_models.estimators import ArrayRegressor, MarginClassifier, wrap_margin_model
from engine.array_models.parametric import LinearModel


@dataclass(frozen=True)
class SoftClippedModel:
    """`model` of the features after `scale_and_clip`."""

    centers: Array
    scales: Array
    model: ArrayModel

    def validate(self, feature_count: int) -> int:
        require_count("features", len(self.centers), feature_count)
        require((self.scales > 0).all(), "a scale is not positive")
        return self.model.validate(feature_count)

    def compute_outputs(self, matrix: Any) -> Array:
        return basis_functions.map_row_blocks(
            lambda block: self.model.compute_outputs(basis_functions.scale_and_clip(block, self.centers, self.scales)),
            matrix,
        )


def wrap_soft_clipped_model(model: ArrayModel, estimator: Any) -> MarginClassifier | ArrayRegressor:
    """Return `model` with the feature scaling and the methods of the fitted `estimator`."""
    return wrap_margin_model(SoftClippedModel(estimator.centers_, estimator.scales_, model), estimator)


@dataclass(frozen=True)
class SplineKnots:
    """The increasing `knots` of the feature at index `feature`."""

    feature: int
    knots: Array


def _validate_knots(splines: list[SplineKnots], feature_count: int) -> None:
    features = np.array([spline.feature for spline in splines], int)
    require_indices("splines", features, feature_count)
    require_count("distinct spline features", len(np.unique(features)), len(features))
    for spline in splines:
        require(len(spline.knots) > 1 and (np.diff(spline.knots) > 0).all(), "knots is not increasing")


@dataclass(frozen=True)
class SplineModel:
    """`linear` of the features, followed by the quadratic B-spline basis of each of `splines`."""

    splines: list[SplineKnots]
    linear: LinearModel

    def validate(self, feature_count: int) -> int:
        _validate_knots(self.splines, feature_count)
        return self.linear.validate(feature_count + sum(len(spline.knots) + 1 for spline in self.splines))

    def compute_outputs(self, matrix: Any) -> Array:
        knots_by_feature = {spline.feature: spline.knots for spline in self.splines}
        return self.linear.compute_outputs(basis_functions.append_splines(matrix, knots_by_feature))


@dataclass(frozen=True)
class FourierModel:
    """`linear` of the features, followed by random Fourier features. `frequencies` is features × components."""

    frequencies: Array
    phases: Array
    linear: LinearModel

    def validate(self, feature_count: int) -> int:
        require_count("features", len(self.frequencies), feature_count)
        require(len(self.phases), "phases is empty")
        return self.linear.validate(feature_count + len(self.phases))

    def compute_outputs(self, matrix: Any) -> Array:
        expanded = basis_functions.append_fourier_features(matrix, self.frequencies, self.phases)
        return self.linear.compute_outputs(expanded)


@dataclass(frozen=True)
class NetworkModel:
    """A feed-forward network with ReLU between its `layers`."""

    layers: list[LinearModel]

    def validate(self, feature_count: int) -> int:
        require(self.layers, "layers is empty")
        unit_count = feature_count
        for layer in self.layers:
            unit_count = layer.validate(unit_count)
        return unit_count

    def compute_outputs(self, matrix: Any) -> Array:
        weights, biases = [layer.coefficients.T for layer in self.layers], [layer.intercepts for layer in self.layers]
        return basis_functions.apply_layers(matrix, weights, biases)


@dataclass(frozen=True)
class RampModel:
    """`network` of the features, followed by a ramp between each two consecutive knots of `ramps`."""

    ramps: list[SplineKnots]
    network: NetworkModel

    def validate(self, feature_count: int) -> int:
        _validate_knots(self.ramps, feature_count)
        return self.network.validate(feature_count + sum(len(ramp.knots) - 1 for ramp in self.ramps))

    def compute_outputs(self, matrix: Any) -> Array:
        ramps = basis_functions.Ramps.from_knots({ramp.feature: ramp.knots for ramp in self.ramps})
        return self.network.compute_outputs(ramps.append_to(matrix))
