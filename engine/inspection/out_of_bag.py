"""A forest's out-of-bag error as a function of its number of trees."""

import copy
import itertools
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.utils.class_weight import compute_sample_weight

from engine.array_models.target_transform import TargetTransform
from engine.problem.problem import Dataset
from engine.problem.response import apply_threshold
from engine.problem.splitters import Fold
from engine.runtime import worker
from engine.tables.array_types import Array
from engine.training.cross_validation import FitSpec
from engine.training.fit_errors import translate_fit_errors
from engine.training.pipeline import prepare_training

_BATCH_COUNT = 20
_WITHHELD_SUBSET_COUNT = 5


class _ClassificationError:
    """The out-of-bag error rate. It is defined once every class has a scored row, and weights each by its size."""

    def __init__(self, y: Array, class_count: int, positive_class: int, threshold: float | None) -> None:
        self._y = y
        self._positive_class = positive_class
        self._threshold = threshold
        self._votes = np.zeros((len(y), class_count))
        self._class_counts = np.bincount(y)
        self._error_mask = np.zeros(len(y), bool)
        self._evaluated_mask = np.zeros(len(y), bool)

    def add_tree(self, tree: Any, matrix: Array, oob_indices: Array) -> float | None:
        """Add the votes of `tree` for the rows `oob_indices` of `matrix`, and return the error so far."""
        votes = self._votes[oob_indices]
        votes[:, np.flatnonzero(self._class_counts)] += tree.predict_proba(matrix[oob_indices], check_input=False)
        self._votes[oob_indices], self._evaluated_mask[oob_indices] = votes, True
        if self._threshold is None:
            y_pred = votes.argmax(axis=1)
        else:
            y_pred = apply_threshold(votes / votes.sum(axis=1, keepdims=True), self._positive_class, self._threshold)
        self._error_mask[oob_indices] = y_pred != self._y[oob_indices]
        evaluated_counts = np.bincount(self._y, self._evaluated_mask)
        if not evaluated_counts[self._class_counts > 0].all():
            return None
        class_errors = np.bincount(self._y, self._error_mask) / np.maximum(evaluated_counts, 1)
        return float(class_errors @ self._class_counts / len(self._y))


class _RegressionError:
    """The out-of-bag RMSE in the units of `y`. Trees are averaged on their own scale, as the forest does."""

    def __init__(self, y: Array, target_transform: TargetTransform) -> None:
        self._y = y
        self._target_transform = target_transform
        self._totals = np.zeros(len(y))
        self._tree_counts = np.zeros(len(y), int)
        self._squared_errors = np.zeros(len(y))

    def add_tree(self, tree: Any, matrix: Array, oob_indices: Array) -> float | None:
        """Add the predictions of `tree` for the rows `oob_indices` of `matrix`, and return the error so far."""
        self._totals[oob_indices] += tree.predict(matrix[oob_indices], check_input=False)
        self._tree_counts[oob_indices] += 1
        y_pred = self._target_transform.inverse_transform(self._totals[oob_indices] / self._tree_counts[oob_indices])
        self._squared_errors[oob_indices] = (self._y[oob_indices] - y_pred) ** 2
        evaluated_count = np.count_nonzero(self._tree_counts)
        return float(np.sqrt(self._squared_errors.sum() / evaluated_count)) if evaluated_count else None


def compute_error_curve(
    dataset: Dataset, fold: Fold, fit_spec: FitSpec, positive_class: int, threshold: float | None
) -> list[tuple[int, float]]:
    """Fit a forest and return (tree count, out-of-bag error) points, which are also sent as progress events.

    A row is included once it is out of bag for some tree. Unweighted, the warm-started batches give the same trees as
    a single fit.
    """
    curve: list[tuple[int, float]] = []
    with translate_fit_errors(fit_spec.recipe), warnings.catch_warnings():
        # The warning concerns warm starts on different data, but every batch uses the same rows.
        warnings.filterwarnings("ignore", "class_weight presets")
        training = prepare_training(dataset, fold.train_indices, fit_spec.recipe, fit_spec.stats, fit_spec.seed)
        forest, y, matrix = training.estimator, training.y, training.matrix.astype(np.float32, order="C")
        oob_error = (
            _RegressionError(dataset.y[fold.train_indices], training.target_transform)
            if training.target_transform
            else _ClassificationError(y, dataset.output_count, positive_class, threshold)
        )
        batch_weights = _iter_batch_weights(forest, y, training.fit_params.get("sample_weight"))
        tree_count, total_tree_count = 0, forest.n_estimators
        while tree_count < total_tree_count:
            batch_end = min(total_tree_count, tree_count + -(-total_tree_count // _BATCH_COUNT))
            forest.set_params(warm_start=True, oob_score=False, n_estimators=batch_end).fit(
                matrix, y, sample_weight=next(batch_weights)
            )
            tree_batch, reported_count = copy.copy(forest), len(curve)
            tree_batch.estimators_ = forest.estimators_[tree_count:]
            for tree, in_bag_indices in zip(tree_batch.estimators_, tree_batch.estimators_samples_, strict=True):
                oob_indices = np.flatnonzero(np.bincount(in_bag_indices, minlength=len(y)) == 0)
                tree_count += 1
                if (error := oob_error.add_tree(tree, matrix, oob_indices)) is not None:
                    curve.append((tree_count, error))
            worker.report_progress(curve[reported_count:])
    return curve


def _iter_batch_weights(forest: Any, y: Array, sample_weights: Array | None) -> Iterator[Array | None]:
    """Return an endless iterator of each batch's sample weights, into which the `class_weight` of `forest` is moved.

    A weighted forest bootstraps by weight, so every tree would draw every row of a rare class. Each batch therefore
    gives zero weight to a different fraction of each class.
    """
    if getattr(forest, "class_weight", None) not in (None, "balanced_subsample"):
        sample_weights = compute_sample_weight(forest.class_weight, y)
        forest.set_params(class_weight=None)
    if sample_weights is None:
        return itertools.repeat(None)
    subset_indices = np.argsort(np.argsort(y, kind="stable")) % _WITHHELD_SUBSET_COUNT
    return itertools.cycle([sample_weights * (subset_indices != index) for index in range(_WITHHELD_SUBSET_COUNT)])
