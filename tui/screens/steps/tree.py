"""The screen of the `tree` step."""

from engine.schema.protocol import StepResponse
from engine.schema.recipe import Recipe
from engine.schema.steps.tree import Result
from tui import bindings
from tui.render.lines import Line
from tui.screens.step_screen import StepScreen
from tui.views.blocks import clamp_index
from tui.views.steps.tree import State, get_selected_index, get_visible_nodes
from tui.widgets.layout import hsplit, vsplit

_RESERVED_LINE_COUNT = 17


class Screen(StepScreen[Result, State]):
    """Shows a decision tree as a collapsible outline, with its rules and scores by depth."""

    HELP = """A decision tree partitions the rows by a sequence of splits. Each line is a node: the rows that meet its
    condition and those of its ancestors, the predicted class, and the fraction of the rows that have that class
    (purity). Gain is the decrease in Gini impurity from the node's split, weighted over all rows. + marks a collapsed
    node; the splits with the highest gain start expanded.

    Gini impurity is 1 minus the sum of the squared class fractions, so it is 0 for a node of one class. The runner-ups
    are the selected node's best splits on two other columns, with their gains. If one is close, slightly different
    rows could give a different tree.

    A regression node predicts a value, and SD is the standard deviation of its rows' target. Its gain is the fraction
    of the target's variance that the split explains; with a log target, of the logarithm's variance.

    The tree shown was fitted on all training rows, so its impurities have an optimistic bias. The score in the title
    and the curve by depth are cross-validated. Where the training score rises and the validation score falls, the
    tree is overfitting."""
    NARROW_PAGES = (vsplit("tree", "node", weights=(10, 7)), hsplit("depths", "shape", weights=(3, 2)), "rules")
    WIDE_PAGES = (
        vsplit(hsplit("tree", vsplit("depths", "shape", weights=(1, 1)), weights=(2, 1)), "node", weights=(26, 7)),
        "rules",
    )
    BINDINGS = [
        *bindings.create_vertical_bindings("", "Select a node"),
        *bindings.create_horizontal_bindings("expand", "Collapse or expand the node"),
        bindings.create_binding("plus,equals_sign", "change_depth(1)", "depth", "Change the maximum depth", "+-"),
        bindings.create_hidden_binding("minus", "change_depth(-1)"),
        bindings.create_binding("w", "edit_option('follow')", "trace", "Trace one row's decision path"),
        bindings.create_binding("enter", "open", "", "Open the rows of this node"),
        bindings.create_binding("s", "edit_option('leaf_size')", "", "Set the minimum rows per leaf"),
        bindings.create_binding("g", "edit_option('least_gain')", "", "Set the minimum gain per split"),
    ]

    def ensure_started(self) -> None:
        if self.session.get_status(self.step.name) == "stale":  # Node indices do not carry over to a new tree.
            self.state = State(self.state.expanded_count)
        super().ensure_started()

    def render_content(self, width: int, height: int) -> list[Line]:
        """Render with as many splits initially expanded as fit in `height`, at two lines per split."""
        self.state = self.state.replace(expanded_count=max(1, (height - _RESERVED_LINE_COUNT - (height > 30)) // 2))
        return super().render_content(width, height)

    def move_cursor(self, result: Result, dx: int, dy: int) -> State:
        visible_nodes, node_index = get_visible_nodes(result, self.state), get_selected_index(result, self.state)
        node, visible_indices = result.nodes[node_index], list(visible_nodes)
        if dy or node_index not in visible_nodes:
            return self.state.replace(
                cursor=visible_indices[
                    clamp_index(sum(other < node_index for other in visible_indices) + dy, len(visible_indices))
                ]
            )
        if node.column is not None and visible_nodes[node_index] != (dx < 0):
            return self.state.replace(cursor=node_index, collapsed=self.state.collapsed | {node_index: dx < 0})
        return self.state.replace(cursor=(node.parent or 0) if dx < 0 else node_index + (node.column is not None))

    def get_recipe_to_adopt(self, response: StepResponse[Result]) -> Recipe | None:
        return response.result.recipe

    def action_change_depth(self, delta: int) -> None:
        """Change the depth by `delta` from the last requested depth, so that key presses during a fit accumulate."""
        displayed_depth = self.response.result.height if self.response else None
        if base_depth := (displayed_depth if delta < 0 else None) or self.params.max_depth or displayed_depth:
            self.set_params(f"depth {max(1, base_depth + delta)}", depth=max(1, base_depth + delta))

    def action_open(self) -> None:
        """Open the rows of this node."""
        if self.response:
            node_index = get_selected_index(self.response.result, self.state)
            self.open_rows(" and ".join(self.response.result.nodes[node_index].rule) or "All rows", [node_index])
