"""Parameters and result of the `anomaly` step (isolation forest)."""

from typing import Annotated

import msgspec

from engine.schema.base import FrozenStruct, declare_option
from engine.schema.metrics import Estimate, PairedDifference
from engine.schema.steps.hyperparameters import AnomalyScore, Contamination, IsolationForestHyperparameters, ParamValues

ACTIONS = ("approve", "review", "block")
FLAGGED_ROWS, FALSE_NEGATIVE_ROWS = 0, 1  # `row_selector` values.


class Params(FrozenStruct, frozen=True):
    """Action thresholds, the classes that count as normal, the rows to list, hyperparameters and a baseline rule."""

    review_threshold: Annotated[
        AnomalyScore | None, declare_option("Minimum anomaly score for review", metavar="SCORE")
    ] = msgspec.field(default=None, name="review")
    block_threshold: Annotated[
        AnomalyScore | None, declare_option("Minimum anomaly score for blocking", metavar="SCORE")
    ] = msgspec.field(default=None, name="block")
    normal_classes: Annotated[list[str], declare_option("A target class that counts as normal", metavar="LABEL")] = (
        msgspec.field(default=[], name="normal")
    )
    top_n: Annotated[int, declare_option("Number of top anomalies to list and export", ge=1, le=1000)] = msgspec.field(
        default=30, name="top"
    )
    param_values: ParamValues = msgspec.field(default={}, name="param")
    contamination: Annotated[
        Contamination | None, declare_option("Flag this fraction of the rows for review", metavar="FRACTION")
    ] = None
    rule: Annotated[
        str | None, declare_option("A baseline to compare with: an SQL condition on one row", metavar="EXPR")
    ] = None

    def parse_hyperparameters(self, seed: int) -> IsolationForestHyperparameters:
        """Return the validated `param_values`, overridden by the options that are set."""
        options = {"review": self.review_threshold, "block": self.block_threshold, "contamination": self.contamination}
        overrides = {name: value for name, value in options.items() if value is not None}
        return IsolationForestHyperparameters.parse(self.param_values | overrides, seed)


class DetectionMetrics(FrozenStruct, frozen=True):
    """Metrics of a threshold or baseline on the labelled rows outside the holdout."""

    true_positives: int
    false_positives: int
    false_negatives: int
    true_negatives: int
    precision: Estimate | None
    recall: Estimate | None
    f1: Estimate | None
    false_positive_rate: Estimate | None


class ThresholdPoint(FrozenStruct, frozen=True):
    """`flagged_count` is the number of rows in the whole table that score at least `threshold`."""

    threshold: float
    flagged_count: int = msgspec.field(name="rows")
    metrics: DetectionMetrics | None = msgspec.field(name="outcome")


class CandidateThreshold(FrozenStruct, frozen=True):
    """A suggested threshold. `is_optimistic` means that it was selected on the labels that evaluate it."""

    name: str
    threshold: float
    is_optimistic: bool = msgspec.field(default=False, name="optimistic")


class Baseline(FrozenStruct, frozen=True):
    """A simpler anomaly detector. `auc_difference` is the main detector's AUC minus this baseline's."""

    name: str
    flagged_count: int = msgspec.field(name="rows")
    metrics: DetectionMetrics = msgspec.field(name="outcome")
    auc: Estimate | None
    auc_difference: PairedDifference | None = msgspec.field(name="gain")


class RuleComparison(FrozenStruct, frozen=True):
    """The rows that `--rule` flags. At the review threshold the detector flags `overlap_count` of them too.

    `f1_difference` is the detector's F1 minus the rule's, if there are labels.
    """

    expression: str
    flagged_count: int = msgspec.field(name="rows")
    overlap_count: int = msgspec.field(name="overlap")
    f1_difference: PairedDifference | None = msgspec.field(default=None, name="gain")


class Evaluation(FrozenStruct, frozen=True):
    """Evaluation against known labels. `metrics` are at the review threshold."""

    normal_classes: list[str] = msgspec.field(name="normal")
    anomalous_classes: list[str] = msgspec.field(name="anomalous")
    positive_count: int = msgspec.field(name="positives")
    negative_count: int = msgspec.field(name="negatives")
    auc: Estimate | None
    forest_auc: Estimate | None
    metrics: DetectionMetrics = msgspec.field(name="outcome")
    baselines: list[Baseline] = msgspec.field(name="rivals")


class AnomalousRow(FrozenStruct, frozen=True):
    """`reasons` are sorted strongest first. `label` is empty if it is missing or the row is in the holdout.

    `path_length` is the mean over the trees. It gives `forest_score`, which an extreme value raises to `score`.
    """

    line_number: int = msgspec.field(name="line")
    name: str
    score: float
    reasons: list[str]
    label: str
    path_length: float
    forest_score: float


class Result(FrozenStruct, frozen=True):
    """`histogram` counts scores in equal-width bins over [0, 1]. `threshold_points` are the selectable thresholds."""

    review_threshold: float = msgspec.field(name="review")
    block_threshold: float = msgspec.field(name="block")
    recommended_threshold: float | None = msgspec.field(name="recommended")
    action_counts: dict[str, int] = msgspec.field(name="actions")
    top_anomalies: list[AnomalousRow] = msgspec.field(name="ranked")
    evaluation: Evaluation | None
    candidate_thresholds: list[CandidateThreshold] = msgspec.field(name="marks")
    histogram: list[int]
    threshold_points: list[ThresholdPoint] = msgspec.field(name="cuts")
    tree_count: int = msgspec.field(name="trees")
    rows_per_tree: int
    expected_path_length: float
    rule: RuleComparison | None
