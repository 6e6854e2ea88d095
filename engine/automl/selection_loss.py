"""The loss that automatic training minimizes. It is smooth, so selecting on it overfits less than on AUC or F1."""

from collections.abc import Sequence

import numpy as np

from engine.preprocessing import resampling
from engine.problem.problem import Problem
from engine.schema.metrics import MetricName
from engine.schema.recipe import Recipe
from engine.tables.array_types import Array
from engine.training.cross_validation import FoldResult

_MIN_PROBABILITY = 1e-4  # Limits the influence of one row, such as that of a class absent from the training side.
_ABSOLUTE_ERROR_METRICS = ("mae", "median_ae", "mape")


class SelectionLoss:
    """Log loss, or for regression the squared or absolute error, as the study's metric suggests.

    If `base_recipe` rebalances the classes, every class has the same total weight, or selection would undo it.
    """

    def __init__(self, problem: Problem, base_recipe: Recipe) -> None:
        self._y, self._is_regression = problem.y, problem.is_regression
        self._is_absolute = problem.metric in _ABSOLUTE_ERROR_METRICS
        self._row_weights: Array | None = None
        development_y = problem.y[problem.development_indices]
        self._scale = float(development_y.std()) or 1.0
        self.is_rebalanced = base_recipe.weighted or base_recipe.resampling not in (None, "tomek")
        if self.is_rebalanced:
            class_counts = np.bincount(development_y, minlength=problem.output_count)
            self._row_weights = resampling.compute_class_weights(class_counts)[problem.y]
        elif problem.metric == "mape":
            self._row_weights = 1 / np.maximum(np.abs(problem.y), 1e-9 * self._scale)

    @property
    def title(self) -> str:
        if not self._is_regression:
            return "log loss"
        return "absolute error" if self._is_absolute else "squared error"

    @property
    def signal_metric(self) -> MetricName:
        """The metric on which a model that has learned anything beats the baseline."""
        if not self._is_regression:
            return "auc"
        return "mae" if self._is_absolute else "rmse"

    def reduce_response(self, response: Array, row_indices: Array) -> Array:
        """Return each row's scaled residual, or the probability of its class. Both are linear in `response`."""
        y = self._y[row_indices]
        reduced: Array = (response[:, 0] - y) / self._scale if self._is_regression else response[np.arange(len(y)), y]
        return reduced

    def compute_reduced_losses(self, reduced: Array, row_indices: Array) -> Array:
        """Return the mean loss along the last axis of `reduced`, which holds results of `reduce_response`."""
        if not self._is_regression:
            row_losses = -np.log(np.maximum(reduced, _MIN_PROBABILITY))
        else:
            row_losses = np.abs(reduced) if self._is_absolute else reduced**2
        weights = None if self._row_weights is None else self._row_weights[row_indices]
        return np.asarray(np.average(row_losses, axis=-1, weights=weights))

    def compute_loss(self, response: Array, row_indices: Array) -> float:
        """Return the mean loss of `response` for the table rows `row_indices`."""
        return float(self.compute_reduced_losses(self.reduce_response(response, row_indices), row_indices))

    def compute_fold_loss(self, fold_results: Sequence[FoldResult]) -> float:
        """Return the mean loss over the rows of `fold_results`."""
        reduced = np.concatenate([self.reduce_response(result.response, result.row_indices) for result in fold_results])
        row_indices = np.concatenate([result.row_indices for result in fold_results])
        return float(self.compute_reduced_losses(reduced, row_indices))
