"""Parses formatted numbers: either decimal separator, digit grouping, currency, percent and parenthesized negatives."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from engine.tables.array_types import Array
from engine.tables.parsing.strings import (
    AmbiguousParse,
    encode_dictionary,
    match_regex,
    normalize_cells,
    normalize_unicode,
)

_CURRENCY_SYMBOLS = "$€£¥₹₩₽₺₪฿"
CURRENCY_PATTERN = rf"(?:[A-Z]{{0,2}}[{_CURRENCY_SYMBOLS}]|USD|EUR|GBP|CHF|JPY|INR|CAD|AUD|kr|zł|Kč)"

_AFFIX_CHARACTERS = f"{_CURRENCY_SYMBOLS}ABCDEFGHIJKLMNOPQRSTUVWXYZkrzłč%()+-− "
PLAIN_NUMBER_PATTERN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_NON_NUMERIC_PATTERN = re.compile(r"[a-df-zA-DF-Z:/]")
_SAMPLE_CELL_COUNT = 12
_MIN_INTEGER_COUNT = 8


def _build_number_pattern(decimal_separator: str, group_separator: str) -> str:
    grouped_digits = rf"[1-9]\d{{0,2}}(?:(?:[{group_separator}]\d{{3}})+|(?:[ '’]\d{{3}})+)|[1-9]\d?(?:,\d\d)+,\d{{3}}"
    if decimal_separator == ",":
        grouped_digits = grouped_digits.rpartition("|")[0]  # Indian grouping (12,34,567) requires a decimal point.
    ungrouped = rf"(?:\d+[{decimal_separator}]?\d*|[{decimal_separator}]\d+)(?:[eE][-+]?\d+)?"
    digits = rf"(?:{ungrouped}|(?:{grouped_digits})(?:[{decimal_separator}]\d+)?)"
    unsigned = rf"(?:{CURRENCY_PATTERN} ?{digits}|{digits}(?: ?(?:{CURRENCY_PATTERN}|%))?)"
    signed = rf"[-+−]? ?{unsigned}|{unsigned}[-−]|{CURRENCY_PATTERN} ?[-+−] ?{digits}"
    return rf"^(?:{signed}|\({unsigned}\)|{CURRENCY_PATTERN} ?\({digits}\))$"


_CONVENTIONS = [(_build_number_pattern(".", ","), ","), (_build_number_pattern(",", "."), ".")]
NUMBER_PATTERN = "|".join(pattern for pattern, _ in _CONVENTIONS)


def is_number_candidate(cell: str) -> bool:
    """Return whether `cell` passes a fast prefilter for numbers."""
    return not _NON_NUMERIC_PATTERN.search(re.sub(CURRENCY_PATTERN, "", cell))


def parse_plain_numbers(cells: pa.Array) -> Array | None:
    """Parse `cells` by a direct cast to float (the fast path). Return None unless all are finite numbers or null."""
    # A failing cast is slow, because Arrow formats an error for every cell.
    if not all(cell is None or PLAIN_NUMBER_PATTERN.fullmatch(cell) for cell in cells[:_SAMPLE_CELL_COUNT].to_pylist()):
        return None
    try:
        numbers: Array = cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None
    return numbers if np.isfinite(numbers).sum() + cells.null_count == len(cells) else None


def parse_numbers(cells: pa.Array) -> AmbiguousParse:
    """Parse normalized `cells` with a decimal point (primary) and with a decimal comma (alternative)."""
    codes, unique_cells = encode_dictionary(cells)
    unique_cells = normalize_unicode(unique_cells)
    digits = pc.utf8_trim(unique_cells, _AFFIX_CHARACTERS)
    for group_separator in " '’":
        digits = _remove_substring(digits, group_separator)
    signs = np.where(match_regex(unique_cells, r"^[^0-9]*[-−(]|[-−]$"), -1.0, 1.0)
    parses = []
    for pattern, group_separator in _CONVENTIONS:
        match_mask, numbers = match_regex(unique_cells, pattern), np.full(len(unique_cells), np.nan)
        plain_cells = pc.replace_substring(_remove_substring(digits.filter(match_mask), group_separator), ",", ".")
        numbers[match_mask] = plain_cells.cast(pa.float64()).to_numpy()
        finite_mask, signed_numbers = np.isfinite(numbers), numbers * signs
        parses.append(np.where(finite_mask, signed_numbers, np.nan))
    return AmbiguousParse(*parses).expand_codes(codes)


def _remove_substring(cells: pa.Array, substring: str) -> pa.Array:
    return pc.replace_substring(cells, substring, "")


def to_numbers(cells: pa.Array) -> Array:
    """Parse `cells` with their dominant decimal separator, giving NaN for non-numbers."""
    cells = normalize_cells(cells)
    if (plain_values := parse_plain_numbers(cells)) is not None:
        return plain_values
    parsed = parse_numbers(cells)
    return parsed.resolve_values(bool(parsed.is_alternative_dominant()))


def has_thousands_separators(numbers: Array) -> bool:
    """Return whether the apparent decimal separator in `numbers`, which have three decimals or none, groups thousands.

    With true decimals, the integers would not be much larger than the non-integers.
    """
    magnitudes = np.abs(numbers[np.abs(numbers) > 0])
    integers, non_integers = magnitudes[magnitudes % 1 == 0], magnitudes[magnitudes % 1 != 0]
    return bool(
        len(integers) >= _MIN_INTEGER_COUNT and len(non_integers) and np.median(integers) > 3 * np.median(non_integers)
    )


def may_have_thousands_separators(numbers: Array) -> bool:
    """Return whether plain `numbers` could be integers with points as thousands separators, like 1.250 next to 980."""
    magnitudes = np.abs(numbers[~np.isnan(numbers)])
    non_integer_mask = magnitudes != np.floor(magnitudes)
    if (
        not non_integer_mask.any()
        or non_integer_mask.all()
        or magnitudes.max() >= 1000
        or magnitudes[non_integer_mask].min() < 1
    ):
        return False
    return bool(
        np.median(magnitudes[~non_integer_mask]) > 3 * np.median(magnitudes[non_integer_mask])
        or magnitudes[~non_integer_mask].max() > 3 * magnitudes[non_integer_mask].max()
    )
