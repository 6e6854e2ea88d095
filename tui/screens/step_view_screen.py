"""The rendering half of a step screen: its panels, findings, header and sidebar."""

from collections.abc import Sequence
from typing import ClassVar

from engine.schema.base import FrozenStruct
from engine.schema.findings import Finding
from engine.schema.protocol import StepResponse
from engine.schema.steps.base import Step
from tui import advice
from tui.guide import glossary
from tui.guide.lesson_session import LessonSession
from tui.render.lines import Line, get_style
from tui.screens.base import CanvasScreen
from tui.session import Session
from tui.views.blocks import Panel, Paragraph, View
from tui.views.view_text import iter_view_text, map_paragraph_text
from tui.widgets import chrome, findings_bar, lesson_pane
from tui.widgets.layout import Layout
from tui.widgets.panel_grid import PanelGrid

_STEP_LIST_MIN_WIDTH = 120
_WIDE_LAYOUT_MIN_SIZE = (100, 33)  # The width of the panel grid, and the height above the footer.
_MIN_GRID_HEIGHT = 11  # Long findings shrink the panel grid down to this.


class StepViewScreen[R, S: FrozenStruct](CanvasScreen):
    """Renders the run of a step with result type `R` in view state `S`. `StepScreen` adds the key actions."""

    NARROW_PAGES: ClassVar[Sequence[Layout]] = ()  # Tab cycles through the pages.
    WIDE_PAGES: ClassVar[Sequence[Layout]] = ()

    def __init__(self, session: Session, step: Step) -> None:
        super().__init__()
        self.session = session
        self.step = step
        self.panel_grid = PanelGrid()
        self.lesson_session: LessonSession | None = None  # Set by the app if the screen belongs to a lesson.
        self._view_module = step.import_module("tui.views.steps")
        self.state: S = self._view_module.State()
        self._cached_view: tuple[StepResponse[R], S, View] | None = None

    def get_pages(self, is_wide: bool) -> Sequence[Layout]:
        """Return the page layouts for a wide or a narrow terminal."""
        return self.WIDE_PAGES if is_wide and self.WIDE_PAGES else self.NARROW_PAGES

    def build_placeholder_view(self) -> View:
        """Return the view to show while there is no response."""
        return View({"": Panel(self.step.title, [Paragraph(self.step.question, "muted")])})

    @property
    def response(self) -> StepResponse[R] | None:
        """The partial or final response for the current session state, or None."""
        run = self.session.runs.get(self.step.name)
        is_current = run and not run.is_outdated and self.session.get_status(self.step.name) not in ("stale", "failed")
        return run.response if run and is_current else None

    def handle_run_update(self) -> None:
        """Repaint after an update to any step's run."""
        if self.session.get_status(self.step.name) == "running":
            self._canvas.repaint_throttled()
        else:
            self.repaint()

    def get_view(self) -> View:
        """Return the view of the current response, or else of the failure or the placeholder."""
        run = self.session.runs.get(self.step.name)
        if run and run.failure:
            undo_hint = ", u to undo" if self.check_action("undo", ()) else ""
            target_hint = ", t for another target" if self.check_action("select_target", ()) else ""
            key_hints = f"Press o for the options{undo_hint}{target_hint}, O for another file or r to retry."
            title = "Cannot run this step" if run.failure.is_usage_error else "Something went wrong"
            message = self._format_advice(run.failure.message)
            return View({"": Panel(title, [Paragraph(message, "bad"), Paragraph(key_hints, "muted")])})
        if run is None or run.response is None or self.session.get_status(self.step.name) == "stale":
            self._cached_view = None
            return self.build_placeholder_view()
        if self._cached_view is None or self._cached_view[0] is not run.response or self._cached_view[1] != self.state:
            view = map_paragraph_text(self._view_module.build_view(run.response, self.state), self._format_advice)
            self._cached_view = run.response, self.state, view
        return self._cached_view[2]

    def get_findings(self, *, include_dismissed: bool = False) -> list[Finding]:
        """Return the findings of the view and the response, in display order."""
        pinned, others = self._rank_findings(include_dismissed=include_dismissed)
        return [*pinned, *others]

    def render_content(self, width: int, height: int) -> list[Line]:
        is_zoomed = self.panel_grid.is_zoomed
        lesson_session = None if is_zoomed else self.lesson_session
        if self.lesson_session and self.step.name == self.lesson_session.lesson.step:
            self.lesson_session.view_state = self.state
        if lesson_session:
            sidebar_width = lesson_pane.compute_pane_width(width)
        else:
            sidebar_width = chrome.STEP_LIST_WIDTH if width >= _STEP_LIST_MIN_WIDTH and not is_zoomed else 0
        grid_width = width - sidebar_width
        bottom_lines = [] if is_zoomed else self._render_bottom(grid_width, height, len(self._render_message(width)))
        grid_size = (grid_width, height - 2 - len(bottom_lines))
        is_wide = grid_width >= _WIDE_LAYOUT_MIN_SIZE[0] and height >= _WIDE_LAYOUT_MIN_SIZE[1]
        body = self.panel_grid.render_page(self.get_view().panels, self.get_pages(is_wide), *grid_size)
        if self._cached_view and not self.response and self.session.get_status(self.step.name) != "failed":
            body = [[segment._replace(style=get_style("muted")) for segment in line] for line in body]
        body += bottom_lines
        if sidebar_width:
            sidebar_lines = (
                lesson_pane.LessonPane(lesson_session, "E: the whole text").render_lines(sidebar_width, len(body))
                if lesson_session
                else chrome.render_step_list(self.session, self.step, len(body))
            )
            body = [left + right for left, right in zip(sidebar_lines, body, strict=True)]
        section = f"Guide › {self.lesson_session.lesson.id}" if self.lesson_session else self.step.section
        return [*chrome.render_header(self.session, self.step, section, width), *body]

    def define_shown_terms(self) -> dict[str, str]:
        texts = [self.step.title, *iter_view_text(self.get_view().replace(findings=self.get_findings()))]
        if self.lesson_session:
            texts += self.lesson_session.get_outcome().iter_text()
        return glossary.define_shown_terms(texts, self.step.name)

    def _rank_findings(self, *, include_dismissed: bool = False) -> tuple[list[Finding], list[Finding]]:
        def prepare_findings(findings: Sequence[Finding]) -> list[Finding]:
            return [
                finding.replace(text=self._format_advice(finding.text))
                for finding in findings
                if include_dismissed or not self.session.state.is_dismissed(finding)
            ]

        if not (response := self.response):
            return [], []
        findings = self.get_view().merge_findings(response.findings)
        return findings_bar.rank_findings(prepare_findings(findings), prepare_findings(response.findings))

    def _render_bottom(self, width: int, screen_height: int, message_height: int) -> list[Line]:
        """Render the lesson bar and the findings, followed by `message_height` blank lines for the status message."""
        lines = [lesson_pane.render_lesson_bar(self.lesson_session, width)] if self.lesson_session else []
        reserved_height = len(lines) + message_height
        min_height = 4 + (screen_height > 30)
        max_height = max(min_height, screen_height - 2 - _MIN_GRID_HEIGHT)
        lines += findings_bar.render_findings_bar(
            *self._rank_findings(), width, max(min_height - reserved_height, 0), max_height - reserved_height
        )
        return [*lines, *[[]] * message_height]

    def _format_advice(self, text: str) -> str:
        return advice.replace_flags(text, self.step.name, self.tenfold_app.custom_keys)
