"""Reads the trees of LightGBM's text model format, without importing LightGBM."""

import numpy as np

from engine.array_models.basis_functions import ZERO_TOLERANCE
from engine.array_models.trees import Tree


def parse_lightgbm_trees(model_text: str) -> list[Tree]:
    """Return the trees of `model_text`, whose splits must all be thresholds on features without missing values."""
    blocks = model_text.partition("\nend of trees")[0].split("\nTree=")[1:]
    return [_parse_tree(dict(line.split("=") for line in block.splitlines()[1:] if line)) for block in blocks]


def _parse_tree(fields: dict[str, str]) -> Tree:
    """Return a tree with its splits before its leaves. In `fields`, a negative child is -1 minus a leaf's index."""
    leaf_values = np.array(fields["leaf_value"].split(), float)
    split_count = len(leaf_values) - 1
    nodes = np.zeros((5, split_count + len(leaf_values)))
    nodes[:4, :split_count] = [
        list(map(float, fields[name].split())) for name in ("split_feature", "left_child", "right_child", "threshold")
    ]
    nodes[4, split_count:] = leaf_values
    features, children = nodes[0].astype(int), nodes[1:3].astype(int)
    left_children, right_children = np.where(children < 0, split_count + ~children, children)
    leaf_mask = np.arange(len(features)) >= split_count
    # A split beside zero treats the values that `snap_to_zero` would replace as zero.
    raw_thresholds = nodes[3]
    magnitudes = np.abs(raw_thresholds).clip(min=ZERO_TOLERANCE)
    thresholds = np.copysign(magnitudes, raw_thresholds)
    return Tree(leaf_mask, features, thresholds, left_children, right_children, nodes[4, :, None])
