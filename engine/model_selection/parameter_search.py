"""Hyperparameter search on the study's cross-validation folds.

    search = ParameterSearch(problem, recipe, search_space.build_search_space(job, problem, recipe))
    search.run_to_completion(job, deadline)
    tuned = search.rank_trials()[0].recipe

The seed determines the evaluation order. To reproduce a search that stopped at its deadline, pass its
`completed_count` as `max_trials`.
"""

import random
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from engine.evaluation import scoring
from engine.evaluation.findings import explain_undefined_metric
from engine.evaluation.predictions import Predictions
from engine.model_selection import search_space, shared_fits
from engine.model_selection.ranking import CandidateSearch
from engine.models.family import SearchSpace
from engine.models.recipe_editing import add_default_members
from engine.models.search_parameters import apply_hyperparameters
from engine.problem.problem import Problem
from engine.runtime.job import Job
from engine.runtime.task_batch import TaskGroups
from engine.runtime.tasks import Task, compute_fingerprint
from engine.schema.exceptions import UsageError
from engine.schema.metrics import Estimate
from engine.schema.recipe import Recipe
from engine.training import cross_validation
from engine.training.cross_validation import FitSpec, FoldResult

_MAX_RETAINED_RESPONSE_VALUES = 20_000_000
_MIN_RETAINED_TRIALS = 10
_MAX_SHARED_FITS_PER_BATCH = 100


@dataclass(eq=False)
class Trial:
    """One candidate. After evaluation it has either a `score` or an `error_message`."""

    index: int
    params: dict[str, Any]
    recipe: Recipe
    shared_fit: FitSpec | None = None
    grid_point: shared_fits.GridPoint | None = None
    shared_fit_key: str = ""
    score: Estimate | None = None
    error_message: str = ""
    fit_seconds: float = 0.0
    predict_seconds: float = 0.0
    predictions: Predictions | None = None  # A large search retains these only for its best trials.

    def is_same_model(self, other: Trial) -> bool:
        """Return whether `other` resolves to the same shared fit and grid point."""
        return (self.shared_fit_key, self.grid_point) == (other.shared_fit_key, other.grid_point)


class ParameterSearch(CandidateSearch[Trial]):
    """Evaluates every candidate of `space`, or a random sample of `sample_size`, stopping after `max_trials`.

    `default_trial` evaluates `recipe` without the searched parameters, and `current_trial` evaluates it unchanged.
    """

    def __init__(
        self,
        problem: Problem,
        recipe: Recipe,
        space: SearchSpace,
        sample_size: int | None = None,
        max_trials: int | None = None,
    ) -> None:
        super().__init__(problem)
        self.space = space
        recipe = add_default_members(recipe, problem.problem_type.name)
        self._has_scored = False
        self._retained_trials: list[Trial] = []
        self._max_retained_trials = max(
            _MIN_RETAINED_TRIALS,
            _MAX_RETAINED_RESPONSE_VALUES // (len(problem.development_indices) * problem.output_count),
        )

        candidates = search_space.generate_candidates(space, sample_size, problem.study.seed)
        trials = [
            self._create_trial(index, params, apply_hyperparameters(recipe, params, space))
            for index, params in enumerate(candidates)
        ]
        default_trial = self._create_trial(-1, {}, apply_hyperparameters(recipe, {}, space))
        current_trial = self._create_trial(-1, {}, recipe)
        # Shuffle, so that a search that stops early still samples the entire space.
        trial_groups = _group_by_shared_fit(trials)
        random.Random(problem.study.seed).shuffle(trial_groups)
        trial_groups.sort(key=lambda trial_group: trial_group[0].shared_fit_key != default_trial.shared_fit_key)
        self.candidate_count = len(trials)
        self.trials = [trial for trial_group in trial_groups for trial in trial_group][:max_trials]
        self.default_trial = next(
            trial for trial in (*self.trials, default_trial) if trial.is_same_model(default_trial)
        )
        self.current_trial = next(
            trial for trial in (*self.trials, self.default_trial, current_trial) if trial.is_same_model(current_trial)
        )
        reference_trials = [
            trial for trial in dict.fromkeys((self.default_trial, self.current_trial)) if trial.index < 0
        ]
        self._pending_groups = deque(
            _group_by_shared_fit([trial for trial in (*reference_trials, *self.trials) if not trial.error_message])
        )

    @property
    def completed_count(self) -> int:
        """The number of leading trials that have a score or have failed."""
        return next(
            (index for index, trial in enumerate(self.trials) if not trial.score and not trial.error_message),
            len(self.trials),
        )

    def rank_trials(self) -> list[Trial]:
        """Return the scored trials, best first. Equal scores keep grid order."""
        return sorted((trial for trial in self.trials[: self.completed_count] if trial.score), key=self._get_sort_key)

    def iter_updates(self, job: Job, deadline: float | None = None) -> Iterator[None]:
        """Run the search and yield at each new ranking.

        `deadline` is a `time.monotonic` value. It is ignored until one trial has a score.
        """
        while self._pending_groups:
            effective_deadline = deadline if self.rank_trials() else None
            if effective_deadline is not None and time.monotonic() >= effective_deadline:
                break
            trial_groups = self._peek_pending_groups(
                1 if effective_deadline != deadline else _MAX_SHARED_FITS_PER_BATCH
            )
            yield from self._iter_batch_updates(job, trial_groups, effective_deadline)
        if not self.rank_trials():
            raise UsageError(f"No candidate could be scored. {self.trials[0].error_message}")

    def _iter_batch_updates(self, job: Job, trial_groups: list[list[Trial]], deadline: float | None) -> Iterator[None]:
        task_groups = TaskGroups(dict(enumerate(map(self._create_tasks, trial_groups))))
        for batch in job.iter_results(task_groups.tasks, "task", allow_failures=True, deadline=deadline):
            completed = task_groups.pop_completed(batch, in_order=True)
            for group_batch in completed.values():
                results_by_fold = group_batch.completed_values
                for index, trial in enumerate(self._pending_groups.popleft()):
                    job.raise_if_cancelled()
                    trial.error_message = group_batch.error_message
                    if not trial.error_message:
                        self._score_trial(
                            trial, [fold_results[index if trial.grid_point else 0] for fold_results in results_by_fold]
                        )
            if completed and self.rank_trials():
                yield

    def _create_trial(self, index: int, params: dict[str, Any], recipe: Recipe) -> Trial:
        try:
            shared_fit, grid_point = shared_fits.split_fit_spec(cross_validation.build_fit_spec(self.problem, recipe))
        except UsageError as error:
            return Trial(index, params, recipe, shared_fit_key=compute_fingerprint(recipe), error_message=str(error))
        return Trial(index, params, recipe, shared_fit, grid_point, compute_fingerprint(shared_fit))

    def _peek_pending_groups(self, max_count: int) -> list[list[Trial]]:
        trial_groups: list[list[Trial]] = []
        for trial_group in self._pending_groups:
            if len(trial_groups) >= max_count or sum(map(len, trial_groups)) >= self._max_retained_trials:
                break
            trial_groups.append(trial_group)
        return trial_groups

    def _create_tasks(self, trial_group: list[Trial]) -> list[Task[list[FoldResult]]]:
        first_trial = trial_group[0]
        if first_trial.shared_fit and first_trial.grid_point and (len(trial_group) > 1 or first_trial.index >= 0):
            return shared_fits.create_shared_fit_tasks(
                self.problem, first_trial.shared_fit, [trial.grid_point or {} for trial in trial_group]
            )
        return shared_fits.create_single_fit_tasks(self.problem, first_trial.recipe)

    def _score_trial(self, trial: Trial, fold_results: Sequence[FoldResult]) -> None:
        predictions = cross_validation.concatenate_oof_predictions(self.problem, fold_results, trial.recipe.threshold)
        if not self._has_scored and predictions.response_method != "probability":
            self.metric = scoring.get_usable_metric(predictions, self.metric)
        self._has_scored = True
        trial.score = scoring.estimate_metric(predictions, self.metric)
        trial.fit_seconds = float(np.mean([fold_result.fit_seconds for fold_result in fold_results]))
        trial.predict_seconds = float(np.mean([fold_result.predict_seconds for fold_result in fold_results]))
        if trial.score is None:
            trial.error_message = explain_undefined_metric(predictions, self.metric)
            return
        trial.predictions = predictions
        if trial not in (self.default_trial, self.current_trial):
            self._retained_trials.append(trial)
        if len(self._retained_trials) > self._max_retained_trials:
            worst = max(self._retained_trials, key=self._get_sort_key)
            self._retained_trials.remove(worst)
            worst.predictions = None

    def _get_sort_key(self, trial: Trial) -> tuple[float, int]:
        return -scoring.get_signed_score(trial.score, self.metric), trial.index


def _group_by_shared_fit(trials: Sequence[Trial]) -> list[list[Trial]]:
    trials_by_key: dict[str, list[Trial]] = {}
    for trial in trials:
        trials_by_key.setdefault(trial.shared_fit_key, []).append(trial)
    return list(trials_by_key.values())
