"""Parameters and result of the `tune` step (hyperparameter search)."""

from typing import Annotated, Any

import msgspec

from engine.schema.base import FrozenStruct, PositiveInt, declare_option
from engine.schema.metrics import Estimate, MetricName, PairedDifference


class Params(FrozenStruct, frozen=True):
    """The search space and the limits of the search."""

    grid: Annotated[
        dict[str, list[Any]], declare_option("Values to try, or a range LOW..HIGH", metavar="NAME=V1,V2")
    ] = {}
    random_candidate_count: Annotated[
        PositiveInt | None, declare_option("Sample this many candidates from the grid")
    ] = msgspec.field(default=None, name="random")
    budget: Annotated[float | None, declare_option("Time budget of the search", metavar="SECONDS")] = None
    max_candidates: Annotated[
        PositiveInt | None, declare_option("Maximum candidates, to reproduce a search that timed out")
    ] = msgspec.field(default=None, name="first")


class Candidate(FrozenStruct, frozen=True):
    """Times are per fold. `difference_from_best` is None for the best candidate, and before the comparison."""

    params: dict[str, Any]
    score: Estimate
    fit_seconds: float
    predict_seconds: float
    difference_from_best: PairedDifference | None = msgspec.field(default=None, name="against_best")
    is_default: bool = False
    is_current: bool = False


class FailedCandidate(FrozenStruct, frozen=True):
    """A candidate whose fit failed, with the error message in `reason`."""

    params: dict[str, Any]
    reason: str


class ParamLevel(FrozenStruct, frozen=True):
    """Scores of the candidates that share one value of a parameter."""

    value: Any
    best_score: Estimate = msgspec.field(name="best")
    mean_score: float = msgspec.field(name="mean")


class ParamEffect(FrozenStruct, frozen=True):
    """`score_range` is the range of `best_score` over the parameter's levels."""

    name: str
    score_range: float = msgspec.field(name="spread")
    levels: list[ParamLevel]


class Result(FrozenStruct, frozen=True):
    """`difference_from_defaults` compares the best candidate with `defaults`, where no searched parameter is set."""

    metric: MetricName
    grid: dict[str, list[Any]]
    planned_count: int = msgspec.field(name="planned")
    evaluated_count: int = msgspec.field(name="tried")
    candidates: list[Candidate]
    failed: list[FailedCandidate]
    effects: list[ParamEffect]
    defaults: Candidate | None
    current: Candidate | None
    difference_from_defaults: PairedDifference | None = msgspec.field(name="gain")
