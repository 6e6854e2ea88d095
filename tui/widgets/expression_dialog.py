"""A text input for an SQL expression, with a preview that the engine computes while the user types."""

import re
from collections.abc import Callable, Sequence

from textual import events

from engine.schema.protocol import ExpressionPreview, JobFailed
from tui.render.lines import Line, make_segment, truncate_line, wrap_text
from tui.render.tables import render_table
from tui.views.blocks import Cell, ColorRole, Span, Table
from tui.widgets.border import BORDER_WIDTH, draw_border
from tui.widgets.dialogs import InputDialog

type PreviewCallback = Callable[[ExpressionPreview | JobFailed], None]

_CONTENT_HEIGHT = 16
_LAST_WORD_PATTERN = re.compile(r'"[^"]*$|\w*$')


class ExpressionDialog(InputDialog):
    """Edits an expression. Enter accepts the text once the engine has evaluated it without an error.

    `request_preview` submits a text and returns False if it is incomplete, in which case `hint` is shown. At most one
    request is outstanding, so typing cannot queue up work. `target_note` is shown if the expression reads the target.
    """

    def __init__(
        self,
        title: str,
        hint: str,
        initial_text: str,
        *,
        column_names: Sequence[str],
        target_note: str,
        request_preview: Callable[[str, PreviewCallback], bool],
        on_accept: Callable[[str, ExpressionPreview], object],
    ) -> None:
        super().__init__(title, hint, initial_text, lambda text: None)
        self._input.cursor_position = len(initial_text)
        self._column_names, self._target_note = column_names, target_note
        self._request_preview, self._on_accept = request_preview, on_accept
        self._requested_text: str | None = None
        self._reply: ExpressionPreview | JobFailed | None = None
        self._is_accept_pending = False
        self.is_fetching = False

    def on_mount(self) -> None:
        self._update_preview()

    def get_preferred_height(self, width: int) -> int:
        return _CONTENT_HEIGHT

    def render_content(self, width: int, height: int) -> list[Line]:
        inner_width, reply = width - BORDER_WIDTH, self._reply
        names_text = "  ".join(self._list_completions()[1] or map(_quote_name, self._column_names))
        lines = [[], truncate_line([make_segment(names_text, "muted")], inner_width), []]

        def add_paragraph(text: str, color: ColorRole) -> None:
            lines.extend([make_segment(part, color)] for part in wrap_text(text, inner_width))

        if isinstance(reply, ExpressionPreview):
            add_paragraph(reply.summary, "good")
            if reply.reads_target:
                add_paragraph(self._target_note, "warning")
            if reply.rows:
                lines += [[], *render_table(_build_table(reply), inner_width)]
        else:
            if reply:
                add_paragraph(self.format_advice(reply.message), "bad")
                lines.append([])
            for paragraph in self._hint.split("\n"):
                add_paragraph(paragraph, "muted")
        status = "evaluating…  " if self.is_fetching else ""
        footer_text = f"{status}tab complete a column  ⏎ accept  esc back"
        return draw_border(self._dialog_title, lines, width, height, footer_text=footer_text)

    async def process_key(self, event: events.Key) -> None:
        self._is_accept_pending = event.key == "enter"
        if event.key == "tab":
            prefix, names = self._list_completions()
            if prefix and names:
                self._input.replace(names[0], self._input.cursor_position - len(prefix), self._input.cursor_position)
        elif event.key != "enter":
            await super().process_key(event)
        self._update_preview()

    def _resize_canvas(self) -> None:
        """Also move the input, which is centered on a layer of its own, to the first line inside the border."""
        super()._resize_canvas()
        screen_height = self.app.size.height
        top = (screen_height - max(min(_CONTENT_HEIGHT + 2, screen_height - 2), 3)) // 2
        self._input.styles.offset = (0, top + 1 - (screen_height - 1) // 2)

    def _list_completions(self) -> tuple[str, list[str]]:
        """Return the word before the cursor, and the quoted column names that start with it."""
        text = self._input.value[: self._input.cursor_position]
        match = _LAST_WORD_PATTERN.search(text if text.count('"') % 2 else text.rpartition('"')[2])
        prefix = match[0] if match else ""
        key = prefix.removeprefix('"').casefold()
        return prefix, [_quote_name(name) for name in self._column_names if name.casefold().startswith(key)]

    def _update_preview(self) -> None:
        """Request a preview of the current text unless one is outstanding, and complete a pending Enter."""
        text = self._input.value
        if not self.is_active:
            return
        if not self.is_fetching and text != self._requested_text:
            self._requested_text = text
            self.is_fetching = self._request_preview(text, self._handle_reply)
            if not self.is_fetching:
                self._reply = None
        if self._is_accept_pending and not self.is_fetching and isinstance(self._reply, ExpressionPreview):
            self.close()
            self._on_accept(text, self._reply)
        else:
            self.canvas.repaint()

    def _handle_reply(self, reply: ExpressionPreview | JobFailed) -> None:
        self.is_fetching = False
        if self._requested_text == self._input.value:
            self._reply = reply
        self._update_preview()


def _quote_name(name: str) -> str:
    return name if name.isidentifier() else '"{}"'.format(name.replace('"', '""'))


def _build_table(preview: ExpressionPreview) -> Table:
    """Return the rows of `preview`. If they are too wide, inputs are dropped rather than the result, which is last."""
    rows: list[list[Cell]] = [
        [
            Span(line, "muted"),
            *(cell or Span("NULL", "muted") for cell in inputs),
            Span(result, "accent") if result else Span("NULL", "muted"),
        ]
        for line, *inputs, result in preview.rows
    ]
    return Table(preview.header, rows, ">", optional_columns=range(len(preview.header) - 2, 1, -1))
