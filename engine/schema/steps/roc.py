"""Parameters and result of the `roc` step (ROC curves and threshold selection)."""

from typing import Annotated, Literal

import msgspec

from engine.schema.base import FrozenStruct, declare_option
from engine.schema.costs import MisclassificationCosts
from engine.schema.metrics import Estimate, PairedDifference


class Params(MisclassificationCosts, frozen=True):
    """The objectives of the candidate thresholds and the additional models to plot."""

    target_precision: Annotated[float, declare_option("Find the threshold with this precision", gt=0, le=1)] = 0.9
    target_recall: Annotated[float, declare_option("Find the threshold with this recall", gt=0, le=1)] = 0.9
    overlay: Annotated[list[str], declare_option("Another model to plot", metavar="NAME")] = []


class ThresholdPoint(FrozenStruct, frozen=True):
    """Counts and metrics when rows that score at least `threshold` are predicted positive."""

    threshold: float
    true_positives: int
    false_positives: int
    precision: Estimate | None
    recall: Estimate | None
    f1: Estimate | None
    false_positive_rate: float
    predicted_positive_fraction: float


class CandidateThreshold(FrozenStruct, frozen=True):
    """`threshold` is None if no threshold meets the objective."""

    objective: Literal["f1", "precision", "recall", "cost"]
    threshold: float | None


class ModelCurve(FrozenStruct, frozen=True):
    """One model's ROC and precision-recall curves. `auc_difference` is relative to the current recipe."""

    name: str
    auc: Estimate | None
    average_precision: Estimate | None
    false_positive_rate: list[float]
    recall: list[float]
    precision: list[float]
    auc_difference: PairedDifference | None = msgspec.field(default=None, name="gain")


class CalibrationBin(FrozenStruct, frozen=True):
    """One bin of the reliability diagram."""

    mean_predicted_probability: float
    observed_frequency: Estimate
    row_count: int = msgspec.field(name="rows")


class Result(FrozenStruct, frozen=True):
    """With three or more classes, `auc` is the macro average and the curves are one-vs-rest for the positive class."""

    auc: Estimate | None
    rating: str
    class_auc: dict[str, Estimate | None]
    positive_count: int = msgspec.field(name="positives")
    negative_count: int = msgspec.field(name="negatives")
    threshold: float
    curves: list[ModelCurve]
    threshold_points: list[ThresholdPoint] = msgspec.field(name="cuts")
    candidate_thresholds: list[CandidateThreshold] = msgspec.field(name="marks")
    calibration: list[CalibrationBin]

    def find_nearest_point(self, threshold: float | None) -> ThresholdPoint:
        """Return the point closest to `threshold`, or to the current threshold if it is None."""
        target_threshold = self.threshold if threshold is None else threshold
        return min(self.threshold_points, key=lambda point: abs(point.threshold - target_threshold))

    def compute_cost(self, point: ThresholdPoint, costs: MisclassificationCosts) -> float:
        """Return the total misclassification cost at `point`."""
        false_negatives = self.positive_count - point.true_positives
        return false_negatives * costs.false_negative_cost + point.false_positives * costs.false_positive_cost
