"""Panel layout state: the current page, the focused panel and each panel's scroll offset."""

from collections.abc import Sequence

from engine.schema.formatting import format_count
from tui.render.lines import Line, format_overflow_hint
from tui.render.panels import render_panel
from tui.views.blocks import Panel
from tui.widgets.border import BORDER_WIDTH, draw_border
from tui.widgets.layout import Layout, compute_child_sizes, list_panel_names, prune_layout


class PanelGrid:
    """Renders a view's panels one page at a time, and tracks focus, zoom and scrolling."""

    def __init__(self) -> None:
        self.focused_panel = ""
        self.is_zoomed = False
        self._requested_panel: str | None = None
        self._focus_order: list[str] = []
        self._visible_panels: Sequence[str] = ()
        self._scroll_offsets: dict[str, int] = {}
        self._render_cache: dict[str, tuple[tuple[Panel, int, int], list[Line]]] = {}

    def request_focus(self, name: str) -> None:
        """Focus the panel `name` as soon as it exists. A partial result may not have it yet."""
        self._requested_panel = name

    def cycle_focus(self, delta: int) -> None:
        """Move the focus by `delta` panels, wrapping around."""
        self._requested_panel = None
        if self.focused_panel in self._focus_order:
            self.focused_panel = self._focus_order[
                (self._focus_order.index(self.focused_panel) + delta) % len(self._focus_order)
            ]

    def is_visible(self, name: str) -> bool:
        """Return whether the panel `name` is on the page that was rendered last."""
        return name in self._visible_panels

    def scroll_panel(self, delta: int) -> bool:
        """Scroll the focused panel by `delta` lines. Return False if its content fits without scrolling."""
        if self.focused_panel not in self._render_cache:
            return False
        (_, _, height), lines = self._render_cache[self.focused_panel]
        self._scroll_offsets[self.focused_panel] = max(
            0, min(self._scroll_offsets.get(self.focused_panel, 0) + delta, len(lines) - height)
        )
        return len(lines) > height

    def render_page(self, panels: dict[str, Panel], layouts: Sequence[Layout], width: int, height: int) -> list[Line]:
        """Render the page that contains the focused panel. A panel absent from `layouts` gets its own page."""
        pages = [page for layout in layouts if (page := prune_layout(layout, panels))]
        pages += [name for name in panels if not any(name in list_panel_names(page) for page in pages)]
        self._focus_order = list(dict.fromkeys(name for page in pages for name in list_panel_names(page)))
        if self._requested_panel and self._requested_panel in panels:
            self.focused_panel, self._requested_panel = self._requested_panel, None
        focused_panel = self.focused_panel if self.focused_panel in self._focus_order else self._focus_order[0]
        if len(panels) > 1:  # A single placeholder panel must not reset the focus.
            self.focused_panel = focused_panel
        page = (
            focused_panel if self.is_zoomed else next(page for page in pages if focused_panel in list_panel_names(page))
        )
        self._visible_panels = list_panel_names(page)
        hidden_count = len(self._focus_order) - len(list_panel_names(page))
        hints = {list_panel_names(page)[-1]: f"tab: {format_count(hidden_count, 'more panel')}"} if hidden_count else {}

        def render_layout(layout: Layout, width: int, height: int) -> list[Line]:
            if isinstance(layout, str):
                return self._render_bordered_panel(
                    layout, panels[layout], width, height, layout == focused_panel, hints.get(layout, "")
                )
            sized_children = zip(layout.children, compute_child_sizes(layout, panels, width, height), strict=True)
            if not layout.is_horizontal:
                return [line for child, size in sized_children for line in render_layout(child, width, size)]
            columns = [render_layout(child, size, height) for child, size in sized_children]
            return [[segment for line in row for segment in line] for row in zip(*columns, strict=True)]

        return render_layout(page, width, height)

    def _render_bordered_panel(
        self, name: str, panel: Panel, width: int, height: int, is_focused: bool, hint: str
    ) -> list[Line]:
        cache_key = (panel, width - BORDER_WIDTH, max(height - 2, 1))
        if name not in self._render_cache or self._render_cache[name][0] != cache_key:
            self._render_cache[name] = cache_key, render_panel(*cache_key)
        lines = self._render_cache[name][1]
        scroll_offset = max(0, min(self._scroll_offsets.get(name, 0), len(lines) - cache_key[2]))
        visible_range = range(scroll_offset, min(scroll_offset + cache_key[2], len(lines)))
        footer_text = "  ".join(filter(None, [format_overflow_hint(visible_range, len(lines)), hint]))
        return draw_border(panel.title, lines[scroll_offset:], width, height, is_focused, footer_text)[:height]
