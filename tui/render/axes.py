"""Axis limits, tick positions and coordinate normalization."""

import math
from collections.abc import Iterable

from engine.schema import formatting
from tui.views.blocks import Axis, Plot

_MAX_MAGNITUDE = 1e150

Point = tuple[float, float]


def is_drawable(value: float | None) -> bool:
    """Return whether `value` is a finite number small enough to plot."""
    return value is not None and abs(value) < _MAX_MAGNITUDE  # False for NaN too.


def compute_limits(axis: Axis, values: Iterable[float]) -> tuple[float, float]:
    """Return the (low, high) limits of `axis` for `values`, with `low < high` always."""
    drawable_values = [value for value in values if is_drawable(value)]
    low = axis.low if axis.low is not None and is_drawable(axis.low) else min(drawable_values, default=0.0)
    high = axis.high if axis.high is not None and is_drawable(axis.high) else max(drawable_values, default=1.0)
    if high - low > 1e-9 * max(abs(low), abs(high), 1e-12):
        return low, high
    margin = abs(low) * 0.05 or 1.0
    return (low - margin if axis.low is None else low), low + margin


def compute_ticks(axis: Axis, low: float, high: float, max_ticks: int) -> list[tuple[float, str]]:
    """Return about `max_ticks` (value, label) pairs from `low` to `high`: those of `axis`, or else round numbers."""
    if axis.unit == "none":
        return []
    if axis.ticks:
        return _thin_ticks([tick for tick in axis.ticks if low <= tick[0] <= high], (high - low) / max(max_ticks, 1))
    magnitude = 10 ** math.floor(math.log10((high - low) / max(max_ticks, 2)))
    for step in (factor * magnitude for factor in (1, 2, 2.5, 5, 10, 20)):
        if axis.unit == "integer" and step % 1:
            continue
        multiples = range(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)
        if len(multiples) <= max(max_ticks, 3):
            values = [min(max(multiple * step, low), high) for multiple in multiples]
            return list(zip(values, _format_tick_labels(values, step, axis.unit == "percent"), strict=True))
    return [(low, formatting.format_number(low))]


def _thin_ticks(ticks: list[tuple[float, str]], min_distance: float) -> list[tuple[float, str]]:
    """Drop `ticks` that are closer than `min_distance`, always keeping the last. They may be unevenly spaced."""
    kept_ticks: list[tuple[float, str]] = []
    for tick in sorted(ticks, reverse=True):
        if not kept_ticks or kept_ticks[-1][0] - tick[0] >= min_distance:
            kept_ticks.append(tick)
    return kept_ticks[::-1]


class PlotTransform:
    """Maps data coordinates to fractions of a plot's width and height."""

    def __init__(self, plot: Plot) -> None:
        x_values = [x for series in plot.series for x in series.x] + [marker.x for marker in plot.markers]
        y_values = [y for series in plot.series for y in (*series.y, *series.low, *series.high)]
        y_values += [marker.y for marker in plot.markers]
        if any(series.style == "columns" for series in plot.series):
            y_values.append(0.0)
        self.x_limits = compute_limits(
            plot.x, x_values + [line.value for line in plot.reference_lines if line.axis == "x"]
        )
        self.y_limits = compute_limits(
            plot.y, y_values + [line.value for line in plot.reference_lines if line.axis == "y"]
        )

    def normalize_points(self, x_values: Iterable[float], y_values: Iterable[float]) -> list[Point]:
        """Return the drawable (x, y) pairs, scaled and clipped to the range 0 to 1."""
        pairs = zip(x_values, y_values, strict=True)
        return [
            (_normalize_value(x, self.x_limits), _normalize_value(y, self.y_limits))
            for x, y in pairs
            if is_drawable(x) and is_drawable(y)
        ]


def _normalize_value(value: float, limits: tuple[float, float]) -> float:
    return max(0.0, min(1.0, (value - limits[0]) / (limits[1] - limits[0])))


def compute_normalized_ticks(axis: Axis, limits: tuple[float, float], max_ticks: int) -> list[tuple[float, str]]:
    """Return the ticks of `axis` with positions from 0 to 1 and labels of at most 12 characters."""
    return [(_normalize_value(value, limits), label[:12]) for value, label in compute_ticks(axis, *limits, max_ticks)]


def format_compact_count(count: int) -> str:
    """Format `count` in at most three characters, or four from 100,000, with a k or M suffix."""
    if count < 1000:
        return str(count)
    return f"{count / 1e3:.0f}k" if count < 999_500 else f"{count / 1e6:.0f}M"


def _format_tick_labels(values: list[float], step: float, is_percent: bool) -> list[str]:
    if is_percent:
        return [f"{round(value * 100, 6):g}%" for value in values]
    if not 1e-6 <= step < 1e12:
        return [formatting.format_number(value) for value in values]
    for scale, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if step >= scale / 10 and max(map(abs, values), default=0) >= 10 * scale:
            return [f"{value / scale:g}{suffix}" if value else "0" for value in values]
    decimal_count = len(f"{step:.7f}".rstrip("0").partition(".")[2])
    return [f"{value + 0.0:,.{decimal_count}f}" for value in values]
