"""Parameters and result of the `ensemble` step (voting, stacking and bagging)."""

from typing import Annotated, Literal

import msgspec

from engine.schema.base import FrozenStruct, PositiveInt, declare_option
from engine.schema.leaderboard import ProfiledEntry
from engine.schema.metrics import Estimate, MetricName, PairedDifference


class Params(FrozenStruct, frozen=True):
    """The ensemble members, the bagging configuration and the methods to skip."""

    members: Annotated[
        list[str], declare_option("An ensemble member (three simple models and the current one)", metavar="NAME")
    ] = msgspec.field(default=[], name="member")
    bagged_model: Annotated[str | None, declare_option("The model to bag (tree)", metavar="NAME")] = msgspec.field(
        default=None, name="bag"
    )
    bag_count: Annotated[PositiveInt | None, declare_option("Number of bagging estimators (25)")] = msgspec.field(
        default=None, name="bags"
    )
    excluded_methods: Annotated[
        list[Literal["stacking", "bagging"]], declare_option("Skip a method that needs extra fits")
    ] = msgspec.field(default=[], name="without")


class Member(FrozenStruct, frozen=True):
    """Diagnostics of one ensemble member. Error rates are for classification, and residuals for regression."""

    name: str
    error_rate: float | None = None
    weight: float | None = None  # In the weighted vote.
    # The soft vote's score with this member minus its score without it.
    contribution: PairedDifference | None = msgspec.field(default=None, name="worth")
    # For each member, the fraction of this member's errors that it also makes.
    error_overlap: list[float | None] = msgspec.field(default=[], name="shared_errors")
    # For each member, the Pearson correlation of its residuals with this member's.
    residual_correlations: list[float | None] = []

    @property
    def similarities(self) -> list[float | None]:
        """How alike each member's errors are to this one's, at most 1. Empty until this member has predictions."""
        return self.error_overlap or self.residual_correlations


class BaggingResult(FrozenStruct, frozen=True):
    """`scores` is parallel to `estimator_counts`. The fold scores show the variance across splits."""

    model: str
    estimator_counts: list[int] = msgspec.field(name="counts")
    scores: list[Estimate | None]
    single_score: Estimate | None = msgspec.field(name="single")
    difference: PairedDifference | None = msgspec.field(name="gain")
    single_fold_scores: list[float]
    bagged_fold_scores: list[float]


class Result(FrozenStruct, frozen=True):
    """The leaderboard of members and ensembles, with diagnostics of error diversity."""

    metric: MetricName
    models: list[ProfiledEntry]
    recommended: str | None = msgspec.field(name="pick")
    members: list[Member]
    # The fraction of rows that every member misclassifies. None for regression.
    joint_error_rate: float | None = msgspec.field(name="all_wrong")
    independent_joint_error_rate: float | None  # Its expected value if the members' errors were independent.
    bagging: BaggingResult | None
