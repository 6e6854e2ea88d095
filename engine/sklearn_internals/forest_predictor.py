"""Predicts with a forest after one column's values change, traversing only the paths that split on that column.

Trees are summed in scikit-learn's order, so results are bit-identical.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor, RandomForestClassifier, RandomForestRegressor

from engine.array_models.base import Array

_MAX_SUBSET_FRACTION = 0.6  # Above this fraction of affected rows, traversing all rows is faster than indexing.


def is_supported(estimator: Any) -> bool:
    """Return whether `ForestPredictor` supports `estimator`."""
    return type(estimator) in (RandomForestClassifier, ExtraTreesClassifier, RandomForestRegressor, ExtraTreesRegressor)


class ForestPredictor:
    """Predicts perturbed rows of `matrix` with a forest. `source_columns` names each feature's table column."""

    def __init__(self, forest: Any, matrix: Array, source_columns: Sequence[str]) -> None:
        self._matrix = np.ascontiguousarray(matrix, np.float32)
        self._trees = [tree.tree_ for tree in forest.estimators_]
        self._original_leaves = [tree.apply(self._matrix) for tree in self._trees]
        self._index_by_column = {column: index for index, column in enumerate(dict.fromkeys(source_columns))}
        self._column_of_feature = np.array([self._index_by_column[column] for column in source_columns])
        self._path_usage = sparse.vstack([self._compute_path_usage(tree) for tree in self._trees], format="csc")

    def predict_perturbed(self, column: str, row_indices: Array, donor_matrix: Array, donor_indices: Array) -> Array:
        """Return the outputs for `row_indices`, with `column` taken from rows `donor_indices` of `donor_matrix`."""
        feature_mask, perturbed = self._column_of_feature == self._index_by_column[column], self._matrix[row_indices]
        perturbed[:, feature_mask] = donor_matrix[:, feature_mask][donor_indices]
        path_usage = self._path_usage[:, [self._index_by_column[column]]].toarray().reshape(len(self._trees), -1)
        total = np.zeros((len(row_indices), self._trees[0].max_n_classes))
        for tree, original_leaves, uses_column in zip(self._trees, self._original_leaves, path_usage, strict=True):
            leaves, affected = original_leaves.take(row_indices), np.flatnonzero(uses_column.take(row_indices))
            if len(affected) > _MAX_SUBSET_FRACTION * len(row_indices):
                leaves = tree.apply(perturbed)
            elif len(affected):
                leaves[affected] = tree.apply(perturbed.take(affected, axis=0))
            total += tree.value[:, 0].take(leaves, axis=0)
        return total / len(self._trees)

    def _compute_path_usage(self, tree: Any) -> Any:
        """Return a sparse mask of rows × columns: whether the row's decision path in `tree` splits on the column."""
        row_indices, nodes = tree.decision_path(self._matrix).nonzero()
        features = tree.feature[nodes]
        coordinates = row_indices[features >= 0], self._column_of_feature[features[features >= 0]]
        return sparse.csr_array(
            (np.ones(len(coordinates[0]), bool), coordinates), (len(self._matrix), len(self._index_by_column))
        )
