"""Parses the less common timestamps with `strptime` formats, which pandas infers."""

import re
import warnings
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy import pandas as pd

from engine.tables.array_types import Array
from engine.tables.parsing.strings import match_regex, sample_evenly

# A zone's abbreviation is ambiguous (CST is in America and in China), so such a time is read as written.
# The group is the text to keep.
ZONE_NAME_PATTERN = r" \([A-Za-z ]+\)$|(:\d\d(?: [AP]M)?) (?:UTC|[A-Z]{2,3}T)\b"

# The standard formats that pandas does not infer.
_STANDARD_FORMATS = (
    "%a %b %d %H:%M:%S %z %Y",  # Twitter and Ruby.
    "%a %b %d %Y %H:%M:%S%z",  # JavaScript.
    "%d/%b/%Y:%H:%M:%S %z",  # The Common Log Format.
    "%d%b%Y:%H:%M:%S",  # SAS.
    "%Y-%m-%d %H:%M:%S,%f",  # Python's logging and log4j.
    "%Y:%m:%d %H:%M:%S",  # Exif.
    "%Y-%m-%d-%H.%M.%S.%f",  # Db2.
    "%Y-%m-%d %H.%M.%S",
    "%Y%m%d_%H%M%S",
    "%m/%Y",
    "%m-%Y",
)
_SAMPLE_CELL_COUNT = 20
_MAX_TIMESTAMP_LENGTH = 80
_YEAR_PATTERN = r"(?:^|\D)(?:19|20)\d\d(?:\D|\d{4}[T _-])|\D(?:19|20)\d\d$"


def guess_date_formats(sample_cells: Iterable[str]) -> list[str]:
    """Return the formats with a year and a month that parse any of `sample_cells`, with the month before the day."""
    cells = [re.sub(ZONE_NAME_PATTERN, r"\1", cell) for cell in sample_cells]
    # pandas recognizes Oct but not OCT.
    capitalized_cells = [re.sub("[A-Z]{3,}", lambda match: match[0].capitalize(), cell) for cell in cells]
    with warnings.catch_warnings(action="ignore"):
        guesses = [pd.tseries.api.guess_datetime_format(cell) or "" for cell in capitalized_cells]
    guessed_formats = [
        re.sub(r"%d(.)%m(.%Y)", r"%m\1%d\2", guess) for guess in guesses if "%Y" in guess and "%d" in guess
    ]
    sample = pa.array(cells, pa.large_string())
    standard_formats = [
        date_format for date_format in _STANDARD_FORMATS if not np.isnan(_parse_days(sample, date_format)).all()
    ]
    return list(dict.fromkeys([*guessed_formats, *standard_formats]))


def swap_day_and_month(date_format: str) -> str:
    """Return `date_format` with the day first, if a numeric month and the day precede the year."""
    return re.sub(r"%m(.)%d(.%Y)", r"%d\1%m\2", date_format)


def parse_with_guessed_formats(cells: pa.Array) -> Array:
    """Return two rows of days since 1970 for `cells`, month-first and day-first, with NaN where they do not parse."""
    days = np.full((2, len(cells)), np.nan)
    short_mask = pc.binary_length(cells).to_numpy() < _MAX_TIMESTAMP_LENGTH
    unparsed_indices = np.flatnonzero(short_mask & match_regex(cells, _YEAR_PATTERN))
    if not len(unparsed_indices):
        return days
    cells = pc.replace_substring_regex(cells, ZONE_NAME_PATTERN, r"\1")
    for date_format in guess_date_formats(sample_evenly(cells.take(unparsed_indices), _SAMPLE_CELL_COUNT).to_pylist()):
        unparsed_cells = cells.take(unparsed_indices)
        days[:, unparsed_indices] = _parse_days(unparsed_cells, date_format)
        if (day_first_format := swap_day_and_month(date_format)) != date_format:
            days[1, unparsed_indices] = _parse_days(unparsed_cells, day_first_format)
        unparsed_indices = unparsed_indices[np.isnan(days[:, unparsed_indices]).all(axis=0)]
    return days


def _parse_days(cells: pa.Array, date_format: str) -> Array:
    if "%f" in date_format:  # Arrow is several times as fast as pandas, but has no directive for fractions of a second.
        timestamps = pa.array(
            pd.to_datetime(cells.to_pylist(), format=date_format, errors="coerce", utc=True).as_unit("us")
        )
    else:
        timestamps = pc.strptime(cells, date_format, "us", error_is_null=True)
    return np.asarray(timestamps.cast(pa.int64()).to_numpy(zero_copy_only=False) / 1e6 / 86_400)
