"""Parameters and result of the `final` step (holdout evaluation)."""

from typing import Literal

import msgspec

from engine.schema.base import FrozenStruct
from engine.schema.costs import MisclassificationCosts
from engine.schema.metrics import ConfusionMatrix, Estimate, MetricEstimates, MetricName


class Params(MisclassificationCosts, frozen=True):
    """The step's only parameters are the misclassification costs."""


class IntervalCoverage(FrozenStruct, frozen=True):
    """The fraction of scored rows whose target is inside their prediction interval."""

    nominal_coverage: float
    coverage: Estimate
    mean_width: float

    def format_nominal_coverage(self) -> str:
        """Return `nominal_coverage` as an unrounded percentage."""
        return f"{100 * self.nominal_coverage:.10g}%"


class Result(FrozenStruct, frozen=True):
    """Without a holdout, all scores are cross-validated. Only classification has `confusion`."""

    scored_on: Literal["holdout", "test file", "folds"]
    metric: MetricName
    metrics: MetricEstimates
    cv_metrics: MetricEstimates = msgspec.field(name="cross_validated")
    baseline: MetricEstimates
    undefined: dict[MetricName, str]
    confusion: ConfusionMatrix | None
    train_count: int = msgspec.field(name="trained_rows")
    test_count: int = msgspec.field(name="scored_rows")
    holdout_evaluation_count: int = msgspec.field(name="looks")
    intervals: IntervalCoverage | None = None
    actual: list[float] = []  # With `predicted`, a sample of a regression's scored rows to plot.
    predicted: list[float] = []
