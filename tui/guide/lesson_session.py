"""The runs of a lesson that is open in the app."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from engine.schema.base import FrozenStruct
from engine.schema.output_file import OutputFile
from engine.schema.protocol import EngineMessage, ExportFile, JobFailed, StepRequest, is_final_reply
from tui.guide import progress, requests
from tui.guide.lesson import Lesson
from tui.history import SessionState
from tui.session import Session
from tui.step_run import StepRun
lazy from tui.guide.outcome import LessonOutcome, build_run_variables, evaluate_lesson  # Imports Jinja.


class LessonSession:
    """Restarts a lesson's runs after the learner's changes, and evaluates the lesson against their responses.

    `create_session` must return a session that is not saved. `session` is the one that the step screens use.
    """

    def __init__(
        self, lesson: Lesson, create_session: Callable[[SessionState], Session], call_on_main_thread: Callable[..., Any]
    ) -> None:
        self.lesson = lesson
        self._call_on_main_thread = call_on_main_thread
        self._save_requests: dict[OutputFile, StepRequest] = {}
        self._save_job_ids: dict[OutputFile, int] = {}  # The model files that are still being written.
        initial_state = requests.build_initial_state(lesson)
        self.session = create_session(initial_state)
        self.view_state = requests.build_view_state(lesson.step, lesson.options)  # The step's screen updates this.
        self._run_sessions = {name: create_session(initial_state) for name in lesson.runs}
        self._requested_state: SessionState | None = None
        self._cached_outcome: tuple[object, LessonOutcome] | None = None

    def start_stale_runs(self, visible_step: str) -> None:
        """Start the further runs whose request has changed, at a lower priority than the run of `visible_step`."""
        if self.session.state == self._requested_state:
            return
        self._requested_state = self.session.state
        for model_file, request in requests.build_save_requests(self.lesson, self.session.state).items():
            if self._save_requests.get(model_file) != request:
                self._save_model(model_file, request)
        self._start_comparison_runs()
        self.session.set_current_step(visible_step)

    @property
    def is_running(self) -> bool:
        sessions = (self.session, *self._run_sessions.values())
        return bool(self._save_job_ids) or any(session.is_running for session in sessions)

    def get_outcome(self) -> LessonOutcome:
        """Return the explanation and checks for the current responses, and record the lesson if all checks pass."""
        step, is_current = self.lesson.step, self.session.state == self._requested_state
        main_run = self.session.runs[step] if self.session.get_status(step) == "done" else None
        finished_runs = {
            name: run
            for name, run_session in self._run_sessions.items()
            for run in run_session.runs.values()
            if is_current and run.status == "done"
        }
        is_pending = self.is_running or not is_current or self.session.get_status(step) == "stale"
        cache_key = (main_run, finished_runs, self.view_state, is_pending)
        if self._cached_outcome is None or self._cached_outcome[0] != cache_key:
            outcome = self._evaluate_runs(main_run, finished_runs).replace(is_pending=is_pending)
            self._cached_outcome = cache_key, outcome
            if outcome.has_passed:
                progress.record_completed_lesson(self.lesson.id)
        return self._cached_outcome[1]

    def close(self) -> None:
        """Stop all runs."""
        for session in (self.session, *self._run_sessions.values()):
            session.close()
        while self._save_job_ids:
            self.session.client.cancel_job(self._save_job_ids.popitem()[1])

    def _start_comparison_runs(self) -> None:
        for name, run_session in self._run_sessions.items():
            run = self.lesson.runs[name]
            request = requests.build_run_request(self.lesson, run, self.session.state)
            if run.save_options is not None and self._save_job_ids:
                run_session.close()  # Its result is that of the previous model.
            elif request.step not in run_session.runs or run_session.runs[request.step].request != request:
                run_session.start_step(request.step, request=request)

    def _save_model(self, model_file: OutputFile, request: StepRequest) -> None:
        """Replace `model_file`, then start the runs that load it."""

        def handle_reply(reply: EngineMessage) -> None:
            if not is_final_reply(reply) or self._save_job_ids.get(model_file) != reply.job_id:
                return
            del self._save_job_ids[model_file]
            if isinstance(reply, JobFailed):  # The runs must fail too, and not load the previous model.
                Path(model_file.path).unlink(missing_ok=True)
            self._start_comparison_runs()
            if "predict" in self.session.runs:
                self.session.start_step("predict")

        client = self.session.client
        client.cancel_job(self._save_job_ids.get(model_file, 0))
        self._save_requests[model_file] = request
        self._save_job_ids[model_file] = client.submit(
            partial(self._call_on_main_thread, handle_reply), ExportFile, request, "save", model_file
        )

    def _evaluate_runs(self, main_run: StepRun | None, finished_runs: dict[str, StepRun]) -> LessonOutcome:
        def build_variables(run: StepRun | None, view_state: FrozenStruct) -> dict[str, Any]:
            return build_run_variables(run.request, run.response, view_state) if run and run.response else {}

        variables_by_run = {
            name: build_variables(run, requests.build_view_state(run.request.step, self.lesson.runs[name].options))
            for name, run in finished_runs.items()
        }
        return evaluate_lesson(self.lesson, build_variables(main_run, self.view_state), variables_by_run)
