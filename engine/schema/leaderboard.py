"""Leaderboard types shared by the steps that compare recipes."""

import msgspec

from engine.schema.base import FrozenStruct
from engine.schema.metrics import MetricEstimates, PairedDifference
from engine.schema.recipe import Recipe

SKIPPED_REASON = "skipped"  # The `unscored_reason` of a recipe that the user excluded.


class LeaderboardEntry(FrozenStruct, frozen=True):
    """One leaderboard row. Steps add their own fields in subclasses."""

    name: str
    recipe: Recipe
    metrics: MetricEstimates = {}  # Empty until predictions are available.
    # Never positive. The verdict of the best entry is "tie".
    difference_from_best: PairedDifference | None = msgspec.field(default=None, name="gain")
    unscored_reason: str | None = msgspec.field(default=None, name="reason")
    # A regression score that is worse than the whole interval of the best. It is no tie, whatever the paired verdict.
    is_far_behind: bool = msgspec.field(default=False, name="far_behind")

    @property
    def is_tied_with_best(self) -> bool:
        difference = self.difference_from_best
        return difference is not None and difference.verdict != "worse" and not self.is_far_behind


class ResourceUsage(FrozenStruct, frozen=True):
    """Fit time, prediction time and model size, averaged over folds and including preprocessing."""

    fit_seconds: float
    predict_seconds_per_row: float
    size_bytes: int


class ProfiledEntry(LeaderboardEntry, frozen=True):
    """A leaderboard entry with its measured time and size."""

    resource_usage: ResourceUsage | None = msgspec.field(default=None, name="cost")
