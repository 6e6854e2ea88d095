"""Feature selection by permutation or impurity importance. Each fold ranks the columns on its training rows only.

    selection = FeatureSelection(problem, recipe)
    selection.run_to_completion(job, deadline)
    if subset := selection.recommended:
        recipe = recipe.replace(columns=subset.columns)

A subset's score estimates the procedure "rank, then keep the top k": validation rows never affect the ranking.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from engine.evaluation import scoring
from engine.evaluation.findings import explain_undefined_metric
from engine.evaluation.predictions import Predictions
from engine.inspection import feature_effects, permutation_importance
from engine.inspection.permutation_importance import PermutationConfig, ScoreDecreases
from engine.model_selection import shared_fits
from engine.model_selection.ranking import CandidateSearch, is_far_behind
from engine.problem import splitters
from engine.problem.problem import Problem
from engine.problem.splitters import Fold
from engine.runtime.job import Job
from engine.runtime.task_batch import TaskGroups
from engine.runtime.tasks import SharedValue, Task
from engine.schema.exceptions import UsageError
from engine.schema.metrics import Estimate
from engine.schema.recipe import Recipe
from engine.schema.steps.select import DEFAULT_MIN_IMPORTANCE, ImportanceType
from engine.tables.array_types import Array
from engine.training import cross_validation
from engine.training.cross_validation import FoldResult

_DEFAULT_SUBSET_SIZES = (3, 5, 7, 10, 15, 20, 30, 50, 100, 200, 500, 1000)
_PERMUTATION_REPEATS = 3
_LARGE_FOLD_MIN_ROWS = 2000


@dataclass(eq=False)
class FeatureSubset:
    """One candidate set of features and its score.

    `columns` come from the ranking averaged over folds. `columns_by_fold` are the columns that were scored.
    """

    columns: list[str]
    columns_by_fold: list[list[str]]
    is_from_importance_threshold: bool = False
    fold_results: list[FoldResult] = field(default_factory=list)
    predictions: Predictions | None = None
    score: Estimate | None = None
    error_message: str = ""


class FeatureSelection(CandidateSearch[FeatureSubset]):
    """Scores the top k features for each k in `subset_sizes`, and those with at least `min_importance`.

    The column selection in `recipe` is ignored: columns already chosen on these folds would bias the scores.
    """

    def __init__(
        self,
        problem: Problem,
        recipe: Recipe,
        subset_sizes: Sequence[int] = (),
        min_importance: float = DEFAULT_MIN_IMPORTANCE,
        importance_type: ImportanceType = "permutation",
    ) -> None:
        super().__init__(problem)
        self.feature_names = list(problem.dataset.value.columns)
        self.importances: dict[str, float] = {}  # Most important first.
        self.subsets: list[FeatureSubset] = []  # In increasing size. The last is the full set.
        self._recipe = recipe.replace(columns=[])
        self._min_importance = min_importance
        self._importance_type = importance_type
        default_sizes = (1, 2, *_DEFAULT_SUBSET_SIZES) if len(self.feature_names) <= 5 else _DEFAULT_SUBSET_SIZES
        self._subset_sizes = sorted(
            {min(size, len(self.feature_names)) for size in (*(subset_sizes or default_sizes), len(self.feature_names))}
        )

    @property
    def best(self) -> FeatureSubset | None:
        """The subset with the best score so far."""
        scored = (subset for subset in self.subsets if subset.score)
        return max(scored, key=lambda subset: scoring.get_signed_score(subset.score, self.metric), default=None)

    @property
    def recommended(self) -> FeatureSubset | None:
        """The smallest subset scored so far that ties with the best, and whose interval overlaps the best's.

        A subset whose score varies widely between folds can tie although its score is far lower.
        """
        best = self.best
        return next(
            (
                subset
                for subset in self.subsets
                if best
                and best.score
                and subset.score
                and max(subset.score.low, best.score.low) <= min(subset.score.high, best.score.high)
                and not is_far_behind(subset.score, best.score, self.metric)
                and (difference := self.compare_candidates(subset, best))
                and difference.verdict == "tie"
            ),
            best,
        )

    def iter_updates(self, job: Job, deadline: float | None = None) -> Iterator[None]:
        """Yield as subsets are scored, the full set first. `recommended` may still be None at `deadline`."""
        is_impurity = self._importance_type == "impurity"
        decreases = (
            self._compute_impurity_decreases(job) if is_impurity else self._compute_score_decreases(job, deadline)
        )
        if decreases is None:
            return
        self._build_subsets(np.array(decreases))

        fits = TaskGroups({subset: self._create_tasks(subset) for subset in (self.subsets[-1], *self.subsets[:-1])})
        for batch in job.iter_results(fits.tasks, "task", allow_failures=True, deadline=deadline):
            completed = fits.pop_completed(batch, in_order=True)
            for subset, subset_batch in completed.items():
                self._score_subset(subset, subset_batch.completed_values, subset_batch.error_message)
            if completed:
                yield

    def _compute_impurity_decreases(self, job: Job) -> list[list[float]]:
        """Return the impurity importances of each fold's model, which depend on its training rows only."""
        fit_tasks = cross_validation.build_fold_tasks(self.problem, self._recipe)
        tasks = [Task(feature_effects.compute_impurity_importance, fit_task) for fit_task in fit_tasks]
        if not any(importances_by_fold := job.gather_results(tasks, "ranking")):
            raise UsageError(
                f"{self._recipe.describe_model()} has no impurity importance. "
                "Use a tree model, or --rank-by permutation.",
                option="rank_by",
            )
        return [[importances.get(name, 0) for name in self.feature_names] for importances in importances_by_fold]

    def _compute_score_decreases(self, job: Job, deadline: float | None) -> list[Array] | None:
        """Return each fold's permutation importances on its inner folds, or None if `deadline` passes."""
        rankings = TaskGroups(
            {index: self._create_ranking_tasks(fold.value) for index, fold in enumerate(self.problem.folds)}
        )
        *_, ranking_batch = job.iter_results(rankings.tasks, "ranking", deadline=deadline)
        if not ranking_batch.is_complete:
            return None
        fold_batches = rankings.split_batch(ranking_batch).values()
        return [self._average_decreases(batch.completed_values) for batch in fold_batches]

    def _create_ranking_tasks(self, fold: Fold) -> list[Task[ScoreDecreases]]:
        problem, seed = self.problem, self.problem.study.seed
        inner_fold_count = 2 if len(fold.train_indices) >= _LARGE_FOLD_MIN_ROWS else 3
        arguments = fold.train_indices, problem.strata, problem.groups
        times = problem.times
        time_folds = [] if times is None else splitters.make_inner_time_folds(*arguments, times, inner_fold_count)
        inner_folds = time_folds or splitters.make_stratified_folds(*arguments, inner_fold_count, seed)
        nonempty_folds = [
            SharedValue(inner_fold)
            for inner_fold in inner_folds
            if len(inner_fold.train_indices) and len(inner_fold.test_indices)
        ]
        # AUC detects changes that leave the error count constant, and is invariant to calibration.
        metric = problem.metric if problem.is_regression else "auc"
        recipe = self._recipe.replace(calibration=None, threshold=None)
        config = PermutationConfig(recipe, metric, problem.positive_index, _PERMUTATION_REPEATS, seed, {})
        fit_tasks = cross_validation.build_fold_tasks(problem, recipe, nonempty_folds) if nonempty_folds else []
        return [
            permutation_importance.create_permutation_task(problem, fit_task, self.feature_names, config)
            for fit_task in fit_tasks
        ]

    def _average_decreases(self, inner_decreases: Sequence[ScoreDecreases]) -> Array:
        rows = [[decreases[name].mean for name in self.feature_names] for decreases in inner_decreases if decreases]
        return np.mean(rows, axis=0) if rows else np.zeros(len(self.feature_names))

    def _build_subsets(self, decreases: Array) -> None:
        """Set `importances` and `subsets` from `decreases`, the folds × columns array of score decreases."""
        overall_ranking, *fold_rankings = (self._rank_features(row) for row in (decreases.mean(axis=0), *decreases))
        self.importances = overall_ranking
        subsets = [
            FeatureSubset(list(overall_ranking)[:size], [list(ranking)[:size] for ranking in fold_rankings])
            for size in self._subset_sizes
        ]
        threshold_subset = FeatureSubset(
            self._filter_by_importance(overall_ranking),
            [self._filter_by_importance(ranking) for ranking in fold_rankings],
            is_from_importance_threshold=True,
        )
        self.subsets = [*sorted([*subsets[:-1], threshold_subset], key=lambda subset: len(subset.columns)), subsets[-1]]

    def _rank_features(self, decreases: Array) -> dict[str, float]:
        importances = permutation_importance.normalize_importances(decreases.tolist())
        return {self.feature_names[index]: importances[index] for index in np.argsort(-decreases, kind="stable")}

    def _filter_by_importance(self, importances: dict[str, float]) -> list[str]:
        selected_names = [name for name, importance in importances.items() if importance >= self._min_importance]
        return selected_names or list(importances)[:1]

    def _create_tasks(self, subset: FeatureSubset) -> list[Task[list[FoldResult]]]:
        try:
            return [
                shared_fits.create_single_fit_tasks(self.problem, self._recipe.replace(columns=columns), [fold])[0]
                for columns, fold in zip(subset.columns_by_fold, self.problem.folds, strict=True)
            ]
        except UsageError as error:  # For example, a text-only parameter when the subset has no text column.
            subset.error_message = str(error)
            return []

    def _score_subset(self, subset: FeatureSubset, results_by_fold: list[list[FoldResult]], error_message: str) -> None:
        subset.error_message, is_full_set = subset.error_message or error_message, subset is self.subsets[-1]
        if not subset.error_message:
            subset.fold_results = [fold_result for (fold_result,) in results_by_fold]
            predictions = cross_validation.concatenate_oof_predictions(
                self.problem, subset.fold_results, self._recipe.threshold
            )
            if is_full_set and predictions.response_method != "probability":
                self.metric = scoring.get_usable_metric(predictions, self.metric)
            subset.score = scoring.estimate_metric(predictions, self.metric)
            if subset.score:
                subset.predictions = predictions
            else:
                subset.error_message = explain_undefined_metric(predictions, self.metric)
        if subset.error_message and is_full_set:
            raise UsageError(subset.error_message)
