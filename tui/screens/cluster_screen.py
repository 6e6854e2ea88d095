"""Base screen of the clustering steps, with actions to open and rename a cluster."""

from typing import Any

from engine.schema.base import FrozenStruct
from engine.schema.clusters import NOISE_LABEL, Cluster, Clustering
from engine.schema.recipe import Recipe
from tui import bindings
from tui.screens.step_screen import StepScreen
from tui.views.clusters import clamp_cluster_cursor
from tui.widgets.dialogs import InputDialog


class ClusterScreen[R, S: FrozenStruct](StepScreen[R, S]):
    """A step screen with a cursor over the clusters of result type `R`. `S` must have a `cluster` field."""

    BINDINGS = [
        *bindings.create_vertical_bindings("cluster", "Move through the clusters"),
        bindings.create_binding("enter", "open", "rows", "Open this cluster's rows"),
        bindings.create_binding("n", "rename_cluster", "rename", "Rename this cluster"),
        bindings.create_binding("e", "export", "export", "Export the rows with their clusters, or this result"),
    ]

    def get_clustering_and_cursor(self, result: R) -> tuple[Clustering, int]:
        """Return the displayed clustering and the cursor index."""
        raise NotImplementedError

    def move_cluster_cursor(self, result: R, delta: int) -> S:
        """Return the state with the cluster cursor moved by `delta` and clamped."""
        clustering, cursor = self.get_clustering_and_cursor(result)
        return self.state.replace(
            cluster=clamp_cluster_cursor(clustering, clamp_cluster_cursor(clustering, cursor) + delta)
        )

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """Return whether `action` is enabled for the displayed result."""
        if action == "rename_cluster":
            return self.response is not None and self._get_selected_cluster()[1] is not None
        return super().check_action(action, parameters)

    def set_params_keeping_view(self, label: str, **changes: Any) -> None:
        """Apply `changes` to the step parameters while preserving the view's overrides, such as the selected k."""
        recipe_overrides = self._get_view_overrides(Recipe)
        self.set_params(label, **self._get_view_overrides(self.step.spec.Params) | changes)
        self.set_state_values(recipe_overrides)

    def open_cluster(self, index: int, cluster: Cluster | None) -> None:
        """Open the rows of cluster `index`. `cluster` is None for the noise."""
        self.open_rows(cluster.name if cluster else "Noise, most isolated first", [index])

    def action_open(self) -> None:
        """Open the rows of the selected cluster."""
        self.open_cluster(*self._get_selected_cluster())

    def action_rename_cluster(self) -> None:
        """Prompt for a new name for the selected cluster. An empty name restores the generated one."""
        index, cluster = self._get_selected_cluster()
        assert cluster

        def save_name(text: str) -> None:
            renames = {
                key: name
                for key, name in self.params.cluster_names.items()
                if key not in (cluster.rename_key, str(index))
            }
            renames |= {cluster.rename_key: text.strip()} if text.strip() else {}
            self.set_params_keeping_view(f"cluster {index} is now {text.strip() or cluster.rename_key}", rename=renames)

        hint = f"Exported rows get the name too. Leave it empty for “{cluster.generated_name or cluster.name}”."
        self.app.push_screen(
            InputDialog(f"Rename cluster {index}", hint, cluster.name if cluster.generated_name else "", save_name)
        )

    def _get_selected_cluster(self) -> tuple[int, Cluster | None]:
        assert self.response
        clustering, cursor = self.get_clustering_and_cursor(self.response.result)
        index = clamp_cluster_cursor(clustering, cursor)
        return (index, clustering.clusters[index]) if index < len(clustering.clusters) else (NOISE_LABEL, None)
