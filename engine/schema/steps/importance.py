"""Parameters and result of the `importance` step (permutation importance and partial dependence)."""

from typing import Annotated

import msgspec

from engine.schema.base import FrozenStruct, declare_option
from engine.schema.metrics import Estimate, MetricName


class Params(FrozenStruct, frozen=True):
    """Options for permutation importance."""

    repeat_count: Annotated[int, declare_option("Number of permutations per feature", ge=1, le=100)] = msgspec.field(
        default=10, name="repeats"
    )


class DependencePoint(FrozenStruct, frozen=True):
    """The mean predicted value, or positive class's score, at one feature value, with its range over the folds."""

    label: str
    value: float | None  # None for a category. A date is days since 1970.
    mean: float
    min: float = msgspec.field(name="least")
    max: float


class FeatureImportance(FrozenStruct, frozen=True):
    """`permutation` is the permutation importance, and `fraction` is its proportion of the total over all columns."""

    name: str
    permutation: Estimate
    fraction: float = msgspec.field(name="share")
    impurity: float | None
    partial_dependence: list[DependencePoint] = msgspec.field(name="dependence")


class CorrelatedPair(FrozenStruct, frozen=True):
    """Two features and their Spearman correlation."""

    columns: tuple[str, str]
    correlation: float


class WordImportance(FrozenStruct, frozen=True):
    """Removing `word` from `row_count` test rows lowers P(`class_label`) by `probability_delta` on average.

    For regression it lowers the prediction by `prediction_delta`, which can be negative.
    """

    column: str
    word: str
    class_label: str | None
    probability_delta: float | None
    row_count: int = msgspec.field(name="rows")
    prediction_delta: float | None = None

    @property
    def delta(self) -> float:
        return self.probability_delta or self.prediction_delta or 0.0


class Result(FrozenStruct, frozen=True):
    """Feature and word importances. `score` is the score before permutation."""

    metric: MetricName
    score: Estimate | None
    columns: list[FeatureImportance]
    correlated_pairs: list[CorrelatedPair] = msgspec.field(name="correlated")
    words: list[WordImportance]
