"""A thread-safe in-memory LRU cache that computes each value once under concurrent access."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable


class LRUCache[T]:
    """Holds up to `max_size` values and evicts the least recently used."""

    def __init__(self, max_size: int) -> None:
        self._max_size = max_size
        self._lock = threading.Lock()
        self._entries: OrderedDict[Hashable, tuple[threading.Lock, list[T]]] = OrderedDict()

    def discard(self, key: Hashable) -> None:
        """Remove the value for `key`, if there is one."""
        with self._lock:
            self._entries.pop(key, None)

    def get_or_create(self, key: Hashable, factory: Callable[[], T]) -> T:
        """Return the value for `key`, calling `factory` on a miss. Concurrent callers wait for that one call."""
        with self._lock:
            entry_lock, values = self._entries.setdefault(key, (threading.Lock(), []))
            self._entries.move_to_end(key)
            if len(self._entries) > self._max_size:
                self._entries.popitem(last=False)
        with entry_lock:
            if not values:
                values.append(factory())
            return values[0]
