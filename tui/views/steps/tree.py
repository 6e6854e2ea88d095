"""The view of the `tree` step."""

import heapq
import math

from engine.schema import formatting
from engine.schema.base import FrozenStruct
from engine.schema.metrics import METRICS
from engine.schema.protocol import StepResponse
from engine.schema.steps.tree import Node, Result, get_leaf_indices, get_node_path
from tui.views.blocks import (
    Axis,
    Bar,
    Block,
    Cell,
    Panel,
    Paragraph,
    Plot,
    ReferenceLine,
    Series,
    Span,
    Table,
    View,
    build_key_value_table,
    clamp_index,
)

_MAX_RULES = 30
_MAX_COLUMNS = 7
_MAX_FORMULA_TERMS = 3
_MAX_LABEL_LENGTH, _PREFERRED_CONDITION_WIDTH = 16, 56
_MAX_INDENT_GUIDES = 8  # Deeper nodes show only the last guides, so that the condition stays visible.


class State(FrozenStruct, frozen=True):
    """View state: the selected node, and the nodes that the user collapsed or expanded."""

    expanded_count: int = 15  # Number of splits that are initially expanded.
    cursor: int | None = None  # Node index. None selects the traced row's leaf, or the root.
    collapsed: dict[int, bool] = {}


def get_selected_index(result: Result, state: State) -> int:
    """Return the index of the selected node in `result.nodes`."""
    default_index = result.traced_row.leaf_index if result.traced_row else 0
    return default_index if state.cursor is None else clamp_index(state.cursor, len(result.nodes))


def get_visible_nodes(result: Result, state: State) -> dict[int, bool]:
    """Map the index of each visible node, in display order, to whether the node is collapsed."""
    expanded = set(_get_decision_path(result)) or _select_top_splits(result.nodes, state.expanded_count)
    visible_nodes: dict[int, bool] = {}
    for index, node in enumerate(result.nodes):
        if node.parent is None or visible_nodes.get(node.parent) is False:
            visible_nodes[index] = node.column is not None and state.collapsed.get(index, index not in expanded)
    return visible_nodes


def build_view(response: StepResponse[Result], state: State) -> View:
    """Build the tree outline, node detail, depth curve, tree size and rule panels."""
    result, classes = response.result, response.study.classes
    score = result.metrics.get(result.metric)
    score_suffix = (
        f" · {METRICS[result.metric].title} {formatting.format_score_with_interval(score, result.metric)}"
        if result.metrics
        else ""
    )
    leaves, node_index = get_leaf_indices(result.nodes), get_selected_index(result, state)
    title = f"Depth {result.height} · {formatting.format_count(len(leaves), 'rule')}{score_suffix}"
    return View(
        {
            "tree": Panel(title, [_build_tree_table(result, state, classes)]),
            "node": _build_node_panel(response, node_index, leaves),
            "depths": Panel(f"{METRICS[result.metric].title} by depth", [_build_depth_plot(result)]),
            "shape": Panel("Size and features", _build_tree_size_blocks(response, len(leaves))),
            "rules": _build_rules_panel(result.nodes, leaves, classes),
        }
    )


def _get_decision_path(result: Result) -> list[int]:
    return get_node_path(result.nodes, result.traced_row.leaf_index) if result.traced_row else []


def _select_top_splits(nodes: list[Node], count: int) -> set[int]:
    """Return the `count` nodes with the highest gain, capping each gain at its parent's so that all are reachable."""
    gains: dict[int | None, float] = {None: math.inf}
    for index, node in enumerate(nodes):
        gains[index] = min(gains[node.parent], -1 if node.gain is None else node.gain)
    return set(heapq.nlargest(count, range(len(nodes)), key=lambda index: (gains[index], -nodes[index].depth)))


def _build_tree_table(result: Result, state: State, classes: list[str]) -> Table:
    visible_nodes, decision_path = get_visible_nodes(result, state), set(_get_decision_path(result))
    indent_by_node: dict[int | None, str] = {None: ""}
    rows: list[list[Cell]] = []
    for index, is_collapsed in visible_nodes.items():
        node = result.nodes[index]
        is_first_child = index - 1 == node.parent
        guides = indent_by_node[index] = indent_by_node[node.parent]
        if index:
            guides += "├─" if is_first_child else "╰─"
            indent_by_node[index] += "│ " if is_first_child else "  "
        if node.depth > _MAX_INDENT_GUIDES:
            guides = f"{node.depth:<2}{guides[2 - 2 * _MAX_INDENT_GUIDES :]}"
        if node.column is None:
            icon = "─"
        elif is_collapsed:
            icon = "+"
        else:
            icon = "╮" if index else "╷"
        is_on_path = index in decision_path
        rows.append(
            [
                Span(f"{guides}{icon} {node.condition or 'all rows'}", "accent" if is_on_path else "plain", is_on_path),
                f"{node.row_count:,}",
                _build_prediction_cell(node, result.nodes[0], classes),
                _format_homogeneity(node),
                *([f"{node.impurity:.3f}"] if classes else []),
                Span("" if node.gain is None else f"{node.gain:.4f}", "muted"),
            ]
        )
    cursor = next(
        index
        for index in get_node_path(result.nodes, get_selected_index(result, state))[::-1]
        if index in visible_nodes
    )
    header = ["class", "purity", _get_impurity_title(result)] if classes else ["value", "SD"]
    return Table(
        ["", "rows", *header, "gain"],
        rows,
        "<><>>>" if classes else "<>>>>",
        [5, 4] if classes else [4],
        cursor=list(visible_nodes).index(cursor),
        preferred_text_width=_PREFERRED_CONDITION_WIDTH,
    )


def _get_impurity_title(result: Result) -> str:
    return "Gini" if result.recipe.params.get("criterion", "gini") == "gini" else "entropy"


def _describe_impurity(result: Result, node: Node) -> str:
    """Return the impurity of `node`, with its formula if the displayed class counts give that value."""
    fractions = sorted((count / node.row_count for count in node.class_counts if count), reverse=True)
    gini = 1 - sum(fraction**2 for fraction in fractions)
    text = f"{node.impurity:.3f}"
    if len(fractions) <= _MAX_FORMULA_TERMS and math.isclose(gini, node.impurity, abs_tol=1e-9):
        text = f"1 − {' − '.join(f'{fraction:.3g}²' for fraction in fractions)} = {text}"
    return text if node.gain is None else f"{text}; its split gains {node.gain:.4f}"


def _format_homogeneity(node: Node) -> str:
    """Format the purity of `node`, or for regression its standard deviation."""
    return node.format_std() if node.prediction is None else formatting.format_percent(node.purity)


def _build_prediction_cell(node: Node, root: Node, classes: list[str]) -> Span:
    """Return the predicted value, or the class, truncated so that it does not displace the condition's threshold."""
    if node.prediction is None:
        return Span(node.format_value(root), 0)
    return Span(formatting.truncate_text(classes[node.prediction], _MAX_LABEL_LENGTH), node.prediction)


def _describe_node_rows(response: StepResponse[Result], node: Node) -> list[tuple[str, Cell]]:
    """Return the key-value pairs for the prediction and the impurity of `node`."""
    result, target, classes = response.result, response.study.target, response.study.classes
    if node.prediction is None:
        prediction_text = f"{target} is {node.format_value(result.nodes[0])}"
        gain_suffix = "" if node.gain is None else f"; its split gains {node.gain:.4f} of the root's impurity"
        return [
            ("THEN", Span(f"{prediction_text} ({formatting.format_count(node.row_count, 'row')})", 0)),
            ("SD", f"{node.format_std()}{gain_suffix}"),
        ]
    counts = sorted(zip(node.class_counts, classes, strict=True), key=lambda pair: -pair[0])
    class_counts_text = (
        formatting.format_list(
            [
                f"{count:,} {'with value ' if formatting.is_coded_label(label) else ''}{label}"
                for count, label in counts
                if count
            ]
        )
        or "no rows"
    )
    return [
        ("THEN", Span(f"{target} is {classes[node.prediction]} ({class_counts_text})", node.prediction)),
        (_get_impurity_title(result), _describe_impurity(result, node)),
    ]


def _build_node_panel(response: StepResponse[Result], node_index: int, leaves: list[int]) -> Panel:
    result, node = response.result, response.result.nodes[node_index]
    pairs = [("IF", " AND ".join(node.rule) or "no condition (root node)"), *_describe_node_rows(response, node)]
    if node.runner_ups:
        pairs.append(("runner-up", " · ".join(f"{split.condition} ({split.gain:.4f})" for split in node.runner_ups)))
    title = f"Rule {leaves.index(node_index) + 1}" if node.column is None else f"This node splits on {node.column}"
    if result.traced_row and node_index == result.traced_row.leaf_index:  # The tree highlights its conditions.
        title += f" · decision path of {result.traced_row.name}"
        pairs[0] = ("ROW", " · ".join(f"{name} {cell[:40]}" for name, cell in result.traced_row.cells.items()))
    return Panel(title, [build_key_value_table(*pairs)])


def _build_depth_plot(result: Result) -> Plot | Paragraph:
    if not result.depth_scores:
        return Paragraph("No depth has a score yet.", "muted")
    depths, validation = (
        [point.depth for point in result.depth_scores],
        [point.validation for point in result.depth_scores],
    )
    low, high = [score.low for score in validation], [score.high for score in validation]
    series = [
        Series("training", depths, [point.train.value for point in result.depth_scores], 1),
        Series("validation", depths, [score.value for score in validation], 0, low=low, high=high),
    ]
    current_depth_line = ReferenceLine("x", result.max_depth or result.height)
    return Plot(series, Axis("depth", unit="integer"), Axis(""), reference_lines=[current_depth_line])


def _build_tree_size_blocks(response: StepResponse[Result], leaf_count: int) -> list[Block]:
    result = response.result
    feature_count = len(result.recipe.columns) or sum(column.role == "feature" for column in response.study.columns)
    size_table = build_key_value_table(
        ("depth", f"{result.height}" + (f" of {result.max_depth} allowed" if result.max_depth else "")),
        ("nodes", f"{len(result.nodes):,}, with {formatting.format_count(leaf_count, 'leaf', 'leaves')}"),
        ("features", f"{len(result.columns):,} of {feature_count:,} used"),
    )
    gain_fractions = list(result.columns.items())[:_MAX_COLUMNS]
    rows: list[list[Cell]] = [
        [name, formatting.format_percent(fraction), Bar(fraction)] for name, fraction in gain_fractions
    ]
    return [size_table, Table(["feature", "gain", ""], rows, "<>", optional_columns=[2])] if rows else [size_table]


def _build_rules_panel(nodes: list[Node], leaves: list[int], classes: list[str]) -> Panel:
    rows: list[list[Cell]] = [
        [
            Span(str(number), "muted"),
            " AND ".join(leaf.rule) or "always",
            _build_prediction_cell(leaf, nodes[0], classes),
            f"{leaf.row_count:,}",
            _format_homogeneity(leaf),
        ]
        for number, leaf in enumerate((nodes[index] for index in leaves[:_MAX_RULES]), 1)
    ]
    truncated_title = f"The {_MAX_RULES} largest of {len(leaves):,} rules; the export has all"
    header = ["", "IF", "THEN", "rows", "purity" if classes else "SD"]
    table = Table(header, rows, "><<>>" if classes else "><>>>", wrap_column=1)
    return Panel(truncated_title if len(leaves) > _MAX_RULES else "Rules", [table])
