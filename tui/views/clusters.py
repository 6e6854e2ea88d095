"""Panels shared by the clustering steps: the cluster table, a cluster profile and the 2D projection."""

from collections.abc import Sequence

from engine.schema import formatting
from engine.schema.base import FrozenStruct
from engine.schema.clusters import NOISE_LABEL, Clustering, ProjectedPoint, Projection, Replay, rate_silhouette
from tui.views.blocks import Axis, Bar, Cell, Panel, Paragraph, Plot, Series, Span, Table, clamp_index, get_series_glyph

CENTER_GLYPH = "X"
_MAX_LEGEND_ENTRIES = 10
_MAX_REPORTED_PROFILES = 30
_PREFERRED_NAME_WIDTH = 46
_NOISE_ADVICE = "These rows have few neighbors and belong to no cluster: check them for errors and rare cases."


class SegmentState(FrozenStruct, frozen=True):
    """View state: the displayed `k` (None for the result's), the selected cluster and the position in the replay."""

    k: int | None = None
    cluster: int = 0
    replay_position: int | None = None  # Two per iteration: assignment, then update. None is the final fit.

    def get_replay_position(self, replay: Replay | None) -> int | None:
        """Return `replay_position` clamped to `replay`, or None if either is None."""
        if replay is None or self.replay_position is None:
            return None
        return clamp_index(self.replay_position, 2 * len(replay.labels))


def clamp_cluster_cursor(clustering: Clustering, cursor: int) -> int:
    """Clamp `cursor` to a cluster index. If there is noise, the index after the last cluster selects it."""
    cluster_count = len(clustering.clusters)
    return cluster_count if clustering.noise_count and cursor >= cluster_count else clamp_index(cursor, cluster_count)


def list_cluster_states[S: FrozenStruct](clustering: Clustering, state: S) -> list[S]:
    """Return one copy of `state` per profiled cluster, with that cluster selected."""
    return [state.replace(cluster=index) for index in range(min(len(clustering.clusters), _MAX_REPORTED_PROFILES))]


def format_cluster_tag(index: int) -> Span:
    """Return the glyph and number of cluster `index` in its series color."""
    return Span(f"{get_series_glyph(index)} {index}", index)


def format_silhouette(silhouette: float | None) -> str:
    """Format a mean silhouette with its rating, for a panel title."""
    return "silhouette n/a" if silhouette is None else f"silhouette {silhouette:.2f} {rate_silhouette(silhouette)}"


def format_cluster_score(score: float | None) -> str:
    """Format a silhouette or an adjusted Rand index for a table."""
    return "n/a" if score is None else f"{score:z.2f}"


def build_cluster_panels(
    clustering: Clustering, projection: Projection, cursor: int, target: str | None = None
) -> dict[str, Panel]:
    """Return the `clusters`, `profile` and `projection` panels."""
    cursor = clamp_cluster_cursor(clustering, cursor)
    title = (
        f"{formatting.format_count(len(clustering.clusters), 'cluster')} · {format_silhouette(clustering.silhouette)}"
    )
    panels = {"clusters": Panel(title, [build_cluster_table(clustering, cursor, target)])}
    if cursor < len(clustering.clusters):
        panels["profile"] = build_profile_panel(clustering, cursor)
    else:
        panels["profile"] = Panel("Noise", [Paragraph(_NOISE_ADVICE)])
    return panels | {"projection": build_projection_panel(projection, clustering.projection_labels)}


def build_cluster_table(clustering: Clustering, cursor: int, target: str | None) -> Table:
    """Tabulate each cluster's size, silhouette and `target` summary, with a final row for any noise."""
    row_count = sum(cluster.size for cluster in clustering.clusters) + clustering.noise_count
    max_size = max((cluster.size for cluster in clustering.clusters), default=1)
    body: list[list[Cell]] = [
        [
            format_cluster_tag(index),
            cluster.name,
            f"{cluster.size:,}",
            Span(formatting.format_percent(cluster.size / row_count), "muted"),
            Bar(cluster.size / max_size, index),
            format_cluster_score(cluster.silhouette),
            cluster.target_summary,
        ]
        for index, cluster in enumerate(clustering.clusters)
    ]
    if clustering.noise_count:
        noise_cells = (
            "·",
            "noise",
            f"{clustering.noise_count:,}",
            formatting.format_percent(clustering.noise_count / row_count),
        )
        body.append([Span(text, "muted") for text in noise_cells])
    target_header = target if target and clustering.target_ari is not None else ""
    if any(cluster.target_mean for cluster in clustering.clusters):
        target_header = f"mean {target}"
    header = ["", "name", "rows", "", "", "silh.", target_header]
    return Table(
        header,
        body,
        "<<>><>",
        optional_columns=[4, 5, 3, 6],
        wrap_column=1,
        cursor=cursor,
        preferred_text_width=_PREFERRED_NAME_WIDTH,
    )


def build_profile_panel(clustering: Clustering, cursor: int) -> Panel:
    """Return the advice and the distinguishing features of cluster `cursor`."""
    cluster = clustering.clusters[cursor]
    max_effect_size = max([1.0, *(abs(feature.effect_size) for feature in cluster.features)])
    body: list[list[Cell]] = [
        [
            feature.column,
            Span(feature.value, bold=True),
            Span(feature.overall_value, "muted"),
            Span(_get_direction_glyph(feature.effect_size), cursor),
            Bar(abs(feature.effect_size) / max_effect_size, cursor),
        ]
        for feature in cluster.features
    ]
    advice = Paragraph(cluster.advice)
    table = Table(["", "median/mode", "all rows", "", ""], body, "<<>", optional_columns=[4])
    return Panel(f"{get_series_glyph(cursor)} {cursor} · {cluster.name}", [advice, table] if body else [advice])


def _get_direction_glyph(effect_size: float) -> str:
    if effect_size > 0:
        return "▲"
    return "▼" if effect_size < 0 else "="


def _format_legend_label(label: int) -> str:
    if label == NOISE_LABEL:
        return "noise"
    return str(label) if label < _MAX_LEGEND_ENTRIES else ""


def build_projection_panel(projection: Projection, labels: list[int], title: str | None = None) -> Panel:
    """Plot the projected points by cluster. Small clusters are drawn last so that large ones do not occlude them."""
    points: dict[int, list[tuple[float, float]]] = {label: [] for label in sorted(set(labels))}
    for label, x, y in zip(labels, projection.x, projection.y, strict=True):
        points[label].append((x, y))
    series = [
        Series(
            _format_legend_label(label),
            [x for x, _ in members],
            [y for _, y in members],
            "muted" if label == NOISE_LABEL else label,
            "points",
        )
        for label, members in points.items()
    ]
    x_axis, y_axis = (
        Axis(label, unit="number" if projection.has_original_axes else "none")
        for label in (projection.x_label, projection.y_label)
    )
    if projection.has_original_axes:
        title = f"{title or 'Scatter plot'} · {len(labels):,} rows"
    else:
        variance_text = f"{formatting.format_percent(projection.explained_variance)} explained variance"
        title = f"{title or 'PCA projection'} · {variance_text} · {len(labels):,} rows"
    return Panel(title, [Plot(series, x_axis, y_axis)])


def add_point_series(panel: Panel, points: Sequence[ProjectedPoint], name: str, glyph: str) -> Panel:
    """Return the projection `panel` with `points` drawn over it as `glyph`."""
    (plot,) = panel.blocks
    assert isinstance(plot, Plot)
    series = Series(name, [x for x, _ in points], [y for _, y in points], "plain", "points", glyph=glyph)
    return panel.replace(blocks=[plot.replace(series=[*plot.series, series])]) if points else panel


def build_replay_panel(
    projection: Projection,
    clustering: Clustering,
    replay: Replay,
    position: int | None,
    center_name: str,
    phase_names: tuple[str, str],
) -> Panel:
    """Return the projection at `position` of `replay` with its centers, or that of the final `clustering` for None."""
    if position is None:
        panel, centers = build_projection_panel(projection, clustering.projection_labels), replay.centers[-1]
    else:
        index, phase = divmod(position, 2)
        title = f"Iteration {index + 1} of {len(replay.labels)} · {phase_names[phase]}"
        panel = build_projection_panel(projection, replay.labels[index]).replace(title=title)
        centers = replay.centers[index + phase]
    return add_point_series(panel, centers, center_name, CENTER_GLYPH)


def build_replay_hint(k: int, fitted_k: int) -> Paragraph:
    """Return the text that replaces the trace while it is pending, or if it is of another k than the displayed `k`."""
    return Paragraph("…" if k == fitted_k else f"The trace is of k = {fitted_k}. Press a to trace k = {k}.", "muted")
