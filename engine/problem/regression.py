"""The regression problem type. `y` holds the target's values, with NaN for an unlabeled row."""

from collections.abc import Sequence

import numpy as np

from engine.problem.problem_type import ProblemType
from engine.problem.splitters import bin_by_quantile
from engine.problem.target import read_numeric_target
from engine.schema.metrics import MetricName
from engine.schema.study import Study
from engine.tables.array_types import Array
from engine.tables.column import Column
from engine.tables.table import Table


class Regression(ProblemType):
    """Prediction of a number. The response has one column, in the target's units."""

    def encode_target(self, table: Table, study: Study) -> Column:
        return read_numeric_target(table, study)

    def get_labeled_mask(self, y: Array) -> Array:
        return ~np.isnan(y)

    def get_strata(self, y: Array) -> Array:
        return bin_by_quantile(y)

    def select_default_metric(self, y: Array, output_count: int, positive_index: int) -> MetricName:
        return "rmse"

    def compute_baseline_response(self, y: Array, output_count: int) -> Array:
        return np.array([y.mean()])

    def compute_row_errors(self, y: Array, y_pred: Array) -> Array:
        return np.asarray(np.abs(y - y_pred))

    def build_prediction_columns(self, y_pred: Array, response: Array, output_names: Sequence[str]) -> dict[str, Array]:
        return {"prediction": response[:, 0]}


REGRESSION = Regression("regression", fallback_metric="rmse")
