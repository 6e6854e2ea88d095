"""Detects and removes the unit that follows every number in a column, as in 1151 CC."""

import re
from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc

from engine.tables.parsing.numbers import CURRENCY_PATTERN
from engine.tables.parsing.strings import match_regex

_UNIT_PATTERN = r"[A-Za-zµμΩ°℃℉‰][A-Za-zµμ°²³/.]{0,11}(?: [A-Za-z.]{1,6})?[23]?"
QUANTITY_PATTERN = rf"^([-+−]?[\d.,]*\d)([ \xa0]?)({_UNIT_PATTERN})$"

_QUANTITY_REGEX = re.compile(QUANTITY_PATTERN)
# These suffixes belong to numbers, times of day and durations.
_RESERVED_SUFFIX_REGEX = re.compile(rf"{CURRENCY_PATTERN}|[eE]\d|(?i:[ap]\.?m\.?)|days?")
_MIN_UNIT_FRACTION = 0.8
_MAX_LETTER_CODE_COUNT = 10


def find_unit(sample_cells: list[str]) -> str | None:
    """Return the unit that nearly all `sample_cells` end in, or None if there is none or more than one."""
    matches = [match for cell in sample_cells if (match := _QUANTITY_REGEX.match(cell))]
    if not matches or len(matches) < _MIN_UNIT_FRACTION * len(sample_cells):
        return None
    unit_counts = Counter(match[3] for match in matches)
    unit = unit_counts.most_common(1)[0][0]
    is_constant = all(re.fullmatch(build_unit_pattern(unit), other_unit) for other_unit in unit_counts)
    # A few values such as 3G and 4G are codes.
    is_letter_code = (
        len(unit) == 1 and unit.isupper() and not matches[0][2] and len(set(sample_cells)) <= _MAX_LETTER_CODE_COUNT
    )
    return unit if is_constant and not is_letter_code and not _RESERVED_SUFFIX_REGEX.fullmatch(unit) else None


def build_unit_pattern(unit: str) -> str:
    """Return a regex for `unit`. Above two letters it ignores a plural s, and above one it ignores case."""
    stem = unit.removesuffix("s")
    pattern = f"{stem}s?" if len(stem) > 2 else unit
    pattern = pattern.replace(".", r"\.")
    return f"(?i:{pattern})" if len(unit) > 1 else pattern


def remove_unit(cells: pa.Array, unit: str) -> pa.Array:
    """Remove `unit` from the end of each of `cells` in which it follows a digit."""
    dictionary_array = cells.dictionary_encode()
    pattern = rf"(\d)[ \xa0]?{build_unit_pattern(unit)}$"
    return pc.replace_substring_regex(dictionary_array.dictionary, pattern, r"\1").take(dictionary_array.indices)


def has_quantity_cells(cells: pa.Array) -> bool:
    """Return whether any of `cells` is a number with a unit."""
    return bool(match_regex(cells, QUANTITY_PATTERN).any())
