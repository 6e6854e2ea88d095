"""Finds the run that a finished step scored, for the history. It never fits a model."""

from contextlib import suppress
from typing import Any

from engine.model_selection.scored_runs import build_run, score_run
from engine.runtime.lru_cache import LRUCache
from engine.schema.exceptions import UsageError
from engine.schema.metrics import MetricEstimates
from engine.schema.steps import final, metrics, train
from engine.schema.steps.history import ScoredRun
from engine.step_context import StepContext
from engine.training.cross_validation import build_fold_tasks


def find_scored_run(context: StepContext, result: Any, scored_runs: LRUCache[ScoredRun]) -> ScoredRun | None:
    """Return the run of the step's own recipe, or None if the step did not cross-validate it.

    `scored_runs` holds recent runs by ID, so that several steps on one recipe compute its score once.
    """
    problem = context.problem
    recipe = (context.step.models and result.to_dict().get("recipe")) or context.recipe
    run = build_run(problem, context.study, recipe)

    def add_scores(cv_metrics: MetricEstimates, holdout_metrics: MetricEstimates) -> ScoredRun:
        metric = run.metric if cv_metrics[run.metric] else problem.problem_type.fallback_metric
        return run.replace(metric=metric, score=cv_metrics[metric], holdout=holdout_metrics.get(metric))

    if isinstance(result, train.Result):
        result = result.test
    if isinstance(result, final.Result):
        return add_scores(result.cv_metrics, {} if result.scored_on == "folds" else result.metrics)
    if isinstance(result, metrics.Result):
        return add_scores(result.metrics, {})
    with suppress(UsageError):  # A step that does not fit the recipe does not validate it either.
        if context.job.has_completed(build_fold_tasks(problem, recipe)):
            scored_run = scored_runs.get_or_create(run.run_id, lambda: score_run(run, context.get_predictions(recipe)))
            return run.replace(metric=scored_run.metric, score=scored_run.score)
    return None
