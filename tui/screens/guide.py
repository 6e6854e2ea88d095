"""The guide's screens: the list of lessons, and a lesson's explanation at full size."""

from tui import bindings
from tui.guide import glossary, progress
from tui.guide.lesson import COURSE_TITLES, Lesson, load_lessons
from tui.guide.lesson_session import LessonSession
from tui.guide.views import build_course_panel, format_progress
from tui.render.lines import Line, justify_line, make_segment
from tui.screens.base import CanvasScreen
from tui.views.blocks import clamp_index
from tui.widgets.layout import hsplit
from tui.widgets.lesson_pane import LessonPane
from tui.widgets.panel_grid import PanelGrid

_TWO_COLUMN_MIN_WIDTH = 130


class GuideScreen(CanvasScreen):
    """Lists both courses with the learner's progress."""

    HELP = """Two courses, each a series of lessons followed by exercises. A lesson opens an ordinary step on a sample
    table, explains what it shows, and checks its claims against the result. It counts as done once all of its checks
    have passed.

    Change anything in a lesson: your own study, saved choices and holdout counts are not affected."""
    BINDINGS = [
        *bindings.create_vertical_bindings("move", "Move through the lessons"),
        bindings.create_binding("enter", "open", "open", "Open the lesson"),
        bindings.create_binding("tab,shift+tab,left,right,h,l", "switch_course", "course", "Go to the other course"),
        bindings.create_binding("escape,G", "go_back", "leave the guide", "Return to where you were"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self._lessons = load_lessons()
        self._panel_grid = PanelGrid()
        self._cursor = self._find_next_lesson_index()

    def select_lesson(self, lesson: Lesson) -> None:
        """Move the cursor to `lesson`."""
        self._cursor = self._lessons.index(lesson)

    def render_content(self, width: int, height: int) -> list[Line]:
        selected, completed_ids = self._lessons[self._cursor], progress.list_completed_lessons()
        panels, progress_segments = {}, []
        for course in COURSE_TITLES:
            lessons = [lesson for lesson in self._lessons if lesson.course == course]
            cursor = lessons.index(selected) if course == selected.course else None
            panels[course] = build_course_panel(course, lessons, completed_ids, cursor)
            progress_segments.append(make_segment(f"{course} {format_progress(lessons, completed_ids)}  ", "muted"))
        self._panel_grid.focused_panel = selected.course
        pages = [hsplit(*panels)] if width >= _TWO_COLUMN_MIN_WIDTH else list(panels)
        return [
            justify_line(_render_title("Guide"), progress_segments, width),
            *self._panel_grid.render_page(panels, pages, width, height - 2),
            [make_segment(f" {selected.summary}", "accent")],
        ]

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "show_guide"

    def action_move(self, dx: int, dy: int) -> None:
        """Move the cursor by `dy`, through both courses."""
        self._cursor = clamp_index(self._cursor + dy, len(self._lessons))
        self.repaint()

    def action_switch_course(self) -> None:
        """Go to the other course."""
        self._cursor = self._find_next_lesson_index(excluded_course=self._lessons[self._cursor].course)
        self.repaint()

    def action_open(self) -> None:
        """Open the lesson."""
        self.tenfold_app.open_lesson(self._lessons[self._cursor])

    def action_go_back(self) -> None:
        """Return to the screen from which the guide was opened."""
        self.app.pop_screen()

    def _find_next_lesson_index(self, excluded_course: str = "") -> int:
        """Return the index of the first lesson that is not completed, or else of the first lesson."""
        completed_ids = progress.list_completed_lessons()
        indices = [index for index, lesson in enumerate(self._lessons) if lesson.course != excluded_course]
        return min(indices, key=lambda index: self._lessons[index].id in completed_ids)


class ExplanationScreen(CanvasScreen):
    """Shows the open lesson's explanation and checks above its step screen."""

    HELP = """The numbers in the explanation and the checks are computed from the result on the step's screen, and
    follow what you change there. Press E to switch between the two; any key of that screen also goes there."""
    BINDINGS = [
        bindings.create_binding("E,enter,escape", "go_back", "see the result", "Show the step's screen"),
        *bindings.create_vertical_bindings("", "Scroll the explanation"),
        *bindings.LESSON_NAVIGATION_BINDINGS,
    ]

    def __init__(self, lesson_session: LessonSession) -> None:
        super().__init__()
        self._lesson_session = lesson_session
        self._lesson = lesson_session.lesson
        self._pane = LessonPane(lesson_session)

    def render_content(self, width: int, height: int) -> list[Line]:
        source_segment = make_segment(f"{self._lesson.step} on {self._lesson.source} ", "muted")
        title = justify_line(_render_title(f"Guide › {self._lesson.id}"), [source_segment], width)
        return [title, *self._pane.render_lines(width, height - 1)]

    def define_shown_terms(self) -> dict[str, str]:
        return glossary.define_shown_terms(self._lesson_session.get_outcome().iter_text(), self._lesson.step)

    def action_move(self, dx: int, dy: int) -> None:
        """Scroll the explanation by `dy` lines."""
        self._pane.scroll_offset += dy
        self.repaint()

    def action_go_back(self) -> None:
        """Show the step's screen."""
        self.app.pop_screen()


def _render_title(text: str) -> Line:
    return [make_segment(" Tenfold  ", "accent", bold=True), make_segment(text)]
