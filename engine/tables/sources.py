"""Input files, each read once so that a study stays consistent if its file changes."""

import hashlib
import io
import sqlite3
import threading
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from engine.schema.exceptions import UsageError
from engine.schema.sample_datasets import SAMPLE_PREFIX, resolve_source_path
from engine.schema.study import STDIN_SOURCE
from engine.tables.memory_limits import MemoryBudget


@dataclass(frozen=True)
class Source:
    """An input's display name, its SHA-256 digest, and its bytes or path."""

    name: str
    content: bytes
    digest: str
    path: Path | None = None  # Set instead of `content` for a file that is streamed from disk.

    @classmethod
    def from_bytes(cls, name: str, content: bytes) -> Source:
        """Build an in-memory source, computing the digest of `content`."""
        return cls(name, content, hashlib.sha256(content).hexdigest())

    def open(self) -> IO[bytes]:
        """Open the source as a binary stream."""
        return self.path.open("rb") if self.path else io.BytesIO(self.content)


class SourceCache:
    """A thread-safe cache of sources by name."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._sources: dict[str, Source] = {}

    def set_standard_input(self, content: bytes) -> None:
        """Register `content` as the standard input source."""
        self._sources[STDIN_SOURCE] = Source.from_bytes("standard input", content)

    def invalidate_files(self) -> None:
        """Evict cached files so that they are read again. Standard input is kept, since it cannot be reread."""
        with self._lock:
            self._sources = {name: source for name, source in self._sources.items() if name == STDIN_SOURCE}

    def get_source(self, name: str) -> Source:
        """Return the in-memory source `name`, reading it on first use."""
        with self._lock:
            if name not in self._sources:
                self._sources[name] = _load_source(name, in_memory=True)
            return self._sources[name]

    def get_streaming_source(self, name: str) -> Source:
        """Return a source for one pass of `iter_raw_chunks`. A regular file stays on disk, so it may be of any size."""
        return self.get_source(name) if name == STDIN_SOURCE else _load_source(name, in_memory=False)


def _load_source(name: str, *, in_memory: bool) -> Source:
    """Load the file or sample `name`. Its bytes are kept if `in_memory` is true or it is a FIFO."""
    path = resolve_source_path(name)
    display_name = name if name.startswith(SAMPLE_PREFIX) else path.name
    try:
        if path.is_char_device():
            raise UsageError(f"{name} is a device, not a file. Specify a file, or pipe a table to -.")
        # SQLite keeps recent commits in a write-ahead log beside the database.
        if Path(f"{path.resolve()}-wal").is_file():
            MemoryBudget(display_name).check_capacity(character_count=path.stat().st_size)
            with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as connection:
                return Source.from_bytes(display_name, connection.serialize())
        if in_memory or path.is_fifo():
            MemoryBudget(display_name).check_capacity(character_count=path.stat().st_size)
            return Source.from_bytes(display_name, path.read_bytes())
        with path.open("rb") as file:
            return Source(display_name, b"", hashlib.file_digest(file, "sha256").hexdigest(), path)
    except FileNotFoundError:
        raise UsageError(f"There is no file {name}. Check the path, or try sample:churn.") from None
    except sqlite3.Error as error:
        raise UsageError(f"{name} is not a readable SQLite file ({error}). Export it again, or as CSV.") from None
    except OSError as error:
        raise UsageError(f"{name} cannot be read: {error.strerror}. Specify a readable file.") from None
