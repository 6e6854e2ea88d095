"""Logs unexpected exceptions and builds a one-line message for the user."""

import traceback
from contextlib import suppress

from engine.system.directories import get_log_path


def log_crash(error: BaseException) -> str:
    """Append the traceback of `error` to the log file, and return a message for the user."""
    with suppress(OSError), get_log_path().open("a", encoding="utf-8", errors="backslashreplace") as log_file:
        traceback.print_exception(error, file=log_file)
    return f"Internal error ({error!r}). The log is {get_log_path()}"
