"""A multilayer perceptron."""

from collections.abc import Sequence
from copy import copy
from typing import Any, override

from engine.models.dataset_stats import DatasetStats
from engine.models.family import Array, Hyperparameters, ModelFamily, is_early_stopping_enabled

_MIN_ROWS_FOR_LARGE_BATCHES = 5000


class NetworkFamily(ModelFamily):
    """It stops early unless `max_iter` is set or the table is tiny."""

    @override
    def get_defaults(self, params: Hyperparameters, stats: DatasetStats) -> Hyperparameters:
        early_stopping = is_early_stopping_enabled(params, "max_iter", stats)
        return {
            "early_stopping": early_stopping,
            "max_iter": 100 if early_stopping else 20,
            "batch_size": 256 if stats.row_count < _MIN_ROWS_FOR_LARGE_BATCHES else 512,
        }

    @override
    def build_stored_form(self, estimator: Any) -> Any:
        from engine.array_models.nonlinear import NetworkModel, RampModel, SplineKnots, wrap_soft_clipped_model
        from engine.array_models.parametric import LinearModel

        layers = zip(estimator.coefs_, estimator.intercepts_, strict=True)
        network = NetworkModel([LinearModel(weights.T, biases) for weights, biases in layers])
        ramps = [SplineKnots(feature, knots) for feature, knots in estimator.knots_.items()]
        return wrap_soft_clipped_model(RampModel(ramps, network) if ramps else network, estimator)

    @override
    def prepare_grid(self, estimator: Any, grid_points: Sequence[Hyperparameters]) -> None:
        estimator.checkpoints = dict.fromkeys(grid_point["max_iter"] for grid_point in grid_points)

    @override
    def predict_grid(
        self, estimator: Any, y_train: Array, matrix: Any, grid_points: Sequence[Hyperparameters]
    ) -> list[Array]:
        network, responses = copy(estimator), []
        predict = network.predict_proba if hasattr(network, "classes_") else network.compute_outputs
        for grid_point in grid_points:
            network.coefs_, network.intercepts_ = estimator.checkpoints[grid_point["max_iter"]]
            responses.append(predict(matrix))
        return responses


FAMILY = NetworkFamily(
    name="mlp",
    description="Neural network: a multilayer perceptron",
    estimators={
        "classification": "engine.estimators.neural_network:NetworkClassifier",
        "regression": "engine.estimators.neural_network:NetworkRegressor",
    },
    search_space={"input_penalty": [0.0, 0.02, 0.05, 0.1], "n_bins": [0, 6]},
    cost_rank=65,
    complexity_rank=90,
    display_rank=110,
    needs_scaling=True,
    target_scaling="standardize",
    use_tfidf=False,
    early_stopping_param="early_stopping",
    shared_fit_param="max_iter",
)
