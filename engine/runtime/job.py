"""A job: submits one request's tasks, waits for them, reports progress and supports cancellation."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from engine.runtime.disk_cache import CacheEntryLostError, CacheRef
from engine.runtime.lazy_imports import import_core_modules
from engine.runtime.scheduler import Scheduler, Subscription, TaskState
from engine.runtime.task_batch import TaskBatch
from engine.runtime.tasks import Task
from engine.schema.exceptions import TenfoldError, UsageError
from engine.schema.protocol import Progress

_MIN_UPDATE_INTERVAL_SECONDS = 0.1


class JobCancelledError(TenfoldError):
    """Raised in a job's thread after the job has been cancelled."""


class Job:
    """Runs the tasks of one request on `scheduler` and reports their progress to `on_progress`."""

    def __init__(
        self, job_id: int, scheduler: Scheduler, on_progress: Callable[[Progress], None], is_interactive: bool = False
    ) -> None:
        self.id = job_id
        self.is_interactive = is_interactive
        self._scheduler = scheduler
        self._on_progress = on_progress
        self._changed = threading.Event()
        self._cancelled = threading.Event()
        self._resubmitted_keys: set[str] = set()
        self._fits_by_task: dict[str, tuple[int, bool]] = {}

    @property
    def worker_count(self) -> int:
        return self._scheduler.worker_count

    @property
    def is_remote(self) -> bool:
        """Whether tasks may run on other machines, which cannot open this one's files."""
        return self._scheduler.is_remote

    @property
    def is_cancelled(self) -> bool:
        return self._cancelled.is_set()

    def start_workers(self) -> None:
        """Open the worker pool. A step whose `starts_workers` is false must call this before it runs a task."""
        self._scheduler.start()

    def cancel(self) -> None:
        """Mark the job as cancelled and wake its thread. Thread-safe."""
        self._cancelled.set()
        self._changed.set()

    def raise_if_cancelled(self) -> None:
        """Raise `JobCancelledError` after `cancel`. Call it periodically in long computations outside of tasks."""
        if self.is_cancelled:
            raise JobCancelledError

    def report_status(self, status: str) -> None:
        """Send a progress message with `status` and no task counts."""
        self.raise_if_cancelled()
        self._on_progress(Progress(self.id, status))

    def count_fits(self, *, cached: bool) -> int:
        """Return the number of fits loaded from the cache if `cached` is true, otherwise the number computed."""
        return sum(fit_count for fit_count, is_cached in self._fits_by_task.values() if is_cached == cached)

    def has_completed(self, tasks: Sequence[Task[Any]]) -> bool:
        """Return whether this job has computed or loaded all of `tasks`."""
        return all(task.key in self._fits_by_task for task in tasks)

    def reset_fit_counts(self) -> None:
        """Discard the fit counts recorded so far, such as those of a preview."""
        self._fits_by_task.clear()

    def gather_results[T](self, tasks: Sequence[Task[T]], unit: str) -> list[T]:
        """Run `tasks` and return their values in order. `unit` is the noun shown in progress messages."""
        *_, batch = self.iter_results(tasks, unit)
        return batch.completed_values

    def iter_results[T](
        self, tasks: Sequence[Task[T]], unit: str, *, allow_failures: bool = False, deadline: float | None = None
    ) -> Iterator[TaskBatch[T]]:
        """Run `tasks` and yield the batch on completion; an interactive job also gets partial batches.

        A task failure is raised unless `allow_failures` is true. At `deadline` (a `time.monotonic` value),
        unfinished tasks are cancelled and the partial batch is yielded.
        """
        subscription = Subscription(self.id, self._changed.set)
        try:
            states = self._scheduler.submit(subscription, tasks)
            batch = TaskBatch[T]([None] * len(states), {}, [state.progress_events for state in states])
            import_core_modules()  # Scoring needs them, and the workers are busy meanwhile.
            while True:
                self._changed.clear()
                self.raise_if_cancelled()
                self._collect_results(subscription, states, batch, allow_failures)
                self._report_progress(subscription, unit)
                if batch.is_complete or (deadline is not None and time.monotonic() >= deadline):
                    break
                start_time = time.monotonic()
                if self.is_interactive and (batch.completed_values or any(batch.progress_events)):
                    yield batch
                # Wait 8 times as long as the partial result took, to bound its share of CPU time.
                self._throttle_updates(
                    states, max(_MIN_UPDATE_INTERVAL_SECONDS, 8 * (time.monotonic() - start_time)), deadline
                )
        finally:
            self._scheduler.unsubscribe(subscription)
        yield batch

    @contextmanager
    def open_batch[T](self, tasks: Sequence[Task[T]]) -> Iterator[Callable[[], TaskBatch[T]]]:
        """Submit `tasks`, and yield a function that returns their batch so far. Exiting cancels unfinished tasks."""
        subscription = Subscription(self.id, self._changed.set)

        def poll_batch() -> TaskBatch[T]:
            self._collect_results(subscription, states, batch, allow_failures=True)
            self._record_finished_tasks(subscription)
            return batch

        try:
            states = self._scheduler.submit(subscription, tasks)
            batch = TaskBatch[T]([None] * len(states), {}, [state.progress_events for state in states])
            self._changed.set()  # A cached result causes no other update.
            yield poll_batch
        finally:
            self._scheduler.unsubscribe(subscription)

    def wait_for_update(self, deadline: float | None) -> None:
        """Block until a task of an open batch has changed since the last call, or until `deadline`."""
        self._changed.wait(None if deadline is None else deadline - time.monotonic())
        self._changed.clear()
        self.raise_if_cancelled()

    def _collect_results[T](
        self, subscription: Subscription, states: list[TaskState], batch: TaskBatch[T], allow_failures: bool
    ) -> None:
        """Load the new results of `states` into `batch`. A task whose cache entry is lost is resubmitted once."""
        for index, state in enumerate(states):
            if isinstance(state.result, CacheRef) and batch.values[index] is None:
                try:
                    batch.values[index] = state.result.load()
                except CacheEntryLostError as error:
                    if not state.is_cached and state.task.key in self._resubmitted_keys:
                        raise UsageError(error.final_message) from error
                    self._resubmitted_keys.add(state.task.key)
                    states[index] = self._scheduler.resubmit(subscription, state.task)
                    self._changed.set()
            elif isinstance(state.result, BaseException):
                if not allow_failures:
                    raise state.result
                batch.failures[index] = str(state.result)

    def _throttle_updates(self, states: list[TaskState], interval_seconds: float, deadline: float | None) -> None:
        """Block until there is an update and `interval_seconds` have elapsed, or until completion or `deadline`."""
        next_update, has_update = time.monotonic() + interval_seconds, False
        while not self._cancelled.is_set() and any(state.result is None for state in reversed(states)):
            wake_times = [
                wake_time for wake_time in (next_update if has_update else None, deadline) if wake_time is not None
            ]
            if not self._changed.wait(min(wake_times) - time.monotonic() if wake_times else None):
                return
            self._changed.clear()
            has_update = True

    def _report_progress(self, subscription: Subscription, unit: str) -> None:
        finished = self._record_finished_tasks(subscription)
        cached_count = sum(state.is_cached for state in finished)
        self._on_progress(Progress(self.id, unit, len(finished), len(subscription.task_states), cached_count))

    def _record_finished_tasks(self, subscription: Subscription) -> list[TaskState]:
        """Record the fit counts of the finished tasks of `subscription`, and return their states."""
        finished = [state for state in list(subscription.task_states.values()) if state.result is not None]
        for state in finished:
            if isinstance(state.result, CacheRef):
                self._record_fits(state.task, state.is_cached)
        return finished

    def _record_fits(self, task: Task[Any], is_cached: bool) -> None:
        """Record the fit count of `task`. A cache hit also counts the fits of its dependencies as cached."""
        if task.key not in self._fits_by_task:
            self._fits_by_task[task.key] = (task.fit_count, is_cached)
            for dependency in task.list_dependencies():
                if is_cached and isinstance(dependency, Task):
                    self._record_fits(dependency, is_cached)
