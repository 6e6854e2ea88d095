"""The view of the `lift` step."""

from collections.abc import Sequence

from engine.schema import formatting
from engine.schema.base import FrozenStruct
from engine.schema.metrics import Estimate
from engine.schema.protocol import StepResponse
from engine.schema.steps.lift import Result, TopSelection
from tui.views.blocks import Axis, Bar, Cell, Marker, Panel, Paragraph, Plot, Series, Span, Table, View

_SELECTED_AXIS = Axis("rows selected", 0, 1, unit="percent")
_MIN_PLOTTED_FRACTION = 0.01  # The lift of fewer rows is too noisy to set the plot's scale.


class State(FrozenStruct, frozen=True):
    """View state. `top` overrides the step's parameter unless it is None."""

    top: float | None = None


def build_view(response: StepResponse[Result], state: State) -> View:
    """Build the gains, selection, decile and lift panels."""
    result, positive_label = response.result, response.study.positive or ""
    selection, label = result.find_selection(state.top), response.study.format_class()
    one_vs_rest_suffix = " vs the rest" if len(response.study.classes) > 2 else ""
    panels = {
        "gains": Panel(f"Cumulative gains · {label}{one_vs_rest_suffix}", [_build_gains_plot(result, selection)]),
        "top": _build_selection_panel(response, selection),
        "deciles": Panel("Deciles · cumulative", [_build_decile_table(result)]),
        "lift": Panel("Lift", [_build_lift_plot(result, selection)]),
    }
    return View(
        panels,
        result.describe_selection(selection, positive_label, response.study.target),
        result.describe_selection(result.top, positive_label, response.study.target),
    )


def _build_gains_plot(result: Result, selection: TopSelection) -> Plot:
    fractions = [0, *(item.row_count / result.row_count for item in result.selections)]
    series = [
        Series("", [0, 1], [0, 1], "muted", "dotted"),
        Series("", fractions, [0, *(item.recall.value for item in result.selections)]),
    ]
    marker = Marker(selection.row_count / result.row_count, selection.recall.value, selection.title)
    return Plot(series, _SELECTED_AXIS, Axis("recall", 0, 1, unit="percent"), [marker])


def _build_lift_plot(result: Result, selection: TopSelection) -> Plot:
    plotted = [item for item in result.selections if item.fraction >= min(_MIN_PLOTTED_FRACTION, selection.fraction)]
    curve = Series(
        "",
        [item.row_count / result.row_count for item in plotted],
        [item.lift.value for item in plotted],
        low=[item.lift.low for item in plotted],
        high=[item.lift.high for item in plotted],
    )
    marker = Marker(selection.row_count / result.row_count, selection.lift.value, selection.title)
    return Plot([Series("", [0, 1], [1, 1], "muted", "dotted"), curve], _SELECTED_AXIS, Axis("lift", 0), [marker])


def _format_estimate(estimate: Estimate, specification: str) -> list[str]:
    """Return the value and the interval of `estimate`, formatted by the format `specification`."""
    value, low, high = (format(number, specification) for number in (estimate.value, estimate.low, estimate.high))
    return [value, f"{low.removesuffix('%')}–{high}"]


def _build_selection_panel(response: StepResponse[Result], selection: TopSelection) -> Panel:
    result = response.result
    entries: dict[str, Sequence[str]] = {
        "rows selected": (f"{selection.row_count:,}", f"of {result.row_count:,}"),
        "positives": (f"{selection.positive_count:,}", f"of {result.positive_count:,}"),
        "precision": _format_estimate(selection.precision, ".1%"),
        "recall": _format_estimate(selection.recall, ".1%"),
        "lift": _format_estimate(selection.lift, ".2f"),
        "base rate": _format_estimate(result.base_rate, ".1%"),
    }
    rows: list[list[Cell]] = [
        [Span(name, "muted"), value, Span(detail, "muted")] for name, (value, detail) in entries.items()
    ]
    # The threshold has all its digits, because a rounded one would select other rows.
    threshold_text = f"Threshold {selection.threshold} selects exactly these rows. Tied scores share a rank."
    if response.recipe.threshold == selection.threshold:
        recipe_paragraph = Paragraph("It is the recipe's threshold.", "good")
    else:
        current_percent = formatting.format_percent(result.predicted_positive_count / result.row_count)
        recipe_paragraph = Paragraph(f"The recipe now selects {current_percent}.", "muted")
    return Panel(selection.title.capitalize(), [Table([], rows, "<>>"), Paragraph(threshold_text), recipe_paragraph])


def _build_decile_table(result: Result) -> Table:
    max_lift = max(decile.lift for decile in result.deciles)
    rows: list[list[Cell]] = []
    for selection in (result.find_selection(decile.fraction) for decile in result.deciles):
        lift, lift_interval = _format_estimate(selection.lift, ".2f")
        rows.append(
            [
                f"{selection.fraction:.0%}",
                f"{selection.row_count:,}",
                f"{selection.positive_count:,}",
                f"{selection.precision.value:.1%}",
                f"{selection.recall.value:.1%}",
                lift,
                Span(lift_interval, "muted"),
                Bar(selection.lift.value / max_lift),
            ]
        )
    return Table(["top", "rows", "positives", "precision", "recall", "lift", "95% interval"], rows, ">>>>>>>", [7, 6])
