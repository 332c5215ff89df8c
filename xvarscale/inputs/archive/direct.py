"""Stored values of a netCDF variable, read without the process-wide HDF5 lock.

pyfive (netCDF-4) and SciPy (classic) say where a variable's bytes lie. Reading and inflating them
releases the GIL, so threads read in parallel.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path

import numpy as np
from isal import isal_zlib  # twice as fast as zlib

from xvarscale.inputs.archive.boxes import Box, crossed_chunks

# A part of the output, and the stored values for it. They are one array if read in place.
Pieces = Iterator[tuple[np.ndarray, np.ndarray]]

HDF5_SIGNATURE = b"\x89HDF"
CLASSIC_SIGNATURES = (b"CDF\x01", b"CDF\x02")  # the ones SciPy reads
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
        for position, in_chunk, in_box in crossed_chunks(box, self.chunk):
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


def locate(path: str, name: str, shape: tuple[int, ...]) -> Strided | Chunked | None:
    """Find a variable's bytes, or return None if it is one for the netCDF library."""
    with Path(path).open("rb") as file:
        signature = file.read(4)
    try:
        if signature == HDF5_SIGNATURE:
            return _locate_in_hdf5(path, name, shape)
        if signature in CLASSIC_SIGNATURES:
            return _locate_in_classic(path, name)
    except Exception:  # both readers refuse features they lack with errors of any type
        return None
    return None


def _locate_in_hdf5(path: str, name: str, shape: tuple[int, ...]) -> Strided | Chunked | None:
    import pyfive

    with pyfive.File(path) as file:
        dataset = file[name]
    storage = dataset.id
    if dataset.shape != shape:  # written only part of the way along an unlimited dim
        return None
    if dataset.chunks is None:
        first = storage.data_offset
        is_written = first + math.prod(shape) * dataset.dtype.itemsize <= Path(path).stat().st_size
        return Strided.contiguous(shape, dataset.dtype, first) if is_written else None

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


def _locate_in_classic(path: str, name: str) -> Strided:
    from scipy.io import netcdf_file

    with netcdf_file(path, mmap=True) as file:
        # No view may outlive this line, or SciPy cannot close its map.
        return _place_in_map(file.variables[name].data)


def _place_in_map(view: np.ndarray) -> Strided:
    whole = view
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    return Strided(view.dtype, view.ctypes.data - whole.ctypes.data, view.strides)


def _read_into(buffer: np.ndarray, file: BufferedReader, offset: int) -> None:
    file.seek(offset)
    if file.readinto(buffer.data) < buffer.nbytes:
        raise OSError("it is cut short")
