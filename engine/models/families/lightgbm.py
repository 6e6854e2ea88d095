"""LightGBM's gradient boosting."""

import importlib
import importlib.util
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, override

from engine.models.dataset_stats import DatasetStats
from engine.models.family import MAX_SAMPLES_PARAM, Array, Hyperparameters, ModelFamily, is_early_stopping_enabled
from engine.schema.exceptions import UsageError

_MIN_ROWS_FOR_LARGE_TREES = 10_000
_MIN_COLUMNS_FOR_SAMPLING = 5
_MAX_COLUMNS_FOR_FINE_BINS = 150  # Beyond this, scanning the histograms takes most of the time.
# Below these row counts a forest scores higher. With many classes it is also faster, since each adds a tree per round.
_MIN_ROWS_AS_DEFAULT_MODEL = {"classification": 1500, "regression": 600}
_MAX_CLASSES_TO_REPLACE_FOREST = 5
_LARGE_DATA_ROWS = 250_000
_LARGE_DATA_DEFAULTS = {
    MAX_SAMPLES_PARAM: _LARGE_DATA_ROWS,
    "learning_rate": 0.3,
    "early_stopping_round": 5,
    "early_stopping_min_delta": 1e-4,
    "max_bin": 63,
    "subsample_for_bin": 50_000,
}
# The names in LightGBM's parameter reference, for which the estimator has those of its scikit-learn interface.
_PARAM_ALIASES = {
    "num_iterations": "n_estimators",
    "min_data_in_leaf": "min_child_samples",
    "min_sum_hessian_in_leaf": "min_child_weight",
    "min_gain_to_split": "min_split_gain",
    "bagging_fraction": "subsample",
    "bagging_freq": "subsample_freq",
    "feature_fraction": "colsample_bytree",
    "lambda_l1": "reg_alpha",
    "lambda_l2": "reg_lambda",
    "bin_construct_sample_cnt": "subsample_for_bin",
}


class LightGBMFamily(ModelFamily):
    """The default model for most tables. It stops early unless `n_estimators` is set or the table is tiny."""

    @override
    def load_system_libraries(self) -> None:
        """Load only the wheel's binary if it is found, since importing the package takes a second."""
        import ctypes

        spec = importlib.util.find_spec("lightgbm")
        directories = (spec and spec.submodule_search_locations) or ()
        if paths := [path for directory in directories for path in Path(directory).glob("lib/lib_lightgbm.*")]:
            ctypes.CDLL(paths[0])
        else:
            importlib.import_module("lightgbm")

    @override
    def resolve_params(self, params: Hyperparameters, stats: DatasetStats) -> Hyperparameters:
        for alias, name in _PARAM_ALIASES.items():
            if alias in params and name in params:
                raise UsageError(f"{alias} and {name} are the same {self.name} parameter. Set one.", option="param")
        return super().resolve_params({_PARAM_ALIASES.get(name, name): params[name] for name in params}, stats)

    @override
    def get_defaults(self, params: Hyperparameters, stats: DatasetStats) -> Hyperparameters:
        early_stopping = is_early_stopping_enabled(params, "n_estimators", stats)
        defaults = {"max_bin": 63 if stats.column_count > _MAX_COLUMNS_FOR_FINE_BINS else 255}
        defaults |= _get_large_data_defaults(params, stats)
        return defaults | {
            "early_stopping": early_stopping,
            "n_estimators": 500 if early_stopping else 100,
            # Without regularization, leaves that contain a rare class get extreme values.
            "reg_lambda": 1.0,
            "num_leaves": 31 if stats.row_count >= _MIN_ROWS_FOR_LARGE_TREES else 12,
            "min_child_samples": max(1, min(20, stats.row_count // 10)),
            "colsample_bytree": 0.7 if stats.column_count >= _MIN_COLUMNS_FOR_SAMPLING else 1.0,
            # LightGBM ignores `subsample` at a frequency of 0.
            "subsample_freq": int(params.get("subsample", 1) != 1),
        }

    @override
    def describe_large_data_defaults(self, params: Hyperparameters, stats: DatasetStats) -> str | None:
        if not (defaults := _get_large_data_defaults(params, stats)):
            return None
        return (
            f"With {stats.row_count:,} rows, {self.name} uses learning rate {defaults['learning_rate']} and "
            f"{defaults['max_bin']} bins, and stops earlier. "
            "The parameter learning_rate=0.1 is slower, and may score higher."
        )

    @override
    def sample_training_rows(self, estimator: Any, y: Array) -> tuple[Array, Array] | None:
        # Class weights depend on all rows.
        return None if getattr(estimator, "class_weight", None) else estimator.select_sample(y)

    @override
    def get_default_priority(self, stats: DatasetStats) -> int:
        is_large_enough = stats.row_count >= _MIN_ROWS_AS_DEFAULT_MODEL[stats.problem_type]
        return 25 if is_large_enough and stats.output_count <= _MAX_CLASSES_TO_REPLACE_FOREST else 15

    @override
    def build_stored_form(self, estimator: Any) -> Any:
        import numpy as np

        from engine.array_models.estimators import wrap_margin_model
        from engine.array_models.lightgbm_trees import parse_lightgbm_trees
        from engine.array_models.trees import join_trees

        trees = parse_lightgbm_trees(estimator.booster_.model_to_string())
        intercepts = np.zeros(estimator.booster_.num_model_per_iteration())  # The first trees include them.
        return wrap_margin_model(join_trees(trees, intercepts, is_averaged=False, round_to_float32=False), estimator)

    @override
    def predict_grid(
        self, estimator: Any, y_train: Array, matrix: Any, grid_points: Sequence[Hyperparameters]
    ) -> list[Array]:
        from engine.array_models.base import compute_class_probabilities

        totals = {0: 0}  # By iteration count, so that each tree is traversed once.
        for start, stop in pairwise(sorted({0, *(grid_point["n_estimators"] for grid_point in grid_points)})):
            is_trained = start < estimator.booster_.current_iteration()  # It stops once no leaf can be split.
            totals[stop] = totals[start] + (estimator.compute_outputs(matrix, start, stop - start) if is_trained else 0)
        outputs: list[Any] = [totals[grid_point["n_estimators"]] for grid_point in grid_points]
        return list(map(compute_class_probabilities, outputs)) if hasattr(estimator, "classes_") else outputs


def _get_large_data_defaults(params: Hyperparameters, stats: DatasetStats) -> Hyperparameters:
    """Return faster defaults for a very large table, unless `params` sets the learning rate or the round count."""
    is_overridden = params.keys() & {"learning_rate", "n_estimators", "num_iterations"}
    return _LARGE_DATA_DEFAULTS if stats.row_count > _LARGE_DATA_ROWS and not is_overridden else {}


FAMILY = LightGBMFamily(
    name="lightgbm",
    description="LightGBM: fast gradient boosting",
    estimators={
        "classification": "engine.estimators.boosted_trees:LightGBMClassifier",
        "regression": "engine.estimators.boosted_trees:LightGBMRegressor",
    },
    libraries=("lightgbm",),
    installation_advice="Install OpenMP: apt install libgomp1, dnf install libgomp, or brew install libomp.",
    target_scaling="standardize",  # LightGBM rounds the target to float32.
    search_space={"num_leaves": [3, 6, 12, 31], "learning_rate": [0.03, 0.1, 0.3]},
    cost_rank=55,
    complexity_rank=58,
    display_rank=90,
    subsampling_clause="{models} samples about {size} of them",
    early_stopping_param="early_stopping",
    shared_fit_param="n_estimators",
)
