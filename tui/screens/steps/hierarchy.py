"""Screen of the `hierarchy` step."""

from typing import get_args

from engine.schema.clusters import Clustering
from engine.schema.protocol import StepResponse
from engine.schema.recipe import Recipe
from engine.schema.steps.hierarchy import Linkage, Result
from tui import bindings
from tui.screens.cluster_screen import ClusterScreen
from tui.views.blocks import clamp_index
from tui.views.steps.hierarchy import State, get_selected_cut
from tui.widgets.layout import hsplit, vsplit


class Screen(ClusterScreen[Result, State]):
    """The dendrogram, with actions to move the cut, zoom into a subtree and change the linkage."""

    HELP = """Agglomerative clustering starts from single rows and repeatedly merges the two nearest clusters. Each
    bar of the dendrogram is one merge, and its height is the distance between the two clusters. Only the top of the
    dendrogram is drawn; the numbers under it count the rows in each branch.

    The dashed line cuts the dendrogram into clusters. Long vertical lines across it mean well-separated clusters.
    Ward linkage gives compact clusters of similar size; single linkage follows chains of nearby rows, so it finds
    elongated clusters and outliers."""
    NARROW_PAGES = (
        hsplit("dendrogram", vsplit("clusters", "projection"), weights=(5, 4)),
        hsplit("dendrogram", "merges"),
        hsplit("profile", "projection"),
    )
    WIDE_PAGES = (
        vsplit(
            hsplit("dendrogram", "merges", "projection", weights=(5, 4, 4)),
            hsplit("clusters", "profile", weights=(6, 5)),
            weights=(5, 4),
        ),
    )
    BINDINGS = [
        *bindings.create_horizontal_bindings("cut", "Move the cut: fewer or more clusters"),
        bindings.create_binding("plus,equals_sign", "zoom_in", "branch", "Zoom into this cluster's branch", "+"),
        bindings.create_binding("minus", "zoom_out", "whole tree", "Show the whole tree again", "-"),
        bindings.create_binding("c", "cycle_linkage", "", "Next linkage: Ward, single, complete, average"),
    ]

    def get_clustering_and_cursor(self, result: Result) -> tuple[Clustering, int]:
        """Return the displayed clustering and the cursor index."""
        return get_selected_cut(result, self.state).clustering, self.state.cluster

    def move_cursor(self, result: Result, dx: int, dy: int) -> State:
        """Move the cut by `dx` steps and the cluster cursor by `dy`."""
        k = result.cuts[clamp_index(result.cuts.index(get_selected_cut(result, self.state)) + dx, len(result.cuts))].k
        return self.state.replace(k=k if dx else self.state.k, cluster=clamp_index(self.state.cluster + dy, k))

    def get_recipe_to_adopt(self, response: StepResponse[Result]) -> Recipe | None:
        """Return a recipe with the displayed k."""
        return Recipe(k=get_selected_cut(response.result, self.state).k)

    def ensure_started(self) -> None:
        """Start the step if needed, resetting view state that refers to a stale result."""
        if self.session.get_status(self.step.name) == "stale":  # Node indices are invalid in a new tree.
            self.state = self.state.replace(root=0)
        super().ensure_started()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """Return whether `action` is enabled for the displayed result."""
        return bool(self.state.root) if action == "zoom_out" else super().check_action(action, parameters)

    def action_zoom_in(self) -> None:
        """Display only the subtree of the selected cluster."""
        if self.response:
            cluster_roots = get_selected_cut(self.response.result, self.state).root_indices
            root = cluster_roots[clamp_index(self.state.cluster, len(cluster_roots))]
            if self.response.result.nodes[root].children:
                self.set_state(root=root)
            else:
                self.show_message("This cluster has no branches to show.", "warning")

    def action_zoom_out(self) -> None:
        """Display the full dendrogram."""
        self.set_state(root=0)

    def action_cycle_linkage(self) -> None:
        """Rerun with the next linkage method."""
        linkages = get_args(Linkage)
        next_linkage = linkages[(linkages.index(self.params.linkage) + 1) % len(linkages)]
        self.set_params(f"{next_linkage} linkage", linkage=next_linkage)
