"""The worker pool protocol and its local implementation."""

from collections.abc import Callable
from typing import Any, Protocol

from engine.runtime import worker
from engine.runtime.disk_cache import CacheRef, DiskCache
from engine.runtime.resources import get_default_worker_count
from engine.runtime.worker import TaskCall
from engine.system.temp_files import get_temp_root


class WorkerHandle(Protocol):
    """Runs one task at a time. Raises `WorkerDiedError` if the worker is lost or killed, and is then discarded."""

    def run(self, call: TaskCall, on_progress: Callable[[Any], None]) -> CacheRef: ...

    def kill(self) -> None: ...


class WorkerPool(Protocol):
    """A source of workers: local processes or a Dask cluster."""

    is_remote: bool  # Whether the workers may be unable to open this machine's files.

    def open(self) -> int:
        """Initialize the pool if necessary and return the maximum number of concurrent tasks."""

    def acquire_worker(self) -> WorkerHandle: ...


class LocalPool:
    """A `WorkerPool` of processes on this machine."""

    is_remote = False

    def __init__(self, cache: DiskCache, niceness: int) -> None:
        self._cache = cache
        self._niceness = niceness

    def open(self) -> int:
        """Start the fork server and return the default worker count."""
        worker.start_forkserver()
        return get_default_worker_count()

    def acquire_worker(self) -> WorkerHandle:
        """Start a new worker process."""
        return worker.WorkerProcess(self._cache, get_temp_root(), self._niceness)
