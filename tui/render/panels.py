"""Renders a panel's blocks as lines, dividing the available height among them."""

from collections.abc import Sequence

from engine.schema.findings import Finding, Severity
from tui.render.lines import Line, make_segment, wrap_text
from tui.render.tables import render_heat_map, render_table
from tui.views.blocks import Block, ColorRole, Dendrogram, HeatMap, Panel, Paragraph, Plot, Table
lazy from tui.render import plots  # plotext is slow to import, and the first frame has no plot.

_MIN_PLOT_HEIGHT = 8
_MIN_SHRUNK_PLOT_HEIGHT = 6
_DEFAULT_PLOT_HEIGHT = 16
_MIN_SCROLLING_HEIGHT = 4
LEVEL_MARKERS: dict[Severity, tuple[str, ColorRole]] = {
    "good": ("✓", "good"),
    "info": ("●", 0),
    "warning": ("▲", "warning"),
}


def is_expandable(panel: Panel) -> bool:
    """Return whether `panel` has a plot or dendrogram, which grows to fill extra height."""
    return any(isinstance(block, Plot | Dendrogram) for block in panel.blocks)


def compute_preferred_height(panel: Panel, width: int) -> int:
    """Return the height that `panel` needs at `width`, with a blank line between blocks."""
    return sum(_compute_block_height(block, width) for block in panel.blocks) + len(panel.blocks) - 1


def render_panel(panel: Panel, width: int, height: int | None = None) -> list[Line]:
    """Render `panel`. The caller scrolls if the result exceeds `height`. If `height` is None, no row is hidden."""
    blocks = panel.blocks
    if height is None:
        heights: Sequence[int | None] = [None] * len(blocks)
        has_spacing = True
    else:
        has_spacing = compute_preferred_height(panel, width) <= height
        spacing_height = len(blocks) - 1 if has_spacing else 0
        heights = _allocate_heights(blocks, width, height - spacing_height)
    lines: list[Line] = []
    for block, block_height in zip(blocks, heights, strict=True):
        if has_spacing and lines:
            lines.append([])
        lines += _render_block(block, width, block_height)
    return lines


def render_finding(finding: Finding, width: int, fix_key: str = "") -> list[Line]:
    """Render `finding` wrapped to `width`, with a hint for its suggested fix if `fix_key` is given."""
    symbol, color_role = LEVEL_MARKERS[finding.level]
    fix_hint = f" Press {fix_key} to {finding.suggested_fix.label}." if finding.suggested_fix and fix_key else ""
    wrapped_lines = wrap_text(finding.text + fix_hint, width - 2)
    return [
        [make_segment("  " if index else f"{symbol} ", color_role), make_segment(text)]
        for index, text in enumerate(wrapped_lines)
    ]


def _allocate_heights(blocks: Sequence[Block], width: int, height: int) -> list[int]:
    """Divide `height` among `blocks`, shrinking scrollable ones and growing plots, or else heat maps."""
    heights = [_compute_block_height(block, width) for block in blocks]
    for index, block in enumerate(blocks):
        if isinstance(block, Table | HeatMap) and block.cursor is not None and sum(heights) > height:
            heights[index] = max(min(heights[index], _MIN_SCROLLING_HEIGHT), height - sum(heights) + heights[index])
    expandable_indices = [index for index, block in enumerate(blocks) if isinstance(block, Plot | Dendrogram)]
    for index in expandable_indices:  # Shrink a plot rather than scroll its legend out of view.
        heights[index] = max(
            min(heights[index], _MIN_SHRUNK_PLOT_HEIGHT), heights[index] - max(0, sum(heights) - height)
        )
    expandable_indices = expandable_indices or [
        index for index, block in enumerate(blocks) if isinstance(block, HeatMap)
    ]
    for allocated_count, index in enumerate(expandable_indices):
        heights[index] += max(0, height - sum(heights)) // (len(expandable_indices) - allocated_count)
    return heights


def _compute_block_height(block: Block, width: int) -> int:
    """Return the preferred height of `block` at `width`."""
    if isinstance(block, Plot | Dendrogram):
        return _MIN_PLOT_HEIGHT
    if isinstance(block, Table) and (block.wrap_column is None or len(block.rows) > 100):
        return len(block.rows) + bool(block.header)
    if isinstance(block, HeatMap):
        return len(block.rows) + 1
    return len(_render_block(block, width, None))


def _render_block(block: Block, width: int, height: int | None) -> list[Line]:
    if isinstance(block, Paragraph):
        return [[make_segment(text, block.color, block.bold)] for text in wrap_text(block.text, width)]
    if isinstance(block, Table):
        return render_table(block, width, height)
    if isinstance(block, HeatMap):
        return render_heat_map(block, width, height)
    with plots.FIGURE_LOCK:
        if isinstance(block, Plot):
            return plots.render_plot(block, width, height or _DEFAULT_PLOT_HEIGHT)
        return plots.render_dendrogram(block, width, height or _DEFAULT_PLOT_HEIGHT)
