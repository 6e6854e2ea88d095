"""Permutation importance: the decrease in a fold's score when one column is permuted across its validation rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from engine.evaluation import scoring
from engine.evaluation.confidence_intervals import (
    MIN_GROUPS_FOR_VARIANCE,
    compute_clustered_variance,
    compute_critical_value,
)
from engine.evaluation.predictions import Predictions
from engine.evaluation.scoring import compute_metric
from engine.inspection.column_perturbation import ColumnPerturber
from engine.problem.problem import Dataset, Problem
from engine.problem.response import compute_predictions
from engine.runtime.tasks import Task
from engine.schema.exceptions import UndefinedMetricError
from engine.schema.metrics import METRICS, Estimate, MetricName
from engine.schema.recipe import Recipe
from engine.tables.array_types import Array
from engine.training import cross_validation
from engine.training.cross_validation import FoldResult
from engine.training.fit_errors import translate_fit_errors

MAX_PERMUTED_ROWS = 5000
MAX_PARTIAL_DEPENDENCE_ROWS = 100


@dataclass(frozen=True)
class PermutationConfig:
    """Permutation settings. `grid_rows` maps each column to the rows that hold its partial dependence grid."""

    recipe: Recipe
    metric: MetricName
    positive_class: int
    repeat_count: int
    seed: int
    grid_rows: Mapping[str, list[int]]


@dataclass(frozen=True)
class ScoreDecrease:
    """The score decrease and partial dependence of one column on one fold."""

    metric: MetricName
    mean: float
    variance: float
    group_count: int
    partial_dependence: list[float]


ScoreDecreases = dict[str, ScoreDecrease]


def get_feature_names(problem: Problem, recipe: Recipe) -> list[str]:
    """Return the names of the feature columns that `recipe` uses."""
    return cross_validation.build_fit_spec(problem, recipe).recipe.columns or list(problem.dataset.value.columns)


def create_permutation_task(
    problem: Problem, fit_task: Task[FoldResult], column_names: Sequence[str], config: PermutationConfig
) -> Task[ScoreDecreases]:
    """Create the task that permutes `column_names` on the fold of `fit_task`.

    Its result is empty if the metric is undefined on that fold, for example because it has a single class.
    """
    return Task(_permute_columns, fit_task, problem.dataset, tuple(column_names), config)


def estimate_importance(decreases: Sequence[ScoreDecrease]) -> Estimate:
    """Return the mean of one column's per-fold `decreases`, with a 95% confidence interval."""
    mean = float(np.mean([decrease.mean for decrease in decreases]))
    group_count = sum(decrease.group_count for decrease in decreases)
    variance = sum(decrease.variance for decrease in decreases)
    if group_count < MIN_GROUPS_FOR_VARIANCE:  # With about one group per fold, groups vary only between folds.
        variance = max(variance, sum((decrease.mean - mean) ** 2 for decrease in decreases))
    half_width = compute_critical_value(group_count, True) * variance**0.5 / len(decreases)
    return Estimate(mean, mean - half_width, mean + half_width)


def normalize_importances(importances: Sequence[float]) -> list[float]:
    """Return each of `importances` as a fraction of their sum, after clipping negative values to 0."""
    clipped = np.maximum(importances, 0)
    return [float(fraction) for fraction in clipped / (clipped.sum() or 1)]


def _permute_columns(
    fold_result: FoldResult, dataset: Dataset, column_names: Sequence[str], config: PermutationConfig
) -> ScoreDecreases:
    if not len(fold_result.row_indices):
        return {}
    rng = np.random.default_rng(config.seed)
    # The choice does not depend on the data, so all folds use the same metric.
    is_supported = METRICS[config.metric].supports_response(fold_result.response_method)
    metric = config.metric if is_supported else dataset.problem_type.fallback_metric
    row_indices = np.sort(rng.permutation(fold_result.row_indices)[:MAX_PERMUTED_ROWS])
    background_indices = np.sort(rng.permutation(len(row_indices))[:MAX_PARTIAL_DEPENDENCE_ROWS])
    y, groups = dataset.y[row_indices], np.unique(dataset.groups[row_indices], return_inverse=True)[1]

    def compute_score(response: Array) -> tuple[float, Array]:
        y_pred = compute_predictions(response, config.positive_class, config.recipe.threshold)
        metric_value = compute_metric(
            Predictions(row_indices, y, groups, response, y_pred, config.positive_class, fold_result.response_method),
            metric,
        )
        return metric_value.value, metric_value.influence

    def compute_score_or_zero(response: Array) -> tuple[float, Array]:
        try:
            return compute_score(response)
        except UndefinedMetricError:  # For example, precision if the permutation leaves no predicted positives.
            return 0.0, np.zeros(len(row_indices))

    with translate_fit_errors(config.recipe):
        perturber = ColumnPerturber(fold_result.load_model(), dataset.columns, row_indices)
    try:
        score, influence = compute_score(perturber.original_response)
    except UndefinedMetricError:
        return {}
    permutations, decreases = _generate_permutations(len(row_indices), config.repeat_count, config.seed), {}
    for name in column_names:
        scores, influences = zip(
            *map(compute_score_or_zero, perturber.predict_permuted(name, permutations)), strict=True
        )
        grid_rows = np.array(config.grid_rows.get(name, ()), int)
        curve = (
            perturber.compute_partial_dependence(name, background_indices, grid_rows)[:, config.positive_class].tolist()
            if len(grid_rows)
            else []
        )
        mean_decrease = scoring.get_signed_score(float(np.mean(score - np.array(scores))), metric)
        decreases[name] = ScoreDecrease(
            metric,
            mean_decrease,
            *compute_clustered_variance(np.mean(influence - np.array(influences), axis=0), groups),
            curve,
        )
    return decreases


def _generate_permutations(row_count: int, repeat_count: int, seed: int) -> Array:
    """Return the permutations that scikit-learn's `permutation_importance` generates from `seed`."""
    rng = np.random.RandomState(np.random.RandomState(seed).randint(2**31))
    shuffled_indices, permutation, permutations = np.arange(row_count), np.arange(row_count), []
    for _ in range(repeat_count):
        rng.shuffle(shuffled_indices)
        permutation = permutation[shuffled_indices]
        permutations.append(permutation)
    return np.array(permutations)
