"""Ridge and logistic regression on a basis expansion: splines or random Fourier features."""

import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.kernel_approximation import RBFSampler
from sklearn.linear_model import LogisticRegression, Ridge

from engine.array_models.base import Array
from engine.array_models.basis_functions import append_fourier_features, append_splines, map_row_blocks, scale_and_clip
from engine.estimators.base import (
    OutputClassifier,
    OutputEstimator,
    OutputRegressor,
    fit_knots,
    fit_robust_scaling,
    require_positive,
)

MAX_SPLINE_FEATURES = 100


@dataclass(eq=False, repr=False, kw_only=True)
class BasisEstimator(OutputEstimator):
    """A linear model of the scaled, softly clipped features and a basis. `alpha` is the L2 penalty, or 1 / C."""

    alpha: float = 1.0
    max_iter: int = 200  # Of logistic regression.

    def fit_basis(self, matrix: Array, targets: Array) -> None:
        raise NotImplementedError

    def append_basis(self, matrix: Array) -> Array:
        raise NotImplementedError

    def fit(self, X: Any, y: Array, sample_weight: Array | None = None) -> Self:
        require_positive("alpha", self.alpha)
        targets, weights = self.encode_target(y, sample_weight)
        self.centers_, self.scales_ = fit_robust_scaling(X)
        matrix = scale_and_clip(X, self.centers_, self.scales_).astype(np.float32)
        self.fit_basis(matrix, targets)
        expanded = map_row_blocks(self.append_basis, matrix)
        if hasattr(self, "classes_"):
            model = LogisticRegression(C=1 / self.alpha, max_iter=self.max_iter)
        else:  # The normal equations are too ill-conditioned for float32.
            model, expanded = Ridge(self.alpha, copy_X=False), expanded.astype(float)
        means = expanded.mean(axis=0)
        expanded -= means  # L-BFGS converges in fewer iterations.
        with warnings.catch_warnings(action="ignore"):
            model.fit(expanded, targets, weights)
        self.coefficients_ = np.atleast_2d(model.coef_).astype(float)
        self.intercepts_ = model.intercept_ - self.coefficients_ @ means
        return self

    def compute_outputs(self, X: Any) -> Array:
        def compute_block(block: Array) -> Any:
            expanded = self.append_basis(scale_and_clip(block, self.centers_, self.scales_))
            return expanded @ self.coefficients_.T + self.intercepts_

        return map_row_blocks(compute_block, X)


@dataclass(eq=False, repr=False, kw_only=True)
class SplineEstimator(BasisEstimator):
    """An additive model with quadratic splines on `n_knots` quantiles of each continuous feature."""

    n_knots: int = 5

    def fit_basis(self, matrix: Array, targets: Array) -> None:
        if type(self.n_knots) is not int or self.n_knots < 2:
            raise ValueError(f"n_knots must be an integer of at least 2; got {self.n_knots!r}")
        self.knots_ = fit_knots(matrix, targets, self.n_knots, MAX_SPLINE_FEATURES)

    def append_basis(self, matrix: Array) -> Array:
        return append_splines(matrix, self.knots_)


@dataclass(eq=False, repr=False, kw_only=True)
class KernelEstimator(BasisEstimator):
    """Approximates an RBF kernel with `n_components` random Fourier features, so it stores no training row.

    The kernel's gamma is 1 / (`bandwidth`² × the total variance), which is the feature count if all are continuous.
    """

    n_components: int = 400
    bandwidth: float = 1.0

    def fit_basis(self, matrix: Array, targets: Array) -> None:
        require_positive("bandwidth", self.bandwidth)
        gamma = 1 / (self.bandwidth**2 * max(float(matrix.var(axis=0, dtype=float).sum()), 1))
        sampler = RBFSampler(gamma=gamma, n_components=self.n_components, random_state=self.random_state).fit(matrix)
        self.frequencies_, self.phases_ = sampler.random_weights_, sampler.random_offset_

    def append_basis(self, matrix: Array) -> Array:
        return append_fourier_features(matrix, self.frequencies_, self.phases_)


@dataclass(eq=False, repr=False, kw_only=True)
class SplineClassifier(OutputClassifier, SplineEstimator):
    """Logistic regression on splines."""


class SplineRegressor(OutputRegressor, SplineEstimator):
    """Ridge regression on splines."""


@dataclass(eq=False, repr=False, kw_only=True)
class KernelClassifier(OutputClassifier, KernelEstimator):
    """Logistic regression on random Fourier features."""


class KernelRegressor(OutputRegressor, KernelEstimator):
    """Ridge regression on random Fourier features."""
