"""The view of the `metrics` step."""

import math
from typing import Annotated, Literal

import msgspec

from engine.schema import formatting
from engine.schema.base import FrozenStruct, declare_option
from engine.schema.category_order import sort_for_display
from engine.schema.metrics import METRICS, ConfusionMatrix
from engine.schema.protocol import StepResponse
from engine.schema.steps.metrics import ClassScores, Result
from tui.views.blocks import Bar, Block, Cell, Panel, Paragraph, Span, Table, View, clamp_index
from tui.views.regression_scores import (
    build_error_quantile_table,
    build_regression_formulas_table,
    build_residual_bin_table,
)
from tui.views.scores import (
    CONFUSION_AXES_CAPTION,
    build_confusion_heat_map,
    build_score_cells,
    describe_undefined_metrics,
)


class State(FrozenStruct, frozen=True):
    """View state: the normalization and the selected cell of the confusion matrix, or the selected prediction bin."""

    normalization: Annotated[Literal["none", "row", "column"], declare_option("Normalize the confusion matrix")] = (
        msgspec.field(default="none", name="normalise")
    )
    cell: tuple[int, int] | None = None  # (actual, predicted) indices. None selects the true positives.
    bin_index: int = 0


def get_selected_cell(response: StepResponse[Result], state: State) -> tuple[int, int]:
    """Return the (actual, predicted) class indices of the selected cell."""
    labels = response.study.classes
    actual, predicted = state.cell or (labels.index(response.study.positive or ""),) * 2
    return clamp_index(actual, len(labels)), clamp_index(predicted, len(labels))


def build_view(response: StepResponse[Result], state: State) -> View:
    """Build the panels of the study's problem type."""
    if confusion := response.result.confusion:
        return _build_classification_view(response, confusion, state)
    return _build_regression_view(response, state)


def _build_regression_view(response: StepResponse[Result], state: State) -> View:
    result, bins = response.result, response.result.prediction_bins
    row_count = sum(item.row_count for item in bins)
    return View(
        {
            "scores": Panel(f"Scores for {response.study.target}", _build_score_blocks(response)),
            "quantiles": Panel(f"Errors · {row_count:,} rows", [build_error_quantile_table(result.error_quantiles)]),
            "bins": Panel(
                "By prediction", [build_residual_bin_table("predicted", bins, clamp_index(state.bin_index, len(bins)))]
            ),
            "formulas": Panel(
                "Formulas · e = actual − predicted",
                [build_regression_formulas_table(result.metrics, result.baseline, row_count)],
            ),
        }
    )


def _build_classification_view(response: StepResponse[Result], confusion: ConfusionMatrix, state: State) -> View:
    result, study, labels = response.result, response.study, confusion.labels
    cursor = get_selected_cell(response, state)
    row_count = sum(map(sum, confusion.counts))
    normalization_suffix = "" if state.normalization == "none" else f" · by {state.normalization}"
    scope = f"for {study.format_class()}" if len(labels) == 2 else "averaged over classes"
    # The formulas use the positive class for a binary target, and the selected class otherwise.
    class_index = labels.index(study.positive or "") if len(labels) == 2 else cursor[0]
    return View(
        {
            "scores": Panel(f"Scores {scope}", _build_score_blocks(response)),
            "matrix": Panel(
                f"Confusion matrix · {row_count:,} rows{normalization_suffix}",
                [
                    CONFUSION_AXES_CAPTION,
                    build_confusion_heat_map(confusion, study.positive, state.normalization, cursor),
                    _describe_cell(confusion, study.target, *cursor),
                ],
            ),
            "classes": Panel("By class", [_build_per_class_table(result, study.target)]),
            "formulas": Panel(
                f"Formulas for {study.format_class(labels[class_index])}",
                [_build_formulas_table(confusion, class_index)],
            ),
        }
    )


def _describe_cell(confusion: ConfusionMatrix, target: str | None, actual: int, predicted: int) -> Paragraph:
    row, labels = confusion.counts[actual], confusion.labels
    percentage = formatting.format_percent(row[predicted] / sum(row) if sum(row) else None)
    outcome = "correctly predicted" if actual == predicted else "misclassified"
    count_text = (
        f"{row[predicted]:,} of {sum(row):,} {formatting.format_class_rows(labels[actual], target)} ({percentage})"
    )
    return Paragraph(f"{count_text} are {outcome} as {labels[predicted]}.", "muted")


def _build_score_blocks(response: StepResponse[Result]) -> list[Block]:
    result = response.result
    rows: list[list[Cell]] = []
    for metric, estimate in result.metrics.items():
        is_primary = metric == response.study.metric
        has_bar = METRICS[metric].unit is None and METRICS[metric].problem_type == "classification"
        bar = Bar(estimate.value, "accent" if is_primary else 0) if estimate and has_bar else ""
        name = Span(METRICS[metric].title, "accent" if is_primary else "plain", bold=is_primary)
        baseline = Span(formatting.format_score(result.baseline[metric], metric), "muted")
        rows.append([name, *build_score_cells(estimate, metric), baseline, bar])
    table = Table(["", "score", "95% CI", "baseline", ""], rows, align="<>>>", optional_columns=[4])
    return [table, *describe_undefined_metrics(result.undefined)]


def _build_per_class_table(result: Result, target: str | None) -> Table:
    def build_row(scores: ClassScores, is_average: bool) -> list[Cell]:
        cells = [
            cell for estimate in (scores.precision, scores.recall, scores.f1) for cell in build_score_cells(estimate)
        ]
        return [Span(scores.label, "muted" if is_average else "plain"), *cells, f"{scores.support:,}"]

    rows = [
        *(build_row(scores, False) for scores in sort_for_display(result.classes, lambda scores: scores.label)),
        *(build_row(scores, True) for scores in (result.macro, result.weighted) if scores),
    ]
    header = [target or "class", "precision", "", "recall", "", "F1", "", "rows"]
    return Table(header, rows, align="<>>>>>>>", optional_columns=[6, 4, 2, 7])


def _build_formulas_table(confusion: ConfusionMatrix, class_index: int) -> Table:
    counts = confusion.counts
    true_positives, row_count = counts[class_index][class_index], sum(map(sum, counts))
    false_negatives, false_positives = (
        sum(counts[class_index]) - true_positives,
        sum(row[class_index] for row in counts) - true_positives,
    )
    true_negatives = row_count - true_positives - false_negatives - false_positives
    correct_count = sum(row[index] for index, row in enumerate(counts))
    ratios = [
        ("accuracy", "correct ÷ all", correct_count, [row_count]),
        ("precision", "TP ÷ (TP + FP)", true_positives, [true_positives, false_positives]),
        ("recall", "TP ÷ (TP + FN)", true_positives, [true_positives, false_negatives]),
        ("specificity", "TN ÷ (TN + FP)", true_negatives, [true_negatives, false_positives]),
        ("F1", "2TP ÷ (2TP + FP + FN)", 2 * true_positives, [2 * true_positives, false_positives, false_negatives]),
    ]
    table_rows: list[list[Cell]] = []
    for name, formula, numerator, denominator_terms in ratios:
        denominator_text = " + ".join(f"{term:,}" for term in denominator_terms)
        value = f"{numerator / sum(denominator_terms):.3f}" if sum(denominator_terms) else "n/a"
        table_rows.append(
            [
                name,
                Span(formula, "muted"),
                f"{numerator:,} ÷ {f'({denominator_text})' if denominator_terms[1:] else denominator_text}",
                f"= {value}",
            ]
        )
    margins = [
        correct + wrong for correct in (true_positives, true_negatives) for wrong in (false_positives, false_negatives)
    ]
    covariance = true_positives * true_negatives - false_positives * false_negatives
    mcc_terms = f"({true_positives:,}×{true_negatives:,} − {false_positives:,}×{false_negatives:,})"
    table_rows += [
        ["MCC", Span("(TP×TN − FP×FN)", "muted"), mcc_terms, ""],
        [
            "",
            Span("÷ √(product of 4 totals)", "muted"),
            f"÷ √({'×'.join(f'{margin:,}' for margin in margins)})",
            f"= {covariance / math.sqrt(math.prod(margins)):z.3f}" if all(margins) else "= n/a",
        ],
    ]
    return Table([], table_rows, optional_columns=[1], preferred_text_width=40)
