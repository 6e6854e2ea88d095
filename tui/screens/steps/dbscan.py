"""Screen of the `dbscan` step."""

from collections.abc import Sequence

from engine.schema import formatting
from engine.schema.clusters import NOISE_LABEL, Clustering
from engine.schema.steps.dbscan import MIN_SAMPLES_LOWER_BOUND, MIN_SAMPLES_UPPER_BOUND, Result
from tui import bindings
from tui.screens.cluster_screen import ClusterScreen
from tui.views.blocks import clamp_index
from tui.views.steps.dbscan import State, get_selected_grid_point
from tui.widgets.layout import Layout, hsplit, vsplit


class Screen(ClusterScreen[Result, State]):
    """DBSCAN clusters, with actions to change eps and min_samples and to open the noise rows."""

    HELP = """A row with at least min_samples (--neighbours) rows within distance eps (--radius) is a core point.
    Core points within eps of each other form a cluster, of any shape. Another row within eps of a core point is a
    border point (+), and the rest is noise.

    The k-distance curve sorts the rows by the eps at which they become core points. Below its knee most rows are
    noise, and far above it all clusters merge. The suggested eps (◆) is the knee, moved into a range where the
    clusters persist. It is in scaled units: by default 1 is one standard deviation of a column.

    ARI is the adjusted Rand index: 1 for identical clusters, 0 for chance. The baselines run on the rows of the
    projection. The silhouette favors convex clusters, so a low value is expected for a ring or a chain."""
    NARROW_PAGES = (
        vsplit(hsplit("projection", "k_distance"), "clusters", weights=(2, 1)),
        hsplit("sweep", "baselines", weights=(3, 4)),
        hsplit("profile", "noise"),
        hsplit("k-means", "mean shift"),
    )
    WIDE_PAGES = (
        vsplit(
            hsplit("projection", "k-means", "k_distance"), "clusters", hsplit("profile", "noise"), weights=(13, 8, 12)
        ),
        vsplit(hsplit("sweep", "mean shift"), "baselines", weights=(5, 2)),
    )
    BINDINGS = [
        *bindings.create_horizontal_bindings("eps", "Decrease or increase eps"),
        bindings.create_binding(
            "plus,equals_sign", "adjust_min_samples(1)", "min_samples", "Increase or decrease min_samples", "+ -"
        ),
        bindings.create_hidden_binding("minus", "adjust_min_samples(-1)"),
        bindings.create_binding("i", "open_noise", "", "Open the noise rows with their reasons"),
    ]

    def get_pages(self, is_wide: bool) -> Sequence[Layout]:
        """On narrow terminals, show the k-means projection instead of the k-distance plot if the methods disagree."""
        findings = self.response.findings if self.response else []  # Not the view's: eps must not change the layout.
        if is_wide or not any(finding.code == "kmeans-differs" for finding in findings):
            return super().get_pages(is_wide)
        return (
            hsplit("projection", "k-means"),
            vsplit("clusters", hsplit("profile", "noise")),
            self.NARROW_PAGES[1],
            hsplit("k_distance", "mean shift"),
        )

    def get_clustering_and_cursor(self, result: Result) -> tuple[Clustering, int]:
        """Return the displayed clustering and the cursor index."""
        return get_selected_grid_point(result, self.state).clustering, self.state.cluster

    def move_cursor(self, result: Result, dx: int, dy: int) -> State:
        """Change eps by `dx` grid points, or move the cluster cursor by `dy`."""
        index = clamp_index(
            result.grid_points.index(get_selected_grid_point(result, self.state)) + dx, len(result.grid_points)
        )
        return self.state.replace(eps=result.grid_points[index].eps) if dx else self.move_cluster_cursor(result, dy)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """Return whether `action` is enabled for the displayed result."""
        if action not in ("adopt", "adjust_min_samples", "open_noise"):
            return super().check_action(action, parameters)
        if self.response is None:
            return False
        selected = get_selected_grid_point(self.response.result, self.state)
        return {
            "adopt": selected.eps != self.response.result.eps,
            "open_noise": selected.clustering.noise_count > 0,
        }.get(action, True)

    def action_adopt(self) -> None:
        """Set the displayed eps as the step parameter."""
        self.set_params(f"eps {formatting.format_number(self.state.eps or 0)}", radius=self.state.eps)

    def action_open_noise(self) -> None:
        """Open the noise rows with their reasons."""
        self.open_cluster(NOISE_LABEL, None)

    def action_adjust_min_samples(self, direction: int) -> None:
        """Change min_samples by about 20%, up if `direction` is 1 and down if it is -1."""
        assert self.response
        current = self.response.result.min_samples
        requested = current + direction * max(1, current // 5)
        if MIN_SAMPLES_LOWER_BOUND <= requested <= min(MIN_SAMPLES_UPPER_BOUND, self.response.study.kept_row_count):
            self.set_params_keeping_view(f"min_samples {requested}", neighbours=requested)
        else:
            self.show_message(
                f"min_samples cannot be {'increased' if direction > 0 else 'decreased'} from {current}.", "warning"
            )
