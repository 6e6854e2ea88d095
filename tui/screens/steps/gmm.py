"""Screen of the `gmm` step."""

from engine.schema.clusters import Clustering, Replay
from engine.schema.steps.gmm import COVARIANCE_TYPES, UNCERTAIN_ROWS, Result
from tui import bindings
from tui.screens.k_slider_screen import KSliderScreen
from tui.views.blocks import clamp_index
from tui.views.steps.gmm import State, get_selected_fit
from tui.widgets.layout import hsplit, vsplit


class Screen(KSliderScreen[Result, State]):
    """Gaussian mixture clusters, with actions to open the uncertain rows and change the covariance type."""

    HELP = """A Gaussian mixture models the rows as overlapping Gaussian components, and gives each row a probability
    of belonging to each. BIC weighs the likelihood against the number of parameters: lower is better. AIC penalizes
    parameters less, so it favors more components; the dotted line is the AIC of the best covariance type at each k.

    Spherical components are round, diag ones stretch along the columns, tied ones share one covariance matrix, and
    full ones each have their own. A covariance type with more parameters than there are rows is skipped.

    EM alternates between an E step, which computes each row's membership probabilities, and an M step, which refits
    each component's weight, mean (X) and covariance to them. The replay colors a row by its most probable component.

    A row is uncertain if its highest membership probability is under 70%. It is unusual if it is also among the 5%
    of rows with the lowest density, and otherwise borderline: an ordinary row between two clusters."""
    NARROW_PAGES = (
        vsplit("clusters", hsplit("bic", "confidence")),
        hsplit("profile", "projection", weights=(3, 2)),
        hsplit("trace", "projection", weights=(2, 3)),
        vsplit(hsplit("membership", "confidence"), hsplit("cluster_contrast", "uncertain")),
        vsplit("components", "scores"),
    )
    WIDE_PAGES = (
        vsplit("clusters", hsplit("bic", "projection"), hsplit("profile", "confidence")),
        vsplit("components", hsplit("trace", "projection", weights=(2, 3))),
        vsplit(hsplit("membership", "scores"), hsplit("cluster_contrast", "uncertain")),
    )
    BINDINGS = [
        bindings.create_binding(
            "i", "open_uncertain", "uncertain", "Open the uncertain rows, lowest probability first"
        ),
        bindings.create_binding("c", "cycle_covariance", "", "Next covariance: the best, spherical, diag, tied, full"),
        bindings.create_binding(
            "plus,equals_sign", "select_row(1)", "row", "Show the probabilities of the next or previous row", "+ -"
        ),
        bindings.create_hidden_binding("minus", "select_row(-1)"),
        bindings.create_binding("slash", "find_row", "", "Show the probabilities of a row, by ID or line", "/"),
    ]

    def get_k_values(self, result: Result) -> list[int]:
        """Return the selectable values of k in ascending order."""
        return [fit.score.k for fit in result.fits]

    def get_replay(self, result: Result) -> Replay | None:
        """Return the replay if the displayed k is the result's."""
        return result.replay if get_selected_fit(result, self.state).score.k == result.k else None

    def get_selected_clustering(self, result: Result) -> tuple[int, Clustering]:
        """Return the displayed k and its clustering."""
        fit = get_selected_fit(result, self.state)
        return fit.score.k, fit.clustering

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """Return whether `action` is enabled for the displayed result."""
        if action != "open_uncertain":
            return super().check_action(action, parameters)
        confidence = get_selected_fit(self.response.result, self.state).confidence if self.response else None
        return bool(confidence and confidence.borderline_count + confidence.outlier_count)

    def action_select_row(self, direction: int) -> None:
        """Show the membership probabilities of the next or previous of the least confident rows."""
        if self.response:
            row_count = len(get_selected_fit(self.response.result, self.state).memberships)
            self.panel_grid.focused_panel = "membership"
            self.set_state(row_cursor=clamp_index(self.state.row_cursor + direction, row_count))

    def action_find_row(self) -> None:
        """Prompt for the ID or line number of the row to list first."""
        self.panel_grid.focused_panel = "membership"
        self.set_state(row_cursor=0)
        self.action_edit_option("row")

    def action_open_uncertain(self) -> None:
        """Open the rows whose highest membership probability is below the uncertainty threshold."""
        self.open_rows("Uncertain rows", [UNCERTAIN_ROWS])

    def action_cycle_covariance(self) -> None:
        """Rerun with the next covariance type. None selects the type by BIC."""
        covariance_types = (None, *COVARIANCE_TYPES)
        next_type = covariance_types[(covariance_types.index(self.params.covariance) + 1) % len(covariance_types)]
        self.set_params_keeping_view(f"{next_type or 'the best'} covariance", covariance=next_type)
