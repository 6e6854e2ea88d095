"""A persistent count of holdout evaluations, kept in the state directory so that it survives a cache clear."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from engine.system.directories import get_app_directory

_MIN_SHARED_FRACTION = 0.25


def list_holdout_evaluations(digest: str, target: str | None, namespace: str = "") -> set[str]:
    """Return the IDs of the evaluations on the file with `digest` and on other versions of it."""
    file_id = _hash_value([namespace + digest, target])
    row_hashes = _read_row_hashes(_get_row_hash_directory() / file_id)
    file_ids = {file_id} | {
        path.name
        for path in _get_row_hash_directory().glob("*")
        if len(row_hashes & _read_row_hashes(path)) > _MIN_SHARED_FRACTION * len(row_hashes)
    }
    paths = (get_app_directory("state") / "looks").glob("*")
    return {path.name for path in paths if path.name.partition("-")[0] in file_ids}


def record_holdout_evaluation(
    digest: str, target: str | None, configuration: Any, row_sample: list[Any], namespace: str = ""
) -> int:
    """Record an evaluation of `configuration` and return the number of distinct configurations evaluated.

    Two files are versions of one table if their `row_sample` values overlap. Only hashes of those are stored.
    Each evaluation is a separate file, so concurrent instances need no lock.
    """
    file_id = _hash_value([namespace + digest, target])
    path = get_app_directory("state") / "looks" / f"{file_id}-{_hash_value(configuration)}"
    with suppress(OSError):  # A read-only filesystem is not an error.
        path.parent.mkdir(exist_ok=True)
        path.touch()
        _get_row_hash_directory().mkdir(exist_ok=True)
        row_hashes = [_hash_value([namespace, target, row]) for row in row_sample]
        (_get_row_hash_directory() / file_id).write_text(" ".join(row_hashes))
    return len(list_holdout_evaluations(digest, target, namespace) | {path.name})


def _get_row_hash_directory() -> Path:
    return get_app_directory("state") / "row-hashes"


def _read_row_hashes(path: Path) -> set[bytes]:
    with suppress(OSError):
        return set(path.read_bytes().split())
    return set()


def _hash_value(value: Any) -> str:
    return hashlib.sha256(msgspec.msgpack.encode(value, order="deterministic")).hexdigest()[:24]
