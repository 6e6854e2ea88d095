"""Converts plots and dendrograms to shapes in a fixed viewport for the SVG template."""

import math
from dataclasses import dataclass, field, replace

from tui.render import axes
from tui.render.dendrograms import select_expanded_merges
from tui.views.blocks import Axis, ColorRole, Dendrogram, Plot, Series

LEFT, TOP, RIGHT, BOTTOM = 56, 12, 466, 236
_MAX_LEAVES = 18
_MIN_MARKER_DISTANCE = 16

Point = tuple[float, float]


@dataclass(frozen=True)
class Shape:
    """An SVG path. `css_class` is line, dotted, band, column, dots or marker."""

    css_class: str
    color: ColorRole
    points: list[Point]
    label: str = ""


@dataclass
class Chart:
    """The axis labels, ticks, shapes and legend of one SVG chart, in viewport coordinates."""

    x_label: str
    y_label: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    shapes: list[Shape] = field(default_factory=list)
    legend: list[tuple[str, ColorRole]] = field(default_factory=list)


def build_plot_chart(plot: Plot) -> Chart:
    """Convert `plot` to a chart."""
    transform = axes.PlotTransform(plot)
    chart = Chart(
        plot.x.label,
        plot.y.label,
        [
            (_to_viewport((x, 0))[0], label)
            for x, label in axes.compute_normalized_ticks(
                plot.x, transform.x_limits, 10 if plot.x.unit == "integer" else 6
            )
        ],
        _compute_y_ticks(plot.y, transform.y_limits),
        legend=[(series.name, series.color) for series in plot.series if series.name],
    )
    for series in plot.series:
        if series.low:
            band_outline = (
                transform.normalize_points(series.x, series.low)
                + transform.normalize_points(series.x, series.high)[::-1]
            )
            chart.shapes.append(Shape("band", series.color, [*map(_to_viewport, band_outline)]))
    for series in plot.series:
        chart.shapes += _build_series_shapes(series, transform.normalize_points(series.x, series.y))
    for line in plot.reference_lines:
        for x, y in transform.normalize_points([line.value], [line.value]):
            endpoints = [(x, 1.0), (x, 0.0)] if line.axis == "x" else [(0.0, y), (1.0, y)]
            chart.shapes.append(Shape("dotted", line.color, [*map(_to_viewport, endpoints)], line.label))
    for marker in plot.markers:
        for point in map(_to_viewport, transform.normalize_points([marker.x], [marker.y])):
            default_label = marker.glyph if marker.glyph.isalpha() else ""
            _add_marker(chart, Shape("marker", marker.color, [point], marker.label or default_label))
    return chart


def _add_marker(chart: Chart, marker: Shape) -> None:
    """Add `marker` to `chart`, merging its label into that of a marker within `_MIN_MARKER_DISTANCE`."""
    for index, shape in enumerate(chart.shapes):
        if (
            shape.css_class == "marker"
            and shape.label
            and math.dist(shape.points[0], marker.points[0]) < _MIN_MARKER_DISTANCE
        ):
            chart.shapes[index] = replace(shape, label=f"{shape.label} {marker.label}")
            marker = replace(marker, label="")
            break
    chart.shapes.append(marker)


def build_dendrogram_chart(dendrogram: Dendrogram) -> Chart:
    """Convert `dendrogram` to a chart with at most `_MAX_LEAVES` leaves."""
    expanded_indices, axis = select_expanded_merges(dendrogram, _MAX_LEAVES), Axis(low=0)
    limits = axes.compute_limits(axis, [dendrogram.nodes[dendrogram.root].height])
    chart = Chart("rows in each branch", "merge height", [], _compute_y_ticks(axis, limits))

    def draw_branch(index: int) -> Point:
        branch = dendrogram.nodes[index]
        if branch.children is None or index not in expanded_indices:
            leaf_point = _to_viewport(((len(chart.x_ticks) + 0.5) / (len(expanded_indices) + 1), 0))
            chart.x_ticks.append((leaf_point[0], axes.format_compact_count(branch.row_count)))
            return leaf_point
        merge_y, child_points = (
            _to_viewport((0, branch.height / limits[1]))[1],
            [draw_branch(child) for child in branch.children],
        )
        for child, (x, y) in zip(branch.children, child_points, strict=True):
            chart.shapes.append(Shape("line", dendrogram.nodes[child].color, [(x, y), (x, merge_y)]))
        chart.shapes.append(Shape("line", branch.color, [(x, merge_y) for x, _ in child_points]))
        return (child_points[0][0] + child_points[1][0]) / 2, merge_y

    draw_branch(dendrogram.root)
    cut_fraction = min(dendrogram.cut_height / limits[1], 1)
    chart.shapes.append(Shape("dotted", "accent", [_to_viewport((0, cut_fraction)), _to_viewport((1, cut_fraction))]))
    return chart


def _build_series_shapes(series: Series, points: list[Point]) -> list[Shape]:
    if series.style == "columns" and points:
        half_bin_width = max((points[-1][0] - points[0][0]) / max(len(points) - 1, 1), 0.004) / 2
        top_corners = [
            (min(max(x + x_offset, 0), 1), y) for x, y in points for x_offset in (-half_bin_width, half_bin_width)
        ]
        return [
            Shape(
                "column",
                series.color,
                [*map(_to_viewport, [(top_corners[0][0], 0), *top_corners, (top_corners[-1][0], 0)])],
            )
        ]
    viewport_points = [*map(_to_viewport, points)]
    if series.glyph.isalpha():
        return [Shape("marker", series.color, [point], series.glyph) for point in viewport_points]
    if series.style == "points":
        return [Shape("dots", series.color, viewport_points)]
    point_shapes = (
        [Shape("dots", series.color, viewport_points)] if series.style == "line" and len(points) <= 12 else []
    )
    return [Shape(series.style, series.color, viewport_points), *point_shapes]


def _compute_y_ticks(axis: Axis, limits: tuple[float, float]) -> list[tuple[float, str]]:
    return [(_to_viewport((0, y))[1], label) for y, label in axes.compute_normalized_ticks(axis, limits, 6)]


def _to_viewport(point: Point) -> Point:
    """Convert a `point` in the unit square to SVG viewport coordinates."""
    return round(LEFT + point[0] * (RIGHT - LEFT), 1), round(BOTTOM - point[1] * (BOTTOM - TOP), 1)
