"""The interface of a model that consists of plain arrays, and the checks and link functions that such models share."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]


class ArrayModel(Protocol):
    """A function from a feature matrix to rows × outputs. A regressor or a binary margin has one output."""

    def compute_outputs(self, matrix: Any) -> Array:
        """Return the outputs for the dense or sparse `matrix`."""

    def validate(self, feature_count: int) -> int:
        """Return the output count. Raise `ValueError` if the arrays do not form a model of `feature_count` features."""


def require(condition: object, message: str) -> None:
    """Raise `ValueError` with `message` unless `condition` is true."""
    if not condition:
        raise ValueError(message)


def require_count(name: str, count: int, expected_count: int) -> None:
    """Raise `ValueError` unless the `count` of `name` equals `expected_count`."""
    require(count == expected_count, f"expected {expected_count} {name}, got {count}")


def require_indices(name: str, indices: Array, count: int) -> None:
    """Raise `ValueError` unless all `indices` are in `range(count)`."""
    require(((indices >= 0) & (indices < count)).all(), f"{name} has an index outside 0 to {count - 1}")


def compute_sigmoid(margins: Array) -> Array:
    """Return the logistic function of `margins`."""
    with np.errstate(over="ignore"):
        return np.asarray(1 / (1 + np.exp(-margins)))


def compute_softmax(margins: Array) -> Array:
    """Return the exponentials of `margins`, normalized to sum to 1 in each row."""
    exponentials = np.exp(margins - margins.max(axis=1, keepdims=True))
    return np.asarray(exponentials / exponentials.sum(axis=1, keepdims=True))


def compute_class_probabilities(margins: Array) -> Array:
    """Return rows × classes for `margins`, which has a column per class, or the log-odds of the second of two."""
    if margins.shape[1] > 1:
        return compute_softmax(margins)
    probabilities = compute_sigmoid(margins)
    return np.hstack([1 - probabilities, probabilities])
