"""Tables and plots of regression errors in the target's units."""

from collections.abc import Sequence

from engine.schema import formatting
from engine.schema.metrics import METRICS, MetricEstimates, MetricName, ResidualBin
from engine.schema.steps.metrics import ErrorQuantile
from tui.views.blocks import Axis, Cell, Plot, Series, Span, Table
from tui.views.scores import build_score_cells


def build_error_quantile_table(quantiles: Sequence[ErrorQuantile]) -> Table:
    """Return a table of the absolute error that each fraction of the rows stays within."""
    rows: list[list[Cell]] = [
        [
            formatting.format_percent(quantile.fraction),
            formatting.format_quantity(quantile.error),
            Span(formatting.format_quantity(quantile.baseline_error), "muted"),
        ]
        for quantile in quantiles
    ]
    return Table(["rows", "within", "baseline"], rows, align=">>>", optional_columns=[2])


def build_residual_bin_table(header: str, bins: Sequence[ResidualBin], cursor: int | None = None) -> Table:
    """Return a table with the mean residual and the MAE of each of `bins`. `header` names what they divide."""
    magnitude = min((item.mae.value for item in bins), default=0)
    rows: list[list[Cell]] = [
        [
            item.label,
            f"{item.row_count:,}",
            *(
                formatting.format_quantity(value, magnitude)
                for value in (item.mean_actual, item.mean_prediction, item.mean_residual.value)
            ),
            *build_score_cells(item.mae, "mae"),
        ]
        for item in bins
    ]
    headers = [header, "rows", "mean actual", "mean predicted", "mean residual", "MAE", "95% CI"]
    return Table(headers, rows, align="<>>>>>>", optional_columns=[3, 6, 2, 1], cursor=cursor)


def build_regression_formulas_table(metrics: MetricEstimates, baseline: MetricEstimates, row_count: int) -> Table:
    """Return each metric's formula with the sums over `row_count` rows, where e is the residual."""

    def format_sum(estimates: MetricEstimates, metric: MetricName, power: int = 1) -> str:
        estimate = estimates[metric]
        return formatting.format_quantity(estimate.value**power * row_count) if estimate else "n/a"

    squared_error = format_sum(metrics, "rmse", 2)
    formulas: dict[MetricName, tuple[str, str]] = {
        "rmse": ("√(Σe² ÷ n)", f"√({squared_error} ÷ {row_count:,})"),
        "mae": ("Σ|e| ÷ n", f"{format_sum(metrics, 'mae')} ÷ {row_count:,}"),
        "median_ae": ("median of |e|", ""),
        "r2": ("1 − Σe² ÷ Σ(y − mean)²", f"1 − {squared_error} ÷ {format_sum(baseline, 'rmse', 2)}"),
        "mape": ("Σ|e ÷ y| ÷ n", f"{format_sum(metrics, 'mape')} ÷ {row_count:,}" if metrics["mape"] else ""),
    }
    rows: list[list[Cell]] = [
        [METRICS[metric].title, Span(formula, "muted"), terms, f"= {formatting.format_score(metrics[metric], metric)}"]
        for metric, (formula, terms) in formulas.items()
    ]
    return Table([], rows, optional_columns=[1], preferred_text_width=40)


def build_fit_plot(actual: Sequence[float], predicted: Sequence[float], target: str = "") -> Plot:
    """Return a scatter plot of `predicted` against `actual`, with the line of exact predictions."""
    limits = [min(actual), max(actual)]
    series = [Series("", limits, limits, "accent"), Series("", actual, predicted, style="points")]
    return Plot(series, Axis(f"actual {target}".rstrip()), Axis("predicted"))
