"""The registry of metrics, and the types that hold scores."""

from typing import Literal

import msgspec

from engine.schema.base import FrozenStruct
from engine.schema.problem_types import ProblemTypeName, ResponseMethod

MetricName = Literal[
    "accuracy", "error_rate", "balanced_accuracy", "precision", "recall", "f1", "specificity",
    "mcc", "kappa", "auc", "average_precision", "log_loss", "brier",
    "rmse", "mae", "median_ae", "r2", "mape",
]  # fmt: skip

# "wilson" is for the range 0 to 1, "correlation" for the range -1 to 1, "log" for a positive loss,
# "heavy_tailed" for a mean of row losses that a few rows can dominate, and "r2" for that metric.
IntervalMethod = Literal["wilson", "correlation", "log", "heavy_tailed", "r2"]


class Metric(FrozenStruct, frozen=True):
    """The definition of one metric.

    `response_method` is the least informative model output that the metric can score. `abbreviation` replaces `title`
    in narrow columns. `has_degenerate_baseline` means that a constant prediction scores 0, 1 or nothing, whatever the
    data, so that a comparison with it says nothing about a model. The `unit` "target" is that of the target column.
    """

    name: MetricName
    title: str
    abbreviation: str | None = None
    problem_type: ProblemTypeName = "classification"
    greater_is_better: bool = True
    response_method: ResponseMethod = "label"
    interval_method: IntervalMethod = "wilson"
    best_value: float = 1.0
    unit: Literal["nats", "target"] | None = None
    has_degenerate_baseline: bool = False

    @property
    def influence_function(self) -> str:
        """The import string of the function that returns the metric's value and each row's influence on it."""
        return f"engine.evaluation.{self.problem_type}_metrics:compute_{self.name}"

    @property
    def depends_on_threshold(self) -> bool:
        """Whether the metric scores predicted labels, which change with the decision threshold."""
        return self.response_method == "label"

    def supports_response(self, response_method: ResponseMethod) -> bool:
        """Return whether the metric can score the output of a model with `response_method`."""
        return self.depends_on_threshold or response_method in (self.response_method, "probability")


def _declare_regression_loss(
    name: MetricName,
    title: str,
    unit: Literal["target"] | None = "target",
    interval_method: IntervalMethod = "heavy_tailed",
) -> Metric:
    return Metric(
        name,
        title,
        problem_type="regression",
        greater_is_better=False,
        response_method="value",
        interval_method=interval_method,
        best_value=0,
        unit=unit,
    )


METRICS: dict[MetricName, Metric] = {
    metric.name: metric
    for metric in (
        Metric("accuracy", "accuracy"),
        Metric("error_rate", "error rate", greater_is_better=False, best_value=0),
        Metric("balanced_accuracy", "balanced accuracy"),
        Metric("precision", "precision", has_degenerate_baseline=True),
        Metric("recall", "recall", has_degenerate_baseline=True),
        Metric("f1", "F1", has_degenerate_baseline=True),
        Metric("specificity", "specificity", has_degenerate_baseline=True),
        Metric("mcc", "MCC", interval_method="correlation", has_degenerate_baseline=True),
        Metric("kappa", "kappa", interval_method="correlation"),
        Metric("auc", "AUC", response_method="score"),
        Metric("average_precision", "average precision", abbreviation="AP", response_method="score"),
        Metric(
            "log_loss",
            "log loss",
            greater_is_better=False,
            response_method="probability",
            interval_method="log",
            best_value=0,
            unit="nats",
        ),
        Metric(
            "brier",
            "Brier score",
            greater_is_better=False,
            response_method="probability",
            interval_method="log",
            best_value=0,
        ),
        _declare_regression_loss("rmse", "RMSE"),
        _declare_regression_loss("mae", "MAE"),
        _declare_regression_loss("median_ae", "median AE", interval_method="log"),
        Metric("r2", "R²", problem_type="regression", response_method="value", interval_method="r2"),
        _declare_regression_loss("mape", "MAPE", unit=None),
    )
}

Verdict = Literal["better", "tie", "worse"]
VERDICT_VERBS: dict[Verdict, str] = {
    "better": "beats",
    "tie": "does not differ significantly from",
    "worse": "is worse than",
}


class Estimate(FrozenStruct, frozen=True):
    """A point estimate with its 95% confidence interval."""

    value: float
    low: float
    high: float


MetricEstimates = dict[MetricName, Estimate | None]


class PairedDifference(FrozenStruct, frozen=True):
    """A paired comparison of two models. `difference` is positive when the first is better."""

    difference: Estimate = msgspec.field(name="amount")
    verdict: Verdict


class ConfusionMatrix(FrozenStruct, frozen=True):
    """`counts[i][j]` is the number of rows with actual class `labels[i]` and predicted class `labels[j]`."""

    labels: list[str]
    counts: list[list[int]]


class ResidualBin(FrozenStruct, frozen=True):
    """The residuals (actual minus predicted) of one range or category, which is at `position` on a plot's x axis."""

    label: str
    position: float | None  # None for the rows where a number is missing.
    row_count: int = msgspec.field(name="rows")
    mean_actual: float
    mean_prediction: float
    mean_residual: Estimate
    mae: Estimate


def list_metric_names(task: ProblemTypeName | None) -> list[MetricName]:
    """Return the metrics that apply to `task`, or all metrics if it is None."""
    return [name for name, metric in METRICS.items() if task in (None, metric.problem_type)]
