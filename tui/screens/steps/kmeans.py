"""Screen of the `kmeans` step."""

from engine.schema.clusters import Clustering, Replay
from engine.schema.steps.kmeans import Result
from tui import bindings
from tui.actions.select_model_and_target import build_column_cells
from tui.screens.k_slider_screen import KSliderScreen
from tui.views.steps.kmeans import State, get_selected_segmentation
from tui.widgets.dialogs import SelectDialog
from tui.widgets.layout import hsplit, vsplit


class Screen(KSliderScreen[Result, State]):
    """K-means segments, with an action to choose the column that is summed per segment."""

    HELP = """K-means assigns each row to the nearest of k centers; this is the best of 10 initializations. Segments
    are numbered by size and named after their distinguishing features. A profile shows a segment's median, or its
    most distinctive category, beside that of all rows. The PCA projection reduces the features to two dimensions, so
    segments that overlap there may still be separate.

    A silhouette above 0.5 means well-separated segments; under 0.25 they are largely arbitrary. Bootstrap stability
    is the mean Jaccard index of a segment with its best match after resampling the rows: from 0.85 it is stable, and
    under 0.6 unstable.

    Each iteration assigns every row to its nearest centroid (X), then moves each centroid to the mean of its rows.
    The replay steps through the winning initialization. The param option sets init, n_init, max_iter and tol.

    K-means only finds convex clusters. For rings, bands and chains, see DBSCAN."""
    NARROW_PAGES = (
        vsplit("clusters", hsplit("profile", "projection", weights=(3, 2))),
        hsplit("trace", "projection", weights=(2, 3)),
        vsplit("stability", "centroids"),
    )
    WIDE_PAGES = (
        vsplit("clusters", hsplit(vsplit("profile", "stability"), "projection")),
        vsplit(hsplit("trace", "projection", weights=(1, 2)), "centroids"),
    )
    BINDINGS = [bindings.create_binding("s", "select_total_column", "", "Choose the column to sum per segment")]

    def get_k_values(self, result: Result) -> list[int]:
        """Return the selectable values of k in ascending order."""
        return [segmentation.k for segmentation in result.segmentations]

    def get_replay(self, result: Result) -> Replay | None:
        """Return the replay if the displayed k is the result's."""
        return result.replay if get_selected_segmentation(result, self.state).k == result.k else None

    def get_selected_clustering(self, result: Result) -> tuple[int, Clustering]:
        """Return the displayed k and its clustering."""
        segmentation = get_selected_segmentation(result, self.state)
        return segmentation.k, segmentation.clustering

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """Return whether `action` is enabled for the displayed result."""
        if action == "select_total_column":
            return self.response is not None and any(
                column.column_type == "number" for column in self.response.study.columns
            )
        return super().check_action(action, parameters)

    def action_select_total_column(self) -> None:
        """Prompt for the numeric column to sum per segment."""

        def select_column(name: str) -> None:
            self.set_params_keeping_view(f"totals of {name}", share=name)
            self.panel_grid.focused_panel = "stability"

        assert self.response
        numeric_columns = [
            (column.name, build_column_cells(column))
            for column in self.response.study.columns
            if column.column_type == "number"
        ]
        self.app.push_screen(
            SelectDialog("Column to sum per segment", numeric_columns, select_column, self.response.result.total_column)
        )
