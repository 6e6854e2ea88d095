"""Limits on a table's dimensions and memory use."""

from engine.runtime.resources import get_allocatable_memory
from engine.schema import formatting
from engine.schema.exceptions import UsageError

MAX_COLUMNS = 50_000
MAX_ROW_CHARACTERS = 16_000_000

# Text is in memory twice while its blocks are concatenated. A cell has an offset, a typed value and a working copy.
_BYTES_PER_CHARACTER = 2
_BYTES_PER_CELL = 24


class MemoryBudget:
    """Estimates a table's memory use while it is read, so that an oversized one fails before memory is exhausted."""

    def __init__(self, source_name: str, *, is_streaming: bool = False) -> None:
        self.is_streaming = is_streaming
        self._source_name = source_name
        self._available_bytes = get_allocatable_memory()
        self._reserved_bytes = 0

    def check_capacity(self, character_count: int = 0, cell_count: int = 0) -> int:
        """Return the bytes needed for `character_count` and `cell_count`. Raise `UsageError` if they do not fit."""
        required_bytes = character_count * _BYTES_PER_CHARACTER + cell_count * _BYTES_PER_CELL
        if self._reserved_bytes + required_bytes > self._available_bytes:
            raise self.build_memory_error()
        return required_bytes

    def reserve_memory(self, character_count: int = 0, cell_count: int = 0) -> None:
        """Reserve memory for `character_count` and `cell_count`, or raise `UsageError` if they do not fit."""
        self._reserved_bytes += self.check_capacity(character_count, cell_count)

    def release_memory(self) -> None:
        """Reset the reserved byte count to zero."""
        self._reserved_bytes = 0

    def build_memory_error(self) -> UsageError:
        """Build the error for a table that exceeds the available memory."""
        available_memory = formatting.format_bytes(self._available_bytes)
        return UsageError(
            f"{self._source_name} needs more than the {available_memory} of available memory. "
            "Use fewer rows or columns, or a machine with more memory."
        )


def validate_column_count(source_name: str, column_count: int) -> None:
    """Raise `UsageError` if `column_count` exceeds `MAX_COLUMNS`."""
    if column_count > MAX_COLUMNS:
        raise UsageError(
            f"{source_name} has {column_count:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Use fewer columns, or check --delimiter and that each row is on a separate line.",
            option="delimiter",
        )
