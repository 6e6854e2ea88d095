"""The view of the `predict` step."""

from collections.abc import Mapping
from itertools import pairwise

import msgspec

from engine.schema import formatting
from engine.schema.base import FrozenStruct
from engine.schema.metrics import METRICS, Estimate
from engine.schema.protocol import StepResponse
from engine.schema.steps.predict import ColumnDrift, ExplainedRow, PredictionDistribution, Result
from tui.views.blocks import (
    Axis,
    Bar,
    Block,
    Cell,
    Panel,
    Paragraph,
    Plot,
    Series,
    Span,
    Sparkline,
    Table,
    View,
    build_key_value_table,
)
from tui.views.scores import CONFUSION_AXES_CAPTION, build_confusion_heat_map, build_score_cells

_MAX_OUTCOMES = 4
_MAX_TEXT_LENGTH = 500
_MAX_HEADER_LABEL_LENGTH = 8
_DISPLAYED_METRICS = ("accuracy", "precision", "recall", "f1", "auc", "average_precision")


class State(FrozenStruct, frozen=True):
    """View state: the line number of the selected row."""

    line_number: int | None = msgspec.field(default=None, name="line")


def get_selected_index(response: StepResponse[Result], state: State) -> int:
    """Return the index of the selected row in `explained_rows`, or 0 if it is absent."""
    line = state.line_number or response.params.get("line")
    return next((index for index, row in enumerate(response.result.explained_rows) if row.line_number == line), 0)


def build_view(response: StepResponse[Result], state: State) -> View:
    """Build the prediction, explanation and model panels, with drift and metrics where available."""
    result, cursor = response.result, get_selected_index(response, state)
    row = result.explained_rows[cursor]
    outcome_text = _format_outcome(result, _build_prediction_span(result, row).text)
    panels = {
        "rows": _build_input_row_panel(row, response.params["value"])
        if result.file is None
        else _build_predictions_panel(result, cursor),
        "why": Panel(
            f"{_format_row_name(result, row)}: {outcome_text}",
            _build_explanation_blocks(result, row),
        ),
        "model": Panel("Model", [_build_model_table(result)]),
    }
    if row.decision_path:
        panels["path"] = Panel(f"Decision path · {_format_row_name(result, row)}", [_build_path_table(result, row)])
    if result.file is not None:
        drifts = [result.prediction_drift, *result.column_drifts] if result.prediction_drift else result.column_drifts
        panels["drift"] = Panel("Drift from the training rows", [_build_drift_table(drifts)])
        if result.distribution:
            panels["distribution"] = _build_distribution_panel(result, result.distribution)
    if result.metrics:
        scores = [
            [METRICS[metric].title, *build_score_cells(estimate, metric)]
            for metric, estimate in result.metrics.items()
            if metric in _DISPLAYED_METRICS or not result.confusion
        ]
        if result.intervals:
            scores.append(["coverage", *build_score_cells(result.intervals.coverage)])
        panels["scores"] = Panel("Scores on these rows", [Table([], scores, align="<>>", optional_columns=[2])])
    if result.confusion:
        panels["matrix"] = Panel(
            "Confusion matrix", [CONFUSION_AXES_CAPTION, build_confusion_heat_map(result.confusion, result.positive)]
        )
    return View(panels)


def _format_row_name(result: Result, row: ExplainedRow) -> str:
    if result.file is None:
        return f"Line {row.line_number}, edited" if row.line_number else "Entered row"
    return f"Line {row.line_number} (ID {row.id})" if row.id.isdigit() else f"Line {row.line_number} {row.id}".strip()


def _format_outcome(result: Result, outcome: str) -> str:
    """Format `outcome` for a sentence or a title, with the target's name if it is a coded class label."""
    return outcome if result.positive is None else formatting.format_class_label(outcome, result.target)


def _build_prediction_span(result: Result, row: ExplainedRow) -> Span:
    """Return the predicted outcome of `row` in its color, or its predicted value."""
    if result.distribution and row.prediction:
        return Span(result.distribution.format_value(row.prediction.value))
    return Span(result.outcomes[row.outcome_index], row.outcome_index)


def _build_input_row_panel(row: ExplainedRow, entered_values: Mapping[str, str]) -> Panel:
    """List the cells of `row`, those in `entered_values` first."""
    cells: list[list[Cell]] = [
        [Span(name, "muted"), Span(row.cells[name] or "missing", "accent" if name in entered_values else "plain")]
        for name in sorted(row.cells, key=lambda name: name not in entered_values)
    ]
    return Panel("Input values", [Table([], cells)])


def _build_predictions_panel(result: Result, cursor: int) -> Panel:
    """List the predictions. For a binary target, show the positive class's score so that rows are comparable."""
    explained_rows = result.explained_rows
    positive = result.positive if len(result.outcomes) == 2 else None
    rows: list[list[Cell]] = [
        [
            str(row.line_number),
            Span(row.id, "muted"),
            _build_prediction_span(result, row),
            Span(_format_prediction_interval(result.distribution, row.prediction), "muted")
            if result.distribution and row.prediction
            else _format_score(result, row.scores[result.outcomes.index(positive) if positive else row.outcome_index]),
            Span(row.actual or "", "muted"),
            Span("!" if row.flags else "", "warning"),
        ]
        for row in explained_rows
    ]
    score_header = f"P({positive})" if positive and formatting.is_coded_label(positive) else positive or ""
    header = ["line", "", "pred.", "interval" if result.distribution else score_header, "actual", ""]
    id_column = [1] if any(row.id for row in explained_rows) else []
    actual_column = [4] if any(row.actual for row in explained_rows) else []
    column_indices = [0, *id_column, 2, 3, *actual_column, 5]
    alignments, optional_indices = ("><>>><", (1, 3, 4)) if result.distribution else ("><<><<", (1, 4))
    table = Table(
        [header[index] for index in column_indices],
        [[row[index] for index in column_indices] for row in rows],
        align="".join(alignments[index] for index in column_indices),
        optional_columns=[column_indices.index(index) for index in optional_indices if index in column_indices],
        cursor=cursor,
    )
    count_text = formatting.format_count(result.row_count, "row")
    if len(rows) < result.row_count:
        count_text = f"{len(rows)} of {count_text}"
    return Panel(f"{count_text} · {result.file}", [table])


def _format_prediction_interval(distribution: PredictionDistribution, prediction: Estimate) -> str:
    return f"{distribution.format_value(prediction.low)} to {distribution.format_value(prediction.high)}"


def _format_score(result: Result, score: float) -> str:
    return f"{score:.2f}" if result.score_type.endswith("score") else formatting.format_percent(score)


def _build_outcome_blocks(result: Result, row: ExplainedRow) -> list[Block]:
    """Return the prediction interval of `row`, or else the scores of its likeliest outcomes."""
    if result.distribution and result.coverage and row.prediction:
        interval_text = _format_prediction_interval(result.distribution, row.prediction)
        return [build_key_value_table((f"{100 * result.coverage:g}% prediction interval", interval_text))]
    ranked_indices = sorted(range(len(row.scores)), key=lambda index: (index != row.outcome_index, -row.scores[index]))
    names = [_format_outcome(result, outcome) for outcome in result.outcomes]
    if result.score_type == "anomaly score":
        ranked_indices, names = [row.outcome_index], [result.score_type] * len(names)
    score_rows: list[list[Cell]] = [
        [names[index], _format_score(result, row.scores[index]), Bar(row.scores[index], index)]
        for index in ranked_indices[:_MAX_OUTCOMES]
        if len(names) == 2 or index == row.outcome_index or row.scores[index]
    ]
    return [Table([], score_rows, align="<>"), Paragraph(_describe_decision_rule(result), "muted")]


def _build_explanation_blocks(result: Result, row: ExplainedRow) -> list[Block]:
    blocks = _build_outcome_blocks(result, row)
    if row.flags:
        blocks.append(Paragraph(row.flags, "warning"))
    if not row.reasons:
        return [*blocks, Paragraph("No feature changes this prediction.", "muted")]
    contribution_rows: list[list[Cell]] = [
        [
            contribution.column,
            row.cells[contribution.column] or "missing",
            Span(contribution.typical_value, "muted"),
            Span(contribution.format_effect(result.score_type), "accent" if contribution.effect > 0 else "muted"),
        ]
        for contribution in row.reasons
    ]
    outcome = result.positive if result.positive and len(result.outcomes) == 2 else result.outcomes[row.outcome_index]
    effect_header, quantity = "points", f"Points of {result.score_type}"
    if result.score_type == "value":
        effect_header, quantity = "effect", f"The amount of {outcome}"
    elif formatting.is_coded_label(outcome) and result.positive:
        quantity = f"Points of the {result.score_type} of {_format_outcome(result, outcome)}"
    elif len(outcome) <= _MAX_HEADER_LABEL_LENGTH and result.score_type != "anomaly score":
        effect_header = f"for {outcome}"
    blocks.append(
        Table(["feature", "value", "typical", effect_header], contribution_rows, align="<<<>", optional_columns=[2])
    )
    caption = f"{quantity} that each value adds (SHAP values)."
    blocks.append(Paragraph(caption, "muted"))
    for contribution in row.reasons:
        if contribution.words:
            blocks += [Paragraph(f"Most influential words: {' · '.join(contribution.words)}", "accent")]
            blocks += [Paragraph(row.cells[contribution.column][:_MAX_TEXT_LENGTH], "muted")]
    return blocks


def _build_path_table(result: Result, row: ExplainedRow) -> Table:
    conditions = [("AND" if index else "IF", condition) for index, condition in enumerate(row.decision_path)]
    return build_key_value_table(*conditions, ("THEN", _build_prediction_span(result, row)))


def _build_distribution_panel(result: Result, distribution: PredictionDistribution) -> Panel:
    """Build the histogram of the predictions, with their quartiles and mean."""
    lower_quartile, median, upper_quartile = map(distribution.format_value, distribution.quartiles)
    mean = distribution.format_value(distribution.mean)
    text = f"Median {median}, quartiles {lower_quartile} to {upper_quartile}, mean {mean}."
    if distribution.sample_size < result.row_count:
        text += f" The histogram and the quartiles are of {distribution.sample_size:,} sampled rows."
    blocks: list[Block] = [Paragraph(text, "muted")]
    if distribution.format_value(distribution.minimum) != distribution.format_value(distribution.maximum):
        centers = [(low + high) / 2 for low, high in pairwise(distribution.edges)]
        series = Series("", centers, distribution.counts, style="columns")
        x_axis = Axis(f"predicted {result.outcomes[0]}", distribution.minimum, distribution.maximum)
        blocks.append(Plot([series], x_axis, Axis("rows", 0, unit="integer")))
    return Panel("Distribution of predictions", blocks)


def _describe_decision_rule(result: Result) -> str:
    """Describe how a score is converted to a prediction."""
    recipe = result.recipe
    if result.score_type == "anomaly score":
        return f"Review from {recipe.params['review']:.2f}, block from {recipe.params['block']:.2f}."
    if recipe.threshold is not None:
        label = _format_outcome(result, result.positive or "")
        return f"Threshold for {label}: {_format_score(result, recipe.threshold)}."
    return f"The highest {result.score_type} decides."


def _build_model_table(result: Result) -> Table:
    pairs: list[tuple[str, Cell]] = [("recipe", result.recipe.describe()), ("trained on", result.training_source)]
    if result.metric:
        score_text = formatting.format_score_with_interval(result.saved_score, result.metric)
        pairs.append(("test score", f"{METRICS[result.metric].title} {score_text}"))
    return build_key_value_table(*pairs)


def _build_drift_table(column_drifts: list[ColumnDrift]) -> Table:
    def build_row(drift: ColumnDrift) -> list[Cell]:
        counts = {
            "unseen": drift.unseen_count,
            "out of range": drift.out_of_range_count,
            "unparsable": drift.unparsable_count,
        }
        issues_text = ", ".join(f"{count:,} {issue}" for issue, count in counts.items() if count)
        psi_cell = Span("n/a" if drift.psi is None else f"{drift.psi:.2f}", "warning" if drift.has_drift else "plain")
        current_histogram = Sparkline(drift.new_histogram, "warning" if drift.has_drift else 0)
        return [
            drift.name,
            psi_cell,
            Sparkline(drift.train_histogram, "muted"),
            current_histogram,
            f"{drift.missing_count:,}",
            Span(issues_text, "warning"),
        ]

    header = ["column", "PSI", "training", "new", "missing", ""]
    return Table(header, [build_row(drift) for drift in column_drifts], align="<><<>", optional_columns=[4, 2, 3])
