"""The view of the `errors` step."""

from collections.abc import Iterator

from engine.schema import formatting
from engine.schema.base import FrozenStruct
from engine.schema.metrics import Estimate
from engine.schema.protocol import StepResponse
from engine.schema.steps.errors import (
    ConfusionPair,
    ErrorExample,
    ErrorGroup,
    ErrorType,
    ErrorTypeName,
    ResidualStats,
    Result,
    Slice,
)
from engine.schema.study import StudySummary
from tui.views.blocks import Bar, Block, Cell, ColorRole, Panel, Paragraph, Span, Table, View, clamp_index
from tui.views.scores import build_error_bars

_ERROR_TYPE_LABELS: dict[ErrorTypeName, tuple[str, str]] = {
    "false negative": ("False negatives", "of {positive}"),
    "false positive": ("False positives", "of the rest"),
    "other mistake": ("Other errors", "of the rest"),
    "confident mistake": ("Confident errors", "of errors"),
    "borderline": ("Borderline rows", "of all"),
    "under-predicted": ("Large under-predictions", "of all"),
    "over-predicted": ("Large over-predictions", "of all"),
    "large error": ("Largest errors", "of all"),
}
_FULL_BAR_DIFFERENCE = 1.0
_MAX_STATIC_EXAMPLES = 3


class State(FrozenStruct, frozen=True):
    """View state: the index of the selected error group, and an optional limit on its examples."""

    entry_index: int = 0
    max_examples: int | None = None


def iter_static_states(response: StepResponse[Result], state: State) -> Iterator[State]:
    """Return a state for each confirmed slice and pattern, limited to `_MAX_STATIC_EXAMPLES` examples."""
    confirmed_count = len(response.result.slices) + len(response.result.patterns)
    return (State(index, _MAX_STATIC_EXAMPLES) for index in range(confirmed_count) if index != state.entry_index)


def build_view(response: StepResponse[Result], state: State) -> View:
    """Build the error group list, the selected group's details, and the example and contrast panels."""
    result, study = response.result, response.study
    entries = result.list_error_groups()
    cursor = clamp_index(state.entry_index, len(entries))
    if result.residuals:
        list_panel = _build_residuals_panel(result, study, result.residuals, cursor)
        contrasts_title, contrasted_names = "Largest errors vs other rows", ("largest", "others")
    else:
        list_panel = _build_misclassifications_panel(result, study, cursor)
        contrasts_title, contrasted_names = "Misclassified vs correct rows", ("errors", "correct")
    panels = {
        "list": list_panel,
        "detail": Panel(
            format_entry_title(entries[cursor], study), _build_detail_blocks(entries[cursor], state.max_examples)
        ),
    }
    if result.contrasts:
        panels["contrasts"] = Panel(contrasts_title, [_build_contrasts_table(result, contrasted_names)])
    if result.patterns or result.slices:
        panels["examples"] = Panel(
            "One example per slice", [_build_slice_examples_table([*result.patterns, *result.slices], study)]
        )
    return View(panels)


def format_entry_title(entry: ErrorGroup, study: StudySummary) -> str:
    """Return the display title of an error type, confusion pair or slice."""
    if isinstance(entry, ErrorType):
        return _ERROR_TYPE_LABELS[entry.name][0]
    if isinstance(entry, ConfusionPair):
        return f"{study.format_class(entry.actual)} predicted as {entry.predicted}"
    return entry.rule if entry.actual is None else f"{study.format_class(entry.actual)} where {entry.rule}"


def _build_misclassifications_panel(result: Result, study: StudySummary, cursor: int) -> Panel:
    breakdown = f"{result.error_types[0].row_count:,} FN, {result.error_types[1].row_count:,} FP"
    if result.confusion_pairs:
        breakdown = f"most often {format_entry_title(result.confusion_pairs[0], study)}"
    error_rate = formatting.format_percent(result.error_rate.value)
    title = (
        f"{result.error_count:,} of {result.row_count:,} misclassified · "
        f"{error_rate} ({_format_rate_interval(result.error_rate)}) · {breakdown}"
    )
    return Panel(title, [_build_entries_table(result, study, cursor)])


def _build_residuals_panel(result: Result, study: StudySummary, overall: ResidualStats, cursor: int) -> Panel:
    entries = [entry for entry in result.list_error_groups() if not isinstance(entry, ConfusionPair)]
    badges = [_build_badge(entry) for entry in entries]
    maes = [entry.residuals.mae if isinstance(entry, Slice) and entry.residuals else None for entry in entries]
    error_bars = build_error_bars(maes, [badge.color for badge in badges], overall.mae.value)
    rows: list[list[Cell]] = []
    for entry, badge, error_bar in zip(entries, badges, error_bars, strict=True):
        texts = [format_entry_title(entry, study), f"{entry.row_count:,}"]
        if stats := entry.residuals:
            values = (stats.mae.value, stats.mean_residual.value)
            texts += [formatting.format_quantity(value, overall.mae.value) for value in values]
        color: ColorRole = "muted" if isinstance(entry, Slice) and not entry.is_confirmed else "plain"
        rows.append([badge, *(Span(text, color) for text in texts), error_bar])
    title = f"MAE {formatting.format_score_with_interval(overall.mae, 'mae')} on {result.row_count:,} rows"
    header = ["", "", "rows", "MAE", "residual", ""]
    return Panel(title, [Table(header, rows, "><>>>", [5], wrap_column=1, cursor=cursor)])


def _build_entries_table(result: Result, study: StudySummary, cursor: int) -> Table:
    entries = result.list_error_groups()
    rates = [entry.error_rate if isinstance(entry, Slice) else None for entry in entries]
    badges = [_build_badge(entry) for entry in entries]
    error_bars = build_error_bars(rates, [badge.color for badge in badges], result.error_rate.value)
    rows: list[list[Cell]] = []
    for entry, badge, error_bar in zip(entries, badges, error_bars, strict=True):
        if not isinstance(entry, Slice):
            percentage = formatting.format_percent(
                entry.row_count / entry.eligible_count if entry.eligible_count else None
            )
            denominator_text = (
                _ERROR_TYPE_LABELS[entry.name][1].format(positive=study.format_class())
                if isinstance(entry, ErrorType)
                else "of them"
            )
            rows.append(
                [badge, f"{format_entry_title(entry, study)}: {percentage} {denominator_text}", f"{entry.row_count:,}"]
            )
        else:
            color: ColorRole = "plain" if entry.is_confirmed else "muted"
            cells = [
                Span(text, color)
                for text in (
                    format_entry_title(entry, study),
                    f"{entry.row_count:,}",
                    formatting.format_percent(entry.error_rate.value),
                )
            ]
            rows.append([badge, *cells, Span(_format_rate_interval(entry.error_rate), "muted"), error_bar])
    return Table(["", "", "rows", "error", "", ""], rows, "><>>>", [5], wrap_column=1, cursor=cursor)


def _build_badge(entry: ErrorGroup) -> Span:
    if not isinstance(entry, Slice):
        return Span("type", "muted")
    if not entry.is_confirmed:
        return Span("unconfirmed", "muted")
    if entry.error_type in ("under-predicted", "over-predicted"):
        return Span("too low" if entry.error_type == "under-predicted" else "too high", "warning")
    return Span("slice", "bad") if entry.actual is None else Span("pattern", "warning")


def _format_rate_interval(rate: Estimate) -> str:
    low, high = formatting.format_percent(rate.low), formatting.format_percent(rate.high)
    return f"{low.rstrip('%')}–{high.replace('>99.9', '100')}"


def _build_detail_blocks(entry: ErrorGroup, max_examples: int | None) -> list[Block]:
    if not entry.row_count:
        return [Paragraph("No rows.", "muted")]
    text = entry.advice
    if isinstance(entry, Slice) and entry.validation_count:
        name, value = "Error rate", formatting.format_percent(entry.validation_error_rate)
        if stats := entry.validation_residuals:
            is_biased = entry.error_type != "large error"
            name, estimate = ("Mean residual", stats.mean_residual) if is_biased else ("MAE", stats.mae)
            value = formatting.format_score_with_interval(estimate, "mae")
        rows_text = formatting.format_count(entry.validation_count, "row")
        text += f" {name} on the {rows_text} not used to find the slice: {value}."
    return [Paragraph(text), *([_build_examples_table(entry.examples[:max_examples])] if entry.examples else [])]


def _build_examples_table(examples: list[ErrorExample]) -> Table:
    rows: list[list[Cell]] = [
        [
            Span(example.row, "muted"),
            f"actual {example.actual}",
            Span(f"predicted {example.predicted}", "good" if example.predicted == example.actual else "bad"),
            Span("" if example.confidence is None else formatting.format_percent(example.confidence), "muted"),
            example.content,
        ]
        for example in examples
    ]
    return Table([], rows, "<<<>")


def _build_slice_examples_table(entries: list[Slice], study: StudySummary) -> Table:
    rows: list[list[Cell]] = []
    used_rows: list[str] = []
    for entry in entries:
        least_used_example = min(entry.examples, key=lambda example: used_rows.count(example.row))
        used_rows.append(least_used_example.row)
        rows += [
            [Span(format_entry_title(entry, study), _build_badge(entry).color)],
            [f"  {least_used_example.content}"],
        ]
    return Table([], rows)


def _build_contrasts_table(result: Result, contrasted_names: tuple[str, str]) -> Table:
    rows: list[list[Cell]] = [
        [
            contrast.column,
            Span(contrast.statistic, "muted"),
            contrast.misclassified_value,
            Span(contrast.correct_value, "muted"),
            Bar(abs(contrast.effect_size) / _FULL_BAR_DIFFERENCE, 0),
        ]
        for contrast in result.contrasts
    ]
    return Table(["", "", *contrasted_names, ""], rows, "<<>>", optional_columns=[4])
