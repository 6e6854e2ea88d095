"""Histogram gradient boosting."""

from collections.abc import Sequence
from typing import Any, override

from engine.models.dataset_stats import DatasetStats
from engine.models.family import Array, Hyperparameters, ModelFamily, is_early_stopping_enabled, select_stages

_MIN_ROWS_FOR_LARGE_TREES = 10_000
# Above this row count, the last hundred iterations would take most of the time and add little to the score.
_LARGE_DATA_ROWS = 250_000
_LARGE_DATA_DEFAULTS = {"learning_rate": 0.3, "tol": 1e-4, "n_iter_no_change": 5}


class BoostingFamily(ModelFamily):
    """The default model if LightGBM is unavailable. Stops early unless `max_iter` is set or the table is tiny."""

    @override
    def import_dependencies(self, class_count: int) -> None:
        super().import_dependencies(class_count)
        if class_count > 2:
            import scipy.stats  # noqa: F401  The multinomial loss loads it lazily.

    @override
    def get_defaults(self, params: Hyperparameters, stats: DatasetStats) -> Hyperparameters:
        early_stopping = is_early_stopping_enabled(params, "max_iter", stats)
        return _get_large_data_defaults(params, stats) | {
            "early_stopping": early_stopping,
            "max_iter": 500 if early_stopping else 100,
            # Without regularization, leaves that contain a rare class get extreme values.
            "l2_regularization": 1.0,
            # On a small table, large trees overfit within a few iterations.
            "max_leaf_nodes": 31 if stats.row_count >= _MIN_ROWS_FOR_LARGE_TREES else 12,
            # With scikit-learn's default of 20, a small table cannot be split at all.
            "min_samples_leaf": max(1, min(20, stats.row_count // 10)),
        }

    @override
    def describe_large_data_defaults(self, params: Hyperparameters, stats: DatasetStats) -> str | None:
        if not (defaults := _get_large_data_defaults(params, stats)):
            return None
        return (
            f"With {stats.row_count:,} rows, {self.name} uses learning rate {defaults['learning_rate']} and "
            "stops earlier. The parameter learning_rate=0.1 is slower, and may score higher."
        )

    @override
    def get_default_priority(self, stats: DatasetStats) -> int:
        return 10

    @override
    def build_stored_form(self, estimator: Any) -> Any | None:
        from engine.array_models.estimators import ArrayRegressor, MarginClassifier
        from engine.array_models.parametric import LogLinkModel
        from engine.sklearn_internals.fitted_state import extract_boosted_trees

        if estimator.is_categorical_ is not None:  # Stored trees have only threshold splits.
            return None
        trees = extract_boosted_trees(estimator)
        if hasattr(estimator, "classes_"):
            return MarginClassifier(trees, estimator.classes_)
        return ArrayRegressor(LogLinkModel(trees) if estimator.loss in ("poisson", "gamma") else trees)

    @override
    def predict_grid(
        self, estimator: Any, y_train: Array, matrix: Any, grid_points: Sequence[Hyperparameters]
    ) -> list[Array]:
        iteration_counts = [grid_point["max_iter"] for grid_point in grid_points]
        if not hasattr(estimator, "classes_"):
            return select_stages((stage[:, None] for stage in estimator.staged_predict(matrix)), iteration_counts)
        return select_stages(estimator.staged_predict_proba(matrix), iteration_counts)


def _get_large_data_defaults(params: Hyperparameters, stats: DatasetStats) -> Hyperparameters:
    """Return faster defaults for a very large table, unless `params` sets `learning_rate` or `max_iter`."""
    is_overridden = "learning_rate" in params or "max_iter" in params
    return _LARGE_DATA_DEFAULTS if stats.row_count > _LARGE_DATA_ROWS and not is_overridden else {}


FAMILY = BoostingFamily(
    name="boosting",
    description="Histogram-based gradient boosting",
    estimators={
        "classification": "sklearn.ensemble:HistGradientBoostingClassifier",
        "regression": "sklearn.ensemble:HistGradientBoostingRegressor",
    },
    target_scaling="scale",  # The tolerance of early stopping is absolute.
    search_space={"max_leaf_nodes": [3, 6, 12, 31], "learning_rate": [0.03, 0.1, 0.3]},
    cost_rank=60,
    complexity_rank=60,
    display_rank=80,
    early_stopping_param="early_stopping",
    bin_count_param="max_bins",
    shared_fit_param="max_iter",
    trusted_types=("sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",),
)
