"""The API's exception and warning types."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from engine.schema import exceptions


class UsageError(exceptions.UsageError, ValueError):
    """The data or an option is invalid. `option` is the name of the option to change, if there is one."""


class TenfoldWarning(UserWarning):
    """A finding that the command line prints as a warning."""


@contextmanager
def translate_usage_errors() -> Iterator[None]:
    """Re-raise the engine's usage errors as `UsageError`, which is the `ValueError` that scikit-learn expects."""
    try:
        yield
    except UsageError:
        raise
    except exceptions.UsageError as error:
        raise UsageError(str(error), option=error.option) from None


def emit_warning(text: str) -> None:
    """Emit a `TenfoldWarning` that is attributed to the API's caller."""
    warnings.warn(text, TenfoldWarning, skip_file_prefixes=(f"{Path(__file__).parent}/",))
