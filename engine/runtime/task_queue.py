"""A queue of task groups that can grow while its tasks run, so that workers need not wait between groups."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack

from engine.runtime.job import Job
from engine.runtime.task_batch import TaskBatch
from engine.runtime.tasks import Task


class TaskQueue[K, T](ExitStack):
    """Runs groups of tasks in submission order. A failure is recorded in its batch; exiting cancels the rest."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job
        self._open_batches: dict[K, tuple[ExitStack, Callable[[], TaskBatch[T]]]] = {}
        self.unfinished_counts: dict[K, int] = {}  # The number of unfinished tasks of each incomplete group.

    @property
    def needs_tasks(self) -> bool:
        """Whether the next worker to finish would have no task to start."""
        return sum(self.unfinished_counts.values()) <= self._job.worker_count

    def submit_group(self, key: K, tasks: Sequence[Task[T]]) -> None:
        """Queue `tasks` behind those of the earlier groups."""
        group_stack = self.enter_context(ExitStack())
        self._open_batches[key] = group_stack, group_stack.enter_context(self._job.open_batch(tasks))
        self.unfinished_counts[key] = len(tasks)

    def pop_completed(self, deadline: float | None) -> dict[K, TaskBatch[T]]:
        """Block until a task changes or until `deadline`, and return the groups completed since the last call."""
        self._job.wait_for_update(deadline)
        completed = {}
        for key, (group_stack, poll_batch) in list(self._open_batches.items()):
            batch = poll_batch()
            self.unfinished_counts[key] = len(batch.values) - len(batch.completed_values) - len(batch.failures)
            if batch.is_complete:
                completed[key] = batch
                group_stack.close()
                del self.unfinished_counts[key], self._open_batches[key]
        return completed
