"""The worker process and the engine's handle to it.

Each worker has its own pipe and shares no lock, so killing one cannot deadlock another.
"""

import gc
import logging
import multiprocessing
import multiprocessing.forkserver
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from engine.runtime.disk_cache import CacheEntryLostError, CacheRef, DiskCache
from engine.runtime.tasks import map_arguments
from engine.schema.exceptions import InternalError, RetryableError, UsageError

TRAINING_MODULE = "engine.training.preload_training"
ALL_FAMILIES_MODULE = "engine.training.preload_families"

_forkserver_context = multiprocessing.get_context("forkserver")
_preloaded_modules = ["engine.runtime.preload", __name__]
_engine_pipe: Connection | None = None


class WorkerDiedError(RetryableError):
    """The worker exited or was killed before it returned a result."""

    final_message = (
        "A worker died twice on one task, perhaps out of memory. "
        "Try fewer columns or a smaller model, or start Tenfold with --jobs 1."
    )


@dataclass(frozen=True)
class TaskCall:
    """A task as sent to a worker: its dependencies in `arguments` are `CacheRef`s."""

    key: str
    function: Callable[..., Any]
    arguments: list[Any]

    def list_cache_refs(self) -> list[CacheRef]:
        """Return every `CacheRef` in `arguments`."""
        cache_refs: list[CacheRef] = []
        self.map_cache_refs(cache_refs.append)
        return cache_refs

    def map_cache_refs(self, transform: Callable[[CacheRef], Any]) -> TaskCall:
        """Return a copy with `transform` applied to every `CacheRef` in `arguments`."""
        return TaskCall(self.key, self.function, map_arguments(self.arguments, CacheRef, transform))


def add_preloaded_module(name: str) -> None:
    """Make the fork server import the module `name`, unless it is already running. Workers import others on demand."""
    if name not in _preloaded_modules:
        _preloaded_modules.append(name)


def start_forkserver() -> None:
    """Start the fork server, which preloads the workers' imports in the background. Does not block."""
    _forkserver_context.set_forkserver_preload(_preloaded_modules)
    multiprocessing.forkserver.ensure_running()


def report_progress(event: Any) -> None:
    """Send a progress `event`, such as a boosting round's loss, from a running task to its step."""
    if _engine_pipe is not None:
        _engine_pipe.send(("progress", event))


class WorkerProcess:
    """A `WorkerHandle` for a local process started by the fork server. `temp_root` is its `TMPDIR`."""

    def __init__(self, cache: DiskCache, temp_root: Path, niceness: int = 0) -> None:
        self._pipe, child_pipe = _forkserver_context.Pipe()
        self._process = _forkserver_context.Process(
            target=_run_worker_loop, args=(child_pipe, cache, temp_root, niceness)
        )
        self._process.start()
        child_pipe.close()

    def run(self, call: TaskCall, on_progress: Callable[[Any], None]) -> CacheRef:
        """Run `call` and return its cached result, passing each progress event to `on_progress`."""
        try:
            self._pipe.send(call)
            while (reply := self._pipe.recv())[0] == "progress":
                on_progress(reply[1])
        except (EOFError, OSError) as error:
            raise WorkerDiedError from error
        result: CacheRef | Exception = reply[1]
        if isinstance(result, Exception):
            raise result
        return result

    def kill(self) -> None:
        """Send SIGKILL to the process."""
        self._process.kill()


def _run_worker_loop(pipe: Connection, cache: DiskCache, temp_root: Path, niceness: int) -> None:
    global _engine_pipe
    _engine_pipe = pipe
    gc.freeze()  # A collection would copy every page of the preloaded modules.
    gc.enable()
    os.environ["TMPDIR"] = str(temp_root)
    os.nice(niceness)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    while True:
        try:
            call = pipe.recv()
        except EOFError:
            return
        pipe.send(("result", _execute_call(call, cache)))


def _execute_call(call: TaskCall, cache: DiskCache) -> CacheRef | Exception:
    try:
        return cache.put(call.key, call.function(*call.map_cache_refs(_load_cached).arguments))
    except (UsageError, CacheEntryLostError) as error:
        return error
    except MemoryError:
        return UsageError("A worker ran out of memory. Try fewer columns, or start Tenfold with --jobs 1.")
    except BaseException as error:  # Includes `SystemExit` and the panics of Rust extensions.
        logging.exception("Task %s failed", call.function.__name__)
        return InternalError(f"{type(error).__name__}: {error}")


@lru_cache(maxsize=16)
def _load_cached(cache_ref: CacheRef) -> Any:
    return cache_ref.load()


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    if parent is not None:
        parent.join()
        os._exit(1)
