"""The interface that separates shared supervised code from the type of the target."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from engine.schema.exceptions import UsageError
from engine.schema.metrics import MetricName, list_metric_names
from engine.schema.problem_types import INAPPLICABLE_OPTIONS, ProblemTypeName
from engine.schema.recipe import Recipe
from engine.schema.study import Study
from engine.tables.array_types import Array
from engine.tables.column import Column
from engine.tables.table import Table


@dataclass(frozen=True)
class ProblemType(ABC):
    """The operations that differ between supervised problem types. An instance holds no data.

    A model's response is always a matrix of rows × outputs, so that pooling, voting and inspection are shared.
    `fallback_metric` replaces a metric that a model's response does not support.
    """

    name: ProblemTypeName
    fallback_metric: MetricName

    @property
    def metric_names(self) -> list[MetricName]:
        """The metrics that apply to this problem type."""
        return list_metric_names(self.name)

    def validate_options(self, options: Study | Recipe, target_name: str) -> None:
        """Raise `UsageError` that names the first of `options` that this problem type cannot apply."""
        values = options.to_dict()
        defaults = (Recipe() if isinstance(options, Recipe) else Study(options.source)).to_dict()
        for name in INAPPLICABLE_OPTIONS[self.name]:
            if values.get(name) != defaults.get(name):
                raise self.make_option_error(name, target_name)
        if (metric := values.get("metric")) and metric not in self.metric_names:
            raise UsageError(
                f"--metric {metric} does not apply to {self.name}, the task for {target_name!r}. "
                f"Choose from: {', '.join(self.metric_names)}.",
                option="metric",
            )

    def make_option_error(self, option: str, target_name: str) -> UsageError:
        """Return the error for the option with the external name `option`, which this problem type cannot apply."""
        return UsageError(
            f"--{option.replace('_', '-')} does not apply to {self.name}, the task for {target_name!r}. "
            "Remove it, or change --task.",
            option=option,
        )

    @abstractmethod
    def encode_target(self, table: Table, study: Study) -> Column:
        """Return the target column of `study` as numbers, or raise `UsageError` if it cannot be learned."""

    @abstractmethod
    def get_labeled_mask(self, y: Array) -> Array:
        """Return which rows of the encoded target `y` have a value."""

    @abstractmethod
    def get_strata(self, y: Array) -> Array:
        """Return the stratum of each row, which splits keep balanced."""

    @abstractmethod
    def select_default_metric(self, y: Array, output_count: int, positive_index: int) -> MetricName:
        """Return the metric that ranks models trained on the labels `y`."""

    @abstractmethod
    def compute_baseline_response(self, y: Array, output_count: int) -> Array:
        """Return the response of the best constant model for the labels `y`, as a vector of `output_count` values."""

    @abstractmethod
    def compute_row_errors(self, y: Array, y_pred: Array) -> Array:
        """Return the error of each row."""

    @abstractmethod
    def build_prediction_columns(self, y_pred: Array, response: Array, output_names: Sequence[str]) -> dict[str, Array]:
        """Return the columns that an export adds to each row, by column name."""
