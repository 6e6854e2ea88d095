"""Hyperparameter search spaces: the defaults for each model, validation of a user's grid, and sampling."""

import math
import random
import re
from collections.abc import Collection
from typing import Any

import numpy as np

from engine.models import registry
from engine.models.dataset_stats import DatasetStats
from engine.models.family import SearchSpace
from engine.models.recipe_editing import add_default_members
from engine.models.search_parameters import MEMBER_SEPARATOR, get_named_members
from engine.problem.problem import Problem
from engine.runtime.job import Job
from engine.runtime.tasks import Task
from engine.schema import formatting
from engine.schema.exceptions import UsageError, make_unknown_name_error
from engine.schema.recipe import Recipe, is_custom_estimator
from engine.training import cross_validation
from engine.training.cross_validation import FitSpec
from engine.training.fit_errors import translate_fit_errors

MAX_CANDIDATES = 10_000
_RANGE_PATTERN = re.compile(r"(-?[\d.]*\d(?:e-?\d+)?)\.\.(-?[\d.]*\d(?:e-?\d+)?)")
_RANGE_VALUE_COUNTS = {False: 7, True: 100}  # Values per range, keyed by `is_random_search`.

# A model without a default space uses the first two of these parameters that it accepts.
_FALLBACK_SPACE: SearchSpace = {
    "C": [0.01, 0.1, 1.0, 10.0, 100.0],
    "alpha": [0.0001, 0.001, 0.01, 0.1, 1.0, 10.0],
    "var_smoothing": [1e-9, 1e-6, 0.001, 0.01, 0.1, 1.0],
    "reg_param": [0.0, 0.01, 0.1, 0.5],
    "n_neighbors": [1, 5, 15, 45],
    "learning_rate": [0.03, 0.1, 0.3],
    "max_depth": [2, 4, 8],
    "min_samples_leaf": [1, 5, 20],
    "n_estimators": [25, 50, 100],
}
_MAX_TUNED_MEMBERS = 3


def build_search_space(
    job: Job, problem: Problem, recipe: Recipe, grid: SearchSpace | None = None, is_random_search: bool = False
) -> SearchSpace:
    """Validate `grid` and expand its ranges, or return the default space of `recipe` if `grid` is empty."""
    recipe = add_default_members(recipe, problem.problem_type.name)
    if not grid:
        space = _get_default_space(job, problem, recipe)
        if not space:
            known_parameters = formatting.format_list(_list_parameter_names(job, problem, recipe), 8) or "none"
            raise UsageError(
                f"{recipe.model} has no default grid. Give --grid NAME=V1,V2; its parameters are {known_parameters}.",
                option="grid",
            )
        return space
    parameter_names = _list_parameter_names(job, problem, recipe)
    for name in grid:
        if name not in parameter_names:
            raise _build_unknown_parameter_error(name, recipe, parameter_names, problem.stats)
        if not grid[name]:
            raise UsageError(f"--grid has no values for {name}. Write it as {name}=V1,V2.")
    return {
        name: _deduplicate([value for item in items for value in _expand_range(item, is_random_search)])
        for name, items in grid.items()
    }


def count_candidates(space: SearchSpace) -> int:
    """Return the number of parameter combinations in `space`."""
    return math.prod(map(len, space.values()))


def generate_candidates(space: SearchSpace, sample_size: int | None, seed: int) -> list[dict[str, Any]]:
    """Return every combination of `space` in grid order, or `sample_size` distinct ones drawn at random."""
    total = count_candidates(space)
    candidate_count = min(sample_size or total, total)
    if candidate_count > MAX_CANDIDATES:
        raise UsageError(
            f"The search has {candidate_count:,} candidates, and the limit is {MAX_CANDIDATES:,}. "
            "Give fewer values, or sample them with --random 100.",
            option="random",
        )
    indices, rng = set(range(total) if candidate_count == total else ()), random.Random(seed)
    while len(indices) < candidate_count:
        indices.add(rng.randrange(total))
    return [_get_candidate_at(space, index) for index in sorted(indices)]


def extrapolate_values(values: list[Any], best_value: Any) -> list[Any]:
    """Return up to two values past the end of `values` at which `best_value` lies.

    The list is empty if `best_value` is an interior value or already at the parameter's limit.
    """
    if len(values) < 2 or any(type(value) not in (int, float) or value <= 0 for value in values):
        return []
    if min(values) < best_value < max(values):
        return []
    ordered = sorted(values, reverse=best_value == min(values))
    factor = best_value / ordered[-2]
    factor = min(max(factor, 2), 10) if factor > 1 else max(min(factor, 0.5), 0.1)
    extrapolated = [best_value * factor, best_value * factor**2]
    if all(type(value) is int for value in values):
        return _deduplicate([round(value) for value in extrapolated if 1 <= round(value) != best_value])
    is_fraction = max(values) <= 1  # Parameters with values in (0, 1] often have 1 as their upper limit.
    return [
        value
        for value in _deduplicate(
            [_round_significant(min(unrounded, 1) if is_fraction else unrounded) for unrounded in extrapolated]
        )
        if value != best_value
    ]


def _get_candidate_at(space: SearchSpace, grid_index: int) -> dict[str, Any]:
    params = {}
    for name, values in reversed(space.items()):
        grid_index, value_index = divmod(grid_index, len(values))
        params[name] = values[value_index]
    return {name: params[name] for name in space}


def _get_default_space(job: Job, problem: Problem, recipe: Recipe) -> SearchSpace:
    if recipe.is_ensemble:
        space: SearchSpace = {}
        for label, member in get_named_members(recipe).items():
            for name, values in list(_get_default_space(job, problem, member).items())[:1]:
                space[f"{label}{MEMBER_SEPARATOR}{name}"] = values[::2]
        return dict(list(space.items())[:_MAX_TUNED_MEMBERS])
    stats = cross_validation.build_fit_spec(problem, recipe).stats
    if family_space := registry.get_family(recipe, stats).get_search_space(stats):
        return family_space
    known_parameters = _list_parameter_names(job, problem, recipe)
    return dict([(name, values) for name, values in _FALLBACK_SPACE.items() if name in known_parameters][:2])


def _list_parameter_names(job: Job, problem: Problem, recipe: Recipe) -> list[str]:
    if recipe.is_ensemble:
        members = get_named_members(recipe).items()
        nested = [
            f"{label}{MEMBER_SEPARATOR}{name}"
            for label, member in members
            for name in _list_parameter_names(job, problem, member)
        ]
        return [*cross_validation.build_fit_spec(problem, recipe).recipe.params, *nested]
    fit_spec = cross_validation.build_fit_spec(problem, recipe)
    if is_custom_estimator(recipe.model):  # Custom estimator code runs only in worker processes.
        return job.gather_results([Task(_get_estimator_parameter_names, fit_spec)], "model")[0]
    return list(fit_spec.recipe.params)


def _get_estimator_parameter_names(fit_spec: FitSpec) -> list[str]:
    with translate_fit_errors(fit_spec.recipe):
        return list(registry.build_estimator(fit_spec.recipe, fit_spec.stats, fit_spec.seed).get_params())


def _build_unknown_parameter_error(
    name: str, recipe: Recipe, known_parameters: Collection[str], stats: DatasetStats
) -> UsageError:
    models = [family.name for family in registry.list_families(stats)]
    matching_models = [model for model in models if name in registry.resolve_params(Recipe(model), stats)]
    if not matching_models or recipe.is_ensemble:
        return make_unknown_name_error(f"{recipe.model} parameter", name, known_parameters)
    return UsageError(
        f"{name} is a parameter of {formatting.format_list(matching_models)}, not of {recipe.model}. "
        f"Use --model {matching_models[0]}, or change the grid.",
        option="model",
    )


def _expand_range(item: Any, is_random_search: bool) -> list[Any]:
    """Expand "LOW..HIGH" to values on a linear scale, or on a log scale if HIGH is at least 10 times LOW."""
    if not isinstance(item, str) or not (range_match := _RANGE_PATTERN.fullmatch(item)):
        return [item]
    try:
        low, high = sorted(map(float, range_match.groups()))
    except ValueError:
        low = high = math.nan
    if not math.isfinite(high - low):
        raise UsageError(f"--grid value {item!r} is not a range. Write one as LOW..HIGH, such as 0.01..100.")
    count = _RANGE_VALUE_COUNTS[is_random_search]
    values = (np.geomspace(low, high, count) if 0 < 10 * low <= high else np.linspace(low, high, count)).tolist()
    is_integer = all(bound.lstrip("-").isdigit() for bound in range_match.groups())
    return [round(value) if is_integer else _round_significant(value) for value in values]


def _round_significant(value: float) -> float:
    return float(f"{value:.3g}")


def _deduplicate(values: list[Any]) -> list[Any]:
    """Remove duplicates by `repr`. 1 and 1.0 stay distinct: as `max_features` they mean one feature and all."""
    return list({repr(value): value for value in values}.values())
