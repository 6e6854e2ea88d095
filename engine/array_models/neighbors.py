"""k-nearest neighbors as its training rows and search parameters."""

import pkgutil
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, ClassVar

import numpy as np

from engine.array_models.base import Array, require, require_count, require_indices


@dataclass(frozen=True)
class DenseRows:
    """A matrix of rows × features."""

    values: Array

    def validate(self, row_count: int, feature_count: int) -> None:
        require(self.values.shape == (row_count, feature_count), f"the rows have the shape {self.values.shape}")

    def to_matrix(self) -> Array:
        return self.values


@dataclass(frozen=True)
class SparseRows:
    """A matrix in compressed sparse row format."""

    values: Array
    features: Array
    row_offsets: Array
    feature_count: int

    def validate(self, row_count: int, feature_count: int) -> None:
        require_count("features", self.feature_count, feature_count)
        require_count("row offsets", len(self.row_offsets), row_count + 1)
        require_indices("features", self.features, feature_count)
        is_sorted = (self.row_offsets[:-1] <= self.row_offsets[1:]).all()
        require(is_sorted and self.row_offsets[[0, -1]].tolist() == [0, len(self.values)], "row_offsets is invalid")

    def to_matrix(self) -> Any:
        from scipy import sparse

        shape = (len(self.row_offsets) - 1, self.feature_count)
        return sparse.csr_matrix((self.values, self.features, self.row_offsets), shape, copy=True)


@dataclass(frozen=True)
class NearestNeighbors:
    """A prediction from the `targets` of the nearest `rows`.

    The search index is rebuilt with scikit-learn's public estimator, because which of several equidistant rows count
    as neighbors depends on its search algorithm.
    """

    rows: DenseRows | SparseRows
    targets: Array
    n_neighbors: int
    weights: str
    metric: str
    p: float
    algorithm: str
    leaf_size: int

    _ESTIMATOR_PATH: ClassVar[str]
    _PREDICT_METHOD: ClassVar[str]

    def compute_outputs(self, matrix: Any) -> Array:
        predict = getattr(self._estimator, self._PREDICT_METHOD)
        # One thread, as in a worker: idle OpenMP threads busy-wait. The limit applies only to the calling thread.
        with _get_openmp_controller().limit(limits=1):
            return np.asarray(predict(matrix)).reshape(matrix.shape[0], -1)

    def _validate_rows(self, feature_count: int) -> None:
        self.rows.validate(len(self.targets), feature_count)
        require(1 <= self.n_neighbors <= len(self.targets), f"n_neighbors is {self.n_neighbors}")

    @cached_property
    def _estimator(self) -> Any:
        return pkgutil.resolve_name(self._ESTIMATOR_PATH)(
            self.n_neighbors,
            weights=self.weights,
            metric=self.metric,
            p=self.p,
            algorithm=self.algorithm,
            leaf_size=self.leaf_size,
        ).fit(self.rows.to_matrix(), self.targets)


class NeighborVote(NearestNeighbors):
    """Class probabilities. `targets` are class indices."""

    _ESTIMATOR_PATH, _PREDICT_METHOD = "sklearn.neighbors:KNeighborsClassifier", "predict_proba"

    def validate(self, feature_count: int) -> int:
        self._validate_rows(feature_count)
        class_count = len(np.unique(self.targets))
        require_indices("labels", self.targets, class_count)
        return class_count


class NeighborMean(NearestNeighbors):
    """The mean of the neighbors' `targets`."""

    _ESTIMATOR_PATH, _PREDICT_METHOD = "sklearn.neighbors:KNeighborsRegressor", "predict"

    def validate(self, feature_count: int) -> int:
        self._validate_rows(feature_count)
        return 1


@cache
def _get_openmp_controller() -> Any:
    """Return the controller of the loaded OpenMP libraries. Call it after scikit-learn has been imported."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="openmp")
