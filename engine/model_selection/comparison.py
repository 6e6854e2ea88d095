"""Cross-validates several recipes on the same folds, and ranks them as each one finishes."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

from engine.evaluation import scoring
from engine.evaluation.predictions import Predictions
from engine.model_selection import ranking
from engine.model_selection.ranking import Candidate
from engine.models.registry import BASELINE_MODELS
from engine.problem.problem import Problem
from engine.runtime.job import Job
from engine.runtime.task_batch import TaskBatch, TaskGroups
from engine.runtime.tasks import Task
from engine.schema.exceptions import UsageError
from engine.schema.leaderboard import SKIPPED_REASON, ProfiledEntry, ResourceUsage
from engine.schema.metrics import MetricName
from engine.schema.recipe import Recipe
from engine.tables.array_types import Array
from engine.training import cross_validation
from engine.training.cross_validation import FoldResult

CURRENT_RECIPE_NAME = "current recipe"


class ModelComparison:
    """Fits `recipes` in the given order. A recipe that fails records the reason and does not stop the others."""

    def __init__(self, problem: Problem, recipes: Mapping[str, Recipe], skipped: Collection[str] = ()) -> None:
        self.candidates = {name: Candidate(name, recipe) for name, recipe in recipes.items()}
        self._problem = problem
        tasks_by_name: dict[str, list[Task[FoldResult]]] = {}
        for name, recipe in recipes.items():
            if name in skipped:
                self._record_failure(name, SKIPPED_REASON)
                continue
            try:
                tasks_by_name[name] = cross_validation.build_fold_tasks(problem, recipe)
            except UsageError as error:
                self._record_failure(name, str(error))
        self._task_groups = TaskGroups(tasks_by_name)
        self.tasks = self._task_groups.tasks
        self.leaderboard = self._build_leaderboard()

    @property
    def is_complete(self) -> bool:
        """Whether every recipe has finished, failed or been skipped."""
        return self._task_groups.is_complete

    def iter_leaderboards(self, job: Job, deadline: float | None = None) -> Iterator[list[ProfiledEntry]]:
        """Yield the leaderboard at the first update, whenever a recipe finishes, and at the end or at `deadline`."""
        for update_index, batch in enumerate(
            job.iter_results(self.tasks, "fit", allow_failures=True, deadline=deadline)
        ):
            if (self.process_batch(batch) or not update_index) and not self.is_complete:
                yield self.leaderboard
        yield self.leaderboard

    def process_batch(self, batch: TaskBatch[Any], offset: int = 0) -> bool:
        """Record the results in `batch`, where `tasks` start at `offset`. Return whether any recipe finished."""
        completed = self._task_groups.pop_completed(batch, offset)
        for name, recipe_batch in completed.items():
            if recipe_batch.failures:
                self._record_failure(name, recipe_batch.error_message)
            else:
                self._record_results(name, recipe_batch.completed_values)
        if completed:
            self.leaderboard = self._build_leaderboard()
        return bool(completed)

    def _record_failure(self, name: str, reason: str) -> None:
        self.candidates[name] = Candidate(name, self.candidates[name].recipe, unscored_reason=reason)

    def _record_results(self, name: str, fold_results: list[FoldResult]) -> None:
        recipe = self.candidates[name].recipe
        predictions = cross_validation.concatenate_oof_predictions(self._problem, fold_results, recipe.threshold)
        if recipe.model in BASELINE_MODELS and recipe.threshold is None and not (recipe.params or recipe.log_target):
            # The constant differs slightly between folds, which would put the out-of-fold AUC or R² below chance.
            predictions = predictions.build_baseline()
        resource_usage = ResourceUsage(
            float(np.mean([fold_result.fit_seconds for fold_result in fold_results])),
            sum(fold_result.predict_seconds for fold_result in fold_results) / len(predictions.row_indices),
            int(float(f"{np.mean([len(fold_result.serialized_model) for fold_result in fold_results]):.2g}")),
        )
        self.candidates[name] = Candidate(name, recipe, predictions, resource_usage=resource_usage)

    def _build_leaderboard(self) -> list[ProfiledEntry]:
        return ranking.rank_profiled_candidates(list(self.candidates.values()), self._problem.metric)


def iter_candidate_updates(
    job: Job, problem: Problem, recipes: Mapping[str, Recipe], deadline: float | None = None
) -> Iterator[dict[str, Candidate]]:
    """Yield the candidates by name at each update. One without predictions or a reason is pending or timed out."""
    comparison = ModelComparison(problem, recipes)
    for _ in comparison.iter_leaderboards(job, deadline):
        yield dict(comparison.candidates)


def select_common_metric(problem: Problem, candidates: Mapping[str, Candidate]) -> MetricName:
    """Return the study's metric, or a fallback if it is undefined for every scored candidate."""
    scored = [candidate for candidate in candidates.values() if candidate.predictions]
    if not scored or not scored[0].predictions or any(candidate.metrics[problem.metric] for candidate in scored):
        return problem.metric
    return scoring.get_usable_metric(scored[0].predictions, problem.metric)


def iter_cross_fitting_masks(predictions: Predictions) -> Iterator[tuple[Array, Array]]:
    """Yield (validation mask, training mask) for each fold of `predictions`. Yield nothing for a single fold."""
    assert predictions.fold_indices is not None
    for fold_index in np.unique(predictions.fold_indices):
        if not (validation_mask := predictions.fold_indices == fold_index).all():
            yield validation_mask, ~validation_mask
