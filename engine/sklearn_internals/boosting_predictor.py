"""Predicts with a boosting model after one column's values change, without traversing its trees again.

Each leaf of a tree is one bit of a mask. A column's value determines the reachable leaves, and a row ends in the
only leaf that all its columns allow. Leaf values are summed in the library's order, so results are bit-identical.
"""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from engine.array_models.base import Array, compute_class_probabilities
from engine.array_models.lightgbm_trees import parse_lightgbm_trees
from engine.array_models.trees import Tree
from engine.estimators.base import OutputEstimator
from engine.sklearn_internals.fitted_state import list_boosted_trees

_MAX_LEAVES = 64
_MAX_MASK_BITS = 100_000_000


def is_histogram_boosting(estimator: Any) -> bool:
    """Return whether `estimator` is scikit-learn's boosting, without importing that for one of Tenfold's own."""
    if isinstance(estimator, OutputEstimator):
        return False
    return type(estimator) in (HistGradientBoostingClassifier, HistGradientBoostingRegressor)


def is_supported(estimator: Any, row_count: int) -> bool:
    """Return whether `BoostingPredictor` supports `estimator` and its masks for `row_count` rows fit in memory."""
    if not (leaf_counts := [int(tree.leaf_mask.sum()) for tree in _list_trees(estimator)]):
        return False
    return max(leaf_counts) <= _MAX_LEAVES and sum(leaf_counts) * row_count <= _MAX_MASK_BITS


def _list_trees(estimator: Any) -> list[Tree]:
    """Return the trees of `estimator`, or [] unless it is a boosting model with only threshold splits."""
    if isinstance(estimator, OutputEstimator) and hasattr(estimator, "booster_"):  # Without importing LightGBM.
        return parse_lightgbm_trees(estimator.booster_.model_to_string())
    has_threshold_trees = is_histogram_boosting(estimator) and estimator.is_categorical_ is None
    return list_boosted_trees(estimator) if has_threshold_trees else []


def compute_split_gains(estimator: Any, feature_count: int) -> Array:
    """Return the total gain of the splits on each feature."""
    nodes = np.concatenate([tree.nodes for trees in estimator._predictors for tree in trees])
    splits = nodes[nodes["is_leaf"] == 0]
    return np.bincount(splits["feature_idx"], splits["gain"], feature_count)


class BoostingPredictor:
    """Predicts perturbed rows of `matrix` (no missing values). `source_columns` names each feature's table column."""

    def __init__(self, estimator: Any, matrix: Array, source_columns: Sequence[str]) -> None:
        self._estimator = estimator
        features = np.ascontiguousarray(matrix.T)
        self._trees = [_BitmaskTree(tree, features, source_columns) for tree in _list_trees(estimator)]
        if is_histogram_boosting(estimator):
            self._intercepts = estimator._baseline_prediction.T
        else:
            self._intercepts = np.zeros((estimator.booster_.num_model_per_iteration(), 1))

    def predict_perturbed(self, column: str, row_indices: Array, donor_matrix: Array, donor_indices: Array) -> Array:
        """Return the outputs for `row_indices`, with `column` taken from rows `donor_indices` of `donor_matrix`."""
        raw_predictions = np.repeat(self._intercepts, len(row_indices), axis=1)
        for tree, total in zip(self._trees, cycle(raw_predictions)):
            total += tree.predict_perturbed(column, row_indices, donor_matrix.T, donor_indices)
        if isinstance(self._estimator, OutputEstimator):
            outputs = np.ascontiguousarray(raw_predictions.T)
            return compute_class_probabilities(outputs) if hasattr(self._estimator, "classes_") else outputs
        if isinstance(self._estimator, HistGradientBoostingRegressor):
            has_log_link = self._estimator.loss in ("poisson", "gamma")
            return np.asarray(np.exp(raw_predictions.T) if has_log_link else raw_predictions.T)
        return np.asarray(self._estimator._loss.predict_proba(raw_predictions.T))


class _BitmaskTree:
    """One boosting tree, stored as a mask of reachable leaves for each row and column."""

    def __init__(self, tree: Tree, features: Array, source_columns: Sequence[str]) -> None:
        is_leaf = tree.leaf_mask
        self._leaf_values = tree.values[is_leaf, 0]
        full_mask = (1 << len(self._leaf_values)) - 1
        self._mask_type = np.min_scalar_type(full_mask).type
        self._splits: dict[str, list[tuple[int, float, int, int]]] = {}
        subtree_masks = [
            1 << int(leaf_index) if leaf else 0 for leaf_index, leaf in zip(is_leaf.cumsum() - 1, is_leaf, strict=True)
        ]
        for node_index in np.flatnonzero(~is_leaf)[::-1]:  # Children come after their parent.
            feature, threshold = tree.features[node_index], tree.thresholds[node_index]
            left, right = tree.left_children[node_index], tree.right_children[node_index]
            subtree_masks[node_index] = subtree_masks[left] | subtree_masks[right]
            split = (feature, threshold, full_mask ^ subtree_masks[right], full_mask ^ subtree_masks[left])
            self._splits.setdefault(source_columns[feature], []).append(split)
        self._full_masks = np.full(features.shape[1], full_mask, self._mask_type)
        self._masks_by_column = {column: self._compute_reachable_leaves(column, features) for column in self._splits}
        self._original_values = self._get_leaf_values(self._intersect_masks_except(None))

    def predict_perturbed(self, column: str, row_indices: Array, donor_features: Array, donor_indices: Array) -> Array:
        """Return the leaf values of `row_indices`, with `column` taken from `donor_indices` of `donor_features`."""
        if column not in self._splits:
            return self._original_values.take(row_indices)
        return self._get_leaf_values(
            self._intersect_masks_except(column).take(row_indices)
            & self._compute_reachable_leaves(column, donor_features).take(donor_indices)
        )

    def _compute_reachable_leaves(self, column: str, features: Array) -> Array:
        split_masks = [
            np.where(features[feature] <= threshold, self._mask_type(left_mask), self._mask_type(right_mask))
            for feature, threshold, left_mask, right_mask in self._splits[column]
        ]
        return np.asarray(np.bitwise_and.reduce(split_masks))

    def _intersect_masks_except(self, column: str | None) -> Array:
        other_masks = [masks for name, masks in self._masks_by_column.items() if name != column]
        return np.asarray(np.bitwise_and.reduce([self._full_masks, *other_masks]))

    def _get_leaf_values(self, leaf_masks: Array) -> Array:
        return np.asarray(self._leaf_values.take(np.bitwise_count(leaf_masks - 1)))
