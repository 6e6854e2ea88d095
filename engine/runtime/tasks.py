"""Tasks: pure function calls, keyed by a hash of the function and its arguments."""

import hashlib
from collections.abc import Callable, Iterable
from types import UnionType
from typing import Any

import msgspec

from engine.runtime.versions import get_code_version


class SharedValue[T]:
    """A large argument that is cached once and memory-mapped by workers instead of being sent with each task."""

    def __init__(self, value: T) -> None:
        self.value = value
        self.key = compute_fingerprint(value)


class Task[T]:
    """A call to a module-level function, executed in a worker.

    Arguments of type `SharedValue` or `Task`, also inside a list, are replaced by their values before the call.
    `fit_count` is the number of model fits that the call represents in `RunStats`.
    """

    def __init__(self, function: Callable[..., T], *arguments: Any, fit_count: int = 0) -> None:
        self.function = function
        self.arguments = arguments
        self.fit_count = fit_count
        self.key = compute_fingerprint((function.__module__, function.__qualname__, arguments))

    def list_dependencies(self) -> list[Task[Any] | SharedValue[Any]]:
        """Return the `Task` and `SharedValue` arguments, including those inside a list."""
        dependencies: list[Task[Any] | SharedValue[Any]] = []
        map_arguments(self.arguments, Task | SharedValue, dependencies.append)
        return dependencies


def map_arguments(arguments: Iterable[Any], item_type: type | UnionType, transform: Callable[[Any], Any]) -> list[Any]:
    """Return `arguments` with `transform` applied to each instance of `item_type`, including those inside a list."""

    def map_argument(argument: Any) -> Any:
        if isinstance(argument, list):
            return [map_argument(item) for item in argument]
        return transform(argument) if isinstance(argument, item_type) else argument

    return [map_argument(argument) for argument in arguments]


def compute_fingerprint(value: Any) -> str:
    """Return a hash of `value` and the code version. NumPy arrays are hashed by content."""
    import numpy as np  # Deferred, so that serving a cached response does not import NumPy.

    digest = hashlib.sha256(get_code_version().encode())

    def encode_item(item: Any) -> Any:
        if isinstance(item, Task | SharedValue):
            return item.key
        if isinstance(item, np.generic):
            return item.item()
        if isinstance(item, np.ndarray) and not item.dtype.hasobject:
            digest.update(np.ascontiguousarray(item).reshape(-1).view(np.uint8).data)
            return item.dtype.str, item.shape
        raise TypeError(f"{type(item).__name__} cannot be part of a task's key")

    digest.update(msgspec.msgpack.encode(value, enc_hook=encode_item, order="deterministic"))
    return digest.hexdigest()[:40]
