"""Removes what a fitted estimator retains of its training run but does not need in order to predict."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

# The first three have an entry per training row. skops cannot serialize the others, which a scorer leaves behind.
_TRAINING_ATTRIBUTES = ("_sample_weight", "oob_decision_function_", "oob_prediction_", "_scorer", "_raw_predict")


def remove_training_state(value: Any) -> None:
    """Remove the training state of every estimator in `value`, in place. Predictions do not change."""
    if isinstance(value, list | tuple):
        for item in value:
            remove_training_state(item)
    elif isinstance(value, BaseEstimator):
        for name in _TRAINING_ATTRIBUTES:
            vars(value).pop(name, None)
        remove_training_state(list(vars(value).values()))
    if isinstance(value, HistGradientBoostingClassifier | HistGradientBoostingRegressor) and hasattr(
        value, "_bin_mapper"
    ):
        # The bin edges of a numeric feature lie between each pair of consecutive training values.
        bin_mapper = value._bin_mapper
        for index in np.flatnonzero(bin_mapper.is_categorical_ == 0):
            bin_mapper.bin_thresholds_[index] = np.empty(0)
