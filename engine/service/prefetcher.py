"""Runs the steps that the app is likely to request next while the engine is idle, to fill the cache."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

from engine.runtime.job import Job
from engine.schema.protocol import JobMessage, Progress, RunStep, StepRequest
from engine.schema.step_registry import can_prefetch

MAX_PREFETCH_SECONDS = 30.0  # For one list of requests.
_IDLE_DELAY_SECONDS = 0.2  # Avoids starting workers between the requests of a user who is scrolling.


class Prefetcher:
    """Runs one request at a time through `run_request`, only while no job of the client is running.

    A client's job cancels the prefetch job, which kills its workers. Its completed tasks stay in the cache.
    """

    def __init__(self, create_job: Callable[[], Job], run_request: Callable[[Job, StepRequest], object]) -> None:
        self._create_job = create_job
        self._run_request = run_request
        self._condition = threading.Condition()
        self._requests: list[StepRequest] = []
        self._remaining_seconds = 0.0
        self._client_job_ids: set[int] = set()
        self._running: tuple[Job, StepRequest] | None = None
        threading.Thread(target=self._run_loop, daemon=True).start()

    def set_requests(self, requests: list[StepRequest]) -> None:
        """Replace the pending requests with those of `requests` that may be prefetched, and reset the time limit."""
        with self._condition:
            self._requests = [request for request in requests if can_prefetch(request.step)]
            self._remaining_seconds = MAX_PREFETCH_SECONDS
            self._cancel_job(unless_among=self._requests[:1])
            self._condition.notify()

    def handle_job_start(self, message: JobMessage) -> None:
        """Yield to the job of `message`. A step's run also discards the pending requests, which may be stale."""
        with self._condition:
            self._client_job_ids.add(message.job_id)
            if isinstance(message, RunStep):
                self._requests = []
            # A prefetch of the same request continues until the client's job has subscribed to its tasks.
            self._cancel_job(unless_among=[message.request] if isinstance(message, RunStep) else [])
            self._condition.notify()

    def handle_job_progress(self, progress: Progress) -> None:
        """Cancel the prefetch job once a client's job is waiting for tasks."""
        if progress.completed_count < progress.total_count:
            with self._condition:
                self._cancel_job(unless_among=[])

    def handle_job_end(self, job_id: int) -> None:
        """Resume prefetching if `job_id` was the last running job of the client."""
        with self._condition:
            self._client_job_ids.discard(job_id)
            self._cancel_job(unless_among=[])
            self._condition.notify()

    def _cancel_job(self, unless_among: list[StepRequest]) -> None:
        if self._running and self._running[1] not in unless_among:
            self._running[0].cancel()

    def _run_loop(self) -> None:
        while True:
            with self._condition:
                self._condition.wait_for(self._can_start)
                if self._condition.wait(_IDLE_DELAY_SECONDS) or not self._can_start():
                    continue
                job, request = self._running = self._create_job(), self._requests[0]
                timer, start_time = threading.Timer(self._remaining_seconds, job.cancel), time.monotonic()
            timer.start()
            with suppress(BaseException):  # A failure is not cached, so the step reports it when the user opens it.
                self._run_request(job, request)
            timer.cancel()
            with self._condition:
                self._running = None
                self._remaining_seconds -= time.monotonic() - start_time
                if not job.is_cancelled and request in self._requests:
                    self._requests.remove(request)

    def _can_start(self) -> bool:
        return bool(self._requests) and self._remaining_seconds > 0 and not self._client_job_ids
