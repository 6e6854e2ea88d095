"""Parses common date formats to days since 1970. The time of day is the fraction, converted to UTC."""

import re
from contextlib import suppress
from datetime import date
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from engine.tables.array_types import Array
from engine.tables.column import DEFAULT_MAX_SHORT_YEAR
from engine.tables.parsing.date_formats import parse_with_guessed_formats
from engine.tables.parsing.strings import (
    MONTH_ABBREVIATIONS,
    AmbiguousParse,
    encode_dictionary,
    match_regex,
    normalize_unicode,
    sample_evenly,
)

# Dates that are stored as counts: (minimum, maximum, count per day, count on 1 January 1970).
DATE_SERIAL_RANGES = (
    (1e4, 8e4, 1, 25_569),  # Spreadsheet days, 1927 to 2118.
    (5e8, 4e9, 86_400, 0),  # Unix seconds, 1985 to 2096.
    (5e11, 4e12, 86_400_000, 0),  # Unix milliseconds.
)

_MIN_CENTURY_GAP_YEARS = 6
_MAX_FUTURE_SHORT_YEAR = 2069
_BIRTH_COLUMN_NAME_PATTERN = re.compile(r"(?i)birth|born|(^|[\W_])dob($|[\W_])")
_FUTURE_COLUMN_NAME_PATTERN = re.compile(r"(?i)maturity|expir|(^|[\W_])(due|until)($|[\W_])")
_ISO_DATE_PATTERN = re.compile(r"\d{4}-\d\d-\d\d")
_DATE_COLUMN_NAME_PATTERN = re.compile(
    r"(?i:(^|[\W_])(date|datum|dob|timestamp)($|[\W_])|[a-z]ed[\W_](at|on)$|^(joined|created|updated|born)$)|"
    r"[a-z]Date$|^[dD]ate[A-Z]"
)

_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_MONTH_NAME = (
    r"(?P<name>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?|"
    r"oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_TIME = (
    r"(?:(?:t|,? +|,? at )(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))?"
    r" ?(?P<meridiem>[ap]m)? ?(?:z|utc|gmt)?(?:(?P<offset_sign>[-+])(?P<offset_hour>\d\d):?(?P<offset_minute>\d\d)?)?)?"
)
# `first_number` and `second_number` are the day and the month, in either order.
_DATE_PATTERNS = [
    rf"^{_WEEKDAY}{pattern}{_TIME}$"
    for pattern in (
        r"(?P<year>\d{4})[-/.年](?P<month>\d\d?)[-/.月](?P<day>\d\d?)日?",
        rf"(?P<first_number>\d\d?)[-/](?P<second_number>\d\d?)[-/]{_YEAR}",
        r"(?P<first_number>\d\d?)\. ?(?P<second_number>\d\d?)\. ?(?P<year>\d{4})",
        r"(?P<first_number>\d\d)\.(?P<second_number>\d\d)\.(?P<year>\d\d)",
        rf"{_DAY}\.?[-/ ]?{_MONTH_NAME},?[-/ ]?{_YEAR}",
        rf"{_MONTH_NAME}[-/ ]{_DAY}(?:, ?|[-/ ]){_YEAR}",
        rf"{_MONTH_NAME},?[- ](?P<year>\d{{4}})",
        rf"{_MONTH_NAME}(?:[-/]| ')(?P<year>\d\d)",
        r"(?P<year>(?:19|20)\d\d)[-/](?P<month>\d\d)",
    )
]
_ANY_DATE_PATTERN = "|".join(re.sub(r"\?P<\w+>", "?:", pattern) for pattern in _DATE_PATTERNS)
_DATE_PREFILTER_PATTERN = re.compile(
    r"\d[-/.年] ?\d\d?[-/.月] ?\d|^\d{4}[-/]\d\d$|^\d\d?[-/.]\d{4}$|^\d{8}[T _-]\d|^\d{4}[:_]\d\d[:_]|(?i:"
    + "|".join(MONTH_ABBREVIATIONS)
    + r")\w*\W{0,2}\d"
)


def is_date_candidate(cell: str) -> bool:
    """Return whether `cell` passes a fast prefilter for dates."""
    return len(cell) < 60 and _DATE_PREFILTER_PATTERN.search(cell) is not None


def are_month_days(cells: pa.Array) -> bool:
    """Return whether the numbers in `cells` such as Jan-23 are days, since they span a month, rather than years."""
    groups = pc.extract_regex(sample_evenly(cells, 1000), r"^[A-Za-z]+[-/](?P<number>\d\d?)$").drop_null()
    numbers = groups.field("number").cast(pa.int64()).to_numpy()
    return bool(len(numbers) and 1 <= numbers.min() <= 9 and 28 <= numbers.max() <= 31)


def parse_dates(cells: pa.Array, name: str = "", max_short_year: int | None = None) -> tuple[AmbiguousParse, int]:
    """Parse normalized `cells` as month-first (primary) and day-first (alternative) dates.

    Also return `max_short_year`, the latest year that two digits denote. If None, it is inferred for column `name`.
    """
    if all(cell is None or _ISO_DATE_PATTERN.match(cell) for cell in cells[:12].to_pylist()):
        with suppress(pa.ArrowInvalid):
            days = cells.cast(pa.timestamp("s")).cast(pa.int64()).to_numpy(zero_copy_only=False) / 86_400
            return AmbiguousParse(days, days), max_short_year or DEFAULT_MAX_SHORT_YEAR
    codes, unique_cells = encode_dictionary(cells)
    unique_cells = normalize_unicode(unique_cells)
    lowercase_cells = pc.ascii_lower(unique_cells)
    month_first, day_first = np.full((2, len(unique_cells)), np.nan)
    common_mask = match_regex(lowercase_cells, _ANY_DATE_PATTERN)
    month_first[~common_mask], day_first[~common_mask] = parse_with_guessed_formats(unique_cells.filter(~common_mask))
    unparsed_indices, matches = np.flatnonzero(common_mask), []
    for pattern in _DATE_PATTERNS:
        if not len(unparsed_indices):
            break
        match_mask = match_regex(lowercase_cells.take(unparsed_indices), pattern)
        if match_mask.any():
            matched_indices, unparsed_indices = unparsed_indices[match_mask], unparsed_indices[~match_mask]
            matches.append((matched_indices, pc.extract_regex(lowercase_cells.take(matched_indices), pattern)))
    years = {year for _, groups in matches for year in groups.field("year").unique().to_pylist()}
    max_short_year = max_short_year or _infer_max_short_year(name, {int(year) for year in years if len(year) == 2})
    for matched_indices, groups in matches:
        month_first[matched_indices], day_first[matched_indices] = _convert_date_groups(groups, max_short_year)
    return AmbiguousParse(month_first, day_first).expand_codes(codes), max_short_year


def _infer_max_short_year(name: str, short_years: set[int]) -> int:
    """Return the latest year that the two-digit `short_years` of column `name` denote.

    Births, and years that reach the middle of a century, are not in the future. Their century changes in the last wide
    gap before today, so that 25 is 1925 in a column that continues with 26, 27 and so on to 94.
    """
    if short_years and _FUTURE_COLUMN_NAME_PATTERN.search(name):
        return _MAX_FUTURE_SHORT_YEAR
    if not short_years or not (_BIRTH_COLUMN_NAME_PATTERN.search(name) or short_years.intersection(range(41, 70))):
        return DEFAULT_MAX_SHORT_YEAR
    current_year = date.today().year
    years = sorted(century + year for year in short_years for century in (1900, 2000, 2100))
    gaps = [(start, end) for start, end in pairwise(years) if start <= current_year and end >= 2000]
    start, end = max(reversed(gaps), key=lambda gap: min(gap[1] - gap[0], _MIN_CENTURY_GAP_YEARS))
    return min(current_year, max((start + end) // 2, end - 2 * _MIN_CENTURY_GAP_YEARS))


def _convert_date_groups(groups: pa.StructArray, max_short_year: int) -> tuple[Array, Array]:
    """Convert regex capture `groups` to (month-first, day-first) days since 1970."""
    group_names = {field.name for field in groups.type}

    def parse_group(name: str) -> Array:
        values: Array = pc.utf8_lpad(groups.field(name), 1, "0").cast(pa.float64()).to_numpy()
        return values

    year = parse_group("year")
    two_digit_mask = pc.binary_length(groups.field("year")).to_numpy() == 2
    if two_digit_mask.any():
        year = np.where(two_digit_mask, max_short_year - (max_short_year - year) % 100, year)
    hour, minute, second = parse_group("hour"), parse_group("minute"), parse_group("second")
    valid_time_mask = (hour <= 24) & (minute < 60) & (second < 61)
    hour = np.where(
        match_regex(groups.field("meridiem"), "m"), hour % 12 + 12 * match_regex(groups.field("meridiem"), "p"), hour
    )
    offset_minutes = np.where(match_regex(groups.field("offset_sign"), "-"), -1, 1) * (
        parse_group("offset_hour") * 60 + parse_group("offset_minute")
    )
    seconds = np.where(valid_time_mask, (hour * 60 + minute - offset_minutes) * 60 + second, np.nan)
    if "first_number" in group_names:
        first_number, second_number = parse_group("first_number"), parse_group("second_number")
        month_first = _compute_epoch_days(year, first_number, second_number, seconds)
        day_first = _compute_epoch_days(year, second_number, first_number, seconds)
        return month_first, day_first
    if "name" in group_names:
        month = (
            pc.index_in(pc.utf8_slice_codeunits(groups.field("name"), 0, 3), pa.array(MONTH_ABBREVIATIONS)).to_numpy()
            + 1
        )
    else:
        month = parse_group("month")
    days = _compute_epoch_days(year, month, parse_group("day") if "day" in group_names else np.ones(len(year)), seconds)
    return days, days


def _compute_epoch_days(year: Array, month: Array, day: Array, seconds: Array | float = 0.0) -> Array:
    """Return days since 1970, with NaN for invalid dates."""
    months = ((year - 1970) * 12 + month - 1).astype(np.int64).astype("datetime64[M]")
    month_bounds = (months, months + np.timedelta64(1, "M"))
    month_start, next_month_start = (start.astype("datetime64[D]").astype(np.int64) for start in month_bounds)
    valid_mask = (month >= 1) & (month <= 12) & (day >= 1) & (day <= next_month_start - month_start)
    return np.asarray(np.where(valid_mask, ((month_start + day - 1) * 86_400 + seconds) / 86_400, np.nan))


def convert_numeric_dates(numbers: Array) -> Array:
    """Convert YYYYMMDD integers, spreadsheet serial numbers and Unix times to days since 1970."""
    yyyymmdd = np.where((numbers >= 1800_00_00) & (numbers < 2200_00_00), numbers, 0)
    days = _compute_epoch_days(yyyymmdd // 10_000, yyyymmdd // 100 % 100, yyyymmdd % 100)
    for minimum, maximum, count_per_day, epoch in DATE_SERIAL_RANGES:
        days = np.where((numbers >= minimum) & (numbers < maximum), (numbers - epoch) / count_per_day, days)
    return days


def is_numeric_date_column(name: str, numbers: Array) -> bool:
    """Return whether `numbers` encode dates. Only the column `name` can distinguish them from quantities."""
    if not _DATE_COLUMN_NAME_PATTERN.search(name) or re.search(r"(?i)to[\W_]?date", name):
        return False
    if "timestamp" in name.lower() and (numbers < 1e6).any():  # Such timestamps are elapsed times.
        return False
    return bool((np.isnan(convert_numeric_dates(numbers)) == np.isnan(numbers)).all())
