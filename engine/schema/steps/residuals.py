"""Parameters and result of the `residuals` step. A residual is the actual value minus the prediction."""

from typing import Annotated

import msgspec

from engine.schema.base import FrozenStruct, declare_option
from engine.schema.metrics import Estimate, PairedDifference, ResidualBin


class Params(FrozenStruct, frozen=True):
    """The column to plot the residuals against. The default is the one that explains them best."""

    against: Annotated[str | None, declare_option("Plot the residuals against this column", metavar="COL")] = None


class ColumnResiduals(FrozenStruct, frozen=True):
    """The residuals by range or category of one column."""

    name: str
    is_numeric: bool
    bins: list[ResidualBin]
    positions: list[float | None]  # The x coordinate of each plotted row. None is a missing number.
    ticks: list[tuple[float, str]]  # The axis labels of categories and dates.


class Histogram(FrozenStruct, frozen=True):
    """Row counts in equally wide bins. The first and the last bin include the residuals beyond them."""

    centers: list[float]
    counts: list[int]


class Result(FrozenStruct, frozen=True):
    """`actual` and `predicted` hold the plotted rows, a sample in a large table. Other fields describe all rows."""

    row_count: int = msgspec.field(name="rows")
    mean_residual: Estimate
    rmse: Estimate | None
    actual: list[float]
    predicted: list[float]
    prediction_bins: list[ResidualBin]
    histogram: Histogram
    column: ColumnResiduals | None
    # The improvement from `--log-target` in the study's metric, if it was tried.
    log_target_difference: PairedDifference | None = msgspec.field(default=None, name="log_target_gain")
