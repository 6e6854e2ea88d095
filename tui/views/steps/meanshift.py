"""View of the `meanshift` step."""

from engine.schema import formatting
from engine.schema.base import FrozenStruct
from engine.schema.protocol import StepResponse
from engine.schema.steps.meanshift import GridPoint, Result
from tui.views.blocks import Cell, Panel, Span, Table, View
from tui.views.clusters import (
    CENTER_GLYPH,
    add_point_series,
    build_cluster_panels,
    format_cluster_score,
    list_cluster_states,
)


class State(FrozenStruct, frozen=True):
    """View state: the displayed `bandwidth` (None for the result's) and the index of the selected cluster."""

    bandwidth: float | None = None
    cluster: int = 0


def get_selected_grid_point(result: Result, state: State) -> GridPoint:
    """Return the grid point nearest to `state.bandwidth`, which defaults to `result.bandwidth`."""
    bandwidth = state.bandwidth or result.bandwidth
    return min(result.grid_points, key=lambda grid_point: abs(grid_point.bandwidth - bandwidth))


def iter_static_states(response: StepResponse[Result], state: State) -> list[State]:
    """Return one state per cluster, so that static output includes every profile."""
    return list_cluster_states(get_selected_grid_point(response.result, state).clustering, state)


def build_view(response: StepResponse[Result], state: State) -> View:
    """Build the cluster panels and the bandwidth sweep for the selected bandwidth."""
    result = response.result
    selected = get_selected_grid_point(result, state)
    panels = build_cluster_panels(selected.clustering, result.projection, state.cluster, response.study.target)
    panels["projection"] = add_point_series(panels["projection"], selected.projected_modes, "peak", CENTER_GLYPH)
    title = f"Bandwidth · {formatting.format_number(result.suggested_bandwidth)} suggested"
    panels["sweep"] = Panel(title, [_build_sweep_table(result, selected)])
    return View(panels, selected.clustering.findings, get_selected_grid_point(result, State()).clustering.findings)


def _build_sweep_table(result: Result, selected: GridPoint) -> Table:
    rows: list[list[Cell]] = []
    for grid_point in result.grid_points:
        is_suggested = grid_point.bandwidth == result.suggested_bandwidth
        sizes = [cluster.size for cluster in grid_point.clustering.clusters]
        rows.append(
            [
                Span(formatting.format_number(grid_point.bandwidth), "good" if is_suggested else "plain", is_suggested),
                f"{len(sizes):,}",
                formatting.format_percent(sizes[0] / sum(sizes)),
                format_cluster_score(grid_point.clustering.silhouette),
            ]
        )
    header = ["bandwidth", "clusters", "largest", "silh."]
    return Table(header, rows, ">>>>", optional_columns=[2], cursor=result.grid_points.index(selected))
