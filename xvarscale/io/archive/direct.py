"""Stored values of a netCDF variable, read without the process-wide HDF5 lock.

pyfive (netCDF-4) or the header (classic) says where a variable's bytes lie. Reading and inflating
them releases the GIL, so threads read in parallel.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from io import BufferedReader
from pathlib import Path

import numpy as np
from isal import isal_zlib  # twice as fast as zlib

from xvarscale.io.archive.mosaic import Box, Stamp

# A part of the output, and the stored values for it. They are one array if read in place.
Pieces = Iterator[tuple[np.ndarray, np.ndarray]]

CLASSIC_TYPES = ("", "i1", "S1", ">i2", ">i4", ">f4", ">f8", "u1", ">u2", ">u4", ">i8", ">u8")
DEFLATE, SHUFFLE = 1, 2  # HDF5's filter numbers
KNOWN_PIPELINES = ((), (SHUFFLE,), (DEFLATE,), (SHUFFLE, DEFLATE))
# Below this, a Python loop over stored chunks costs more than the lock does.
SMALLEST_CHUNK_BYTES = 16 * 2**10
LONGEST_READ_BYTES = 4 * 2**20
LONGEST_GAP_BYTES = 8 * 2**10  # reading through a gap up to this long is cheaper than seeking


@dataclass(frozen=True)
class Strided:
    """An uncompressed array whose values lie at regular steps in the file."""

    dtype: np.dtype
    offset: int
    strides: tuple[int, ...]

    @classmethod
    def contiguous(cls, shape: tuple[int, ...], dtype: np.dtype, offset: int) -> Strided:
        strides = (dtype.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return cls(dtype, offset, tuple(strides))

    def end(self, shape: tuple[int, ...]) -> int:
        """The length of a file that just holds all the values."""
        last = sum((size - 1) * step for size, step in zip(shape, self.strides, strict=True))
        return self.offset + last + self.dtype.itemsize if all(shape) else 0

    def pieces(self, file: BufferedReader, box: Box, out: np.ndarray) -> Pieces:
        strides = self.strides
        axis, rows, row_bytes = self._plan(out.shape)
        stored = out if out.dtype == self.dtype else np.empty(out.shape, self.dtype)
        corner = self.offset + sum(at.start * step for at, step in zip(box, strides, strict=True))
        for outer in itertools.product(*map(range, out.shape[:axis])):
            start = corner + sum(map(operator.mul, outer, strides))
            for row in range(0, out.shape[axis], rows):
                target = stored[outer][row : row + rows]
                size = (len(target) - 1) * strides[axis] + row_bytes
                in_place = target.nbytes == size and target.flags.c_contiguous
                buffer = target if in_place else np.empty(size, np.uint8)
                _read_into(buffer, file, start + row * strides[axis])
                if not in_place:
                    target[...] = np.ndarray(target.shape, self.dtype, buffer, 0, strides[axis:])
        yield out, stored

    def _plan(self, shape: tuple[int, ...]) -> tuple[int, int, int]:
        """One read spans the axes after this one: it, the rows along it, and the bytes of a row."""
        axis, row_bytes = len(shape) - 1, self.dtype.itemsize
        while self.strides[axis] - row_bytes <= LONGEST_GAP_BYTES:
            span = (shape[axis] - 1) * self.strides[axis] + row_bytes
            if not axis or span > LONGEST_READ_BYTES:
                return axis, max(LONGEST_READ_BYTES // self.strides[axis], 1), row_bytes
            axis, row_bytes = axis - 1, span
        return axis, 1, row_bytes


@dataclass(frozen=True)
class Chunked:
    """A variable stored in HDF5 chunks."""

    chunk: tuple[int, ...]
    dtype: np.dtype
    filters: tuple[int, ...]
    extents: np.ndarray  # over the grid of chunks: the first byte of each, and its length

    def pieces(self, file: BufferedReader, box: Box, out: np.ndarray) -> Pieces:
        for crossing in itertools.product(*map(_crossed_chunks, box, self.chunk)):
            position, in_chunk, in_box = zip(*crossing, strict=True)
            first, size = self.extents[position].tolist()
            if self.filters:
                stored = np.empty(size, np.uint8)
                _read_into(stored, file, first)
                yield out[in_box], self._unfiltered(stored.data)[in_chunk]
            else:
                chunk = Strided.contiguous(self.chunk, self.dtype, first)
                yield from chunk.pieces(file, in_chunk, out[in_box])

    def _unfiltered(self, stored: bytes | memoryview) -> np.ndarray:
        count, width = math.prod(self.chunk), self.dtype.itemsize
        if DEFLATE in self.filters:
            stored = isal_zlib.decompress(stored, bufsize=count * width)
        octets = np.frombuffer(stored, np.uint8)
        if SHUFFLE in self.filters:
            planes, octets = octets.reshape(width, count), np.empty((count, width), np.uint8)
            for place, plane in enumerate(planes):  # far quicker than copying the transpose
                octets[:, place] = plane
        return octets.view(self.dtype).reshape(self.chunk)


def _crossed_chunks(span: slice, length: int) -> Iterator[tuple[int, slice, slice]]:
    """For each stored chunk that a span meets: its number, and their overlap in each of them."""
    for corner in range(span.start - span.start % length, span.stop, length):
        first, stop = max(span.start, corner), min(span.stop, corner + length)
        in_chunk = slice(first - corner, stop - corner)
        yield corner // length, in_chunk, slice(first - span.start, stop - span.start)


@lru_cache(maxsize=2048)  # once per process and `stamp`, the version of the file
def locate(path: Path, stamp: Stamp, name: str, shape: tuple[int, ...]) -> Strided | Chunked | None:
    """Find a variable's bytes, or return None if it is one for the netCDF library."""
    with path.open("rb") as file:
        if file.read(3) == b"CDF":
            return classic_layouts(file).get(name)
    try:
        return _locate_in_hdf5(path, name, shape)
    except Exception:  # pyfive refuses features it lacks with errors of any type
        return None


def _locate_in_hdf5(path: Path, name: str, shape: tuple[int, ...]) -> Strided | Chunked | None:
    import pyfive

    with pyfive.File(str(path)) as file:
        dataset = file[name]
    storage = dataset.id
    if dataset.shape != shape:  # written only part of the way along an unlimited dim
        return None
    if dataset.chunks is None:
        layout = Strided.contiguous(shape, dataset.dtype, storage.data_offset)
        return layout if layout.end(shape) <= path.stat().st_size else None  # or never written

    chunk = tuple(dataset.chunks)
    filters = tuple(entry["filter_id"] for entry in storage.filter_pipeline or ())
    is_small = math.prod(chunk) * dataset.dtype.itemsize < SMALLEST_CHUNK_BYTES
    if is_small or filters not in KNOWN_PIPELINES:
        return None
    grid = [math.ceil(size / length) for size, length in zip(shape, chunk, strict=True)]
    extents = np.zeros((*grid, 2), np.int64)
    for corner, entry in storage.index.items():
        if not entry.filter_mask:
            position = tuple(start // length for start, length in zip(corner, chunk, strict=True))
            extents[position] = entry.byte_offset, entry.size
    return Chunked(chunk, dataset.dtype, filters, extents) if extents.all() else None


def classic_layouts(file: BufferedReader) -> dict[str, Strided]:
    """Where each variable of a classic file lies, which the netCDF library does not tell.

    The header is that of the NetCDF User's Guide, "File Format Specifications", or of CDF-5.
    """
    file.seek(3)
    version = file.read(1)[0]

    def number(width: int = 8 if version == 5 else 4) -> int:
        return int.from_bytes(padded(width), "big")

    def padded(size: int) -> bytes:
        if len(content := file.read(size + -size % 4)) < size:
            raise OSError("it is cut short")
        return content[:size]

    def names_in_list() -> Iterator[str]:
        number(4)  # says what kind of list it is
        return (padded(number()).decode(errors="replace") for _ in range(number()))

    def dtype() -> np.dtype:
        return np.dtype(CLASSIC_TYPES[number(4)])

    def skip_attributes() -> None:
        for _ in names_in_list():
            padded(dtype().itemsize * number())

    number()  # of records
    lengths = [number() for _ in names_in_list()]  # 0 for the dim of records
    skip_attributes()
    layouts, record_bytes = {}, {}
    for name in names_in_list():
        shape = tuple(lengths[number()] for _ in range(number()))
        skip_attributes()
        stored, _size, offset = dtype(), number(), number(4 if version == 1 else 8)
        layouts[name] = Strided.contiguous(shape, stored, offset)
        if shape[:1] == (0,):
            record_bytes[name] = layouts[name].strides[0]
    if len(record_bytes) > 1:  # they are interleaved, each padded
        record = sum(size + -size % 4 for size in record_bytes.values())
        for name in record_bytes:
            layouts[name] = replace(layouts[name], strides=(record, *layouts[name].strides[1:]))
    return layouts


def _read_into(buffer: np.ndarray, file: BufferedReader, offset: int) -> None:
    file.seek(offset)
    if file.readinto(buffer.data) < buffer.nbytes:
        raise OSError("it is cut short")
