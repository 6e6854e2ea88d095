"""The building blocks of a view. Screens, plain text and reports render only these types."""

from collections.abc import Sequence
from typing import Literal

from engine.schema.base import FrozenStruct
from engine.schema.findings import PREVIEW_CODE, Finding

# A semantic color name, or the index of a series or cluster.
ColorRole = Literal["plain", "muted", "accent", "good", "warning", "bad"] | int


class Span(FrozenStruct, frozen=True):
    """Text with a color and a weight."""

    text: str
    color: ColorRole = "plain"
    bold: bool = False


class Bar(FrozenStruct, frozen=True):
    """A bar that fills `fraction` of a cell from the fraction `start`. The cell expands to the table's spare width."""

    fraction: float
    color: ColorRole = 0
    start: float = 0.0


class ErrorBar(FrozenStruct, frozen=True):
    """A value and its interval, as fractions of an expanding cell. `reference` draws a vertical reference line."""

    low: float
    value: float
    high: float
    color: ColorRole = 0
    reference: float | None = None


class Sparkline(FrozenStruct, frozen=True):
    """A one-line histogram with one character per count."""

    counts: Sequence[float]
    color: ColorRole = 0


Cell = str | Span | Bar | ErrorBar | Sparkline


class Paragraph(FrozenStruct, frozen=True):
    """Wrapped text."""

    text: str
    color: ColorRole = "plain"
    bold: bool = False


class Table(FrozenStruct, frozen=True):
    """A table. `align` has a `<` or `>` per column and defaults to `<`.

    If the table is too wide, `optional_columns` are dropped in order before any text column becomes narrower than
    `preferred_text_width`. Left-aligned text is then truncated, or wrapped in `wrap_column`. A table with a `cursor`
    scrolls to keep it visible; `cursor_column` restricts the highlight to one cell.
    """

    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    align: str = ""
    optional_columns: Sequence[int] = ()
    wrap_column: int | None = None
    cursor: int | None = None
    cursor_column: int | None = None
    preferred_text_width: int = 22
    priority_column: int | None = None  # Up to half of the table's width, this column is not truncated.


class Axis(FrozenStruct, frozen=True):
    """A plot axis. Unspecified limits and ticks are derived from the data."""

    label: str = ""
    low: float | None = None
    high: float | None = None
    ticks: Sequence[tuple[float, str]] = ()
    unit: Literal["number", "integer", "percent", "none"] = "number"


class Series(FrozenStruct, frozen=True):
    """A data series, in the legend if named. `low` and `high` bound a shaded band; style `columns` is a histogram."""

    name: str
    x: Sequence[float]
    y: Sequence[float]
    color: ColorRole = 0
    style: Literal["line", "dotted", "points", "columns"] = "line"
    low: Sequence[float] = ()
    high: Sequence[float] = ()
    glyph: str = ""  # Replaces the glyph of `color` in style `points`.


class Marker(FrozenStruct, frozen=True):
    """A labeled point on a plot."""

    x: float
    y: float
    label: str = ""
    color: ColorRole = "accent"
    glyph: str = "●"
    is_standalone: bool = False  # True if the marker does not lie on a curve.


class ReferenceLine(FrozenStruct, frozen=True):
    """A line across the whole plot at `value` on `axis`."""

    axis: Literal["x", "y"]
    value: float
    label: str = ""
    color: ColorRole = "accent"


class Plot(FrozenStruct, frozen=True):
    """A two-dimensional plot of series, markers and reference lines."""

    series: Sequence[Series]
    x: Axis
    y: Axis
    markers: Sequence[Marker] = ()
    reference_lines: Sequence[ReferenceLine] = ()


class HeatMap(FrozenStruct, frozen=True):
    """A grid of (text, intensity from 0 to 1) cells. It scrolls to keep the (row, column) `cursor` visible."""

    corner: str
    rows: Sequence[str]
    columns: Sequence[str]
    cells: Sequence[Sequence[tuple[Span, float]]]
    cursor: tuple[int, int] | None = None


class DendrogramNode(FrozenStruct, frozen=True):
    """A dendrogram node. `children` are indices into `Dendrogram.nodes`."""

    height: float
    row_count: int
    color: ColorRole
    children: tuple[int, int] | None = None


class Dendrogram(FrozenStruct, frozen=True):
    """A dendrogram, expanded from `root` as far as the width allows, with a line at `cut_height`."""

    nodes: Sequence[DendrogramNode]
    root: int
    cut_height: float
    label: str = ""


Block = Paragraph | Table | Plot | HeatMap | Dendrogram


class Panel(FrozenStruct, frozen=True):
    """A titled sequence of blocks."""

    title: str
    blocks: Sequence[Block]


class View(FrozenStruct, frozen=True):
    """Panels keyed by the names used in screen layouts. `findings` depend on the view state, such as a threshold."""

    panels: dict[str, Panel]
    findings: Sequence[Finding] = ()
    superseded_findings: Sequence[Finding] = ()  # The response's findings that describe another view state.

    def merge_findings(self, response_findings: Sequence[Finding]) -> list[Finding]:
        """Return any preview warning, `findings`, and the other `response_findings` that are not superseded."""
        remaining_findings = [finding for finding in response_findings if finding not in self.superseded_findings]
        preview_findings = [finding for finding in remaining_findings if finding.code == PREVIEW_CODE]
        return [*preview_findings, *self.findings, *remaining_findings[len(preview_findings) :]]


def build_key_value_table(*pairs: tuple[str, Cell]) -> Table:
    """Return a table with one (name, value) pair per row."""
    return Table([], [[Span(name, "muted"), value] for name, value in pairs], wrap_column=1)


def get_series_glyph(color: ColorRole) -> str:
    """Return the marker shape for `color`, so that series are distinguishable without color."""
    return "●▲■◆▼○△□◇▽"[color % 10] if isinstance(color, int) else "·"


def clamp_index(index: int, count: int) -> int:
    """Clamp `index` to `range(count)`, or to 0 if `count` is 0."""
    return max(0, min(index, count - 1))
