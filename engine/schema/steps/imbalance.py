"""Parameters and result of the `imbalance` step (class rebalancing methods)."""

from typing import Annotated

import msgspec

from engine.schema.base import FrozenStruct, declare_option
from engine.schema.leaderboard import LeaderboardEntry
from engine.schema.metrics import MetricName

# Descriptions by method name, in order of increasing complexity.
METHODS = {
    "none": "No rebalancing",
    "threshold": "The same model with a tuned threshold",
    "weights": "Weights classes by inverse frequency",
    "undersample": "Drops majority rows at random",
    "oversample": "Duplicates minority rows at random",
    "tomek": "Drops majority rows in Tomek links",
    "smote": "Interpolates synthetic minority rows",
    "borderline-smote": "SMOTE near the class boundary",
    "smote+weights": "Partial SMOTE, then class weights",
}

_Ratio = Annotated[float, msgspec.Meta(gt=0, le=1)]


class Params(FrozenStruct, frozen=True):
    """The target class ratio of the resampling methods."""

    ratio: Annotated[_Ratio | None, declare_option("Minority ÷ majority class after resampling (1)")] = None


class MethodEntry(LeaderboardEntry, frozen=True):
    """Lists are indexed by class. `class_counts` and `class_weights` are for a fit on all development rows."""

    class_counts: list[int] = msgspec.field(default=[], name="sizes")
    class_weights: list[float] = msgspec.field(default=[], name="weights")
    precision: list[float | None] = []
    recall: list[float | None] = []
    calibration_error: float | None = None
    mean_predicted_probability: float | None = None  # For the positive class.


class SmoteProjection(FrozenStruct, frozen=True):
    """The (x, y) coordinates of a sample of rows on the first two principal components of the real rows.

    `minority` has the real rows of the classes that SMOTE enlarges, and `majority` the other real rows.
    """

    majority: list[tuple[float, float]]
    minority: list[tuple[float, float]]
    synthetic: list[tuple[float, float]]
    synthetic_count: int  # Before sampling.
    explained_variance: float


class Result(FrozenStruct, frozen=True):
    """The precision-recall curve is for the positive class, without rebalancing."""

    metric: MetricName
    models: list[MethodEntry]
    recommended: str | None = msgspec.field(name="pick")
    ratio: float
    class_counts: list[int] = msgspec.field(name="sizes")
    curve_recall: list[float]
    curve_precision: list[float]
    smote_projection: SmoteProjection | None = None  # None while fitting, and if SMOTE does not apply.
