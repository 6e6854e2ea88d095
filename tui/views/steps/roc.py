"""The view of the `roc` step."""

from engine.schema import formatting
from engine.schema.base import FrozenStruct
from engine.schema.category_order import sort_for_display
from engine.schema.findings import Finding
from engine.schema.metrics import ConfusionMatrix, Estimate
from engine.schema.protocol import StepResponse
from engine.schema.steps.roc import Params, Result, ThresholdPoint
from tui.views.blocks import (
    Axis,
    Bar,
    Block,
    Cell,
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
from tui.views.scores import CONFUSION_AXES_CAPTION, build_confusion_heat_map, build_score_cells

CANDIDATE_GLYPHS = {"f1": "F", "precision": "P", "recall": "R", "cost": "C"}
_TABLE_THRESHOLDS = tuple(tenths / 10 for tenths in range(1, 10))


class State(FrozenStruct, frozen=True):
    """View state. `threshold` overrides the recipe's threshold unless it is None."""

    threshold: float | None = None


def build_view(response: StepResponse[Result], state: State) -> View:
    """Build the ROC, threshold, candidate, precision-recall and calibration panels."""
    result, label = response.result, response.study.format_class()
    point, curve = result.find_nearest_point(state.threshold), result.curves[0]
    one_vs_rest_suffix = f" · {label} vs the rest" if len(response.study.classes) > 2 else ""
    panels = {
        "roc": Panel(
            f"ROC · AUC {formatting.format_score_with_interval(curve.auc)} · {result.rating}{one_vs_rest_suffix}",
            [_build_roc_plot(result, point)],
        ),
        "threshold": Panel(
            f"At threshold {formatting.format_threshold(point.threshold)} · {CONFUSION_AXES_CAPTION.text}",
            _build_threshold_blocks(response, point),
        ),
        "candidates": Panel("Candidates · optimistic", [_build_candidates_table(response, point)]),
        "thresholds": Panel("Thresholds", [_build_thresholds_table(result, point)]),
        "precision": Panel(
            f"Precision · AP {formatting.format_score_with_interval(curve.average_precision)}",
            [_build_precision_recall_plot(result, point)],
        ),
        "calibration": Panel(f"Calibration for {label}", [_build_calibration_plot(result)]),
    }
    if one_vs_rest_suffix:
        class_aucs = sort_for_display(result.class_auc.items(), lambda item: item[0])
        rows = [[name, *build_score_cells(auc)] for name, auc in (*class_aucs, ("macro", result.auc))]
        panels["classes"] = Panel("AUC of each class against the rest", [Table([], rows, align="<>>")])
    rows_text = formatting.format_class_rows(response.study.positive or "", response.study.target)
    return View(panels, [_build_trade_off_finding(result, point, rows_text, Params.from_dict(response.params))])


def _list_candidate_points(result: Result) -> list[tuple[str, ThresholdPoint]]:
    return [
        (CANDIDATE_GLYPHS[candidate.objective], result.find_nearest_point(candidate.threshold))
        for candidate in result.candidate_thresholds
        if candidate.threshold is not None
    ]


def _build_percent_axis(label: str) -> Axis:
    return Axis(label, 0, 1, unit="percent")


def _build_roc_plot(result: Result, point: ThresholdPoint) -> Plot:
    def get_coordinates(operating_point: ThresholdPoint) -> tuple[float, float]:
        return (
            operating_point.false_positives / result.negative_count,
            operating_point.true_positives / result.positive_count,
        )

    has_overlay = len(result.curves) > 1
    curves = [
        Series(
            f"{curve.name} {formatting.format_score(curve.auc)}" if has_overlay else "",
            curve.false_positive_rate,
            curve.recall,
            index,
        )
        for index, curve in enumerate(result.curves)
    ]
    candidate_markers = [
        Marker(*get_coordinates(candidate_point), color="muted", glyph=glyph)
        for glyph, candidate_point in _list_candidate_points(result)
    ]
    return Plot(
        [Series("", [0, 1], [0, 1], "muted", "dotted"), *curves],
        _build_percent_axis("false positive rate"),
        _build_percent_axis("recall"),
        [*candidate_markers, Marker(*get_coordinates(point), formatting.format_threshold(point.threshold))],
    )


def _build_precision_recall_plot(result: Result, point: ThresholdPoint) -> Plot:
    prevalence = result.positive_count / (result.positive_count + result.negative_count)
    has_overlay = len(result.curves) > 1
    curves = [
        Series(curve.name if has_overlay else "", curve.recall, curve.precision, index)
        for index, curve in enumerate(result.curves)
    ]
    threshold_label = formatting.format_threshold(point.threshold)
    markers = (
        [Marker(point.recall.value, point.precision.value, threshold_label)] if point.recall and point.precision else []
    )
    baseline = Series("", [0, 1], [prevalence, prevalence], "muted", "dotted")
    return Plot([baseline, *curves], _build_percent_axis("recall"), _build_percent_axis("precision"), markers)


def _build_calibration_plot(result: Result) -> Plot | Paragraph:
    if not result.calibration:
        return Paragraph(
            "These scores rank the rows but are not probabilities, so there is nothing to calibrate.", "muted"
        )
    observed = [calibration_bin.observed_frequency for calibration_bin in result.calibration]
    series = Series(
        "",
        [calibration_bin.mean_predicted_probability for calibration_bin in result.calibration],
        [estimate.value for estimate in observed],
        low=[estimate.low for estimate in observed],
        high=[estimate.high for estimate in observed],
    )
    diagonal = Series("", [0, 1], [0, 1], "muted", "dotted")
    return Plot(
        [diagonal, series], _build_percent_axis("mean predicted probability"), _build_percent_axis("observed frequency")
    )


def _format_cost(response: StepResponse[Result], point: ThresholdPoint) -> str:
    return formatting.format_number(response.result.compute_cost(point, Params.from_dict(response.params)))


def _build_threshold_blocks(response: StepResponse[Result], point: ThresholdPoint) -> list[Block]:
    result, classes, label = response.result, response.study.classes, response.study.positive or ""
    negative_label = next(name for name in classes if name != label) if len(classes) == 2 else "the rest"
    true_negatives = result.negative_count - point.false_positives
    false_negatives = result.positive_count - point.true_positives
    # Use the study's class order, as the other steps do.
    if classes == [label, negative_label]:
        confusion = ConfusionMatrix(
            classes, [[point.true_positives, false_negatives], [point.false_positives, true_negatives]]
        )
    else:
        confusion = ConfusionMatrix(
            [negative_label, label], [[true_negatives, point.false_positives], [false_negatives, point.true_positives]]
        )

    def build_row(name: str, estimate: Estimate | None) -> list[Cell]:
        value = estimate.value if estimate else None
        margin = f"±{formatting.format_percent((estimate.high - estimate.low) / 2)}" if estimate else ""
        return [Span(name, "muted"), formatting.format_percent(value), Span(margin, "muted"), Bar(value or 0)]

    rates = Table(
        [],
        [build_row("precision", point.precision), build_row("recall", point.recall), build_row("F1", point.f1)],
        "<>>",
        [3],
    )
    totals = build_key_value_table(
        (
            "accuracy",
            formatting.format_percent(
                (point.true_positives + true_negatives) / (result.positive_count + result.negative_count)
            ),
        ),
        ("cost", _format_cost(response, point)),
    )
    matrix = build_confusion_heat_map(confusion, label)
    return [matrix, rates.replace(rows=[*rates.rows, *totals.rows])]


def _build_candidates_table(response: StepResponse[Result], point: ThresholdPoint) -> Table:
    params = response.params
    names = {
        "f1": "best F1",
        "precision": f"precision ≥ {formatting.format_percent(params['target_precision'])}",
        "recall": f"recall ≥ {formatting.format_percent(params['target_recall'])}",
        "cost": f"min cost {params['miss_cost']:g}:{params['false_alarm_cost']:g}",
    }
    rows: list[list[Cell]] = []
    for candidate in response.result.candidate_thresholds:
        is_selected = candidate.threshold == point.threshold
        name = Span(
            f"{CANDIDATE_GLYPHS[candidate.objective]} {names[candidate.objective]}",
            "accent" if is_selected else "plain",
            bold=is_selected,
        )
        if candidate.threshold is None:
            rows.append([name, Span("none", "muted")])
            continue
        candidate_point = response.result.find_nearest_point(candidate.threshold)
        rates = (
            formatting.format_percent(rate.value if rate else None)
            for rate in (candidate_point.precision, candidate_point.recall)
        )
        rows.append(
            [name, formatting.format_threshold(candidate.threshold), *rates, _format_cost(response, candidate_point)]
        )
    optional_columns = [2, 3, 4] if Params.from_dict(params).has_custom_costs else [4, 2, 3]
    return Table(["", "at", "precision", "recall", "cost"], rows, "<>>>>", optional_columns)


def _build_thresholds_table(result: Result, selected: ThresholdPoint) -> Table:
    """List the rates at each of `_TABLE_THRESHOLDS`, at the candidate thresholds and at `selected`."""
    candidate_points = _list_candidate_points(result)
    points = {selected, *map(result.find_nearest_point, _TABLE_THRESHOLDS), *(point for _, point in candidate_points)}
    sorted_points = sorted(points, key=lambda point: point.threshold)
    rows: list[list[Cell]] = [
        [
            Span(" ".join(glyph for glyph, candidate in candidate_points if candidate == point), "accent"),
            formatting.format_threshold(point.threshold),
            formatting.format_score(point.recall),
            f"{point.false_positive_rate:.3f}",
            formatting.format_score(point.precision),
            formatting.format_score(point.f1),
            f"{point.predicted_positive_fraction:.1%}",
        ]
        for point in sorted_points
    ]
    header = ["", "threshold", "TPR", "FPR", "precision", "F1", "flagged"]
    return Table(header, rows, "<>>>>>>", cursor=sorted_points.index(selected))


def _build_trade_off_finding(result: Result, point: ThresholdPoint, rows_text: str, params: Params) -> Finding:
    def describe_point(operating_point: ThresholdPoint) -> str:
        recall_text = formatting.format_percent(operating_point.true_positives / result.positive_count) + (
            f" of {rows_text}" if operating_point is point else ""
        )
        return f"{recall_text} with {formatting.format_count(operating_point.false_positives, 'false positive')}"

    recipe_point = result.find_nearest_point(None)
    # With custom error costs, do not suggest the best-F1 threshold.
    reference_point = (
        recipe_point
        if point != recipe_point or params.has_custom_costs
        else result.find_nearest_point(result.candidate_thresholds[0].threshold)
    )
    reference_label = formatting.format_threshold(reference_point.threshold) + (
        " (best F1)" if point == recipe_point else ""
    )
    comparison = "" if reference_point == point else f"; at {reference_label}, {describe_point(reference_point)}"
    text = f"At {formatting.format_threshold(point.threshold)} the model finds {describe_point(point)}{comparison}."
    return Finding("threshold-trade-off", "info", text)
