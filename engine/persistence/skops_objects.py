"""Stores the estimators that have no array model, through skops and a fixed allow-list of types."""

import warnings
from typing import Any
from zipfile import ZIP_DEFLATED

from engine.models import registry
from engine.schema import formatting
from engine.schema.exceptions import UsageError
from engine.sklearn_internals import sigmoid_calibrator

# In addition to scikit-learn's public estimators and numpy's arrays, which skops trusts by default.
TRUSTED_TYPES = registry.TRUSTED_TYPES | {sigmoid_calibrator.STORED_TYPE}


class EstimatorLoadError(Exception):
    """skops could not rebuild an estimator, perhaps because another version of its library saved it."""


def dump_objects(objects: list[Any]) -> bytes:
    """Return `objects` as skops data. They lose the training state that prediction does not need."""
    import skops.io  # It imports all of scikit-learn, which most runs do not need.

    from engine.sklearn_internals.training_state import remove_training_state

    remove_training_state(objects)
    try:
        skops_data: bytes = skops.io.dumps(objects, compression=ZIP_DEFLATED, compresslevel=1)
    except (TypeError, RecursionError, skops.io.exceptions.UnsupportedTypeException) as error:
        raise _build_save_error(str(error)) from error
    if untrusted_types := _describe_untrusted_types(skops_data):
        raise _build_save_error(f"it contains untrusted types ({untrusted_types})")
    return skops_data


def load_objects(skops_data: bytes, model_path: str) -> list[Any]:
    """Rebuild the objects in `skops_data`, rejecting types outside `TRUSTED_TYPES`. `model_path` is for messages."""
    import skops.io

    if untrusted_types := _describe_untrusted_types(skops_data):
        raise UsageError(
            f"Cannot load {model_path}: it contains untrusted types ({untrusted_types}). Retrain the model."
        )
    try:
        with warnings.catch_warnings(action="ignore"):
            return list(skops.io.loads(skops_data, list(TRUSTED_TYPES)))
    except Exception as error:
        raise EstimatorLoadError(error) from error


def _describe_untrusted_types(skops_data: bytes) -> str:
    import skops.io

    return formatting.format_list(
        [name for name in skops.io.get_untrusted_types(data=skops_data) if name not in TRUSTED_TYPES]
    )


def _build_save_error(reason: str) -> UsageError:
    return UsageError(
        f"This model cannot be saved: {reason}. A model file may contain only scikit-learn estimators, so that "
        "loading it executes no arbitrary code. Export a script from the final step instead (--script)."
    )
