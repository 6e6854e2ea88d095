"""TOML serialization of recipes."""

from pathlib import Path
from typing import Any

import msgspec

from engine.schema.exceptions import UsageError
from engine.schema.recipe import Recipe

FORMAT_VERSION = 1
_NONE_SENTINEL = "None"  # TOML has no null, and `max_depth = None` is a valid setting.


class _FormatHeader(msgspec.Struct):
    format_version: int = msgspec.field(default=FORMAT_VERSION, name="format")


def dump_recipe(recipe: Recipe) -> bytes:
    """Serialize `recipe` as TOML with a format version."""
    return msgspec.toml.encode(
        {"format": FORMAT_VERSION, **_replace_param_values(msgspec.to_builtins(recipe), None, _NONE_SENTINEL)}
    )


def load_recipe(source: str) -> Recipe:
    """Load a recipe from `source`: a TOML file path, or inline JSON as generated commands use for ensembles."""
    try:
        if source.startswith("{"):
            return msgspec.json.decode(source, type=Recipe)
        fields = msgspec.toml.decode(Path(source).read_text(encoding="utf-8-sig"))
        if not fields:
            raise UsageError(f"The recipe {source} is empty. Press e in the app to export one.")
        if msgspec.convert(fields, _FormatHeader).format_version != FORMAT_VERSION:
            raise UsageError(f"{source} is a recipe from a newer Tenfold. Upgrade to use it.")
        fields.pop("format", None)
        return msgspec.convert(_replace_param_values(fields, _NONE_SENTINEL, None), Recipe)
    except OSError as error:
        raise UsageError(f"The recipe {source} cannot be read: {error.strerror}. Check the path.") from None
    except (msgspec.MsgspecError, UnicodeError) as error:
        raise UsageError(f"{source} is not a recipe: {error}. Press e in the app to export one.") from None


def _replace_param_values(fields: dict[str, Any], old_value: Any, new_value: Any) -> dict[str, Any]:
    replaced = dict(fields)
    if isinstance(param := fields.get("param"), dict):
        replaced["param"] = {name: new_value if value == old_value else value for name, value in param.items()}
    if isinstance(members := fields.get("members"), list):
        replaced["members"] = [
            _replace_param_values(member, old_value, new_value) if isinstance(member, dict) else member
            for member in members
        ]
    return replaced
