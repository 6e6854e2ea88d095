"""The wall-clock budget of automatic training, and the work that must follow the search."""

import time
from dataclasses import dataclass

from engine.problem.problem import Problem
from engine.problem.splitters import Fold
from engine.runtime.tasks import SharedValue

MAX_OVERRUN_FRACTION = 0.15  # The documented limit for the whole process.
# Starting the processes, scoring the holdout and exiting take time in proportion to reading the table.
_OVERHEAD_STARTUP_FACTOR = 0.35
_MIN_OVERHEAD_SECONDS = 0.7
_GRACE_FRACTION = 0.07


@dataclass(frozen=True)
class FinalFit:
    """A fit of the chosen recipe that follows the search: on the development rows, or on all rows to save it."""

    problem: Problem
    fold: SharedValue[Fold]


@dataclass(frozen=True)
class TimeBudget:
    """Work is planned to end at `deadline`, a `time.monotonic` value. It is dropped after `grace_seconds` more."""

    deadline: float
    grace_seconds: float
    worker_count: int

    @classmethod
    def create(cls, start_time: float, total_seconds: float, worker_count: int) -> TimeBudget:
        """Create a budget just before the first fit; the time since `start_time` estimates the overhead."""
        overhead_seconds = max(_MIN_OVERHEAD_SECONDS, _OVERHEAD_STARTUP_FACTOR * (time.monotonic() - start_time))
        return cls(start_time + total_seconds - overhead_seconds, _GRACE_FRACTION * total_seconds, worker_count)

    def get_remaining_seconds(self) -> float:
        """Return the wall time until `deadline`, which is negative after it."""
        return self.deadline - time.monotonic()

    def get_capacity(self, grace_fraction: float = 0) -> float:
        """Return the worker seconds that remain, including `grace_fraction` of the grace period."""
        return self.worker_count * (self.get_deadline(0, grace_fraction) - time.monotonic())

    def get_deadline(self, reserved_seconds: float, grace_fraction: float = 0) -> float:
        """Return the time after which only `reserved_seconds` of worker time remain."""
        return self.deadline + grace_fraction * self.grace_seconds - reserved_seconds / self.worker_count

    def reserve_fraction(self, fraction: float) -> TimeBudget:
        """Return a budget that ends early enough to leave `fraction` of the remaining time."""
        reserved_seconds = fraction * max(self.get_remaining_seconds(), 0)
        return TimeBudget(self.deadline - reserved_seconds, self.grace_seconds, self.worker_count)
