"""Resolves and validates the members and parameters of ensemble and calibrated recipes."""

import math
from typing import Any

from engine.models import registry
from engine.models.dataset_stats import DatasetStats
from engine.models.recipe_editing import get_members
from engine.preprocessing import resampling
from engine.schema.exceptions import UsageError, make_unknown_name_error
from engine.schema.problem_types import ProblemTypeName
from engine.schema.recipe import Recipe


def get_base_recipes(recipe: Recipe, stats: DatasetStats) -> list[Recipe]:
    """Return the recipes that are fitted separately and then combined into `recipe`, or [] if there are none."""
    if recipe.calibration:
        return [recipe.replace(calibration=None)]
    return resolve_members(recipe, stats) if recipe.is_ensemble and not recipe.wraps_single_member else []


def get_estimator_recipe(recipe: Recipe, stats: DatasetStats) -> Recipe:
    """Return the only member of `recipe` if it wraps one, as bagging does, and otherwise `recipe`."""
    return resolve_members(recipe, stats)[0] if recipe.wraps_single_member else recipe


def supports_class_weights(recipe: Recipe, stats: DatasetStats) -> bool:
    """Return whether the single model of `recipe` can weight classes."""
    return resampling.supports_class_weights(registry.get_family(recipe, stats).create_estimator(stats))


def needs_inner_folds(recipe: Recipe) -> bool:
    """Return whether combining the base models of `recipe` requires their out-of-fold predictions."""
    if recipe.calibration:
        return True
    if not (method := recipe.ensemble_method):
        return False
    return method.has_final_estimator or (method.learns_weights and recipe.params.get("weights") is None)


def resolve_member(recipe: Recipe, member: Recipe, stats: DatasetStats) -> Recipe:
    """Return `member` with the settings that it inherits from `recipe`.

    These are the columns, `log_target`, the resampling method unless `member` has its own, and class weights if it
    supports them.
    """
    resampling_source = member if member.resampling else recipe
    weighted = member.weighted or (recipe.weighted and supports_class_weights(member, stats))
    return member.replace(
        columns=recipe.columns,
        resampling=resampling_source.resampling,
        ratio=resampling_source.ratio,
        smote_neighbors=resampling_source.smote_neighbors,
        weighted=weighted,
        log_target=member.log_target or recipe.log_target,
    )


def resolve_members(recipe: Recipe, stats: DatasetStats) -> list[Recipe]:
    """Return the validated members of ensemble `recipe`, with their inherited settings."""
    members = [resolve_member(recipe, member, stats) for member in _get_validated_members(recipe, stats.problem_type)]
    if recipe.weighted and not any(member.weighted for member in members):
        raise resampling.build_class_weight_error(recipe.describe_model())
    if recipe.wraps_single_member and (param_name := registry.get_family(members[0], stats).early_stopping_param):
        # Early stopping would need a separate validation split inside each bootstrap sample.
        return [members[0].replace(params=members[0].params | {param_name: False})]
    return members


def validate_method(recipe: Recipe, stats: DatasetStats) -> None:
    """Raise `UsageError` if the ensemble method of `recipe` or its parameters do not suit `stats` or its members."""
    method = recipe.ensemble_method
    assert method
    weights, member_count = recipe.params.get("weights"), len(_get_validated_members(recipe, stats.problem_type))
    if method.learns_weights and weights is not None and not _are_valid_weights(weights, member_count):
        raise UsageError(
            f"weights must be a list of {member_count} numbers (non-negative, one per member); got {weights!r}."
        )
    if stats.problem_type == "regression":
        if method.counts_votes:
            raise UsageError(f"{method.name} counts class votes. For regression, use soft-vote.", option="model")
        if "temperature" in recipe.params:
            raise UsageError("temperature applies only to classification. Remove it.", option="param")
        if method.has_final_estimator and not recipe.params.items() <= method.default_params.items():
            raise UsageError(f"For regression, {method.name} has no parameters. Remove --param.", option="param")


def resolve_ensemble_params(recipe: Recipe) -> dict[str, Any]:
    """Return the ensemble-level parameters of `recipe`, including defaults."""
    assert recipe.ensemble_method
    defaults = recipe.ensemble_method.default_params
    known_names = [*defaults, *recipe.ensemble_method.optional_params]
    for name in recipe.params.keys() - known_names:
        if not defaults:
            raise UsageError(f"{recipe.model} has no parameters. Set a member's {name} in a recipe file.")
        raise make_unknown_name_error(f"{recipe.model} parameter", name, known_names)
    if "temperature" in recipe.params:
        temperature = recipe.params["temperature"]
        if type(temperature) not in (int, float) or not 0 < temperature < math.inf:
            raise UsageError(f"temperature must be a positive number; got {temperature!r}.", option="param")
        if recipe.params.get("weights") is None:
            raise UsageError("temperature needs given weights. Add --param weights=[W1,W2].", option="param")
    return defaults | recipe.params


def get_stacking_params(recipe: Recipe) -> dict[str, Any]:
    """Return the final estimator's parameters. It needs class weights, or it would undo its members' rebalancing."""
    is_rebalanced = recipe.weighted or recipe.resampling not in (None, "tomek")
    return resolve_ensemble_params(recipe) | ({"class_weight": "balanced"} if is_rebalanced else {})


def _get_validated_members(recipe: Recipe, problem_type: ProblemTypeName) -> list[Recipe]:
    members = get_members(recipe, problem_type)
    if (len(members) == 1) != recipe.wraps_single_member:
        expected = "exactly one member" if recipe.wraps_single_member else "two members or more"
        raise UsageError(f"{recipe.model} takes {expected}, and the recipe has {len(members)}. Change its members.")
    for member in members:
        if member.model is None or member.is_ensemble or member.members:
            raise UsageError(
                f"Each member of {recipe.model} must name a single model, such as tree. Change the recipe."
            )
        if member.columns or member.threshold is not None or (member.calibration and recipe.wraps_single_member):
            if member.columns:
                setting_name = "columns"
            elif member.threshold is None:
                setting_name = "calibration"
            else:
                setting_name = "threshold"
            raise UsageError(
                f"The member {member.model} cannot have its own {setting_name}. Set it on the ensemble recipe."
            )
    return members


def _are_valid_weights(weights: Any, member_count: int) -> bool:
    is_non_negative_list = isinstance(weights, list | tuple) and all(
        isinstance(weight, int | float) and weight >= 0 for weight in weights
    )
    return is_non_negative_list and len(weights) == member_count and sum(weights) > 0
