"""Parameters and result of the `data` step (table profile)."""

import msgspec

from engine.schema.base import FrozenStruct
from engine.schema.study import ColumnRole, ColumnType


class Params(FrozenStruct, frozen=True):
    """The step has no parameters."""


class ValueCount(FrozenStruct, frozen=True):
    """The number of rows in one category or histogram bin."""

    label: str
    row_count: int = msgspec.field(name="rows")


class ColumnProfile(FrozenStruct, frozen=True):
    """`histogram` has bins labelled by lower edge for numbers and dates, otherwise the most frequent values."""

    name: str
    column_type: ColumnType = msgspec.field(name="kind")
    role: ColumnRole
    missing_count: int = msgspec.field(name="missing")
    distinct_count: int
    summary: str
    histogram: list[ValueCount]


class TargetDistribution(FrozenStruct, frozen=True):
    """Statistics of a numeric target over the `row_count` rows outside the holdout."""

    row_count: int = msgspec.field(name="rows")
    mean: float
    median: float
    standard_deviation: float
    histogram: list[ValueCount]


class Result(FrozenStruct, frozen=True):
    """Column profiles, the class counts or the target's distribution, and the first rows of the table."""

    parse_settings: dict[str, str] = msgspec.field(name="reading")
    columns: list[ColumnProfile]
    class_counts: list[ValueCount] = msgspec.field(name="balance")
    preview: list[list[str]]
    sheets: dict[str, str] = {}  # The formatted size of each workbook sheet or zip member, by name.
    target_distribution: TargetDistribution | None = None
