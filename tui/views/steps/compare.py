"""The view of the `compare` step."""

import math
from typing import Annotated, Literal, get_args

from engine.models.family import Interpretability
from engine.models.registry import BASELINE_MODELS, FAMILIES, get_interpretability
from engine.schema import formatting
from engine.schema.base import FrozenStruct, declare_option
from engine.schema.leaderboard import ProfiledEntry
from engine.schema.metrics import METRICS, MetricName
from engine.schema.protocol import StepResponse
from engine.schema.steps.compare import Result
from tui.views.blocks import Axis, Block, Cell, ColorRole, Marker, Panel, Paragraph, Plot, Series, Span, Table, View
from tui.views.leaderboard import RECOMMENDED_GLYPH, build_leaderboard_table, find_entry, format_prediction_time
from tui.views.scores import get_short_metric_title

SortKey = Literal["score", "fit", "predict", "size", "readable"]

_PREFERRED_NAME_WIDTH = 32  # Fits a model's name and one hyperparameter.
_SECONDARY_METRICS: tuple[MetricName, ...] = (
    "auc",
    "average_precision",
    "accuracy",
    "precision",
    "recall",
    "f1",
    "log_loss",
    "r2",
    "rmse",
    "mae",
    "median_ae",
    "mape",
)
_OPTIONAL_METRIC_COLUMNS = (6, 1, 3, 4)


class State(FrozenStruct, frozen=True):
    """View state: the sort key and the name of the selected entry."""

    sort: Annotated[SortKey, declare_option("Sort key of the leaderboard")] = "score"
    selected_name: str = ""


def sort_entries(result: Result, state: State) -> list[ProfiledEntry]:
    """Return the entries sorted by `state.sort`, with those that have no resource usage last."""

    def get_sort_key(model: ProfiledEntry) -> float:
        if model.resource_usage is None:
            return math.inf
        return {
            "score": 0,
            "fit": model.resource_usage.fit_seconds,
            "predict": model.resource_usage.predict_seconds_per_row,
            "size": model.resource_usage.size_bytes,
            "readable": get_args(Interpretability).index(get_interpretability(model.recipe)),
        }[state.sort]

    return sorted(result.models, key=get_sort_key)


def build_view(response: StepResponse[Result], state: State) -> View:
    """Build the leaderboard, recommendation, model detail, metric and score-time panels."""
    result = response.result
    models, selected = sort_entries(result, state), find_entry(result.models, state.selected_name, result.recommended)
    usages = [model.resource_usage for model in models]
    extra_columns: dict[str, list[Cell]] = {
        "fit": [formatting.format_duration(usage.fit_seconds) if usage else "" for usage in usages],
        "predict": [format_prediction_time(model) for model in models],
        "size": [formatting.format_bytes(usage.size_bytes) if usage else "" for usage in usages],
        "readable": [Span(get_interpretability(model.recipe), "muted") for model in models],
    }
    table = build_leaderboard_table(models, result.metric, models.index(selected), result.recommended, extra_columns)
    # Drop the error bars before the times.
    table = table.replace(optional_columns=[8, 7, 3, 6, 5, 2], preferred_text_width=_PREFERRED_NAME_WIDTH)
    sort_suffix = "" if state.sort == "score" else f" · by {state.sort}"
    current_suffix = " · current" if selected.name == result.current else ""
    panels = {
        "leaderboard": Panel(f"{_format_leaderboard_title(result)}{sort_suffix}", [table]),
        "recommendations": Panel("Recommendations", [_build_recommendations_table(result)]),
        "model": Panel(f"{selected.name}{current_suffix}", _describe_model(response, selected)),
        "metrics": Panel("Other metrics", [_build_metrics_table(result, models, selected)]),
    }
    if plot := _build_score_time_plot(result, selected):
        panels["trade-off"] = Panel("Score vs fit time", [plot])
    return View(panels)


def _format_leaderboard_title(result: Result) -> str:
    if result.recommended is None:
        finished_count = sum(bool(model.metrics or model.unscored_reason) for model in result.models)
        return f"{finished_count} of {len(result.models)} models so far"
    if result.recommended in BASELINE_MODELS:
        return "No model beats the baseline"
    tied_count = sum(model.is_tied_with_best for model in result.models)
    tie_suffix = f", the simplest of {tied_count} tied models" if tied_count > 1 else ""
    return f"{'Keep' if result.recommended == result.current else 'Use'} {result.recommended}{tie_suffix}"


def _build_recommendations_table(result: Result) -> Table | Paragraph:
    if result.recommended is None:
        return Paragraph("Available when every model has finished. Press s to skip a slow one.", "muted")
    scores = {
        model.name: formatting.format_score(model.metrics.get(result.metric), result.metric) for model in result.models
    }
    recommendations = {
        f"overall {RECOMMENDED_GLYPH}": result.recommended,
        f"best {get_short_metric_title(result.metric)}": result.most_accurate,
        "speed": result.fastest,
        "interpretable": result.most_interpretable,
    }
    rows: list[list[Cell]] = [
        [Span(criterion, "muted"), Span(name, "accent" if not index else "plain", not index), scores[name]]
        if name
        else [Span(criterion, "muted"), Span("none", "muted")]
        for index, (criterion, name) in enumerate(recommendations.items())
    ]
    return Table([], rows, "<<>", optional_columns=[2], wrap_column=1)


def _describe_model(response: StepResponse[Result], model: ProfiledEntry) -> list[Block]:
    family = FAMILIES.get(model.recipe.describe())
    description = Paragraph(family.description if family else model.recipe.describe(), "muted")
    if model.difference_from_best is None:
        return [
            Paragraph(
                f"No score: {model.unscored_reason}" if model.unscored_reason else "Cross-validation is pending."
            ),
            description,
        ]
    return [
        Paragraph(f"{_describe_difference_from_best(response.result, model)} {_describe_performance(response, model)}"),
        description,
    ]


def _describe_difference_from_best(result: Result, model: ProfiledEntry) -> str:
    best = result.models[0]
    if model is best or model.difference_from_best is None:
        return "The best score."
    difference = model.difference_from_best.difference
    min_deficit, max_deficit = (
        formatting.format_metric_value(-limit, result.metric, difference.low)
        for limit in (difference.high, difference.low)
    )
    if model.is_tied_with_best:
        return f"No significant difference from {best.name}; at worst {max_deficit} behind."
    if model.difference_from_best.verdict == "tie":
        return f"Outside the interval of {best.name}, with erratic errors; at worst {max_deficit} behind."
    return f"{min_deficit} to {max_deficit} behind {best.name}."


def _describe_performance(response: StepResponse[Result], model: ProfiledEntry) -> str:
    if response.study.task == "regression":
        r2, mae = (
            formatting.format_score(model.metrics["r2"], "r2"),
            formatting.format_score(model.metrics["mae"], "mae"),
        )
        return f"R² {r2} and MAE {mae} for {response.study.target}."
    accuracy, precision, recall = (model.metrics[name] for name in ("accuracy", "precision", "recall"))
    if len(response.study.classes) == 2 and precision and recall:
        recall_text, precision_text = (
            formatting.format_percent(recall.value),
            formatting.format_percent(precision.value),
        )
        label = response.study.format_class()
        return f"Recall {recall_text} and precision {precision_text} for {label}."
    return f"Accuracy {formatting.format_percent(accuracy.value)}." if accuracy else ""


def _build_metrics_table(result: Result, models: list[ProfiledEntry], selected: ProfiledEntry) -> Table:
    metrics = [
        metric
        for metric in _SECONDARY_METRICS
        if metric != result.metric and METRICS[metric].problem_type == METRICS[result.metric].problem_type
    ]
    columns = [_build_metric_column(models, metric) for metric in metrics]
    rows: list[list[Cell]] = [[model.name, *cells] for model, *cells in zip(models, *columns, strict=True)]
    header = ["", *map(get_short_metric_title, metrics)]
    optional_columns = [index for index in _OPTIONAL_METRIC_COLUMNS if index < len(header)]
    return Table(header, rows, "<" + ">" * len(metrics), optional_columns, cursor=models.index(selected))


def _build_metric_column(models: list[ProfiledEntry], metric: MetricName) -> list[Span]:
    scores = [model.metrics.get(metric) for model in models]
    best = (max if METRICS[metric].greater_is_better else min)((score.value for score in scores if score), default=None)
    return [
        Span(formatting.format_score(score, metric), "good", True)
        if score and score.value == best
        else Span(formatting.format_score(score, metric) if model.metrics else "", "plain" if score else "muted")
        for model, score in zip(models, scores, strict=True)
    ]


def _build_score_time_plot(result: Result, selected: ProfiledEntry) -> Plot | None:
    def get_color(model: ProfiledEntry) -> ColorRole:
        if model is selected:
            return "accent"
        return "good" if model.is_tied_with_best else "muted"

    markers = [
        Marker(
            math.log10(max(model.resource_usage.fit_seconds, 1e-4)),
            score.value,
            model.name,
            get_color(model),
            RECOMMENDED_GLYPH if model.name == result.recommended else "●",
            is_standalone=True,
        )
        for model in sorted(result.models, key=lambda model: (model is selected, model.is_tied_with_best))
        if model.resource_usage and model.name not in BASELINE_MODELS and (score := model.metrics[result.metric])
    ]
    if len(markers) < 2:
        return None
    log_times = [marker.x for marker in markers]
    powers = range(math.floor(min(log_times)), math.floor(max(log_times)) + 2)
    ticks = [(power, f"{10 ** (power + 3):g} ms" if power < 0 else f"{10**power:,} s") for power in powers]
    points = Series("", log_times, [marker.y for marker in markers], "muted", "points")
    # Add headroom for the labels of the highest-scoring models.
    y_max = max(points.y) + (max(points.y) - min(points.y)) / 8
    return Plot(
        [points], Axis("", powers[0], powers[-1], ticks), Axis(METRICS[result.metric].title, high=y_max), markers
    )
