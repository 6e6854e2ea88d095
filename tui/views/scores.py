"""Score formatting shared by all views."""

from collections.abc import Sequence

from engine.schema import formatting
from engine.schema.category_order import get_display_order
from engine.schema.metrics import METRICS, ConfusionMatrix, Estimate, MetricName
from tui.views.blocks import Cell, ColorRole, ErrorBar, HeatMap, Paragraph, Span

CONFUSION_AXES_CAPTION = Paragraph("actual↓ predicted→", "muted")
_NARROW_MATRIX_WIDTH = 26  # Content width of the narrowest confusion matrix panel in an 80-column terminal.
_MAX_MATRIX_LABEL_WIDTH = 9  # Row labels are truncated to this width in that panel.


def get_short_metric_title(metric: MetricName) -> str:
    """Return the title of `metric`, abbreviated for a column header."""
    return METRICS[metric].abbreviation or METRICS[metric].title


def build_score_cells(estimate: Estimate | None, metric: MetricName | None = None) -> list[Cell]:
    """Return two cells: the value of `estimate` and its confidence interval."""
    return [
        Span(formatting.format_score(estimate, metric), "plain" if estimate else "muted"),
        Span(formatting.format_interval(estimate, metric), "muted"),
    ]


def build_error_bars(
    estimates: Sequence[Estimate | None], colors: Sequence[ColorRole] = (), reference: float | None = None
) -> list[Cell]:
    """Return an error bar for each of `estimates`, on a common scale."""
    bounds = [bound for estimate in estimates if estimate for bound in (estimate.low, estimate.high)]
    bounds += [] if reference is None else [reference]
    scale_min, scale_max = min(bounds, default=0), max(bounds, default=1)

    def normalize_value(value: float) -> float:
        return (value - scale_min) / (scale_max - scale_min) if scale_max > scale_min else 0.5

    reference_position = None if reference is None else normalize_value(reference)
    return [
        ErrorBar(
            normalize_value(estimate.low),
            normalize_value(estimate.value),
            normalize_value(estimate.high),
            color,
            reference_position,
        )
        if estimate
        else ""
        for estimate, color in zip(estimates, colors or [0] * len(estimates), strict=True)
    ]


def build_confusion_heat_map(
    confusion: ConfusionMatrix,
    positive: str | None,
    normalization: str = "none",
    cursor: tuple[int, int] | None = None,
) -> HeatMap:
    """Return a heat map of counts or, if `normalization` is "row" or "column", of fractions along that axis.

    The cells of a binary matrix are marked TP, FN, FP and TN relative to `positive`, if both columns then still fit.
    """
    order = get_display_order(confusion.labels)
    counts = [[confusion.counts[row][column] for column in order] for row in order]
    labels = [confusion.labels[index] for index in order]
    cursor = cursor and (order.index(cursor[0]), order.index(cursor[1]))
    actual_totals = [sum(row) for row in counts]
    predicted_totals = [sum(column) for column in zip(*counts, strict=True)]

    def build_cell(row: int, column: int, *, is_marked: bool) -> tuple[Span, float]:
        count = counts[row][column]
        total = predicted_totals[column] if normalization == "column" else actual_totals[row]
        text = f"{count:,}" if normalization == "none" else formatting.format_percent(count / total if total else None)
        if is_marked:
            text = f"{'T' if row == column else 'F'}{'P' if labels[column] == positive else 'N'} {text}"
        color: ColorRole = "good" if row == column else "bad"
        return Span(text, color if count else "muted", bold=row == column), count / max(total, 1)

    def build_cells(*, is_marked: bool) -> list[list[tuple[Span, float]]]:
        class_indices = range(len(counts))
        return [[build_cell(row, column, is_marked=is_marked) for column in class_indices] for row in class_indices]

    if len(labels) == 2 and positive in labels:
        cells = build_cells(is_marked=True)
        label_width = min(max(map(len, labels)), _MAX_MATRIX_LABEL_WIDTH) + 1
        cell_width = max(len(span.text) for row in cells for span, _ in row) + 2
        if label_width + 2 * cell_width <= _NARROW_MATRIX_WIDTH:
            return HeatMap("", labels, labels, cells, cursor)
    return HeatMap("", labels, labels, build_cells(is_marked=False), cursor)


def describe_undefined_metrics(undefined: dict[MetricName, str]) -> list[Paragraph]:
    """Return a paragraph that gives the reason for each metric in `undefined`, or an empty list."""
    titles_by_reason: dict[str, list[str]] = {}
    for metric, reason in undefined.items():
        titles_by_reason.setdefault(reason, []).append(METRICS[metric].title)
    text = " ".join(f"No {formatting.format_list(names)}: {reason}." for reason, names in titles_by_reason.items())
    return [Paragraph(text, "muted")] if text else []
