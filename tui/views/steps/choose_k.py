"""View of the `choose-k` step."""

from engine.schema import formatting
from engine.schema.base import FrozenStruct
from engine.schema.clusters import rate_silhouette
from engine.schema.protocol import StepResponse
from engine.schema.steps.choose_k import Candidate, Result
from tui.views.blocks import Axis, Cell, Marker, Panel, Plot, ReferenceLine, Series, Span, Table, View
from tui.views.clusters import build_cluster_panels, list_cluster_states


class State(FrozenStruct, frozen=True):
    """View state: the displayed `k` (None for the default) and the index of the selected cluster."""

    k: int | None = None
    cluster: int = 0


def get_selected_candidate(response: StepResponse[Result], state: State) -> Candidate:
    """Return the candidate nearest to `state.k`, falling back to the recipe's k and then the recommended k."""
    requested_k = state.k or response.recipe.k or response.result.k or 1
    return min(response.result.candidates, key=lambda candidate: abs(candidate.k - requested_k))


def iter_static_states(response: StepResponse[Result], state: State) -> list[State]:
    """Return one state per cluster, so that static output includes every profile."""
    clustering = get_selected_candidate(response, state).clustering
    return list_cluster_states(clustering, state) if clustering else []


def build_view(response: StepResponse[Result], state: State) -> View:
    """Build the elbow, silhouette and candidate panels, and the cluster panels once all k are scored."""
    result, selected = response.result, get_selected_candidate(response, state)
    k_axis = Axis("k", 1, max(result.max_k, 2), unit="integer")
    knee_text = f" · knee at {result.elbow_k}" if result.elbow_k else ""
    best_text = f" · best at {result.best_silhouette_k}" if result.best_silhouette_k else ""
    panels = {
        "elbow": Panel(f"Elbow{knee_text}", [_build_elbow_plot(result, selected, k_axis)]),
        "silhouette": Panel(f"Silhouette{best_text}", [_build_mean_silhouette_plot(result, selected, k_axis)]),
        "candidates": Panel(
            f"Recommended: k = {result.k}" if result.k else "Candidates", [_build_candidate_table(result, selected)]
        ),
    }
    if selected.silhouette_profile:
        panels["silhouette_plot"] = Panel(f"Silhouette plot at k = {selected.k}", [_build_silhouette_plot(selected)])
    default_clustering = get_selected_candidate(response, State()).clustering
    if selected.clustering is None or default_clustering is None:
        return View(panels)
    panels |= build_cluster_panels(selected.clustering, result.projection, state.cluster, response.study.target)
    return View(panels, selected.clustering.findings, default_clustering.findings)


def _build_elbow_plot(result: Result, selected: Candidate, k_axis: Axis) -> Plot:
    line = Series(
        "", [candidate.k for candidate in result.candidates], [candidate.wcss for candidate in result.candidates]
    )
    knee_markers = [
        Marker(candidate.k, candidate.wcss, "knee", "good", "◆")
        for candidate in result.candidates
        if candidate.k == result.elbow_k
    ]
    return Plot(
        [line],
        k_axis,
        Axis("WCSS"),
        knee_markers,
        [ReferenceLine("x", selected.k, f"k = {selected.k}")] if result.k else [],
    )


def _build_mean_silhouette_plot(result: Result, selected: Candidate, k_axis: Axis) -> Plot:
    scores = {candidate.k: candidate.silhouette for candidate in result.candidates if candidate.silhouette is not None}
    best_markers = [Marker(k, score, "", "good", "◆") for k, score in scores.items() if k == result.best_silhouette_k]
    y_axis = Axis("silhouette") if scores else Axis("silhouette", 0, 1)
    return Plot(
        [Series("", list(scores), list(scores.values()), 2)],
        k_axis,
        y_axis,
        best_markers,
        [ReferenceLine("x", selected.k)],
    )


def _build_candidate_table(result: Result, selected: Candidate) -> Table:
    rows: list[list[Cell]] = []
    for candidate in result.candidates:
        annotations = {"knee": result.elbow_k, "best": result.best_silhouette_k}
        rows.append(
            [
                Span(str(candidate.k), "good" if candidate.k == result.k else "plain", candidate.k == result.k),
                formatting.format_number(candidate.wcss),
                "" if candidate.wcss_reduction is None else formatting.format_percent(candidate.wcss_reduction),
                "" if candidate.silhouette is None else f"{candidate.silhouette:.3f}",
                Span(rate_silhouette(candidate.silhouette), "muted"),
                Span(", ".join(name for name, k in annotations.items() if k == candidate.k), "good"),
            ]
        )
    header = ["k", "WCSS", "drop", "silh.", "", ""]
    return Table(header, rows, ">>>>", optional_columns=[4, 5], cursor=result.candidates.index(selected))


def _build_silhouette_plot(selected: Candidate) -> Plot:
    """Plot per-row silhouettes grouped by cluster, in descending order within each cluster."""
    series, start = [], 0
    for cluster, values in enumerate(selected.silhouette_profile):
        series.append(Series("", range(start, start + len(values)), values, cluster, "columns"))
        start += len(values) + 2
    mean_line = ReferenceLine("y", selected.silhouette or 0, color="muted")
    return Plot(
        series,
        Axis("rows by cluster", 0, start - 3, unit="none"),
        Axis("silhouette", 0, 1),
        reference_lines=[mean_line],
    )
