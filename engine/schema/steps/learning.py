"""Parameters and result of the `learning` step (learning curves)."""

from typing import Annotated, Literal

import msgspec

from engine.schema.base import FrozenStruct, declare_option
from engine.schema.metrics import Estimate, MetricName, PairedDifference

Diagnosis = Literal["high variance", "high bias", "good fit", "unclear"]


class Params(FrozenStruct, frozen=True):
    """The training set sizes and the additional models to plot."""

    train_sizes: Annotated[
        tuple[float, ...], declare_option("A training size: a fraction up to 1, or a row count", metavar="SIZE")
    ] = msgspec.field(default=(0.05, 0.1, 0.25, 0.5, 0.75, 1.0), name="sizes")
    overlay: Annotated[list[str], declare_option("Another model to plot", metavar="NAME")] = []


class CurvePoint(FrozenStruct, frozen=True):
    """Training and validation scores with `row_count` training rows."""

    row_count: int = msgspec.field(name="rows")
    train: Estimate
    validation: Estimate
    generalization_gap: float = msgspec.field(name="gap")  # Positive if the training score is better.


class LearningCurve(FrozenStruct, frozen=True):
    """One model's scores at each training set size."""

    name: str
    points: list[CurvePoint]


class Result(FrozenStruct, frozen=True):
    """`diagnosis` and `doubling_difference` are None until the current recipe's curve is complete."""

    metric: MetricName
    baseline: float
    sizes: list[int]
    curves: list[LearningCurve]
    diagnosis: Diagnosis | None = None
    # The score change from the last doubling of the training set.
    doubling_difference: PairedDifference | None = msgspec.field(default=None, name="more_rows")
