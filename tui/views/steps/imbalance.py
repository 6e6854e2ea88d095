"""The view of the `imbalance` step."""

from engine.schema import formatting
from engine.schema.base import FrozenStruct
from engine.schema.category_order import sort_for_display
from engine.schema.metrics import MetricName
from engine.schema.protocol import StepResponse
from engine.schema.steps.imbalance import METHODS, MethodEntry, Result, SmoteProjection
from tui.views.blocks import (
    Axis,
    Block,
    Cell,
    ColorRole,
    Marker,
    Panel,
    Paragraph,
    Plot,
    Series,
    Span,
    Table,
    View,
    build_key_value_table,
)
from tui.views.leaderboard import build_leaderboard_table, find_entry
from tui.views.scores import get_short_metric_title

_DISPLAYED_METRICS: tuple[MetricName, ...] = ("precision", "recall", "f1", "average_precision")


class State(FrozenStruct, frozen=True):
    """View state. `selected_name` is the entry under the cursor; empty selects the default entry."""

    selected_name: str = ""


def build_view(response: StepResponse[Result], state: State) -> View:
    """Build the method leaderboard, the selected method's details and the precision-recall plot."""
    result, study = response.result, response.study
    cursor = result.models.index(find_entry(result.models, state.selected_name, result.recommended))
    method, positive_index = result.models[cursor], study.classes.index(study.positive or "")
    positive_percentage = formatting.format_percent(result.class_counts[positive_index] / sum(result.class_counts))
    macro_suffix = " · macro averages" if len(study.classes) > 2 else ""
    title = f"{positive_percentage} are {study.format_class()} · resampled to {result.ratio:g} : 1{macro_suffix}"
    panels = {
        "methods": Panel(
            title,
            [
                _build_methods_table(result, cursor),
                _describe_method(method, result, [*map(study.format_class, study.classes)]),
            ],
        ),
        "method": Panel(method.name, _build_detail_blocks(method, result, study.classes, positive_index)),
    }
    if result.curve_recall:
        panels["curve"] = Panel(
            "Precision-recall curve", [_build_precision_recall_plot(result, method, positive_index)]
        )
    if projection := result.smote_projection:
        panels["smote"] = _build_smote_panel(projection, response.recipe.smote_neighbors)
    elif not find_entry(result.models, "smote").unscored_reason:  # Keeps its page open during a rerun.
        panels["smote"] = Panel("SMOTE", [Paragraph("Fitting…", "muted")])
    return View(panels)


def _build_smote_panel(projection: SmoteProjection, neighbor_count: int) -> Panel:
    point_sets: list[tuple[str, list[tuple[float, float]], ColorRole]] = [
        ("majority", projection.majority, "muted"),
        ("synthetic", projection.synthetic, 1),
        ("minority", projection.minority, 0),
    ]
    series = [
        Series(name, [x for x, _ in points], [y for _, y in points], color, "points")
        for name, points, color in point_sets
    ]
    title = (
        f"SMOTE adds {formatting.format_count(projection.synthetic_count, 'row')} · "
        f"{formatting.format_count(neighbor_count, 'neighbor')} · PCA projection of a sample"
    )
    x_label = f"explained variance {formatting.format_percent(projection.explained_variance)}"
    return Panel(title, [Plot(series, Axis(x_label, unit="none"), Axis(unit="none"))])


def _build_methods_table(result: Result, cursor: int) -> Table:
    methods = result.models
    extra_columns: dict[str, list[Cell]] = {
        get_short_metric_title(name): [
            formatting.format_score(method.metrics[name]) if method.metrics else "" for method in methods
        ]
        for name in _DISPLAYED_METRICS
        if name != result.metric
    }
    extra_columns["ECE"] = [
        formatting.format_percent(method.calibration_error) if method.metrics else "" for method in methods
    ]
    extra_columns["rows"] = [f"{sum(method.class_counts):,}" if method.class_counts else "" for method in methods]
    table = build_leaderboard_table(methods, result.metric, cursor, result.recommended, extra_columns, "method")
    # Drop the error bar and interval columns before the precision and recall columns.
    return table.replace(optional_columns=[3, 2, *table.optional_columns[:-2]])


def _describe_method(method: MethodEntry, result: Result, classes: list[str]) -> Paragraph:
    if method.unscored_reason:
        return Paragraph(method.unscored_reason, "warning")
    description = METHODS.get(method.name, method.recipe.describe())
    if method.name == "threshold" and method.recipe.threshold is not None:
        threshold = formatting.format_threshold(method.recipe.threshold)
        description += f", to {threshold}. Each fold uses the threshold tuned on the others"
    weighted_method = method if method.class_weights else find_entry(result.models, "weights")
    weights_text = _describe_class_weights(weighted_method, classes, "are" if method.class_weights else "would be")
    return Paragraph(f"{description}.{weights_text}", "muted")


def _describe_class_weights(method: MethodEntry, classes: list[str], verb: str) -> str:
    pairs = zip(classes, method.class_weights, strict=False)
    weights = [f"{formatting.format_number(weight)} for {label}" for label, weight in pairs]
    return f" Class weights {verb} {formatting.format_list(weights)}." if weights else ""


def _build_detail_blocks(method: MethodEntry, result: Result, classes: list[str], positive_index: int) -> list[Block]:
    if not method.metrics:
        return [Paragraph(method.unscored_reason or "Fitting…", "muted")]
    metrics = dict.fromkeys((result.metric, *_DISPLAYED_METRICS))
    scores = [
        (get_short_metric_title(name), formatting.format_score_with_interval(method.metrics[name])) for name in metrics
    ]
    if method.mean_predicted_probability is not None:
        observed = formatting.format_percent(result.class_counts[positive_index] / sum(result.class_counts))
        scores.append(
            ("mean prob.", f"{formatting.format_percent(method.mean_predicted_probability)}; observed {observed}")
        )
    rows: list[list[Cell]] = [
        [
            label,
            Span(f"{result.class_counts[index]:,}", "muted"),
            f"{method.class_counts[index]:,}" if method.class_counts else "",
            formatting.format_number(method.class_weights[index]) if method.class_weights else "1",
            formatting.format_percent(method.recall[index]),
        ]
        for index, label in sort_for_display(enumerate(classes), lambda item: item[1])
    ]
    return [
        build_key_value_table(*scores),
        Table(["class", "rows", "train", "weight", "recall"], rows, "<>>>>", optional_columns=[1]),
    ]


def _build_precision_recall_plot(result: Result, selected: MethodEntry, positive_index: int) -> Plot:
    markers = [
        Marker(recall, precision, method.name) if method is selected else Marker(recall, precision, "", "plain", "•")
        for method in sorted(result.models, key=lambda method: method is selected)
        if method.metrics
        and (recall := method.recall[positive_index]) is not None
        and (precision := method.precision[positive_index]) is not None
    ]
    curve = Series("", result.curve_recall, result.curve_precision)
    return Plot([curve], Axis("recall", 0, 1, unit="percent"), Axis("precision", 0, 1, unit="percent"), markers)
