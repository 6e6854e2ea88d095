"""Client-side state of one run of a step."""

import time
from dataclasses import dataclass, field
from typing import Any, Literal

from engine.schema.protocol import JobFailed, Progress, StepRequest, StepResponse

RunStatus = Literal["running", "done", "stopped", "failed", "stale"]


@dataclass
class StepRun:
    """The status, progress and latest response of one step request.

    Until the first response arrives, `response` is that of the previous run and `is_outdated` is true.
    """

    request: StepRequest
    response: StepResponse[Any] | None = None
    is_outdated: bool = True
    job_id: int = 0
    superseded_job_id: int = 0  # Keeps running until this job has subscribed to the tasks that both need.
    status: RunStatus = "running"
    progress: Progress | None = None
    failure: JobFailed | None = None
    start_time: float = field(default_factory=time.monotonic)
    _phase_start_time: float = 0.0
    _estimated_end_time: float | None = None

    def update_progress(self, progress: Progress) -> None:
        """Store `progress` and re-estimate the end time from the rate of uncached tasks."""
        now, previous = time.monotonic(), self.progress
        if previous is None or (previous.unit, previous.total_count) != (progress.unit, progress.total_count):
            self._phase_start_time, self._estimated_end_time = now, None
        elif progress.completed_count > max(previous.completed_count, progress.cached_count):
            seconds_per_unit = (now - self._phase_start_time) / (progress.completed_count - progress.cached_count)
            self._estimated_end_time = now + seconds_per_unit * (progress.total_count - progress.completed_count)
        self.progress = progress

    @property
    def remaining_seconds(self) -> float | None:
        """The estimated time to completion, or None if it is unknown or has passed."""
        remaining = None if self._estimated_end_time is None else self._estimated_end_time - time.monotonic()
        return remaining if remaining and remaining > 0 else None
