"""The engine process: reads client messages from a pipe, runs each job in a thread, and exits on EOF."""

import logging
import multiprocessing.util
import os
import signal
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from typing import IO

from engine.runtime.dask_pool import ClusterPool
from engine.runtime.disk_cache import DiskCache
from engine.runtime.job import Job
from engine.runtime.scheduler import Scheduler
from engine.runtime.worker_pool import LocalPool
from engine.schema.exceptions import UsageError
from engine.schema.protocol import (
    CancelJob,
    ClientMessage,
    EngineConfig,
    EngineMessage,
    JobFailed,
    JobMessage,
    PrefetchSteps,
    PrioritizeJob,
    Progress,
    RunStep,
    SetStdin,
    StepRequest,
    read_messages,
    write_message,
)
from engine.service.prefetcher import Prefetcher
from engine.service.request_handler import RequestHandler
from engine.system.directories import get_app_directory, get_log_path
from engine.system.signals import exit_on_termination_signals
from engine.system.temp_files import remove_temp_directory


class Server:
    """Dispatches client messages to jobs and writes their replies to `reply_pipe`."""

    def __init__(self, reply_pipe: IO[bytes], scheduler: Scheduler) -> None:
        self._reply_pipe = reply_pipe
        self._write_lock = threading.Lock()
        self._scheduler = scheduler
        self._handler = RequestHandler(scheduler)
        self._jobs: dict[int, Job] = {}
        self._prefetcher = Prefetcher(lambda: Job(0, scheduler, lambda progress: None), self._prefetch_step)

    def dispatch_message(self, message: ClientMessage) -> None:
        """Apply a control message immediately, or start a job thread for a request."""
        if isinstance(message, SetStdin):
            self._handler.sources.set_standard_input(message.content)
        elif isinstance(message, PrefetchSteps):
            if not self._scheduler.is_remote:  # A cluster's idle time may belong to others.
                self._prefetcher.set_requests(message.requests)
        elif isinstance(message, PrioritizeJob):
            self._scheduler.priority_job_id = message.job_id
        elif isinstance(message, CancelJob):
            if job := self._jobs.get(message.job_id):
                job.cancel()
        else:
            job = Job(
                message.job_id,
                self._scheduler,
                self._send_progress,
                is_interactive=isinstance(message, RunStep) and message.is_interactive,
            )
            self._jobs[message.job_id] = job
            self._prefetcher.handle_job_start(message)
            threading.Thread(target=self._run_job, args=(job, message), daemon=True).start()

    def _run_job(self, job: Job, message: JobMessage) -> None:
        try:
            for reply in self._handler.handle_message(job, message):
                job.raise_if_cancelled()
                self._send_reply(reply)
        except BaseException as error:  # Includes `SystemExit` and the panics of Rust extensions.
            if not job.is_cancelled:
                self._send_reply(_build_failure(job.id, message.request.step, error))
        finally:
            del self._jobs[job.id]
            self._prefetcher.handle_job_end(job.id)

    def _prefetch_step(self, job: Job, request: StepRequest) -> None:
        for _ in self._handler.handle_message(job, RunStep(job.id, request, is_recorded=False)):
            job.raise_if_cancelled()

    def _send_progress(self, progress: Progress) -> None:
        self._prefetcher.handle_job_progress(progress)
        self._send_reply(progress)

    def _send_reply(self, reply: EngineMessage) -> None:
        with self._write_lock, suppress(BrokenPipeError):
            write_message(self._reply_pipe, reply)


def _build_failure(job_id: int, step_name: str, error: BaseException) -> JobFailed:
    if isinstance(error, UsageError):
        return JobFailed(job_id, _escape_surrogates(str(error)), is_usage_error=True, option=error.option)
    if isinstance(error, MemoryError):
        error_message = "There is not enough memory for this table. Try fewer rows or columns."
        return JobFailed(job_id, error_message, is_usage_error=True)
    logging.error("Step %s failed", step_name, exc_info=error)
    error_message = f"Internal error ({error!r}). The log is {get_log_path()}"
    return JobFailed(job_id, _escape_surrogates(error_message), is_usage_error=False)


def _escape_surrogates(text: str) -> str:
    """Escape the undecodable bytes of a path in `text`, which msgpack cannot encode."""
    return text.encode(errors="backslashreplace").decode()


@exit_on_termination_signals()
def serve_client(temp_directory: str, socket_directory: str) -> None:
    """Serve messages from stdin until EOF or a termination signal, then kill the process group.

    `socket_directory` is `temp_directory`, unless that path is too long for a socket.
    """
    # Move the pipes off descriptors 0 and 1, so that libraries and child processes cannot corrupt the protocol.
    request_pipe, reply_pipe = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    logging.basicConfig(format="%(asctime)s %(message)s")
    try:
        if (config := next(read_messages(request_pipe, EngineConfig), None)) is None:
            return
        tempfile.tempdir = socket_directory
        multiprocessing.util.get_temp_dir()  # Creates the directory of the fork server's socket.
        tempfile.tempdir = temp_directory
        cache = DiskCache(get_app_directory("cache") if config.use_cache else Path(temp_directory))
        pool = (
            ClusterPool(config.cluster_address, cache)
            if config.cluster_address
            else LocalPool(cache, config.worker_niceness)
        )
        server = Server(reply_pipe, Scheduler(cache, pool, config.worker_count))
        for message in read_messages(request_pipe, ClientMessage):
            server.dispatch_message(message)
    except Exception:
        logging.exception("The engine failed")
    finally:
        try:
            for directory in (temp_directory, socket_directory):
                remove_temp_directory(Path(directory))
        finally:
            os.killpg(os.getpid(), signal.SIGKILL)
