"""The typed column, which is the only representation of data that the rest of the engine uses."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import msgspec
import numpy as np

from engine.schema import formatting
from engine.schema.base import FrozenStruct
from engine.schema.study import ColumnType, DateOrder, DecimalSeparator
from engine.tables.array_types import Array

DurationFormat = Literal["h:mm", "m:ss"]  # The meaning of a two-part cell such as 1:30.

DEFAULT_MAX_SHORT_YEAR = 2040
NUMERIC_TYPES = ("number", "date")

_MAX_NOTE_ROWS = 8


class ColumnFormat(FrozenStruct, frozen=True):
    """How a column's cells were parsed. A model stores it in order to parse new files identically."""

    column_type: ColumnType = msgspec.field(name="kind")
    # The defaults for ambiguous cells such as 1,234 and 01/02/2024, unless other cells contradict them.
    decimal: DecimalSeparator = "point"
    date_order: DateOrder = msgspec.field(default="month-first", name="dates")
    # Cells had a percent sign, and 12% was parsed as 12.
    has_percent_sign: bool = msgspec.field(default=False, name="percent")
    # Cells were within ±1 and had no percent sign, so a new 12% is parsed as 0.12.
    is_fraction: bool = msgspec.field(default=False, name="shares")
    # Cells were percentages, mostly above 1%, so a new column within ±1 and with no percent sign holds fractions.
    accepts_fractions: bool = False
    # No cell had decimals, so the point in a new 1.250 may be a thousands separator.
    is_integer: bool = msgspec.field(default=False, name="whole")
    # The unit that followed each number, such as "kg".
    unit: str | None = None
    # Set if cells were times of day or durations, which are parsed as seconds.
    duration_format: DurationFormat | None = None
    # The latest year that two digits denote: with 2040, 40 is 2040 and 41 is 1941.
    max_short_year: int = DEFAULT_MAX_SHORT_YEAR
    # Overrides the default missing-value markers.
    missing_markers: tuple[str, ...] | None = msgspec.field(default=None, name="gaps")
    # Whether the marker -999 also matches -999.0.
    match_markers_by_value: bool = False
    # Whether variants such as Yes and YES are one category.
    merge_variants: bool = msgspec.field(default=True, name="merge")
    # The training categories, to which new cells are matched.
    categories: tuple[str, ...] = msgspec.field(default=(), name="labels")


@dataclass(frozen=True)
class ColumnNote:
    """A parsing diagnostic for a column, with the indices of the first affected rows and their total count."""

    code: str
    row_indices: tuple[int, ...] = ()
    row_count: int = 0
    detail: str = ""

    @classmethod
    def from_mask(cls, code: str, row_mask: Array, detail: str = "") -> list[ColumnNote]:
        """Return a list with one note for the rows in `row_mask`, or an empty list if it selects none."""
        row_indices = np.flatnonzero(row_mask)
        if not len(row_indices):
            return []
        return [cls(code, tuple(row_indices[:_MAX_NOTE_ROWS].tolist()), len(row_indices), detail)]


@dataclass(frozen=True, eq=False)
class Column:
    """A named, typed column.

    For numbers and dates (days since 1970), `values` holds floats with NaN for missing values.
    For the other types it holds indices into `categories`, with -1 for missing values.
    """

    name: str
    column_format: ColumnFormat
    values: Array
    categories: tuple[str, ...] = ()
    notes: tuple[ColumnNote, ...] = ()
    matched_markers: frozenset[str] = frozenset()  # The user's missing-value markers that matched a cell.

    @property
    def column_type(self) -> ColumnType:
        return self.column_format.column_type

    @property
    def is_numeric(self) -> bool:
        """Whether `values` holds floats (numbers or dates) rather than category codes."""
        return self.column_type in NUMERIC_TYPES

    @property
    def missing_mask(self) -> Array:
        mask: Array = np.isnan(self.values) if self.is_numeric else self.values < 0
        return mask

    @property
    def unparsable_count(self) -> int:
        """Number of cells that are not in `column_format`, and were read as missing."""
        return sum(note.row_count for note in self.notes if note.code == "unreadable-cells")

    @cached_property
    def unique_count(self) -> int:
        """Number of unique non-missing values."""
        return len(np.unique(self.values[~self.missing_mask])) if self.is_numeric else len(self.categories)

    def get_category_indices(
        self,
        categories: Sequence[str | None],
        row_indices: Array | slice = slice(None),
        *,
        unseen_index: int = -1,
        missing_index: int = -1,
    ) -> Array:
        """Return the index in `categories` of each row at `row_indices`, or `unseen_index` if it is not listed.

        A missing value has the index of None in `categories`, or else `missing_index`.
        """
        index_by_category = {category: index for index, category in enumerate(categories)}
        index_by_code = [index_by_category.get(category, unseen_index) for category in self.categories]
        lookup: Array = np.array([*index_by_code, index_by_category.get(None, missing_index)])
        codes: Array = self.values[row_indices]
        return lookup.take(codes)

    def select_rows(self, row_indices: Array) -> Column:
        """Return the rows at `row_indices`, without notes and without the categories that do not occur in them."""
        values = self.values[row_indices]
        if self.is_numeric:
            return Column(self.name, self.column_format, values)
        present_codes = np.flatnonzero(np.bincount(values + 1)[1:])
        new_codes = np.full(len(self.categories) + 1, -1, np.int32)
        new_codes[present_codes] = np.arange(len(present_codes))
        categories = tuple(self.categories[code] for code in present_codes.tolist())
        column_format = self.column_format
        if column_format.categories and self.column_type != "boolean":
            column_format = column_format.replace(categories=categories)
        return Column(self.name, column_format, new_codes[values], categories)

    def format_value(self, value: float) -> str:
        """Format an element of `values`, or a statistic of them, for display."""
        if np.isnan(value) or (value < 0 and not self.is_numeric):
            return "missing"
        if self.column_type == "date":
            return str(np.datetime64(int(np.floor(value)), "D"))
        if self.column_type == "number" and self.column_format.has_percent_sign:
            return f"{formatting.format_number(value, self._significant_digits)}%"
        if self.column_format.duration_format and 60 <= abs(value) < np.inf:
            minutes, seconds = divmod(round(abs(value)), 60)
            return f"{'-' if value < 0 else ''}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
        if unit := "s" if self.column_format.duration_format else self.column_format.unit:
            return f"{formatting.format_number(value, self._significant_digits)} {unit}"
        if self.column_type == "number":
            return f"{value:.0f}" if self.contains_years else formatting.format_number(value, self._significant_digits)
        return self.categories[int(value)]

    @cached_property
    def _significant_digits(self) -> int:
        """Display precision: three digits, or more if the range is narrow, as from 0.990 to 1.004."""
        finite_values = self.values[np.isfinite(self.values)] / 2  # Halved, so that the range cannot overflow.
        value_range = np.ptp(finite_values) if len(finite_values) else 0
        return 3 + int(np.clip(np.log10(np.abs(finite_values).max() / value_range), 0, 9)) if value_range else 3

    @cached_property
    def contains_years(self) -> bool:
        """Whether every value is an integer from 1800 to 2200."""
        non_missing_values = self.values[~self.missing_mask]
        return bool(
            ((non_missing_values >= 1800) & (non_missing_values <= 2200)).all() and not (non_missing_values % 1).any()
        )
