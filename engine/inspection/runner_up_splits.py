"""Finds the splits on other columns that came closest to each split of a fitted tree."""

import math
from collections.abc import Iterator
from itertools import islice

import numpy as np
from sklearn import config_context
from sklearn.utils.class_weight import compute_sample_weight

from engine.inspection.tree_conditions import SplitTranslator
from engine.inspection.tree_rules import get_gain_unit
from engine.problem.problem import Dataset
from engine.problem.splitters import Fold
from engine.schema.steps.tree import RunnerUpSplit
from engine.tables.array_types import Array
from engine.training.cross_validation import FitSpec, FoldResult
from engine.training.pipeline import prepare_training

_RUNNER_UP_COUNT = 2
_MAX_SEARCHED_NODES = 1023  # Every split of a tree of depth 10. In a larger tree, the nodes with the most rows.


def find_runner_up_splits(
    fold_result: FoldResult, dataset: Dataset, fold: Fold, fit_spec: FitSpec, max_categories: int
) -> list[list[RunnerUpSplit]]:
    """Return the runner-up splits of each node of the tree in `fold_result`, in preorder.

    Each is a decision stump on the node's resampled and weighted training rows, without the columns ranked above it.
    """
    training = prepare_training(dataset, fold.train_indices, fit_spec.recipe, fit_spec.stats, fit_spec.seed)
    estimator, translator = fold_result.load_model().inner_estimator, SplitTranslator(training.encoder, dataset.columns)
    tree, matrix = estimator.tree_, training.matrix.astype(np.float32)
    weights = (
        compute_sample_weight(estimator.class_weight, training.y) if dataset.output_count > 1 else np.ones(len(matrix))
    )
    gain_scale = tree.weighted_n_node_samples[0] * get_gain_unit(estimator)
    feature_columns = np.array([feature.column for feature in translator.features])
    leaf_size = estimator.min_samples_leaf
    stump = type(estimator)(
        criterion=estimator.criterion,
        max_depth=1,
        min_samples_leaf=leaf_size if isinstance(leaf_size, int) else math.ceil(leaf_size * len(matrix)),
        random_state=fit_spec.seed,
    )

    def iter_splits(row_indices: Array, feature_index: int) -> Iterator[RunnerUpSplit]:
        feature_indices = np.arange(len(feature_columns))
        while True:
            other_column_mask = feature_columns != feature_columns[feature_index]
            feature_indices = feature_indices[other_column_mask[feature_indices]]
            if not len(feature_indices):
                return
            node_matrix = matrix[np.ix_(row_indices, feature_indices)]
            with config_context(skip_parameter_validation=True):  # It would take a fifth of the time.
                fitted = stump.fit(node_matrix, training.y[row_indices], weights[row_indices], check_input=False).tree_
            if fitted.node_count == 1:
                return
            feature_index = int(feature_indices[fitted.feature[0]])
            parent, left, right = fitted.impurity * fitted.weighted_n_node_samples / gain_scale
            conditions = translator.translate_split(feature_index, float(fitted.threshold[0]))
            text = min((condition.describe(max_categories) for condition in conditions), key=len)
            yield RunnerUpSplit(str(feature_columns[feature_index]), text, max(float(parent - left - right), 0.0))

    split_nodes = np.flatnonzero(tree.children_left >= 0)
    searched_nodes = set(
        split_nodes[np.argsort(-tree.n_node_samples[split_nodes], kind="stable")][:_MAX_SEARCHED_NODES]
    )
    splits_by_node, stack = [], [(0, np.arange(len(matrix)))]
    while stack:
        node, row_indices = stack.pop()
        splits = iter_splits(row_indices, tree.feature[node]) if node in searched_nodes else ()
        splits_by_node.append(list(islice(splits, _RUNNER_UP_COUNT)))
        if tree.children_left[node] >= 0:
            left_mask = matrix[row_indices, tree.feature[node]] <= tree.threshold[node]
            stack.append((tree.children_right[node], row_indices[~left_mask]))
            stack.append((tree.children_left[node], row_indices[left_mask]))
    return splits_by_node
