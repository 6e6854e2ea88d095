"""The view of the `subgroups` step."""

import math
from collections.abc import Iterator

from engine.schema import formatting
from engine.schema.base import FrozenStruct
from engine.schema.metrics import METRICS, Estimate, list_metric_names
from engine.schema.protocol import StepResponse
from engine.schema.steps.subgroups import GAP_CODE, STATISTIC_TITLES, Result, Subgroup, format_statistic
from tui.views.blocks import Cell, Panel, Paragraph, Span, Table, View, clamp_index
from tui.views.scores import build_score_cells, describe_undefined_metrics

_MIN_ROWS_FOR_MARGIN = 5  # With fewer rows, the margin of a mean can be thousands of times the mean.
_SHORT_TITLES = STATISTIC_TITLES | {"selection_rate": "selected", "false_positive_rate": "FPR", "error_rate": "error"}


class State(FrozenStruct, frozen=True):
    """The selected column, by default that of the most significant gap, and the index of its selected subgroup."""

    column_name: str = ""
    value_index: int = 0


def get_selected_indices(result: Result, state: State) -> tuple[int, int]:
    """Return the index of the selected column and that of its selected subgroup. `result` must have a column."""
    names = [column.name for column in result.columns]
    gaps = [(gap.z_score, subgroup.column) for subgroup in result.groups for gap in subgroup.gaps]
    default_name = max(gaps)[1] if gaps else names[0]
    column_index = names.index(state.column_name if state.column_name in names else default_name)
    return column_index, clamp_index(state.value_index, len(result.list_subgroups(names[column_index])))


def iter_static_states(response: StepResponse[Result], state: State) -> Iterator[State]:
    """Yield a state for each column."""
    return (State(column.name) for column in response.result.columns)


def build_view(response: StepResponse[Result], state: State) -> View:
    """Build the selected column's table, the selected subgroup's panels, and the list of columns."""
    result = response.result
    if not result.columns:
        return View({"groups": Panel("Subgroups", [Paragraph("No column to divide the rows by.", "muted")])})
    column_index, value_index = get_selected_indices(result, state)
    column = result.columns[column_index]
    subgroups = result.list_subgroups(column.name)
    title = f"By {column.name}{' (binned)' if column.grouping == 'bins' else ''}"
    if len(result.columns) > 1:
        title += f" · column {column_index + 1} of {len(result.columns)}"
    if any(subgroup.gaps for subgroup in subgroups):
        title += " · ▲▼ significant gap"
    selected = subgroups[value_index]
    panels = {
        "groups": Panel(title, [_build_subgroup_table(result, subgroups, value_index)]),
        "gaps": Panel(f"{selected.title} · against the rest", [_build_comparison_table(result, selected)]),
        "metrics": _build_metrics_panel(response, selected),
        "columns": Panel("Columns", [_build_column_table(result, column_index)]),
    }
    # The selected column's gaps come first, where a small terminal shows them.
    findings = [item for item in response.findings if item.code == GAP_CODE and item.columns == [column.name]]
    return View(panels, findings, findings)


def _get_magnitude(result: Result, name: str) -> float | None:
    """Return the size that sets the precision of statistic `name`. A mean residual near 0 takes that of the MAE."""
    estimate = result.metrics["mae" if name == "mean_residual" else name]
    return max(abs(estimate.low), abs(estimate.high)) if estimate else None


def _get_gap_marker(subgroup: Subgroup, name: str) -> str:
    estimate, complement = subgroup.metrics[name], subgroup.complement[name]
    if not subgroup.has_gap(name) or estimate is None or complement is None:
        return ""
    return "▲" if estimate.value > complement else "▼"


def _build_subgroup_table(result: Result, subgroups: list[Subgroup], cursor: int) -> Table:
    def build_cell(name: str, estimate: Estimate | None, row_count: int, marker: str = "") -> Span:
        if estimate is None:
            return Span("n/a", "muted")
        margin, magnitude = (estimate.high - estimate.low) / 2, _get_magnitude(result, name)
        if name.endswith("_rate"):
            text = f"{formatting.format_percent(estimate.value)} ±{math.ceil(margin * 100):<2}"
        elif row_count < _MIN_ROWS_FOR_MARGIN:
            text = f"{format_statistic(name, estimate.value, magnitude)} ±?"
        else:
            text = " ±".join(format_statistic(name, value, magnitude) for value in (estimate.value, margin))
        return Span(marker + text, "warning" if marker else "plain")

    rows: list[list[Cell]] = [
        [
            subgroup.value,
            f"{subgroup.row_count:,}",
            *(
                build_cell(name, subgroup.metrics[name], subgroup.row_count, _get_gap_marker(subgroup, name))
                for name in result.statistics
            ),
        ]
        for subgroup in subgroups
    ]
    overall_cells = (
        build_cell(name, result.metrics[name], result.row_count).replace(color="muted") for name in result.statistics
    )
    rows.append([Span("all rows", "muted"), Span(f"{result.row_count:,}", "muted"), *overall_cells])
    header = ["", "rows", *(_SHORT_TITLES[name] for name in result.statistics)]
    return Table(header, rows, "<" + ">" * (len(header) - 1), cursor=cursor)


def _build_comparison_table(result: Result, subgroup: Subgroup) -> Table:
    rows: list[list[Cell]] = []
    for name in result.statistics:
        estimate, magnitude = subgroup.metrics[name], _get_magnitude(result, name)
        limits = (estimate.low, estimate.high) if estimate else ()
        verdict = Span("" if name == result.statistics[0] or not estimate else "not significant", "muted")
        if marker := _get_gap_marker(subgroup, name):
            verdict = Span(f"{marker} {'higher' if marker == '▲' else 'lower'}", "warning")
        rows.append(
            [
                STATISTIC_TITLES[name],
                format_statistic(name, estimate.value if estimate else None, magnitude),
                Span(" to ".join(format_statistic(name, limit, magnitude) for limit in limits), "muted"),
                format_statistic(name, subgroup.complement[name], magnitude),
                verdict,
            ]
        )
    return Table(["", "subgroup", "95% interval", "the rest", "gap"], rows, "<>>><")


def _build_metrics_panel(response: StepResponse[Result], subgroup: Subgroup) -> Panel:
    rows = [
        [
            METRICS[name].title,
            *build_score_cells(subgroup.metrics[name], name),
            formatting.format_score(response.result.metrics[name], name),
        ]
        for name in list_metric_names(response.study.task)
    ]
    table = Table(["", "subgroup", "95% interval", "all rows"], rows, "<>>>", [3])
    macro_suffix = " · macro averages" if len(response.study.classes) > 2 else ""
    return Panel(f"{subgroup.title} · metrics{macro_suffix}", [table, *describe_undefined_metrics(subgroup.undefined)])


def _build_column_table(result: Result, cursor: int) -> Table:
    rows: list[list[Cell]] = []
    for column in result.columns:
        subgroups = result.list_subgroups(column.name)
        names = [name for name in result.statistics if any(subgroup.has_gap(name) for subgroup in subgroups)]
        gaps_text = ", ".join(_SHORT_TITLES[name] for name in names)
        rows.append([column.name, str(len(subgroups)), Span(gaps_text or "none", "warning" if names else "muted")])
    return Table(["column", "subgroups", "significant gaps"], rows, "<><", [1], cursor=cursor)
