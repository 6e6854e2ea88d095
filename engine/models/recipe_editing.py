"""Changing the model of a recipe."""

from typing import Any

from engine.models import registry
from engine.schema.ensemble_methods import ENSEMBLE_METHODS
from engine.schema.problem_types import ProblemTypeName
from engine.schema.recipe import Recipe


def get_members(recipe: Recipe, problem_type: ProblemTypeName) -> list[Recipe]:
    """Return the members of `recipe`. An ensemble that lists none has the default members of `problem_type`."""
    if recipe.members or not (method := recipe.ensemble_method):
        return recipe.members
    names = [registry.DEFAULT_BAGGED_MODEL] if method.has_single_member else registry.list_default_members(problem_type)
    return [Recipe(name) for name in names]


def add_default_members(recipe: Recipe, problem_type: ProblemTypeName) -> Recipe:
    """Return `recipe` with the result of `get_members` listed."""
    return recipe.replace(members=get_members(recipe, problem_type))


def replace_model(recipe: Recipe, model: str, **params: Any) -> Recipe:
    """Return `recipe` with `model` and `params`. Resets `threshold` and keeps the other compatible fields.

    A new ensemble lists no members, since the default ones depend on the problem type.
    """
    old_method, new_method, family = recipe.ensemble_method, ENSEMBLE_METHODS.get(model), registry.find_family(model)
    keeps_members = old_method and new_method and old_method.has_single_member == new_method.has_single_member
    return recipe.replace(
        model=model,
        params=params,
        threshold=None,
        members=recipe.members if keeps_members else [],
        weighted=recipe.weighted and (family is None or family.supports_class_weights),
    )


def derive_recipe(recipe: Recipe, model: str, **params: Any) -> Recipe:
    """Return `recipe` with `model` and those `params` that are not None.

    If `recipe` already uses `model`, its other parameters are kept, and so is its threshold if no parameter changes.
    """
    base = recipe if recipe.model == model else replace_model(recipe, model)
    merged_params = base.params | {name: value for name, value in params.items() if value is not None}
    return base if merged_params == base.params else replace_model(base, model, **merged_params)
