"""Sums and averages of binary decision trees, and their vectorized traversal."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from engine.array_models.base import Array, require, require_count, require_indices

# A block of rows × trees is traversed together. These sizes keep its arrays in the CPU cache.
_MAX_BLOCK_ROWS = 1024
_BLOCK_PATHS = 16_384
_MAX_LEAF_INDICES = 4_000_000
_LEVELS_PER_COMPACTION = 3


class Tree(NamedTuple):
    """One tree, with an entry per node and the root first. Only leaves use `values`, and only splits the others."""

    leaf_mask: Array
    features: Array
    thresholds: Array
    left_children: Array
    right_children: Array
    values: Array  # Nodes × leaf width.


@dataclass(frozen=True)
class TreeEnsemble:
    """`intercepts` plus the leaf values of all trees. A row goes to the left child if its feature is <= the threshold.

    A reference in `roots` or `children` is a split's index, or -1 minus a leaf's index. If a leaf has fewer values
    than there are outputs, consecutive trees add to consecutive outputs, as in multiclass boosting.
    """

    roots: Array
    features: Array
    thresholds: Array
    children: Array  # Splits × (left, right).
    leaf_values: Array
    intercepts: Array
    is_averaged: bool  # Each output is divided by the number of its trees.
    round_to_float32: bool  # Features are rounded before they are compared.

    def validate(self, feature_count: int) -> int:
        split_count, (leaf_count, leaf_width) = len(self.features), self.leaf_values.shape
        require_indices("features", self.features, feature_count)
        require(leaf_width and len(self.intercepts) % leaf_width == 0, "leaf_values does not match intercepts")
        require(len(self.roots) and len(self.intercepts), "roots or intercepts is empty")
        require(len(self.roots) % (len(self.intercepts) // leaf_width) == 0, "roots does not match intercepts")
        require_count("leaves", leaf_count, split_count + len(self.roots))
        references = np.sort(np.concatenate([self.roots, self.children.ravel()]))
        require(np.array_equal(references, np.arange(-leaf_count, split_count)), "a node lacks a unique parent")
        forward_mask = (self.children < 0) | (self.children > np.arange(split_count)[:, None])
        require(forward_mask.all(), "a split does not precede its children")
        return len(self.intercepts)

    def compute_outputs(self, matrix: Any) -> Array:
        traversal, leaf_width = self._traversal, self.leaf_values.shape[1]
        intercepts = self.intercepts.reshape(-1, 1, leaf_width)
        round_count = len(self.roots) // len(intercepts)
        block_size = max(1, min(_MAX_BLOCK_ROWS, _MAX_LEAF_INDICES // len(self.roots)))
        ranks = traversal.compute_ranks(matrix, np.float32 if self.round_to_float32 else np.float64)
        totals = np.repeat(intercepts, len(ranks), axis=1)
        for start in range(0, len(ranks), block_size):
            leaves = traversal.find_leaves(ranks[start : start + block_size])
            block_totals = totals[:, start : start + block_size]
            # Adding in tree order reproduces the fitted estimator's rounding, whatever the batch size.
            for round_leaves in leaves.reshape(round_count, len(intercepts), -1):
                block_totals += self.leaf_values.take(round_leaves, axis=0)
        outputs = totals.transpose(1, 0, 2).reshape(len(ranks), len(self.intercepts))
        return outputs / round_count if self.is_averaged else outputs

    @cached_property
    def _traversal(self) -> _Traversal:
        return _Traversal(self)


def join_trees(trees: Sequence[Tree], intercepts: Array, *, is_averaged: bool, round_to_float32: bool) -> TreeEnsemble:
    """Return the ensemble of `trees`, in each of which a split must precede its children."""
    nodes = Tree(*map(np.concatenate, zip(*trees, strict=True)))
    sizes = [len(tree.leaf_mask) for tree in trees]
    root_nodes, split_mask = np.cumsum([0, *sizes[:-1]]), ~nodes.leaf_mask
    references = np.where(split_mask, split_mask.cumsum() - 1, -nodes.leaf_mask.cumsum())
    child_nodes = np.column_stack([nodes.left_children, nodes.right_children]) + root_nodes.repeat(sizes)[:, None]
    return TreeEnsemble(
        references[root_nodes],
        nodes.features[split_mask],
        nodes.thresholds[split_mask],
        references[child_nodes[split_mask]],
        nodes.values[nodes.leaf_mask],
        intercepts,
        is_averaged,
        round_to_float32,
    )


def extract_tree(tree: Any, values: Array, feature_indices: Array | None = None) -> Tree:
    """Return scikit-learn's `tree` with node `values`. It was fitted on the columns `feature_indices`, or on all."""
    features = tree.feature if feature_indices is None else feature_indices[tree.feature.clip(0)]
    return Tree(tree.children_left < 0, features, tree.threshold, tree.children_left, tree.children_right, values)


def average_trees(trees: Sequence[Tree]) -> TreeEnsemble:
    """Return the ensemble that averages `trees` from `extract_tree`."""
    return join_trees(trees, np.zeros(trees[0].values.shape[1]), is_averaged=True, round_to_float32=True)


class _Traversal:
    """Moves many (row, tree) paths down one level with two array lookups and no comparison.

    Nodes are renumbered so that a right child follows its sibling, and a value is replaced by its rank among the
    thresholds of its feature. A node is one integer with three bit fields: its left child, the complement of its
    threshold's rank, and its feature. Adding a value's rank to the second carries into the first exactly if the value
    exceeds the threshold. A leaf is its own left child and never carries.
    """

    def __init__(self, ensemble: TreeEnsemble) -> None:
        self._tree_count = len(ensemble.roots)
        self._features, feature_indices = np.unique(ensemble.features, return_inverse=True)
        self._thresholds: list[Array] = []
        threshold_ranks = np.empty(len(feature_indices), np.int64)
        split_order = np.argsort(feature_indices, kind="stable")
        for splits in np.split(split_order, np.bincount(feature_indices).cumsum())[:-1]:
            thresholds, threshold_ranks[splits] = np.unique(ensemble.thresholds[splits], return_inverse=True)
            self._thresholds.append(thresholds)
        references = np.concatenate([ensemble.roots, ensemble.children.ravel()]).astype(np.int64)
        rank_bits = max(map(len, self._thresholds), default=0).bit_length()
        self._rank_shift = len(self._features).bit_length()
        self._child_shift = self._rank_shift + rank_bits
        require(self._child_shift + len(references).bit_length() < 64, "the trees have too many nodes")
        left_children = self._tree_count + 2 * np.arange(len(feature_indices))
        complements = (1 << rank_bits) - 1 - threshold_ranks
        packed_splits = left_children << self._child_shift | complements << self._rank_shift | feature_indices
        self._nodes = np.arange(len(references)) << self._child_shift
        split_mask = references >= 0
        split_indices = references[split_mask]
        self._nodes[split_mask] = packed_splits[split_indices]
        self._leaf_indices = ~references

    def compute_ranks(self, matrix: Any, dtype: type[np.floating]) -> Array:
        """Return rows × split features: how many of the feature's thresholds are below the value, as a bit field."""
        selected = matrix[:, self._features]
        values = np.asarray(selected if isinstance(selected, np.ndarray) else selected.toarray(), dtype)
        ranks = np.zeros((len(values), max(len(self._features), 1)), np.int64)
        for index, thresholds in enumerate(self._thresholds):
            ranks[:, index] = thresholds.searchsorted(values[:, index])
        ranks <<= self._rank_shift
        return ranks

    def find_leaves(self, ranks: Array) -> Array:
        """Return trees × rows: the index of the leaf that each row of `ranks` reaches."""
        row_offsets, block_size = np.arange(0, ranks.size, ranks.shape[1]), max(1, _BLOCK_PATHS // len(ranks))
        leaf_nodes = [
            self._descend(ranks.ravel(), roots.repeat(len(ranks)), np.tile(row_offsets, len(roots)))
            for roots in np.split(np.arange(self._tree_count), range(block_size, self._tree_count, block_size))
        ]
        leaf_indices: Array = self._leaf_indices.take(np.concatenate(leaf_nodes))
        return leaf_indices.reshape(self._tree_count, len(ranks))

    def _descend(self, ranks: Array, nodes: Array, row_offsets: Array) -> Array:
        """Return the leaf node below each of `nodes`, for the rows that start at `row_offsets` of `ranks`."""
        feature_mask = (1 << self._rank_shift) - 1
        compactions: list[tuple[Array, Array]] = []
        for level in count(1):
            packed = self._nodes.take(nodes, mode="wrap")  # Faster than the default bounds check.
            offsets = packed & feature_mask
            offsets += row_offsets
            packed += ranks.take(offsets, mode="wrap")
            packed >>= self._child_shift
            previous_nodes, nodes = nodes, packed
            if level % _LEVELS_PER_COMPACTION == 0:
                active_mask = nodes != previous_nodes
                if not (active_count := np.count_nonzero(active_mask)):
                    break
                if active_count < len(nodes) // 2:
                    active_indices = np.flatnonzero(active_mask)
                    compactions.append((nodes, active_indices))
                    nodes, row_offsets = nodes.take(active_indices), row_offsets.take(active_indices)
        for all_nodes, active_indices in reversed(compactions):
            all_nodes[active_indices] = nodes
            nodes = all_nodes
        return nodes
