"""Reads delimited text as row batches. Arrow parses every block; ragged rows and invalid quoting are repaired first."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from engine.schema.exceptions import UsageError
from engine.schema.findings import SuggestedFix
from engine.tables.memory_limits import MAX_ROW_CHARACTERS, validate_column_count
from engine.tables.readers.dialect import Dialect, detect_dialect, infer_column_count, parse_sample_rows
from engine.tables.readers.row_batch import STRING_TYPE, ParseWarning, ReadContext, RowBatch, format_line_numbers

_CHARACTERS_PER_COLUMN = 1000  # Each block has a per-column overhead, so wide tables use larger blocks.
_MIN_WIDE_COLUMN_COUNT = 4000
_EXCEL_SEPARATOR_PATTERN = re.compile(r'"?sep=(.)"?[,;\t]*\n', re.IGNORECASE)
_BLANK_LINES_PATTERN = re.compile(r"[ \n\x1a]*\n")
_UNCLOSED_QUOTE_PATTERN = re.compile(r'"(?:[^"]++|"")*+\Z')

_LONG_ROWS_WARNING = ParseWarning(
    "long-rows", "warning", "Skipped rows with more cells than the table has columns: {lines}."
)
_STRAY_QUOTES_WARNING = ParseWarning(
    "stray-quotes",
    "info",
    "An unmatched quote was read as text, since it would have merged several rows into one cell: {lines}.",
    SuggestedFix("allow multiline cells", study={"quotes": "yes"}),
)
_JOINED_LINES_WARNING = ParseWarning(
    "joined-lines",
    "warning",
    "A quoted cell spans lines that could each be a row, from {lines}. If they are rows, add --quotes no.",
    SuggestedFix("read quotes as text", study={"quotes": "no"}),
)


@dataclass
class _RepairedBlock:
    """A block rewritten as strict CSV rows of equal width, with the line numbers of its irregular rows."""

    rows: list[str] = field(default_factory=list)
    line_numbers: list[int] = field(default_factory=list)
    cell_counts: list[int] = field(default_factory=list)
    remainder: str = ""
    stray_quote_count: int = 0
    multiline_row_count: int = 0
    ambiguous_line_numbers: list[int] = field(default_factory=list)
    long_row_line_numbers: list[int] = field(default_factory=list)


def read_delimited(blocks: Iterator[str], context: ReadContext) -> Iterator[RowBatch]:
    """Yield row batches parsed from `blocks` of delimited text, detecting the dialect from the first lines."""
    parser, text, line_number, skip_count = None, "", 1, context.study.skipped_line_count or 0
    next_block: str | None = next(blocks, "")
    while next_block is not None:
        text, next_block = text + next_block, next(filter(None, blocks), None)
        is_last_block = next_block is None
        if is_last_block and not text.endswith("\n"):
            text += "\n"
        if line_number <= skip_count:
            *skipped_lines, text = text.split("\n", min(skip_count - line_number + 1, len(text)))
            line_number += len(skipped_lines)
        end_offset = text.rfind("\n") + 1
        if len(text) - end_offset > MAX_ROW_CHARACTERS:
            raise UsageError(
                f"{context.source_name} has a line of over {MAX_ROW_CHARACTERS:,} characters. Check that it is a table."
            )
        if parser is None:
            blank_match = _BLANK_LINES_PATTERN.match(text)
            start_offset = blank_match.end() if blank_match else 0
            line_number += text.count("\n", 0, start_offset)
            text = text[start_offset:]
            end_offset -= start_offset
            if not end_offset or (not is_last_block and end_offset < MAX_ROW_CHARACTERS and text.count("\n") < 20):
                continue
            if separator_match := _EXCEL_SEPARATOR_PATTERN.match(text):
                line_number += 1
                text = text[separator_match.end() :]
                end_offset -= separator_match.end()
            parser = _BlockParser(text[:end_offset], separator_match[1] if separator_match else None, context)
        if end_offset and (
            is_last_block
            or parser.column_count < _MIN_WIDE_COLUMN_COUNT
            or end_offset >= parser.column_count * _CHARACTERS_PER_COLUMN
        ):
            complete_lines = parser.dialect.normalize_whitespace(text[:end_offset])
            batch, remainder = parser.parse_block(complete_lines, line_number, is_last_block)
            text = remainder + text[end_offset:]
            line_number += complete_lines.count("\n") - remainder.count("\n")
            yield batch


class _BlockParser:
    """Parses blocks of text with the dialect and column count detected from the start of the file."""

    def __init__(self, sample_text: str, delimiter_hint: str | None, context: ReadContext) -> None:
        if not sample_text:
            raise context.build_empty_file_error()
        delimiter, quoted = context.study.delimiter or delimiter_hint, context.study.quotes != "no"
        self.context = context
        self.dialect = Dialect.from_delimiter(delimiter, quoted) if delimiter else detect_dialect(sample_text, quoted)
        self.column_count = infer_column_count(parse_sample_rows(sample_text, self.dialect))
        validate_column_count(context.source_name, self.column_count)
        context.read_options["delimiter"] = self.dialect.name

    def parse_block(self, text: str, line_number: int, is_last_block: bool) -> tuple[RowBatch, str]:
        """Parse `text`, which ends at a line break, into a batch and the start of any row that continues after it."""
        row_count = text.count("\n")
        if text.count(self.dialect.delimiter) >= row_count * (self.column_count - 1) and self._has_strict_quoting(text):
            self.context.memory_budget.check_capacity(cell_count=row_count * self.column_count)
            try:
                columns = self._parse_strict_csv(text)
                return RowBatch.from_columns(columns, np.arange(line_number, line_number + row_count)), ""
            except pa.ArrowInvalid:  # Ragged rows.
                pass
        repaired = self._repair_block(text, line_number, is_last_block, join_lines=True)
        if repaired.ambiguous_line_numbers and self.context.study.quotes is None:
            # A writer that leaves stray quotes does not quote at all, so a matching pair is a coincidence.
            if repaired.stray_quote_count >= len(repaired.ambiguous_line_numbers):
                repaired = self._repair_block(text, line_number, is_last_block, join_lines=False)
                self.context.add_warning(_STRAY_QUOTES_WARNING, repaired.ambiguous_line_numbers)
            elif 2 * len(repaired.ambiguous_line_numbers) > repaired.multiline_row_count:
                self.context.add_warning(_JOINED_LINES_WARNING, repaired.ambiguous_line_numbers)
        if repaired.long_row_line_numbers and self.context.study.long_rows != "skip":
            long_lines = format_line_numbers(repaired.long_row_line_numbers, len(repaired.long_row_line_numbers))
            raise UsageError(
                f"{self.context.source_name} has {self.column_count:,} columns, but there are more cells on "
                f"{long_lines}. Quote cells that contain the delimiter ({self.dialect.name}), "
                "set another --delimiter, or skip such rows with --long-rows skip.",
                option="long_rows",
            )
        self.context.add_warning(_LONG_ROWS_WARNING, repaired.long_row_line_numbers)
        columns = (
            self._parse_strict_csv("\n".join([*repaired.rows, ""]))
            if repaired.rows
            else [pa.array([], STRING_TYPE)] * self.column_count
        )
        batch = RowBatch(columns, np.array(repaired.line_numbers, int), np.array(repaired.cell_counts, int))
        return batch, repaired.remainder

    def _has_strict_quoting(self, text: str) -> bool:
        """Return whether every quoted cell in `text` is well formed and on one line."""
        if not self.dialect.quoted or '"' not in text:
            return True
        pattern = f"^(?:{self.dialect.strict_cell_pattern}[\\x{ord(self.dialect.delimiter):02x}\\n])*$"
        return bool(pc.match_substring_regex(pa.array([text], STRING_TYPE), pattern)[0].as_py())

    def _parse_strict_csv(self, text: str) -> list[pa.Array]:
        content, names = text.encode(errors="replace"), [str(index) for index in range(self.column_count)]
        quote_character = self.dialect.quoted and '"'
        table = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(content) + 1),
            pyarrow.csv.ParseOptions(
                delimiter=self.dialect.delimiter,
                quote_char=quote_character,
                newlines_in_values=True,
                ignore_empty_lines=False,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, STRING_TYPE), check_utf8=False, null_values=[]
            ),
        )
        return [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]

    def _repair_block(self, text: str, line_number: int, is_last_block: bool, *, join_lines: bool) -> _RepairedBlock:
        """Rewrite `text` as strict CSV. With `join_lines`, a quoted cell may span lines that could each be a row."""
        dialect, column_count, delimiter = self.dialect, self.column_count, self.dialect.delimiter
        repaired, offset = _RepairedBlock(), 0
        cell_pattern = dialect.strict_cell_pattern
        valid_row_pattern = re.compile(f"(?:{cell_pattern}{re.escape(delimiter)}){{{column_count - 1}}}+{cell_pattern}")
        while offset < len(text):
            end = text.index("\n", offset) + 1
            row, cell_count = text[offset : end - 1], column_count
            if not row.strip(" \x1a"):
                end = blank_match.end() if (blank_match := _BLANK_LINES_PATTERN.match(text, offset)) else end
                line_number, offset = line_number + text.count("\n", offset, end), end
                continue
            if not (
                valid_row_pattern.fullmatch(row)
                if dialect.quoted and '"' in row
                else row.count(delimiter) == column_count - 1
            ):
                cells, end, has_stray_quote = dialect.split_row(text, offset)
                if (
                    has_stray_quote
                    and not is_last_block
                    and len(text) - offset < MAX_ROW_CHARACTERS
                    and self._has_unclosed_quote(text, offset, end)
                ):
                    repaired.remainder = text[offset:]
                    break
                if end > offset + len(row) + 1:
                    repaired.multiline_row_count += 1
                    are_separate_rows = column_count > 1 and all(
                        dialect.split_leniently(line, column_count)
                        for line in text[offset : end - 1].split("\n")
                        if line
                    )
                    if are_separate_rows:
                        repaired.ambiguous_line_numbers.append(line_number)
                    if are_separate_rows and (not join_lines or len(cells) != column_count):
                        cells, end = dialect.split_leniently(row, column_count) or cells, offset + len(row) + 1
                elif len(cells) > column_count and dialect.quoted:
                    cells = dialect.split_leniently(row, column_count) or cells
                repaired.stray_quote_count += has_stray_quote
                row, cell_count = self._format_row(cells), len(cells)
                self.context.memory_budget.check_capacity(cell_count=len(repaired.rows) * column_count)
                if any(map(str.strip, cells[column_count:])):
                    repaired.long_row_line_numbers.append(line_number)
                    cell_count = 0
            if cell_count:
                repaired.rows.append(row)
                repaired.line_numbers.append(line_number)
                repaired.cell_counts.append(cell_count)
            line_number, offset = line_number + text.count("\n", offset, end), end
        return repaired

    def _has_unclosed_quote(self, text: str, start: int, end: int) -> bool:
        """Return whether a cell in `text[start:end]` opens a quote that `text` does not close."""
        opening_quotes = re.compile(f'(?:^|{re.escape(self.dialect.delimiter)}) *"', re.MULTILINE).finditer(
            text, start, end
        )
        return any(_UNCLOSED_QUOTE_PATTERN.match(text, match.end() - 1) for match in opening_quotes)

    def _format_row(self, cells: list[str]) -> str:
        """Format `cells` as one strict CSV row, truncated or padded to `column_count`."""
        cells = cells[: self.column_count]
        if self.dialect.quoted:
            cells = ['"' + cell.replace('"', '""') + '"' for cell in cells]
        return self.dialect.delimiter.join(cells) + self.dialect.delimiter * (self.column_count - len(cells))
