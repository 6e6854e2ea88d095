"""The view of the `data` step."""

import re
from collections.abc import Sequence

from engine.schema import formatting
from engine.schema.base import FrozenStruct
from engine.schema.category_order import sort_for_display
from engine.schema.protocol import StepResponse
from engine.schema.steps.data import ColumnProfile, Result, ValueCount
from engine.schema.study import ColumnRole
from tui.views.blocks import (
    Bar,
    Cell,
    ColorRole,
    Panel,
    Paragraph,
    Span,
    Sparkline,
    Table,
    View,
    build_key_value_table,
    clamp_index,
)

_ROLE_COLORS: dict[ColumnRole, ColorRole] = {"target": "accent", "feature": "plain", "group": 2, "time": 2}
_WARNING_LABEL_BY_CODE = {"leak": "leak?", "repeated-entities": "group?"}
_MAX_PREVIEW_COLUMNS = 30
_NUMBER_PATTERN = re.compile(r"\W{0,3}\d[\d.,e+-]{0,22}\W{0,3}")


class State(FrozenStruct, frozen=True):
    """View state: the index of the selected column."""

    column_index: int = 0


def build_view(response: StepResponse[Result], state: State) -> View:
    """Build the column list, target, distribution, reader option and preview panels."""
    result, study = response.result, response.study
    cursor = clamp_index(state.column_index, len(result.columns))
    selected = result.columns[cursor]
    warning_labels = {
        name: _WARNING_LABEL_BY_CODE[finding.code]
        for finding in response.findings
        if finding.code in _WARNING_LABEL_BY_CODE
        for name in finding.columns
    }
    columns_table = Table(
        ["column", "type", "role", "missing", "histogram", "values"],
        [_build_column_row(profile, warning_labels.get(profile.name)) for profile in result.columns],
        align="<<<>",
        optional_columns=[5, 4],
        preferred_text_width=12,
        priority_column=0,
        cursor=cursor,
    )
    feature_count = sum(profile.role == "feature" for profile in result.columns)
    column_count_text = formatting.format_count(len(result.columns), "column")
    title = f"{column_count_text} · {formatting.format_count(feature_count, 'feature')}"
    panels = {"columns": Panel(title, [columns_table])}
    if class_counts := sort_for_display(result.class_counts, lambda count: count.label):
        panels["balance"] = Panel(
            f"Classes of {study.target}",
            [_build_frequency_table(class_counts, study.kept_row_count, study.positive)],
        )
    elif target_distribution := result.target_distribution:
        panels["balance"] = Panel(
            f"{study.target} · {target_distribution.row_count:,} training rows",
            [_build_frequency_table(target_distribution.histogram, target_distribution.row_count)],
        )
    missing_bins = [ValueCount("missing", selected.missing_count)] if selected.missing_count else []
    distribution: Table | Paragraph = _build_frequency_table([*selected.histogram, *missing_bins], study.kept_row_count)
    # If every value is unique, all bars would be equal.
    if selected.column_type in ("category", "text") and selected.distinct_count == study.kept_row_count > 1:
        examples = formatting.format_list([count.label[:40] for count in selected.histogram[:3]])
        distribution = Paragraph(f"Every value is unique, such as {examples}.", "muted")
    panels["column"] = Panel(
        f"{selected.name} · {formatting.format_count(selected.distinct_count, 'value')}", [distribution]
    )
    settings = (("format" if name == "form" else name, value) for name, value in result.parse_settings.items())
    panels["reader_options"] = Panel("Reader options", [build_key_value_table(*settings)])
    header, *rows = (row[:_MAX_PREVIEW_COLUMNS] for row in result.preview)
    drop_order = range(len(header) - 1, 1, -1)
    panels["rows"] = Panel(
        f"First rows of {study.kept_row_count:,}",
        [Table(header, rows, align=infer_alignment(rows), optional_columns=drop_order)],
    )
    return View(panels)


def infer_alignment(rows: Sequence[Sequence[str]]) -> str:
    """Return a `Table.align` string for raw text `rows`, right-aligning the columns that are mostly numeric."""
    non_empty_columns = ([cell for cell in column if cell.strip()] for column in zip(*rows, strict=True))
    return "".join(
        ">" if 2 * sum(bool(_NUMBER_PATTERN.fullmatch(cell)) for cell in cells) > len(cells) else "<"
        for cells in non_empty_columns
    )


def _build_column_row(profile: ColumnProfile, warning_label: str | None) -> list[Cell]:
    color = _ROLE_COLORS.get(profile.role, "muted")
    return [
        Span(profile.name, color),
        Span(profile.column_type, "muted"),
        Span(f"▲ {warning_label}", "warning") if warning_label else Span(profile.role, color),
        Span(f"{profile.missing_count:,}", "warning") if profile.missing_count else "",
        Sparkline(
            [count.row_count for count in profile.histogram], 0 if profile.column_type in ("number", "date") else 3
        ),
        Span(profile.summary, "muted"),
    ]


def _build_frequency_table(counts: list[ValueCount], row_count: int, positive: str | None = None) -> Table:
    max_count = max(count.row_count for count in counts)
    return Table(
        [],
        [
            [
                f"{count.label} (positive)" if count.label == positive else count.label,
                f"{count.row_count:,}",
                Span(formatting.format_percent(count.row_count / row_count), "muted"),
                Bar(count.row_count / max_count, "accent" if count.label == positive else 0),
            ]
            for count in counts
        ],
        align="<>>",
    )
