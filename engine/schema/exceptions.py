"""The exception hierarchy."""

import difflib
from collections.abc import Iterable


class TenfoldError(Exception):
    """The base class of every exception that Tenfold defines."""


class UsageError(TenfoldError):
    """The input or the options are invalid.

    `message` names the cause and the fix. `option` is the external name of the option to change, if there is one.
    """

    def __init__(self, message: str, *, option: str | None = None) -> None:
        super().__init__(message)
        self.option = option


class InternalError(TenfoldError):
    """An unexpected failure in Tenfold. The traceback is in the log file."""


class RetryableError(TenfoldError):
    """A task failure that may not recur. The user sees `final_message` after `max_attempts` of them."""

    max_attempts = 2
    final_message: str


class UndefinedMetricError(TenfoldError):
    """A metric is undefined for the given predictions. The message is the reason shown next to "n/a"."""


def validate_utf8(text: str) -> None:
    """Raise `UsageError` if `text` (a path or argument) contains surrogate escapes, which cannot be serialized."""
    try:
        text.encode()
    except UnicodeEncodeError:
        raise UsageError(f"{text} is not valid UTF-8. Rename it, or use a UTF-8 locale.") from None


def make_unknown_name_error(noun: str, name: str, valid_names: Iterable[str]) -> UsageError:
    """Return a `UsageError` for an unknown `name` that suggests the closest of `valid_names`."""
    names_by_casefold = {valid_name.casefold(): valid_name for valid_name in valid_names}
    close_matches = difflib.get_close_matches(name.casefold(), names_by_casefold, n=3, cutoff=0.6)
    if close_matches:
        hint = f"Did you mean {' or '.join(repr(names_by_casefold[match]) for match in close_matches)}?"
    else:
        choices = list(names_by_casefold.values())
        hint = f"Choose from: {', '.join(choices[:24])}{', …' if len(choices) > 24 else '.'}"
    return UsageError(f"There is no {noun} {name!r}. {hint}")
