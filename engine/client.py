"""The client that starts and communicates with the engine process, used by the app and the CLI."""

import itertools
import queue
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, Self

from engine.launcher import EngineProcess, acquire_engine
from engine.schema.exceptions import InternalError, UsageError
from engine.schema.protocol import (
    CancelJob,
    ClientMessage,
    EngineConfig,
    EngineMessage,
    JobFailed,
    PrefetchSteps,
    PrioritizeJob,
    SetStdin,
    StepRequest,
    is_final_reply,
    read_messages,
    write_message,
)
from engine.system.crash_log import log_crash
from engine.system.directories import get_log_path

ReplyCallback = Callable[[EngineMessage], object]


class EngineClient:
    """Starts the engine process and exchanges messages with it.

    `jobs`, `cache` and `cluster` correspond to `--jobs`, `--no-cache` and `--cluster`. `worker_niceness` lowers the
    priority of local workers. If the engine process exits, its pending jobs fail and the next message restarts it.
    """

    def __init__(
        self,
        jobs: int | None = None,
        cache: bool = True,
        stdin_content: bytes | None = None,
        cluster: str | None = None,
        worker_niceness: int = 0,
    ) -> None:
        self._config = EngineConfig(jobs, cache, cluster, worker_niceness)
        self._stdin_content = stdin_content
        self._job_ids = itertools.count(1)
        self._lock = threading.RLock()
        self._callbacks: dict[int, ReplyCallback] = {}
        self._process: EngineProcess | None = None
        self.on_crash: Callable[[str], object] = lambda message: None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(self) -> None:
        """Start the engine unless it is running. Calling this early overlaps its startup with the caller's imports."""
        with self._lock:
            if self._process is None:
                self._process = acquire_engine()
                threading.Thread(target=self._read_replies, args=(self._process,), daemon=True).start()
                self._send_message(self._config)
                if self._stdin_content is not None:
                    self._send_message(SetStdin(0, self._stdin_content))

    def submit(
        self, callback: ReplyCallback, message_type: Callable[..., ClientMessage], *args: Any, **kwargs: Any
    ) -> int:
        """Send a `message_type` message and return its job ID. `callback` receives the replies on the reader thread."""
        job_id = next(self._job_ids)
        with self._lock:
            self._callbacks[job_id] = callback
            self._send_message(message_type(job_id, *args, **kwargs))
        return job_id

    def iter_replies(
        self, message_type: Callable[..., ClientMessage], *args: Any, **kwargs: Any
    ) -> Iterator[EngineMessage]:
        """Send a `message_type` message and yield its replies. Raises `UsageError` or `InternalError` on failure."""
        replies: queue.SimpleQueue[EngineMessage] = queue.SimpleQueue()
        self.submit(replies.put, message_type, *args, **kwargs)
        while True:
            reply = replies.get()
            if isinstance(reply, JobFailed):
                raise (
                    UsageError(reply.message, option=reply.option)
                    if reply.is_usage_error
                    else InternalError(reply.message)
                )
            yield reply
            if is_final_reply(reply):
                return

    def prioritize_job(self, job_id: int) -> None:
        """Schedule the tasks of `job_id` before those of other jobs."""
        with self._lock:
            if job_id in self._callbacks:
                self._send_message(PrioritizeJob(job_id))

    def prefetch_steps(self, requests: list[StepRequest]) -> None:
        """Replace the requests that the engine runs while it is idle. This does not restart a stopped engine."""
        with self._lock:
            if self._process:
                self._send_message(PrefetchSteps(0, requests))

    def cancel_job(self, job_id: int) -> None:
        """Cancel `job_id` and unregister its callback."""
        with self._lock:
            if self._callbacks.pop(job_id, None):
                self._send_message(CancelJob(job_id))

    def close(self) -> None:
        """Stop the engine and remove its temporary files."""
        with self._lock:
            process, self._process = self._process, None
            self._callbacks.clear()
        if process:
            process.stop(timeout_seconds=1)

    def _send_message(self, message: ClientMessage | EngineConfig) -> None:
        self.start()
        assert self._process
        with suppress(OSError):  # The engine has exited; `_read_replies` reports the failure.
            write_message(self._process.request_pipe, message)

    def _read_replies(self, process: EngineProcess) -> None:
        try:
            with process.reply_pipe:
                for reply in read_messages(process.reply_pipe, EngineMessage):
                    self._deliver_reply(reply)
        finally:
            self._handle_engine_exit(process)

    def _deliver_reply(self, reply: EngineMessage) -> None:
        with self._lock:
            get_callback = self._callbacks.pop if is_final_reply(reply) else self._callbacks.get
            callback = get_callback(reply.job_id, None)
        if callback:
            try:
                callback(reply)
            except Exception as error:
                self.cancel_job(reply.job_id)
                callback(JobFailed(reply.job_id, log_crash(error), is_usage_error=False))

    def _handle_engine_exit(self, process: EngineProcess) -> None:
        with self._lock:
            if self._process is not process:
                return
            pending_callbacks, self._callbacks, self._process = self._callbacks, {}, None
        process.stop(timeout_seconds=0)
        message = (
            f"The engine stopped. It restarts with the next step or r, and keeps its fits. The log is {get_log_path()}"
        )
        self.on_crash(message)
        for job_id, callback in pending_callbacks.items():
            callback(JobFailed(job_id, message, is_usage_error=False))
