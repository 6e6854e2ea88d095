"""The base class of all screens: a line canvas with a footer of key bindings."""

from dataclasses import replace
from itertools import chain
from typing import cast

from textual.app import ComposeResult
from textual.binding import Binding
from textual.screen import Screen

from tui import bindings
from tui.protocols import AppController
from tui.render.lines import Line, make_segment, wrap_text
from tui.views.blocks import Block, Cell, ColorRole, Panel, Paragraph, Span, Table
from tui.widgets.chrome import render_footer
from tui.widgets.dialogs import PagerDialog
from tui.widgets.line_canvas import LineCanvas

MIN_WIDTH, MIN_HEIGHT = 50, 14


class CanvasScreen(Screen[None], inherit_bindings=False):
    """A screen that renders its content as lines, above a status message and a footer."""

    HELP = ""  # Help text, with paragraphs separated by blank lines.
    BINDINGS = [
        bindings.GUIDE_BINDING,
        bindings.create_binding("question_mark", "show_help", "help", "Show the help for this screen", "?"),
        bindings.create_binding("q", "app.quit", "quit", "Quit"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self._canvas = LineCanvas(self._render_screen)
        self._status_message = Span("")

    @property
    def tenfold_app(self) -> AppController:
        """`self.app`, typed as an `AppController`."""
        return cast("AppController", self.app)

    def compose(self) -> ComposeResult:
        yield self._canvas

    def render_content(self, width: int, height: int) -> list[Line]:
        """Return exactly `height` lines."""
        raise NotImplementedError

    def define_shown_terms(self) -> dict[str, str]:
        """Return the glossary's definitions of the terms that this screen shows."""
        return {}

    def repaint(self) -> None:
        """Repaint the screen immediately."""
        self._canvas.repaint()

    def on_screen_resume(self) -> None:
        self.repaint()

    def show_message(self, text: str, color: ColorRole = "good") -> None:
        """Show `text` above the footer until the next key press."""
        if text or self._status_message.text:
            self._status_message = Span(self.tenfold_app.format_advice(text), color)
            self.repaint()

    @property
    def has_message(self) -> bool:
        return bool(self._status_message.text)

    def list_bindings(self) -> list[Binding]:
        """Return the priority bindings of this screen, enabled or not, those of its own class first."""
        bindings_by_class = (vars(screen_class).get("BINDINGS", ()) for screen_class in type(self).__mro__)
        return [
            binding
            for binding in chain.from_iterable(bindings_by_class)
            if isinstance(binding, Binding) and binding.priority
        ]

    def list_active_bindings(self) -> list[Binding]:
        """Return the enabled bindings of this screen, those of its own class first."""
        bindings_by_key: dict[str, Binding] = {}
        for binding in self.list_bindings():
            if binding.tooltip:
                bindings_by_key.setdefault(binding.key, binding)
        custom_keys = self.tenfold_app.custom_keys
        return [
            replace(
                binding,
                key_display=" ".join(custom_keys.get(part, part) for part in (binding.key_display or "").split()),
            )
            for binding in bindings_by_key.values()
            if self.check_action(binding.action.partition("(")[0], ())
        ]

    def action_show_guide(self) -> None:
        """List the lessons of the guide."""
        self.tenfold_app.show_guide()

    def action_cycle_lesson(self, direction: int) -> None:
        """Go to the next or previous lesson."""
        self.tenfold_app.cycle_lesson(direction)

    def action_show_help(self) -> None:
        """Show the help for this screen."""
        help_text = self.tenfold_app.format_advice(self.HELP)
        paragraphs = [Paragraph(" ".join(paragraph.split())) for paragraph in help_text.split("\n\n")]
        rows: list[list[Cell]] = [
            [Span(binding.key_display or "", "accent"), binding.tooltip] for binding in self.list_active_bindings()
        ]
        blocks: list[Block] = [*paragraphs]
        title = "Help"
        if definitions := self.define_shown_terms():
            term_rows: list[list[Cell]] = [[Span(label, "accent"), text] for label, text in definitions.items()]
            blocks += [Paragraph("Terms on this screen", bold=True), Table([], term_rows, wrap_column=1)]
            title = "Help: this screen, its terms, then its keys (End)"
        blocks += [Paragraph("Keys", bold=True), Table([], rows, wrap_column=1)]
        self.app.push_screen(PagerDialog(Panel(title, blocks)))

    def _render_screen(self, width: int, height: int) -> list[Line]:
        if width < MIN_WIDTH or height < MIN_HEIGHT:
            text = f"The terminal is {width}×{height}; Tenfold needs {MIN_WIDTH}×{MIN_HEIGHT} or more."
            return [[make_segment(part, "warning")] for part in wrap_text(text, width)]
        lines = self.render_content(width, height - 1)
        if message_lines := self._render_message(width):
            lines = [*lines[: -len(message_lines)], *message_lines]
        return [*lines, render_footer(self.list_active_bindings(), width)]

    def _render_message(self, width: int) -> list[Line]:
        """Render the status message, which covers the last lines of the content."""
        parts = wrap_text(self._status_message.text, width - 2)[:4] if self.has_message else []
        return [[make_segment(f" {part}", self._status_message.color, True)] for part in parts]
