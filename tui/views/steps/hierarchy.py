"""View of the `hierarchy` step."""

from engine.schema import formatting
from engine.schema.base import FrozenStruct
from engine.schema.protocol import StepResponse
from engine.schema.steps.hierarchy import DendrogramCut, Result
from tui.views.blocks import Cell, ColorRole, Dendrogram, DendrogramNode, Panel, Span, Table, View, clamp_index
from tui.views.clusters import build_cluster_panels, format_cluster_tag, list_cluster_states


class State(FrozenStruct, frozen=True):
    """View state: the cluster count `k` of the cut (None for the result's), the selected cluster and the zoom."""

    k: int | None = None
    cluster: int = 0
    root: int = 0  # Index of the root node of the displayed subtree.


def get_selected_cut(result: Result, state: State) -> DendrogramCut:
    """Return the cut whose k is nearest to `state.k`, which defaults to `result.k`."""
    return min(result.cuts, key=lambda cut: abs(cut.k - (state.k or result.k)))


def iter_static_states(response: StepResponse[Result], state: State) -> list[State]:
    """Return one state per cluster, so that static output includes every profile."""
    return list_cluster_states(get_selected_cut(response.result, state).clustering, state)


def build_view(response: StepResponse[Result], state: State) -> View:
    """Build the dendrogram and the cluster panels for the selected cut."""
    result = response.result
    cut, root = get_selected_cut(result, state), clamp_index(state.root, len(result.nodes))
    colors: dict[int, ColorRole] = {node: cluster for cluster, node in enumerate(cut.root_indices)}
    for index, node in enumerate(result.nodes):  # Parents come before their children.
        if index in colors and node.children:
            colors |= dict.fromkeys(node.children, colors[index])
    branches = [
        DendrogramNode(node.height, node.row_count, colors.get(index, "muted"), node.children)
        for index, node in enumerate(result.nodes)
    ]
    dendrogram = Dendrogram(branches, root, cut.height, "↑ merge height  → rows in each branch")
    zoom_text = f" · subtree of {formatting.format_count(result.nodes[root].row_count, 'row')}" if root else ""
    suggested_text = " (suggested)" if cut.k == result.suggested_k else ""
    linkage = response.params["linkage"].capitalize()
    title = f"{linkage} linkage · cut at {formatting.format_number(cut.height)}{suggested_text}{zoom_text}"
    panels = build_cluster_panels(cut.clustering, result.projection, state.cluster, response.study.target)
    return View(
        {"dendrogram": Panel(title, [dendrogram]), "merges": _build_merge_panel(result, cut)} | panels,
        cut.clustering.findings,
        get_selected_cut(result, State()).clustering.findings,
    )


def _build_merge_panel(result: Result, cut: DendrogramCut) -> Panel:
    """List the merges from the last. One above `cut` joins whole clusters; one below it joins parts of a cluster."""
    clusters_by_node = {node: [cluster] for cluster, node in enumerate(cut.root_indices)}
    for index, merge in reversed(list(enumerate(result.merges[: cut.k - 1]))):
        clusters_by_node[index] = sorted(cluster for child in merge.children for cluster in clusters_by_node[child])
    rows: list[list[Cell]] = []
    for index, merge in enumerate(result.merges):
        if merge.cluster_count < cut.k:
            groups = (",".join(map(str, clusters_by_node[child])) for child in merge.children)
            clusters_cell = Span(" + ".join(groups), bold=True)
        else:
            clusters_by_node |= dict.fromkeys(merge.children, clusters_by_node[index])
            tag = format_cluster_tag(clusters_by_node[index][0])
            clusters_cell = tag.replace(text=f"within {tag.text}")
        sizes_text = " + ".join(f"{row_count:,}" for row_count in merge.row_counts)
        rows.append([formatting.format_number(merge.height), clusters_cell, sizes_text, str(merge.cluster_count)])
    table = Table(["height", "clusters", "rows", "k"], rows, "><>>", optional_columns=[3])
    return Panel("Merges, from the last", [table])
