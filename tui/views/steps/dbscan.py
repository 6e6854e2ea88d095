"""View of the `dbscan` step."""

import msgspec

from engine.schema import formatting
from engine.schema.base import FrozenStruct
from engine.schema.clusters import NOISE_LABEL
from engine.schema.protocol import StepResponse
from engine.schema.steps.dbscan import GridPoint, Result
from tui.views.blocks import Axis, Bar, Cell, Marker, Panel, Paragraph, Plot, ReferenceLine, Series, Span, Table, View
from tui.views.clusters import (
    add_point_series,
    build_cluster_panels,
    build_projection_panel,
    format_cluster_score,
    list_cluster_states,
)
from tui.views.steps.anomaly import format_first_reason


class State(FrozenStruct, frozen=True):
    """View state: the displayed `eps` (None for the result's) and the index of the selected cluster."""

    eps: float | None = msgspec.field(default=None, name="radius")
    cluster: int = 0  # The index after the last cluster selects the noise.


def get_selected_grid_point(result: Result, state: State) -> GridPoint:
    """Return the grid point nearest to `state.eps`, which defaults to `result.eps`."""
    return min(result.grid_points, key=lambda grid_point: abs(grid_point.eps - (state.eps or result.eps)))


def iter_static_states(response: StepResponse[Result], state: State) -> list[State]:
    """Return one state per cluster, so that static output includes every profile."""
    return list_cluster_states(get_selected_grid_point(response.result, state).clustering, state)


def build_view(response: StepResponse[Result], state: State) -> View:
    """Build the cluster, k-distance, eps sweep, noise and baseline panels for the selected eps."""
    result = response.result
    selected = get_selected_grid_point(result, state)
    clustering = selected.clustering
    panels = build_cluster_panels(clustering, result.projection, state.cluster, response.study.target)
    counts = f"{selected.core_count:,} core, {selected.border_count:,} border, {clustering.noise_count:,} noise"
    panels["clusters"] = panels["clusters"].replace(
        title=f"{formatting.format_count(len(clustering.clusters), 'cluster')} · {counts}"
    )
    panels["projection"] = _build_point_type_panel(result, selected)
    note = "" if selected.eps == result.suggested_eps else f" · {formatting.format_number(result.suggested_eps)}"
    panels["k_distance"] = Panel(
        f"eps {formatting.format_number(selected.eps)}{note} suggested", [_build_k_distance_plot(result, selected)]
    )
    panels["sweep"] = Panel("eps sweep", [_build_sweep_table(result, selected)])
    panels["noise"] = _build_noise_panel(result, selected)
    panels["baselines"] = Panel(
        "Baselines",
        [_build_baseline_table(result, selected, response.study.target), Paragraph(result.recommendation.text)],
    )
    for baseline in result.baselines[:2]:
        title = f"{baseline.name.capitalize()} · {formatting.format_count(baseline.cluster_count, 'cluster')}"
        panels[baseline.name] = build_projection_panel(result.projection, baseline.projection_labels).replace(
            title=title
        )
    return View(panels, clustering.findings, get_selected_grid_point(result, State()).clustering.findings)


def _build_point_type_panel(result: Result, selected: GridPoint) -> Panel:
    """Plot the core points by cluster, and the border points and the noise with glyphs of their own."""
    projection, labels = result.projection, selected.clustering.projection_labels
    points = zip(projection.x, projection.y, labels, result.projected_core_distances, strict=True)
    border_points = [(x, y) for x, y, label, distance in points if label != NOISE_LABEL and distance > selected.eps]
    panel = build_projection_panel(projection, labels, f"DBSCAN at {formatting.format_number(selected.eps)}")
    return add_point_series(panel, border_points, "border", "+")


def _build_k_distance_plot(result: Result, selected: GridPoint) -> Plot:
    """Plot the k-distance curve, clipping the y axis so that a few outliers do not compress it."""
    curve = result.k_distances
    y_max = 1.05 * max(curve[-2], min(selected.eps, 6 * result.suggested_eps), min(curve[-1], 2 * result.suggested_eps))
    fractions = [index / (len(curve) - 1) for index in range(len(curve))]
    core_fraction = max(
        (fraction for fraction, distance in zip(fractions, curve, strict=True) if distance <= result.suggested_eps),
        default=0,
    )
    return Plot(
        [Series("", fractions, [min(distance, y_max) for distance in curve])],
        Axis("rows", 0, 1, unit="percent"),
        Axis(f"k-distance, k = {result.min_samples}", 0, y_max or 1),
        [Marker(core_fraction, min(result.suggested_eps, y_max), "", "good", "◆")],
        [ReferenceLine("y", min(selected.eps, y_max))],
    )


def _build_sweep_table(result: Result, selected: GridPoint) -> Table:
    row_count = result.core_count + result.border_count + result.noise_count
    body: list[list[Cell]] = []
    for grid_point in result.grid_points:
        is_suggested, clustering = grid_point.eps == result.suggested_eps, grid_point.clustering
        body.append(
            [
                Span(formatting.format_number(grid_point.eps), "good" if is_suggested else "plain", is_suggested),
                f"{len(clustering.clusters):,}",
                formatting.format_percent(clustering.clusters[0].size / row_count) if clustering.clusters else "",
                formatting.format_percent(clustering.noise_count / row_count),
                format_cluster_score(clustering.silhouette),
                Bar(clustering.noise_count / row_count, "muted"),
            ]
        )
    header = ["eps", "clusters", "largest", "noise", "silh.", ""]
    return Table(header, body, ">>>>>", optional_columns=[5, 2], cursor=result.grid_points.index(selected))


def _build_noise_panel(result: Result, selected: GridPoint) -> Panel:
    noise_points = [point for point in result.noise_points if point.min_eps > selected.eps]
    if not noise_points:
        return Panel("No noise", [Paragraph("At this eps every row is in a cluster.", "muted")])
    rows: list[list[Cell]] = [
        [Span(str(point.line_number), "muted"), format_first_reason(point.reasons)] for point in noise_points
    ]
    truncation_text = (
        f" · {len(noise_points)} most isolated" if len(noise_points) < selected.clustering.noise_count else ""
    )
    return Panel(
        f"Noise · {formatting.format_count(selected.clustering.noise_count, 'row')}{truncation_text}",
        [Table(["line", "first reason"], rows, ">", wrap_column=1)],
    )


def _build_baseline_table(result: Result, selected: GridPoint, target: str | None) -> Table:
    clustering = selected.clustering
    methods = [("DBSCAN", len(clustering.clusters), clustering.silhouette, clustering.target_ari, 1.0)]
    methods += [
        (baseline.name, baseline.cluster_count, baseline.silhouette, baseline.target_ari, dbscan_agreement)
        for baseline, dbscan_agreement in zip(result.baselines, selected.baseline_aris, strict=True)
    ]
    methods[1:] = sorted(methods[1:], key=lambda method: method[:2])
    has_target = clustering.target_ari is not None
    rows: list[list[Cell]] = [
        [
            name,
            f"{cluster_count:,}",
            format_cluster_score(silhouette),
            format_cluster_score(dbscan_agreement),
            format_cluster_score(agreement) if has_target else "",
        ]
        for name, cluster_count, silhouette, agreement, dbscan_agreement in methods
    ]
    header = ["", "clusters", "silh.", "ARI DBSCAN", f"ARI {target}"[:20] if has_target else ""]
    return Table(header, rows, "<>>>>", optional_columns=[3 if has_target else 4])
