"""The `forest` step: one tree against a random forest and extra trees, and out-of-bag error by tree count."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from engine.evaluation import findings, scoring
from engine.inspection import out_of_bag
from engine.model_selection import leaderboard, ranking
from engine.model_selection.comparison import ModelComparison
from engine.models import registry
from engine.models.recipe_editing import derive_recipe
from engine.problem.problem import Problem
from engine.runtime.task_batch import TaskGroups
from engine.runtime.tasks import Task
from engine.schema import formatting
from engine.schema.exceptions import UsageError
from engine.schema.findings import Finding, SuggestedFix
from engine.schema.leaderboard import ProfiledEntry
from engine.schema.metrics import METRICS, VERDICT_VERBS, Estimate
from engine.schema.recipe import Recipe
from engine.schema.steps.forest import FOREST_MODELS, ForestEntry, Params, Result
from engine.step_context import StepContext, StepOutput
from engine.training import cross_validation, train_scores

_MIN_TREES_FOR_CONVERGENCE = 20
_CONVERGENCE_TOLERANCE = 0.5  # As a fraction of the half-width of the cross-validated error's interval.


def run_step(context: StepContext, params: Params) -> Iterator[StepOutput[Result]]:
    """Yield the leaderboard and out-of-bag curve as the fits progress, then the result with findings."""
    problem, recipes = context.problem, _build_recipes(context.recipe, params)
    comparison = ModelComparison(problem, recipes)
    oob_tasks = _create_oob_tasks(problem, recipes["forest"])
    train_score_groups = TaskGroups(
        {name: train_scores.build_train_validation_tasks(problem, recipe) for name, recipe in recipes.items()}
    )
    tasks: list[Task[Any]] = [*oob_tasks, *train_score_groups.tasks, *comparison.tasks]
    tree_count = registry.resolve_params(recipes["forest"], problem.stats)["n_estimators"]
    train_score_by_name: dict[str, Estimate | None] = {}
    for batch in context.job.iter_results(tasks, "task", allow_failures=True):
        comparison.process_batch(batch, len(oob_tasks) + len(train_score_groups.tasks))
        if error_message := comparison.candidates["forest"].unscored_reason or (oob_tasks and batch.failures.get(0)):
            raise UsageError(error_message)
        for name, recipe_batch in train_score_groups.pop_completed(batch, len(oob_tasks)).items():
            if not recipe_batch.failures:
                train_predictions = cross_validation.concatenate_oof_predictions(
                    problem,
                    [train_result for train_result, _ in recipe_batch.completed_values],
                    recipes[name].threshold,
                )
                train_score_by_name[name] = scoring.estimate_metric(train_predictions, problem.metric)
        curve = (
            (batch.values[0] or [point for event in batch.progress_events[0] for point in event]) if oob_tasks else []
        )
        entries = [
            _add_train_score(entry, train_score_by_name.get(entry.name), problem) for entry in comparison.leaderboard
        ]
        result = Result(problem.metric, entries, tree_count if isinstance(tree_count, int) else 0, curve)
        if not batch.is_complete:
            yield StepOutput(result)
    result = result.replace(recommended=leaderboard.find_simplest_tied(result.models))
    yield StepOutput(result, list(_generate_findings(problem, result, comparison)))


def _build_recipes(current_recipe: Recipe, params: Params) -> dict[str, Recipe]:
    for flag, fraction in (("sample-share", params.sample_fraction), ("column-share", params.feature_fraction)):
        if fraction is not None and not 0 < fraction <= 1:
            raise UsageError(f"--{flag} must be a fraction above 0 and at most 1, got {fraction:g}.")
    overrides = {
        "n_estimators": params.tree_count,
        "max_depth": params.max_depth,
        "max_samples": params.sample_fraction,
        "bootstrap": True if params.sample_fraction else None,
        "max_features": params.feature_fraction,
    }
    forests = {name: derive_recipe(current_recipe, name, **overrides) for name in FOREST_MODELS}
    return {"tree": derive_recipe(current_recipe, "tree", max_depth=params.max_depth)} | forests


def _create_oob_tasks(problem: Problem, recipe: Recipe) -> list[Task[list[tuple[int, float]]]]:
    """Create the out-of-bag task, or none if `bootstrap` is off. Resampling is disabled: only real rows count."""
    threshold = None if recipe.calibration or recipe.resampling else recipe.threshold
    fit_spec = cross_validation.build_fit_spec(problem, recipe.replace(calibration=None, resampling=None))
    development_fold = cross_validation.make_refit_fold(problem)
    task = Task(
        out_of_bag.compute_error_curve,
        problem.dataset,
        development_fold,
        fit_spec,
        problem.positive_index,
        threshold,
        fit_count=1,
    )
    return [task] if fit_spec.recipe.params["bootstrap"] else []


def _add_train_score(entry: ProfiledEntry, train_score: Estimate | None, problem: Problem) -> ForestEntry:
    validation_score = entry.metrics.get(problem.metric)
    generalization_gap = None
    if train_score and validation_score:
        generalization_gap = scoring.get_signed_score(train_score.value - validation_score.value, problem.metric)
    return ranking.extend_entry(entry, ForestEntry, train_score=train_score, generalization_gap=generalization_gap)


def _generate_findings(problem: Problem, result: Result, comparison: ModelComparison) -> Iterator[Finding]:
    forest, tree = comparison.candidates["forest"], comparison.candidates["tree"]
    assert forest.predictions
    baseline_finding = findings.compare_with_baseline(problem, forest.predictions)
    if baseline_finding.level == "warning":
        yield baseline_finding
    elif tree.predictions and (
        difference := scoring.compare_paired(forest.predictions, tree.predictions, result.metric)
    ):
        title = METRICS[result.metric].title
        scores = [
            formatting.format_score(candidate.metrics[result.metric], result.metric) for candidate in (forest, tree)
        ]
        verb = VERDICT_VERBS[difference.verdict]
        text = (
            f"The forest {verb} one tree: {title} {scores[0]} against {scores[1]}. Of the three, "
            f"use {result.recommended}."
        )
        yield Finding(f"forest-{difference.verdict}", "good" if difference.verdict == "better" else "info", text)
    if result.oob_curve and (cv_error := forest.metrics[result.oob_metric]):
        yield _assess_oob_error(problem, forest.recipe, result, cv_error)
        if baseline_finding.level != "warning":
            yield _assess_tree_count(result, cv_error)
    if baseline_finding.level != "warning" and problem.is_regression:
        yield baseline_finding
    yield from findings.report_unscored_entries(result.models)
    yield from train_scores.report_training_sample(len(problem.folds[-1].value.train_indices))


def _assess_oob_error(problem: Problem, recipe: Recipe, result: Result, cv_error: Estimate) -> Finding:
    _, oob_error = result.oob_curve[-1]
    errors_text = f"{result.format_error(oob_error)} against {result.format_error(cv_error.value)} cross-validated"
    groups = problem.groups[problem.development_indices]
    related_count = int((np.bincount(groups)[groups] > 1).sum())
    is_significant = oob_error < cv_error.low
    # Related rows can bias the error by at most their fraction, so ignore a fraction within the margin of error.
    max_bias = related_count / len(groups) * (cv_error.value if problem.is_regression else 1)
    if problem.study.time_column or (related_count and (is_significant or max_bias > cv_error.value - cv_error.low)):
        group_column = problem.study.group_column
        relation = f"are duplicates or share a {group_column}" if group_column else "are duplicates"
        cause = f"{related_count:,} rows {relation}" if related_count else "rows are in time order"
        verb = "is" if is_significant else "may be"
        text = (
            f"Out-of-bag error {verb} optimistic, {errors_text}: {cause}, which bootstrap sampling ignores. "
            "Use the cross-validated error."
        )
        return Finding("out-of-bag-too-kind", "warning" if is_significant else "info", text)
    if recipe.resampling or recipe.calibration:
        omitted_stage = "resampling" if recipe.resampling else "calibration"
        return Finding(
            "out-of-bag-plain", "info", f"Out-of-bag error is of a forest without {omitted_stage}: {errors_text}."
        )
    if cv_error.low <= oob_error <= cv_error.high:
        return Finding("out-of-bag-agrees", "good", f"Out-of-bag error agrees with cross-validation: {errors_text}.")
    return Finding("out-of-bag-differs", "info", f"Out-of-bag error differs from cross-validation: {errors_text}.")


def _assess_tree_count(result: Result, cv_error: Estimate) -> Finding:
    tree_counts, errors = np.array(result.oob_curve).T
    # Single points are noisy, so average the error at n trees over the range from n to 1.5 n.
    smoothed_errors = np.array(
        [errors[index : index + int(count - 1) // 2 + 1].mean() for index, count in enumerate(tree_counts)]
    )
    converged_error = errors[-len(errors) // 5 :].mean() + _CONVERGENCE_TOLERANCE * (cv_error.high - cv_error.low) / 2
    sufficient_count = int(tree_counts[smoothed_errors > converged_error].max(initial=tree_counts[0] - 1)) + 1
    if sufficient_count > result.tree_count / 2 or result.tree_count < _MIN_TREES_FOR_CONVERGENCE:
        text = f"The error has not converged at {formatting.format_count(result.tree_count, 'tree')}, so more may help."
        return Finding(
            "more-trees",
            "info",
            text,
            suggested_fix=SuggestedFix("double the trees", params={"trees": 2 * result.tree_count}),
        )
    return Finding(
        "enough-trees", "info", f"The error has converged by about {formatting.format_count(sufficient_count, 'tree')}."
    )
