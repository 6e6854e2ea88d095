"""The view of the `learning` step."""

from engine.schema import formatting
from engine.schema.base import FrozenStruct
from engine.schema.metrics import METRICS, Estimate
from engine.schema.protocol import StepResponse
from engine.schema.steps.learning import CurvePoint, Result
from tui.views.blocks import Axis, ColorRole, Panel, Plot, Series, Span, Table, View, build_key_value_table
from tui.views.scores import build_score_cells

_DIAGNOSIS_COLORS: dict[str | None, ColorRole] = {
    "good fit": "good",
    "high variance": "warning",
    "high bias": "warning",
}


class State(FrozenStruct, frozen=True):
    """View state. This view has none."""


def build_view(response: StepResponse[Result], state: State) -> View:
    """Build the learning curve, its table of scores and the diagnosis."""
    result = response.result
    title, points = METRICS[result.metric].title, result.curves[0].points
    series = [
        _build_score_series("training", points, [point.train for point in points], 1),
        _build_score_series("validation", points, [point.validation for point in points], 0),
    ]
    for index, curve in enumerate(result.curves[1:], 2):
        overlay_series = _build_score_series(
            curve.name, curve.points, [point.validation for point in curve.points], index
        )
        series.append(overlay_series.replace(low=(), high=()))
    plot = Plot(series, Axis("training rows", 0, max(result.sizes), unit="integer"), Axis(title))
    sizes_table = Table(
        ["rows", "train", "", "valid.", "", "gap"],
        [
            [
                f"{point.row_count:,}",
                *build_score_cells(point.train, result.metric),
                *build_score_cells(point.validation, result.metric),
                _format_difference(result, point.generalization_gap),
            ]
            for point in points
        ],
        align=">>>>>>",
        optional_columns=[2, 4, 5],
    )
    return View(
        {
            "curve": Panel(f"Learning curve · {title}", [plot]),
            "sizes": Panel("Scores by training size", [sizes_table]),
            "diagnosis": Panel("Diagnosis", [_build_diagnosis_table(result)]),
        }
    )


def _format_difference(result: Result, difference: float) -> str:
    """Format a `difference` of scores to the precision of the last validation score."""
    return formatting.format_metric_value(difference, result.metric, result.curves[0].points[-1].validation.value)


def _build_score_series(name: str, points: list[CurvePoint], scores: list[Estimate], color: int) -> Series:
    low, high = [score.low for score in scores], [score.high for score in scores]
    return Series(
        name, [point.row_count for point in points], [score.value for score in scores], color, low=low, high=high
    )


def _build_diagnosis_table(result: Result) -> Table:
    if result.diagnosis is None:
        return build_key_value_table(("fit", Span("waiting for all sizes", "muted")))
    doubling = result.doubling_difference
    more_rows_help = doubling is not None and doubling.verdict == "better"
    gain_text = _format_difference(result, doubling.difference.value) if doubling else ""
    return build_key_value_table(
        ("fit", Span(result.diagnosis, _DIAGNOSIS_COLORS.get(result.diagnosis, "plain"), bold=True)),
        ("gap", _format_difference(result, result.curves[0].points[-1].generalization_gap)),
        ("baseline", formatting.format_metric_value(result.baseline, result.metric)),
        ("more rows", Span("should help", "good") if more_rows_help else "no clear gain"),
        ("doubling", f"gave {'' if gain_text.startswith('-') else '+'}{gain_text}" if doubling else "n/a"),
    )
