"""The terminal app: one open table, and a screen for each step."""

import asyncio
import gc
import os
import select
import signal
import threading
import unicodedata
from dataclasses import dataclass, field
from typing import Any

from textual import events
from textual.app import App
from textual.theme import BUILTIN_THEMES, Theme

from engine.client import EngineClient
from engine.schema.step_registry import STEPS, get_applicable_step, get_step
from engine.schema.steps.base import Step
from engine.system.signals import TERMINATION_SIGNALS
from tui import advice, history
from tui.cli.flags import ParsedArguments
from tui.config import Config
from tui.guide.lesson import Lesson, load_lessons
from tui.guide.lesson_session import LessonSession
from tui.history import SessionState
from tui.screens.base import CanvasScreen
from tui.screens.file_browser import FileBrowserScreen
from tui.screens.guide import ExplanationScreen, GuideScreen
from tui.screens.key_feedback import explain_ineffective_key
from tui.screens.step_screen import StepScreen
from tui.session import Session
from tui.theme import Palette, appearance
from tui.views.blocks import ColorRole
from tui.widgets.dialogs import Dialog
from tui.widgets.lesson_pane import compute_pane_width

_SIGINT_EXIT_CODE = 130
# A full collection blocks rendering for 0.15 s, and the default thresholds trigger one every few dozen key presses.
_GC_THRESHOLDS = (2000, 10, 500)


@dataclass
class _Workspace:
    """A session and its step screens. `stack_index` is the position of the visible one on the screen stack."""

    session: Session
    stack_index: int
    screens: dict[str, StepScreen[Any, Any]] = field(default_factory=dict)


class TenfoldApp(App[None], inherit_bindings=False):
    """The Textual app. It opens `source` (the file browser if None) at the step or lesson `initial_screen`.

    The guide's screens go on the stack above the user's own, so leaving the guide reveals those unchanged.
    """

    TITLE = "Tenfold"
    ENABLE_COMMAND_PALETTE = False

    def __init__(
        self,
        client: EngineClient,
        source: str | None,
        arguments: ParsedArguments,
        initial_screen: Step | Lesson | None = None,
        config: Config | None = None,
    ) -> None:
        super().__init__(ansi_color=appearance.palette.background is None)
        self.client = client
        self._config = config or Config(prefetch=False)
        self.key_aliases = self._config.key_aliases
        self.custom_keys = {default_key: custom_key for custom_key, default_key in self.key_aliases.items()}
        self.lesson_session: LessonSession | None = None
        self.unhandled_exception: Exception | None = None
        self._launch_arguments = (source, arguments, initial_screen)
        self._workspaces: list[_Workspace] = []  # The user's table if one is open, then the open lesson if any.
        self.register_theme(theme := _build_textual_theme(appearance.palette))
        self.theme = theme.name

    @property
    def session(self) -> Session | None:
        """The session of the open lesson, or else of the open table."""
        return self._workspaces[-1].session if self._workspaces else None

    @property
    def has_running_steps(self) -> bool:
        active_session = self.lesson_session or self.session
        return active_session is not None and active_session.is_running

    def on_mount(self) -> None:
        """Install the timer and the crash and signal handlers, and show the first screen."""
        self._refresh_timer = self.set_interval(1, self._refresh_elapsed_time, pause=True)
        self.client.on_crash = lambda text: self.call_later(self.show_message, text, "bad")
        for number in TERMINATION_SIGNALS:  # Exit normally, which restores the terminal.
            asyncio.get_running_loop().add_signal_handler(number, self.exit, None, 128 + number)
        source, arguments, initial_screen = self._launch_arguments
        if source is None:
            self.action_browse()
        else:
            self.open_table(source, arguments, initial_screen if isinstance(initial_screen, Step) else None)
        if isinstance(initial_screen, Lesson):
            self.open_lesson(initial_screen)

    def open_table(
        self, source: str, arguments: ParsedArguments | None = None, initial_step: Step | None = None
    ) -> None:
        """Open `source` and restore its saved session state, overridden by `arguments`."""
        arguments, saved = arguments or ParsedArguments({}, {}), history.load_session(source, self._show_warning)
        states = [SessionState("opened", arguments.build_study(source), arguments.build_recipe())]
        if saved:
            states = [state.replace(study=state.study.replace(source=source)) for state in saved.history]
        self._close_lesson()
        session = self._create_session(states, is_persistent=True)
        overridden_state = session.state.with_study(arguments.build_study(source, session.study))
        session.push_state(
            overridden_state.replace(
                label="command-line options",
                study=arguments.build_study(source, overridden_state.study),
                recipe=arguments.build_recipe(overridden_state.recipe),
            )
        )
        last_step = next((step for step in STEPS if saved and step.name == saved.step), None)
        old_workspaces, self._workspaces = self._workspaces, [_Workspace(session, stack_index=1)]
        self.show_step(initial_step or last_step or get_step("data"))
        for workspace in old_workspaces:
            self._discard_workspace(workspace)

    def show_guide(self) -> GuideScreen:
        """Show the list of lessons, closing the open lesson if there is one."""
        self._close_lesson()
        if not isinstance(self.screen, GuideScreen):
            self.push_screen(GuideScreen())
        assert isinstance(self.screen, GuideScreen)
        return self.screen

    def open_lesson(self, lesson: Lesson) -> None:
        """Open the step screen of `lesson` in a session that is not saved."""
        self.show_guide().select_lesson(lesson)
        self.lesson_session = LessonSession(
            lesson, lambda state: self._create_session([state], is_persistent=False), self.call_later
        )
        self._workspaces.append(_Workspace(self.lesson_session.session, stack_index=len(self.screen_stack)))
        screen = self._get_step_screen(get_step(lesson.step))
        screen.state = self.lesson_session.view_state
        self.show_step(screen.step, lesson.focused_panel)
        if not screen.session.get_status(lesson.step):  # The final test's screen would wait for Enter.
            screen.session.start_step(lesson.step)
        self.lesson_session.start_stale_runs(lesson.step)
        if not compute_pane_width(self.size.width):
            self.push_screen(ExplanationScreen(self.lesson_session))

    def cycle_lesson(self, direction: int) -> None:
        """Open the lesson `direction` positions from the open one, or the list of lessons if there is none."""
        assert self.lesson_session
        lessons = load_lessons()
        index = lessons.index(self.lesson_session.lesson) + direction
        if 0 <= index < len(lessons):
            self.open_lesson(lessons[index])
        else:
            self.show_guide()

    def show_step(self, step: Step, panel: str | None = None) -> None:
        """Switch to the screen of `step`, creating and starting it if necessary, and focus `panel` if given.

        A step that does not apply to the task is replaced by one that does.
        """
        workspace = self._workspaces[-1]
        step = get_applicable_step(step, workspace.session.task)
        screen = self._get_step_screen(step)
        workspace.session.set_current_step(step.name)
        screen.ensure_started()
        if panel:
            screen.panel_grid.request_focus(panel)
            screen.repaint()
        self._truncate_screen_stack(workspace.stack_index + 1)
        if len(self.screen_stack) == workspace.stack_index:
            self.push_screen(screen)
        else:
            self.switch_screen(screen)
        self._refresh_timer.resume()

    def show_message(self, text: str, role: ColorRole = "good") -> None:
        """Show `text` as the status message of the topmost screen that has one."""
        for screen in [screen for screen in self.screen_stack if isinstance(screen, CanvasScreen)][-1:]:
            screen.show_message(text, role)

    def format_advice(self, text: str) -> str:
        """Return `text` with its flags replaced by the keys that set them on the topmost step's screen."""
        steps = [screen.step for screen in self.screen_stack if isinstance(screen, StepScreen)]
        return advice.replace_flags(text, steps[-1].name, self.custom_keys) if steps else text

    def _show_warning(self, text: str) -> None:
        """Show `text` deferred, so that it appears on the screen being opened and replaces any status message."""
        self.call_later(self.show_message, text, "warning")

    def action_browse(self) -> None:
        """Open the file browser."""
        self.push_screen(FileBrowserScreen())

    async def on_event(self, event: events.Event) -> None:
        """Handle Ctrl+C, route keys and pasted text to an open dialog, and translate user-configured keys."""
        if isinstance(event, events.Key) and not event.is_forwarded:
            if event.key == "ctrl+c":
                self.exit(return_code=_SIGINT_EXIT_CODE)
                return
            if isinstance(self.screen, Dialog):
                await self.screen.process_key(event)
                return
            self.show_message("")
            if default_key := self.key_aliases.get(event.character or ""):
                event = events.Key(
                    default_key if default_key.isalpha() else unicodedata.name(default_key).lower().replace(" ", "_"),
                    default_key,
                )
            if isinstance(self.screen, ExplanationScreen) and event.key not in self.screen.active_bindings:
                self.pop_screen()  # The keys that an explanation suggests are those of the step's screen.
            if isinstance(self.screen, StepScreen):
                with explain_ineffective_key(self.screen, event):
                    await super().on_event(event)
                return
        elif isinstance(event, events.Paste) and isinstance(self.screen, Dialog):
            for character in event.text.strip():
                await self.screen.process_key(events.Key("pasted", character))
            return
        await super().on_event(event)

    def _create_session(self, states: list[SessionState], *, is_persistent: bool) -> Session:
        return Session(
            self.client,
            states,
            self.call_later,
            self._notify_screens,
            self._show_warning,
            is_persistent=is_persistent,
            prefetches=is_persistent and self._config.prefetch,
        )

    def _get_step_screen(self, step: Step) -> StepScreen[Any, Any]:
        workspace = self._workspaces[-1]
        if step.name not in workspace.screens:
            screen = workspace.screens[step.name] = step.import_module("tui.screens.steps").Screen(
                workspace.session, step
            )
            screen.lesson_session = self.lesson_session
            self.install_screen(screen, f"{step.name} {id(workspace.session)}")
        return workspace.screens[step.name]

    def _truncate_screen_stack(self, screen_count: int) -> None:
        while len(self.screen_stack) > screen_count:
            self.pop_screen()

    def _close_lesson(self) -> None:
        if self.lesson_session:
            self.lesson_session.close()
            self.lesson_session, workspace = None, self._workspaces.pop()
            self._truncate_screen_stack(workspace.stack_index)
            self._discard_workspace(workspace)

    def _discard_workspace(self, workspace: _Workspace) -> None:
        workspace.session.close()
        for screen in workspace.screens.values():
            self.uninstall_screen(screen)
            screen.remove()

    def _update_lesson_runs(self, lesson_session: LessonSession, visible_step: Step) -> None:
        """Restart the lesson's stale runs. Its main step restarts through its screen, which resets the view state."""
        main_screen = self._get_step_screen(get_step(lesson_session.lesson.step))
        if lesson_session.session.get_status(main_screen.step.name) == "stale":
            main_screen.ensure_started()
            lesson_session.view_state = main_screen.state
        lesson_session.start_stale_runs(visible_step.name)

    def _notify_screens(self) -> None:
        self._refresh_timer.resume()
        for screen in self.screen_stack:
            if isinstance(screen, StepScreen) and screen.session is self.session:
                if self.lesson_session:
                    self._update_lesson_runs(self.lesson_session, screen.step)
                if screen.step.applies_to(screen.session.task):
                    screen.handle_run_update()
                else:  # The engine has just inferred the task.
                    self.show_step(screen.step)
            elif isinstance(screen, ExplanationScreen):
                screen.repaint()

    def _refresh_elapsed_time(self) -> None:
        """Refresh the elapsed time of running steps, and pause the timer if there are none."""
        self._notify_screens()
        if not self.has_running_steps:
            self._refresh_timer.pause()

    def _handle_exception(self, error: Exception) -> None:
        self.unhandled_exception = self.unhandled_exception or error
        super()._handle_exception(error)

    def _print_error_renderables(self) -> None:
        """Suppress Textual's traceback, whose local variables contain user data. The crash log has a traceback."""


def _build_textual_theme(palette: Palette) -> Theme:
    if palette.background is None:
        return BUILTIN_THEMES["ansi-light"]  # Its reverse-video cursor is visible on any background.
    accent, foreground = palette.get_style("accent"), palette.get_style("plain")
    return Theme(
        "tenfold",
        palette.get_style(0),
        accent=accent,
        foreground=foreground,
        background=palette.background,
        surface=palette.surface,
    )


def _exit_on_hangup() -> None:
    """Exit when the terminal hangs up. SIGHUP may be ignored or not forwarded, and Textual would then busy-loop."""
    poller = select.poll()
    poller.register(0, select.POLLHUP)
    if any(event & select.POLLHUP for _, event in poller.poll()):
        os._exit(128 + signal.SIGHUP)


def run_app(
    client: EngineClient,
    source: str | None,
    arguments: ParsedArguments,
    initial_screen: Step | Lesson | None,
    config: Config,
) -> int:
    """Run the app and return its exit code, re-raising any unhandled exception."""
    gc.set_threshold(*_GC_THRESHOLDS)
    threading.Thread(target=_exit_on_hangup, daemon=True).start()
    app = TenfoldApp(client, source, arguments, initial_screen, config)
    app.run(mouse=False)  # Without mouse capture, the terminal's text selection works.
    if app.unhandled_exception:
        raise app.unhandled_exception
    return app.return_code or 0
