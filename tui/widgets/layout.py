"""Screen layouts: panel names nested in horizontal and vertical splits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tui.render.panels import compute_preferred_height, is_expandable
from tui.views.blocks import Panel
from tui.widgets.border import BORDER_WIDTH


@dataclass(frozen=True)
class Split:
    """A row or column of child layouts. `weights` are their relative sizes; empty means sized by content."""

    is_horizontal: bool
    children: tuple[Layout, ...]
    weights: tuple[int, ...]


Layout = str | Split


def hsplit(*children: Layout, weights: Sequence[int] = ()) -> Split:
    """Arrange `children` side by side, with widths proportional to `weights` (equal by default)."""
    return Split(True, children, tuple(weights or [1] * len(children)))


def vsplit(*children: Layout, weights: Sequence[int] = ()) -> Split:
    """Stack `children` vertically. Without `weights`, tables get their preferred height and plots the remainder."""
    return Split(False, children, tuple(weights))


def list_panel_names(layout: Layout) -> list[str]:
    """Return the panel names in `layout`, in depth-first order."""
    return (
        [layout] if isinstance(layout, str) else [name for child in layout.children for name in list_panel_names(child)]
    )


def prune_layout(layout: Layout, panels: Mapping[str, Panel]) -> Layout | None:
    """Return `layout` without the names absent from `panels`, or None if no panel remains."""
    if isinstance(layout, str):
        return layout if layout in panels else None
    remaining_children = {
        index: pruned_child
        for index, child in enumerate(layout.children)
        if (pruned_child := prune_layout(child, panels))
    }
    weights = tuple(weight for index, weight in enumerate(layout.weights) if index in remaining_children)
    return replace(layout, children=tuple(remaining_children.values()), weights=weights) if remaining_children else None


def compute_child_sizes(split: Split, panels: Mapping[str, Panel], width: int, height: int) -> list[int]:
    """Return the width of each child of a horizontal split, or the height of each child of a vertical one."""
    if split.weights:
        return _divide_by_weights(width if split.is_horizontal else height, split.weights)
    heights = [_get_preferred_height(child, panels, width) for child in split.children]
    max_height = height
    while sum(min(preferred_height, max_height) for preferred_height in heights) > height:
        max_height -= 1
    can_grow = [preferred_height > max_height for preferred_height in heights]
    if not any(can_grow):
        can_grow = [any(is_expandable(panels[name]) for name in list_panel_names(child)) for child in split.children]
    heights = [min(preferred_height, max_height) for preferred_height in heights]
    extra_heights = _divide_by_weights(height - sum(heights), can_grow if any(can_grow) else [1] * len(heights))
    return [base_height + extra_height for base_height, extra_height in zip(heights, extra_heights, strict=True)]


def _get_preferred_height(layout: Layout, panels: Mapping[str, Panel], width: int) -> int:
    if isinstance(layout, str):
        return compute_preferred_height(panels[layout], width - BORDER_WIDTH) + 2
    if layout.is_horizontal:
        widths = _divide_by_weights(width, layout.weights)
        return max(
            _get_preferred_height(child, panels, child_width)
            for child, child_width in zip(layout.children, widths, strict=True)
        )
    return sum(_get_preferred_height(child, panels, width) for child in layout.children)


def _divide_by_weights(total: int, weights: Sequence[int]) -> list[int]:
    boundaries = [round(total * sum(weights[:count]) / sum(weights)) for count in range(len(weights) + 1)]
    return [boundaries[index + 1] - boundaries[index] for index in range(len(weights))]
