"""Reads Weka's ARFF format. scipy's reader rejects string attributes, sparse rows and non-ASCII text."""

import itertools
import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from engine.schema.exceptions import UsageError
from engine.tables.memory_limits import validate_column_count
from engine.tables.parsing.locale_inference import SourceType
from engine.tables.readers.arff_syntax import parse_arff_header, split_arff_row
from engine.tables.readers.row_batch import STRING_TYPE, ReadContext, RowBatch, compute_batch_size

_SOURCE_TYPES: dict[str, SourceType] = {
    "numeric": "number", "real": "number", "integer": "number", "string": "string", "nominal": "category",
}  # fmt: skip
_DATE_DIRECTIVES = {"yyyy": "%Y", "yy": "%y", "MM": "%m", "dd": "%d", "HH": "%H", "mm": "%M", "ss": "%S", "'": ""}


def read_arff(lines: Iterator[str], context: ReadContext) -> Iterator[RowBatch]:
    """Yield the dense or sparse rows of an ARFF file as batches of strings."""
    with context.translate_errors("ARFF"):
        numbered_lines = (
            (number, text) for number, line in enumerate(lines, 1) if (text := line.strip()) and text[0] != "%"
        )
        attributes = parse_arff_header(text for _, text in numbered_lines)
        validate_column_count(context.source_name, len(attributes))
        names, types, arguments = (list(values) for values in zip(*attributes, strict=True))
        context.source_types = [_SOURCE_TYPES.get(type_name) for type_name in types]
        while batch := list(itertools.islice(numbered_lines, compute_batch_size(len(names)))):
            rows = [split_arff_row(text, attributes) for _, text in batch]
            for (line_number, _), row in zip(batch, rows, strict=True):
                if len(row) != len(names):
                    raise UsageError(
                        f"Line {line_number} of {context.source_name} has {len(row):,} values, but its ARFF header "
                        f"declares {len(names):,} attributes. Fix it, or export the file again."
                    )
            columns = [pa.array(cells, STRING_TYPE) for cells in zip(*rows, strict=True)]
            columns = [
                _to_iso_dates(cells, argument) if type_name == "date" and argument else cells
                for cells, type_name, argument in zip(columns, types, arguments, strict=True)
            ]
            yield RowBatch.from_columns(columns, np.array([line_number for line_number, _ in batch]), names)


def _to_iso_dates(cells: pa.Array, java_format: str) -> pa.Array:
    """Rewrite the `cells` that match the date pattern `java_format` in ISO form, and leave the others unchanged."""
    date_format = re.sub("|".join(_DATE_DIRECTIVES), lambda match: _DATE_DIRECTIVES[match[0]], java_format)
    return pc.coalesce(pc.strptime(cells, date_format, "s", error_is_null=True).cast(STRING_TYPE), cells)
