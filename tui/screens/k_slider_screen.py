"""Base screen of the `kmeans` and `gmm` steps, with key bindings to change k and to replay the fit."""

from collections.abc import Sequence

from engine.schema.clusters import Clustering, Replay
from engine.schema.protocol import StepResponse
from engine.schema.recipe import Recipe
from tui import bindings
from tui.screens.cluster_screen import ClusterScreen
from tui.views.blocks import clamp_index
from tui.views.clusters import SegmentState


class KSliderScreen[R, S: SegmentState](ClusterScreen[R, S]):
    """A cluster screen whose horizontal keys step through precomputed values of k."""

    BINDINGS = [
        *bindings.create_horizontal_bindings("k", "Fewer or more clusters"),
        bindings.create_binding("full_stop", "step_replay(1)", "replay", "Step through the fit's iterations", ", ."),
        bindings.create_hidden_binding("comma", "step_replay(-1)"),
    ]

    def get_replay(self, result: R) -> Replay | None:
        """Return the replay of the fit at the displayed k, or None if there is none."""
        raise NotImplementedError

    def get_k_values(self, result: R) -> Sequence[int]:
        """Return the selectable values of k in ascending order."""
        raise NotImplementedError

    def get_selected_clustering(self, result: R) -> tuple[int, Clustering]:
        """Return the displayed k and its clustering."""
        raise NotImplementedError

    def get_clustering_and_cursor(self, result: R) -> tuple[Clustering, int]:
        """Return the displayed clustering and the cursor index."""
        return self.get_selected_clustering(result)[1], self.state.cluster

    def move_cursor(self, result: R, dx: int, dy: int) -> S:
        """Change k by `dx` steps, or move the cluster cursor by `dy`."""
        k_values, k = self.get_k_values(result), self.get_selected_clustering(result)[0]
        return (
            self.state.replace(k=k_values[clamp_index(k_values.index(k) + dx, len(k_values))], replay_position=None)
            if dx
            else self.move_cluster_cursor(result, dy)
        )

    def ensure_started(self) -> None:
        """Start the step if needed, leaving the replay of a stale result."""
        if self.session.get_status(self.step.name) == "stale":
            self.state = self.state.replace(replay_position=None)
        super().ensure_started()

    def action_step_replay(self, direction: int) -> None:
        """Move through the replay by half an iteration. The final fit lies between its end and its start."""
        self.panel_grid.focused_panel = "trace"
        if self.response and (replay := self.get_replay(self.response.result)):
            positions = [None, *range(2 * len(replay.labels))]
            index = positions.index(self.state.get_replay_position(replay)) + direction
            self.state = self.state.replace(replay_position=positions[index % len(positions)])
        self.repaint()

    def get_recipe_to_adopt(self, response: StepResponse[R]) -> Recipe | None:
        """Return a recipe with the displayed k."""
        return Recipe(k=self.get_selected_clustering(response.result)[0])
