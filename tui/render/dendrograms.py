"""Lays out a dendrogram as box-drawing characters."""

import heapq

from tui.render.axes import format_compact_count
from tui.views.blocks import ColorRole, Dendrogram

CellMap = dict[tuple[int, int], tuple[str, ColorRole]]

_LEAF_WIDTH = 4


def compute_dendrogram_layout(dendrogram: Dendrogram, width: int, height: int) -> tuple[CellMap, list[tuple[int, str]]]:
    """Return the characters by (column, row from the bottom), and each leaf's column and formatted row count."""
    expanded_indices = select_expanded_merges(dendrogram, max(2, width // _LEAF_WIDTH))
    leaf_spacing, root_height = width / (len(expanded_indices) + 1), dendrogram.nodes[dendrogram.root].height or 1.0
    cut_row = min(max(round(dendrogram.cut_height / root_height * (height - 1)), 0), height - 2)
    has_cut = 0 <= dendrogram.cut_height < root_height
    cells: CellMap = {(column, cut_row): ("╌", "accent") for column in range(width) if has_cut}
    leaves: list[tuple[int, str]] = []

    def compute_merge_row(merge_height: float) -> int:
        """Return the row for `merge_height`, never rounding a merge to the wrong side of the cut."""
        row = round(merge_height / root_height * (height - 1))
        if not has_cut:
            return row
        return max(row, cut_row + 1) if merge_height > dendrogram.cut_height else max(0, min(row, cut_row - 1))

    def draw_branch(index: int) -> tuple[int, int]:
        """Draw the branch at `index`, and return its column and the row where its stem starts."""
        branch = dendrogram.nodes[index]
        if branch.children is None or index not in expanded_indices:
            leaves.append((int((len(leaves) + 0.5) * leaf_spacing), format_compact_count(branch.row_count)))
            return leaves[-1][0], 0
        row, stems = compute_merge_row(branch.height), [draw_branch(child) for child in branch.children]
        (left, _), (right, _) = stems
        cells.update({(column, row): ("─", branch.color) for column in range(left + 1, right)})
        for child, (column, start_row), corner in zip(branch.children, stems, "╭╮", strict=True):
            for stem_row in range(start_row, row):
                is_above_cut = has_cut and stem_row > cut_row
                cells[column, stem_row] = ("│", branch.color if is_above_cut else dendrogram.nodes[child].color)
            if start_row <= row:
                cells[column, row] = (corner, branch.color)
            elif cells[column, row][0] in "┴┼":  # A merge on the same row needs no stem of its own.
                cells[column, row] = ("─" if cells[column, row][0] == "┴" else "┬", branch.color)
        _draw_junctions(cells, left, right, row)
        center_column = (left + right) // 2
        if index != dendrogram.root:
            cells[center_column, row] = ("┼" if cells[center_column, row][0] == "┬" else "┴", branch.color)
        return center_column, row + 1

    draw_branch(dendrogram.root)
    return cells, leaves


def _draw_junctions(cells: CellMap, left: int, right: int, row: int) -> None:
    """Draw a T-junction wherever a stem ends under the horizontal line from `left` to `right` on `row`."""
    for column in range(left + 1, right):
        character_below = cells.get((column, row - 1), ("",))[0]
        if character_below in ("│", "┴", "┼") or (row == 0 and cells[column, row][0] in "╭╮"):
            cells[column, row] = ("┬", cells[column, row][1])


def select_expanded_merges(dendrogram: Dendrogram, max_leaves: int) -> set[int]:
    """Return the indices of the highest merges that can be expanded within `max_leaves` leaves."""
    expanded_indices: set[int] = set()
    heap = [(0.0, dendrogram.root)]
    while heap and len(expanded_indices) + 1 < max_leaves:
        _, index = heapq.heappop(heap)
        if children := dendrogram.nodes[index].children:
            expanded_indices.add(index)
            for child in children:
                heapq.heappush(heap, (-dendrogram.nodes[child].height, child))
    return expanded_indices
