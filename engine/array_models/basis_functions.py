"""The feature transforms and forward passes that an estimator shares with its array model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from engine.array_models.base import Array

SOFT_CLIP_START = 3.0
SOFT_CLIP_WIDTH = 2.0
# LightGBM can split on either side of zero, where a normalized value is only the rounding error of its unit.
ZERO_TOLERANCE = 1e-6
PREDICTION_BLOCK_ROWS = 2048


def snap_to_zero(matrix: Array) -> Array:
    """Return `matrix` with the values within `ZERO_TOLERANCE` of zero replaced by zero."""
    noise_mask = (matrix > -ZERO_TOLERANCE) & (matrix <= ZERO_TOLERANCE) & (matrix != 0)
    return np.where(noise_mask, 0, matrix) if noise_mask.any() else matrix


def scale_and_clip(matrix: Array, centers: Array, scales: Array) -> Array:
    """Standardize `matrix`, and smoothly compress the values beyond `SOFT_CLIP_START` into `SOFT_CLIP_WIDTH`."""
    scaled: Array = np.subtract(matrix, centers, order="C")
    scaled /= scales
    tail_mask = np.abs(scaled) > SOFT_CLIP_START
    limits = np.copysign(SOFT_CLIP_START, scaled[tail_mask])
    scaled[tail_mask] = limits + SOFT_CLIP_WIDTH * np.tanh((scaled[tail_mask] - limits) / SOFT_CLIP_WIDTH)
    return scaled


def compute_spline_basis(values: Array, knots: Array) -> Array:
    """Return the `len(knots) + 1` quadratic B-splines of `values`. They are constant beyond the increasing `knots`."""
    values = values.clip(knots[0], knots[-1])
    intervals = knots[1:-1].searchsorted(values, side="right")
    padded_knots = np.pad(knots, 1, mode="edge")
    previous, start, stop, following = (padded_knots[intervals + offset] for offset in range(4))
    falling = (stop - values) ** 2 / ((stop - start) * (stop - previous))
    rising = (values - start) ** 2 / ((stop - start) * (following - start))
    basis, row_indices = np.zeros((len(values), len(knots) + 1), values.dtype), np.arange(len(values))
    for offset, column in enumerate((falling, 1 - falling - rising, rising)):
        basis[row_indices, intervals + offset] = column
    return basis


def append_splines(matrix: Array, knots_by_feature: dict[int, Array]) -> Array:
    """Return `matrix`, followed by the spline basis of each feature in `knots_by_feature`."""
    bases = [compute_spline_basis(matrix[:, feature], knots) for feature, knots in knots_by_feature.items()]
    return np.hstack([matrix, *bases], dtype=matrix.dtype)


@dataclass(frozen=True)
class Ramps:
    """A piecewise-linear encoding (Gorishniy et al., 2022): each ramp rises from 0 to 1 between two knots."""

    features: Array
    starts: Array
    widths: Array

    @classmethod
    def from_knots(cls, knots_by_feature: dict[int, Array]) -> Self:
        """Create a ramp for each pair of consecutive knots."""
        ramps = [(feature, *pair) for feature, knots in knots_by_feature.items() for pair in pairwise(knots)]
        features, starts, stops = np.array(ramps).reshape(-1, 3).T
        return cls(features.astype(int), starts, stops - starts)

    def append_to(self, matrix: Array) -> Array:
        """Return `matrix`, followed by the value of each ramp."""
        values = matrix.take(self.features, axis=1)
        values -= self.starts.astype(matrix.dtype)
        values /= self.widths.astype(matrix.dtype)
        return np.hstack([matrix, values.clip(0, 1, out=values)])


def append_fourier_features(matrix: Array, frequencies: Array, phases: Array) -> Array:
    """Return `matrix`, followed by random Fourier features. `frequencies` is features × components."""
    angles = matrix @ frequencies.astype(matrix.dtype) + phases.astype(matrix.dtype)
    return np.hstack([matrix, np.cos(angles) * (2 / len(phases)) ** 0.5])


def apply_layers(matrix: Array, weights: Sequence[Array], biases: Sequence[Array]) -> Array:
    """Return the outputs of a network with ReLU between its layers. Each of `weights` is inputs × outputs."""
    for index, (layer_weights, layer_biases) in enumerate(zip(weights, biases, strict=True)):
        matrix = (np.maximum(matrix, 0) if index else matrix) @ layer_weights + layer_biases
    return matrix


def map_row_blocks(function: Callable[[Array], Array], matrix: Array) -> Array:
    """Apply `function` to blocks of the rows of `matrix`, which bounds the memory of its intermediate arrays."""
    starts = range(0, max(len(matrix), 1), PREDICTION_BLOCK_ROWS)
    return np.concatenate([function(matrix[start : start + PREDICTION_BLOCK_ROWS]) for start in starts])
