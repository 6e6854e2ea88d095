"""Exports a table's raw rows with a step's added columns, as a page for the screen or as CSV."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from engine.schema.protocol import RowPage
from engine.tables.array_types import Array
from engine.tables.parsing.durations import DURATION_PATTERN
from engine.tables.parsing.numbers import NUMBER_PATTERN
from engine.tables.parsing.strings import FORMULA_START_PATTERN, PADDING_CHARACTERS, match_regex, normalize_unicode
from engine.tables.parsing.units import QUANTITY_PATTERN
from engine.tables.readers.table_extraction import make_unique_name
from engine.tables.table import Table

LINE_COLUMN = "line"

_CHUNK_ROWS = 50_000
_QUOTED_CHARACTERS = '",;\t\r\n'  # Spreadsheets in many locales split at semicolons and tabs too.
# Signs alone and whatever the parser reads as a number: none of these can call a function.
_SAFE_SIGNED_PATTERN = f"^[-+]+$|{NUMBER_PATTERN}|{QUANTITY_PATTERN}|{DURATION_PATTERN}"


@dataclass(frozen=True)
class RowExport:
    """The rows of `table` at `row_indices` (all if None), with a step's `added_columns`.

    Each added column has a value for every row of `table`, with NaN or None where it does not apply.
    """

    table: Table
    added_columns: dict[str, Array] = field(default_factory=dict)
    row_indices: Array | None = None

    def get_page(self, job_id: int, start: int, row_count: int) -> RowPage:
        """Return up to `row_count` rows from `start`, each with its line number and then `list_column_names`."""
        cells, added_columns, names = self.table.raw_table.cells, self.rename_added_columns(), self.list_column_names()
        row_indices = self.get_row_indices()[start : start + row_count]
        columns = [_to_string_array(self.table.raw_table.line_numbers[row_indices])]
        columns += [
            cells[name].take(row_indices) if name in cells else format_for_display(added_columns[name][row_indices])
            for name in names
        ]
        page_rows = [list(row) for row in zip(*(column.to_pylist() for column in columns), strict=True)]
        return RowPage(job_id, [LINE_COLUMN, *names], len(self.get_row_indices()), start, page_rows)

    def list_column_names(self) -> list[str]:
        """Return the names of a page's columns. ID, target and added columns come first, for visibility."""
        leading_names = [column.name for role in ("id", "target") for column in self.table.get_columns_by_role(role)]
        return list(dict.fromkeys([*leading_names, *self.rename_added_columns(), *self.table.raw_table.cells]))

    def iter_csv_chunks(self) -> Iterator[bytes]:
        """Yield the header and then the rows as chunks of CSV bytes."""
        cells = self.table.raw_table.cells
        added_columns = self.rename_added_columns()
        row_indices = self.get_row_indices()
        yield encode_csv_rows([pa.array([name]) for name in (*cells, *added_columns)])
        for start in range(0, len(row_indices), _CHUNK_ROWS):
            chunk_indices = row_indices[start : start + _CHUNK_ROWS]
            raw_columns = [column.take(chunk_indices) for column in cells.values()]
            yield encode_csv_rows(
                [*raw_columns, *(_to_string_array(values[chunk_indices]) for values in added_columns.values())]
            )

    def get_row_indices(self) -> Array:
        """Return `row_indices`, or else the index of every row."""
        return np.arange(self.table.row_count) if self.row_indices is None else self.row_indices

    def rename_added_columns(self) -> dict[str, Array]:
        """Return `added_columns` under names that do not collide with the table's."""
        used_names = set(self.table.raw_table.cells)
        renamed_columns = {}
        for name, values in self.added_columns.items():
            renamed_columns[make_unique_name(name, used_names)] = values
            used_names.update(renamed_columns)
        return renamed_columns


def expand_to_table(values: Array, row_indices: Array, table: Table) -> Array:
    """Return a column of `table` with `values` at `row_indices`. Other rows have NaN for floats, and else None."""
    column = np.full(table.row_count, np.nan if values.dtype.kind == "f" else None)
    column[row_indices] = values
    return column


def encode_csv_rows(columns: list[pa.Array]) -> bytes:
    """Encode string `columns` as CSV rows, escaping spreadsheet formulas with a leading apostrophe."""
    fields = [_quote_cells(_escape_formulas(column.cast(pa.string()))) for column in columns]
    return _concatenate_cells(pc.binary_join_element_wise(pc.binary_join_element_wise(*fields, ","), "\n", ""))


def _concatenate_cells(cells: pa.Array) -> bytes:
    cell_list = pa.ListArray.from_arrays([0, len(cells)], cells)
    return bytes(pc.binary_join(cell_list, pa.scalar("", cells.type))[0].as_buffer())


def contains_any(cells: pa.Array, characters: str) -> bool:
    """Return whether any of `cells` has one of the ASCII `characters`, many times faster than a regex would."""
    content = _concatenate_cells(cells)
    return any(byte in content for byte in characters.encode())


def _quote_cells(cells: pa.Array) -> pa.Array:
    if not contains_any(cells, _QUOTED_CHARACTERS):
        return cells
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(cells, f"[{_QUOTED_CHARACTERS}]"), quoted, cells)


def _escape_formulas(cells: pa.Array) -> pa.Array:
    """Prefix an apostrophe to the `cells` that a spreadsheet would evaluate. `strip_padding` is the inverse."""
    formula_mask = match_regex(cells, f"^(?:{FORMULA_START_PATTERN})")
    trimmed_cells = normalize_unicode(pc.utf8_trim(cells.filter(formula_mask), PADDING_CHARACTERS))
    formula_mask[np.flatnonzero(formula_mask)] = ~match_regex(trimmed_cells, _SAFE_SIGNED_PATTERN)
    if not formula_mask.any():
        return cells
    # A final apostrophe is doubled, since the parser removes a pair of enclosing ones.
    escaped_cells = pc.binary_join_element_wise("'", pc.replace_substring_regex(cells, r"^(.*') *$", r"\1'"), "")
    return pc.if_else(formula_mask, escaped_cells, cells)


def format_for_display(values: Array) -> pa.Array:
    """Return the `values` of an added column as the cells that a page shows."""
    return _to_string_array(_round_for_display(values) if values.dtype.kind == "f" else values)


def _round_for_display(values: Array) -> Array:
    """Round `values` to three decimals, or to as many as give the largest three to six significant digits."""
    exponent = int(np.floor(np.log10(np.abs(values[np.isfinite(values)]).max(initial=0) or 1)))
    return values.round(np.clip(np.clip(3, 2 - exponent, 5 - exponent), 0, 100))


def _to_string_array(values: Array) -> pa.Array:
    return pa.array(values, from_pandas=True).cast(pa.string()).fill_null("")
