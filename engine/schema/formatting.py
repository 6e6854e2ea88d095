"""Number and list formatting for findings and views."""

import math
from collections.abc import Sequence

from engine.schema.metrics import METRICS, Estimate, MetricName

_MAX_FIXED_POINT_SCORE = 1000  # An R² can be far below this, where decimals say nothing.


def format_number(value: float, digits: int = 3) -> str:
    """Format `value` to about `digits` significant digits, with an exponent only outside [1e-5, 1e15)."""
    if not math.isfinite(value):
        return "n/a"
    if value == 0:
        return "0"
    if not 1e-5 <= abs(value) < 1e15:
        return f"{value:.{digits}g}"
    decimals = max(0, digits - 1 - math.floor(math.log10(abs(value))))
    text = f"{value:,.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals else text


def format_percent(fraction: float | None) -> str:
    """Format `fraction` as a percentage, without rounding an inexact value to 0% or 100%."""
    if fraction is None or not math.isfinite(fraction):
        return "n/a"
    if 0 < fraction < 0.001:
        return "<0.1%"
    if 0.999 < fraction < 1:
        return ">99.9%"
    return f"{fraction:.1%}" if 0 < fraction < 0.095 or 0.99 < fraction < 1 else f"{fraction:.0%}"


def format_threshold(value: float) -> str:
    """Format `value` to three significant digits, or more in (0.99, 1) so that thresholds stay distinct."""
    return format_number(value, 3 if not 0.99 < value < 1 else 1 - math.floor(math.log10(1 - value)))


def format_quantity(value: float, magnitude: float | None = None) -> str:
    """Format `value` to the precision of three significant digits of `magnitude`, which defaults to `value`.

    Trailing zeros are kept, so that values with one `magnitude` align.
    """
    if not math.isfinite(value):
        return "n/a"
    if not (magnitude := abs(value if magnitude is None else magnitude)):
        return format_number(value)
    if not 1e-4 <= magnitude < 1e9:
        return f"{value:z.2e}"
    return f"{value:z,.{max(0, 2 - math.floor(math.log10(magnitude)))}f}"


def format_metric_value(value: float, metric: MetricName | None, magnitude: float | None = None) -> str:
    """Format `value` by `format_quantity` if `metric` is in the target's units, and else to three decimals."""
    if metric and METRICS[metric].unit == "target":
        return format_quantity(value, magnitude)
    return f"{value:z.3f}" if abs(value) < _MAX_FIXED_POINT_SCORE else format_quantity(value)


def format_score(estimate: Estimate | None, metric: MetricName | None = None) -> str:
    """Format the point estimate, or "n/a" for None. Pass `metric` wherever it can be a regression metric."""
    return "n/a" if estimate is None else format_metric_value(estimate.value, metric, _get_magnitude(estimate))


def format_interval(estimate: Estimate | None, metric: MetricName | None = None) -> str:
    """Format the confidence interval of `estimate`, or an empty string for None."""
    if estimate is None:
        return ""
    low, high = (
        format_metric_value(limit, metric, _get_magnitude(estimate)) for limit in (estimate.low, estimate.high)
    )
    return f"{low}{' to ' if '-' in low else '–'}{high}"


def format_score_with_interval(estimate: Estimate | None, metric: MetricName | None = None) -> str:
    """Format `estimate` as "value (low–high)", or "n/a" for None."""
    return "n/a" if estimate is None else f"{format_score(estimate, metric)} ({format_interval(estimate, metric)})"


def _get_magnitude(estimate: Estimate) -> float:
    """Return the size of `estimate`. A difference near 0 takes it from its interval."""
    return estimate.value if estimate.low > 0 else max(abs(estimate.value), (estimate.high - estimate.low) / 2)


def format_count(count: int, singular: str, plural: str = "") -> str:
    """Format `count` followed by its noun. `plural` defaults to `singular` plus "s"."""
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"


def is_coded_label(label: str) -> bool:
    """Return whether `label` is a number or a boolean literal, which means nothing without the target's name."""
    is_number = label.lstrip("+-").replace(".", "", 1).isdigit()
    return is_number or label.casefold() in ("true", "false", "t", "f", "y", "n")


def format_class_label(label: str, target: str | None) -> str:
    """Format class `label` of column `target` for a sentence, a title or a legend: "spam", but "survived = 1"."""
    return f"{target or 'class'} = {label}" if is_coded_label(label) else label


def format_class_rows(label: str, target: str | None, noun: str = "rows") -> str:
    """Qualify `noun` with class `label` of column `target`: "spam rows", but "rows with survived = 1"."""
    return f"{noun} with {format_class_label(label, target)}" if is_coded_label(label) else f"{label} {noun}"


def truncate_text(text: str, max_length: int) -> str:
    """Truncate `text` to `max_length` characters, including the ellipsis."""
    return text if len(text) <= max_length else f"{text[: max_length - 1].rstrip()}…"


def format_list(items: Sequence[str], max_items: int = 4) -> str:
    """Join `items` as "a, b and c". If there are more than `max_items`, the last element is "N more"."""
    visible_items = (
        [*items[: max_items - 1], f"{len(items) - max_items + 1:,} more"] if len(items) > max_items else list(items)
    )
    if len(visible_items) <= 1:
        return "".join(visible_items)
    return f"{', '.join(visible_items[:-1])} and {visible_items[-1]}"


def format_duration(seconds: float) -> str:
    """Format `seconds` in milliseconds, seconds or minutes."""
    if seconds < 0.1:
        return f"{format_number(seconds * 1000, 2)} ms"
    return f"{seconds:.1f} s" if seconds < 100 else f"{seconds / 60:.0f} min"


def format_bytes(size: float) -> str:
    """Format `size` in bytes with a decimal unit, from B to GB."""
    for unit in ("B", "kB", "MB"):
        if size < 1000:
            return f"{format_number(size, 2)} {unit}"
        size /= 1000
    return f"{format_number(size, 2)} GB"


def format_line_label(line_number: int) -> str:
    """Return the prefix of a row's display name. Views remove it to show the row's ID alone."""
    return f"line {line_number}"
