"""Reads a worksheet of a workbook as row batches."""

import itertools
import math
import re
import string
import zipfile
from collections.abc import Iterator
from typing import IO, Any

from engine.tables.readers import worksheet_cells
from engine.tables.readers.row_batch import ReadContext, RowBatch, format_shape
from engine.tables.readers.typed_rows import iter_row_batches

_SCAN_BLOCK_BYTES = 4_000_000
_CELL_REFERENCE_PATTERN = re.compile(rb'r="([A-Z]{1,3}+\d++)"[^>/]*+>')  # An empty cell's element is self-closing.
_COLUMN_LETTERS = string.ascii_uppercase.encode()


def scan_worksheets(archive: zipfile.ZipFile, context: ReadContext) -> bool:
    """Return whether `archive` may have merged cells. Raise `UsageError` if a worksheet would not fit in memory.

    calamine allocates a dense sheet up to its last cell, and aborts the process if the allocation fails.
    """
    context.memory_budget.check_capacity(character_count=sum(member.file_size for member in archive.infolist()))
    may_have_merged_cells = "xl/workbook.xml" not in archive.namelist()
    for member in archive.infolist():
        if "worksheets/" in member.filename and member.filename.endswith(".xml"):
            row_count = column_count = 0
            with archive.open(member) as sheet:
                while block := sheet.read(_SCAN_BLOCK_BYTES):
                    may_have_merged_cells |= b"mergeCell" in block
                    if references := _CELL_REFERENCE_PATTERN.findall(block):
                        row_count = max(row_count, int(references[-1].lstrip(_COLUMN_LETTERS)))
                        column_letters = set(b" ".join(references).translate(None, b"0123456789").split())
                        column_count = max(column_count, *map(worksheet_cells.parse_column_letters, column_letters))
                        context.memory_budget.check_capacity(cell_count=3 * row_count * column_count)
    return may_have_merged_cells


def read_workbook(file: IO[bytes], context: ReadContext, *, load_merged_cells: bool = True) -> Iterator[RowBatch]:
    """Yield the rows of the selected worksheet of `file` as batches of strings."""
    import python_calamine as calamine

    with context.translate_errors("workbook", "Correct any date that is out of range, or save it as xlsx or CSV."):
        file.seek(0)
        workbook = calamine.CalamineWorkbook.from_filelike(file)
        shapes = (
            {
                metadata.name: _get_sheet_shape(workbook.get_sheet_by_name(metadata.name, load_merged_cells=False))
                for metadata in workbook.sheets_metadata
                if metadata.typ == calamine.SheetTypeEnum.WorkSheet
                and (metadata.visible == calamine.SheetVisibleEnum.Visible or metadata.name == context.study.sheet)
            }
            if len(workbook.sheet_names) > 1
            else dict.fromkeys(workbook.sheet_names, (1, 1))
        )
        sizes = {name: math.prod(shape) for name, shape in shapes.items()}
        sheet_name = context.select_sheet(sizes, lambda name: format_shape(*shapes[name], "line"))
        sheet, merged_ranges = worksheet_cells.load_worksheet(workbook, sheet_name, load_merged_cells)
        if not all(_get_sheet_shape(sheet)):
            return
        if context.mode.reads_stored_values:
            rows = sheet.iter_rows(preserve_errors=True)
        else:
            column_formats = worksheet_cells.find_column_formats(file, sheet_name)
            rows = worksheet_cells.iter_displayed_rows(sheet, merged_ranges, column_formats)
        skip_count = min(context.study.skipped_line_count or 0, 2**31)
        yield from iter_row_batches(
            itertools.islice(rows, skip_count, None),
            sheet.width,
            worksheet_cells.format_cell,
            context,
            first_line_number=skip_count + 1,
        )


def _get_sheet_shape(sheet: Any) -> tuple[int, int]:
    return sheet.height, sheet.width
