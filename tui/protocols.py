"""What screens need of the app, and what actions need of a screen. Depending on these avoids import cycles."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

from textual.app import App
from textual.binding import Binding

from engine.client import EngineClient
from engine.schema.findings import Finding, SuggestedFix
from engine.schema.protocol import StepRequest, StepResponse
from engine.schema.steps.base import Step
from tui.guide.lesson import Lesson
from tui.history import SessionState
from tui.session import Session
from tui.views.blocks import ColorRole, View


class AppController(Protocol):
    """The part of `TenfoldApp` that screens and actions use."""

    client: EngineClient
    custom_keys: dict[str, str]  # The user's key for each default key that the config file rebinds.

    @property
    def session(self) -> Session | None: ...

    def open_table(self, source: str) -> None: ...

    def show_guide(self) -> object: ...

    def open_lesson(self, lesson: Lesson) -> None: ...

    def cycle_lesson(self, direction: int) -> None: ...

    def show_step(self, step: Step, panel: str | None = None) -> None: ...

    def show_message(self, text: str, role: ColorRole = ...) -> None: ...

    def format_advice(self, text: str) -> str: ...

    def call_later(self, callback: Callable[..., Any], *arguments: Any) -> bool: ...


class ScreenController(Protocol):
    """The part of `CanvasScreen` that actions use."""

    @property
    def app(self) -> App[Any]: ...

    @property
    def tenfold_app(self) -> AppController: ...

    def show_message(self, text: str, color: ColorRole = ...) -> None: ...

    def list_active_bindings(self) -> list[Binding]: ...

    async def run_action(self, action: str) -> None: ...


class StepController(ScreenController, Protocol):
    """The part of `StepScreen` that actions use."""

    session: Session
    step: Step
    state: Any

    @property
    def params(self) -> Any: ...

    @property
    def response(self) -> StepResponse[Any] | None: ...

    def get_displayed_request(self) -> StepRequest: ...

    def get_view(self) -> View: ...

    def get_findings(self, *, include_dismissed: bool = False) -> list[Finding]: ...

    def set_state_values(self, values: Mapping[str, Any]) -> None: ...

    def set_params(self, label: str, **changes: Any) -> None: ...

    def apply_fix(self, fix: SuggestedFix) -> None: ...

    def update_session_state(self, new_state: SessionState) -> None: ...
