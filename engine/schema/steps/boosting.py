"""Parameters and result of the `boosting` step (gradient boosting loss curves)."""

from typing import Annotated, Literal

import msgspec

from engine.schema.base import FrozenStruct, PositiveInt, declare_option
from engine.schema.leaderboard import ProfiledEntry
from engine.schema.metrics import MetricName

NonNegativeInt = Annotated[int, msgspec.Meta(ge=0)]
# "stalled": no improvement for `patience` rounds. "limit": reached `max_rounds`. "fixed": early stopping is disabled.
StopReason = Literal["stalled", "limit", "fixed"]

COMPARED_MODELS = ("boosting", "forest")


class Params(FrozenStruct, frozen=True):
    """Unset fields default to the recipe's parameters if its model is boosting, otherwise to the model's defaults."""

    learning_rate: Annotated[float | None, declare_option("Learning rate (0.1)")] = msgspec.field(
        default=None, name="rate"
    )
    max_depth: Annotated[PositiveInt | None, declare_option("Maximum tree depth")] = msgspec.field(
        default=None, name="depth"
    )
    max_rounds: Annotated[PositiveInt | None, declare_option("Maximum number of rounds (500)")] = msgspec.field(
        default=None, name="rounds"
    )
    patience: Annotated[
        NonNegativeInt | None, declare_option("Early-stopping patience in rounds (10); 0 disables it")
    ] = None
    compared_rates: Annotated[tuple[float, ...], declare_option("A learning rate to compare with", metavar="RATE")] = (
        msgspec.field(default=(0.01, 0.1, 0.3), name="rates")
    )


class LossCurve(FrozenStruct, frozen=True):
    """Log loss or RMSE per round of the last fold's model, starting at round 0. `stop_reason` is None during the fit.

    With early stopping, `validation_loss` is on a split of the fold's training rows; otherwise on its test rows.
    """

    name: str
    learning_rate: float = msgspec.field(name="rate")
    train_loss: list[float] = msgspec.field(name="train")
    validation_loss: list[float] = msgspec.field(name="validation")
    stop_reason: StopReason | None = msgspec.field(default=None, name="stop")
    fold_round_counts: list[int] = msgspec.field(default=[], name="fold_rounds")

    @property
    def round_count(self) -> int:
        return max(len(self.validation_loss) - 1, 0)

    @property
    def best_round(self) -> int:
        return self.validation_loss.index(min(self.validation_loss))


class Result(FrozenStruct, frozen=True):
    """`curves[0]` is for the selected learning rate. `models` has one entry per rate, plus the random forest."""

    metric: MetricName
    models: list[ProfiledEntry]
    curves: list[LossCurve]
    max_rounds: int
    patience: int
    recommended: str | None = msgspec.field(default=None, name="pick")
