"""Parameters and result of the `explain` step (SHAP values and linear coefficients)."""

from typing import Annotated, Literal

import msgspec

from engine.schema import formatting
from engine.schema.base import FrozenStruct, declare_option

Direction = Literal["increasing", "decreasing", "categorical", "mixed", "none"]


class Params(FrozenStruct, frozen=True):
    """The row to explain."""

    row: Annotated[str | None, declare_option("The row to explain, by ID or line number", metavar="ROW")] = None


class CategoryEffect(FrozenStruct, frozen=True):
    """The mean SHAP value of the sampled rows that have one category, or a missing value."""

    label: str
    row_count: int = msgspec.field(name="rows")
    mean_shap: float


class ColumnEffect(FrozenStruct, frozen=True):
    """A column's SHAP values on the sampled rows. All but `mean_abs_shap` are of the positive class, if there is one.

    A numeric column has `values` (a date is days since 1970) and their `shap_values`.
    """

    name: str
    mean_abs_shap: float
    direction: Direction
    description: str
    categories: list[CategoryEffect] = []
    values: list[float] = []
    shap_values: list[float] = []


class Contribution(FrozenStruct, frozen=True):
    """A cell and its SHAP value."""

    column: str
    value: str
    shap: float


class RowExplanation(FrozenStruct, frozen=True):
    """`base` and the `contributions` sum to `prediction`: the probability of `class_label`, or a regressor's value."""

    line_number: int = msgspec.field(name="line")
    name: str
    class_label: str | None
    base: float
    prediction: float
    actual: str | None  # None for a holdout row or an unlabeled one.
    contributions: list[Contribution]


class Coefficient(FrozenStruct, frozen=True):
    """A linear model's coefficient per unit of a numeric `term`, or for a category against `reference`."""

    column: str
    term: str
    coefficient: float
    odds_ratio: float | None = None
    reference: str | None = None
    class_label: str | None = None  # Set if there are more than two classes.
    multiplier: float | None = None  # The exponential of the coefficient, for a log-transformed target.
    std: float | None = None  # The standard deviation of a numeric term.


class Result(FrozenStruct, frozen=True):
    """Column effects on `sample_size` rows. `rows` has any requested row first, and then descending predictions."""

    columns: list[ColumnEffect]
    sample_size: int
    is_exact: bool
    is_probability: bool
    rows: list[RowExplanation]
    coefficients: list[Coefficient] = []
    coefficient_meaning: str = ""


def format_shap_value(value: float, magnitude: float, *, is_regression: bool, has_sign: bool = True) -> str:
    """Format `value` at the precision of `magnitude`, in the target's units or else in percentage points."""
    if is_regression:
        text = formatting.format_quantity(value, magnitude)
    else:
        text = formatting.format_quantity(100 * value, max(100 * magnitude, 0.1))
    return f"+{text}" if has_sign and value > 0 else text
