"""Reads zip members and .npy arrays without trusting the sizes that they declare."""

import io
import math
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

import numpy as np

from engine.array_models.base import require
from engine.tables.array_types import Array

_MAX_DEFLATE_RATIO = 1032


def open_archive(content: bytes) -> ZipFile:
    """Open the zip archive `content`. Raise `ValueError` if its members declare more data than it can hold."""
    archive = ZipFile(io.BytesIO(content))
    members = archive.infolist()
    require(all(member.compress_type in (ZIP_STORED, ZIP_DEFLATED) for member in members), "unknown compression")
    declared_size = sum(member.file_size for member in members)
    require(declared_size <= _MAX_DEFLATE_RATIO * len(content), f"the members declare {declared_size:,} bytes")
    return archive


def parse_array(content: bytes) -> Array:
    """Return a read-only view of the .npy file `content`. Raise `ValueError` if its header contradicts its size."""
    stream = io.BytesIO(content)
    require(np.lib.format.read_magic(stream) == (1, 0), "an array is not in .npy format 1.0")
    shape, is_fortran_order, dtype = np.lib.format.read_array_header_1_0(stream)
    has_declared_size = math.prod(shape) * dtype.itemsize == len(content) - stream.tell()
    require(has_declared_size and min(shape, default=0) >= 0, f"an array's size does not match its shape {shape}")
    return np.frombuffer(content, dtype, offset=stream.tell()).reshape(shape, order="F" if is_fortran_order else "C")


def format_array(array: Array) -> bytes:
    """Return `array` as a .npy file."""
    stream = io.BytesIO()
    np.lib.format.write_array(stream, array, version=(1, 0), allow_pickle=False)
    return stream.getvalue()
