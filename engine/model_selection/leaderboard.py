"""Lists the recipes of a model comparison in fitting order, and recommends among the results."""

from collections.abc import Sequence
from contextlib import suppress

from engine.evaluation import scoring
from engine.model_selection import ranking
from engine.models import registry
from engine.models.family import LAST_RANK
from engine.models.recipe_editing import replace_model
from engine.models.registry import BASELINE_MODELS
from engine.problem.problem import Problem
from engine.schema.exceptions import UsageError
from engine.schema.leaderboard import LeaderboardEntry, ProfiledEntry
from engine.schema.metrics import MetricName
from engine.schema.recipe import Recipe
from engine.training import cross_validation

# The fraction of the best model's improvement over the baseline that `find_fastest` requires.
MIN_RETAINED_IMPROVEMENT = 0.9


def build_candidate_recipes(
    problem: Problem, current_recipe: Recipe, extra_recipes: Sequence[Recipe] = (), *, include_families: bool = True
) -> dict[str, Recipe]:
    """Return recipes by name, cheapest first: `current_recipe` with each model and as is, and `extra_recipes`.

    Unless `include_families` is true, the baseline is the only model that is added.
    """
    recipes = {
        family.name: Recipe(family.name) if family.is_baseline else replace_model(current_recipe, family.name)
        for family in registry.list_families(problem.stats)
        if include_families or family.is_baseline
    }
    seen_keys = [_get_equivalence_key(problem, recipe) for recipe in recipes.values()]
    for recipe in (current_recipe, *extra_recipes):
        if (key := _get_equivalence_key(problem, recipe)) not in seen_keys:
            seen_keys.append(key)
            name = recipe.describe()
            if name in registry.FAMILIES and name in recipes:
                name += " · plain"
            recipes[f"{name} ({len(recipes) + 1})" if name in recipes else name] = recipe
    return dict(sorted(recipes.items(), key=lambda item: _get_cost_rank(item[1])))


def find_recipe_name(problem: Problem, recipes: dict[str, Recipe], target_recipe: Recipe) -> str:
    """Return the name of the entry of `recipes` that is equivalent to `target_recipe`."""
    key = _get_equivalence_key(problem, target_recipe)
    return next(name for name, recipe in recipes.items() if _get_equivalence_key(problem, recipe) == key)


def find_simplest_tied(entries: Sequence[LeaderboardEntry], current_name: str = "") -> str | None:
    """Return the simplest entry that ties with the best. Among recipes of one model, prefer `current_name`."""

    def get_complexity(entry: LeaderboardEntry) -> tuple[int, bool, bool]:
        family = registry.find_family(entry.recipe.model)
        rank = family.complexity_rank if family else LAST_RANK
        return rank, entry.name != current_name, entry.name not in registry.FAMILIES

    return ranking.find_first_tied(entries, [entry.name for entry in sorted(entries, key=get_complexity)])


def find_best_interpretable(entries: Sequence[LeaderboardEntry]) -> str | None:
    """Return the best-scoring entry that is at least partly interpretable, excluding the baseline."""
    return next(
        (
            entry.name
            for entry in entries
            if entry.difference_from_best
            and registry.get_interpretability(entry.recipe) != "no"
            and entry.name not in BASELINE_MODELS
        ),
        None,
    )


def find_fastest(entries: Sequence[ProfiledEntry], metric: MetricName) -> str | None:
    """Return the entry that fits and predicts 1,000 rows fastest, among those tied with or close to the best."""
    signed_scores = {
        entry.name: scoring.get_signed_score(entry.metrics[metric], metric)
        for entry in entries
        if entry.difference_from_best
    }
    best_score = max(signed_scores.values(), default=0)
    min_score = best_score - (1 - MIN_RETAINED_IMPROVEMENT) * (
        best_score - next((score for name, score in signed_scores.items() if name in BASELINE_MODELS), best_score)
    )
    seconds = {
        entry.name: entry.resource_usage.fit_seconds + 1000 * entry.resource_usage.predict_seconds_per_row
        for entry in entries
        if entry.resource_usage
        and entry.difference_from_best
        and entry.name not in BASELINE_MODELS
        and (entry.is_tied_with_best or signed_scores[entry.name] >= min_score)
    }
    return min(seconds, key=seconds.__getitem__, default=None)


def _get_cost_rank(recipe: Recipe) -> int:
    """Return the cost rank of the recipe's family. Ensembles and custom estimators come last."""
    family = registry.find_family(recipe.model)
    return family.cost_rank if family else LAST_RANK


def _get_equivalence_key(problem: Problem, recipe: Recipe) -> tuple[Recipe, float | None]:
    """Return a key that is equal for equivalent recipes. `ModelComparison` reports the error of an invalid one."""
    with suppress(UsageError):
        return cross_validation.build_fit_spec(problem, recipe).recipe, recipe.threshold
    return recipe, recipe.threshold
