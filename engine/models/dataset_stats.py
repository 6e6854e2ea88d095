"""The dataset properties on which model defaults depend."""

from dataclasses import dataclass

from engine.schema.problem_types import ProblemTypeName


@dataclass(frozen=True)
class DatasetStats:
    """The dataset properties that determine the default model, its estimator and its default hyperparameters."""

    row_count: int
    column_count: int
    has_text: bool
    problem_type: ProblemTypeName = "classification"
    output_count: int = 2  # The number of classes, or 1 for regression.

    @property
    def is_high_dimensional(self) -> bool:
        """Whether the features are so many, relative to the rows, that a linear model is the safest default."""
        return self.has_text or self.column_count > self.row_count / 2
