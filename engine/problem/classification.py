"""The classification problem type. `y` holds class indices, with -1 for an unlabeled row."""

from collections.abc import Sequence

import numpy as np

from engine.problem.problem_type import ProblemType
from engine.problem.target import read_target
from engine.schema.metrics import MetricName
from engine.schema.study import Study
from engine.tables.array_types import Array
from engine.tables.column import Column
from engine.tables.table import Table

_RARE_CLASS_FRACTION = 0.1


class Classification(ProblemType):
    """Prediction of a class. The response has one column per class."""

    def encode_target(self, table: Table, study: Study) -> Column:
        return read_target(table, study)

    def get_labeled_mask(self, y: Array) -> Array:
        return y >= 0

    def get_strata(self, y: Array) -> Array:
        return y

    def select_default_metric(self, y: Array, output_count: int, positive_index: int) -> MetricName:
        is_positive_rare = output_count == 2 and np.mean(y == positive_index) < _RARE_CLASS_FRACTION
        return "average_precision" if is_positive_rare else "auc"

    def compute_baseline_response(self, y: Array, output_count: int) -> Array:
        return np.bincount(y, minlength=output_count) / len(y)

    def compute_row_errors(self, y: Array, y_pred: Array) -> Array:
        return np.asarray(y != y_pred)

    def build_prediction_columns(self, y_pred: Array, response: Array, output_names: Sequence[str]) -> dict[str, Array]:
        labels = np.array([*output_names, None], object)[y_pred]  # -1, a row without a prediction, selects None.
        return {"prediction": labels} | {f"p_{name}": response[:, index] for index, name in enumerate(output_names)}


CLASSIFICATION = Classification("classification", fallback_metric="balanced_accuracy")
