"""k-nearest neighbors."""

from collections.abc import Sequence
from typing import Any, override

from engine.models.dataset_stats import DatasetStats
from engine.models.family import (
    MAX_SAMPLES_PARAM,
    SUBSAMPLE_SIZE,
    SUBSAMPLING_MIN_ROWS,
    Array,
    Hyperparameters,
    ModelFamily,
)

_MAX_COLUMNS_FOR_KD_TREE = 7
_DISTANCE_METRICS = ("Euclidean", "Manhattan", "Chebyshev", "Minkowski", "Hamming", "Canberra", "BrayCurtis")


class NearestNeighborsFamily(ModelFamily):
    """One neighbor search serves every smaller `n_neighbors` and both weightings."""

    @override
    def get_defaults(self, params: Hyperparameters, stats: DatasetStats) -> Hyperparameters:
        if stats.row_count <= SUBSAMPLING_MIN_ROWS:
            return {"n_neighbors": 5}
        # scikit-learn would use a k-d tree for up to 15 columns, where it is many times slower than brute force.
        algorithm = "auto" if stats.column_count <= _MAX_COLUMNS_FOR_KD_TREE else "brute"
        return {"n_neighbors": 5, MAX_SAMPLES_PARAM: SUBSAMPLE_SIZE, "algorithm": algorithm}

    @override
    def limit_to_row_count(self, estimator: Any, row_count: int) -> None:
        if isinstance(estimator.n_neighbors, int):
            estimator.set_params(n_neighbors=min(estimator.n_neighbors, row_count))

    @override
    def split_shared_params(self, params: Hyperparameters) -> tuple[Hyperparameters, Hyperparameters]:
        shared_params, grid_point = super().split_shared_params(params)
        if not grid_point or params["weights"] not in ("uniform", "distance"):
            return params, {}
        grid_point["weights"] = shared_params.pop("weights")
        if params["metric"] == "minkowski" and params["p"] in (1, 2) and not params["metric_params"]:
            shared_params |= {"metric": "manhattan" if params["p"] == 1 else "euclidean", "p": 2}
        return shared_params, grid_point

    @override
    def build_stored_form(self, estimator: Any) -> Any | None:
        from engine.array_models.estimators import wrap_array_model
        from engine.sklearn_internals.fitted_state import extract_neighbors

        if estimator.metric_params or not isinstance(estimator.metric, str) or callable(estimator.weights):
            return None
        return wrap_array_model(extract_neighbors(estimator), estimator)

    @override
    def predict_grid(
        self, estimator: Any, y_train: Array, matrix: Any, grid_points: Sequence[Hyperparameters]
    ) -> list[Array]:
        import numpy as np

        distances, neighbor_indices = estimator.kneighbors(matrix, min(estimator.n_neighbors + 1, len(y_train)))
        neighbors_by_k = {}
        for k in {grid_point["n_neighbors"] for grid_point in grid_points}:
            neighbors_by_k[k] = k_distances, k_indices = distances[:, :k].copy(), neighbor_indices[:, :k].copy()
            if k < distances.shape[1]:
                # scikit-learn's choice among equidistant neighbors depends on k, so rows with a tie are queried again.
                tied_rows = np.flatnonzero(np.isclose(distances[:, k - 1], distances[:, k], rtol=1e-9, atol=0))
                if len(tied_rows):
                    k_distances[tied_rows], k_indices[tied_rows] = estimator.kneighbors(matrix[tied_rows], k)
        votes = ((*neighbors_by_k[grid_point["n_neighbors"]], grid_point["weights"]) for grid_point in grid_points)
        classes = getattr(estimator, "classes_", None)
        return [
            _average_targets(k_distances, y_train[k_indices], weighting, classes)
            for k_distances, k_indices, weighting in votes
        ]


def _average_targets(distances: Array, targets: Array, weighting: str, classes: Array | None) -> Array:
    """Return the weighted fraction of each of `classes` among each row's `targets`, or else their weighted mean."""
    import numpy as np

    weights = np.ones_like(distances)
    if weighting == "distance":
        exact_match_mask = distances == 0
        inverse_distances = 1 / np.where(exact_match_mask, 1, distances)
        weights = np.where(exact_match_mask.any(axis=1, keepdims=True), exact_match_mask, inverse_distances)
    if classes is None:
        return np.asarray(np.average(targets, axis=1, weights=weights, keepdims=True))
    labels, class_count = np.searchsorted(classes, targets), len(classes)
    flat_indices = np.arange(len(labels))[:, None] * class_count + labels
    votes = np.bincount(flat_indices.ravel(), weights.ravel(), len(labels) * class_count).reshape(-1, class_count)
    return np.asarray(votes / votes.sum(axis=1, keepdims=True))


FAMILY = NearestNeighborsFamily(
    name="knn",
    description="k-nearest neighbors, with k = 5",
    estimators={
        "classification": "sklearn.neighbors:KNeighborsClassifier",
        "regression": "sklearn.neighbors:KNeighborsRegressor",
    },
    search_space={
        "n_neighbors": [1, 3, 5, 7, 9, 11, 15],
        "weights": ["uniform", "distance"],
        "metric": ["euclidean", "manhattan"],
    },
    cost_rank=50,
    complexity_rank=50,
    display_rank=30,
    is_default_member=True,
    needs_scaling=True,
    max_terms=None,
    supports_class_weights=False,
    needs_pipeline_subsampling=True,
    subsampling_clause="{models} searches {size} of them",
    shared_fit_param="n_neighbors",
    has_linear_shared_fit_cost=False,
    stores_training_rows=True,
    trusted_types=(
        "scipy.sparse._csr.csr_matrix",  # The training matrix, if it has text features.
        "sklearn.neighbors._ball_tree.BallTree",
        "sklearn.neighbors._kd_tree.KDTree",
        *(f"sklearn.metrics._dist_metrics.{name}Distance64" for name in _DISTANCE_METRICS),
    ),
)
