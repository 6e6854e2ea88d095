"""The user's config file."""

from collections.abc import Mapping
from typing import Literal, get_args

import msgspec

from engine.schema.base import FrozenStruct
from engine.schema.exceptions import UsageError, make_unknown_name_error
from engine.system.directories import get_config_path

ThemeName = Literal["auto", "dark", "light", "terminal", "none"]

# Default key of each action that all steps share. The action names are config file keys.
DEFAULT_KEYS = {
    "previous_step": "[",
    "next_step": "]",
    "left": "h",
    "down": "j",
    "up": "k",
    "right": "l",
    "palette": ":",
    "zoom": "z",
    "options": "o",
    "model": "m",
    "improve": "i",
    "rerun": "r",
    "cancel": "x",
    "adopt": "a",
    "undo": "u",
    "history": "V",
    "fix": "f",
    "findings": "!",
    "export": "e",
    "report": "R",
    "command": "y",
    "target": "t",
    "task": "T",
    "derive": "D",
    "positive": "p",
    "browse": "O",
    "help": "?",
    "quit": "q",
}


class Config(FrozenStruct, frozen=True, forbid_unknown_fields=True):
    """The settings in the config file. `keys` maps action names to keys."""

    theme: ThemeName = "auto"
    ascii: bool | None = None
    prefetch: bool = True  # Whether idle workers run the next steps in advance.
    keys: dict[str, str] = {}

    @property
    def key_aliases(self) -> dict[str, str]:
        """Mapping from each user-configured key to the default key of its action."""
        return {key: DEFAULT_KEYS[action] for action, key in self.keys.items()}


def load_config() -> Config:
    """Load and validate the config file, or return the defaults if it does not exist."""
    path = get_config_path()
    try:
        fields = msgspec.toml.decode(path.read_text(encoding="utf-8-sig"))
        if (theme := fields.get("theme", "auto")) not in get_args(ThemeName):
            raise make_unknown_name_error("theme", str(theme), get_args(ThemeName))
        config = msgspec.convert(fields, Config)
        _validate_keys(config.keys)
    except FileNotFoundError, NotADirectoryError:
        return Config()
    except (OSError, ValueError, UsageError) as error:
        raise UsageError(f"Invalid config file {path}. {error}") from None
    return config


def _validate_keys(keys: Mapping[str, str]) -> None:
    for action, key in keys.items():
        if action not in DEFAULT_KEYS:
            raise make_unknown_name_error("action", action, DEFAULT_KEYS)
        if len(key) != 1 or not key.isprintable():
            raise UsageError(f"The key of {action} must be one character, not {key!r}.")
    action_by_key: dict[str, str] = {}
    for action, key in (DEFAULT_KEYS | dict(keys)).items():
        if action_by_key.setdefault(key, action) != action:
            raise UsageError(f"{key!r} is bound to both {action_by_key[key]} and {action}. Rebind one of them.")
