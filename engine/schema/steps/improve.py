"""Parameters and result of the `improve` step (automatic model selection)."""

from typing import Annotated, Literal

import msgspec

from engine.schema.base import FrozenStruct, declare_option
from engine.schema.costs import MisclassificationCosts
from engine.schema.leaderboard import LeaderboardEntry
from engine.schema.metrics import Estimate, MetricName
from engine.schema.recipe import Recipe

Stage = Literal["compare", "tune", "ensemble", "imbalance", "select", "refit", "threshold"]
StageStatus = Literal["waiting", "running", "changed", "kept", "skipped"]


class Params(MisclassificationCosts, frozen=True):
    """The time budget, the selection rule and the misclassification costs."""

    budget: Annotated[float, declare_option("Time budget in seconds", metavar="SECONDS", gt=0)] = 60.0
    prefer: Annotated[
        Literal["best", "simple"], declare_option("The best score, or the simplest model not significantly worse")
    ] = "best"
    fold_limit: Annotated[
        Annotated[int, msgspec.Meta(ge=2)] | None, declare_option("Score only this many of the folds", metavar="N")
    ] = msgspec.field(default=None, name="scored_folds")
    false_negative_cost: Annotated[float, declare_option("Cost of a false negative; sets the threshold", ge=0)] = (
        msgspec.field(default=1.0, name="miss_cost")
    )


class StageResult(FrozenStruct, frozen=True):
    """`score` is the recipe's score after this stage."""

    stage: Stage
    status: StageStatus = msgspec.field(default="waiting", name="outcome")
    text: str = ""
    score: Estimate | None = None
    seconds: float = 0.0


class Result(FrozenStruct, frozen=True):
    """`recipe` is the best so far. It was selected by cross-validation, so `score` has an optimistic bias."""

    metric: MetricName
    stages: list[StageResult] = msgspec.field(name="decisions")
    models: list[LeaderboardEntry]
    recipe: Recipe | None
    recommended: str | None = msgspec.field(name="pick")
    score: Estimate | None
    fold_limit: int | None = msgspec.field(default=None, name="scored_folds")  # None if every fold is scored.
