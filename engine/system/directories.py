"""Paths of Tenfold's cache, state, log and config files. Directories are created with mode 0700."""

import os
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Literal

import platformdirs

from engine.system.temp_files import PARTIAL_SUFFIX

CACHE_LIMIT_BYTES = 2 * 10**9


def get_app_directory(purpose: Literal["cache", "state", "log"]) -> Path:
    """Return the directory for `purpose`, creating it if possible. `TENFOLD_HOME` overrides the platform default."""
    tenfold_home = os.environ.get("TENFOLD_HOME")
    platform_dirs = platformdirs.PlatformDirs("tenfold", appauthor=False)
    path = Path(tenfold_home).absolute() / purpose if tenfold_home else getattr(platform_dirs, f"user_{purpose}_path")
    with suppress(OSError):  # A read-only filesystem is not an error.
        path.mkdir(mode=0o700, parents=True, exist_ok=True, parent_mode=0o700)
        if (mode := path.stat().st_mode) & 0o077:
            path.chmod(mode & ~0o077)
    return path


def get_config_path() -> Path:
    """Return the path of `config.toml`, which may not exist."""
    tenfold_home = os.environ.get("TENFOLD_HOME")
    directory = Path(tenfold_home).absolute() if tenfold_home else platformdirs.user_config_path("tenfold", False)
    return directory / "config.toml"


def get_log_path() -> Path:
    """Return the path of the log file."""
    return get_app_directory("log") / "tenfold.log"


def list_cache_entries(cache_directory: Path) -> list[tuple[Path, os.stat_result]]:
    """Return (path, stat) for each entry in `cache_directory`, including partially written ones."""
    entries = []
    for path in chain(cache_directory.glob("*.entry*"), cache_directory.glob(f"*{PARTIAL_SUFFIX}")):
        with suppress(OSError):  # Another instance may have evicted the entry.
            entries.append((path, path.stat()))
    return entries
