"""View of the `anomaly` step."""

import math

import msgspec

from engine.schema import formatting
from engine.schema.base import FrozenStruct
from engine.schema.findings import Finding
from engine.schema.metrics import ConfusionMatrix, Estimate
from engine.schema.protocol import StepResponse
from engine.schema.steps.anomaly import ACTIONS, AnomalousRow, DetectionMetrics, Evaluation, Result, ThresholdPoint
from tui.views.blocks import (
    Axis,
    Bar,
    Block,
    Cell,
    ColorRole,
    Panel,
    Paragraph,
    Plot,
    ReferenceLine,
    Series,
    Span,
    Table,
    View,
    clamp_index,
)
from tui.views.scores import CONFUSION_AXES_CAPTION, build_confusion_heat_map

_PREFERRED_REASON_WIDTH = 42
_ACTION_COLORS: tuple[ColorRole, ...] = ("good", "warning", "bad")


class State(FrozenStruct, frozen=True):
    """View state: threshold overrides (None for the result's) and the index of the selected top anomaly."""

    review_threshold: float | None = msgspec.field(default=None, name="review")
    block_threshold: float | None = msgspec.field(default=None, name="block")
    cursor: int = 0


def find_grid_point(result: Result, score: float) -> ThresholdPoint:
    """Return the precomputed threshold point nearest to `score`."""
    return min(result.threshold_points, key=lambda grid_point: abs(grid_point.threshold - score))


def get_selected_thresholds(result: Result, state: State) -> tuple[ThresholdPoint, ThresholdPoint]:
    """Return the grid points of the review threshold and the block threshold."""
    return (
        find_grid_point(result, result.review_threshold if state.review_threshold is None else state.review_threshold),
        find_grid_point(result, result.block_threshold if state.block_threshold is None else state.block_threshold),
    )


def build_view(response: StepResponse[Result], state: State) -> View:
    """Build the score histogram and the action, top anomaly, reason and candidate threshold panels."""
    result, row_count = response.result, sum(response.result.action_counts.values())
    review, block = get_selected_thresholds(result, state)
    evaluation = result.evaluation
    selected_row = result.top_anomalies[clamp_index(state.cursor, len(result.top_anomalies))]
    panels = {
        "scores": Panel("Anomaly scores", [_build_histogram(result, review, block)]),
        "actions": Panel(
            "Actions", _build_action_tables(row_count, review, block, _get_informative_evaluation(result))
        ),
        "top_anomalies": Panel(
            f"Top {len(result.top_anomalies):,} anomalies",
            [_build_ranking_table(response, review, block, state.cursor)],
        ),
        "reasons": Panel(
            f"Reasons for line {selected_row.line_number}",
            [Table([], [[reason] for reason in selected_row.reasons], wrap_column=0)],
        ),
        "path_length": _build_path_length_panel(result, selected_row),
    }
    if metrics := review.metrics:
        counts = [[metrics.true_negatives, metrics.false_positives], [metrics.false_negatives, metrics.true_positives]]
        heat_map = build_confusion_heat_map(ConfusionMatrix(["no", "yes"], counts), "yes")
        panels["confusion"] = Panel("Confusion matrix · is it an anomaly?", [CONFUSION_AXES_CAPTION, heat_map])
    if evaluation:
        title = f"{response.study.target} · AUC {formatting.format_score_with_interval(evaluation.auc)}"
        panels["thresholds"] = Panel(
            f"{title} · forest alone {formatting.format_score(evaluation.forest_auc)}",
            [_build_evaluation_table(result, evaluation, row_count, review)],
        )
    else:
        candidate_rows = [
            _build_threshold_cells(candidate.name, find_grid_point(result, candidate.threshold), row_count, review)
            for candidate in result.candidate_thresholds
        ]
        if rule := result.rule:
            rule_percent = formatting.format_percent(rule.flagged_count / row_count)
            candidate_rows.append([Span(rule.expression, "muted"), "", rule_percent])
        panels["thresholds"] = Panel("Candidate thresholds", [Table(["", "score ≥", "flagged"], candidate_rows, "<>>")])
    return View(panels, [_describe_flagged_rows(result, row_count, review)])


def format_first_reason(reasons: list[str]) -> str:
    """Return the first of `reasons`, followed by the number of further reasons if there are any."""
    return f"{reasons[0]} (+{len(reasons) - 1})" if len(reasons) > 1 else reasons[0]


def _build_path_length_panel(result: Result, row: AnomalousRow) -> Panel:
    lengths = {f"line {row.line_number}": row.path_length, "expected": result.expected_path_length}
    max_length = max(1.0, *lengths.values())
    rows: list[list[Cell]] = [
        [name, f"{length:.2f}", Bar(length / max_length, "muted" if index else "accent")]
        for index, (name, length) in enumerate(lengths.items())
    ]
    text = f"Forest score {row.forest_score:.3f}"
    if round(row.score, 3) > round(row.forest_score, 3):
        text += f"; an extreme value raises it to {row.score:.3f}"
    title = f"Mean path length · {formatting.format_count(result.tree_count, 'tree')}"
    return Panel(title, [Table([], rows, "<>"), Paragraph(f"{text}.", "muted")])


def _get_informative_evaluation(result: Result) -> Evaluation | None:
    """Return the evaluation, or None if the labels (for example churn) are unrelated to the anomaly scores."""
    return None if result.recommended_threshold is None else result.evaluation


def _get_action_index(score: float, review: ThresholdPoint, block: ThresholdPoint) -> int:
    return (score >= review.threshold) + (score >= block.threshold)


def _build_histogram(result: Result, review: ThresholdPoint, block: ThresholdPoint) -> Plot:
    """Plot the score histogram with a logarithmic y axis, so that bins with few rows stay visible."""
    bin_count = len(result.histogram)
    heights = {
        (bin_index + 0.5) / bin_count: math.log10(2 * count) if count else 0
        for bin_index, count in enumerate(result.histogram)
    }
    series = []
    for action, color in enumerate(_ACTION_COLORS):
        action_scores = [score for score in heights if _get_action_index(score, review, block) == action]
        series.append(Series("", action_scores, [heights[score] for score in action_scores], color, "columns"))
    x_values = [review.threshold, block.threshold, *(score for score, height in heights.items() if height)]
    low, high = max(0, math.floor(min(x_values) * 10 - 0.1) / 10), min(1, math.ceil(max(x_values) * 10 + 0.1) / 10)
    series = [_clip_series(action_series, low, high) for action_series in series]
    max_height = max(heights.values())
    ticks = [(math.log10(2 * 10**power), f"{10**power:,}") for power in range(int(max_height - math.log10(2)) + 1)]
    threshold_lines = [
        ReferenceLine("x", review.threshold, color="warning"),
        ReferenceLine("x", block.threshold, color="bad"),
    ]
    return Plot(
        series, Axis("score", low, high), Axis("rows", 0, max_height * 1.1, ticks), reference_lines=threshold_lines
    )


def _clip_series(series: Series, low: float, high: float) -> Series:
    indices = [index for index, score in enumerate(series.x) if low <= score <= high]
    return series.replace(x=[series.x[index] for index in indices], y=[series.y[index] for index in indices])


def _build_action_tables(
    row_count: int, review: ThresholdPoint, block: ThresholdPoint, evaluation: Evaluation | None
) -> list[Block]:
    sizes = (row_count - review.flagged_count, review.flagged_count - block.flagged_count, block.flagged_count)
    threshold_texts = ("", f"≥ {review.threshold:g}", f"≥ {block.threshold:g}")
    body: list[list[Cell]] = [
        [
            Span(name, color, bold=True),
            threshold_text,
            f"{size:,}",
            Span(formatting.format_percent(size / row_count), "muted"),
        ]
        for name, color, threshold_text, size in zip(ACTIONS, _ACTION_COLORS, threshold_texts, sizes, strict=True)
    ]
    if not evaluation or not (metrics := review.metrics):
        return [Table([], body, "<>>>")]
    rates = {"precision": metrics.precision, "recall": metrics.recall, "false pos. rate": metrics.false_positive_rate}
    metric_rows: list[list[Cell]] = [
        [
            Span(name, "muted"),
            _format_rate(rate),
            Span(f"±{formatting.format_percent((rate.high - rate.low) / 2)}" if rate else "", "muted"),
        ]
        for name, rate in rates.items()
    ]
    return [Table([], body, "<>>>"), Table([], metric_rows, "<>>")]


def _build_ranking_table(
    response: StepResponse[Result], review: ThresholdPoint, block: ThresholdPoint, cursor: int
) -> Table:
    result = response.result
    anomalous_classes = evaluation.anomalous_classes if (evaluation := _get_informative_evaluation(result)) else []
    body: list[list[Cell]] = []
    for row in result.top_anomalies:
        action = _get_action_index(row.score, review, block)
        label = Span(row.label if evaluation else "", "plain" if row.label in anomalous_classes else "muted")
        color = _ACTION_COLORS[action]
        row_name = row.name.removeprefix(formatting.format_line_label(row.line_number)).strip()
        reason = format_first_reason(row.reasons)
        body.append(
            [
                str(row.line_number),
                row_name,
                Span(f"{row.score:.3f}", color),
                Span(ACTIONS[action], color),
                label,
                reason,
            ]
        )
    target_header = (response.study.target or "") if anomalous_classes else ""
    header = ["line", "", "score", "action", target_header, "first reason"]
    return Table(
        header,
        body,
        "><>",
        optional_columns=[3],
        wrap_column=5,
        cursor=clamp_index(cursor, len(body)),
        preferred_text_width=_PREFERRED_REASON_WIDTH,
    )


def _format_rate(estimate: Estimate | None) -> str:
    return formatting.format_percent(estimate.value if estimate else None)


def _format_detection_rates(metrics: DetectionMetrics | None) -> list[Cell]:
    rates = (metrics.precision, metrics.recall, metrics.f1, metrics.false_positive_rate) if metrics else ()
    return [_format_rate(rate) for rate in rates]


def _build_threshold_cells(name: str, grid_point: ThresholdPoint, row_count: int, review: ThresholdPoint) -> list[Cell]:
    is_selected = grid_point is review
    return [
        Span(name, "accent" if is_selected else "plain", is_selected),
        f"{grid_point.threshold:.3f}",
        formatting.format_percent(grid_point.flagged_count / row_count),
    ]


def _build_evaluation_table(result: Result, evaluation: Evaluation, row_count: int, review: ThresholdPoint) -> Table:
    body: list[list[Cell]] = []
    for candidate in result.candidate_thresholds:
        grid_point = find_grid_point(result, candidate.threshold)
        name = f"{candidate.name}*" if candidate.is_optimistic else candidate.name
        cells = _build_threshold_cells(name, grid_point, row_count, review)
        body.append(
            [
                *cells,
                *_format_detection_rates(grid_point.metrics),
                Span(formatting.format_score(evaluation.auc), "muted"),
            ]
        )
    body += [
        [
            Span(baseline.name, "muted"),
            "",
            formatting.format_percent(baseline.flagged_count / row_count),
            *_format_detection_rates(baseline.metrics),
            formatting.format_score(baseline.auc),
        ]
        for baseline in evaluation.baselines
    ]
    footnote = "* optimistic" if result.recommended_threshold is not None else ""
    return Table([footnote, "score ≥", "flagged", "precision", "recall", "F1", "FPR", "AUC"], body, "<>>>>>>>", [1, 2])


def _describe_flagged_rows(result: Result, row_count: int, review: ThresholdPoint) -> Finding:
    if not review.flagged_count:
        return Finding("nothing-odd", "good", f"No row scores {review.threshold:g} or more, so all are approved.")
    count_text = formatting.format_count(review.flagged_count, "row")
    percent_text = formatting.format_percent(review.flagged_count / row_count)
    text = f"Threshold {review.threshold:g} flags {count_text} ({percent_text})"
    if (metrics := review.metrics) and (evaluation := _get_informative_evaluation(result)):
        text += f": {metrics.true_positives:,} of {evaluation.positive_count:,} known anomalies, "
        text += formatting.format_count(metrics.false_positives, "false positive")
    if any(
        candidate.is_optimistic and candidate.threshold == review.threshold for candidate in result.candidate_thresholds
    ):
        text += " (optimistic bias: chosen on these labels)"
    elif any(
        candidate.name == "unusual" and candidate.threshold == review.threshold
        for candidate in result.candidate_thresholds
    ):
        text += ". On similar data without anomalies it would flag under 1%"
    return Finding("sent-to-review", "info", f"{text}.")
