"""Extracts and rewrites the text that a view shows."""

from collections.abc import Callable, Iterator

from tui.views.blocks import Block, HeatMap, Paragraph, Plot, Span, Table, View


def iter_view_text(view: View) -> Iterator[str]:
    """Yield the titles, labels, cells and findings of `view`."""
    for panel in view.panels.values():
        yield panel.title
        for block in panel.blocks:
            yield from _iter_block_text(block)
    yield from (finding.text for finding in view.findings)


def map_paragraph_text(view: View, function: Callable[[str], str]) -> View:
    """Return `view` with `function` applied to the text of each paragraph."""

    def map_block(block: Block) -> Block:
        return block.replace(text=function(block.text)) if isinstance(block, Paragraph) else block

    panels = {name: panel.replace(blocks=[*map(map_block, panel.blocks)]) for name, panel in view.panels.items()}
    return view.replace(panels=panels)


def _iter_block_text(block: Block) -> Iterator[str]:
    if isinstance(block, Paragraph):
        yield block.text
    elif isinstance(block, Table):
        yield from block.header
        cells = (cell for row in block.rows for cell in row if isinstance(cell, str | Span))
        yield from (cell.text if isinstance(cell, Span) else cell for cell in cells)
    elif isinstance(block, HeatMap):
        yield from (block.corner, *block.rows, *block.columns)
        yield from (span.text for row in block.cells for span, _ in row)
    elif isinstance(block, Plot):
        yield from (block.x.label, block.y.label)
        yield from (series.name for series in block.series)
        yield from (marker.label for marker in block.markers)
        yield from (line.label for line in block.reference_lines)
    else:
        yield block.label
