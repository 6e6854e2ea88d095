"""Predictions paired with true labels: the input of every metric."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from engine.array_models.prediction_intervals import ConformalIntervals, fit_conformal_intervals
from engine.evaluation.confidence_intervals import MIN_GROUPS_FOR_VARIANCE, SamplingDesign, compute_mean_interval
from engine.evaluation.ranking_strata import build_ranking_strata, find_uneven_folds
from engine.problem.classification import CLASSIFICATION
from engine.problem.groups import count_groups
from engine.problem.problem import Problem
from engine.problem.problem_type import ProblemType
from engine.problem.regression import REGRESSION
from engine.problem.response import apply_threshold, compute_predictions
from engine.problem.target import MAX_TARGET_MAGNITUDE, find_class_index
from engine.schema import formatting
from engine.schema.exceptions import UsageError
from engine.schema.metrics import Estimate, MetricName
from engine.schema.problem_types import ResponseMethod
from engine.tables.array_types import Array
from engine.tables.column import Column
from engine.tables.row_export import RowExport

_MAX_PLOTTED_ROWS = 1000
_INTERVAL_FOLD_COUNT = 5
_MAX_CROSS_FITTING_ROWS = 50_000


@dataclass(frozen=True)
class Predictions:
    """The target, the response and the predictions of the table rows `row_indices`."""

    row_indices: Array
    y: Array
    groups: Array
    response: Array  # Rows × outputs: probabilities, scores, one-hot labels or values, as `response_method` says.
    y_pred: Array
    positive_index: int
    response_method: ResponseMethod = "probability"
    fold_indices: Array | None = None  # Each row's fold index, or None if these are not out-of-fold predictions.
    variance_reference: Predictions | None = None  # Other rows' predictions, which help to estimate the variance.
    is_baseline: bool = False
    table_times: Array | None = None  # The `--time` value of every table row.
    intervals: ConformalIntervals | None = None  # For a regressor's test set, calibrated on other rows.

    @property
    def is_regression(self) -> bool:
        return self.response_method == "value"

    @property
    def problem_type(self) -> ProblemType:
        return REGRESSION if self.is_regression else CLASSIFICATION

    @property
    def row_errors(self) -> Array:
        """The error of each row: whether it is misclassified, or its absolute residual."""
        return self.problem_type.compute_row_errors(self.y, self.y_pred)

    @property
    def output_count(self) -> int:
        return int(self.response.shape[1])

    @cached_property
    def group_count(self) -> int:
        return count_groups(self.groups)

    @property
    def has_few_groups(self) -> bool:
        """Whether rows are grouped, in too few groups for a reliable between-group variance."""
        return self.group_count < min(MIN_GROUPS_FOR_VARIANCE, len(self.y))

    @cached_property
    def design(self) -> SamplingDesign:
        design = SamplingDesign.create(self.problem_type.get_strata(self.y), self.groups, self.fold_indices)
        if self.table_times is None or not self.is_regression:
            return design
        return design.with_times(self.table_times[self.row_indices])

    @cached_property
    def uneven_folds(self) -> list[Array]:
        """Each fold's row mask if the folds differ in base rate, else []."""
        return [] if self.fold_indices is None or self.is_regression else find_uneven_folds(self.y, self.fold_indices)

    def get_ranking_strata(self, class_index: int) -> list[tuple[Array, float]]:
        """Return the (row mask, weight) of each set of rows within which the scores of `class_index` are ranked."""
        return build_ranking_strata(self.y == class_index, self.uneven_folds)

    @cached_property
    def estimates(self) -> dict[MetricName, Estimate | None]:
        """The results of `scoring.estimate_metric` so far, since findings repeat them."""
        return {}

    def estimate_mean(self, values: Array) -> Estimate:
        """Return the mean of the per-row `values`, with an interval that allows for groups and correlation in time."""
        mean = compute_mean_interval(values, self.groups, self.fold_indices is not None)
        if self.table_times is None:
            return mean
        variance = self.design.compute_variance((values - mean.value) / len(values))
        margin = max(mean.high - mean.value, self.design.compute_margin(variance))
        return Estimate(mean.value, mean.value - margin, mean.value + margin)

    def select_rows(self, mask: Array) -> Predictions:
        """Return the predictions selected by `mask`."""
        return replace(
            self,
            row_indices=self.row_indices[mask],
            y=self.y[mask],
            groups=self.groups[mask],
            response=self.response[mask],
            y_pred=self.y_pred[mask],
            fold_indices=None if self.fold_indices is None else self.fold_indices[mask],
        )

    def sample_plotted_indices(self, seed: int) -> Array:
        """Return the sorted indices of a random sample that is small enough for a scatter plot."""
        row_count = len(self.y)
        return np.sort(np.random.default_rng(seed).choice(row_count, min(row_count, _MAX_PLOTTED_ROWS), replace=False))

    def with_response(self, response: Array, threshold: float | None = None) -> Predictions:
        """Return a copy with `response`, and with `y_pred` recomputed at `threshold`."""
        return replace(self, response=response, y_pred=compute_predictions(response, self.positive_index, threshold))

    def build_baseline(self) -> Predictions:
        """Return the predictions of the baseline for the same rows: their majority class, or their mean."""
        return self._baseline

    @cached_property
    def _baseline(self) -> Predictions:
        constant = self.problem_type.compute_baseline_response(self.y, self.output_count)
        return replace(
            self,
            response=np.broadcast_to(constant, self.response.shape),
            y_pred=np.full(len(self.y), constant[0] if self.is_regression else constant.argmax()),
            response_method="value" if self.is_regression else "probability",
            variance_reference=self.variance_reference and self.variance_reference.build_baseline(),
            is_baseline=True,
        )

    def as_test_set(self, oof_predictions: Predictions) -> Predictions:
        """Return these predictions as one model's test set.

        `oof_predictions` inform the variance if there are few groups, or in regression, whose errors have tails.
        They also calibrate a regressor's prediction intervals.
        """
        return replace(
            self,
            fold_indices=None,
            variance_reference=oof_predictions if self.has_few_groups or self.is_regression else None,
            intervals=oof_predictions.calibrate_intervals() if self.is_regression else None,
        )

    def calibrate_intervals(self, selection: Array | slice = slice(None)) -> ConformalIntervals | None:
        """Return the prediction intervals that the rows in `selection` give, or None if there are fewer than 2."""
        y = self.y[selection]
        return fit_conformal_intervals(y, self.y_pred[selection]) if len(y) >= 2 else None

    def compute_bounds(self, coverage: float) -> tuple[Array, Array]:
        """Return the bounds of each row's prediction interval, or NaN if too few rows are left to calibrate it.

        Without `intervals`, they are cross-fitted by fold or by group, so that no residual sets its own interval.
        """
        if self.intervals:
            return self.intervals.compute_bounds(self.y_pred, coverage)
        blocks = self.fold_indices if self.fold_indices is not None and np.ptp(self.fold_indices) else self.groups
        fold_indices = np.unique(blocks, return_inverse=True)[1] % _INTERVAL_FOLD_COUNT
        low, high = np.full((2, len(self.y)), np.nan)
        stride = 1 + len(self.y) // _MAX_CROSS_FITTING_ROWS
        for fold_index in np.unique(fold_indices):
            mask = fold_indices == fold_index
            if intervals := self.calibrate_intervals(np.flatnonzero(~mask)[::stride]):
                low[mask], high[mask] = intervals.compute_bounds(self.y_pred[mask], coverage)
        return low, high

    def compute_confusion_matrix(self) -> Array:
        """Return row counts indexed by [actual class, predicted class]."""
        counts = np.bincount(self.y * self.output_count + self.y_pred, minlength=self.output_count**2)
        return counts.reshape(self.output_count, self.output_count)

    def to_rows(self, problem: Problem, selection: Array | None = None) -> RowExport:
        """Return the table with prediction columns, limited to `selection` (an index into these predictions).

        If `selection` is None, all rows are included and holdout rows have empty predictions.
        """
        table = problem.table
        y_pred = np.full(table.row_count, -1, self.y_pred.dtype if self.is_regression else int)
        y_pred[self.row_indices] = self.y_pred
        response = np.full((table.row_count, self.output_count), np.nan)
        if self.response_method != "label" and (self.response_method != "score" or self.fold_indices is not None):
            response[self.row_indices] = self.response
        columns = self.problem_type.build_prediction_columns(y_pred, response, problem.classes)
        if self.is_regression:
            bounds = np.full((2, table.row_count), np.nan)
            bounds[:, self.row_indices] = self.compute_bounds(problem.study.coverage)
            columns |= {"prediction_low": bounds[0], "prediction_high": bounds[1]}
        return RowExport(table, columns, None if selection is None else self.row_indices[selection])


def read_external_predictions(problem: Problem, threshold: float | None) -> Predictions:
    """Return the predictions stored in the columns named by `--scores` and `--predictions`."""
    row_indices = problem.development_indices
    response, y_pred, response_method = (
        _read_regressor_output(problem) if problem.is_regression else _read_classifier_output(problem, threshold)
    )
    return Predictions(
        row_indices,
        problem.y[row_indices],
        problem.groups[row_indices],
        response,
        y_pred,
        problem.positive_index,
        response_method,
        table_times=problem.times,
    )


def _read_regressor_output(problem: Problem) -> tuple[Array, Array, ResponseMethod]:
    """Return the response, the predictions and the response method. Either flag may name the column."""
    name, *other_names = {problem.study.score_column, problem.study.prediction_column} - {None}
    if other_names:
        raise UsageError(
            "A regression has one column of predictions. Give --scores or --predictions, not both.",
            option="predictions",
        )
    assert name is not None
    values = _require_values(problem, problem.table.get_number_column(name), "number")
    if (magnitude := np.abs(values).max()) > MAX_TARGET_MAGNITUDE:
        raise UsageError(f"{name!r} reaches ±{magnitude:.3g}. Predictions must be within ±{MAX_TARGET_MAGNITUDE:g}.")
    return values[:, None], values, "value"


def _read_classifier_output(problem: Problem, threshold: float | None) -> tuple[Array, Array, ResponseMethod]:
    """Return the response, the predicted classes and the response method."""
    study, output_count = problem.study, len(problem.classes)
    y_pred = None if study.prediction_column is None else _read_predicted_classes(problem, study.prediction_column)
    response_method: ResponseMethod = "label"
    if study.score_column is None:
        assert y_pred is not None
        probabilities = np.eye(output_count)[y_pred]
    elif output_count > 2:
        hint = ", or --task regression" if problem.table.columns[problem.target.name].is_numeric else ""
        raise UsageError(
            f"One column of scores cannot describe {output_count} classes. Use --predictions alone{hint}.",
            option="predictions",
        )
    else:
        scores = _require_values(problem, problem.table.get_number_column(study.score_column), "number")
        response_method = "probability" if ((scores >= 0) & (scores <= 1)).all() else "score"
        probabilities = np.column_stack([1 - scores, scores] if problem.positive_index else [scores, 1 - scores])
        if y_pred is None or threshold is not None:
            y_pred = apply_threshold(probabilities, problem.positive_index, threshold)
    return probabilities, y_pred, response_method


def _read_predicted_classes(problem: Problem, column_name: str) -> Array:
    column = problem.table.get_categorical_column(column_name)
    codes = _require_values(problem, column, "label")
    y_pred = np.array([find_class_index(label, problem.classes) for label in column.categories])[codes]
    if (y_pred < 0).any():
        unknown_labels = [repr(column.categories[code]) for code in np.unique(codes[y_pred < 0])]
        raise UsageError(
            f"{column_name!r} contains labels that are not in {problem.target.name!r}: "
            f"{formatting.format_list(unknown_labels)}. Use the same labels or, if these are scores, use --scores.",
            option="scores",
        )
    return np.asarray(y_pred)


def _require_values(problem: Problem, column: Column, value_type: str) -> Array:
    """Return the development rows of `column`. Raise `UsageError` if any of them is missing."""
    row_indices = problem.development_indices
    if len(missing_indices := row_indices[column.missing_mask[row_indices]]):
        raise UsageError(
            f"{column.name!r} has no {value_type} in {formatting.format_count(len(missing_indices), 'row')}, "
            f"the first on {problem.table.format_row_name(missing_indices[0])}. Fill or remove those rows."
        )
    return np.asarray(column.values[row_indices])
