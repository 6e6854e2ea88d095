"""Screen of the `choose-k` step."""

from engine.schema.protocol import StepResponse
from engine.schema.recipe import Recipe
from engine.schema.steps.choose_k import Result
from tui import bindings
from tui.screens.step_screen import StepScreen
from tui.views.blocks import clamp_index
from tui.views.steps.choose_k import State, get_selected_candidate
from tui.widgets.layout import hsplit, vsplit


class Screen(StepScreen[Result, State]):
    """The elbow and silhouette curves, with a cursor over k and over the clusters at that k."""

    HELP = """K-means is fitted for each k. WCSS is the within-cluster sum of squared distances to the cluster
    centers. It always decreases as k grows, so look for the knee, after which more clusters reduce it little.

    A row's silhouette is near 1 if it lies well inside its cluster, near 0 on a boundary, and negative if it is
    closer to another cluster. A mean above 0.5 means well-separated clusters; under 0.25 they are largely arbitrary.

    The k that you adopt is used by the other clustering steps."""
    NARROW_PAGES = (
        vsplit(hsplit("elbow", "silhouette"), "clusters", weights=(11, 7)),
        hsplit("candidates", "silhouette_plot"),
        hsplit("profile", "projection"),
    )
    WIDE_PAGES = (
        vsplit(
            hsplit("elbow", "silhouette", "candidates"),
            hsplit(vsplit("clusters", "profile"), "silhouette_plot", weights=(3, 2)),
            weights=(2, 3),
        ),
        hsplit(vsplit("clusters", "profile"), "projection"),
    )
    BINDINGS = [
        *bindings.create_horizontal_bindings("k", "Fewer or more clusters"),
        *bindings.create_vertical_bindings("cluster", "Move through the clusters"),
        bindings.create_binding("enter", "open", "rows", "Open this cluster's rows"),
    ]

    def move_cursor(self, result: Result, dx: int, dy: int) -> State:
        """Change k by `dx` steps and move the cluster cursor by `dy`."""
        assert self.response
        index = clamp_index(
            result.candidates.index(get_selected_candidate(self.response, self.state)) + dx, len(result.candidates)
        )
        k = result.candidates[index].k
        return State(k if dx else self.state.k, clamp_index(self.state.cluster + dy, k))

    def get_recipe_to_adopt(self, response: StepResponse[Result]) -> Recipe | None:
        """Return a recipe with the displayed k."""
        return Recipe(k=get_selected_candidate(response, self.state).k) if response.result.k else None

    def action_open(self) -> None:
        """Open the rows of the selected cluster."""
        if self.response and (clustering := get_selected_candidate(self.response, self.state).clustering):
            cluster = clamp_index(self.state.cluster, len(clustering.clusters))
            self.open_rows(clustering.clusters[cluster].name, [cluster])
