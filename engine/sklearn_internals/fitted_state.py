"""Reads the fitted state that scikit-learn exposes only through private attributes, as array models."""

from typing import Any

import numpy as np

from engine.array_models.estimators import IsolationTrees, SigmoidCalibrator
from engine.array_models.neighbors import DenseRows, NeighborMean, NeighborVote, SparseRows
from engine.array_models.trees import Tree, TreeEnsemble, extract_tree, join_trees


def extract_boosted_trees(estimator: Any) -> TreeEnsemble:
    """Return the margins of a histogram gradient boosting `estimator` that has no categorical features."""
    intercepts = estimator._baseline_prediction.ravel()
    return join_trees(list_boosted_trees(estimator), intercepts, is_averaged=False, round_to_float32=False)


def list_boosted_trees(estimator: Any) -> list[Tree]:
    """Return the trees of a histogram gradient boosting `estimator`, ordered by iteration and then by output."""
    return [
        Tree(
            nodes["is_leaf"].astype(bool),
            nodes["feature_idx"],
            nodes["num_threshold"],
            nodes["left"],
            nodes["right"],
            nodes["value"][:, None],
        )
        for nodes in (predictor.nodes for predictors in estimator._predictors for predictor in predictors)
    ]


def extract_neighbors(estimator: Any) -> NeighborVote | NeighborMean:
    """Return the training rows and search parameters of a k-nearest neighbors `estimator`."""
    matrix = estimator._fit_X
    model_class = NeighborVote if hasattr(estimator, "classes_") else NeighborMean
    return model_class(
        DenseRows(matrix)
        if isinstance(matrix, np.ndarray)
        else SparseRows(matrix.data, matrix.indices, matrix.indptr, matrix.shape[1]),
        estimator._y,
        estimator.n_neighbors,
        estimator.weights or "uniform",
        estimator.metric,
        estimator.p or 2,
        estimator._fit_method,
        estimator.leaf_size,
    )


def extract_isolation_trees(forest: Any) -> IsolationTrees:
    """Return the isolation `forest`. A leaf's value is its depth plus the expected depth of its unbuilt subtree."""
    trees = [
        extract_tree(estimator.tree_, (depths + remaining_depths - 1)[:, None], features)
        for estimator, features, depths, remaining_depths in zip(
            forest.estimators_,
            forest.estimators_features_,
            forest._decision_path_lengths,
            forest._average_path_length_per_tree,
            strict=True,
        )
    ]
    path_lengths = join_trees(trees, np.zeros(1), is_averaged=False, round_to_float32=True)
    return IsolationTrees(path_lengths, len(trees) * _compute_average_path_length(forest.max_samples_))


def extract_sigmoid(calibrator: Any) -> SigmoidCalibrator:
    """Return the `calibrator` of `sigmoid_calibrator.create_calibrator`."""
    return SigmoidCalibrator(-float(calibrator.a_), -float(calibrator.b_))


def _compute_average_path_length(row_count: int) -> float:
    """Return the mean depth of a leaf in an isolation tree of `row_count` rows."""
    if row_count <= 2:
        return row_count - 1.0
    return float(2 * (np.log(row_count - 1) + np.euler_gamma) - 2 * (row_count - 1) / row_count)
