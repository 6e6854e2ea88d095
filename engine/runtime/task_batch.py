"""The results of a list of tasks, and their regrouping by key."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from engine.runtime.tasks import Task


@dataclass
class TaskBatch[T]:
    """The state of a list of tasks, in submission order. `values[i]` is None until task i has succeeded."""

    values: list[T | None]
    failures: dict[int, str]
    progress_events: list[list[Any]]

    @property
    def completed_values(self) -> list[T]:
        return [value for value in self.values if value is not None]

    @property
    def is_complete(self) -> bool:
        return len(self.completed_values) + len(self.failures) == len(self.values)

    @property
    def error_message(self) -> str:
        """The message of the first failed task, or ""."""
        return self.failures[min(self.failures)] if self.failures else ""

    def select_range(self, start: int, stop: int) -> TaskBatch[T]:
        """Return the batch of the tasks from `start` up to `stop`."""
        failures = {index - start: message for index, message in self.failures.items() if start <= index < stop}
        return TaskBatch(self.values[start:stop], failures, self.progress_events[start:stop])


class TaskGroups[K, T]:
    """Flattens `tasks_by_key` into `tasks`, and splits their batch by key again.

    `offset` is the index at which `tasks` start in a batch that also has other tasks.
    """

    def __init__(self, tasks_by_key: Mapping[K, Sequence[Task[T]]]) -> None:
        self.tasks: list[Task[T]] = []
        self._pending_ranges: dict[K, range] = {}
        for key, tasks in tasks_by_key.items():
            self._pending_ranges[key] = range(len(self.tasks), len(self.tasks) + len(tasks))
            self.tasks += tasks

    @property
    def is_complete(self) -> bool:
        """Whether `pop_completed` has returned every group."""
        return not self._pending_ranges

    def split_batch(self, batch: TaskBatch[T], offset: int = 0) -> dict[K, TaskBatch[T]]:
        """Return the batch of each group that `pop_completed` has not returned."""
        return {
            key: batch.select_range(offset + indices.start, offset + indices.stop)
            for key, indices in self._pending_ranges.items()
        }

    def pop_completed(self, batch: TaskBatch[T], offset: int = 0, *, in_order: bool = False) -> dict[K, TaskBatch[T]]:
        """Return the groups completed since the last call. With `in_order`, stop at the first incomplete group."""
        completed = {}
        for key, group_batch in self.split_batch(batch, offset).items():
            if group_batch.is_complete:
                completed[key] = group_batch
                del self._pending_ranges[key]
            elif in_order:
                break
        return completed
