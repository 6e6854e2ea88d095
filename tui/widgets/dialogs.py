"""Modal dialogs: list selection, text input and a pager."""

from collections.abc import Callable, Sequence
from typing import cast

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding
from textual.screen import ModalScreen
from textual.strip import Strip
from textual.widgets import Input

from engine.schema.exceptions import UsageError
from tui.protocols import AppController
from tui.render.lines import Line, format_overflow_hint, make_segment, wrap_text
from tui.render.panels import compute_preferred_height, render_panel
from tui.render.sanitize import sanitize_text
from tui.render.tables import render_table
from tui.views.blocks import Cell, Panel, Span, Table, clamp_index
from tui.widgets.border import BORDER_WIDTH, draw_border
from tui.widgets.line_canvas import LineCanvas

type MenuItems[T] = list[tuple[T, list[Cell]]]

CURSOR_DELTA_BY_KEY = {"down": 1, "up": -1, "pagedown": 10, "pageup": -10, "end": 10**9, "home": -(10**9)}
_INPUT_ACTION_BY_KEY = {binding.key: binding.action for binding in Binding.make_bindings(Input.BINDINGS)}
_MAX_DIALOG_WIDTH = 96


class Dialog(ModalScreen[None]):
    """Base modal dialog. The app calls `process_key` directly, so buffered keys cannot reach the wrong screen."""

    DEFAULT_CSS = "Dialog { align: center middle; background: $background 60%; } Dialog > * { background: $surface; }"

    def __init__(self) -> None:
        super().__init__()
        self.canvas = LineCanvas(self.render_content)

    def compose(self) -> ComposeResult:
        self._resize_canvas()
        yield self.canvas

    def on_resize(self) -> None:
        self._resize_canvas()

    def get_preferred_height(self, width: int) -> int:
        """Return the content height, excluding the border, at content width `width`."""
        raise NotImplementedError

    def render_content(self, width: int, height: int) -> list[Line]:
        """Render the dialog, including its border."""
        raise NotImplementedError

    async def process_key(self, event: events.Key) -> None:
        """Handle one key press."""
        raise NotImplementedError

    def format_advice(self, text: str) -> str:
        """Return `text` with its flags replaced by keys."""
        return cast("AppController", self.app).format_advice(text)

    def close(self) -> None:
        """Remove the dialog from the screen stack."""
        self.app.pop_screen()

    def _resize_canvas(self) -> None:
        width = max(min(self.app.size.width - 4, _MAX_DIALOG_WIDTH), 2 * BORDER_WIDTH)
        self.canvas.styles.width = width
        self.canvas.styles.height = max(
            min(self.get_preferred_height(width - BORDER_WIDTH) + 2, self.app.size.height - 2), 3
        )


class SelectDialog[T](Dialog):
    """A list with type-to-filter. Each item is a (value, cells) pair.

    The filter also matches the hidden search terms that `get_synonyms` returns for an item's value.
    `secondary_action` is a key ("delete" or "tab"), its footer label, and its callback for the current item.
    """

    def __init__(
        self,
        title: str,
        items: Sequence[tuple[T, Sequence[Cell]]],
        on_select: Callable[[T], object],
        initial_value: T | None = None,
        wrap_column: int | None = None,
        get_synonyms: Callable[[T], Sequence[str]] = lambda value: (),
        secondary_action: tuple[str, str, Callable[[T], object]] | None = None,
    ) -> None:
        super().__init__()
        self._get_synonyms, self._secondary_action = get_synonyms, secondary_action
        self._dialog_title, self._items, self._on_select, self._wrap_column = title, items, on_select, wrap_column
        self._filter_text, self._matching_items = "", list(items)
        self._cursor = next((index for index, (value, _) in enumerate(items) if value == initial_value), 0)

    def get_preferred_height(self, width: int) -> int:
        return 1 + max(compute_preferred_height(Panel("", [self._build_table(self._items)]), width), 1)

    def render_content(self, width: int, height: int) -> list[Line]:
        filter_line = [
            make_segment("› ", "accent"),
            make_segment(self._filter_text) if self._filter_text else make_segment("type to filter", "muted"),
        ]
        rows = render_table(self._build_table(self._matching_items), width - BORDER_WIDTH, height - 3) or [
            [make_segment("No match", "muted")]
        ]
        action = self._secondary_action
        action_hint = f"{action[0][:3]} {action[1]}  " if action else ""
        footer_text = f"↑↓ move  ⏎ select  {action_hint}esc back"
        return draw_border(self._dialog_title, [filter_line, *rows], width, height, footer_text=footer_text)

    async def process_key(self, event: events.Key) -> None:
        if event.key == "escape":
            self.close()
        elif event.key == "enter" and self._matching_items:
            self.close()
            self._on_select(self._matching_items[self._cursor][0])
        elif self._secondary_action and event.key == self._secondary_action[0] and self._matching_items:
            self.close()
            self._secondary_action[2](self._matching_items[self._cursor][0])
        elif event.key in CURSOR_DELTA_BY_KEY:
            self._cursor = clamp_index(self._cursor + CURSOR_DELTA_BY_KEY[event.key], len(self._matching_items))
        elif event.key == "ctrl+u":
            self._apply_filter("")
        elif event.key == "backspace" or event.is_printable:
            self._apply_filter(
                self._filter_text[:-1] if event.key == "backspace" else f"{self._filter_text}{event.character}"
            )
        self.canvas.repaint()

    def _apply_filter(self, filter_text: str) -> None:
        """Keep the items that contain every word of `filter_text`, the closest matches first."""
        query, sort_keys = _normalize_search_text(filter_text), []
        for index, (value, cells) in enumerate(self._items):
            texts = [
                _normalize_search_text(cell.text if isinstance(cell, Span) else cell)
                for cell in cells
                if isinstance(cell, str | Span)
            ]
            names = [texts[0], *map(_normalize_search_text, self._get_synonyms(value))]
            names_text, searched_text = f" {' '.join(names)} ", " ".join([*names, *texts])
            if all(word in searched_text for word in query.split()):
                criteria = (
                    texts[0] == query,
                    query in names,
                    texts[0].startswith(query),
                    f" {query} " in names_text,
                    f" {query}" in names_text,
                    query in names_text,
                    True,
                )
                sort_keys.append((criteria.index(True), index))
        self._filter_text, self._cursor = filter_text, 0
        self._matching_items = [self._items[index] for _, index in sorted(sort_keys)]

    def _build_table(self, items: Sequence[tuple[T, Sequence[Cell]]]) -> Table:
        rows, priority_column = [cells for _, cells in items], None if self._wrap_column == 0 else 0
        return Table([], rows, wrap_column=self._wrap_column, cursor=self._cursor, priority_column=priority_column)


def _normalize_search_text(text: str) -> str:
    return text.casefold().replace("-", " ")


class _SanitizedInput(Input):
    """An `Input` that escapes control characters, which can come from a file and which Textual emits verbatim."""

    def render_line(self, y: int) -> Strip:
        return Strip([segment._replace(text=sanitize_text(segment.text)) for segment in super().render_line(y)])


class InputDialog(Dialog):
    """A text input. If `on_submit` raises `UsageError`, the dialog reopens with the message and the same text."""

    DEFAULT_CSS = """
    InputDialog { layers: base input; }
    InputDialog > Input { layer: input; max-width: 92; margin: 0 4; offset-y: -2; }
    """

    FOOTER_TEXT = "⏎ accept  esc back"

    def __init__(self, title: str, hint: str, initial_text: str, on_submit: Callable[[str], object]) -> None:
        super().__init__()
        self._dialog_title, self._hint, self._on_submit, self._error_message = title, hint, on_submit, ""
        self._input = _SanitizedInput(initial_text, compact=True, select_on_focus=False)
        self._input.select_all()
        self._input.cursor_blink = False  # Blinking sends 1.7 kB/s over SSH.

    def compose(self) -> ComposeResult:
        yield from super().compose()
        yield self._input

    def get_preferred_height(self, width: int) -> int:
        return 5

    def render_content(self, width: int, height: int) -> list[Line]:
        wrapped_lines = wrap_text(self.format_advice(self._error_message or self._hint), width - BORDER_WIDTH)
        lines = [[make_segment(text, "bad" if self._error_message else "muted")] for text in wrapped_lines]
        return draw_border(self._dialog_title, [[], [], *lines], width, height, footer_text=self.FOOTER_TEXT)

    async def process_key(self, event: events.Key) -> None:
        """Apply keys in order. `Input` itself would process buffered characters before earlier editing keys."""
        if event.key == "escape":
            self.close()
        elif event.key == "enter":
            self._submit_text(self._input.value)
        elif event.is_printable:
            self._input.replace(event.character or "", *self._input.selection)
        elif event.key in _INPUT_ACTION_BY_KEY:
            await self._input.run_action(_INPUT_ACTION_BY_KEY[event.key])

    def _submit_text(self, text: str) -> None:
        app = self.app
        self.close()
        try:
            self._on_submit(text)
        except UsageError as error:
            dialog = self._create_copy(text)
            dialog._error_message = str(error)
            app.push_screen(dialog)

    def _create_copy(self, text: str) -> InputDialog:
        """Return a dialog like this one that holds `text`. A closed screen cannot be pushed again."""
        return InputDialog(self._dialog_title, self._hint, text, self._on_submit)


class PagerDialog(Dialog):
    """A scrollable, read-only panel."""

    def __init__(self, panel: Panel) -> None:
        super().__init__()
        self._panel, self._scroll_offset = panel, 0

    def get_preferred_height(self, width: int) -> int:
        return len(render_panel(self._panel, width))

    def render_content(self, width: int, height: int) -> list[Line]:
        lines, inner_height = render_panel(self._panel, width - BORDER_WIDTH), height - 2
        self._scroll_offset = clamp_index(self._scroll_offset, len(lines) - inner_height + 1)
        scroll_hint = format_overflow_hint(
            range(self._scroll_offset, min(self._scroll_offset + inner_height, len(lines))), len(lines)
        )
        return draw_border(
            self._panel.title,
            lines[self._scroll_offset :],
            width,
            height,
            footer_text=f"{scroll_hint}  esc back".strip(),
        )

    async def process_key(self, event: events.Key) -> None:
        if delta := (CURSOR_DELTA_BY_KEY | {"j": 1, "k": -1, "space": 10}).get(event.key):
            self._scroll_offset += delta
            self.canvas.repaint()
        elif event.key in ("escape", "enter", "q", "question_mark"):
            self.close()
