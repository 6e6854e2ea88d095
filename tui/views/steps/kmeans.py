"""View of the `kmeans` step."""

from engine.schema import formatting
from engine.schema.protocol import StepResponse
from engine.schema.steps.kmeans import Result, Segmentation, rate_stability
from tui.views.blocks import Bar, Cell, ColorRole, Panel, Span, Table, View
from tui.views.clusters import (
    SegmentState,
    build_cluster_panels,
    build_replay_hint,
    build_replay_panel,
    format_cluster_tag,
    list_cluster_states,
)

State = SegmentState

_MAX_CENTROID_COLUMNS = 8
_PHASE_NAMES = ("assign rows", "update centroids")
_STABILITY_COLORS: dict[str, ColorRole] = {"stable": "good", "fair": "plain", "unstable": "warning"}


def get_selected_segmentation(result: Result, state: State) -> Segmentation:
    """Return the segmentation whose k is nearest to `state.k`, which defaults to `result.k`."""
    return min(result.segmentations, key=lambda segmentation: abs(segmentation.k - (state.k or result.k)))


def iter_static_states(response: StepResponse[Result], state: State) -> list[State]:
    """Return one state per cluster, so that static output includes every profile."""
    return list_cluster_states(get_selected_segmentation(response.result, state).clustering, state)


def build_view(response: StepResponse[Result], state: State) -> View:
    """Build the cluster, profile, projection, stability, centroid and trace panels for the selected k."""
    result = response.result
    segmentation = get_selected_segmentation(result, state)
    panels = build_cluster_panels(segmentation.clustering, result.projection, state.cluster, response.study.target)
    note = "recommended" if segmentation.k == result.recommended_k else f"{result.recommended_k} recommended"
    panels["clusters"] = panels["clusters"].replace(title=f"{panels['clusters'].title} · {note}")
    iterations_text = formatting.format_count(segmentation.iteration_count, "iteration")
    title = f"Bootstrap stability · WCSS {formatting.format_number(segmentation.wcss, 5)} · {iterations_text}"
    panels["stability"] = Panel(title, [_build_stability_table(result, segmentation)])
    panels["centroids"] = _build_centroid_panel(segmentation)
    panels["trace"] = Panel("Iterations", [build_replay_hint(segmentation.k, result.k)])
    if result.replay and segmentation.k == result.k:
        position = state.get_replay_position(result.replay)
        panels["trace"] = Panel("Iterations", [_build_trace_table(result, position)])
        panels["projection"] = build_replay_panel(
            result.projection, segmentation.clustering, result.replay, position, "centroid", _PHASE_NAMES
        )
    return View(
        panels, segmentation.clustering.findings, get_selected_segmentation(result, State()).clustering.findings
    )


def _build_trace_table(result: Result, position: int | None) -> Table:
    rows = [
        [str(entry.iteration), f"{entry.changed_count:,}", formatting.format_number(entry.wcss, 5)]
        for entry in result.trace
    ]
    return Table(["", "rows changed", "WCSS"], rows, ">>>", cursor=None if position is None else position // 2)


def _build_centroid_panel(segmentation: Segmentation) -> Panel:
    all_columns = list(segmentation.centroids[0])
    columns = all_columns[:_MAX_CENTROID_COLUMNS]
    rows: list[list[Cell]] = []
    for index, centroid in enumerate(segmentation.centroids):
        values = (centroid[name] for name in columns)
        texts = (value if isinstance(value, str) else formatting.format_number(value) for value in values)
        rows.append([format_cluster_tag(index), *texts])
    header = ["", *(formatting.truncate_text(name, 20) for name in columns)]
    table = Table(header, rows, "<" + ">" * len(columns), optional_columns=range(len(columns), 1, -1))
    return Panel("Centroids" if columns == all_columns else f"Centroids · first of {len(all_columns)} columns", [table])


def _build_stability_table(result: Result, segmentation: Segmentation) -> Table:
    rows: list[list[Cell]] = []
    for index in range(len(segmentation.clustering.clusters)):
        row: list[Cell] = [format_cluster_tag(index), _format_stability(segmentation, index)]
        if result.total_column:
            fraction = segmentation.total_fractions[index]
            row += [
                formatting.format_number(segmentation.totals[index]),
                Span(formatting.format_percent(fraction), bold=True),
                Bar(fraction or 0, index),
            ]
        rows.append(row)
    total_headers = [f"total {result.total_column}"[:28], "fraction", ""] if result.total_column else []
    return Table(["", "Jaccard", *total_headers], rows, "<<>>", optional_columns=[4])


def _format_stability(segmentation: Segmentation, cluster: int) -> Span:
    if not segmentation.stability or (jaccard := segmentation.stability[cluster]) is None:
        return Span("too few rows" if segmentation.stability else "…", "muted")
    rating = rate_stability(jaccard)
    return Span(f"{jaccard:.2f} {rating}", _STABILITY_COLORS[rating])
