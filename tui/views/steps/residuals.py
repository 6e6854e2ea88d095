"""The view of the `residuals` step."""

from collections.abc import Sequence

from engine.schema import formatting
from engine.schema.base import FrozenStruct
from engine.schema.metrics import ResidualBin
from engine.schema.protocol import StepResponse
from engine.schema.steps.residuals import ColumnResiduals, Result
from tui.views.blocks import Axis, Marker, Panel, Paragraph, Plot, ReferenceLine, Series, View
from tui.views.regression_scores import build_fit_plot, build_residual_bin_table

_JITTER_OFFSETS = (-0.2, -0.1, 0, 0.1, 0.2)  # Spread the rows of a category, whose positions are 1 apart.


class State(FrozenStruct, frozen=True):
    """View state. This view has none."""


def build_view(response: StepResponse[Result], state: State) -> View:
    """Build the scatter plots, the histogram and the tables of residuals by prediction and by column."""
    result = response.result
    residuals = [actual - predicted for actual, predicted in zip(result.actual, result.predicted, strict=True)]
    histogram = Plot(
        [Series("", result.histogram.centers, result.histogram.counts, style="columns")],
        Axis(f"residual, mean {formatting.format_score(result.mean_residual, 'mae')}"),
        Axis("rows", unit="integer"),
    )
    prediction_points = list(zip(result.predicted, residuals, strict=True))
    return View(
        {
            "fit": Panel(
                f"Predicted against actual · RMSE {formatting.format_score(result.rmse, 'rmse')}",
                [build_fit_plot(result.actual, result.predicted, response.study.target or "")],
            ),
            "residuals": Panel(
                "Residuals by prediction",
                [_build_residual_plot(prediction_points, result.prediction_bins, Axis("predicted"))],
            ),
            "distribution": Panel(f"Distribution · {result.row_count:,} rows", [histogram]),
            "bins": Panel("By prediction", [build_residual_bin_table("predicted", result.prediction_bins)]),
            **_build_column_panels(result.column, residuals),
        }
    )


def _build_residual_plot(points: Sequence[tuple[float, float]], bins: Sequence[ResidualBin], x_axis: Axis) -> Plot:
    """Return a scatter plot of the (x, residual) `points`, with a marker at the mean residual of each of `bins`."""
    return Plot(
        [Series("", [x for x, _ in points], [y for _, y in points], style="points")],
        x_axis,
        Axis("residual (◆ mean)"),
        [Marker(item.position, item.mean_residual.value, glyph="◆") for item in bins if item.position is not None],
        [ReferenceLine("y", 0, color="muted")],
    )


def _build_column_panels(column: ColumnResiduals | None, residuals: list[float]) -> dict[str, Panel]:
    if column is None:
        message = [Paragraph("No feature holds numbers, dates or categories.", "muted")]
        return {"column": Panel("Residuals by column", message), "column_bins": Panel("By column", message)}
    offsets = (0,) if column.is_numeric else _JITTER_OFFSETS
    points = [
        (position + offsets[index % len(offsets)], residual)
        for index, (position, residual) in enumerate(zip(column.positions, residuals, strict=True))
        if position is not None
    ]
    plot = _build_residual_plot(points, column.bins, Axis(column.name, ticks=column.ticks))
    return {
        "column": Panel(f"Residuals by {column.name}", [plot]),
        "column_bins": Panel(f"By {column.name}", [build_residual_bin_table("", column.bins)]),
    }
