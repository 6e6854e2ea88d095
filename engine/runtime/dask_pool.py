"""The Dask client backend. Inputs and results are transferred as bytes, so no shared filesystem is required."""

import pickle
import secrets
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any

from engine.runtime import dask_worker
from engine.runtime.disk_cache import CacheRef, DiskCache
from engine.runtime.lru_cache import LRUCache
from engine.runtime.versions import get_versions
from engine.runtime.worker import TaskCall, WorkerDiedError
from engine.schema import formatting
from engine.schema.exceptions import UsageError

_CONNECT_TIMEOUT_SECONDS = 4
_MAX_SCATTERED_VALUES = 256
_INSTALL_HINT = "Install the same Tenfold version, with the same constraints, on every worker."


class ClusterWorkerLostError(WorkerDiedError):
    """A Dask worker that ran the task or held its inputs left the cluster, or the connection failed."""

    max_attempts = 4  # Workers are often lost in groups, as when a batch job reaches its time limit.
    final_message = (
        f"A task lost its cluster worker or its connection {max_attempts} times. "
        "Check that the Dask workers are running, and read their logs."
    )


class ClusterPool:
    """A `WorkerPool` backed by the Dask scheduler at `address`."""

    is_remote = True

    def __init__(self, address: str, cache: DiskCache) -> None:
        self.cache = cache
        self.topic = f"tenfold-{secrets.token_hex(8)}"
        self.progress_callbacks: dict[str, Callable[[Any], None]] = {}
        self.client: Any = None
        self._address = address
        self._connect_lock = threading.Lock()
        self._validated_addresses: set[str] = set()
        self._scattered: LRUCache[Any] = LRUCache(_MAX_SCATTERED_VALUES)

    def open(self) -> int:
        """Connect if necessary, validate the workers that have joined, and return the cluster's thread count."""
        self.ensure_connected()
        try:
            thread_counts = self.client.nthreads()
            if not thread_counts:
                raise UsageError(f"The cluster at {self._address} has no workers. Start some with: dask worker ADDRESS")
            if new_addresses := thread_counts.keys() - self._validated_addresses:
                self._validate_workers(sorted(new_addresses))
        except OSError as error:
            raise UsageError(f"The connection to the cluster at {self._address} was lost ({error}). Retry.") from error
        return int(sum(thread_counts.values()))

    def ensure_connected(self) -> None:
        """Connect to the scheduler unless the connection is open."""
        with self._connect_lock:
            if self.client is None or self.client.status != "running":
                client = self._connect()
                client.subscribe_topic(self.topic, self._dispatch_progress_event)
                self.client, self._scattered = client, LRUCache(_MAX_SCATTERED_VALUES)

    def acquire_worker(self) -> ClusterWorkerHandle:
        """Return a handle that submits one task at a time to the cluster."""
        return ClusterWorkerHandle(self)

    def scatter_value(self, cache_ref: CacheRef) -> Any:
        """Upload the value of `cache_ref` once and return its future. Dask workers then fetch it from each other."""

        def upload_value() -> Any:
            return self.client.scatter(
                bytes(cache_ref.read_buffer()), hash=False, direct=False, timeout=_CONNECT_TIMEOUT_SECONDS
            )

        future = self._scattered.get_or_create(cache_ref.key, upload_value)
        if future.status != "finished":  # The only worker that held the value was lost.
            self._scattered.discard(cache_ref.key)
            future = self._scattered.get_or_create(cache_ref.key, upload_value)
        return future

    def _connect(self) -> Any:
        try:
            import distributed
        except ImportError:
            raise UsageError("--cluster requires Dask. Install it with: pip install 'tenfold[cluster]'") from None
        try:
            return distributed.Client(self._address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
        except (OSError, ValueError, RuntimeError, TypeError) as error:
            raise UsageError(
                f"Cannot connect to the scheduler at {self._address} ({error}). Check the address, or start without it."
            ) from error

    def _validate_workers(self, addresses: list[str]) -> None:
        """Raise `UsageError` unless the workers at `addresses` have the local versions."""
        # Sent as source, because a worker without Tenfold could not unpickle a function from it.
        probe = "__import__('importlib').import_module('engine.runtime.versions').get_versions()"
        for address, worker_versions in self.client.run(eval, probe, {}, workers=addresses, on_error="return").items():
            if isinstance(worker_versions, OSError):  # The worker has just left the cluster.
                continue
            if isinstance(worker_versions, Exception):
                raise UsageError(f"The worker {address} cannot import Tenfold ({worker_versions}). {_INSTALL_HINT}")
            if mismatches := dask_worker.describe_version_mismatches(get_versions(), worker_versions):
                raise UsageError(
                    f"Version mismatch on worker {address}: {formatting.format_list(mismatches)}. {_INSTALL_HINT}"
                )
            self._validated_addresses.add(address)

    def _dispatch_progress_event(self, event: tuple[float, tuple[str, bytes]]) -> None:
        task_id, payload = event[1]
        if callback := self.progress_callbacks.get(task_id):
            callback(pickle.loads(payload))


class ClusterWorkerHandle:
    """A `WorkerHandle` that runs each task as a Dask future."""

    def __init__(self, pool: ClusterPool) -> None:
        self._pool = pool
        self._lock = threading.Lock()
        self._future: Any = None
        self._is_killed = False

    def run(self, call: TaskCall, on_progress: Callable[[Any], None]) -> CacheRef:
        """Upload the inputs of `call`, run it on the cluster and store its result in the local cache."""
        from distributed import KilledWorker

        pool, task_id = self._pool, f"{call.function.__name__}-{secrets.token_hex(8)}"
        pool.ensure_connected()
        pool.progress_callbacks[task_id] = on_progress
        try:
            inputs = {cache_ref.key: pool.scatter_value(cache_ref) for cache_ref in call.list_cache_refs()}
            serialized_call = pickle.dumps(call.map_cache_refs(lambda cache_ref: CacheRef(cache_ref.key, b"")))
            with self._lock:
                if self._is_killed:
                    raise WorkerDiedError
                self._future = pool.client.submit(
                    dask_worker.run_task, serialized_call, inputs, get_versions(), pool.topic, key=task_id
                )
            result = self._future.result()
        except (CancelledError, KilledWorker, OSError) as error:
            raise ClusterWorkerLostError from error
        finally:
            del pool.progress_callbacks[task_id]
            self._future = None
        if isinstance(result, Exception):
            raise result
        return pool.cache.put_serialized(call.key, [result])

    def kill(self) -> None:
        """Cancel the running future, if any, and reject further tasks."""
        with self._lock:
            self._is_killed, future = True, self._future
        if future is not None:  # Cancelling blocks on the network, and the caller holds the scheduler's lock.
            threading.Thread(target=_cancel_future, args=(future,), daemon=True).start()


def _cancel_future(future: Any) -> None:
    with suppress(OSError):
        future.cancel()
