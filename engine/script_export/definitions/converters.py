"""Converters from raw cells to values. Cells are strings, or the values that pandas parsed from them."""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import pandas as pd

from engine.tables.parsing.category_matching import MISSING_MARKERS, match_training_categories


def format_cells(cells: pd.Series) -> pd.Series:
    """Return `cells` as strings. pandas reads integers with missing values as floats, so 1.0 becomes "1"."""
    if cells.dtype.kind == "m":
        cells = cells.dt.total_seconds()
    return cells.astype(str).str.removesuffix(".0") if cells.dtype.kind == "f" else cells.astype(str)


def parse_category(cells: pd.Series, missing_markers: Collection[str] = MISSING_MARKERS) -> pd.Series:
    """Strip whitespace, and treat empty strings and `missing_markers` as missing values."""
    strings = format_cells(cells).str.strip()
    return strings.mask(strings.isin(["", *missing_markers]))


def parse_quoted_category(cells: pd.Series, missing_markers: Collection[str] = MISSING_MARKERS) -> pd.Series:
    """Parse categories after removing enclosing quotes, or the apostrophe that escapes a spreadsheet formula."""
    pattern = r"""^\s*(?:'(.*)'|"([^"]*)"|'([-+=@].*))\s*$"""
    strings = format_cells(cells).str.replace(pattern, r"\1\2\3", regex=True)
    return parse_category(strings, missing_markers)


def parse_number(cells: pd.Series, missing_values: Collection[float] = ()) -> pd.Series:
    """Parse floats. Unparsable and infinite cells, and `missing_values`, become NaN."""
    numbers = pd.to_numeric(format_cells(cells), errors="coerce").astype(float)
    return numbers.where(np.isfinite(numbers) & ~numbers.isin(missing_values))


def parse_formatted_number(cells: pd.Series, decimal: str, missing_values: Collection[float] = ()) -> pd.Series:
    """Parse numbers, ignoring currency, percent and thousands symbols. Parentheses denote a negative value."""
    if pd.api.types.is_numeric_dtype(cells):
        return parse_number(cells, missing_values)
    strings = format_cells(cells)
    digits = strings.str.replace(f"[^0-9{decimal}]", "", regex=True).str.replace(",", ".")
    numbers = parse_number(digits) * np.where(strings.str.contains(r"^[^0-9]*[-−(]"), -1, 1)
    return numbers.mask(numbers.isin(missing_values))


def parse_percent(cells: pd.Series, decimal: str, missing_values: Collection[float] = ()) -> pd.Series:
    """Parse 51% as 51. Values that are all within ±1 and have no percent sign are fractions, as a workbook stores."""
    numbers = parse_formatted_number(cells, decimal, missing_values)
    are_fractions = numbers.abs().max() <= 1 and not format_cells(cells).str.contains("%").any()
    return (numbers * 100).round(12) if are_fractions else numbers


def parse_quantity(
    cells: pd.Series, unit_pattern: str, decimal: str, missing_values: Collection[float] = ()
) -> pd.Series:
    """Parse numbers that may end in the unit `unit_pattern`. Cells with another unit become NaN."""
    if not pd.api.types.is_numeric_dtype(cells):
        cells = format_cells(cells).str.strip().str.replace(f"{unit_pattern}$", "", regex=True)
        cells = cells.mask(cells.str.contains("[A-Za-z]"))
    return parse_formatted_number(cells, decimal, missing_values)


def parse_duration(cells: pd.Series, is_minutes_first: bool, missing_values: Collection[float] = ()) -> pd.Series:
    """Parse durations and times of day as seconds. `is_minutes_first` reads 1:30 as 90 seconds."""
    suffix_pattern = r"(:\d\d(?:\.\d+)?)(?:Z|[-+]\d\d(?::?\d\d)?)$|(hr|min|sec)s"  # A UTC offset, or a plural.
    strings = format_cells(cells).str.strip().str.replace(suffix_pattern, r"\1\2", regex=True)
    meridiem_mask = strings.str.contains(r"(?i)\d ?[ap]\.?m\.?$")
    times = pd.to_datetime(strings.where(meridiem_mask), format="mixed", errors="coerce").dt.strftime("%H:%M:%S.%f")
    replacement = r"\g<1>0:\2" if is_minutes_first else r"\1\2:00"
    strings = strings.str.replace(r"^(-?)(\d+:\d\d(?:\.\d+)?)$", replacement, regex=True).mask(meridiem_mask, times)
    durations = pd.to_timedelta(strings.where(strings.str.contains("[:A-Za-z]")), errors="coerce")
    return parse_number(cells, missing_values).fillna(durations.dt.total_seconds())


def parse_date(cells: pd.Series, date_format: str, dayfirst: bool = False) -> pd.Series:
    """Parse dates as days since 1970-01-01."""
    values = cells if cells.dtype.kind == "M" else format_cells(cells).str.strip()
    timestamps = pd.to_datetime(values, format=date_format, dayfirst=dayfirst, errors="coerce", utc=True)
    return (timestamps - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)


def parse_short_date(cells: pd.Series, max_short_year: int, date_format: str, dayfirst: bool = False) -> pd.Series:
    """Parse dates, placing a two-digit year in the 100 years that end with `max_short_year`."""
    days = parse_date(cells, date_format, dayfirst)
    century_offsets = (max_short_year - extract_date_part(days, "year")) // 100
    short_mask = ~format_cells(cells).str.contains(r"^[^:]*\d{4}")
    # The centuries around 2000 have 36,525 days.
    return days.mask(short_mask, days + century_offsets * 36_525)


def parse_zoned_date(cells: pd.Series, zone_pattern: str, date_format: str) -> pd.Series:
    """Parse dates after replacing `zone_pattern`, which matches a time zone's name, with its group."""
    if cells.dtype.kind != "M":
        cells = format_cells(cells).str.strip().str.replace(zone_pattern, r"\1", regex=True)
    return parse_date(cells, date_format)


def parse_serial_date(cells: pd.Series, count_per_day: int, epoch: int) -> pd.Series:
    """Parse dates that are counts, such as Unix times, as days since 1970-01-01, when the count was `epoch`."""
    return (parse_number(cells) - epoch) / count_per_day


def parse_with_overrides(
    cells: pd.Series, converter: Callable[..., pd.Series], overrides: dict[str, Any], **options: Any
) -> pd.Series:
    """Apply `converter`, except to the cells whose values are given in `overrides`."""
    strings = format_cells(cells)
    return converter(cells, **options).mask(strings.isin(overrides), strings.map(overrides))


def align_categories(values: pd.Series, training_categories: list[str]) -> pd.Series:
    """Replace spelling variants in `values`, such as `True` for `true` or `7` for `007`, with `training_categories`."""
    matches = match_training_categories(values.dropna().unique().tolist(), training_categories, is_boolean=True)
    return values.map(matches).astype(str).fillna(values)


def encode_ordinal(values: pd.Series, categories: list[str]) -> pd.Series:
    """Return the index in `categories` of each of `values`: -1 for an unknown value, and NaN for a missing one."""
    return pd.Series(pd.Index(categories).get_indexer(values), values.index).where(values.notna())


def extract_date_part(days: pd.Series, part: str) -> pd.Series:
    """Return the datetime attribute `part` of `days` since 1970-01-01."""
    return getattr(pd.to_datetime((days * 86_400).round(), unit="s").dt, part)


def merge_groups(group_ids: pd.Series, group_values: pd.Series) -> pd.Series:
    """Return the connected components of rows that share a value of `group_ids` or of `group_values`."""
    while True:
        merged_ids = (
            group_ids.groupby(group_values).transform("min").fillna(group_ids).groupby(group_ids).transform("min")
        )
        if (merged_ids == group_ids).all():
            return group_ids
        group_ids = merged_ids.astype(int)
