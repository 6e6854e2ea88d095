"""Converts between the caller's targets and the strings or numbers that the engine trains on."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from engine.schema import formatting
from engine.tables.array_types import Array
from engine.tables.parsing.strings import strip_padding
from tenfold._exceptions import UsageError


def encode_labels(y: Any, row_count: int) -> tuple[Array, pa.DictionaryArray]:
    """Validate `y`, and return its sorted classes and its values as a categorical column of strings."""
    with _translate_validation_errors():
        labels = _to_vector(y, row_count)
        check_classification_targets(labels)
        classes, class_indices = np.unique(labels, return_inverse=True)
    class_names = strip_padding(pa.array([str(label) for label in classes], pa.large_string()))
    if len(set(class_names.to_pylist()) - {""}) < len(classes):
        class_list = formatting.format_list([repr(str(label)) for label in classes], 8)
        raise UsageError(f"The labels of y must not be blank or differ only in whitespace or quotes: {class_list}.")
    return classes, pa.DictionaryArray.from_arrays(class_indices, class_names)


def encode_values(y: Any, row_count: int) -> pa.Array:
    """Validate the regression target `y`, and return it as a column of floats."""
    with _translate_validation_errors():
        values = _to_vector(y, row_count)
        if values.dtype.kind in "mM":
            raise ValueError(f"y has the dtype {values.dtype}. Convert it to a number, such as days from a start.")
        return pa.array(check_array(values, dtype=float, ensure_2d=False, ensure_min_samples=2, input_name="y"))


def reject_continuous_target(column: pa.ChunkedArray) -> None:
    """Raise `UsageError` if the target `column` of a classifier has floats that are not integers."""
    if pa.types.is_floating(column.type):
        with _translate_validation_errors():
            check_classification_targets(column.drop_null().to_numpy())


def _to_vector(y: Any, row_count: int) -> Array:
    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None.")
    values: Array = column_or_1d(y.to_numpy() if isinstance(y, pd.Series) else y, warn=True)
    if missing_count := int(pd.isna(values).sum()):
        raise ValueError(f"y has {formatting.format_count(missing_count, 'missing value')}. Remove those rows.")
    if len(values) != row_count:
        raise ValueError(f"X has {formatting.format_count(row_count, 'row')}, but y has {len(values):,}.")
    return values


@contextmanager
def _translate_validation_errors() -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        raise UsageError(str(error)) from None


def decode_labels(class_names: list[str]) -> Array:
    """Return `class_names` as booleans, integers or floats if all are spelled as such, and else as strings."""
    if class_names in (["False", "True"], ["false", "true"]):
        return np.array([False, True])
    for number_type in (int, float):
        with suppress(ValueError):
            numbers = np.array([number_type(name) for name in class_names])
            if [str(number) for number in numbers] == class_names:
                return numbers
    return np.array(class_names, object)
