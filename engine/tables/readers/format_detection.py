"""Detects a file's format from its first bytes, ignoring its name, and dispatches to that format's reader."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import PurePosixPath
from typing import IO, Any

from engine.schema import formatting
from engine.schema.exceptions import UsageError
from engine.schema.findings import Finding, SuggestedFix
from engine.tables.readers import arff, arrow_tables, delimited, json_records, sqlite, workbook
from engine.tables.readers.row_batch import ReadContext, RowBatch

BLOCK_CHARACTERS = 4_000_000

_ENCODING_SAMPLE_BYTES = 32_000_000
_FORMAT_SAMPLE_CHARACTERS = 10_000
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "cp1252"]
_COMPRESSIONS: dict[str, tuple[bytes, Callable[..., Any]]] = {
    "gzip": (rb"\x1f\x8b", gzip.open),
    "bzip2": (rb"BZh\d(1AY|\x17rE)", bz2.open),
    "xz": (rb"\xfd7zXZ", lzma.open),
}
_SIGNATURE_BYTES = 64
_BINARY_READERS: dict[bytes, Callable[[IO[bytes], ReadContext], Iterator[RowBatch]]] = {
    rb"\xd0\xcf\x11\xe0": workbook.read_workbook,
    rb"PAR1[\0-\x1f]": arrow_tables.read_parquet,
    rb"SQLite format 3\0": sqlite.read_sqlite,
    rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01\0": arrow_tables.read_stata,
    rb"\0{12}\xc2\xea\x81\x60": arrow_tables.read_sas,
}
_UNSUPPORTED_FORMATS = {
    "an SPSS": rb"\$FL[23]@",
    "a SAS transport": rb"HEADER RECORD\*{7}LIB",
    "an Arrow or Feather": rb"ARROW1\0|FEA1\0",
    "an HDF5": rb"\x89HDF",
    "an ORC": rb"ORC[\0-\x08\x0e-\x1f]|ORC\n[\0-\x08]",
    "an Avro": rb"Obj\x01",
    "an R data": rb"RD[XA]\d\n|X\n\0\0\0[\x02\x03]",
    "a pickle": rb"\x80[\x02-\x05]",
    "a NumPy": rb"\x93NUMPY",
    "a MATLAB": rb"MATLAB \d\.\d MAT-file",
    "a DuckDB": rb"(?s:.{8})DUCK.\0",
    "an Access": rb"\0\x01\0\0Standard (Jet|ACE) DB",
    "a Zstandard": rb"\x28\xb5\x2f\xfd",
    "a 7z": rb"7z\xbc\xaf",
}
_WORKBOOK_MEMBERS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
_MAX_ARCHIVE_DEPTH = 3
# JSON after a comment or a code fence is invalid, but must not be detected as delimited text.
_JSON_PATTERN = re.compile(r'((```|//|#).*\n)*+\s*((\[\s*(\{\s*)?|\{\s*)("(?:[^"\\]|\\.)*"\s*:|[\]}]\s*$)|\[\s*[\[{])')
_ARFF_PATTERN = re.compile(r"(\s*+%.*\n)*+\s*@relation\s", re.IGNORECASE)
_NON_ASCII_CELL_PATTERN = re.compile(rb'[^\0-\x1f,;|"\x80-\xff]{0,20}[\x80-\xff][^\0-\x1f,;|"]{0,20}')
_MARKUP_PATTERN = re.compile(r"\s*<(!doctype|html|\?xml|table)|%PDF-", re.IGNORECASE)
_CONTROL_CHARACTER_PATTERN = re.compile(r"[\x01-\x08\x0e-\x19]|\0(?=[^\0\s,;|\"])")


def read_batches(file: IO[bytes], context: ReadContext) -> Iterator[RowBatch]:
    """Yield the row batches of `file`, in any supported format and compression."""
    try:
        yield from _dispatch_by_signature(file, context, _MAX_ARCHIVE_DEPTH)
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, NotImplementedError) as error:
        raise UsageError(
            f"{context.source_name} is corrupt or truncated ({error}). Copy or export it again."
        ) from error


def _dispatch_by_signature(file: IO[bytes], context: ReadContext, remaining_depth: int) -> Iterator[RowBatch]:
    """Select a reader by the magic bytes of `file`, recursing into compressed files and archives."""
    if not remaining_depth:
        raise UsageError(f"{context.source_name} has too many nested archives. Extract it first.")
    signature = file.read(_SIGNATURE_BYTES)
    file.seek(0)
    for compression, (magic, open_compressed) in _COMPRESSIONS.items():
        if re.match(magic, signature):
            context.read_options["packing"] = compression
            return _dispatch_by_signature(open_compressed(file), context, remaining_depth - 1)
    if signature.startswith((b"PK\3\4", b"PK\5\6")):
        archive = zipfile.ZipFile(file)
        if _WORKBOOK_MEMBERS.isdisjoint(archive.namelist()):
            return _dispatch_by_signature(_open_zip_member(archive, context), context, remaining_depth - 1)
        return workbook.read_workbook(file, context, load_merged_cells=workbook.scan_worksheets(archive, context))
    for magic, read_file in _BINARY_READERS.items():
        if re.match(magic, signature):
            return read_file(file, context)
    for format_name, magic in _UNSUPPORTED_FORMATS.items():
        if re.match(magic, signature):
            raise UsageError(
                f"{context.source_name} is {format_name} file, which Tenfold does not read. "
                "Export the table as CSV or Parquet."
            )
    return _read_text(file, context)


def _open_zip_member(archive: zipfile.ZipFile, context: ReadContext) -> IO[bytes]:
    """Open the only member of `archive`, or the one that `context` selects."""
    context.read_options["packing"] = "zip"
    sizes = {
        member.filename: member.file_size
        for member in archive.infolist()
        if not PurePosixPath(member.filename).name.startswith(".")  # macOS adds such files to every zip.
    }
    name = (
        next(iter(sizes))
        if len(sizes) == 1
        else context.select_sheet(sizes, lambda name: formatting.format_bytes(sizes[name]))
    )
    if archive.getinfo(name).flag_bits & 1:
        raise UsageError(f"{context.source_name} is password-protected. Extract it first.")
    return archive.open(name)


def _read_text(file: IO[bytes], context: ReadContext) -> Iterator[RowBatch]:
    """Decode `file` and read it as ARFF, JSON or delimited text, rejecting markup and binary data."""
    encoding = context.read_options["encoding"] = context.study.encoding or _detect_encoding(file, context)
    try:
        text = io.TextIOWrapper(file, encoding)
    except LookupError:
        raise UsageError(f"There is no encoding {encoding!r}. Try utf-8, utf-16 or windows-1252.") from None
    sample_text = next(_iter_text_blocks(text, context, _FORMAT_SAMPLE_CHARACTERS), "")
    if _MARKUP_PATTERN.match(sample_text):
        raise UsageError(f"{context.source_name} is a web page or a document, not a table. Export the table as CSV.")
    if _is_binary(sample_text):
        raise UsageError(
            f"{context.source_name} is a binary file, not a table. Save it as CSV, or set --encoding.",
            option="encoding",
        )
    if "packing" in context.read_options and not context.memory_budget.is_streaming:
        # Decompression is much faster than parsing, so a first pass rejects an oversized file early.
        for block in _iter_text_blocks(text, context, BLOCK_CHARACTERS):
            context.memory_budget.reserve_memory(cell_count=block.count("\n"))
        context.memory_budget.release_memory()
    if _JSON_PATTERN.match(sample_text) and context.study.delimiter is None:
        return json_records.read_json(lambda: _iter_text_blocks(text, context, BLOCK_CHARACTERS), context)
    # The comments before an ARFF header may be longer than the sample.
    if sample_text.lstrip().startswith(("%", "@")) and _ARFF_PATTERN.match(
        next(_iter_text_blocks(text, context, BLOCK_CHARACTERS))
    ):
        return arff.read_arff(
            json_records.iter_lines(_iter_text_blocks(text, context, BLOCK_CHARACTERS), context), context
        )
    return delimited.read_delimited(_iter_text_blocks(text, context, BLOCK_CHARACTERS), context)


def _is_binary(sample_text: str) -> bool:
    """Return whether `sample_text` is binary data.

    Text may repeat one or two control characters, such as a delimiter or a bell, but not many different ones.
    """
    control_characters = _CONTROL_CHARACTER_PATTERN.findall(sample_text)
    has_varied_controls = "\0" in control_characters or len(set(control_characters)) > 2
    return (has_varied_controls and len(control_characters) > len(sample_text) / 100) or "\0" * 200 in sample_text


def _iter_text_blocks(stream: IO[str], context: ReadContext, block_size: int) -> Iterator[str]:
    """Yield blocks of `block_size` characters from the start of `stream`, without byte order marks."""
    stream.seek(0)
    try:
        while block := stream.read(block_size):
            context.memory_budget.reserve_memory(character_count=len(block))
            yield block.replace("\ufeff", "")  # Concatenated files have one at each boundary.
    except UnicodeError as error:
        raise UsageError(
            f"{context.source_name} is not {context.read_options['encoding']} text ({error}). "
            "Save it as CSV in UTF-8, or set --encoding.",
            option="encoding",
        ) from error


def _detect_encoding(file: IO[bytes], context: ReadContext) -> str:
    import chardet

    sample = file.read(_ENCODING_SAMPLE_BYTES)
    encoding = chardet.detect(sample, max_bytes=_ENCODING_SAMPLE_BYTES, include_encodings=_ENCODINGS)["encoding"]
    if encoding in ("Windows-1252", None) and context.mode.fallback_encoding:
        return context.mode.fallback_encoding
    if encoding == "Windows-1252" and (non_ascii_byte := re.search(rb"[\x80-\xff]", sample)):
        cell = _NON_ASCII_CELL_PATTERN.findall(sample, max(0, non_ascii_byte.start() - 20), non_ascii_byte.end() + 20)[
            0
        ]
        message = (
            f"{context.source_name} is not UTF-8. It was read as windows-1252, which gives "
            f"{cell.decode(encoding, 'replace')!r}. If that is wrong, set --encoding, such as gbk or cp1251."
        )
        fix = SuggestedFix("confirm windows-1252", study={"encoding": "windows-1252"})
        context.findings.append(Finding("encoding", "warning", message, [], fix))
    return (encoding or "utf-8").lower().replace("ascii", "utf-8")
