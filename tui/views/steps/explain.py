"""The view of the `explain` step."""

import math
from collections.abc import Iterator
from datetime import date, timedelta
from itertools import accumulate, pairwise
from typing import Annotated

from engine.schema import formatting
from engine.schema.base import FrozenStruct, declare_option
from engine.schema.category_order import sort_for_display
from engine.schema.protocol import StepResponse
from engine.schema.steps.explain import Coefficient, ColumnEffect, Result, RowExplanation, format_shap_value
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

_MAX_WATERFALL_COLUMNS = 10
_STATIC_CURVE_COUNT = 3
_MAX_EXPONENT = 700


class State(FrozenStruct, frozen=True):
    """View state: the name of the selected feature, and the index of the row in the waterfall."""

    curve: Annotated[str | None, declare_option("Feature whose SHAP values are plotted", metavar="COL")] = None
    row_index: int = 0


def get_selected_index(result: Result, state: State) -> int:
    """Return the index of the selected feature in `result.columns`, or 0 if it is absent."""
    return next((index for index, column in enumerate(result.columns) if column.name == state.curve), 0)


def iter_static_states(response: StepResponse[Result], state: State) -> Iterator[State]:
    """Yield a state for each of the top features, unless one is selected."""
    if state.curve is None:
        yield from (state.replace(curve=column.name) for column in response.result.columns[:_STATIC_CURVE_COUNT])


def build_view(response: StepResponse[Result], state: State) -> View:
    """Build the table of effects, the dependence plot, the waterfall and the coefficients."""
    result, study = response.result, response.study
    selected_index = get_selected_index(result, state)
    selected, subject = result.columns[selected_index], _format_subject(response, study.positive)
    unit = "" if study.task == "regression" else ", in points"
    panels = {
        "columns": Panel(f"SHAP values · effect on {subject}{unit}", _build_effect_blocks(response, selected_index)),
        "curve": Panel(f"Dependence · SHAP value by {selected.name}", _build_dependence_blocks(response, selected)),
    }
    if result.rows:
        row = result.rows[clamp_index(state.row_index, len(result.rows))]
        actual_text = "" if row.actual is None else f" · actual {row.actual}"
        panels["waterfall"] = Panel(f"Waterfall · {row.name}{actual_text}", [_build_waterfall(response, row)])
    if result.coefficients:
        blocks: list[Block] = [Paragraph(result.coefficient_meaning, "muted"), _build_coefficient_table(response)]
        panels["coefficients"] = Panel("Coefficients", blocks)
    return View(panels)


def _format_subject(response: StepResponse[Result], class_label: str | None) -> str:
    if class_label is None:
        return f"predicted {response.study.target}"
    label = response.study.format_class(class_label)
    return f"P({label})" if response.result.is_probability else f"the score of {label}"


def _format_value(response: StepResponse[Result], value: float, magnitude: float, *, has_sign: bool = True) -> str:
    return format_shap_value(value, magnitude, is_regression=response.study.task == "regression", has_sign=has_sign)


def _get_sign_color(value: float) -> ColorRole:
    return int(value < 0)


def _build_effect_blocks(response: StepResponse[Result], selected_index: int) -> list[Block]:
    columns = response.result.columns
    max_size = columns[0].mean_abs_shap
    rows: list[list[Cell]] = [
        [
            column.name,
            _format_value(response, column.mean_abs_shap, max_size, has_sign=False),
            Bar(column.mean_abs_shap / (max_size or 1)),
            Span(column.description, "muted" if column.direction in ("mixed", "none") else "plain"),
        ]
        for column in columns
    ]
    header = ["", "mean |SHAP|", "", "direction"]
    table = Table(header, rows, "<><<", optional_columns=[2], cursor=selected_index, preferred_text_width=40)
    if len(response.study.classes) > 2:
        return [Paragraph("The mean |SHAP| is for each row's predicted class.", "muted"), table]
    return [table]


def _build_dependence_blocks(response: StepResponse[Result], column: ColumnEffect) -> list[Block]:
    blocks: list[Block] = []
    if column.values:
        is_regression = response.study.task == "regression"
        y = column.shap_values if is_regression else [100 * value for value in column.shap_values]
        is_date = any(item.name == column.name and item.column_type == "date" for item in response.study.columns)
        limits = (min(column.values), max(column.values)) if is_date else ()
        ticks = [(days, str(date(1970, 1, 1) + timedelta(days))) for days in limits]
        series, x_axis = Series("", column.values, y, style="points"), Axis(column.name, ticks=ticks)
        y_axis = Axis("" if is_regression else "points")
        blocks.append(Plot([series], x_axis, y_axis, reference_lines=[ReferenceLine("y", 0, color="muted")]))
    if column.categories:
        means = [category.mean_shap for category in column.categories]
        low, high = min(0, *means), max(0, *means)
        rows: list[list[Cell]] = [
            [
                category.label,
                Span(f"{category.row_count:,}", "muted"),
                _format_value(response, category.mean_shap, max(-low, high)),
                "" if column.values else _build_segment(0, category.mean_shap, low, high),
            ]
            for category in sort_for_display(column.categories, lambda category: category.label)
        ]
        blocks.append(Table(["", "rows", "mean SHAP", ""], rows, "<>><"))
    return blocks or [Paragraph("Text has no values to plot. The importance step lists its top words.", "muted")]


def _build_segment(start: float, end: float, low: float, high: float) -> Bar:
    """Return a bar from `start` to `end` on a scale from `low` to `high`, colored by its direction."""
    scale = high - low or 1
    return Bar(abs(end - start) / scale, _get_sign_color(end - start), (min(start, end) - low) / scale)


def _build_waterfall(response: StepResponse[Result], row: RowExplanation) -> Table:
    """List the largest contributions, with bars that lead from the base value to the prediction."""
    steps = [(item.column, item.value, item.shap) for item in row.contributions]
    if len(steps) > _MAX_WATERFALL_COLUMNS + 1:
        others = steps[_MAX_WATERFALL_COLUMNS:]
        steps[_MAX_WATERFALL_COLUMNS:] = [(f"{len(others):,} others", "", sum(shap for *_, shap in others))]
    totals = list(accumulate((shap for *_, shap in steps), initial=row.base))
    magnitude = max(abs(shap) for *_, shap in steps)

    def format_total(total: float) -> str:
        if row.class_label is not None:
            return f"{total:z.1%}"
        return formatting.format_quantity(total, magnitude or None)

    rows: list[list[Cell]] = [[Span("base value", "muted"), "", format_total(row.base), ""]]
    for (name, value, shap), (start, end) in zip(steps, pairwise(totals), strict=True):
        shap_cell = Span(_format_value(response, shap, magnitude), _get_sign_color(shap))
        rows.append([name, value, shap_cell, _build_segment(start, end, min(totals), max(totals))])
    subject = _format_subject(response, row.class_label)
    rows.append([Span(subject, bold=True), "", Span(format_total(row.prediction), bold=True), ""])
    return Table(["", "value", "SHAP", ""], rows, "<<><")


def _format_ratio(log_ratio: float) -> str:
    """Format the exponential of `log_ratio`, with enough digits to tell it from 1."""
    if abs(log_ratio) > _MAX_EXPONENT:
        return "n/a"
    extra_digits = -math.floor(math.log10(abs(log_ratio))) - 1 if log_ratio else 0
    return formatting.format_number(math.exp(log_ratio), 3 + min(max(extra_digits, 0), 9))


def _build_coefficient_table(response: StepResponse[Result]) -> Table:
    is_regression = response.study.task == "regression"
    has_ratio = not is_regression or response.recipe.log_target

    def build_row(item: Coefficient) -> list[Cell]:
        term = "" if item.term == item.column else item.term
        scaled_text = ""
        # One unit can be negligible or enormous, so also show a power of ten near the standard deviation.
        if item.std and not 0.1 <= item.std < 10:
            increment = 10.0 ** math.floor(math.log10(item.std))
            change = item.coefficient * increment
            change_text = _format_ratio(change) if has_ratio else formatting.format_quantity(change)
            scaled_text = f"{change_text} per {formatting.format_number(increment)}"
        return [
            item.column,
            f"{item.term} vs {item.reference}" if item.reference else term,
            item.class_label or "",
            formatting.format_quantity(item.coefficient),
            _format_ratio(item.coefficient) if has_ratio else "",
            Span(scaled_text, "muted"),
        ]

    coefficients, ratio_header = response.result.coefficients, "multiplier" if is_regression else "odds ratio"
    class_header = "class" if coefficients[0].class_label else ""
    header = ["", "", class_header, "coefficient", ratio_header if has_ratio else "", ""]
    return Table(header, [build_row(item) for item in coefficients], "<<<>><", optional_columns=[5])
