"""Detects codes that resemble numbers: identifiers, version numbers and lists of selected options."""

import re
from collections import defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from engine.tables.array_types import Array
from engine.tables.column import Column
from engine.tables.parsing.strings import match_regex, normalize_cells, sample_evenly, to_numpy_mask

PADDED_DECIMAL_PATTERN = r"^0\d|\.\d+0$"

_MAX_EXACT_INTEGER = 2**53
_SAMPLE_CELL_COUNT = 2000
_MIN_CODE_REPEAT_COUNT = 3
_MIN_LIKELY_CODE_ROWS = 20
_DECIMAL_CODE_PATTERN = r"^\d+\.\d+$"
_OPTION_LIST_PATTERN = r"^(0|[1-9]\d?(, ?[1-9]\d?)*)$"
_CODE_NAME_PATTERN = re.compile(
    r"(^| )(zip|zip ?code|post ?code|postal|pin ?code|plz|fips|code|id|type|category|region|state|country|county|city|"
    r"district|channel|department|store|brand|colou?r|education|marriage|marital|status|occupation|race|ethnicity|"
    r"religion|gender|sex)$"
)
_QUANTITY_NAME_PATTERN = re.compile(r"(^| )(n|no|num|number|count|total|years?|age|per|in|at|of|to|by|since)( |$)")


def are_identifier_codes(cells: pa.Array, numbers: Array) -> bool:
    """Return whether the integer `cells` are codes rather than quantities: zero-padded, or too long for float64."""
    filled_count = len(cells) - cells.null_count
    minimum, maximum = np.fmin.reduce(numbers), np.fmax.reduce(numbers)
    if max(maximum, -minimum) >= _MAX_EXACT_INTEGER:
        long_mask = match_regex(cells, r"^-?\d{16,}$")
        are_merged = len(np.unique(numbers[long_mask])) < len(cells.filter(long_mask).unique())
        if are_merged or long_mask.sum() > filled_count / 2:
            return True
    if minimum < 0:
        return False
    lengths = pc.binary_length(cells).to_numpy(zero_copy_only=False)
    leading_zero_indices = np.flatnonzero(to_numpy_mask(pc.starts_with(cells, "0")) & (lengths > 1))
    zero_padded_count = match_regex(cells.take(leading_zero_indices), r"^0\d+$").sum()
    # A single 07 among ages is a typo. Postal codes may rarely start with 0, but nearly all have four or more digits.
    return bool(
        zero_padded_count and (zero_padded_count >= filled_count / 10 or (lengths >= 4).sum() >= 0.98 * filled_count)
    )


def are_decimal_codes(cells: pa.Array) -> bool:
    """Return whether zeros distinguish the `cells` that have a point, as in versions 3.1 and 3.10, or code 008.45.

    Inconsistent formatting of a quantity differs from this in that it pads all values alike.
    """
    sample = sample_evenly(cells, _SAMPLE_CELL_COUNT)
    value_counts = sample.value_counts()
    value_counts = value_counts.filter(match_regex(value_counts.field("values"), _DECIMAL_CODE_PATTERN))
    codes = value_counts.field("values")
    if not match_regex(codes, PADDED_DECIMAL_PATTERN).any():
        return False
    counts = dict(zip(codes.to_pylist(), value_counts.field("counts").to_pylist(), strict=True))
    decimal_counts = {code: len(code.partition(".")[2]) for code in counts}
    max_decimal_count = max(decimal_counts.values())
    short_codes = [code for code in counts if decimal_counts[code] < max_decimal_count]
    if not short_codes:
        return False
    zero_padded_count = sum(count for code, count in counts.items() if code[0] == "0" and code[1] != ".")
    if zero_padded_count >= max(_MIN_CODE_REPEAT_COUNT, len(sample) / 100):
        return True
    spellings_by_value = defaultdict(list)
    for code in counts:
        spellings_by_value[float(code)].append(code)
    collisions = [spellings for value, spellings in spellings_by_value.items() if value and len(spellings) > 1]
    repeated_count = sum(
        counts[max(spellings, key=len)]
        for spellings in collisions
        if min(counts[code] for code in spellings) >= _MIN_CODE_REPEAT_COUNT
    )
    trailing_zero_count = sum(count for code, count in counts.items() if decimal_counts[code] > 1 and code[-1] == "0")
    colliding_codes = {code for spellings in collisions for code in spellings}
    unpadded_count = sum(counts[code] for code in short_codes if code not in colliding_codes)
    is_selective = len(collisions) == 1 or unpadded_count > sum(counts[code] for code in short_codes) / 3
    return is_selective and repeated_count > trailing_zero_count / 2 and len(counts) <= len(sample) / 4


def are_option_lists(cells: pa.Array, *, has_decimal_point: bool) -> bool:
    """Return whether `cells` are answers to a multiple-choice question, such as 1, 3 and "1,3".

    Unless the file `has_decimal_point`, the lists must be unlike decimals: longer than two, or varied and ascending.
    """
    sample = sample_evenly(cells, _SAMPLE_CELL_COUNT)
    if not pc.match_substring(sample, ",").true_count:
        return False
    unique_cells = normalize_cells(sample.unique()).drop_null()
    if not match_regex(unique_cells, _OPTION_LIST_PATTERN).all():
        return False
    answers = [[int(option) for option in cell.split(",")] for cell in unique_cells.to_pylist()]
    lists = [answer for answer in answers if len(answer) > 1]
    listed_options = {option for answer in lists for option in answer}
    single_options = {answer[0] for answer in answers if len(answer) == 1}
    if any(len(set(answer)) < len(answer) for answer in lists):
        return False
    if any(len(answer) > 2 for answer in lists):
        return True
    are_ascending = all(answer == sorted(answer) for answer in lists) and len({answer[-1] for answer in lists}) > 1
    return len(listed_options & single_options) > len(listed_options) / 2 and (has_decimal_point or are_ascending)


def has_likely_codes(column: Column) -> bool:
    """Return whether the number `column` has repeated non-negative integers under a name such as zip or education."""
    words = " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Za-z][a-z]*", column.name)).lower()
    column_format = column.column_format
    return bool(
        _CODE_NAME_PATTERN.search(words)
        and not _QUANTITY_NAME_PATTERN.search(words)
        and column_format.is_integer
        and not (column_format.unit or column_format.duration_format or column_format.has_percent_sign)
        and len(column.values) >= _MIN_LIKELY_CODE_ROWS
        and column.unique_count > 2
        and not (column.values < 0).any()
    )
