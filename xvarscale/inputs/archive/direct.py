"""Stored values of a netCDF variable, read without the process-wide HDF5 lock.

pyfive (netCDF-4) and SciPy (classic) say where a variable's bytes lie. Mapping and inflating them
releases the GIL, so threads read in parallel.
"""

from __future__ import annotations

import itertools
import math
import mmap
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from xvarscale.inputs.archive.boxes import Box

Pieces = Iterator[tuple[Box, np.ndarray]]  # where in the box, and the stored values there

HDF5_SIGNATURE = b"\x89HDF"
CLASSIC_SIGNATURES = (b"CDF\x01", b"CDF\x02")  # the ones SciPy reads
DEFLATE, SHUFFLE = 1, 2  # HDF5's filter numbers
KNOWN_PIPELINES = ((), (SHUFFLE,), (DEFLATE,), (SHUFFLE, DEFLATE))
# Below this, a Python loop over stored chunks costs more than the lock does.
SMALLEST_CHUNK_BYTES = 16 * 2**10


@dataclass(frozen=True)
class Strided:
    """An uncompressed variable whose values lie at regular steps in the file."""

    shape: tuple[int, ...]
    dtype: np.dtype
    offset: int
    strides: tuple[int, ...] | None = None

    def pieces(self, path: str, box: Box) -> Pieces:
        stored = np.ndarray(self.shape, self.dtype, _mapped(path), self.offset, self.strides)
        yield (slice(None),) * len(box), stored[box]


@dataclass(frozen=True)
class Chunked:
    """A variable stored in HDF5 chunks."""

    chunk: tuple[int, ...]
    dtype: np.dtype
    filters: tuple[int, ...]
    extents: np.ndarray  # over the grid of chunks: the first byte of each, and the one past it

    def pieces(self, path: str, box: Box) -> Pieces:
        content = memoryview(_mapped(path))
        for crossing in itertools.product(*map(_crossed_chunks, box, self.chunk)):
            position, in_chunk, in_box = zip(*crossing, strict=True)
            first, stop = self.extents[position]
            yield in_box, self._unfiltered(content[first:stop])[in_chunk]

    def _unfiltered(self, stored: bytes | memoryview) -> np.ndarray:
        count, width = math.prod(self.chunk), self.dtype.itemsize
        if DEFLATE in self.filters:
            stored = zlib.decompress(stored, bufsize=count * width)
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
        return Strided(shape, dataset.dtype, first) if is_written else None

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
            extents[position] = entry.byte_offset, entry.byte_offset + entry.size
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
    return Strided(view.shape, view.dtype, view.ctypes.data - whole.ctypes.data, view.strides)


def _mapped(path: str) -> mmap.mmap:
    """The file's bytes, mapped until the last view of them is dropped."""
    with Path(path).open("rb", buffering=0) as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _crossed_chunks(span: slice, length: int) -> list[tuple[int, slice, slice]]:
    """Along one axis: each chunk that ``span`` meets, and their overlap as seen from both."""
    crossed = []
    for corner in range(span.start - span.start % length, span.stop, length):
        first, stop = max(span.start, corner), min(span.stop, corner + length)
        in_chunk = slice(first - corner, stop - corner)
        crossed.append((corner // length, in_chunk, slice(first - span.start, stop - span.start)))
    return crossed
