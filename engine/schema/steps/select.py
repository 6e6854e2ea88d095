"""Parameters and result of the `select` step (feature selection)."""

from typing import Annotated, Literal

import msgspec

from engine.schema.base import FrozenStruct, PositiveInt, declare_option
from engine.schema.metrics import Estimate, MetricName, PairedDifference

ImportanceType = Literal["permutation", "impurity"]
DEFAULT_MIN_IMPORTANCE = 0.05


class Params(FrozenStruct, frozen=True):
    """The subset sizes to evaluate, and the importance threshold that defines one more subset."""

    subset_sizes: Annotated[list[PositiveInt], declare_option("A feature count to evaluate", metavar="N")] = (
        msgspec.field(default=[], name="sizes")
    )
    min_importance_fraction: Annotated[
        float, declare_option("Minimum fraction of total importance", metavar="FRACTION", gt=0, lt=1)
    ] = msgspec.field(default=DEFAULT_MIN_IMPORTANCE, name="least_share")
    importance_type: Annotated[ImportanceType, declare_option("The importance that ranks the features")] = (
        msgspec.field(default="permutation", name="rank_by")
    )


class RankedFeature(FrozenStruct, frozen=True):
    """A feature and its fraction of the total importance."""

    name: str
    importance_fraction: float = msgspec.field(name="share")


class FeatureSubset(FrozenStruct, frozen=True):
    """The top `size` features. `fold_selection_counts` has the number of folds that selected each of them."""

    size: int
    is_from_importance_threshold: bool
    score: Estimate
    difference_from_best: PairedDifference | None = msgspec.field(name="against_best")
    difference_from_all: PairedDifference | None
    fit_seconds: float
    predict_seconds: float
    fold_selection_counts: list[int]


class Result(FrozenStruct, frozen=True):
    """The indices refer to `subsets`, whose last element has all columns.

    `selected_columns` and `score` describe the recommended subset.
    """

    metric: MetricName
    selected_columns: list[str] = msgspec.field(name="kept")
    score: Estimate
    recommended_index: int = msgspec.field(name="pick")
    best_index: int = msgspec.field(name="best")
    fold_count: int = msgspec.field(name="folds")
    ranking: list[RankedFeature]
    subsets: list[FeatureSubset] = msgspec.field(name="cuts")
