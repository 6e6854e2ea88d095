"""The row batch that every reader produces, and the context that records how a file was read."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from engine.schema import formatting
from engine.schema.exceptions import UsageError, make_unknown_name_error
from engine.schema.findings import Finding, Severity, SuggestedFix
from engine.schema.study import Study, make_sheet_overrides
from engine.tables.array_types import Array
from engine.tables.memory_limits import MemoryBudget
from engine.tables.parsing.locale_inference import SourceType

STRING_TYPE = pa.large_string()
MAX_LISTED_LINES = 8

_BATCH_CELLS = 500_000
_MIN_BATCH_ROWS = 200


@dataclass(frozen=True)
class RowBatch:
    """Consecutive rows, stored by column. Cells are strings and never null."""

    columns: list[pa.Array]
    line_numbers: Array
    cell_counts: Array  # How many cells each row had before it was padded.
    column_names: list[str] | None = None  # Set if the file format stores column names.

    @classmethod
    def from_columns(
        cls, columns: list[pa.Array], line_numbers: Array, column_names: list[str] | None = None
    ) -> RowBatch:
        """Build a batch in which no row was padded."""
        return cls(columns, line_numbers, np.full(len(line_numbers), len(columns)), column_names)

    def __len__(self) -> int:
        return len(self.line_numbers)

    def slice_rows(self, start: int, stop: int | None = None) -> RowBatch:
        """Return the rows from index `start` up to `stop`."""
        row_slice = slice(start, stop)
        return RowBatch(
            [column[row_slice] for column in self.columns],
            self.line_numbers[row_slice],
            self.cell_counts[row_slice],
            self.column_names,
        )

    def drop_rows(self, row_indices: Array) -> RowBatch:
        """Return the batch without the rows at `row_indices`."""
        if not len(row_indices):
            return self
        kept_indices = np.delete(np.arange(len(self)), row_indices)
        arrow_indices = pa.array(kept_indices)
        return RowBatch(
            [column.take(arrow_indices) for column in self.columns],
            self.line_numbers[kept_indices],
            self.cell_counts[kept_indices],
            self.column_names,
        )

    def concatenate_rows(self, other: RowBatch) -> RowBatch:
        """Return this batch's rows followed by those of `other`."""
        columns = [pa.concat_arrays(pair) for pair in zip(self.columns, other.columns, strict=True)]
        return RowBatch(
            columns,
            np.append(self.line_numbers, other.line_numbers),
            np.append(self.cell_counts, other.cell_counts),
            self.column_names,
        )

    def sample_columns(self, max_columns: int) -> list[pa.Array]:
        """Return at most `max_columns` columns, taken from both ends of a wide table."""
        return (
            self.columns
            if len(self.columns) <= max_columns
            else self.columns[: max_columns // 2] + self.columns[-max_columns // 2 :]
        )

    def get_stripped_rows(self, start: int, stop: int, max_columns: int) -> list[list[str]]:
        """Return rows `start` to `stop` as lists of stripped strings, limited to `sample_columns(max_columns)`."""
        cells = (column[start:stop].to_pylist() for column in self.sample_columns(max_columns))
        return [[cell.strip() for cell in row] for row in zip(*cells, strict=True)]


def compute_batch_size(column_count: int) -> int:
    """Return the number of rows per batch for a reader that builds Python objects."""
    return max(_MIN_BATCH_ROWS, _BATCH_CELLS // column_count)


def format_shape(row_count: int, column_count: int, row_noun: str) -> str:
    """Format a sheet's dimensions, such as "30 rows of 4 columns"."""
    return f"{formatting.format_count(row_count, row_noun)} of {formatting.format_count(column_count, 'column')}"


def format_line_numbers(line_numbers: Sequence[int], total_count: int) -> str:
    """Format the first `line_numbers` of `total_count`, such as "lines 2, 5 and 9"."""
    items = [str(line_number) for line_number in line_numbers[:MAX_LISTED_LINES]]
    items += [f"{total_count - len(items):,} more"] if total_count > len(items) else []
    return f"{'line' if total_count == 1 else 'lines'} {formatting.format_list(items, len(items))}"


@dataclass(frozen=True)
class ParseWarning:
    """A finding about lines of a file. `template` has a `{lines}` placeholder for their numbers."""

    code: str
    level: Severity
    template: str
    fix: SuggestedFix | None = None


@dataclass(frozen=True)
class ReaderMode:
    """The reader settings that a model's input schema selects for a new file. None of them is a user option."""

    keeps_all_rows: bool = False  # Whether apparent footers, and rows of empty cells, are read as data.
    fallback_encoding: str | None = None  # For text that is not Unicode.
    # Models of release 0.1 expect its columns: no joined or shifted names, deep flattening or durations in seconds.
    is_legacy: bool = False
    # Those not trained on text also expect a workbook's stored values: 0.51 for 51%, and merged ranges unfilled.
    reads_stored_values: bool = False


@dataclass
class ReadContext:
    """The state of one read of one file: its options, memory budget and accumulated findings."""

    source_name: str
    study: Study
    memory_budget: MemoryBudget
    mode: ReaderMode
    source_types: list[SourceType | None] = field(default_factory=list)  # By column index, if the format has types.
    read_options: dict[str, str] = field(default_factory=dict)
    sheet_sizes: dict[str, str] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    _warnings: dict[str, tuple[ParseWarning, list[int], int]] = field(default_factory=dict)

    def add_warning(self, warning: ParseWarning, line_numbers: Iterable[int]) -> None:
        """Record `warning` for `line_numbers`, merged with its earlier occurrences. Do nothing if there are none."""
        if new_line_numbers := [int(line_number) for line_number in line_numbers]:
            _, first_line_numbers, total_count = self._warnings.get(warning.template, (warning, [], 0))
            self._warnings[warning.template] = (
                warning,
                sorted([*first_line_numbers, *new_line_numbers])[:MAX_LISTED_LINES],
                total_count + len(new_line_numbers),
            )

    def collect_findings(self) -> list[Finding]:
        """Return `findings`, followed by one finding per recorded warning."""
        return self.findings + [
            Finding(
                warning.code,
                warning.level,
                warning.template.format(lines=format_line_numbers(first_line_numbers, total_count)),
                [],
                warning.fix,
            )
            for warning, first_line_numbers, total_count in self._warnings.values()
        ]

    def select_sheet(self, sizes: dict[str, int], format_sheet_size: Callable[[str], str]) -> str:
        """Return the requested sheet's name, or else the first whose size is at least a tenth of the largest.

        The size threshold skips cover pages. `format_sheet_size` maps a sheet's name to a description of its size.
        """
        self.sheet_sizes = {name: format_sheet_size(name) for name, size in sizes.items() if size}
        requested_sheet = self.study.sheet
        if not self.sheet_sizes:
            raise self.build_empty_file_error()
        if requested_sheet is not None and requested_sheet not in sizes:
            raise make_unknown_name_error(f"sheet in {self.source_name} named", requested_sheet, self.sheet_sizes)
        selected_sheet = requested_sheet or next(
            name for name in self.sheet_sizes if sizes[name] >= max(sizes.values()) / 10
        )
        self.read_options["sheet"] = selected_sheet
        if selected_sheet in self.sheet_sizes and len(self.sheet_sizes) > 1:
            names = list(self.sheet_sizes)
            other_sheets = names[names.index(selected_sheet) + 1 :] + names[: names.index(selected_sheet)]
            message = (
                f"Read the sheet {selected_sheet!r}. {self.source_name} also contains "
                f"{formatting.format_list([repr(name) for name in other_sheets], 12)}: choose with --sheet."
            )
            fix = SuggestedFix(f"open {other_sheets[0]}", study=make_sheet_overrides(other_sheets[0]))
            self.findings.append(Finding("other-sheets", "info" if requested_sheet else "warning", message, [], fix))
        return selected_sheet

    @contextmanager
    def translate_errors(self, format_name: str, advice: str = "Export it again, or as CSV.") -> Iterator[None]:
        """Record `format_name` as the file's format, and convert its reader's failures to `UsageError`.

        Third-party readers raise arbitrary types on invalid files, and a Rust panic is not even an `Exception`.
        """
        self.read_options["form"] = format_name
        try:
            yield
        except UsageError, MemoryError, GeneratorExit, KeyboardInterrupt, SystemExit:
            raise
        except BaseException as error:
            raise UsageError(f"{self.source_name} is not a readable {format_name} file ({error}). {advice}") from error

    def build_empty_file_error(self) -> UsageError:
        """Build the error for a file that has no rows."""
        return UsageError(f"{self.source_name} is empty. Open a file that has rows.")
