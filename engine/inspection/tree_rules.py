"""Extracts nodes and decision rules from a fitted tree."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from engine.inspection.rule_conditions import RuleCondition, add_condition
from engine.inspection.tree_conditions import SplitTranslator
from engine.problem.problem import Dataset
from engine.problem.response import compute_predictions
from engine.problem.splitters import Fold
from engine.schema.steps.tree import Node
from engine.tables.array_types import Array
from engine.training.cross_validation import FoldResult

_ROUNDING_TOLERANCE = 1e-14  # Equal values can differ from their computed mean by this fraction.


@dataclass(frozen=True)
class TreeRules:
    """A fitted tree's nodes, and the leaf that each table row reaches."""

    nodes: list[Node]  # In preorder, so each subtree is a contiguous range.
    leaf_indices: Array  # One index into `nodes` per table row.
    gain_unit: float  # The estimator's impurity decrease that is a `Node.gain` of 1.

    def get_subtree_mask(self, node_index: int) -> Array:
        """Return a mask of the table rows that reach node `node_index`."""
        depth, later_indices = self.nodes[node_index].depth, range(node_index + 1, len(self.nodes))
        end = next((index for index in later_indices if self.nodes[index].depth <= depth), len(self.nodes))
        mask: Array = (self.leaf_indices >= node_index) & (self.leaf_indices < end)
        return mask


def extract_tree_rules(
    fold_result: FoldResult,
    dataset: Dataset,
    fold: Fold,
    positive_class: int,
    threshold: float | None,
    max_categories: int | None,
) -> TreeRules:
    """Convert the tree in `fold_result` to nodes with rules that list at most `max_categories` categories each.

    Counts and standard deviations are those of the original training rows of `fold`, before resampling or weights.
    """
    model = fold_result.load_model()
    tree, translator = model.inner_estimator.tree_, SplitTranslator(model.encoder, dataset.columns)
    leaves = model.inner_estimator.apply(model.encoder.encode(dataset.columns, np.arange(len(dataset.y))))
    left, right = tree.children_left, tree.children_right
    predictions = compute_predictions(model.build_response(tree.value[:, 0]), positive_class, threshold)
    train_leaves, y = leaves[fold.train_indices], dataset.y[fold.train_indices]
    if dataset.output_count == 1:
        statistics = _summarize_regression_nodes(tree, train_leaves, y, predictions)
    else:
        statistics = _summarize_classification_nodes(tree, train_leaves, y, predictions, dataset.output_count)
    gain_unit = get_gain_unit(model.inner_estimator)
    impurity = tree.impurity * tree.weighted_n_node_samples / tree.weighted_n_node_samples[0] / gain_unit

    nodes: list[Node] = []
    index_by_node = np.zeros(tree.node_count, np.int32)
    stack: list[tuple[int, int | None, str, dict[str, RuleCondition]]] = [(0, None, "", {})]
    while stack:
        node, parent, condition, path = stack.pop()
        node_index = index_by_node[node] = len(nodes)
        rule = [path_condition.describe(max_categories) for path_condition in path.values()]
        depth = 0 if parent is None else nodes[parent].depth + 1
        nodes.append(Node(parent, depth, condition, rule, **statistics[node]))
        if left[node] >= 0:
            gain = float(impurity[node] - impurity[left[node]] - impurity[right[node]])
            nodes[node_index] = nodes[node_index].replace(
                column=translator.features[tree.feature[node]].column, gain=max(gain, 0.0)
            )
            left_condition, right_condition = translator.translate_split(
                tree.feature[node], float(tree.threshold[node])
            )
            for child, child_condition in ((right[node], right_condition), (left[node], left_condition)):
                stack.append(
                    (child, node_index, child_condition.describe(max_categories), add_condition(path, child_condition))
                )
    return TreeRules(nodes, index_by_node[leaves], gain_unit)


def get_gain_unit(estimator: Any) -> float:
    """Return the impurity decrease of tree `estimator` that is a `Node.gain` of 1."""
    return 1.0 if hasattr(estimator, "classes_") else float(estimator.tree_.impurity[0]) or 1.0


def _summarize_classification_nodes(
    tree: Any, leaves: Array, y: Array, predictions: Array, class_count: int
) -> list[dict[str, Any]]:
    """Return the `Node` fields that describe the rows of each node of `tree`. Row `i` reaches `leaves[i]`."""
    counts = np.zeros((tree.node_count, class_count), int)
    np.add.at(counts, (leaves, y), 1)
    left, right = tree.children_left, tree.children_right
    for node in np.flatnonzero(left >= 0)[::-1].tolist():
        counts[node] = counts[left[node]] + counts[right[node]]
    return [
        {"row_count": sum(row), "impurity": max(impurity, 0.0), "class_counts": row, "prediction": prediction}
        for row, impurity, prediction in zip(counts.tolist(), tree.impurity.tolist(), predictions.tolist(), strict=True)
    ]


def _summarize_regression_nodes(tree: Any, leaves: Array, y: Array, predictions: Array) -> list[dict[str, Any]]:
    """Return the `Node` fields as `_summarize_classification_nodes` does, in the units of `y`."""
    counts = np.bincount(leaves, minlength=tree.node_count)
    means = np.bincount(leaves, y, tree.node_count) / counts.clip(1)
    squares = np.bincount(leaves, (y - means[leaves]) ** 2, tree.node_count)
    children = np.column_stack([tree.children_left, tree.children_right])
    for node in np.flatnonzero(tree.children_left >= 0)[::-1].tolist():
        pair = children[node]
        counts[node] = counts[pair].sum()
        means[node] = counts[pair] @ means[pair] / counts[node]
        squares[node] = squares[pair].sum() + counts[pair] @ (means[pair] - means[node]) ** 2
    stds = np.sqrt(squares / counts.clip(1))
    stds[stds <= _ROUNDING_TOLERANCE * np.abs(means)] = 0
    return [
        {"row_count": count, "impurity": std, "value": value}
        for count, std, value in zip(counts.tolist(), stds.tolist(), predictions.tolist(), strict=True)
    ]
