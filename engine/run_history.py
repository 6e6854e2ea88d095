"""The runs scored on each file, kept in the state directory. The app's undo stack is `tui/history.py`.

Each run is one atomically written file, `NUMBER-ID.json`, so a crash or a damaged file affects no other run.
"""

import fcntl
import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from engine.schema import formatting
from engine.schema.base import FrozenStruct
from engine.schema.exceptions import UsageError
from engine.schema.findings import Finding
from engine.schema.sample_datasets import SAMPLE_PREFIX
from engine.schema.steps.history import ScoredRun
from engine.schema.study import STDIN_SOURCE
from engine.system.directories import get_app_directory
from engine.system.temp_files import write_atomically

FORMAT_VERSION = 1
MAX_RUN_COUNT = 200
MAX_SOURCE_COUNT = 200
MAX_NOTE_LENGTH = 500


class _RunFile(FrozenStruct, frozen=True):
    format_version: int = msgspec.field(name="format")
    run: msgspec.Raw


class _NewerFormatError(UsageError):
    """A newer Tenfold wrote the file, so it is neither read nor replaced."""


@dataclass(frozen=True)
class RunHistory:
    """The readable runs of one file, oldest first, and findings about the others."""

    runs: list[ScoredRun]
    findings: list[Finding]


def load_history(source: str) -> RunHistory:
    """Return the recorded runs of `source`."""
    directory = _get_directory(source)
    stored_runs = [_read_supported_run(path) for path in _list_run_paths(directory)]
    runs, findings = [run for run in stored_runs if run], []
    if unreadable_count := len(stored_runs) - len(runs):
        runs_text = formatting.format_count(unreadable_count, "run")
        text = f"Not listed: {runs_text} in {directory}, damaged or recorded by a newer Tenfold."
        findings.append(Finding("unreadable-runs", "warning", text))
    return RunHistory(runs, findings)


def record_run(run: ScoredRun) -> None:
    """Add `run` to its file's history, or update the scores of an equivalent run.

    Standard input and lessons have no history. An unwritable state directory is not an error.
    """
    study = run.study
    if study.source == STDIN_SOURCE or study.holdout_namespace:
        return
    test_file = study.test_file and _resolve_source(study.test_file)
    run = run.replace(study=study.replace(source=_resolve_source(study.source), test_file=test_file))
    with suppress(OSError, UnicodeError, _NewerFormatError), _lock_directory(study.source) as directory:
        paths = _list_run_paths(directory)
        if path := next((path for path in paths if path.stem.endswith(f"-{run.run_id}")), None):
            stored_run = _read_run(path)
            updated_run = (stored_run or run).replace(number=_get_number(path), score=run.score)
            updated_run = updated_run.replace(holdout=run.holdout or updated_run.holdout)
            if updated_run != stored_run:
                _write_run(directory, updated_run)
            return
        _write_run(directory, run.replace(number=_get_number(paths[-1]) + 1 if paths else 1))
        _evict_runs(paths)
        if not paths:
            _evict_sources(directory.parent)


def set_note(run: ScoredRun, note: str) -> None:
    """Store `note` with the recorded `run`, or raise `UsageError`."""
    if len(note) > MAX_NOTE_LENGTH:
        raise UsageError(f"A note has at most {MAX_NOTE_LENGTH} characters; got {len(note):,}.")
    try:
        with _lock_directory(run.study.source) as directory:
            if not (stored_run := _read_run(_get_run_path(directory, run))):
                raise UsageError(f"Run {run.number} is not in the stored history, so it cannot have a note.")
            _write_run(directory, stored_run.replace(note=note))
    except OSError as error:
        raise UsageError(f"The note cannot be saved in {get_app_directory('state')}: {error.strerror}.") from None


def _resolve_source(source: str) -> str:
    return source if source.startswith(SAMPLE_PREFIX) or source == STDIN_SOURCE else os.path.realpath(source)


def _get_directory(source: str) -> Path:
    return get_app_directory("state") / "runs" / hashlib.sha256(os.fsencode(_resolve_source(source))).hexdigest()[:24]


@contextmanager
def _lock_directory(source: str) -> Iterator[Path]:
    """Yield the directory of `source`, while no other thread or process can write to it."""
    directory = _get_directory(source)
    directory.mkdir(parents=True, exist_ok=True)
    with (directory / "lock").open("wb") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        yield directory


def _list_run_paths(directory: Path) -> list[Path]:
    return sorted(directory.glob("[0-9]" * 8 + "-*.json"))


def _get_run_path(directory: Path, run: ScoredRun) -> Path:
    return directory / f"{run.number:08}-{run.run_id}.json"


def _get_number(path: Path) -> int:
    return int(path.stem.partition("-")[0])


def _write_run(directory: Path, run: ScoredRun) -> None:
    content = msgspec.json.encode(_RunFile(FORMAT_VERSION, msgspec.Raw(msgspec.json.encode(run))))
    write_atomically(_get_run_path(directory, run), [content])


def _read_run(path: Path) -> ScoredRun | None:
    """Return the run in `path`, or None if the file is missing or damaged."""
    with suppress(OSError, ValueError, RecursionError, msgspec.MsgspecError):
        run_file = msgspec.json.decode(path.read_bytes(), type=_RunFile)
        if run_file.format_version > FORMAT_VERSION:
            raise _NewerFormatError(f"A newer Tenfold recorded this run. Upgrade, or remove {path}")
        run = msgspec.json.decode(run_file.run, type=ScoredRun)
        return run if _get_run_path(path.parent, run) == path else None
    return None


def _read_supported_run(path: Path) -> ScoredRun | None:
    with suppress(_NewerFormatError):
        return _read_run(path)
    return None


def _evict_runs(paths: list[Path]) -> None:
    """Make room among `paths` for one more run. The oldest go first, and those with a note or a holdout score last."""

    def get_retention_rank(path: Path) -> tuple[bool, bool]:
        run = _read_supported_run(path)
        return bool(run and run.note), bool(run and run.holdout)

    if (excess_count := len(paths) + 1 - MAX_RUN_COUNT) > 0:
        for path in sorted(paths, key=get_retention_rank)[:excess_count]:
            path.unlink()


def _evict_sources(root_directory: Path) -> None:
    """Remove the least recently changed histories beyond `MAX_SOURCE_COUNT`."""
    directories = sorted(root_directory.iterdir(), key=lambda directory: -directory.stat().st_mtime)
    for directory in directories[MAX_SOURCE_COUNT:]:
        shutil.rmtree(directory, ignore_errors=True)
