"""Task execution inside a Dask worker.

Dask cannot interrupt a running task, so each Dask thread delegates to a Tenfold worker process, which can be
killed. The task is then also single-threaded, as it is locally, so results are identical.
"""

import multiprocessing
import os
import pickle
import tempfile
import threading
from functools import cache
from pathlib import Path
from typing import Any

from engine.runtime import worker
from engine.runtime.disk_cache import CacheEntryLostError, CacheRef, DiskCache
from engine.runtime.versions import get_versions
from engine.runtime.worker import TaskCall, WorkerDiedError, WorkerProcess
from engine.schema.exceptions import UsageError
from engine.system.worker_environment import WORKER_ENVIRONMENT

_POLL_INTERVAL_SECONDS = 0.05
_startup_lock = threading.Lock()
_thread_local = threading.local()


def describe_version_mismatches(local_versions: dict[str, str], remote_versions: dict[str, str]) -> list[str]:
    """Return a description of each package whose local and remote versions differ."""
    names = sorted(
        name
        for name in local_versions.keys() | remote_versions.keys()
        if local_versions.get(name) != remote_versions.get(name)
    )
    return [
        f"{name} {remote_versions.get(name, 'missing')} (expected {local_versions.get(name, 'missing')})"
        for name in names
    ]


def run_task(
    serialized_call: bytes, inputs: dict[str, bytes], expected_versions: dict[str, str], topic: str
) -> bytes | Exception:
    """Run `serialized_call` in this thread's worker process and return its serialized result or its exception.

    `inputs` has the serialized dependencies by cache key. Progress events are published on the Dask `topic`.
    """
    from distributed import get_worker

    if mismatches := describe_version_mismatches(expected_versions, get_versions()):
        return UsageError(f"Version mismatch on a worker that joined the cluster: {mismatches[0]}.")
    dask_worker: Any = get_worker()
    task_id = dask_worker.get_current_task()
    with _startup_lock:
        cache = _initialize_worker(dask_worker.local_directory)
    call: TaskCall = pickle.loads(serialized_call)
    call = call.map_cache_refs(
        lambda cache_ref: cache.find(cache_ref.key) or cache.put_serialized(cache_ref.key, [inputs[cache_ref.key]])
    )
    worker_process = _thread_local.worker = getattr(_thread_local, "worker", None) or WorkerProcess(
        cache, cache.directory
    )
    finished = threading.Event()
    monitor_thread = threading.Thread(
        target=_kill_if_cancelled, args=(dask_worker.state.tasks[task_id], worker_process, finished)
    )
    monitor_thread.start()
    try:
        return _pop_bytes(
            worker_process.run(call, lambda event: dask_worker.log_event(topic, (task_id, pickle.dumps(event))))
        )
    except Exception as error:
        if isinstance(error, WorkerDiedError):
            _thread_local.worker = None
        elif isinstance(error, CacheEntryLostError):  # The retry stores the inputs again.
            for cache_ref in call.list_cache_refs():
                _delete_entry(cache_ref)
        return error
    finally:
        finished.set()
        monitor_thread.join()
        cache.evict_entries_if_due()


@cache
def _initialize_worker(local_directory: str) -> DiskCache:
    """Create the cache under `local_directory`, which Dask deletes when its worker exits."""
    # Dask's nanny starts daemon processes, which cannot have children. Tenfold workers exit with their parent.
    multiprocessing.current_process().daemon = False
    os.environ.update(WORKER_ENVIRONMENT)
    worker.add_preloaded_module(worker.ALL_FAMILIES_MODULE)
    worker.start_forkserver()
    return DiskCache(Path(tempfile.mkdtemp(prefix="tenfold-", dir=local_directory)))


def _kill_if_cancelled(task: Any, worker_process: WorkerProcess, finished: threading.Event) -> None:
    """Kill `worker_process` if Dask cancels `task`, which it also does when the client disconnects."""
    while not finished.wait(_POLL_INTERVAL_SECONDS):
        if task.state == "cancelled":
            worker_process.kill()


def _pop_bytes(cache_ref: CacheRef) -> bytes:
    content = bytes(cache_ref.read_buffer())
    _delete_entry(cache_ref)
    return content


def _delete_entry(cache_ref: CacheRef) -> None:
    if isinstance(cache_ref.storage, Path):
        cache_ref.storage.unlink(missing_ok=True)
