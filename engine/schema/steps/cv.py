"""Parameters and result of the `cv` step (cross-validation strategies)."""

from typing import Annotated, Literal

import msgspec

from engine.schema import formatting
from engine.schema.base import FrozenStruct, declare_option
from engine.schema.metrics import Estimate, MetricName, PairedDifference

SplitStrategy = Literal["plain", "stratified", "grouped", "time"]


class Params(FrozenStruct, frozen=True):
    """Options for repeated cross-validation."""

    repeat_count: Annotated[int, declare_option("Number of cross-validation repeats", ge=1, le=10)] = msgspec.field(
        default=1, name="repeats"
    )


class FoldScore(FrozenStruct, frozen=True):
    """`repeat` and `fold` are 1-based. `positive_fraction`, or in regression `target_mean`, is of the test rows."""

    repeat: int
    fold: int
    train_count: int
    test_count: int = msgspec.field(name="rows")
    positive_fraction: float | None = msgspec.field(name="share")
    score: Estimate | None
    target_mean: float | None = None

    @property
    def target_statistic(self) -> float:
        """Whichever of `positive_fraction` and `target_mean` applies."""
        return self.positive_fraction or self.target_mean or 0.0


class StrategyResult(FrozenStruct, frozen=True):
    """`mean` and `std` summarize the fold scores. `score` is computed on all out-of-fold predictions."""

    name: SplitStrategy
    folds: list[FoldScore]
    mean: float | None
    std: float | None = msgspec.field(name="spread")
    score: Estimate | None
    repeat_scores: list[float]
    # Relative to the active strategy.
    difference: PairedDifference | None = msgspec.field(default=None, name="gain")


class Result(FrozenStruct, frozen=True):
    """`active_strategy` is the split strategy that all other steps use. It is first in `strategies`."""

    metric: MetricName
    active_strategy: SplitStrategy = msgspec.field(name="used")
    positive_fraction: float | None = msgspec.field(name="share")
    strategies: list[StrategyResult] = msgspec.field(name="schemes")
    target_mean: float | None = None
    target_std: float | None = None

    def format_target_statistic(self, value: float) -> str:
        """Format a fold's `target_statistic`."""
        return f"{value:.1%}" if self.target_std is None else formatting.format_quantity(value, self.target_std)

    def format_target_range(self, strategy: StrategyResult) -> list[str]:
        """Format the least and the greatest `target_statistic` of the folds of `strategy`, once if they look equal."""
        values = [fold.target_statistic for fold in strategy.folds]
        return list(dict.fromkeys(self.format_target_statistic(value) for value in (min(values), max(values))))
