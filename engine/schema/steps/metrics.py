"""Parameters and result of the `metrics` step."""

from typing import Literal

import msgspec

from engine.schema.base import FrozenStruct
from engine.schema.metrics import ConfusionMatrix, Estimate, MetricEstimates, MetricName, ResidualBin


class Params(FrozenStruct, frozen=True):
    """The step has no parameters."""


class ClassScores(FrozenStruct, frozen=True):
    """Precision, recall and F1 of one class, or their average. `support` is the number of actual rows."""

    label: str
    support: int
    precision: Estimate | None
    recall: Estimate | None
    f1: Estimate | None


class ErrorQuantile(FrozenStruct, frozen=True):
    """The absolute error of the model, and of the baseline, that `fraction` of the rows do not exceed."""

    fraction: float
    error: float
    baseline_error: float


class Result(FrozenStruct, frozen=True):
    """Metrics of the model and of the baseline. `undefined` has the reason for each None metric."""

    metrics: MetricEstimates
    baseline: MetricEstimates
    undefined: dict[MetricName, str]
    # Classification only.
    confusion: ConfusionMatrix | None = None
    classes: list[ClassScores] = []
    macro: ClassScores | None = None
    weighted: ClassScores | None = None
    favored_metric: Literal["precision", "recall", "neither"] | None = msgspec.field(default=None, name="leaning")
    # Regression only.
    error_quantiles: list[ErrorQuantile] = []
    prediction_bins: list[ResidualBin] = []
