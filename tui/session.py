"""The session of the open file: its state history and the latest run of each step."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from engine.client import EngineClient
from engine.models.registry import list_model_names
from engine.schema.problem_types import OTHER_TASK, ProblemTypeName
from engine.schema.protocol import (
    EngineMessage,
    JobFailed,
    Progress,
    ResponseMessage,
    RunStep,
    StepRequest,
    StepResponse,
)
from engine.schema.recipe import Recipe
from engine.schema.sample_datasets import SAMPLE_PREFIX, find_sample_task
from engine.schema.step_registry import get_step
from engine.schema.study import Study, StudySummary
from engine.system.directories import get_app_directory
from tui import history
from tui.history import SessionState
from tui.prefetch import list_steps_to_prefetch
from tui.step_run import RunStatus, StepRun


class Session:
    """Holds the session state and submits step runs to the engine.

    `call_on_main_thread(callback, *arguments)` dispatches engine replies, and `on_change` is called after each.
    `warn` shows a warning that is not specific to a step. The history is saved unless `is_persistent` is false.
    With `prefetches`, the engine runs the next steps in advance once the visible one is done.
    """

    def __init__(
        self,
        client: EngineClient,
        history: list[SessionState],
        call_on_main_thread: Callable[..., Any],
        on_change: Callable[[], None],
        warn: Callable[[str], object],
        *,
        is_persistent: bool = True,
        prefetches: bool = False,
    ) -> None:
        self._prefetches = prefetches
        self._is_persistent = is_persistent
        self.client = client
        self.history = history
        self.runs: dict[str, StepRun] = {}
        self.summary: StudySummary | None = None
        self.saved_model_path: str | None = None  # Set on export; consumed by the predict screen.
        self.report_cancel_event: threading.Event | None = None  # None unless a report is being written.
        self.previous_step = ""  # The step that was visible before the current one.
        self._current_step = ""
        self._default_model: str | None = None
        self._call_on_main_thread = call_on_main_thread
        self._on_change = on_change
        self._warn = warn
        self._unavailable_models: set[str] = set()
        self._file_signature: tuple[int, int] | None = None  # Size and mtime at the last read request.
        self._has_read_file = self.study.source.startswith(SAMPLE_PREFIX)  # A sample never needs a reload.

    @property
    def state(self) -> SessionState:
        return self.history[-1]

    @property
    def study(self) -> Study:
        return self.state.study

    @property
    def recipe(self) -> Recipe:
        """The current recipe, with the engine's default model if the user has not selected one."""
        recipe = self.state.recipe
        return recipe.replace(model=recipe.model or self._default_model)

    @property
    def task(self) -> ProblemTypeName | None:
        """The task of the current target, or None if there is no target or the engine has yet to infer it."""
        study = self.study
        if study.target is None:
            return None
        return study.task or self.get_inferred_task(study.target) or self._find_task_from_failure()

    def list_models(self) -> list[str]:
        """Return the models of the current task, except those that the engine has reported as unavailable."""
        return [name for name in list_model_names(self.task) if name not in self._unavailable_models]

    def get_inferred_task(self, column_name: str) -> ProblemTypeName | None:
        """Return the task that column `column_name` has as the target without `--task`, or None if it is unknown."""
        if self.summary is None:
            return find_sample_task(self.study.source, column_name)
        return next((column.task for column in self.summary.columns if column.name == column_name), None)

    @property
    def is_running(self) -> bool:
        return any(run.status == "running" for run in self.runs.values())

    def build_request(self, step: str) -> StepRequest:
        """Build the request for `step` from the current state."""
        request = self.state.build_request(step)
        params = request.params
        if get_step(step).uses_adopted_recipes and (adopted_recipes := history.list_adopted_recipes(self.history)):
            params = params | {"also": list(dict.fromkeys([*params.get("also", []), *adopted_recipes]))}
        return request.replace(params=params)

    def get_status(self, step: str) -> RunStatus | None:
        """Return the run status of `step`: None if it has not run, "stale" if its request has changed."""
        run = self.runs.get(step)
        if run is None:
            return None
        return run.status if run.request == self.build_request(step) else "stale"

    def set_current_step(self, step: str) -> None:
        """Record `step` as the visible one, prioritize its job, and warn if the file has changed."""
        if step != self._current_step:
            self.previous_step, self._current_step = self._current_step, step
        if run := self.runs.get(step):
            self.client.prioritize_job(run.job_id)
        if self.get_status(step) == "done":  # Otherwise its run may take over the tasks of the current prefetch.
            self._update_prefetch()
        if self._is_persistent:
            history.save_current_step(step, self.history, self._warn)
        if self._has_read_file and _get_file_signature(self.study.source) not in (self._file_signature, None):
            self._warn("The file has changed on disk. These results are stale; press r to reload it.")

    def push_state(self, new_state: SessionState) -> bool:
        """Append `new_state` to the history. Return False if it equals the current state, ignoring `label`."""
        if new_state.replace(label="") == self.state.replace(label=""):
            return False
        if (new_state.recipe.model or self._default_model) != self.recipe.model:
            new_state = new_state.drop_model_params()
        self._set_history([*self.history, new_state])
        return True

    def undo(self) -> str:
        """Remove the current state from the history and return its label."""
        label = self.state.label
        self._set_history(self.history[:-1])
        return label

    def start_step(self, step: str, *, reread: bool = False, request: StepRequest | None = None) -> None:
        """Submit `step`, superseding its previous run. `reread` reloads the file and discards all runs."""
        previous_run = self.runs.get(step)
        reread = reread or not self._has_read_file  # The engine may have cached the file in an earlier session.
        if reread:  # The file may have changed, which invalidates all other responses.
            self.close()
            self._file_signature, self._has_read_file = _get_file_signature(self.study.source), True
        run = self.runs[step] = StepRun(request or self.build_request(step))
        if previous_run:
            self.client.cancel_job(previous_run.superseded_job_id)
            run.response, run.superseded_job_id = previous_run.response, previous_run.job_id

        def on_reply(reply: EngineMessage) -> None:
            response = reply.decode_response(step) if isinstance(reply, ResponseMessage) else None
            self._call_on_main_thread(self._handle_reply, run, reply, response)

        run.job_id = self.client.submit(on_reply, RunStep, run.request, is_interactive=True, reload_source=reread)
        self.client.prioritize_job(run.job_id)

    def stop_step(self, step: str) -> None:
        """Cancel the jobs of `step` if it is running."""
        if (run := self.runs.get(step)) and run.status == "running":
            self.client.cancel_job(run.superseded_job_id)
            self.client.cancel_job(run.job_id)
            run.status = "stopped"

    def close(self) -> None:
        """Stop and discard all runs."""
        for step in self.runs:
            self.stop_step(step)
        self.runs.clear()

    def _find_task_from_failure(self) -> ProblemTypeName | None:
        """Return the task that the engine implied by refusing a step. A failure has no study summary."""
        for step, run in self.runs.items():
            if run.failure and run.failure.option == "task" and run.request.study == self.study:
                return OTHER_TASK[get_step(step).problem_types[0]]
        return None

    def _set_history(self, states: list[SessionState]) -> None:
        if states[-1].study != self.study:
            self._default_model = None
        self.history = states
        if self._is_persistent and not history.save_session(self._current_step, states):
            self._warn(f"This change applies until you quit, but could not be saved in {get_app_directory('state')}.")
        for step in self.runs:
            if step != self._current_step and self.get_status(step) == "stale":
                self.stop_step(step)
        self._update_prefetch()

    def _update_prefetch(self) -> None:
        """Send the engine the requests of the next steps if the visible step is done, and otherwise none."""
        if not self._prefetches:
            return
        steps = []
        if self.summary and self.get_status(self._current_step) == "done":
            steps = list_steps_to_prefetch(self._current_step, self.summary.replace(task=self.task))
        self.client.prefetch_steps(
            [self.build_request(step) for step in steps if self.get_status(step) in (None, "stale")]
        )

    def _handle_reply(self, run: StepRun, reply: EngineMessage, response: StepResponse[Any] | None) -> None:
        if self.runs.get(run.request.step) is not run or run.status != "running":
            return
        if not isinstance(reply, Progress) or reply.total_count:
            self.client.cancel_job(run.superseded_job_id)
        if isinstance(reply, Progress):
            run.update_progress(reply)
        elif isinstance(reply, JobFailed):
            run.status, run.failure = "failed", reply
        elif isinstance(reply, ResponseMessage) and response:
            run.response, run.is_outdated, run.status = response, False, "done" if reply.is_final else "running"
            self._discard_stale_runs(run.request.study.source, response.study.digest)
            if run.request.study == self.study:
                self._update_from_response(run.request, response)
            if reply.is_final:
                self._update_prefetch()
        self._on_change()

    def _discard_stale_runs(self, source: str, digest: str) -> None:
        """Discard runs on `source` whose digest is not `digest`. A restarted engine rereads a possibly changed file."""
        source_runs = {step: run for step, run in self.runs.items() if run.request.study.source == source}
        stale_steps = [
            step
            for step, run in source_runs.items()
            if run.response and not run.is_outdated and run.response.study.digest != digest
        ]
        for step in stale_steps:
            del self.runs[step]
        if stale_steps:
            self._file_signature = _get_file_signature(self.study.source)
            self._warn("The file has changed on disk and was read again. Other steps will run again when opened.")

    def _update_from_response(self, request: StepRequest, response: StepResponse[Any]) -> None:
        previous_summary = self.summary
        self._unavailable_models.update(response.study.unavailable_models)
        # An Explore step reports the target without its task and classes, so it must not overwrite valid ones.
        if (
            response.study.task
            or previous_summary is None
            or previous_summary.task is None
            or (previous_summary.target, previous_summary.task) != (response.study.target, self.task)
        ):
            self.summary = response.study
        if request.recipe.model is None and response.recipe.model and "model" in get_step(request.step).recipe_options:
            self._default_model = response.recipe.model


def _get_file_signature(source: str) -> tuple[int, int] | None:
    """Return the size and modification time of `source`, or None if it is not a file (a sample, for example)."""
    try:
        stat_result = Path(source).stat()
    except OSError:
        return None
    return stat_result.st_size, stat_result.st_mtime_ns
