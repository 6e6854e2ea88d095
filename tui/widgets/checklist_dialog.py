"""A modal dialog that selects any number of items."""

from collections.abc import Callable, Collection, Sequence

from textual import events

from tui.render.lines import Line
from tui.render.tables import render_table
from tui.views.blocks import Cell, Span, Table, clamp_index
from tui.widgets.border import BORDER_WIDTH, draw_border
from tui.widgets.dialogs import CURSOR_DELTA_BY_KEY, Dialog, MenuItems

_FOOTER_TEXT = "space toggle  a all  d default  ⏎ accept  esc back"


class ChecklistDialog(Dialog):
    """A scrolling checklist. `on_submit` receives the checked values, at least one, in the order of `items`."""

    def __init__(
        self,
        title: str,
        items: MenuItems[str],
        checked_values: Collection[str],
        default_values: Collection[str],
        on_submit: Callable[[list[str]], object],
    ) -> None:
        super().__init__()
        self._dialog_title, self._items, self._on_submit = title, items, on_submit
        self._values = [value for value, _ in items]
        self._checked_values, self._default_values = set(checked_values) & set(self._values), default_values
        self._cursor = 0

    def get_preferred_height(self, width: int) -> int:
        return len(self._items)

    def render_content(self, width: int, height: int) -> list[Line]:
        rows: list[Sequence[Cell]] = [
            [Span("[x]", "accent") if value in self._checked_values else Span("[ ]", "muted"), *cells]
            for value, cells in self._items
        ]
        lines = render_table(Table([], rows, cursor=self._cursor), width - BORDER_WIDTH, height - 2)
        status = f"{len(self._checked_values)} of {len(rows)}" if self._checked_values else "select at least one"
        return draw_border(f"{self._dialog_title}: {status}", lines, width, height, footer_text=_FOOTER_TEXT)

    async def process_key(self, event: events.Key) -> None:
        if event.key == "escape":
            self.close()
        elif event.key == "enter" and self._checked_values:
            self.close()
            self._on_submit([value for value in self._values if value in self._checked_values])
        elif event.key == "space":
            self._checked_values ^= {self._values[self._cursor]}
        elif event.key == "a":
            self._checked_values = set() if len(self._checked_values) == len(self._values) else set(self._values)
        elif event.key == "d":
            self._checked_values = set(self._default_values)
        elif delta := (CURSOR_DELTA_BY_KEY | {"j": 1, "k": -1}).get(event.key):
            self._cursor = clamp_index(self._cursor + delta, len(self._values))
        self.canvas.repaint()
