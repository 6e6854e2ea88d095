"""Linear, constant, log-link, naive Bayes and Gaussian mixture models."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from engine.array_models.base import Array, ArrayModel, compute_softmax, require, require_count


@dataclass(frozen=True)
class LinearModel:
    """An affine function. `coefficients` is outputs × features."""

    coefficients: Array
    intercepts: Array

    def validate(self, feature_count: int) -> int:
        require_count("features", self.coefficients.shape[1], feature_count)
        return len(self.intercepts)

    def compute_outputs(self, matrix: Any) -> Array:
        return np.asarray(matrix @ self.coefficients.T + self.intercepts)


@dataclass(frozen=True)
class ConstantModel:
    """The same `outputs` for every row."""

    outputs: Array

    def validate(self, feature_count: int) -> int:
        return len(self.outputs)

    def compute_outputs(self, matrix: Any) -> Array:
        return np.tile(self.outputs, (matrix.shape[0], 1))


@dataclass(frozen=True)
class LogLinkModel:
    """The exponential of the outputs of `model`, as in Poisson and gamma regression."""

    model: ArrayModel

    def validate(self, feature_count: int) -> int:
        return self.model.validate(feature_count)

    def compute_outputs(self, matrix: Any) -> Array:
        return np.asarray(np.exp(self.model.compute_outputs(matrix)))


@dataclass(frozen=True)
class GaussianBayes:
    """Class probabilities from independent Gaussian features. `means` and `variances` are classes × features."""

    priors: Array
    means: Array
    variances: Array

    def validate(self, feature_count: int) -> int:
        require_count("features", self.means.shape[1], feature_count)
        require((self.priors >= 0).all() and (self.variances >= 0).all(), "a prior or a variance is negative")
        return len(self.priors)

    def compute_outputs(self, matrix: Any) -> Array:
        log_likelihoods = [
            -0.5 * np.log(2 * np.pi * variances).sum() - 0.5 * ((matrix - means) ** 2 / variances).sum(axis=1)
            for means, variances in zip(self.means, self.variances, strict=True)
        ]
        with np.errstate(divide="ignore"):
            return compute_softmax(np.log(self.priors) + np.column_stack(log_likelihoods))


@dataclass(frozen=True)
class BernoulliBayes:
    """Class probabilities from independent binary features: those above `threshold`, or as given if it is None."""

    log_odds: LinearModel
    threshold: float | None

    def validate(self, feature_count: int) -> int:
        return self.log_odds.validate(feature_count)

    def compute_outputs(self, matrix: Any) -> Array:
        indicators = matrix if self.threshold is None else (matrix > self.threshold).astype(float)
        return compute_softmax(self.log_odds.compute_outputs(indicators))


@dataclass(frozen=True)
class GaussianComponents:
    """A Gaussian mixture. `precision_factors` has each component's Cholesky factor, or only its diagonal."""

    weights: Array
    means: Array
    precision_factors: Array

    def validate(self, feature_count: int) -> int:
        require_count("features", self.means.shape[1], feature_count)
        require((self.weights > 0).all(), "a component's weight is not positive")
        return len(self.weights)

    def predict_proba(self, points: Array) -> Array:
        """Return the posterior probability of each component for each of `points`."""
        log_densities = []
        for means, factor in zip(self.means, self.precision_factors, strict=True):
            is_diagonal = factor.ndim == 1
            whitened = (points - means) * factor if is_diagonal else (points - means) @ factor
            log_determinant = np.log(factor if is_diagonal else factor.diagonal()).sum()
            log_densities.append(log_determinant - 0.5 * np.square(whitened).sum(axis=1))
        return compute_softmax(np.log(self.weights) + np.column_stack(log_densities))
