"""`--theme` and `--ascii`. Precedence: the flag, then the config file, then terminal detection."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import get_args

import click
lazy from rich.console import Console

from tui.config import ThemeName, load_config
lazy from tui.theme import PALETTES, appearance

_INITIAL_ENVIRONMENT_PATH = Path("/proc/self/environ")


def _set_theme(ctx: click.Context, parameter: click.Parameter, value: ThemeName | None) -> None:
    name = value or ("none" if os.environ.get("NO_COLOR") else load_config().theme)
    # Printed output appears among the shell's, so it uses only the terminal's ANSI colors.
    color_system = _detect_color_system() if _is_app_command(ctx) else "standard"
    if name == "auto" and color_system not in ("256", "truecolor"):
        name = "terminal"
    elif name == "auto":
        has_light_background = os.environ.get("COLORFGBG", "").rpartition(";")[2] in ("7", "15")
        name = "light" if has_light_background else "dark"
    appearance.palette = PALETTES[name] if color_system == "truecolor" else PALETTES[name].to_256_colors()


def _detect_color_system() -> str | None:
    return Console(force_terminal=True).color_system


def _set_ascii(ctx: click.Context, parameter: click.Parameter, value: bool | None) -> None:
    requires_ascii = (_is_app_command(ctx) or sys.stdout.isatty()) and not _is_utf8_locale()
    appearance.ascii = next(choice for choice in (value, load_config().ascii, requires_ascii) if choice is not None)


def _is_app_command(ctx: click.Context) -> bool:
    return ctx.command.name == "open" or (ctx.command.name == "guide" and _opens_lesson(ctx))


def _opens_lesson(ctx: click.Context) -> bool:
    return isinstance(ctx.params.get("lesson_id"), str) and ctx.params.get("check") is not True


def _is_utf8_locale() -> bool:
    """Check the locale's name: one forwarded by SSH describes the terminal even if the server lacks that locale."""
    is_coerced = False
    with suppress(OSError):  # Python coerces the C locale by setting LC_CTYPE, so check the initial environment.
        is_coerced = (
            os.environ.get("LC_CTYPE") == "C.UTF-8"
            and b"LC_CTYPE=C.UTF-8" not in _INITIAL_ENVIRONMENT_PATH.read_bytes()
        )
    names = (os.environ.get(name) for name in ("LC_ALL", "LC_CTYPE", "LANG") if name != "LC_CTYPE" or not is_coerced)
    return "utf8" in next(filter(None, names), "C").lower().replace("-", "")


APPEARANCE_FLAGS = [
    click.Option(
        ["--theme"],
        type=click.Choice(get_args(ThemeName)),
        callback=_set_theme,
        expose_value=False,
        help="Colour theme; terminal uses the 16 ANSI colours (auto)",
    ),
    click.Option(
        ["--ascii/--no-ascii"],
        default=None,
        callback=_set_ascii,
        expose_value=False,
        help="Render in ASCII only (when the locale is not UTF-8)",
    ),
]
