"""Applying and formatting the hyperparameters of a search candidate."""

import ast
import json
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

from engine.models import registry
from engine.schema.recipe import Recipe

MEMBER_SEPARATOR = "__"  # As in scikit-learn: knn__n_neighbors.
_KEYWORD_LITERALS = {"none": None, "null": None, "true": True, "false": False}


def get_named_members(recipe: Recipe) -> dict[str, Recipe]:
    """Return the members that `recipe` lists, by model name. Repeated names get a numeric suffix: NAME, NAME2."""
    name_counts: Counter[str] = Counter()
    members_by_name = {}
    for member in recipe.members:
        name = (member.model or "").rpartition(":")[2]
        name_counts[name] += 1
        members_by_name[f"{name}{name_counts[name] if name_counts[name] > 1 else ''}"] = member
    return members_by_name


def apply_hyperparameters(
    recipe: Recipe, hyperparameters: Mapping[str, Any], searched_names: Collection[str]
) -> Recipe:
    """Return `recipe` with `searched_names` set from `hyperparameters`, or reset to their defaults if absent."""
    members, member_param_names = [], set()
    for member_name, member in get_named_members(recipe).items():
        prefix = member_name + MEMBER_SEPARATOR
        full_names = {name.removeprefix(prefix): name for name in searched_names if name.startswith(prefix)}
        member_params = {
            short_name: hyperparameters[name] for short_name, name in full_names.items() if name in hyperparameters
        }
        members.append(apply_hyperparameters(member, member_params, full_names))
        member_param_names |= set(full_names.values())
    fixed_params = {name: value for name, value in recipe.params.items() if name not in searched_names}
    family = registry.find_family(recipe.model)
    if family and family.early_stopping_param and family.shared_fit_param in hyperparameters:
        fixed_params.pop(family.early_stopping_param, None)  # It would make all iteration counts equivalent.
    top_level_params = {name: hyperparameters[name] for name in hyperparameters if name not in member_param_names}
    return recipe.replace(params=fixed_params | top_level_params, members=members)


def parse_param_value(text: str) -> Any:
    """Parse `text` as a JSON-compatible Python literal, or return it unchanged."""
    try:
        value = _KEYWORD_LITERALS[text.lower()] if text.lower() in _KEYWORD_LITERALS else ast.literal_eval(text)
        return json.loads(json.dumps(value, allow_nan=False))
    except ValueError, SyntaxError, TypeError:
        return text


def format_param_value(value: Any) -> str:
    """Format `value` in `--grid` syntax."""
    return value if isinstance(value, str) else repr(value)


def format_hyperparameters(hyperparameters: Mapping[str, Any]) -> str:
    """Format `hyperparameters` as comma-separated "name value" pairs."""
    return ", ".join(f"{name} {format_param_value(value)}" for name, value in hyperparameters.items())
