"""Runs the automatic model search and reports each stage's decision. The holdout is not used."""

from collections.abc import Iterator

from engine.automl import scored_folds
from engine.automl.search import OPTIMISTIC_FINDING, AutoMLSearch
from engine.evaluation.findings import compare_with_baseline
from engine.schema.recipe import Recipe
from engine.schema.steps.improve import Params, Result
from engine.step_context import StepContext, StepOutput


def run_step(context: StepContext, params: Params) -> Iterator[StepOutput[Result]]:
    """Yield the search result, after every update if the job is interactive."""
    context.is_cacheable = False
    fold_limit = params.fold_limit or scored_folds.select_fold_limit(context.problem)
    problem = scored_folds.limit_folds(context.problem, fold_limit)
    automl_search = AutoMLSearch(context.job, problem, Recipe(), params, context.start_time)
    for _ in automl_search.iter_results():
        if context.job.is_interactive:
            yield StepOutput(automl_search.build_result())
    context.recipe = automl_search.best.recipe

    findings = [compare_with_baseline(context.problem, automl_search.predictions), OPTIMISTIC_FINDING]
    yield StepOutput(automl_search.build_result(), [*findings, *automl_search.build_findings()])
