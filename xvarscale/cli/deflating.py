"""Compressing a netCDF file's chunks in Dask's tasks. HDF5 would do it slowly, on one core."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from isal import isal_zlib

from xvarscale._compat import NETCDF_LOCK, ArrayWriter

Deflated = list[tuple[tuple[int, ...], bytes]]  # each chunk's place in its block, and its bytes


@contextmanager
def reopened(path: Path, unwritten: ArrayWriter, pending: ArrayWriter) -> Iterator[None]:
    """Hand on what a closed netCDF file still lacks, to be written as finished chunks."""
    file = h5py.File(path, "r+")
    try:
        for source, target in zip(unwritten.sources, unwritten.targets, strict=True):
            # netCDF renames a variable that has the name of a dim without being its coordinate.
            stored = file.get(f"_nc4_non_coord_{target.variable_name}", file[target.variable_name])
            if stored.shape != source.shape:  # along an unlimited dim
                stored.resize(source.shape)
            if (
                stored.compression == "gzip"
                and source.dtype.kind in "iuf"
                and not stored.fletcher32
            ):
                deflate = partial(_deflated, stored.chunks, stored.dtype, stored.shuffle)
                source = source.map_blocks(deflate, meta=source)
            pending.add(source, _Target(stored))
        yield
    except BaseException:
        with suppress(RuntimeError, OSError):
            file.close()
        raise
    file.close()


class _Target:
    def __init__(self, stored: h5py.Dataset):
        self.stored = stored

    def __setitem__(self, region: Any, values: np.ndarray | Deflated) -> None:
        with NETCDF_LOCK:  # the two may share one HDF5 library
            if not isinstance(values, list):
                self.stored[region] = values
                return
            for corner, data in values:
                place = [span.start + first for span, first in zip(region, corner, strict=True)]
                self.stored.id.write_direct_chunk(place, data)


def _deflated(shape: tuple[int, ...], dtype: np.dtype, shuffle: bool, block: Any) -> Deflated:
    """A block starts where a chunk does. HDF5 stores whole chunks, also at the edge."""
    chunks = []
    for corner in product(*map(partial(range, 0), block.shape, shape)):
        part = block[tuple(slice(first, first + n) for first, n in zip(corner, shape, strict=True))]
        chunk = np.zeros(shape, dtype)
        chunk[tuple(map(slice, part.shape))] = part
        by_value = chunk.reshape(-1, 1).view(np.uint8)
        data = np.stack(list(by_value.T)) if shuffle else by_value
        chunks.append((corner, isal_zlib.compress(data, 1)))
    return chunks
