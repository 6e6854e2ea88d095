"""A key-value disk cache. Large entries are memory-mapped, so workers share one copy."""

import mmap
import os
import pickle
import struct
import time
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from engine.schema.exceptions import RetryableError
from engine.system.directories import CACHE_LIMIT_BYTES, list_cache_entries
from engine.system.temp_files import write_atomically

_HEADER = struct.Struct("<QQ")  # (entry size in bytes, CRC-32 of the bytes after the header)
_ALIGNMENT = 64
_MIN_MMAP_BYTES = 1 << 21  # A mapping holds a file descriptor, so smaller entries are read into memory.
_EVICTION_GRACE_SECONDS = 300
_EVICTION_INTERVAL_SECONDS = 30  # Listing 10,000 entries takes over 0.1 s, too long to repeat for every request.
_next_eviction_times: dict[Path, float] = {}


class CacheEntryLostError(RetryableError):
    """A cache entry was deleted after its lookup, or its checksum is wrong."""

    final_message = "A recomputed cache entry was lost or damaged again. Check the disk, or start with --no-cache."


@dataclass(frozen=True)
class CacheRef:
    """A reference to a cached value. `storage` is its path, or the serialized bytes if the disk write failed."""

    key: str
    storage: Path | bytes

    def load(self) -> Any:
        """Deserialize the value. Raise `CacheEntryLostError` if the entry is gone or damaged."""
        return _deserialize(self.read_buffer())

    def read_buffer(self) -> memoryview:
        """Return the serialized bytes as a writable buffer. Raise `CacheEntryLostError` if they are gone or damaged."""
        if isinstance(self.storage, bytes):
            return memoryview(bytearray(self.storage))
        try:
            with self.storage.open("rb") as file:
                if os.fstat(file.fileno()).st_size < _MIN_MMAP_BYTES:
                    content = memoryview(bytearray(file.read()))
                else:
                    content = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
        except OSError as error:
            raise CacheEntryLostError(self.key) from error
        if content[: _HEADER.size] != _build_header([content[_HEADER.size :]]):
            raise CacheEntryLostError(self.key)
        return content


@dataclass(frozen=True)
class DiskCache:
    """Pickled values in `directory`, one file per key."""

    directory: Path

    def find(self, key: str, *, verify: bool = False) -> CacheRef | None:
        """Return a reference to the entry for `key` and update its mtime. Return None if it is absent or truncated.

        With `verify`, an entry with a wrong checksum is a miss too; otherwise loading it detects that.
        """
        path = self._get_path(key)
        try:
            with path.open("rb") as file:
                size, _ = _HEADER.unpack(file.read(_HEADER.size))
                if size != os.fstat(file.fileno()).st_size:
                    return None
            if verify:
                CacheRef(key, path).read_buffer()
        except OSError, struct.error, CacheEntryLostError:
            return None
        with suppress(OSError):
            os.utime(path)
        return CacheRef(key, path)

    def put(self, key: str, value: Any) -> CacheRef:
        """Serialize `value` and store it under `key`."""
        return self.put_serialized(key, _serialize(value))

    def put_serialized(self, key: str, chunks: Sequence[bytes | memoryview]) -> CacheRef:
        """Store the already serialized `chunks` under `key`."""
        try:
            write_atomically(self._get_path(key), chunks)
        except OSError:
            return CacheRef(key, b"".join(chunks))
        return CacheRef(key, self._get_path(key))

    def evict_entries_if_due(self, max_bytes: int = CACHE_LIMIT_BYTES) -> None:
        """Call `evict_entries`, unless this process did so within `_EVICTION_INTERVAL_SECONDS`."""
        if (now := time.monotonic()) >= _next_eviction_times.get(self.directory, now):
            _next_eviction_times[self.directory] = now + _EVICTION_INTERVAL_SECONDS
            self.evict_entries(max_bytes)

    def evict_entries(self, max_bytes: int = CACHE_LIMIT_BYTES) -> None:
        """Evict least recently used entries down to `max_bytes`, except those used within `_EVICTION_GRACE_SECONDS`."""
        entries = sorted(list_cache_entries(self.directory), key=lambda entry: entry[1].st_mtime)
        excess_bytes = sum(stat.st_size for _, stat in entries) - max_bytes
        for path, stat in entries:
            if excess_bytes <= 0 or time.time() - stat.st_mtime < _EVICTION_GRACE_SECONDS:
                return
            with suppress(OSError):
                path.unlink()
            excess_bytes -= stat.st_size

    def _get_path(self, key: str) -> Path:
        return self.directory / f"{key}.entry"


def _serialize(value: Any) -> list[bytes | memoryview]:
    buffers: list[pickle.PickleBuffer] = []
    body = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    parts = [memoryview(body), *(buffer.raw() for buffer in buffers)]
    chunks: list[bytes | memoryview] = [struct.pack(f"<{len(parts) + 1}Q", len(parts), *map(len, parts))]
    size = _HEADER.size + len(chunks[0])
    for part in parts:
        padding = bytes(-size % _ALIGNMENT)
        chunks += [padding, part]
        size += len(padding) + len(part)
    return [_build_header(chunks), *chunks]


def _build_header(chunks: Sequence[bytes | memoryview]) -> bytes:
    checksum = 0
    for chunk in chunks:
        checksum = zlib.crc32(chunk, checksum)
    return _HEADER.pack(_HEADER.size + sum(map(len, chunks)), checksum)


def _deserialize(content: memoryview) -> Any:
    (part_count,) = struct.unpack_from("<Q", content, _HEADER.size)
    parts, offset = [], _HEADER.size + 8 * (1 + part_count)
    for length in struct.unpack_from(f"<{part_count}Q", content, _HEADER.size + 8):
        offset += -offset % _ALIGNMENT
        parts.append(content[offset : offset + length])
        offset += length
    return pickle.loads(parts[0], buffers=parts[1:])
