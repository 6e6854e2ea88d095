"""The view of the `relations` step."""

from collections import Counter
from collections.abc import Iterator

from engine.schema import formatting
from engine.schema.base import FrozenStruct
from engine.schema.category_order import sort_for_display
from engine.schema.metrics import Estimate
from engine.schema.protocol import StepResponse
from engine.schema.steps.relations import ColumnRelation, CorrelationMatrix, Result, Scatter, TargetProfile
from tui.views.blocks import (
    Axis,
    Bar,
    Block,
    Cell,
    ErrorBar,
    HeatMap,
    Panel,
    Paragraph,
    Plot,
    Series,
    Span,
    Table,
    View,
    clamp_index,
)

_STATIC_PROFILE_COUNT = 3
_MAX_COLORED_CLASSES = 8
_MAX_MATRIX_LABEL_LENGTH = 16
_METHOD_TITLES = {"spearman": "Spearman", "correlation_ratio": "correlation ratio"}


class State(FrozenStruct, frozen=True):
    """View state: the selected column, which overrides the parameter, its selected bin, and the selected pair."""

    detail: str | None = None
    bin_index: int = 0
    pair_index: int = 0


def get_selected_index(response: StepResponse[Result], state: State) -> int:
    """Return the index of the selected column in the result's `columns`, or 0 if it is absent."""
    name = state.detail or response.params["detail"]
    return next((index for index, column in enumerate(response.result.columns) if column.name == name), 0)


def iter_static_states(response: StepResponse[Result], state: State) -> Iterator[State]:
    """Yield a state for each of the strongest columns, unless one column was requested."""
    if not (state.detail or response.params["detail"]):
        columns = response.result.columns[:_STATIC_PROFILE_COUNT]
        yield from (state.replace(detail=column.name) for column in columns if column.is_significant)


def build_view(response: StepResponse[Result], state: State) -> View:
    """Build the ranking, the target by the selected column, the correlations and the scatter plot."""
    result, target, panels = response.result, response.study.target or "", {}
    if result.columns:
        cursor = get_selected_index(response, state)
        panels["ranking"] = Panel("Association", [_build_ranking_table(result.columns, cursor)])
        selected = result.columns[cursor]
        panels["profile"] = Panel(f"{target} by {selected.name}", _build_profile_blocks(selected, state.bin_index))
    pair_cursor = None if result.columns else clamp_index(state.pair_index, len(result.correlations))
    panels["pairs"] = Panel("Most correlated pairs", [_build_pairs_block(result, pair_cursor)])
    if result.matrix.columns:
        panels["matrix"] = Panel("Spearman correlation", [_build_matrix(result.matrix)])
    if result.scatter:
        panels["scatter"] = _build_scatter_panel(result.scatter)
    return View(panels)


def _build_ranking_table(columns: list[ColumnRelation], cursor: int) -> Table:
    max_association = columns[0].association if any(column.is_significant for column in columns) else 1
    rows: list[list[Cell]] = [
        [
            Span(column.name, "plain" if column.is_significant else "muted"),
            Span(f"{column.association:.3f}", "plain" if column.is_significant else "muted"),
            Bar(column.association / max_association, 0 if column.is_significant else "muted"),
        ]
        for column in columns
    ]
    return Table([], rows, "<>", optional_columns=[2], cursor=cursor)


def _build_profile_blocks(column: ColumnRelation, bin_index: int) -> list[Block]:
    if not (profile := column.profile):
        return [Paragraph("Only the strongest columns are described at first. Press Enter for this one.", "muted")]
    summary = Paragraph(profile.summary, "accent")
    if not column.is_significant:
        summary = Paragraph("No significant association: chance can explain these differences.", "muted")
    return [summary, _build_profile_table(profile, clamp_index(bin_index, len(profile.bins)))]


def _build_profile_table(profile: TargetProfile, cursor: int) -> Table:
    low = min(profile.overall, *(item.target.low for item in profile.bins))
    scale = max(profile.overall, *(item.target.high for item in profile.bins)) - low or 1

    def build_cells(estimate: Estimate) -> list[Cell]:
        if profile.target_class is None:
            value, interval = formatting.format_score(estimate, "mae"), formatting.format_interval(estimate, "mae")
        else:
            value = formatting.format_percent(estimate.value)
            interval = f"{formatting.format_percent(estimate.low)[:-1]}–{formatting.format_percent(estimate.high)}"
        start, middle, end, reference = (
            (number - low) / scale for number in (estimate.low, estimate.value, estimate.high, profile.overall)
        )
        return [value, Span(interval, "muted"), ErrorBar(start, middle, end, reference=reference)]

    heading = "mean" if profile.target_class is None else f"= {profile.target_class}"
    return Table(
        ["", "rows", formatting.truncate_text(heading, 12), "95% CI", ""],
        [[item.label, f"{item.row_count:,}", *build_cells(item.target)] for item in profile.bins],
        "<>>>",
        optional_columns=[4],
        cursor=cursor,
        preferred_text_width=16,
    )


def _build_pairs_block(result: Result, cursor: int | None) -> Block:
    if not result.correlations:
        return Paragraph("No two columns of numbers, dates or categories are correlated.", "muted")
    rows: list[list[Cell]] = [
        [
            pair.first,
            pair.second,
            f"{pair.value:z.2f}",
            Span(_METHOD_TITLES[pair.method], "muted"),
            Bar(abs(pair.value), int(pair.value < 0)),
        ]
        for pair in result.correlations
    ]
    return Table([], rows, "<<><", optional_columns=[4], cursor=cursor)


def _build_matrix(matrix: CorrelationMatrix) -> HeatMap:
    """Return the matrix with numbered rows, since the names are too wide to head its columns."""
    numbers = [str(number) for number in range(1, len(matrix.columns) + 1)]
    labels = [formatting.truncate_text(name, _MAX_MATRIX_LABEL_LENGTH) for name in matrix.columns]
    cells = [
        [
            (Span("n/a", "muted"), 0) if value is None else (Span(f"{value:z.2f}", int(value < 0)), abs(value))
            for value in row
        ]
        for row in matrix.values
    ]
    return HeatMap("", [f"{label} {number}" for label, number in zip(labels, numbers, strict=True)], numbers, cells)


def _build_scatter_panel(scatter: Scatter) -> Panel:
    x, y = scatter.x, scatter.y
    if not x.positions:
        return Panel("Scatter plot", [Paragraph(f"No row has both {x.name} and {y.name}.", "muted")])
    class_counts = Counter(scatter.classes)
    if 0 < len(class_counts) <= _MAX_COLORED_CLASSES:
        series = []
        for color, label in enumerate(sort_for_display(label for label, _ in class_counts.most_common())):
            indices = [index for index, row_label in enumerate(scatter.classes) if row_label == label]
            x_values, y_values = ([axis.positions[index] for index in indices] for axis in (x, y))
            series.append(Series(label, x_values, y_values, color, "points"))
    else:
        series = [Series("", x.positions, y.positions, style="points")]
    sample_text = f"{len(x.positions):,} of " if len(x.positions) < scatter.row_count else ""
    spearman_text = "" if scatter.spearman is None else f" · Spearman {scatter.spearman:z.2f}"
    return Panel(
        f"Scatter plot{spearman_text} · {sample_text}{formatting.format_count(scatter.row_count, 'row')}",
        [Plot(series, Axis(x.name, ticks=x.ticks), Axis(y.name, ticks=y.ticks))],
    )
