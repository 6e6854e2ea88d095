"""The view of the `importance` step."""

from typing import Annotated

from engine.schema import formatting
from engine.schema.base import FrozenStruct, declare_option
from engine.schema.metrics import METRICS
from engine.schema.protocol import StepResponse
from engine.schema.steps.importance import FeatureImportance, Result, WordImportance
from tui.views.blocks import Axis, Bar, Block, Cell, ColorRole, Panel, Paragraph, Plot, Series, Span, Table, View
from tui.views.scores import build_error_bars, build_score_cells


class State(FrozenStruct, frozen=True):
    """View state: the name of the selected feature."""

    curve: Annotated[str | None, declare_option("Feature whose partial dependence is plotted", metavar="COL")] = None


def get_selected_index(result: Result, state: State) -> int:
    """Return the index of the selected feature in `result.columns`, or 0 if it is absent."""
    return next((index for index, column in enumerate(result.columns) if column.name == state.curve), 0)


def build_view(response: StepResponse[Result], state: State) -> View:
    """Build the importance table, the partial dependence or top words panel, and the correlation table."""
    result, selected_index = response.result, get_selected_index(response.result, state)
    selected, title = result.columns[selected_index], METRICS[result.metric].title
    score_suffix = f" from {formatting.format_score(result.score, result.metric)}" if result.score else ""
    change = "decrease" if METRICS[result.metric].greater_is_better else "increase"
    panels = {
        "columns": Panel(
            f"Permutation importance · {change} in {title}{score_suffix}",
            [_build_importance_table(result, selected_index, change)],
        )
    }
    if any(word.column == selected.name for word in result.words):
        panels["curve"] = Panel(f"Top words in {selected.name}", [_build_top_words_table(result, selected.name)])
    else:
        study = response.study
        subject = study.target if study.task == "regression" else f"P({study.format_class()})"
        panels["curve"] = Panel(
            f"Partial dependence · {subject} by {selected.name}", [_build_partial_dependence_block(response, selected)]
        )
    for name in dict.fromkeys(word.column for word in result.words if word.column != selected.name):
        panels[f"words {name}"] = Panel(f"Top words in {name}", [_build_top_words_table(result, name)])
    if result.correlated_pairs:
        rows = [[*pair.columns, f"{pair.correlation:.2f}"] for pair in result.correlated_pairs]
        panels["pairs"] = Panel("Spearman correlation", [Table([], rows, "<<>")])
    return View(panels)


def _build_importance_table(result: Result, selected_index: int, change_header: str) -> Table:
    colors: list[ColorRole] = [0 if column.permutation.low > 0 else "muted" for column in result.columns]
    error_bars = build_error_bars([column.permutation for column in result.columns], colors, reference=0)
    rows: list[list[Cell]] = [
        [
            Span(column.name, "muted" if color == "muted" else "plain"),
            *build_score_cells(column.permutation, result.metric),
            error_bar,
            formatting.format_percent(column.fraction),
            "" if column.impurity is None else formatting.format_percent(column.impurity),
        ]
        for column, color, error_bar in zip(result.columns, colors, error_bars, strict=True)
    ]
    header = ["", change_header, "", "", "fraction", "" if result.columns[0].impurity is None else "impurity"]
    return Table(header, rows, "<>><>>", optional_columns=[2, 4], cursor=selected_index)


def _build_partial_dependence_block(response: StepResponse[Result], column: FeatureImportance) -> Block:
    grid_points = column.partial_dependence
    if not grid_points:
        return Paragraph("This feature has no values to compute partial dependence on.", "muted")
    x = [grid_point.value for grid_point in grid_points if grid_point.value is not None]
    # The scale starts at 0 for a probability, and else spans all features, so that one with no effect looks flat.
    is_regression = response.study.task == "regression"
    low, high = (
        _get_dependence_range(response.result) if is_regression else (0, max(point.mean for point in grid_points))
    )
    if len(x) < 3:
        rows: list[list[Cell]] = [
            [
                point.label,
                formatting.format_quantity(point.mean, high - low)
                if is_regression
                else formatting.format_percent(point.mean),
                Bar((point.mean - low) / (high - low or 1)),
            ]
            for point in grid_points
        ]
        return Table([], rows, "<>")
    series = Series(
        "",
        x,
        [point.mean for point in grid_points],
        low=[point.min for point in grid_points],
        high=[point.max for point in grid_points],
    )
    is_date = any(summary.name == column.name and summary.column_type == "date" for summary in response.study.columns)
    ticks = [(x[0], grid_points[0].label), (x[-1], grid_points[-1].label)] if is_date else []
    y_axis = Axis("", low, high) if is_regression else Axis("", low, unit="percent")
    return Plot([series], Axis(column.name, ticks=ticks), y_axis)


def _get_dependence_range(result: Result) -> tuple[float, float]:
    points = [point for column in result.columns for point in column.partial_dependence]
    return min(point.min for point in points), max(point.max for point in points)


def _build_top_words_table(result: Result, column: str) -> Table:
    top_words = [word for word in result.words if word.column == column]
    class_labels = list(dict.fromkeys(word.class_label for word in top_words))

    def build_row(word: WordImportance) -> list[Cell]:
        fraction = abs(word.delta / top_words[0].delta)
        if word.class_label is None:
            effect = formatting.format_quantity(word.delta, top_words[0].delta)
            return [word.word, "", f"+{effect}" if word.delta > 0 else effect, Bar(fraction, int(word.delta < 0))]
        effect = f"+{formatting.format_percent(word.delta)}"
        return [word.word, word.class_label, effect, Bar(fraction, class_labels.index(word.class_label))]

    header = ["", "" if class_labels == [None] else "class", "effect", ""]
    return Table(header, [build_row(word) for word in top_words], "<<>")
