"""Parameters and result of the `subgroups` step (metrics for each value of a column)."""

from typing import Annotated, Literal

import msgspec

from engine.schema import formatting
from engine.schema.base import FrozenStruct, declare_option
from engine.schema.metrics import Estimate, MetricName

GAP_CODE = "subgroup-gap"
# The statistics that are compared between a subgroup and the other rows. The first of a task describes the target, and
# is not tested. `true_positive_rate` is the positive class's recall, whereas `recall` can be a macro average.
STATISTIC_TITLES = {
    "base_rate": "base rate",
    "selection_rate": "selection rate",
    "true_positive_rate": "recall",
    "false_positive_rate": "false positive rate",
    "error_rate": "error rate",
    "mean_target": "mean target",
    "mae": "MAE",
    "mean_residual": "mean residual",
}


class Params(FrozenStruct, frozen=True):
    """The columns that define the subgroups."""

    by: Annotated[
        list[str], declare_option("Score each value of this column (columns with few values)", metavar="COL")
    ] = []


class Gap(FrozenStruct, frozen=True):
    """A statistic that differs significantly from that of the other rows. `p_value` is Bonferroni-adjusted."""

    statistic: str = msgspec.field(name="metric")
    z_score: float
    p_value: float


class Subgroup(FrozenStruct, frozen=True):
    """The scored rows with one `value`, or one range of values, of `column`."""

    column: str
    value: str
    row_count: int = msgspec.field(name="rows")
    metrics: dict[str, Estimate | None]
    undefined: dict[MetricName, str]
    complement: dict[str, float | None] = msgspec.field(name="elsewhere")  # Each statistic in all other rows.
    gaps: list[Gap]

    @property
    def title(self) -> str:
        return f"{self.column} {self.value}" if self.value[:2] in ("≤ ", "> ") else f"{self.column}: {self.value}"

    def has_gap(self, statistic: str) -> bool:
        """Return whether `statistic` differs significantly from that of the other rows."""
        return any(gap.statistic == statistic for gap in self.gaps)


class GroupedColumn(FrozenStruct, frozen=True):
    """How a column was divided. `pooled_count` is the number of its rarest values that share one subgroup."""

    name: str
    grouping: Literal["values", "bins"]
    pooled_count: int = msgspec.field(name="pooled_values")


class Result(FrozenStruct, frozen=True):
    """`metrics` are those of all scored rows. `statistics` lists the keys of `STATISTIC_TITLES` for this task."""

    row_count: int = msgspec.field(name="rows")
    metrics: dict[str, Estimate | None]
    statistics: list[str]
    test_count: int = msgspec.field(name="tests")
    columns: list[GroupedColumn]
    groups: list[Subgroup]

    def list_subgroups(self, column_name: str) -> list[Subgroup]:
        """Return the subgroups of `column_name`, in display order."""
        return [subgroup for subgroup in self.groups if subgroup.column == column_name]


def format_statistic(name: str, value: float | None, magnitude: float | None = None) -> str:
    """Format `value` as a percentage if the statistic `name` is a rate, and else in the target's units."""
    if value is None:
        return "n/a"
    return f"{value:.1%}" if name.endswith("_rate") else formatting.format_quantity(value, magnitude)
