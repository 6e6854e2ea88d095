"""The registry of model families, discovered from the modules of `engine.models.families`."""

import importlib
import pkgutil
from collections.abc import Collection
from typing import Any

from engine.models import families
from engine.models.custom_estimator import CUSTOM_TRUSTED_TYPES, create_custom_family
from engine.models.dataset_stats import DatasetStats
from engine.models.family import MAX_SAMPLES_PARAM, Hyperparameters, Interpretability, ModelFamily
from engine.schema.exceptions import UsageError, make_unknown_name_error
from engine.schema.problem_types import ProblemTypeName
from engine.schema.recipe import Recipe, is_custom_estimator


def _discover_families() -> dict[str, ModelFamily]:
    modules = pkgutil.iter_modules(families.__path__, f"{families.__name__}.")
    discovered: list[ModelFamily] = [importlib.import_module(module.name).FAMILY for module in modules]
    return {family.name: family for family in sorted(discovered, key=lambda family: family.display_rank)}


FAMILIES = _discover_families()  # By name, in display order.
BASELINE_MODELS = frozenset(name for name, family in FAMILIES.items() if family.is_baseline)  # One per problem type.
(DEFAULT_BAGGED_MODEL,) = (name for name, family in FAMILIES.items() if family.is_default_bagged_model)
LIBRARIES = tuple(sorted({library for family in FAMILIES.values() for library in family.libraries}))
TRUSTED_TYPES = frozenset(CUSTOM_TRUSTED_TYPES).union(*(family.trusted_types for family in FAMILIES.values()))


def list_families(stats: DatasetStats) -> list[ModelFamily]:
    """Return the available families that support the problem type of `stats`, in display order."""
    return [family for family in FAMILIES.values() if stats.problem_type in family.estimators and not family.load_error]


def get_load_errors() -> dict[str, str]:
    """Return, by model name, why each family that is unavailable on this system cannot be loaded."""
    return {name: family.load_error for name, family in FAMILIES.items() if family.load_error}


def list_model_names(task: ProblemTypeName | None) -> list[str]:
    """Return the names of the families that support `task`, or of all families if it is None."""
    return [name for name, family in FAMILIES.items() if task is None or task in family.estimators]


def list_default_members(problem_type: ProblemTypeName) -> list[str]:
    """Return the models of a vote or a stack that names none."""
    return [name for name, family in FAMILIES.items() if family.is_default_member and problem_type in family.estimators]


def find_family(model: str | None) -> ModelFamily | None:
    """Return the family named `model`, or None for an ensemble method or an unknown name."""
    return create_custom_family(model) if model and is_custom_estimator(model) else FAMILIES.get(model or "")


def get_family(recipe: Recipe, stats: DatasetStats) -> ModelFamily:
    """Return the family of `recipe.model`, or of the default model. Raise `UsageError` if it does not apply."""
    name = recipe.model or select_default_model(stats, recipe.params)
    if is_custom_estimator(name):
        return create_custom_family(name)
    if "." in name:
        raise UsageError(f"Unknown model {name!r}. A custom estimator needs a colon: {':'.join(name.rsplit('.', 1))}")
    if name not in FAMILIES:
        raise make_unknown_name_error("model", name, [family.name for family in list_families(stats)])
    if stats.problem_type not in FAMILIES[name].estimators:
        choices = ", ".join(family.name for family in list_families(stats))
        raise UsageError(f"{name} does not support {stats.problem_type}. Choose from: {choices}.", option="model")
    if load_error := FAMILIES[name].load_error:
        raise UsageError(load_error, option="model")
    return FAMILIES[name]


def select_default_model(stats: DatasetStats, param_names: Collection[str] = ()) -> str:
    """Return the name of the model to use when the recipe names none and sets `param_names`.

    Parameters belong to the preferred scikit-learn model if it has all of them, so that the meaning of a stored
    recipe does not depend on the other libraries.
    """
    families = sorted(list_families(stats), key=lambda family: -family.get_default_priority(stats))
    sklearn_family = next(family for family in families if not family.libraries)
    if param_names and sklearn_family.resolve_params({}, stats).keys() >= set(param_names):
        return sklearn_family.name
    return families[0].name


def get_interpretability(recipe: Recipe) -> Interpretability:
    """Return whether a person can read the whole model of `recipe`."""
    family = find_family(recipe.model)
    return family.get_interpretability(recipe.params) if family else "no"


def resolve_params(recipe: Recipe, stats: DatasetStats) -> Hyperparameters:
    """Return all estimator parameters, including defaults, so that equivalent recipes have the same cache key."""
    return get_family(recipe, stats).resolve_params(recipe.params, stats)


def build_estimator(recipe: Recipe, stats: DatasetStats, seed: int) -> Any:
    """Return the unfitted estimator of `recipe`, with `seed` as every unset `random_state`."""
    family, params = get_family(recipe, stats), resolve_params(recipe, stats)
    if family.needs_pipeline_subsampling:
        del params[MAX_SAMPLES_PARAM]
    if isinstance(weights := params.get("class_weight"), list):
        params["class_weight"] = dict(enumerate(weights))
    estimator = family.create_estimator(stats).set_params(**params)
    unset_seed_params = [
        name for name, value in estimator.get_params().items() if name.endswith("random_state") and value is None
    ]
    return estimator.set_params(**dict.fromkeys(unset_seed_params, seed))


def get_subsample_size(recipe: Recipe, stats: DatasetStats) -> int | float | None:
    """Return the count (int) or fraction (float) of training rows that the pipeline samples, or None for all."""
    if not get_family(recipe, stats).needs_pipeline_subsampling:
        return None
    max_samples = resolve_params(recipe, stats)[MAX_SAMPLES_PARAM]
    if max_samples is None or (isinstance(max_samples, int | float) and max_samples > 0):
        return max_samples
    raise UsageError(
        f"{MAX_SAMPLES_PARAM} must be a number of rows, a fraction such as 0.5, or none; got {max_samples!r}."
    )
