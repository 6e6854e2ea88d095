"""Rewrites the flags in a message as the keys that set them in the app. Other outputs keep the flags."""

import re
from collections.abc import Mapping
from functools import cache

from engine.schema.recipe import Recipe
from engine.schema.step_registry import get_step
from engine.schema.study import Study
from tui.config import DEFAULT_KEYS
from tui.options import get_options

FLAG_PATTERN = re.compile(r"(?<![^\s(])--([a-z]+(?:-[a-z]+)*)\b")


def replace_flags(text: str, step_name: str, custom_keys: Mapping[str, str]) -> str:
    """Replace each flag that the screen of `step_name` can set by a key and a menu entry: `--k` by `[o › k]`.

    `custom_keys` maps default keys to the user's.
    """

    def format_reference(match: re.Match[str]) -> str:
        key = _map_flags_to_keys(step_name).get(match[0])
        return f"[{custom_keys.get(key, key)} › {match[1]}]" if key else match[0]

    return FLAG_PATTERN.sub(format_reference, text)


@cache
def _map_flags_to_keys(step_name: str) -> dict[str, str]:
    """Map each flag of the step to the default key of the menu that lists it: the exports or the options form."""
    step = get_step(step_name)
    struct_types = (step.spec.Params, step.import_module("tui.views.steps").State, Study, Recipe)
    options = (option for struct_type in struct_types for option in get_options(struct_type))
    export_keys = {f"--{export.name}": DEFAULT_KEYS["export"] for export in step.exports}
    return export_keys | {option.flag: DEFAULT_KEYS["options"] for option in options}
