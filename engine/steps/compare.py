"""The `compare` step: every model on the same folds, cheapest first, with a recommendation."""

import math
from collections.abc import Iterator
from itertools import product

import msgspec

from engine.evaluation import findings
from engine.model_selection import leaderboard
from engine.model_selection.comparison import ModelComparison
from engine.models import registry
from engine.models.recipe_editing import replace_model
from engine.models.search_parameters import parse_param_value
from engine.problem.problem import Problem
from engine.schema import formatting
from engine.schema.exceptions import UsageError, make_unknown_name_error
from engine.schema.findings import Finding
from engine.schema.metrics import METRICS
from engine.schema.recipe import Recipe, is_custom_estimator, is_model_name
from engine.schema.steps.compare import Params, Result
from engine.step_context import StepContext, StepOutput

_MAX_COMBINATIONS = 50


def run_step(context: StepContext, params: Params) -> Iterator[StepOutput[Result]]:
    """Yield the leaderboard as models finish, then the result with recommendations and findings."""
    problem = context.problem
    extra_recipes = [
        recipe
        for text in (*params.selected_recipes, *params.extra_recipes)
        for recipe in _parse_recipes(context.recipe, text)
    ]
    if any(is_custom_estimator(component.model) for recipe in extra_recipes for component in (recipe, *recipe.members)):
        context.is_cacheable = False
    recipes = leaderboard.build_candidate_recipes(
        problem, context.recipe, extra_recipes, include_families=not params.selected_recipes
    )
    for name in params.excluded_names:
        # An adopted recipe's name may no longer be listed.
        if name not in recipes and all(is_model_name(part.strip()) for part in name.split(",")):
            raise make_unknown_name_error("model", name, recipes)
    current_name = leaderboard.find_recipe_name(problem, recipes, context.recipe)
    comparison = ModelComparison(problem, recipes, params.excluded_names)
    for entries in comparison.iter_leaderboards(context.job):
        result = Result(problem.metric, entries, current_name)
        if not comparison.is_complete:
            yield StepOutput(result)
    if result.models[0].difference_from_best is None:
        reason = next(
            (entry.unscored_reason for entry in result.models if entry.name not in params.excluded_names),
            "every model is skipped",
        )
        raise UsageError(
            f"No model has a score: {(reason or '').rstrip('.')}. Change --without, --metric or the recipe.",
            option="metric",
        )
    result = result.replace(
        recommended=leaderboard.find_simplest_tied(result.models, current_name),
        most_accurate=result.models[0].name,
        fastest=leaderboard.find_fastest(result.models, result.metric),
        most_interpretable=leaderboard.find_best_interpretable(result.models),
    )
    yield StepOutput(
        result,
        [
            _describe_recommendation(problem, result, comparison),
            *_compare_with_current(result),
            *findings.report_unscored_entries(result.models),
        ],
    )


def _parse_recipes(current_recipe: Recipe, text: str) -> list[Recipe]:
    """Parse `text`: one recipe as JSON, or `MODEL NAME=V1,V2 …`, which gives a recipe per combination of values."""
    if text.startswith("{"):
        try:
            recipe = msgspec.json.decode(text, type=Recipe)
        except msgspec.MsgspecError as error:
            raise UsageError(f'--also takes a name, or JSON such as {{"model": "knn"}}: {error}.') from error
        if not recipe.model:
            raise make_unknown_name_error("model", "", registry.FAMILIES)
        return [recipe.replace(k=None)]
    model, *assignments = text.split() or [""]
    if not registry.find_family(model):
        raise make_unknown_name_error("model", model, registry.FAMILIES)
    grid = {}
    for assignment in assignments:
        name, _, values = assignment.partition("=")
        if not name or not all(values.split(",")):
            raise UsageError(f"Expected NAME=V1,V2 without spaces after the model's name, got {assignment!r}.")
        grid[name] = [parse_param_value(value) for value in values.split(",")]
    if (combination_count := math.prod(map(len, grid.values()))) > _MAX_COMBINATIONS:
        raise UsageError(
            f"{text!r} has {combination_count:,} combinations; the limit is {_MAX_COMBINATIONS}. Use tune."
        )
    base_recipe = replace_model(current_recipe, model).replace(k=None)
    return [base_recipe.replace(params=dict(zip(grid, values, strict=True))) for values in product(*grid.values())]


def _describe_recommendation(problem: Problem, result: Result, comparison: ModelComparison) -> Finding:
    best, title = result.models[0], METRICS[result.metric].title
    tied = [entry for entry in result.models if entry.is_tied_with_best]
    recommended = next(entry for entry in tied if entry.name == result.recommended)
    estimate = recommended.metrics[result.metric]
    score = f"{title} {formatting.format_score_with_interval(estimate, result.metric)}"
    if recommended.name in registry.BASELINE_MODELS:
        text = (
            f"No model is shown to beat the baseline's {title} of {formatting.format_score(estimate, result.metric)}. "
        )
        return Finding("no-better-than-baseline", "warning", text + "Add more rows or better features.")
    predictions = comparison.candidates[best.name].predictions
    if predictions and (baseline_finding := findings.compare_with_baseline(problem, predictions)).level == "warning":
        return baseline_finding
    verb = "Keep" if recommended.name == result.current else "Use"
    if len(tied) > 1:
        names = formatting.format_list([entry.name for entry in tied])
        return Finding(
            "models-tie",
            "good",
            f"{verb} {recommended.name}: {score}. It is the simplest of {names}, which do not differ significantly.",
        )
    runner_up = next((entry for entry in result.models[1:] if entry.difference_from_best), None)
    if runner_up is None or runner_up.difference_from_best is None:
        return Finding("one-model", "info", f"Only {best.name} was scored: {score}.")
    margin = formatting.format_metric_value(-runner_up.difference_from_best.difference.value, result.metric)
    assessment = (
        "is significant" if runner_up.difference_from_best.verdict == "worse" else "exceeds its margin of error"
    )
    text = f"{verb} {best.name}: {score}. Its lead of {margin} over {runner_up.name} {assessment}."
    return Finding("clear-winner", "good", text)


def _compare_with_current(result: Result) -> Iterator[Finding]:
    current = next(entry for entry in result.models if entry.name == result.current)
    if (
        current.difference_from_best
        and not current.is_tied_with_best
        and result.recommended not in registry.BASELINE_MODELS
    ):
        deficit = formatting.format_metric_value(-current.difference_from_best.difference.value, result.metric)
        text = f"The current recipe, {current.name}, is {deficit} behind {result.most_accurate}."
        yield Finding("current-behind", "info", text)
    text = "The best score has a small optimistic bias: it was selected on these folds."
    yield Finding("optimistic", "info", text)
