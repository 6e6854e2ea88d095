"""LightGBM with one thread, deterministic results and early stopping on a given validation set."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import lightgbm
import numpy as np

from engine.array_models.base import Array
from engine.array_models.basis_functions import snap_to_zero
from engine.estimators.base import (
    OutputClassifier,
    OutputEstimator,
    OutputRegressor,
    encode_validation_set,
    require_positive,
)


def sample_rows(strata: Array, max_count: int, seed: int | None) -> tuple[Array, Array]:
    """Return the indices of `max_count` rows, and weights that restore the frequencies of `strata`.

    The strata get equal shares of the sample, so that a rare class keeps all its rows.
    """
    counts = np.bincount(strata)
    smaller_totals = np.cumsum(sorted_counts := np.sort(counts)) - sorted_counts
    max_stratum_count = np.max((max_count - smaller_totals) / np.arange(len(counts), 0, -1))
    probabilities = np.minimum(max_stratum_count / counts, 1)[strata]
    keys = np.where(probabilities < 1, np.random.default_rng(seed).random(len(strata)) / probabilities, 0)
    row_indices = np.sort(np.argpartition(keys, max_count)[:max_count])
    weights = 1 / probabilities[row_indices]
    return row_indices, weights / weights.mean()


@dataclass(eq=False, repr=False, kw_only=True)
class LightGBMEstimator(OutputEstimator):
    """The parameters have LightGBM's names and defaults. With `early_stopping`, only the best iteration is kept."""

    n_estimators: int = 100
    learning_rate: float = 0.1
    num_leaves: int = 31
    max_depth: int = -1
    min_child_samples: int = 20
    min_child_weight: float = 0.001
    min_split_gain: float = 0.0
    subsample: float = 1.0
    subsample_freq: int = 0
    colsample_bytree: float = 1.0
    feature_fraction_bynode: float = 1.0
    reg_alpha: float = 0.0
    reg_lambda: float = 0.0
    max_delta_step: float = 0.0
    path_smooth: float = 0.0
    extra_trees: bool = False
    max_bin: int = 255
    min_data_in_bin: int = 3
    subsample_for_bin: int = 200_000
    max_samples: int | None = None  # Not LightGBM's: see `sample_rows`.
    early_stopping: bool = False
    early_stopping_round: int = 10
    early_stopping_min_delta: float = 0.0
    validation_fraction: float = 0.1  # For the caller, which passes these rows as `X_val`.

    def fit(
        self,
        X: Any,
        y: Array,
        sample_weight: Array | None = None,
        X_val: Any = None,
        y_val: Array | None = None,
        sample_weight_val: Array | None = None,
    ) -> Self:
        for name in ("n_estimators", "early_stopping_round"):
            require_positive(name, getattr(self, name), int)
        targets, weights = self.encode_target(y, sample_weight)
        if sample := self.select_sample(targets):
            rows, row_weights = sample
            X, targets, weights = X[rows], targets[rows], row_weights * (1 if weights is None else weights[rows])
        params = self.get_params() | {"num_threads": 1, "deterministic": True, "force_col_wise": True, "verbosity": -1}
        for name in ("class_weight", "early_stopping", "max_samples", "validation_fraction"):
            params.pop(name, None)
        for name, value in params.items():  # LightGBM's own message does not name the parameter.
            if not isinstance(value, Real) and not (name == "random_state" and value is None):
                raise ValueError(f"{name} must be a number or a boolean; got {value!r}")
        if (class_count := len(getattr(self, "classes_", ()))) > 2:
            params |= {"objective": "multiclass", "num_class": class_count}
        else:
            params["objective"] = "binary" if class_count else "regression"
        train_set, validation_sets = lightgbm.Dataset(snap_to_zero(X), targets, weight=weights), []
        if validation_set := encode_validation_set(self, X_val, y_val, sample_weight_val):
            validation_sets.append(train_set.create_valid(snap_to_zero(X_val), *validation_set[1:]))
        else:
            del params["early_stopping_round"]
        # Otherwise LightGBM reloads the model from text, which drops the rounds after the best but takes time.
        keeps_booster = not validation_sets
        booster = lightgbm.train(params, train_set, valid_sets=validation_sets, keep_training_booster=keeps_booster)
        self.booster_ = booster.free_dataset()
        return self

    def select_sample(self, y: Array) -> tuple[Array, Array] | None:
        """Return the result of `sample_rows` for the targets `y`, or None if they are within `max_samples`."""
        if self.max_samples is None:
            return None
        require_positive("max_samples", self.max_samples, int)
        if len(y) <= self.max_samples:
            return None
        is_classifier = isinstance(self, OutputClassifier)
        strata = np.unique(y).searchsorted(y) if is_classifier else np.zeros(len(y), int)
        return sample_rows(strata, self.max_samples, self.random_state)

    def compute_outputs(self, X: Any, start_iteration: int = 0, iteration_count: int | None = None) -> Array:
        """Return the sum of the trees of `iteration_count` iterations from `start_iteration`, or of all."""
        outputs = self.booster_.predict(
            snap_to_zero(X), start_iteration, iteration_count, raw_score=True, num_threads=1
        )
        return np.asarray(outputs).reshape(X.shape[0], self.booster_.num_model_per_iteration())

    @property
    def feature_importances_(self) -> Array:
        """The total gain of the splits on each feature."""
        return self.booster_.feature_importance("gain")


@dataclass(eq=False, repr=False, kw_only=True)
class LightGBMClassifier(OutputClassifier, LightGBMEstimator):
    """Minimizes the log loss."""


class LightGBMRegressor(OutputRegressor, LightGBMEstimator):
    """Minimizes the squared error."""
