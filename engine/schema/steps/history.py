"""Parameters and result of the `history` step, which compares the runs that were scored on a file."""

from typing import Annotated

import msgspec

from engine.schema.base import FrozenStruct, PositiveInt, declare_option
from engine.schema.metrics import Estimate, MetricName, PairedDifference
from engine.schema.recipe import Recipe
from engine.schema.study import Study


class Params(FrozenStruct, frozen=True):
    """The reference run, and how many runs are compared with it. A compared run is refitted unless it is cached."""

    reference_number: Annotated[
        PositiveInt | None, declare_option("Compare with the run of this number, not the current one")
    ] = msgspec.field(default=None, name="reference")
    compared_count: Annotated[int, declare_option("How many of the latest runs to compare", ge=1)] = msgspec.field(
        default=20, name="last"
    )


class ScoredRun(FrozenStruct, frozen=True):
    """A study and a recipe with their cross-validated `score`. Equivalent runs have the same `run_id`."""

    run_id: Annotated[str, msgspec.Meta(pattern="^[0-9a-f]+$")] = msgspec.field(name="id")
    digest: str  # Of the file's content when the run was scored.
    study: Study
    recipe: Recipe
    columns: list[str]  # The features that the recipe was fitted on.
    metric: MetricName
    score: Estimate | None
    holdout: Estimate | None = None
    note: str = ""
    number: int = 0  # Assigned on recording, in increasing order.


class RunComparison(FrozenStruct, frozen=True):
    """A run's paired difference from run `other_number`, or the `reason` why there is none."""

    other_number: int = msgspec.field(name="other")
    metric: MetricName
    difference: PairedDifference | None = msgspec.field(default=None, name="gain")
    shared_row_count: int = msgspec.field(default=0, name="shared_rows")
    unshared_row_count: int = msgspec.field(default=0, name="unshared_rows")  # Rows that only one of the runs scored.
    reason: str = ""


class HistoryEntry(FrozenStruct, frozen=True):
    """A run and its comparisons. One is None while it is pending, or if there is no other run to compare with."""

    run: ScoredRun
    from_previous: RunComparison | None = None
    from_reference: RunComparison | None = None


class Result(FrozenStruct, frozen=True):
    """The runs, oldest first. The numbers are None until the current run has been scored."""

    entries: list[HistoryEntry] = msgspec.field(name="runs")
    current_number: int | None = msgspec.field(default=None, name="current")
    reference_number: int | None = msgspec.field(default=None, name="reference")
