"""The view of the `final` step."""

from collections.abc import Sequence

from engine.schema import formatting
from engine.schema.base import FrozenStruct
from engine.schema.metrics import METRICS, MetricName
from engine.schema.protocol import StepResponse
from engine.schema.recipe import Recipe
from engine.schema.steps.final import IntervalCoverage, Result
from engine.schema.study import StudySummary
from tui.views.blocks import Cell, ColorRole, Panel, Paragraph, Span, Table, View, build_key_value_table
from tui.views.regression_scores import build_fit_plot
from tui.views.scores import (
    CONFUSION_AXES_CAPTION,
    build_confusion_heat_map,
    build_error_bars,
    build_score_cells,
    describe_undefined_metrics,
)

_PRIMARY_METRICS: tuple[MetricName, ...] = ("accuracy", "precision", "recall", "f1", "auc", "average_precision")


class State(FrozenStruct, frozen=True):
    """View state: the decision log and the class selected in the confusion matrix."""

    decisions: Sequence[str] = ()  # Labels from the session history; empty on the command line.
    class_index: int | None = None


def build_view(response: StepResponse[Result], state: State) -> View:
    """Build the score panels and the decision log."""
    panels = build_score_panels(response.result, response.study, state.class_index)
    return View(panels | {"decisions": build_decisions_panel(response.recipe, state.decisions)})


def build_score_panels(result: Result, study: StudySummary, class_index: int | None = None) -> dict[str, Panel]:
    """Build the summary, the metrics, and the confusion matrix or predicted against actual values.

    `class_index` selects a diagonal cell of the matrix.
    """
    score_text = formatting.format_score_with_interval(result.metrics[result.metric], result.metric)
    title = f"{METRICS[result.metric].title} {score_text}"
    evaluation_suffix = (
        f" · evaluation {result.holdout_evaluation_count}" if result.holdout_evaluation_count else " · no holdout"
    )
    source_text = "in cross-validation" if result.scored_on == "folds" else f"on the {result.scored_on}"
    panels = {"summary": Panel(f"{title} {source_text}{evaluation_suffix}", [_build_summary_table(result)])}
    scores_title, rows_text = "Scores", formatting.format_count(result.test_count, "row")
    if result.confusion:
        scores_title += (
            f" for {study.format_class()}" if len(result.confusion.labels) == 2 else " averaged over classes"
        )
        cursor = None if class_index is None else (class_index, class_index)
        panels["matrix"] = Panel(
            f"Confusion matrix · {rows_text}",
            [CONFUSION_AXES_CAPTION, build_confusion_heat_map(result.confusion, study.positive, cursor=cursor)],
        )
    panels["scores"] = Panel(
        scores_title, [_build_metrics_table(result), *describe_undefined_metrics(result.undefined)]
    )
    if result.intervals:
        panels["intervals"] = _build_intervals_panel(result.intervals)
    if result.actual:
        sample_text = f"{len(result.actual):,} of " if len(result.actual) < result.test_count else ""
        panels["fit"] = Panel(
            f"Predicted against actual · {sample_text}{rows_text}", [build_fit_plot(result.actual, result.predicted)]
        )
    return panels


def build_decisions_panel(recipe: Recipe, decisions: Sequence[str]) -> Panel:
    """Build the panel that describes `recipe` and lists the `decisions` that produced it."""
    decisions_table = Table(
        [], [[Span(f"{number}.", "muted"), text] for number, text in enumerate(decisions, 1)], align=">", wrap_column=1
    )
    recipe_paragraph = Paragraph(recipe.describe(), "accent")
    return (
        Panel("Recipe and decisions", [recipe_paragraph, decisions_table])
        if decisions
        else Panel("Recipe", [recipe_paragraph])
    )


def _build_intervals_panel(intervals: IntervalCoverage) -> Panel:
    coverage = intervals.coverage
    value, low, high = map(formatting.format_percent, (coverage.value, coverage.low, coverage.high))
    table = build_key_value_table(
        ("coverage", f"{value} ({low}–{high})"), ("mean width", formatting.format_quantity(intervals.mean_width))
    )
    return Panel(f"{intervals.format_nominal_coverage()} prediction intervals", [table])


def _build_summary_table(result: Result) -> Table:
    metric = result.metric
    source_label = "CV" if result.scored_on == "folds" else result.scored_on
    rows_text = formatting.format_count(result.test_count, "unseen row")
    row_labels: list[tuple[str, ColorRole, str]] = [(source_label, "accent", rows_text)]
    estimates = [result.metrics[metric]]
    if result.scored_on != "folds":
        row_labels.append(("CV", 0, "cross-validation"))
        estimates.append(result.cv_metrics[metric])
    row_labels.append(("baseline", "muted", "majority class" if result.confusion else "mean"))
    estimates.append(result.baseline[metric])
    error_bars = build_error_bars(estimates, [color for _, color, _ in row_labels])
    rows: list[list[Cell]] = [
        [
            Span(name, color, color == "accent"),
            *build_score_cells(estimate, metric),
            error_bar,
            Span(description, "muted"),
        ]
        for (name, color, description), estimate, error_bar in zip(row_labels, estimates, error_bars, strict=True)
    ]
    return Table([], rows, align="<>>", optional_columns=[4])


def _build_metrics_table(result: Result) -> Table:
    rows: list[list[Cell]] = []
    for metric in dict.fromkeys([*(name for name in _PRIMARY_METRICS if name in result.metrics), *result.metrics]):
        is_primary = metric == result.metric
        name = Span(METRICS[metric].title, "accent" if is_primary else "plain", bold=is_primary)
        cv_cells = [] if result.scored_on == "folds" else [formatting.format_score(result.cv_metrics[metric], metric)]
        baseline_cell = Span(formatting.format_score(result.baseline[metric], metric), "muted")
        rows.append([name, *build_score_cells(result.metrics[metric], metric), *cv_cells, baseline_cell])
    cv_header = [] if result.scored_on == "folds" else ["CV"]
    header = ["", "score", "95% CI", *cv_header, "baseline"]
    return Table(header, rows, align="<>>>>", optional_columns=[len(header) - 1])
