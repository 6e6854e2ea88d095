"""Screen of the `meanshift` step."""

from engine.schema import formatting
from engine.schema.clusters import Clustering
from engine.schema.steps.meanshift import Result
from tui import bindings
from tui.screens.cluster_screen import ClusterScreen
from tui.views.blocks import clamp_index
from tui.views.steps.meanshift import State, get_selected_grid_point
from tui.widgets.layout import hsplit, vsplit


class Screen(ClusterScreen[Result, State]):
    """Mean shift clusters, with keys to change the bandwidth."""

    HELP = """Mean shift places a window on each row and repeatedly moves it to the mean of the rows inside. Every
    window ends on a peak of density (X). Peaks closer than the bandwidth are merged, and each row joins the nearest
    peak, so the number of clusters follows from the bandwidth and needs no k.

    The bandwidth is the window's radius in scaled units: by default 1 is one standard deviation of a column. The
    suggested one has the best silhouette. A smaller one finds more peaks, and a larger one merges them. Trust a
    number of clusters that persists over several bandwidths. An isolated row can be a peak of its own."""
    NARROW_PAGES = (
        hsplit("projection", vsplit("sweep", "clusters")),
        vsplit("clusters", "profile"),
    )
    WIDE_PAGES = (vsplit("clusters", hsplit(vsplit("profile", "sweep"), "projection")),)
    BINDINGS = [*bindings.create_horizontal_bindings("bandwidth", "Decrease or increase the bandwidth")]

    def get_clustering_and_cursor(self, result: Result) -> tuple[Clustering, int]:
        """Return the displayed clustering and the cursor index."""
        return get_selected_grid_point(result, self.state).clustering, self.state.cluster

    def move_cursor(self, result: Result, dx: int, dy: int) -> State:
        """Change the bandwidth by `dx` grid points, or move the cluster cursor by `dy`."""
        if not dx:
            return self.move_cluster_cursor(result, dy)
        index = result.grid_points.index(get_selected_grid_point(result, self.state)) + dx
        return self.state.replace(bandwidth=result.grid_points[clamp_index(index, len(result.grid_points))].bandwidth)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """Return whether `action` is enabled for the displayed result."""
        if action == "adopt":
            return self.response is not None and self.state.bandwidth not in (None, self.response.result.bandwidth)
        return super().check_action(action, parameters)

    def action_adopt(self) -> None:
        """Set the displayed bandwidth as the step parameter."""
        bandwidth = self.state.bandwidth
        self.set_params(f"bandwidth {formatting.format_number(bandwidth or 0)}", bandwidth=bandwidth)
