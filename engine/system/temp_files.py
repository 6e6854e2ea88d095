"""Temporary directories and atomic writes whose files are removed however their process ends."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Self

_PREFIX = "tenfold-"
PARTIAL_SUFFIX = ".tenfold-part"
# The host name keeps machines that share a directory, but not its locks, from sweeping each other's files.
_LOCK_NAME = f"{os.uname().nodename}.tenfold-lock"


class TempDirectory:
    """A private directory in `parent`, by default `TMPDIR`. It is locked until it is removed or this process ends."""

    def __init__(self, parent: Path | None = None) -> None:
        self.path = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent or get_temp_root()))
        try:
            self._lock_file = (self.path / "lock").open("wb", buffering=0)
            self._lock_file.write(b"%d\n" % os.getpid())
        except OSError:
            remove_temp_directory(self.path)
            raise
        with suppress(OSError):  # On a file system without locks, the directory is never swept.
            fcntl.flock(self._lock_file, fcntl.LOCK_EX)
            (self.path / "lock").rename(self.path / _LOCK_NAME)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()

    def remove(self) -> None:
        """Remove the directory and release its lock."""
        self._lock_file.close()  # Closed first, because NFS cannot remove a directory that has an open file.
        remove_temp_directory(self.path)


def get_temp_root() -> Path:
    """Return `TMPDIR` or /tmp. Unlike `tempfile.gettempdir`, this never substitutes another directory."""
    return Path(os.environ.get("TMPDIR") or "/tmp").absolute()


def remove_temp_directory(path: Path) -> None:
    """Remove the `TempDirectory` at `path`, and the partial files of the atomic writes that it records."""
    renamed_path = path.with_suffix(".removed")
    with suppress(OSError):
        path.rename(renamed_path)  # Keeps running threads and workers from adding files.
    directory = path if path.exists() else renamed_path
    for link in directory.rglob(f"*{PARTIAL_SUFFIX}"):
        with suppress(OSError):
            link.readlink().unlink()
    shutil.rmtree(directory, ignore_errors=True)


def sweep_temp_directories(parent: Path) -> None:
    """Remove this user's `TempDirectory` instances in `parent` whose process was killed."""
    for path in parent.glob(f"{_PREFIX}*"):
        with suppress(OSError):
            if path.is_symlink() or path.stat().st_uid != os.getuid():
                continue
            with (path / _LOCK_NAME).open("r+b") as lock_file:
                fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            remove_temp_directory(path)


def write_atomically(path: Path, chunks: Iterable[bytes | memoryview], mode: int | None = 0o600) -> None:
    """Write `chunks` to a partial file and rename it to `path`, so a failure leaves `path` unchanged.

    A link in a `TempDirectory` records the partial file, so that it is removed even if this process is killed.
    If `mode` is None, the file gets the default mode of a new file.
    """
    partial_path = path.absolute().with_name(f".{os.urandom(8).hex()}{PARTIAL_SUFFIX}")
    with _record_partial_file(partial_path) as link:
        with open(partial_path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.writelines(chunks)
        if mode is None:  # `os.umask` cannot read the mask without changing it for every thread.
            (probe_path := link.with_suffix(".mode")).touch()
            mode = probe_path.stat().st_mode
            probe_path.unlink()
        partial_path.chmod(mode)
        partial_path.replace(path)


@contextmanager
def _record_partial_file(partial_path: Path) -> Iterator[Path]:
    """Yield a link to `partial_path` in a `TempDirectory`, and remove both on exit.

    `TMPDIR` is such a directory in the engine and its workers, where creating one would dominate a small cache write.
    """
    with ExitStack() as stack:
        directory = get_temp_root()
        if not (directory / _LOCK_NAME).exists():
            directory = stack.enter_context(TempDirectory()).path
        link = directory / f"link{partial_path.name}"  # With --no-cache, `partial_path` is in this directory too.
        try:
            link.symlink_to(partial_path)
            yield link
        finally:
            for leftover_path in (partial_path, link):
                with suppress(OSError):
                    leftover_path.unlink()
