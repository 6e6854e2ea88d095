"""Validation and atomic writing of output files."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import combinations
from pathlib import Path

from engine.schema.base import FrozenStruct
from engine.schema.exceptions import UsageError
from engine.schema.sample_datasets import resolve_source_path
from engine.schema.study import STDIN_SOURCE, Study
from engine.system.temp_files import write_atomically

_STDOUT = ("standard output", Path("/dev/stdout"))


class OutputFile(FrozenStruct, frozen=True):
    """A user-specified output path. `force` allows overwriting an existing file, but never an input file."""

    path: str
    force: bool = False

    def validate(self, study: Study, *other_inputs: str) -> None:
        """Raise `UsageError` if `path` cannot or must not be written. Call it before long computations too."""
        if self.path.rpartition("/")[2] in ("", ".", ".."):
            raise UsageError(f"The output path {self.path!r} has no file name. Specify a file, not a directory.")
        path = Path(self.path)
        directory = path.resolve().parent
        if not directory.is_dir():
            raise UsageError(f"There is no directory {path.parent} to write {path.name} in. Create it first.")
        try:
            with suppress(FileNotFoundError):
                path.stat()
        except OSError as error:
            raise UsageError(f"{path} cannot be written: {error.strerror}. Choose another path.") from None
        if path.exists():
            if not path.is_file():
                raise UsageError(f"{path} is a directory or a device. Specify a regular file.")
            input_names = filter(None, (study.source, study.test_file, *other_inputs))
            if any(_is_same_file(path, _resolve_input_path(name)) for name in input_names):
                raise UsageError(f"{path} is an input file and cannot be overwritten. Choose another path.")
            if not self.force:
                raise UsageError(f"{path} already exists. Choose another path, or add --force to overwrite it.")
        if not os.access(directory, os.W_OK):
            raise UsageError(f"The directory {directory} is not writable. Choose another path for {path.name}.")

    def write(self, chunks: Iterable[bytes], study: Study, *other_inputs: str) -> None:
        """Validate `path` against the inputs of `study` and `other_inputs`, then write `chunks` atomically."""
        self.validate(study, *other_inputs)
        path = Path(self.path).resolve()
        try:
            write_atomically(path, chunks, path.stat().st_mode if path.exists() else None)
        except OSError as error:
            raise UsageError(f"{self.path} could not be written: {error.strerror}. Nothing changed.") from error


def validate_output_files(files_by_flag: Mapping[str, OutputFile], study: Study, *other_inputs: str) -> None:
    """Raise `UsageError` if one of a command's outputs is invalid, is an input, or is another of its outputs."""
    for output_file in files_by_flag.values():
        output_file.validate(study, *other_inputs)
    paths = {flag: Path(output_file.path) for flag, output_file in files_by_flag.items()}
    for (flag, path), (other_flag, other_path) in combinations([*paths.items(), _STDOUT], 2):
        if _is_same_file(path, other_path):
            raise UsageError(f"{flag} and {other_flag} are the same file ({path}). Use two different paths.")


def _resolve_input_path(name: str) -> Path:
    return Path("/dev/stdin") if name == STDIN_SOURCE else resolve_source_path(name)


def _is_same_file(first: Path, second: Path) -> bool:
    return first.samefile(second) if first.exists() and second.exists() else first.resolve() == second.resolve()
