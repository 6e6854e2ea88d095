"""Runs Tenfold on a pseudo-terminal and reads its screen through a terminal emulator."""

import contextlib
import fcntl
import os
import pty
import select
import signal
import struct
import subprocess
import termios
import time

import psutil
import pyte

from tests.support.engine import TENFOLD_COMMAND

KEY_SEQUENCES = {"left": "\x1b[D", "right": "\x1b[C", "up": "\x1b[A", "down": "\x1b[B", "enter": "\r", "tab": "\t"}
KEY_SEQUENCES |= {"escape": "\x1b", "ctrl+c": "\x03", "ctrl+u": "\x15"}


def _set_up_child_process():
    fcntl.ioctl(1, termios.TIOCSCTTY, 0)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # A background test run would otherwise pass on SIG_IGN.


class Terminal:
    def __init__(self, *arguments, size=(100, 30), command=TENFOLD_COMMAND, cwd=None, env=None, stdin=None):
        self.screen = pyte.Screen(*size)
        self.received = bytearray()
        self._stream = pyte.ByteStream(self.screen)
        self.master_fd, slave_fd = pty.openpty()
        fcntl.ioctl(slave_fd, termios.TIOCSWINSZ, struct.pack("HHHH", size[1], size[0], 0, 0))
        inherited_env = {name: value for name, value in os.environ.items() if name not in ("COLUMNS", "LINES")}
        self.process = subprocess.Popen(
            [*command, *map(str, arguments)],
            stdin=stdin or slave_fd,
            stdout=slave_fd,
            stderr=slave_fd,
            cwd=cwd,
            env=inherited_env | {"TERM": "xterm-256color", "LANG": "C.UTF-8"} | (env or {}),
            start_new_session=True,
            preexec_fn=_set_up_child_process,
        )
        os.close(slave_fd)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self.hang_up()

    @property
    def text(self):
        if self.screen.dirty:  # Rendering takes longer than the polling interval, so the text is cached.
            self._text = "\n".join(self.screen.display)
            self.screen.dirty.clear()
        return self._text

    def press(self, *keys):
        os.write(self.master_fd, "".join(KEY_SEQUENCES.get(key, key) for key in keys).encode())

    def resize(self, width, height):
        self.screen.resize(height, width)
        fcntl.ioctl(self.master_fd, termios.TIOCSWINSZ, struct.pack("HHHH", height, width, 0, 0))

    def read(self, timeout):
        """Return the available output, waiting up to `timeout` seconds for the first byte."""
        try:
            chunk = os.read(self.master_fd, 1 << 16) if select.select([self.master_fd], [], [], timeout)[0] else b""
        except OSError:  # The child process has exited.
            time.sleep(timeout)
            return b""
        self.received += chunk
        self._stream.feed(chunk)
        return chunk

    def wait_for_output(self, timeout=10):
        """Return the `time.perf_counter` value at which output became readable, excluding emulation time."""
        select.select([self.master_fd], [], [], timeout)
        return time.perf_counter()

    def wait_for(self, expected, timeout=60):
        """Wait until the screen contains the string `expected`, or satisfies it if it is a predicate."""
        deadline = time.monotonic() + timeout
        while not (expected(self.text) if callable(expected) else expected in self.text):
            assert time.monotonic() < deadline, f"{expected!r} never appeared:\n{self.text}"
            self.read(0.05)

    def wait_for_exit(self):
        self.wait_for(lambda _: self.process.poll() is not None)
        while self.read(0):
            pass
        return self.process.returncode

    def list_descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def hang_up(self):
        with contextlib.suppress(OSError):
            os.close(self.master_fd)
        self.master_fd = -1


def find_surviving_processes(processes, timeout=10):
    """Wait up to `timeout` seconds for `processes` to exit, and return those that are still running."""

    def is_running(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    deadline = time.monotonic() + timeout
    while (remaining := list(filter(is_running, processes))) and time.monotonic() < deadline:
        time.sleep(0.02)
    return remaining
