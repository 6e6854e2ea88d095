"""Parses times of day and durations to seconds."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy import pandas as pd

from engine.tables.array_types import Array
from engine.tables.column import DurationFormat
from engine.tables.parsing.strings import encode_dictionary, match_regex, normalize_unicode, sample_evenly

_SAMPLE_CELL_COUNT = 10_000
_CLOCK_PATTERN = (
    r"^(?P<sign>-?)(?P<first>\d{1,6})(?::(?P<second>[0-5]\d))?(?::(?P<third>[0-5]\d))?(?P<fraction>\.\d+)?"
    r" ?(?i:(?P<meridiem>[ap])\.?m\.?)?$"
)
_VALID_CLOCK_PATTERN = r"^-?\d{1,6}(:[0-5]\d){1,2}(\.\d+)?$|^(0?\d|1[0-2])((:[0-5]\d){1,2}(\.\d+)?)? ?(?i:[ap]\.?m\.?)$"
# `pd.to_timedelta` parses these forms. It also accepts others, wrongly: P1M as one minute, and 1,5 h as 15 hours.
_TIMEDELTA_PATTERN = (
    r"^-?\d{1,5} days?(,? \+?\d\d?:\d\d:\d\d(\.\d+)?)?$|^-?P(\d+[WD]|(\d+D)?T(\d+[HM]|\d+(\.\d+)?S)+)$|"
    r"^-?(\d{1,9}(\.\d+)? ?(days?|d|hours?|hrs?|h|minutes?|mins?|m|seconds?|secs?|s|ms) ?)+$"
)
_ZONED_CLOCK_PATTERN = r"^(\d\d:[0-5]\d:[0-5]\d(?:\.\d+)?)(?:Z|[-+]\d\d(?::?\d\d)?)$"
# The suffixes to remove, after the groups to keep: a time's UTC offset, and plurals that `pd.to_timedelta` rejects.
_IGNORED_SUFFIX_PATTERN = f"{_ZONED_CLOCK_PATTERN}|(hr|min|sec)s"
DURATION_PATTERN = f"{_VALID_CLOCK_PATTERN}|{_ZONED_CLOCK_PATTERN}|{_TIMEDELTA_PATTERN}"


def infer_duration_format(cells: pa.Array) -> DurationFormat:
    """Return how to read two-part `cells`: as minutes and seconds beside 1:23.4, or where 59:30 is beside 1:02:03."""
    sample = sample_evenly(cells, _SAMPLE_CELL_COUNT)
    is_minutes_first = match_regex(sample, r"^-?\d+:\d\d\.\d").any() or (
        match_regex(sample, r"^(2[4-9]|[3-5]\d):\d\d$").any() and match_regex(sample, r":\d\d:").any()
    )
    return "m:ss" if is_minutes_first else "h:mm"


def parse_durations(cells: pa.Array, duration_format: DurationFormat) -> Array:
    """Parse normalized `cells` as seconds (since midnight, for a time of day), with NaN for other cells except 0."""
    codes, unique_cells = encode_dictionary(cells)
    unique_cells = pc.replace_substring_regex(normalize_unicode(unique_cells), _IGNORED_SUFFIX_PATTERN, r"\1\2")
    seconds = np.full(len(unique_cells), np.nan)
    clock_mask = match_regex(unique_cells, f"{_VALID_CLOCK_PATTERN}|^0$")
    seconds[clock_mask] = _parse_clock_cells(unique_cells.filter(clock_mask), duration_format)
    if (timedelta_mask := match_regex(unique_cells, _TIMEDELTA_PATTERN)).any():
        timedeltas = pd.to_timedelta(unique_cells.filter(timedelta_mask).to_pylist(), errors="coerce")
        seconds[timedelta_mask] = timedeltas.total_seconds()
    return np.asarray(np.append(seconds, np.nan)[codes])


def _parse_clock_cells(cells: pa.Array, duration_format: DurationFormat) -> Array:
    groups = pc.extract_regex(cells, _CLOCK_PATTERN)
    first, second, third, fraction = (
        pc.utf8_lpad(groups.field(name), 1, "0").cast(pa.float64()).to_numpy()
        for name in ("first", "second", "third", "fraction")
    )
    meridiem_mask = match_regex(groups.field("meridiem"), ".")
    hours = np.where(meridiem_mask, first % 12 + 12 * match_regex(groups.field("meridiem"), "[pP]"), first)
    seconds = (hours * 60 + second) * 60 + third
    if duration_format == "m:ss":
        seconds = np.where(meridiem_mask | match_regex(groups.field("third"), "."), seconds, first * 60 + second)
    signs = np.where(match_regex(groups.field("sign"), "-"), -1, 1)
    return np.asarray(signs * (seconds + fraction))
