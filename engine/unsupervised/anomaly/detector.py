"""Unsupervised anomaly detector: an isolation forest combined with a per-column extreme value check."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from engine.runtime.job import Job
from engine.runtime.tasks import SharedValue, Task
from engine.schema.exceptions import UsageError
from engine.schema.steps.anomaly import ACTIONS
from engine.schema.steps.hyperparameters import IsolationForestHyperparameters
from engine.tables.array_types import Array
from engine.tables.column import Column
from engine.unsupervised.anomaly.column_statistics import ColumnStatistics, explain_anomalies, fit_column_statistics
from engine.unsupervised.dataset import UnsupervisedDataset
from engine.unsupervised.null_reference import generate_null_references

if TYPE_CHECKING:
    from sklearn.ensemble import IsolationForest

MAX_FIT_ROWS = 20_000  # Each tree subsamples 256 of these rows.
_MAX_FLAGGED_FRACTION = 0.1
_ROWS_PER_TASK = 40_000
_ROWS_PER_BLOCK = 8192  # Chosen so that one block stays in the CPU cache across all trees.
_NULL_REFERENCE_ROWS = 3000
_MAX_NULL_TREES = 100
_NULL_FLAGGED_FRACTION = 0.005
_SCORE_MARGIN = 0.02  # Approximate score difference between forests fitted on similar tables.
_MAX_DISCRETE_VALUES = 5


@dataclass(frozen=True)
class AnomalyDetector:
    """Flags scores >= `review_threshold` for review and blocks scores >= `block_threshold`."""

    column_statistics: list[ColumnStatistics]
    forest: Any  # scikit-learn's `IsolationForest`, or its stored form.
    review_threshold: float
    block_threshold: float

    def compute_scores(self, columns: Mapping[str, Column]) -> Array:
        """Return anomaly scores in [0, 1]. Higher is more anomalous."""
        return _combine_scores(
            _compute_forest_scores(self.forest, _transform_columns(self.column_statistics, columns)),
            _compute_max_extreme_ratios(self.column_statistics, columns),
        )

    def assign_actions(self, scores: Array) -> Array:
        """Return the index into `ACTIONS` for each score."""
        return np.searchsorted([self.review_threshold, self.block_threshold], scores, side="right")

    def build_output_columns(
        self, columns: Mapping[str, Column], scores: Array | None = None, explained_indices: Array | None = None
    ) -> dict[str, Array]:
        """Return the `anomaly_score`, `action` and `reasons` columns.

        Reasons are computed for `explained_indices`, which defaults to all rows that are not approved.
        """
        scores = self.compute_scores(columns) if scores is None else scores
        actions, reasons = self.assign_actions(scores), np.full(len(scores), None)
        row_indices = np.flatnonzero(actions) if explained_indices is None else explained_indices
        reasons[row_indices] = [
            " · ".join(row_reasons) for row_reasons in explain_anomalies(self.column_statistics, columns, row_indices)
        ]
        return {"anomaly_score": scores, "action": np.array(ACTIONS, object)[actions], "reasons": reasons}


@dataclass(frozen=True)
class AnomalyScores:
    """Scores of the rows of the fitted table. Similar data without anomalies rarely reaches `null_threshold`."""

    column_statistics: list[ColumnStatistics]
    forest: IsolationForest
    forest_scores: Array  # Before the adjustment by `extreme_ratios`.
    extreme_ratios: Array
    scores: Array
    null_threshold: float

    def get_contamination_threshold(self, contamination: float) -> float:
        """Return the threshold that flags the fraction `contamination` of the rows."""
        return round(float(np.quantile(self.scores, 1 - contamination)), 5)

    @property
    def expected_path_length(self) -> float:
        """The mean path length c(n) of a random binary tree with the n rows of one isolation tree."""
        row_count = int(self.forest.max_samples_)
        if row_count <= 2:
            return row_count - 1.0
        return float(2 * (np.log(row_count - 1) + np.euler_gamma) - 2 * (row_count - 1) / row_count)

    def compute_path_length(self, row_index: int) -> float:
        """Return the row's mean path length h over the trees, from its forest score 2^(-h / c(n))."""
        return float(-self.expected_path_length * np.log2(self.forest_scores[row_index]))

    def get_top_indices(self, count: int) -> Array:
        """Return the indices of the `count` highest scores, breaking ties by extreme ratio."""
        return np.lexsort((-self.extreme_ratios, -self.scores))[:count]


def score_dataset(
    job: Job, dataset: UnsupervisedDataset, hyperparameters: IsolationForestHyperparameters
) -> AnomalyScores:
    """Fit the detector on `dataset` without labels and score all of its rows."""
    forest_params = _build_forest_params(hyperparameters, min(dataset.row_count, MAX_FIT_ROWS), len(dataset.columns))
    column_statistics = [fit_column_statistics(column) for column in dataset.columns.values()]
    points = _transform_columns(column_statistics, dataset.columns)
    discrete_spans = [
        (index, index + 1)
        for index, column in enumerate(dataset.columns.values())
        if not column.is_numeric or column.unique_count <= _MAX_DISCRETE_VALUES
    ]
    fit_task = Task(_fit_forest, SharedValue(points[dataset.sample_indices(MAX_FIT_ROWS)]), forest_params, fit_count=1)
    chunks = np.array_split(points, -(-len(points) // _ROWS_PER_TASK))
    tasks: list[Task[Any]] = [
        fit_task,
        Task(_compute_null_score, points[dataset.sample_indices(_NULL_REFERENCE_ROWS)], discrete_spans, forest_params),
        *(Task(_compute_forest_scores, fit_task, SharedValue(chunk)) for chunk in chunks),
    ]
    forest, null_score, *chunk_scores = job.gather_results(tasks, "forest")
    forest_scores = np.concatenate(chunk_scores)
    extreme_ratios = _compute_max_extreme_ratios(column_statistics, dataset.columns)
    scores = _combine_scores(forest_scores, extreme_ratios)
    # Rows with extreme values do not count toward the limit, or a few of them would hide one another.
    ordinary_scores = forest_scores[extreme_ratios <= 1] if extreme_ratios.min() <= 1 else forest_scores
    limit_score = float(np.quantile(ordinary_scores, 1 - _MAX_FLAGGED_FRACTION, method="higher"))
    null_threshold = max(null_score + _SCORE_MARGIN, limit_score)
    return AnomalyScores(
        column_statistics,
        forest,
        forest_scores,
        extreme_ratios,
        scores,
        min(float(np.ceil(null_threshold * 200) / 200), 0.995),
    )


def _transform_columns(column_statistics: list[ColumnStatistics], columns: Mapping[str, Column]) -> Array:
    return np.column_stack(
        [statistics.transform_column(columns[statistics.column]).astype(np.float32) for statistics in column_statistics]
    )


def _compute_max_extreme_ratios(column_statistics: list[ColumnStatistics], columns: Mapping[str, Column]) -> Array:
    return np.asarray(
        reduce(
            np.maximum,
            (statistics.compute_extreme_ratios(columns[statistics.column]) for statistics in column_statistics),
        )
    )


def _combine_scores(forest_scores: Array, extreme_ratios: Array) -> Array:
    """Divide `1 - forest_scores` by `extreme_ratios` where the ratio exceeds 1, so a ratio of 2 halves it."""
    return np.asarray(1 - (1 - forest_scores) / np.maximum(extreme_ratios, 1))


def _build_forest_params(
    hyperparameters: IsolationForestHyperparameters, row_count: int, column_count: int
) -> dict[str, Any]:
    """Return the arguments of `IsolationForest` that affect its scores, validated against the table's shape."""
    values = hyperparameters.to_dict()
    for name, total, noun in (("max_samples", row_count, "rows"), ("max_features", column_count, "features")):
        value = values[name]
        if value != "auto" and not 1 <= (value * total if isinstance(value, float) else value) <= total:
            raise UsageError(f"--param {name}={value} must select from 1 to {total:,} {noun}.", option="param")
    return {name: values[name] for name in ("n_estimators", "max_samples", "max_features", "bootstrap", "random_state")}


def _fit_forest(points: Array, forest_params: dict[str, Any]) -> IsolationForest:
    from sklearn.ensemble import IsolationForest

    return IsolationForest(**forest_params).fit(points)


def _compute_forest_scores(forest: IsolationForest, points: Array) -> Array:
    blocks = (points[start : start + _ROWS_PER_BLOCK] for start in range(0, len(points), _ROWS_PER_BLOCK))
    return -np.concatenate([np.empty(0), *(forest.score_samples(block) for block in blocks)])


def _compute_null_score(points: Array, discrete_spans: list[tuple[int, int]], forest_params: dict[str, Any]) -> float:
    """Return the `1 - _NULL_FLAGGED_FRACTION` score quantile of Gaussian data with the covariance of `points`."""
    null_points = generate_null_references(points.astype(float), discrete_spans, forest_params["random_state"])[0]
    forest_params = forest_params | {"n_estimators": min(forest_params["n_estimators"], _MAX_NULL_TREES)}
    if isinstance(forest_params["max_samples"], int):
        forest_params["max_samples"] = min(forest_params["max_samples"], len(points))
    null_scores = _compute_forest_scores(_fit_forest(null_points, forest_params), null_points)
    return float(np.quantile(null_scores, 1 - _NULL_FLAGGED_FRACTION))
