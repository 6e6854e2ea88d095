"""The input schema of the training file, and reading other files against it."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain

import msgspec
import numpy as np

from engine.persistence.derivation_schema import DerivationSchema
from engine.problem.target import find_class_index
from engine.schema import formatting
from engine.schema.base import FrozenStruct
from engine.schema.exceptions import UsageError
from engine.schema.findings import Finding
from engine.schema.study import Study
from engine.tables.array_types import Array
from engine.tables.column import Column, ColumnFormat
from engine.tables.parsing.type_inference import parse_column
from engine.tables.readers.row_batch import ReaderMode
from engine.tables.readers.sheet import RawTable
from engine.tables.table import Table

_READER_VERSION = 2
_DETECTED_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16")


class InputSchema(FrozenStruct, frozen=True):
    """The columns and read options of a training file.

    `column_names` lists every column of the file in order. `column_formats` has only those to parse, which may be
    derived.
    """

    column_names: list[str] = msgspec.field(name="names")
    column_formats: dict[str, ColumnFormat] = msgspec.field(name="spellings")
    target: str | None
    has_header: bool = msgspec.field(name="header")
    delimiter: str | None
    encoding: str | None = None  # Set if the training file had a known encoding other than UTF-8.
    reader_version: int = 1  # Release 0.1 stored no version.
    derivation: DerivationSchema = msgspec.field(default_factory=DerivationSchema)

    @classmethod
    def from_table(cls, table: Table, required_columns: Sequence[Column], target: str | None) -> InputSchema:
        """Build the schema of `table`, requiring `required_columns`, or the sources of derived ones, in new files."""
        read_options = table.raw_table.read_options
        column_formats = {column.name: column.column_format for column in required_columns}
        encoding = read_options.get("encoding")
        if encoding in _DETECTED_ENCODINGS or any(finding.code == "encoding" for finding in table.raw_table.findings):
            encoding = None
        has_header, delimiter = read_options["header"] == "yes", read_options.get("delimiter")
        names = list(table.raw_table.file_table.cells)
        derivation = DerivationSchema.from_table(table, [*column_formats, target])
        return cls(names, column_formats, target, has_header, delimiter, encoding, _READER_VERSION, derivation)

    @property
    def required_formats(self) -> dict[str, ColumnFormat]:
        """The format of each column that a new file must have."""
        if not self.derivation.definitions:
            return self.column_formats
        formats = self.derivation.source_formats | self.column_formats
        required_names = self.derivation.find_file_names(self.column_formats)
        return {name: formats[name] for name in self.column_names if name in required_names}

    @property
    def unlabeled_names(self) -> list[str]:
        """The columns of the training file, except for the target or the sources of a derived one."""
        target_names = self.derivation.find_file_names([self.target])
        return [name for name in self.column_names if name not in target_names]

    def read_batches(
        self, reader: Callable[[Study, ReaderMode], Iterator[RawTable]], study: Study, *, keeps_all_rows: bool = False
    ) -> Iterator[RawTable]:
        """Read a file in batches, renaming its columns to the training names. Options in `study` take precedence.

        Format detection is unreliable on a few rows, so the training file's options are tried first.
        """
        is_legacy = self.reader_version < _READER_VERSION
        mode = ReaderMode(keeps_all_rows, self.encoding, is_legacy, is_legacy and self.delimiter is None)
        first_batches: list[RawTable] = []
        for options in self._iter_read_options(study):
            with suppress(UsageError):
                batches = reader(options, mode)
                first_batches.append(first_batch := next(batches))
                if names := self._match_column_names(first_batch):
                    return (_rename_columns(batch, names) for batch in chain([first_batch], batches))
                # This format stores its column names. Reread as headerless CSV, JSON could match by position.
                if first_batch.read_options.get("form") not in (None, "workbook"):
                    break
        partial_matches = [
            raw_table
            for raw_table in first_batches
            if set(self._resolve_name_variants(list(raw_table.cells))) & set(self.column_names)
        ]
        raise self._build_mismatch_error(
            max(partial_matches, key=lambda raw_table: len(raw_table.cells))
            if partial_matches
            else next(reader(study, mode))
        )

    def parse_columns(self, raw_table: RawTable) -> dict[str, Column]:
        """Parse the columns of `raw_table` with their training formats, after deriving any unless that was done."""
        if self.derivation.definitions and raw_table.parent is None:
            raw_table = self.derivation.derive_columns(raw_table).raw_table
        return {
            name: parse_column(name, raw_table.cells[name], column_format, raw_table.get_column_hints(name))
            for name, column_format in self.column_formats.items()
        }

    def _iter_read_options(self, study: Study) -> Iterator[Study]:
        header_options = [study.header or "yes"]
        if not self.has_header and study.header is None:
            header_options.append("no")
        for header in header_options:
            for delimiter in dict.fromkeys([study.delimiter or self.delimiter, study.delimiter]):
                yield study.replace(delimiter=delimiter, header=header)

    def _match_column_names(self, raw_table: RawTable) -> list[str] | None:
        names = list(raw_table.cells)
        if raw_table.read_options["header"] == "yes":
            if any(finding.code == "header-levels" for finding in raw_table.findings):
                names = self._strip_upper_levels(names)
            names = self._resolve_name_variants(names)
            return names if self.required_formats.keys() <= set(names) else None
        # Without a header, columns are matched by position. New rows often omit the target column.
        orderings = [self.column_names, self.unlabeled_names]
        matching_orderings = (
            ordering
            for ordering in orderings
            if len(ordering) == len(names) and self.required_formats.keys() <= set(ordering)
        )
        return next(matching_orderings, None)

    def _strip_upper_levels(self, names: list[str]) -> list[str]:
        """Map a joined name such as `Before pulse` to a missing training column `pulse`, if no other name ends so."""
        renames = {}
        for missing_name in sorted(set(self.column_names) - set(names), key=len):
            matches = [name for name in names if name.endswith(f" {missing_name}") and name not in self.column_names]
            if len(matches) == 1:
                renames[matches[0]] = missing_name
        return [renames.get(name, name) for name in names]

    def _resolve_name_variants(self, names: list[str]) -> list[str]:
        """Map variants such as `Body Mass` to a missing training column `body_mass`, if the match is unambiguous."""
        missing_names = _index_by_normalized_name(set(self.column_names) - set(names))
        extra_names = _index_by_normalized_name(set(names) - set(self.column_names))
        renames = {
            name: missing_names[normalized_name]
            for normalized_name, name in extra_names.items()
            if normalized_name in missing_names
        }
        return [renames.get(name, name) for name in names]

    def _build_mismatch_error(self, raw_table: RawTable) -> UsageError:
        if not self.has_header:
            columns_text = formatting.format_count(len(raw_table.cells), "column")
            return UsageError(
                f"{raw_table.name} has {columns_text}, but the training file had "
                f"{len(self.column_names)} and no header. Give the same columns in the same order, or a header that "
                f"names them {formatting.format_list(list(self.required_formats))}."
            )
        present_names = set(self._resolve_name_variants(list(raw_table.cells)))
        missing_names = [repr(name) for name in self.required_formats if name not in present_names]
        noun = "columns" if len(missing_names) > 1 else "column"
        encoding_text = "".join(f" {finding.text}" for finding in raw_table.findings if finding.code == "encoding")
        return UsageError(
            f"{raw_table.name} lacks the {noun} {formatting.format_list(missing_names, 8)}, which the model "
            f"requires. Columns are matched by name: add or rename them. Missing values are allowed.{encoding_text}"
        )


def _index_by_normalized_name(names: set[str]) -> dict[str, str]:
    normalized_names = {name: re.sub(r"[\s_.'-]", "", unicodedata.normalize("NFKC", name).casefold()) for name in names}
    counts = Counter(normalized_names.values())
    return {key: name for name, key in normalized_names.items() if counts[key] == 1}


def _rename_columns(raw_table: RawTable, names: list[str]) -> RawTable:
    new_names = dict(zip(raw_table.cells, names, strict=True))
    return replace(
        raw_table,
        cells={new_names[name]: cells for name, cells in raw_table.cells.items()},
        source_types={new_names[name]: source_type for name, source_type in raw_table.source_types.items()},
        column_cache={},
    )


def match_class_labels(column: Column, classes: Sequence[str], file_name: str) -> tuple[Array, list[Finding]]:
    """Return each row's index in `classes` (-1 if unlabeled), and findings.

    Matching ignores case, a trailing period and numeric formatting (1.0 for 1), and must be one-to-one.
    """
    class_indices = [find_class_index(label, classes) for label in column.categories]
    pairs = list(zip(column.categories, class_indices, strict=True))
    if unmatched_labels := [
        repr(label) for label, class_index in pairs if class_index < 0 or class_indices.count(class_index) > 1
    ]:
        class_list = formatting.format_list([repr(label) for label in classes], 6)
        raise UsageError(
            f"In {file_name}, {column.name!r} contains {formatting.format_list(unmatched_labels)}, which cannot be "
            f"matched one to one with the training classes ({class_list}). Use the same labels in both files."
        )
    label_mappings = [
        f"{label!r} as {classes[class_index]!r}" for label, class_index in pairs if label != classes[class_index]
    ]
    text = f"{file_name} spells its class labels differently. Interpreted {formatting.format_list(label_mappings)}."
    findings = [Finding("labels-matched", "info", text, [column.name])] if label_mappings else []
    return np.array([*class_indices, -1], np.int32)[column.values], findings
