"""Parameters and result of the `predict` step (applying a saved model)."""

from typing import Annotated, Literal

import msgspec

from engine.schema import formatting
from engine.schema.base import FrozenStruct, PositiveInt, declare_option
from engine.schema.metrics import ConfusionMatrix, Estimate, MetricEstimates, MetricName
from engine.schema.recipe import Recipe
from engine.schema.steps.final import IntervalCoverage

ScoreType = Literal["probability", "score", "closeness", "anomaly score", "value"]

_MIN_RELATIVE_MAGNITUDE = 1e-6  # Limits a typical prediction to about 9 displayed digits.
_MAX_FIXED_POINT_RATIO = 1e9


class Params(FrozenStruct, frozen=True):
    """The model file, the input rows and the optional output columns."""

    model_file: Annotated[str | None, declare_option("The saved model", metavar="MODEL.tenfold")] = None
    input_file: Annotated[str | None, declare_option("The file to predict (the open table)", metavar="FILE")] = (
        msgspec.field(default=None, name="new_rows")
    )
    line_number: Annotated[PositiveInt | None, declare_option("Explain the row on this line of the file")] = (
        msgspec.field(default=None, name="line")
    )
    cell_values: Annotated[
        dict[str, str], declare_option("Set a value in a new row, or in the --line row", metavar="COL=VALUE")
    ] = msgspec.field(default={}, name="value")
    include_reasons: Annotated[bool, declare_option("Add a column with the reasons for each prediction")] = (
        msgspec.field(default=False, name="reasons")
    )
    include_shap: Annotated[bool, declare_option("Add shap_base and each feature's SHAP value")] = msgspec.field(
        default=False, name="shap"
    )
    include_flags: Annotated[bool, declare_option("Add a column with each row's data quality flags")] = msgspec.field(
        default=False, name="flags"
    )


class ColumnDrift(FrozenStruct, frozen=True):
    """One column compared with its training distribution. `psi` is the population stability index."""

    name: str
    psi: float | None = msgspec.field(name="drift")
    has_drift: bool
    unseen_count: int = msgspec.field(name="unseen")
    out_of_range_count: int = msgspec.field(name="far_out")
    unparsable_count: int = msgspec.field(name="unreadable")
    missing_count: int = msgspec.field(name="missing")
    train_histogram: list[float]
    new_histogram: list[float]


class FeatureContribution(FrozenStruct, frozen=True):
    """`effect` is the SHAP value of a cell, and `typical_value` is its column's training median or mode.

    It explains the score of the positive class for a binary classifier, and otherwise that of the predicted outcome.
    A regressor's score is its prediction.
    """

    column: str
    typical_value: str = msgspec.field(name="typical")
    effect: float
    words: list[str] = []  # For a text column, the words with the largest effect.

    def format_effect(self, score_type: ScoreType) -> str:
        """Format `effect` with its sign: in the target's units, or in percentage points with a significant digit."""
        if score_type == "value":
            return f"{'+' if self.effect > 0 else ''}{formatting.format_quantity(self.effect)}"
        points = 100 * self.effect
        return f"{points:+.1f}" if abs(points) >= 0.1 else f"{points:+.1g}"


class ExplainedRow(FrozenStruct, frozen=True):
    """One row's prediction and its explanation. `outcome_index` is an index into `Result.outcomes`."""

    line_number: int = msgspec.field(name="line")  # 0 for a row that is not from a file.
    id: str
    cells: dict[str, str]
    outcome_index: int = msgspec.field(name="outcome")
    scores: list[float] = msgspec.field(name="support")
    actual: str | None
    flags: str
    reasons: list[FeatureContribution]
    decision_path: list[str] = []  # The conditions from the root. Empty unless the model is a single decision tree.
    prediction: Estimate | None = None  # A regressor's prediction and its interval.


class PredictionDistribution(FrozenStruct, frozen=True):
    """A regressor's predictions. `quartiles` and the histogram describe a uniform sample of `sample_size` rows.

    `counts` has one entry fewer than `edges`, so it is empty if all predictions are equal.
    """

    minimum: float
    quartiles: list[float]
    maximum: float
    mean: float
    edges: list[float]
    counts: list[int]
    sample_size: int

    def format_value(self, value: float) -> str:
        """Format the prediction or bound `value`, with enough digits to tell typical predictions apart."""
        lower_quartile, median, upper_quartile = self.quartiles
        spread = upper_quartile - lower_quartile or self.maximum - self.minimum or abs(median)
        magnitude = max(spread, _MIN_RELATIVE_MAGNITUDE * abs(median))
        return formatting.format_quantity(value, magnitude if abs(value) < _MAX_FIXED_POINT_RATIO * magnitude else None)


class Result(FrozenStruct, frozen=True):
    """`saved_score` was measured when the model was saved; `metrics` are on the new rows, if they are labelled."""

    recipe: Recipe
    training_source: str
    file: str | None  # None for a row given only by `cell_values`.
    row_count: int = msgspec.field(name="rows")
    score_type: ScoreType
    outcomes: list[str]
    counts: list[int]
    column_drifts: list[ColumnDrift] = msgspec.field(name="checks")
    explained_rows: list[ExplainedRow] = msgspec.field(name="explained")
    # The categories seen in training, by column, most frequent first.
    categories: dict[str, list[str]] = msgspec.field(name="labels")
    positive: str | None
    target: str | None = None
    metric: MetricName | None = None
    saved_score: Estimate | None = msgspec.field(default=None, name="tested")
    metrics: MetricEstimates | None = None
    confusion: ConfusionMatrix | None = None
    # The rows outside the model's `--where`. None if it has none, or if the rows lack a column that it reads.
    filtered_count: int | None = msgspec.field(default=None, name="filtered")
    # The rest is set only for a regressor, whose one outcome is its target.
    coverage: float | None = None
    intervals: IntervalCoverage | None = None  # On the labelled rows.
    distribution: PredictionDistribution | None = None
    prediction_drift: ColumnDrift | None = None
