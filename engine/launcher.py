"""The engine as a child process. This module imports little, so that the command line can start one at once."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from engine.schema.exceptions import UsageError
from engine.system.directories import get_log_path
from engine.system.temp_files import TempDirectory, get_temp_root, sweep_temp_directories
from engine.system.worker_environment import WORKER_ENVIRONMENT

_MAX_LOG_BYTES = 1 << 20
_MAX_SOCKET_DIRECTORY_BYTES = 71  # A socket path is limited to 103 bytes, and multiprocessing appends 32.
_prestarted_processes: list[EngineProcess] = []


class EngineProcess:
    """A running engine and its temporary directories. Whichever of the two processes ends last removes them.

    The engine's first message must be its `EngineConfig`.
    """

    def __init__(self) -> None:
        self._temp_directories = [create_temp_directory(get_temp_root())]
        temp_path = self._temp_directories[0].path
        if len(bytes(temp_path)) > _MAX_SOCKET_DIRECTORY_BYTES:
            self._temp_directories.append(create_temp_directory(Path("/tmp")))  # Holds only a socket.
        with _open_log() as log_file:
            self._popen = subprocess.Popen(
                [sys.executable, "-m", "engine.service", temp_path, self._temp_directories[-1].path],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log_file,
                env=os.environ | WORKER_ENVIRONMENT | {"TMPDIR": str(temp_path)},
                # A new process group can be killed as a unit and does not receive Ctrl-C. Avoid a new session: Linux
                # divides CPU time equally between sessions, which would defeat the workers' niceness.
                process_group=0,
            )
        assert self._popen.stdin and self._popen.stdout
        self.request_pipe, self.reply_pipe = self._popen.stdin, self._popen.stdout

    def stop(self, timeout_seconds: float) -> None:
        """Close the engine's pipe, wait up to `timeout_seconds` for it to exit, and kill its process group."""
        with suppress(OSError, subprocess.TimeoutExpired):
            self.request_pipe.close()
            self._popen.wait(timeout_seconds)
        with suppress(OSError):
            os.killpg(self._popen.pid, signal.SIGKILL)
        self._popen.wait()
        for directory in self._temp_directories:
            directory.remove()


@contextmanager
def prestart_engine() -> Iterator[None]:
    """Start the engine that the next `acquire_engine` returns. On exit, stop it if it was not acquired."""
    with suppress(UsageError):  # `acquire_engine` raises it again.
        _prestarted_processes.append(EngineProcess())
    try:
        yield
    finally:
        while _prestarted_processes:
            process = _prestarted_processes.pop()
            process.stop(timeout_seconds=0)
            process.reply_pipe.close()


def acquire_engine() -> EngineProcess:
    """Return the prestarted engine, or else a new one."""
    return _prestarted_processes.pop() if _prestarted_processes else EngineProcess()


def create_temp_directory(parent: Path) -> TempDirectory:
    """Create a run's temporary directory in `parent`, after removing those of killed runs."""
    sweep_temp_directories(parent)
    try:
        return TempDirectory(parent)
    except OSError as error:
        raise UsageError(
            f"Cannot create a temporary directory in {parent} ({error.strerror}); the disk may be full. "
            "Free some space, or set TMPDIR to a writable directory."
        ) from error


def _open_log() -> IO[bytes]:
    path = get_log_path()
    try:
        return path.open("wb" if path.exists() and path.stat().st_size > _MAX_LOG_BYTES else "ab")
    except OSError:
        return open(os.devnull, "wb")  # noqa: PTH123
