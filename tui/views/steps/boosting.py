"""The view of the `boosting` step."""

from engine.schema import formatting
from engine.schema.base import FrozenStruct
from engine.schema.metrics import MetricName
from engine.schema.protocol import StepResponse
from engine.schema.steps.boosting import LossCurve, Result
from tui.views.blocks import (
    Axis,
    Cell,
    Panel,
    Paragraph,
    Plot,
    ReferenceLine,
    Series,
    Table,
    View,
    build_key_value_table,
)
from tui.views.leaderboard import build_leaderboard_table, find_entry


class State(FrozenStruct, frozen=True):
    """View state. `selected_name` is the entry under the cursor; empty selects the default entry."""

    selected_name: str = ""


def build_view(response: StepResponse[Result], state: State) -> View:
    """Build the loss curve, leaderboard, early stopping and learning rate panels."""
    result = response.result
    models, curves = result.models, {curve.name: curve for curve in result.curves}
    selected = find_entry(models, state.selected_name, result.curves[0].name)
    curve = curves.get(selected.name, result.curves[0])
    extra_columns: dict[str, list[Cell]] = {
        "rounds": [
            _format_round_range(curves[model.name].fold_round_counts) if model.name in curves else ""
            for model in models
        ],
        "fit": [
            formatting.format_duration(model.resource_usage.fit_seconds) if model.resource_usage else ""
            for model in models
        ],
    }
    table = build_leaderboard_table(
        models, result.metric, models.index(selected), result.recommended, extra_columns, name_header=""
    )
    loss_metric: MetricName = "rmse" if response.study.task == "regression" else "log_loss"
    loss_title = "RMSE" if loss_metric == "rmse" else "Log loss"
    return View(
        {
            "loss": Panel(f"{loss_title} at {curve.name}, last fold", [_build_loss_plot(curve)]),
            "models": Panel("Learning rates vs forest", [table]),
            "early_stopping": Panel("Early stopping", [_build_early_stopping_table(result, curve, loss_metric)]),
            "rates": Panel("Validation loss by learning rate", [_build_learning_rate_plot(result)]),
        }
    )


def _format_round_range(round_counts: list[int]) -> str:
    return "–".join(f"{bound:,}" for bound in sorted({min(round_counts), max(round_counts)})) if round_counts else ""


def _build_loss_series(name: str, losses: list[float], color: int) -> Series:
    return Series(name, range(len(losses)), losses, color)


def _build_round_plot(series: list[Series], reference_lines: list[ReferenceLine]) -> Plot:
    return Plot(series, Axis("round", 0, unit="integer"), Axis(""), reference_lines=reference_lines)


def _build_loss_plot(curve: LossCurve) -> Plot | Paragraph:
    if not curve.train_loss:
        return Paragraph("No rounds yet.", "muted")
    best_round_lines = [ReferenceLine("x", curve.best_round, "best")] if curve.stop_reason else []
    return _build_round_plot(
        [
            _build_loss_series("training", curve.train_loss, 1),
            _build_loss_series("validation", curve.validation_loss, 0),
        ],
        best_round_lines,
    )


def _build_learning_rate_plot(result: Result) -> Plot:
    return _build_round_plot(
        [
            _build_loss_series(f"{curve.learning_rate:g}", curve.validation_loss, color)
            for color, curve in enumerate(result.curves)
            if curve.validation_loss
        ],
        [],
    )


def _build_early_stopping_table(result: Result, curve: LossCurve, loss_metric: MetricName) -> Table:
    stop_reasons = {
        None: "running" if curve.train_loss else "not started",
        "stalled": f"no gain in {formatting.format_count(result.patience, 'round')}",
        "limit": "round limit reached",
        "fixed": "no early stopping",
    }
    pairs: list[tuple[str, Cell]] = [
        ("round", f"{curve.round_count:,} of {result.max_rounds:,}"),
        ("reason", stop_reasons[curve.stop_reason]),
    ]
    if curve.train_loss:
        train_loss, validation_loss, min_loss = (
            formatting.format_metric_value(loss, loss_metric)
            for loss in (curve.train_loss[-1], curve.validation_loss[-1], min(curve.validation_loss))
        )
        pairs += [("training", train_loss), ("validation", validation_loss)]
        pairs.append(("min loss", f"{min_loss} at round {curve.best_round:,}"))
        pairs.append(("loss on", "validation set" if curve.stop_reason != "fixed" else "test fold"))
    if curve.fold_round_counts:
        pairs.append(("all folds", f"{_format_round_range(curve.fold_round_counts)} rounds"))
    return build_key_value_table(*pairs)
