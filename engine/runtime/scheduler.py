"""Schedules tasks on workers: deduplicated, in dependency order, and with the priority job first."""

import threading
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from engine.runtime.disk_cache import CacheRef, DiskCache
from engine.runtime.tasks import SharedValue, Task, map_arguments
from engine.runtime.worker import TaskCall, WorkerDiedError
from engine.runtime.worker_pool import WorkerHandle, WorkerPool
from engine.schema.exceptions import RetryableError, UsageError

_IDLE_TIMEOUT_SECONDS = 120


@dataclass(eq=False)
class TaskState:
    """The execution state of a task that has at least one subscription."""

    task: Task[Any]
    dependencies: dict[str, TaskState | CacheRef] = field(default_factory=dict)
    result: CacheRef | BaseException | None = None
    is_cached: bool = False
    progress_events: list[Any] = field(default_factory=list)
    subscriptions: set[Subscription] = field(default_factory=set)
    is_running: bool = False
    failure_counts: Counter[type[RetryableError]] = field(default_factory=Counter)
    worker: WorkerHandle | None = None

    @property
    def is_ready(self) -> bool:
        is_blocked = any(
            isinstance(dependency, TaskState) and dependency.result is None for dependency in self.dependencies.values()
        )
        return self.result is None and not self.is_running and not is_blocked


@dataclass(eq=False)
class Subscription:
    """One job's subscription to a set of tasks. `task_states` includes their dependencies."""

    job_id: int
    on_change: Callable[[], None]
    task_states: dict[str, TaskState] = field(default_factory=dict)
    queue: deque[TaskState] = field(default_factory=deque)


class Scheduler:
    """Runs tasks on `pool` and stores their results in `cache`. `worker_count` defaults to the pool size."""

    def __init__(self, cache: DiskCache, pool: WorkerPool, worker_count: int | None = None) -> None:
        self.cache = cache
        self.is_remote = pool.is_remote
        self.worker_count = 0
        self._thread_count = 0
        self._pool = pool
        self._requested_worker_count = worker_count
        self.priority_job_id = -1
        self._condition = threading.Condition()
        self._subscriptions: list[Subscription] = []
        self._in_flight: dict[str, TaskState] = {}

    def start(self) -> None:
        """Open the pool and adopt its current size. Worker processes are spawned on demand."""
        pool_size = self._pool.open()
        with self._condition:
            self.worker_count = self._requested_worker_count or pool_size
            while self._thread_count < self.worker_count:
                threading.Thread(target=self._run_dispatch_loop, args=(self._thread_count,), daemon=True).start()
                self._thread_count += 1
            self._condition.notify_all()

    def submit(self, subscription: Subscription, tasks: Sequence[Task[Any]]) -> list[TaskState]:
        """Add `tasks` and their dependencies to `subscription`, and return the state of each of `tasks`."""
        with self._condition:
            self._subscriptions.append(subscription)
            shared_refs: dict[str, CacheRef] = {}
            states = [self._register_task(task, subscription, shared_refs) for task in tasks]
            self._condition.notify_all()
            return states

    def resubmit(self, subscription: Subscription, task: Task[Any]) -> TaskState:
        """Submit `task` again after its cached result failed to load, and return its new state."""
        with self._condition:
            subscription.task_states.pop(task.key, None)
            self._condition.notify_all()
            return self._register_task(task, subscription, {}, verify=True)

    def unsubscribe(self, subscription: Subscription) -> None:
        """Remove `subscription` and cancel the unfinished tasks that have no other subscriber."""
        with self._condition:
            self._subscriptions.remove(subscription)
            for state in subscription.task_states.values():
                state.subscriptions.discard(subscription)
                if not state.subscriptions and state.result is None:
                    self._finish_task(state, WorkerDiedError())
                    if state.worker:
                        state.worker.kill()

    def _register_task(
        self, task: Task[Any], subscription: Subscription, shared_refs: dict[str, CacheRef], *, verify: bool = False
    ) -> TaskState:
        if task.key in subscription.task_states:
            return subscription.task_states[task.key]
        state = self._in_flight.get(task.key)
        if state is None:
            cache_ref = self.cache.find(task.key, verify=verify)
            state = TaskState(task, result=cache_ref, is_cached=cache_ref is not None)
        subscription.task_states[task.key] = state
        if state.result is None:
            self._in_flight[task.key] = state
            state.subscriptions.add(subscription)
            self._register_dependencies(state, subscription, shared_refs)
            subscription.queue.append(state)
        return state

    def _register_dependencies(
        self, state: TaskState, subscription: Subscription, shared_refs: dict[str, CacheRef], *, verify: bool = False
    ) -> None:
        for dependency in state.task.list_dependencies():
            if isinstance(dependency, Task):
                state.dependencies[dependency.key] = self._register_task(
                    dependency, subscription, shared_refs, verify=verify
                )
                continue
            if dependency.key not in shared_refs:
                shared_refs[dependency.key] = self.cache.find(dependency.key, verify=verify) or self.cache.put(
                    dependency.key, dependency.value
                )
            state.dependencies[dependency.key] = shared_refs[dependency.key]

    def _find_ready_task(self, thread_index: int) -> TaskState | None:
        if thread_index >= self.worker_count:  # The pool has shrunk.
            return None
        for subscription in sorted(
            self._subscriptions, key=lambda subscription: subscription.job_id != self.priority_job_id
        ):
            while subscription.queue and subscription.queue[0].result is not None:
                subscription.queue.popleft()
            for state in subscription.queue:
                if state.is_ready:
                    return state
        return None

    def _run_dispatch_loop(self, thread_index: int) -> None:
        worker: WorkerHandle | None = None
        while True:
            with self._condition:
                state = self._condition.wait_for(
                    lambda: self._find_ready_task(thread_index), _IDLE_TIMEOUT_SECONDS if worker else None
                )
                if state:
                    state.is_running = True
            if state:
                worker = self._run_task(state, worker)
            elif worker:
                worker.kill()
                worker = None

    def _run_task(self, state: TaskState, worker: WorkerHandle | None) -> WorkerHandle | None:
        """Run the task of `state`. Return the worker if it is reusable, otherwise None."""
        result: CacheRef | BaseException
        try:
            call = TaskCall(state.task.key, state.task.function, _resolve_arguments(state))
            worker = worker or self._pool.acquire_worker()
            with self._condition:
                if state.result is not None:
                    return worker
                state.worker = worker
            result = worker.run(call, lambda event: self._publish_progress(state, event))
        except BaseException as error:  # This thread must survive, or the task's jobs would wait forever.
            result = error
        with self._condition:
            state.worker, state.is_running = None, False
            is_cancelled = state.result is not None
            if not is_cancelled:
                try:
                    self._retry_or_finish(state, result)
                except Exception as error:  # Storing a dependency again failed.
                    self._finish_task(state, error)
        return None if is_cancelled or isinstance(result, WorkerDiedError) else worker

    def _retry_or_finish(self, state: TaskState, result: CacheRef | BaseException) -> None:
        if not isinstance(result, RetryableError):
            self._finish_task(state, result)
            return
        state.failure_counts[type(result)] += 1
        if state.failure_counts[type(result)] >= result.max_attempts:
            self._finish_task(state, UsageError(result.final_message))
            return
        state.progress_events.clear()
        for subscription in state.subscriptions:
            for dependency_key in state.dependencies:
                subscription.task_states.pop(dependency_key, None)
            self._register_dependencies(state, subscription, {}, verify=True)
        self._condition.notify_all()

    def _finish_task(self, state: TaskState, result: CacheRef | BaseException) -> None:
        state.result = result
        del self._in_flight[state.task.key]
        for subscription in state.subscriptions:
            subscription.on_change()
        self._condition.notify_all()

    def _publish_progress(self, state: TaskState, event: Any) -> None:
        with self._condition:
            state.progress_events.append(event)
            for subscription in state.subscriptions:
                subscription.on_change()


def _resolve_arguments(state: TaskState) -> list[Any]:
    """Return the task's arguments with dependencies replaced by `CacheRef`s. Re-raises a dependency's exception."""

    def get_cache_ref(item: Task[Any] | SharedValue[Any]) -> CacheRef | None:
        dependency = state.dependencies[item.key]
        result = dependency.result if isinstance(dependency, TaskState) else dependency
        if isinstance(result, BaseException):
            raise result
        return result

    return map_arguments(state.task.arguments, Task | SharedValue, get_cache_ref)
