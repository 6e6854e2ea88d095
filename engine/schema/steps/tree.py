"""Parameters and result of the `tree` step (decision tree)."""

from typing import Annotated

import msgspec

from engine.schema import formatting
from engine.schema.base import FrozenStruct, PositiveInt, declare_option
from engine.schema.metrics import Estimate, MetricEstimates, MetricName
from engine.schema.recipe import Recipe


class Params(FrozenStruct, frozen=True):
    """Unset fields default to the recipe's parameters if its model is a tree, otherwise to the model's defaults."""

    max_depth: Annotated[PositiveInt | None, declare_option("Maximum tree depth (10)")] = msgspec.field(
        default=None, name="depth"
    )
    min_samples_leaf: Annotated[PositiveInt | None, declare_option("Minimum rows per leaf (1; regression 5)")] = (
        msgspec.field(default=None, name="leaf_size")
    )
    min_gain: Annotated[float | None, declare_option("Minimum gain of a split (0)")] = msgspec.field(
        default=None, name="least_gain"
    )
    traced_row: Annotated[
        str | None, declare_option("Show the path of the row with this ID, or on this line", metavar="ROW")
    ] = msgspec.field(default=None, name="follow")


class RunnerUpSplit(FrozenStruct, frozen=True):
    """The best split of a node on a column that the tree did not choose there. `gain` is as in `Node`."""

    column: str
    condition: str
    gain: float


class Node(FrozenStruct, frozen=True):
    """`condition` is the edge from the parent; `rule` is the merged conditions on the path from the root."""

    parent: int | None
    depth: int
    condition: str
    rule: list[str]
    row_count: int = msgspec.field(name="rows")
    # By the tree's criterion, after resampling and class weights. For regression, the target's standard deviation.
    impurity: float
    class_counts: list[int] = msgspec.field(default=[], name="counts")
    prediction: int | None = None  # The predicted class index.
    value: float | None = None  # The predicted value, for regression.
    column: str | None = None  # The split feature; None for a leaf.
    # The split's impurity decrease, weighted by the node's fraction of rows. For regression, it is by the tree's
    # criterion, as a fraction of the root's impurity.
    gain: float | None = None
    runner_ups: list[RunnerUpSplit] = []  # By descending gain.

    @property
    def purity(self) -> float | None:
        if self.prediction is None or not self.row_count:
            return None
        return self.class_counts[self.prediction] / self.row_count

    def format_value(self, root: Node) -> str:
        """Format `value` precisely enough to tell apart the nodes of the tree of `root`."""
        assert self.value is not None
        return formatting.format_quantity(self.value, min(root.impurity, max(abs(self.value), self.impurity)))

    def format_std(self) -> str:
        """Format the `impurity` of a regression node."""
        return formatting.format_quantity(self.impurity)


class DepthScore(FrozenStruct, frozen=True):
    """Training and validation scores of a tree limited to `depth`."""

    depth: int
    train: Estimate
    validation: Estimate


class TracedRow(FrozenStruct, frozen=True):
    """The row whose decision path is shown, and the leaf that it reaches."""

    name: str
    leaf_index: int = msgspec.field(name="leaf")
    cells: dict[str, str]  # The raw values of the columns on its decision path.


class Result(FrozenStruct, frozen=True):
    """`nodes` describe one tree fitted on all development rows, parents first. Scores are cross-validated."""

    recipe: Recipe
    metric: MetricName
    nodes: list[Node]
    height: int
    columns: dict[str, float]  # The impurity importance of each split feature, in descending order.
    max_depth: int | None
    traced_row: TracedRow | None = msgspec.field(default=None, name="followed")
    metrics: MetricEstimates = {}
    depth_scores: list[DepthScore] = msgspec.field(default=[], name="depths")


def get_leaf_indices(nodes: list[Node]) -> list[int]:
    """Return the leaf indices by descending row count. Rule numbers are 1-based positions in this list."""
    return sorted(
        (index for index, node in enumerate(nodes) if node.column is None),
        key=lambda leaf_index: -nodes[leaf_index].row_count,
    )


def get_node_path(nodes: list[Node], node_index: int) -> list[int]:
    """Return the node indices from the root to `node_index`."""
    path = [node_index]
    while (parent := nodes[path[-1]].parent) is not None:
        path.append(parent)
    return path[::-1]
