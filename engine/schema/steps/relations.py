"""Parameters and result of the `relations` step."""

from typing import Annotated, Literal

import msgspec

from engine.schema.base import FrozenStruct, declare_option
from engine.schema.metrics import Estimate
from engine.schema.study import ColumnType


class Params(FrozenStruct, frozen=True):
    """The column to describe, and the axes of the scatter plot. The defaults are the strongest relations."""

    detail: Annotated[str | None, declare_option("Show the target by this column's values", metavar="COL")] = None
    scatter_x: Annotated[str | None, declare_option("The scatter plot's horizontal axis", metavar="COL")] = None
    scatter_y: Annotated[str | None, declare_option("The scatter plot's vertical axis", metavar="COL")] = None


class TargetBin(FrozenStruct, frozen=True):
    """The rows with one value or range of a column. `target` is their mean, or their fraction of one class."""

    label: str
    row_count: int = msgspec.field(name="rows")
    target: Estimate


class TargetProfile(FrozenStruct, frozen=True):
    """The target by a column's bins. `target_class` is None for regression, and `summary` is empty for one bin."""

    target_class: str | None = msgspec.field(name="class")
    overall: float
    bins: list[TargetBin]
    summary: str


class ColumnRelation(FrozenStruct, frozen=True):
    """A column's association with the target. In a wide table only the strongest and `--detail` have a `profile`."""

    name: str
    column_type: ColumnType = msgspec.field(name="kind")
    association: float
    is_significant: bool = msgspec.field(name="significant")
    profile: TargetProfile | None = None


class Correlation(FrozenStruct, frozen=True):
    """The correlation of two columns. A correlation ratio, from 0 to 1, is how well `first` determines `second`."""

    first: str
    second: str
    method: Literal["spearman", "correlation_ratio"]
    value: float


class CorrelationMatrix(FrozenStruct, frozen=True):
    """Spearman's correlation for each pair of `columns`, or None where it is undefined."""

    columns: list[str]
    values: list[list[float | None]]


class ScatterAxis(FrozenStruct, frozen=True):
    """The position of each plotted row. `ticks` label categories and dates."""

    name: str
    positions: list[float]
    ticks: list[tuple[float, str]]


class Scatter(FrozenStruct, frozen=True):
    """A sample of the `row_count` rows that have both values. `classes` holds their labels, if the target has any."""

    x: ScatterAxis
    y: ScatterAxis
    row_count: int = msgspec.field(name="rows")
    classes: list[str]
    spearman: float | None


class Result(FrozenStruct, frozen=True):
    """`columns` is empty without a target. `columns` and `correlations` are sorted, strongest first."""

    row_count: int = msgspec.field(name="rows")
    columns: list[ColumnRelation]
    correlations: list[Correlation]
    matrix: CorrelationMatrix
    scatter: Scatter | None
