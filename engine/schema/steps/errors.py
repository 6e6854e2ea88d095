"""Parameters and result of the `errors` step (error analysis)."""

from typing import Literal

import msgspec

from engine.schema.base import FrozenStruct
from engine.schema.metrics import Estimate

ErrorTypeName = Literal[
    "false negative",
    "false positive",
    "other mistake",
    "confident mistake",
    "borderline",
    "under-predicted",
    "over-predicted",
    "large error",
]


class Params(FrozenStruct, frozen=True):
    """The step has no parameters."""


class ErrorExample(FrozenStruct, frozen=True):
    """`confidence` is the probability of the `predicted` class. `content` shows the most relevant cells."""

    row: str
    actual: str
    predicted: str
    confidence: float | None
    content: str


class ResidualStats(FrozenStruct, frozen=True):
    """The residuals (actual minus predicted) of some rows of a regression. `complement_mae` is of the other rows."""

    mae: Estimate
    mean_residual: Estimate
    complement_mae: float | None


class ErrorType(FrozenStruct, frozen=True):
    """`eligible_count` is the number of rows on which this type of error is possible."""

    name: ErrorTypeName
    row_count: int = msgspec.field(name="rows")
    eligible_count: int
    advice: str
    examples: list[ErrorExample]
    residuals: ResidualStats | None = None


class ConfusionPair(FrozenStruct, frozen=True):
    """An off-diagonal confusion matrix cell. `eligible_count` is the number of rows in the `actual` class."""

    actual: str
    predicted: str
    row_count: int = msgspec.field(name="rows")
    eligible_count: int
    advice: str
    examples: list[ErrorExample]


class Slice(FrozenStruct, frozen=True):
    """A subgroup with a high error rate. Its validation rows were not used to discover `rule`.

    A pattern is a slice restricted to one `actual` class. A regression's slice has an `error_type` and residuals.
    """

    rule: str
    columns: list[str]
    row_count: int = msgspec.field(name="rows")
    error_count: int = msgspec.field(name="errors")
    error_rate: Estimate
    complement_error_rate: float = msgspec.field(name="elsewhere")
    validation_count: int = msgspec.field(name="checked_rows")
    validation_error_rate: float | None = msgspec.field(name="checked_error_rate")
    is_confirmed: bool
    actual: str | None
    advice: str
    examples: list[ErrorExample]
    error_type: ErrorTypeName | None = None
    residuals: ResidualStats | None = None
    validation_residuals: ResidualStats | None = None


class Contrast(FrozenStruct, frozen=True):
    """A column statistic on the errors and on the other rows. `effect_size` is in standard deviations."""

    column: str
    statistic: str
    misclassified_value: str
    correct_value: str = msgspec.field(name="right")
    effect_size: float


ErrorGroup = Slice | ConfusionPair | ErrorType


class Result(FrozenStruct, frozen=True):
    """`slices` and `patterns` were confirmed on validation rows; `unconfirmed_slices` were not.

    In a regression, an error is a row whose absolute residual exceeds `error_threshold`.
    """

    row_count: int = msgspec.field(name="rows")
    error_count: int = msgspec.field(name="errors")
    error_rate: Estimate
    error_types: list[ErrorType] = msgspec.field(name="kinds")
    # The most frequent pairs. Empty for a binary target.
    confusion_pairs: list[ConfusionPair] = msgspec.field(default=[], name="mixups")
    slices: list[Slice] = []
    patterns: list[Slice] = []
    unconfirmed_slices: list[Slice] = msgspec.field(default=[], name="leads")
    contrasts: list[Contrast] = []
    error_threshold: float | None = None
    residuals: ResidualStats | None = None

    def list_error_groups(self) -> list[ErrorGroup]:
        """Return all groups in display order. An index into this list is the group's `row_selector`."""
        return [*self.slices, *self.patterns, *self.confusion_pairs, *self.error_types, *self.unconfirmed_slices]
