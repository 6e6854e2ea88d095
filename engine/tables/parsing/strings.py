"""String operations shared by all column types: padding, missing-value markers and ambiguous parses."""

import re
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from engine.tables.array_types import Array
from engine.tables.parsing.category_matching import MISSING_MARKERS

# These are unambiguous only in number and date columns.
NUMERIC_MISSING_MARKERS = MISSING_MARKERS | {
    "None", "none", "NONE", "Na", "Nan", "-", "--", "–", "—", ".", "missing", "Missing", "nil",
}  # fmt: skip

PADDING_CHARACTERS = " \t\r\n\0\xa0\u2002\u2003\u2009\u200b\u202f\u3000"
MONTH_ABBREVIATIONS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")

# Spreadsheets evaluate a cell that starts like this, unless an apostrophe precedes it.
FORMULA_START_PATTERN = r"\s*[=+\-@]|[\t\r]"

_NUMBER_OR_DATE_PATTERN = re.compile(
    r"[-+−(\s]*([A-Z]{0,2}[$€£¥₹]|USD|EUR|GBP|CHF)?[-+−\s]*[.,]?\d([\d.,'’\s:/T+-]*+([eE][-+]?\d+)?|[\d.,]*)"
    r"\s*([$€£¥₹%Z]|USD|EUR|GBP|CHF|UTC|[AP]M)?[-)]?"
    rf"|(\d\d?[ -])?(?i:{'|'.join(MONTH_ABBREVIATIONS)})[a-z]*[ -][\d ,:]+"
    r"|([A-Z][a-z]{2},? |\d\d?[ /]?){1,3}[\w/]*[ :]+\d\d?:\d\d:\d\d[\w +-]*|-?\d+ days?,? \+?[\d:.]+|PT[\d.HMS]+"
)


def is_number_or_date(cell: str) -> bool:
    """Return whether `cell` resembles a number or a date in any format. A fast heuristic for layout detection."""
    return len(cell) < 50 and _NUMBER_OR_DATE_PATTERN.fullmatch(cell.strip()) is not None


def strip_padding(cells: pa.Array) -> pa.Array:
    """Strip whitespace from `cells`, enclosing single quotes, and the apostrophe that escapes a formula."""
    cells = pc.utf8_trim(cells, PADDING_CHARACTERS)
    if pc.any(pc.starts_with(cells, "'")).as_py():
        cells = pc.replace_substring_regex(cells, rf"^'(?:(.*)'$|({FORMULA_START_PATTERN}))", r"\1\2")
        cells = pc.utf8_trim(cells, PADDING_CHARACTERS)
    return cells


def unescape_formula(text: str) -> str:
    """Remove the apostrophe with which a row export escapes `text` that starts like a formula."""
    return re.sub(rf"^'(?={FORMULA_START_PATTERN})(?:(.*)'$)?", r"\1", text)


def sample_evenly(cells: pa.Array, max_count: int) -> pa.Array:
    """Return up to `max_count` evenly spaced non-null `cells`."""
    if cells.null_count:
        filled_indices = np.flatnonzero(to_numpy_mask(cells.is_valid()))
        return cells.take(filled_indices[:: 1 + len(filled_indices) // max_count])
    return cells if len(cells) < max_count else cells.take(np.arange(0, len(cells), 1 + len(cells) // max_count))


def normalize_cells(cells: pa.Array, missing_markers: frozenset[str] = NUMERIC_MISSING_MARKERS) -> pa.Array:
    """Strip padding from `cells` and replace those in `missing_markers` with null."""
    cells = strip_padding(cells)
    missing_mask = pc.is_in(cells, _to_string_array(missing_markers))
    return pc.if_else(missing_mask, _NULL_STRING, cells) if missing_mask.true_count else cells


def replace_empty_with_null(cells: pa.Array) -> pa.Array:
    """Replace empty strings with null, sharing the data buffer that `normalize_cells` would copy.

    An array that is sliced or already has nulls is returned unchanged.
    """
    non_empty_mask = pc.greater(pc.binary_length(cells), 0)
    if not non_empty_mask.false_count or cells.offset or cells.null_count:
        return cells
    return pa.Array.from_buffers(cells.type, len(cells), [non_empty_mask.buffers()[1], *cells.buffers()[1:]])


def to_numpy_mask(booleans: pa.Array) -> Array:
    """Convert an Arrow boolean array to a numpy mask, treating null as false."""
    mask: Array = (booleans.fill_null(False) if booleans.null_count else booleans).to_numpy(zero_copy_only=False)
    return mask


def match_regex(cells: pa.Array, pattern: str) -> Array:
    """Return a mask of the `cells` that contain a match of `pattern`."""
    return to_numpy_mask(pc.match_substring_regex(cells, pattern))


def normalize_unicode(cells: pa.Array) -> pa.Array:
    """Convert full-width digits and no-break spaces to ASCII with NFKC.

    Characters such as ² and ½ become "?", so that they do not merge into a number.
    """
    if pc.all(pc.string_is_ascii(cells)).as_py():
        return cells
    return pc.utf8_normalize(pc.replace_substring_regex(cells, r"\p{No}", "?"), "NFKC")


@dataclass(frozen=True)
class AmbiguousParse:
    """Cell values parsed under each of two conventions, with NaN where a convention does not apply."""

    primary: Array
    alternative: Array

    @property
    def primary_only_mask(self) -> Array:
        """Mask of the cells that parse only under the primary convention."""
        mask: Array = ~np.isnan(self.primary) & np.isnan(self.alternative)
        return mask

    @property
    def alternative_only_mask(self) -> Array:
        """Mask of the cells that parse only under the alternative convention."""
        return AmbiguousParse(self.alternative, self.primary).primary_only_mask

    @property
    def ambiguous_mask(self) -> Array:
        """Mask of the cells that parse to a different value under each convention."""
        mask: Array = (self.primary < self.alternative) | (self.primary > self.alternative)
        return mask

    def is_alternative_dominant(self) -> bool | None:
        """Return whether more cells require the alternative convention than the primary one, or None on a tie."""
        count_difference = int(self.alternative_only_mask.sum()) - int(self.primary_only_mask.sum())
        return count_difference > 0 if count_difference else None

    def resolve_values(self, use_alternative: bool) -> Array:
        """Return the values under the selected convention, falling back to the other where a cell does not parse."""
        preferred, fallback = (self.alternative, self.primary) if use_alternative else (self.primary, self.alternative)
        return np.where(np.isnan(preferred), fallback, preferred)

    def expand_codes(self, codes: Array) -> AmbiguousParse:
        """Return the parses indexed by dictionary `codes`, with NaN for code -1."""
        return AmbiguousParse(np.append(self.primary, np.nan)[codes], np.append(self.alternative, np.nan)[codes])


def encode_dictionary(cells: pa.Array) -> tuple[Array, pa.Array]:
    """Return codes (-1 for null) and the unique cells, so that each unique cell is processed once."""
    dictionary_array = cells.dictionary_encode()
    indices = dictionary_array.indices.fill_null(-1) if dictionary_array.null_count else dictionary_array.indices
    return indices.to_numpy(), dictionary_array.dictionary


_NULL_STRING = pa.scalar(None, pa.large_string())


@lru_cache(16)
def _to_string_array(strings: frozenset[str]) -> pa.Array:
    return pa.array(strings, pa.large_string())
