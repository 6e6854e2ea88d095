"""Renders plots as lines. This is the only module that imports plotext, whose one figure is shared by all threads.

plotext aborts the process on NaN and allocates gigabytes for a point far outside the limits, so it receives only
validated coordinates scaled to the range 0 to 1.
"""

import math
import re
import threading
from collections.abc import Sequence
from typing import Any

import plotext
from rich.segment import Segment
from rich.style import Style

from tui.render import axes
from tui.render.axes import Point
from tui.render.dendrograms import compute_dendrogram_layout
from tui.render.lines import Line, get_style, make_padding, make_segment, measure_line, measure_text
from tui.render.sanitize import sanitize_text
from tui.theme import appearance
from tui.views.blocks import Axis, ColorRole, Dendrogram, Marker, Plot, ReferenceLine, Series, get_series_glyph

MIN_PLOT_WIDTH, MIN_PLOT_HEIGHT = 16, 4
FIGURE_LOCK = threading.Lock()
_SGR_PATTERN = re.compile(r"\x1b\[([\d;]*)m")
_FIRST_COLOR_CODE = 16
# A larger unnamed scatter is drawn in Braille dots, eight per cell, so that its shape and density show.
_MAX_COARSE_POINTS, _MAX_FINE_POINTS = 100, 2000
_MAX_GLYPHS_PER_SERIES = 12

plotext.terminal.limit(False, False)


class _Figure:
    """The plotext figure with theme colors. Each style passes through plotext as a 256-color code."""

    def __init__(self, width: int, height: int, y_ticks: list[tuple[float, str]]) -> None:
        self.canvas_width = width - 1 - max((measure_text(label) for _, label in y_ticks), default=0)
        self._code_by_style: dict[Style, int] = {}
        self._figure = figure = plotext.figure
        figure.clear()
        figure.plot_size(width, height)
        figure.theme("colorless")
        figure.axes(False, axis="x", side="upper")
        figure.axes(False, axis="y", side="right")
        self.set_ticks("y", y_ticks)

    def set_ticks(self, axis: str, ticks: list[tuple[float, str]]) -> None:
        """Set the limits of `axis` to (0, 1) and its ticks to the (position, label) pairs `ticks`."""
        # plotext fails on a blank label.
        ticks = [(position, label) for position, label in ticks if sanitize_text(label).strip()]
        ruler = self._figure.ruler(axis)
        ruler.lim(0, 1)
        ruler.ticks([position for position, _ in ticks], [sanitize_text(label) for _, label in ticks])

    def build_signal(self, points: Sequence[Point], symbol: str, style: Style) -> Any:
        """Build a plotext signal that marks `points` with `symbol`."""
        x_values, y_values = map(list, zip(*points, strict=True))
        return self._figure.signal(x_values, y_values, marker=plotext.marker(symbol, self._encode_style(style)))

    def add_drawable(self, drawable: Any) -> None:
        """Add a plotext signal or text to the figure."""
        self._figure.draw(drawable)

    def draw_points(self, points: Sequence[Point], symbol: str, color_role: ColorRole) -> None:
        """Draw `symbol` at each of `points`."""
        if points:
            self.add_drawable(self.build_signal(points, symbol, get_style(color_role)))

    def draw_label(self, point: Point, text: str, color_role: ColorRole) -> None:
        """Draw `text` next to `point`, on the side where it fits."""
        if text := self.truncate_label(text):
            self.draw_text((self.find_label_positions(point[0], text)[0], point[1]), text, color_role)

    def truncate_label(self, text: str) -> str:
        """Sanitize `text` and truncate it to half the canvas width."""
        return sanitize_text(text)[: self.canvas_width // 2]

    def find_label_positions(self, x: float, text: str) -> list[float]:
        """Return the x positions at which `text` can start: to the right of `x`, then to the left."""
        cell_width = 1 / max(self.canvas_width - 1, 1)
        right, left = x + 2 * cell_width, x - (measure_text(text) + 1) * cell_width
        positions = []
        if right + measure_text(text) * cell_width <= 1:
            positions.append(right)
        if left >= 0:
            positions.append(left)
        return positions or [0]

    def draw_text(self, point: Point, text: str, color_role: ColorRole) -> None:
        """Draw `text` starting at `point`."""
        self.add_drawable(self._figure.text(*point, plotext.colorize(text, self._encode_style(get_style(color_role)))))

    def render_lines(self) -> list[Line]:
        """Render the figure, mapping its color codes back to styles."""
        style_by_code = {str(code): style for style, code in self._code_by_style.items()}
        lines = []
        for row in self._figure.build().string().splitlines():
            parts = _SGR_PATTERN.split(row)
            runs = zip(["0", *parts[1::2]], parts[::2], strict=True)
            lines.append(
                [
                    Segment(text, style_by_code.get(code.rpartition(";")[2], get_style("muted")))
                    for code, text in runs
                    if text
                ]
            )
        return lines

    def _encode_style(self, style: Style) -> Any:
        """Return a plotext pixel whose color code represents `style`."""
        return plotext.pixel(self._code_by_style.setdefault(style, _FIRST_COLOR_CODE + len(self._code_by_style) % 240))


def render_plot(plot: Plot, width: int, height: int) -> list[Line]:
    """Render `plot` and its caption in `width` by `height` cells, or a zoom hint if that is too small."""
    caption = _render_caption(plot, width)
    height -= len(caption)
    if width < MIN_PLOT_WIDTH or height < MIN_PLOT_HEIGHT:
        return [[make_segment("z zooms in", "muted")]]
    transform, canvas_height = axes.PlotTransform(plot), height - 1 - (plot.x.unit != "none")
    figure = _Figure(
        width, height, axes.compute_normalized_ticks(plot.y, transform.y_limits, min(6, (canvas_height + 2) // 2))
    )
    default_label_width = len(f"{transform.x_limits[1]:,.0f}") + 2 if plot.x.unit == "integer" else 8
    label_width = max((len(label) + 2 for _, label in plot.x.ticks), default=default_label_width)
    figure.set_ticks(
        "x", axes.compute_normalized_ticks(plot.x, transform.x_limits, min(12, figure.canvas_width // label_width + 1))
    )
    for series in plot.series:
        _draw_band(figure, transform, series)
    for line in plot.reference_lines:
        _draw_reference_line(figure, transform, line, canvas_height)
    has_multiple_series = sum(bool(series.name) for series in plot.series) > 1
    for series in plot.series:
        _draw_series(figure, transform.normalize_points(series.x, series.y), series, canvas_height, has_multiple_series)
    _draw_markers(figure, transform, plot.markers, canvas_height)
    return [*figure.render_lines(), *caption]


def _draw_band(figure: _Figure, transform: axes.PlotTransform, series: Series) -> None:
    """Fill the area between `series.low` and `series.high`, if the series has them."""
    if series.low:
        style = _get_band_style(series)
        fill = " " if style.bgcolor else "░"
        lower_points, upper_points = (
            transform.normalize_points(series.x, series.low),
            transform.normalize_points(series.x, series.high),
        )
        if len(lower_points) == len(upper_points) > 1:
            lower_signal, upper_signal = (
                figure.build_signal(edge, fill, style if style.bgcolor else style + get_style("muted"))
                .lines()
                .density("full")
                for edge in (lower_points, upper_points)
            )
            figure.add_drawable(upper_signal.fill(lower_signal))


def _get_band_style(series: Series) -> Style:
    return get_style(series.color, False, appearance.palette.blend(series.color, 0.18) if series.low else None)


def _draw_series(
    figure: _Figure, points: list[Point], series: Series, canvas_height: int, has_multiple_series: bool
) -> None:
    if not points:
        return
    if series.style == "points" and len(points) > _MAX_COARSE_POINTS and not (series.glyph or has_multiple_series):
        figure.draw_points(points[:: math.ceil(len(points) / _MAX_FINE_POINTS)], "braille", series.color)
    elif series.style == "points":
        cells = {(round(x * (figure.canvas_width - 1)), round(y * (canvas_height - 1))): (x, y) for x, y in points}
        glyph = series.glyph or (get_series_glyph(series.color) if has_multiple_series else "•")
        figure.draw_points(list(cells.values()), glyph, series.color)
    elif series.style == "columns":
        _draw_histogram(figure, points, series.color, canvas_height)
    elif series.style == "dotted":
        figure.draw_points(_resample_points(points, figure.canvas_width // 3), "braille", series.color)
    else:
        downsampled_points = [*points[: -1 : max(1, len(points) // (4 * figure.canvas_width))], points[-1]]
        style = _get_band_style(series)
        figure.add_drawable(figure.build_signal(downsampled_points, "braille", style).lines().density("full"))
        if len(points) <= _MAX_GLYPHS_PER_SERIES or has_multiple_series:
            glyph_points = points if len(points) <= _MAX_GLYPHS_PER_SERIES else [points[len(points) * 2 // 3]]
            figure.add_drawable(
                figure.build_signal(glyph_points, get_series_glyph(series.color) if has_multiple_series else "•", style)
            )


def _resample_points(points: list[Point], point_count: int) -> list[Point]:
    """Return about `point_count` points interpolated linearly between `points`."""
    steps_per_segment = max(1, point_count // max(len(points) - 1, 1))
    return [
        (x + (next_x - x) * step / steps_per_segment, y + (next_y - y) * step / steps_per_segment)
        for (x, y), (next_x, next_y) in zip(points, points[1:], strict=False)  # noqa: RUF007
        for step in range(steps_per_segment + 1)
    ][:: max(1, len(points) // max(point_count, 1))]


def _draw_histogram(figure: _Figure, points: list[Point], color_role: ColorRole, canvas_height: int) -> None:
    """Draw each character column at the height of the bin that contains it, in eighths of a line."""
    last_column = max(figure.canvas_width - 1, 1)
    half_bin_width = max((points[-1][0] - points[0][0]) / max(len(points) - 1, 1), 1 / last_column) / 2 + 1e-9
    points_by_symbol: dict[str, list[Point]] = {}
    for x in (column / last_column for column in range(last_column + 1)):
        bin_height = max((y for bin_center, y in points if abs(bin_center - x) <= half_bin_width), default=0)
        full_cell_count, eighths = divmod(max(round(bin_height * canvas_height * 8), bin_height > 0), 8)
        for row, symbol in enumerate("█" * full_cell_count + " ▁▂▃▄▅▆▇"[eighths].strip()):
            points_by_symbol.setdefault(symbol, []).append((x, row / max(canvas_height - 1, 1)))
    for symbol, cells in points_by_symbol.items():
        figure.draw_points(cells, symbol, color_role)


def _draw_reference_line(
    figure: _Figure, transform: axes.PlotTransform, line: ReferenceLine, canvas_height: int
) -> None:
    for x, y in transform.normalize_points([line.value], [line.value]):
        if line.axis == "x":
            figure.draw_points([(x, row / max(canvas_height - 1, 1)) for row in range(canvas_height)], "┊", line.color)
            figure.draw_label((x, 1), line.label, line.color)
        else:
            figure.draw_points(
                [(column / max(figure.canvas_width - 1, 1), y) for column in range(figure.canvas_width)],
                "╌",
                line.color,
            )
            figure.draw_label((0, y), line.label, line.color)


def _draw_markers(
    figure: _Figure, transform: axes.PlotTransform, markers: Sequence[Marker], canvas_height: int
) -> None:
    """Draw `markers` and their labels, giving later markers priority and omitting labels that would overlap."""
    marker_points = [
        (marker, point) for marker in markers for point in transform.normalize_points([marker.x], [marker.y])
    ]
    row_height = 1 / max(canvas_height - 1, 1)

    def compute_label_cells(x: float, y: float, label_length: int) -> set[tuple[int, int]]:
        return {
            (round(x * (figure.canvas_width - 1)) + offset, round(y / row_height))
            for offset in range(-1, label_length + 1)
        }

    occupied_cells = {(round(x * (figure.canvas_width - 1)), round(y / row_height)) for _, (x, y) in marker_points}
    for marker, (x, y) in reversed(marker_points):
        text, y_offset = figure.truncate_label(marker.label), -row_height if y > 0.6 else row_height
        # Next to a curve, a label on the marker's own line would cover it.
        y_positions = (y, y + y_offset, y - y_offset) if marker.is_standalone else (y + y_offset, y - y_offset, y)
        positions = [
            (label_x, label_y)
            for label_y in y_positions
            if 0 <= label_y <= 1
            for label_x in figure.find_label_positions(x, text)
        ]
        if text and (
            position := next(
                (position for position in positions if not compute_label_cells(*position, len(text)) & occupied_cells),
                None,
            )
        ):
            occupied_cells |= compute_label_cells(*position, len(text))
            figure.draw_text(position, text, marker.color)
    for marker, point in marker_points:
        figure.draw_points([point], marker.glyph, marker.color)


def _render_caption(plot: Plot, width: int) -> list[Line]:
    """Render the axis labels and the legend on as few lines as possible, at most three."""
    axis_labels = [
        [make_segment(f"{arrow} {axis.label}", "muted")] for arrow, axis in (("↑", plot.y), ("→", plot.x)) if axis.label
    ]
    legend: list[Line] = []
    for series in (series for series in plot.series if series.name):
        symbol = {"dotted": "⋯", "columns": "█"}.get(series.style, series.glyph or get_series_glyph(series.color))
        legend.append([make_segment(f"{symbol} ", series.color), make_segment(series.name[:30])])
    combined_lines, separate_lines = (
        _wrap_items(axis_labels + legend, width),
        _wrap_items(axis_labels, width) + _wrap_items(legend, width),
    )
    return min(separate_lines, combined_lines, key=len)[:3]


def _wrap_items(items: list[Line], width: int) -> list[Line]:
    """Join `items` into lines of at most `width` cells, without splitting an item."""
    lines: list[Line] = []
    for item in items:
        if lines and measure_line(lines[-1]) + 2 + measure_line(item) <= width:
            lines[-1] = [*lines[-1], make_padding(2), *item]
        else:
            lines.append(item)
    return lines


def render_dendrogram(dendrogram: Dendrogram, width: int, height: int) -> list[Line]:
    """Render `dendrogram` in `width` by `height` cells, or a zoom hint if that is too small."""
    if width < MIN_PLOT_WIDTH or height < MIN_PLOT_HEIGHT + 1:
        return [[make_segment("z zooms in", "muted")]]
    canvas_height, axis = height - 3, Axis(low=0)
    limits = axes.compute_limits(axis, [dendrogram.nodes[dendrogram.root].height])
    figure = _Figure(width, height - 1, axes.compute_normalized_ticks(axis, limits, min(6, (canvas_height + 2) // 2)))
    cells, leaves = compute_dendrogram_layout(dendrogram, figure.canvas_width, canvas_height)
    last_column, last_row = max(figure.canvas_width - 1, 1), max(canvas_height - 1, 1)
    figure.set_ticks("x", [(column / last_column, label) for column, label in leaves])
    points_by_cell: dict[tuple[str, ColorRole], list[Point]] = {}
    for (column, row), cell in cells.items():
        points_by_cell.setdefault(cell, []).append((column / last_column, row / last_row))
    for (symbol, color_role), points in points_by_cell.items():
        figure.draw_points(points, symbol, color_role)
    return [*figure.render_lines(), [make_segment(dendrogram.label, "muted")]]
