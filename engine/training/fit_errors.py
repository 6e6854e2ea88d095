"""Separates an estimator's rejection of its parameters or data, which the user can fix, from Tenfold's own bugs."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile

from engine.schema.exceptions import TenfoldError, UsageError
from engine.schema.recipe import Recipe


class EstimatorError(TenfoldError):
    """An estimator raised no exception itself, but it or its output is unusable."""


@contextmanager
def translate_fit_errors(recipe: Recipe) -> Iterator[None]:
    """Convert a failure of the estimator of `recipe` to a `UsageError`. Any other exception propagates."""
    try:
        yield
    except UsageError, MemoryError:
        raise
    except Exception as error:
        if not (isinstance(error, EstimatorError) or _is_raised_by_estimator(error)):
            raise
        reason = " ".join(str(error).split())[:300].rstrip(".") or type(error).__name__
        raise UsageError(f"{recipe.model} could not be fitted: {reason}. Change the recipe or the model.") from error


def _is_raised_by_estimator(error: Exception) -> bool:
    """Return whether a method of an object with `predict` was running below the innermost frame of the engine."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    library_frames = takewhile(lambda frame: _is_library(frame.f_globals.get("__name__", "")), frames[::-1])
    return any(hasattr(type(frame.f_locals.get("self")), "predict") for frame in library_frames)


def _is_library(module_name: str) -> bool:
    """Return whether `module_name` is outside of the engine, or has estimators that check their own parameters."""
    return not module_name.startswith("engine.") or module_name.startswith("engine.estimators.")
