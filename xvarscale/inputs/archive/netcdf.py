"""A netCDF file whose numeric variables are read by the quickest route, with no handle kept."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK
from xarray.core import indexing

from xvarscale.inputs.archive.boxes import Box, surrounding_box
from xvarscale.inputs.archive.direct import Chunked, Pieces, Strided, locate
from xvarscale.inputs.archive.parts import field_names

# A smaller variable is read by the netCDF library in less time than it takes to locate it.
SMALLEST_DIRECT_BYTES = 2**20

Stamp = tuple[int, int]  # a file's size and modification time


def open_netcdf(path: Path) -> xr.Dataset:
    """Open a file as xarray does, then take over the reading of its plain and packed numbers."""
    stamp = _stamp(path)
    with xr.open_dataset(path, engine="netcdf4", cache=False) as dataset:
        _refuse_truncated(dataset, path)
        fields = field_names(dataset)
        for name, variable in dataset.variables.items():
            if name in fields and (packing := Packing.of(variable)):
                array = NetcdfArray(str(path), stamp, str(name), variable.shape, packing)
                variable.data = indexing.LazilyIndexedArray(array)
            elif name not in fields or variable.nbytes < SMALLEST_DIRECT_BYTES:
                variable.load()  # now, rather than reopen the file for it and leave it open
    return dataset


@dataclass(frozen=True)
class Packing:
    """How stored numbers become values: xarray's arithmetic, without its copies."""

    dtype: np.dtype
    scale: Any
    offset: Any
    missing: tuple[np.generic, ...]

    @classmethod
    def of(cls, variable: xr.Variable) -> Packing | None:
        """Read it off a variable that xarray opened; None if there is more to its decoding."""
        from netCDF4 import default_fillvals

        encoding = variable.encoding
        stored = np.dtype(encoding["dtype"])
        scale, offset = encoding.get("scale_factor"), encoding.get("add_offset")
        if stored.kind not in "fiu" or variable.dtype.kind not in "fiu" or "_Unsigned" in encoding:
            return None
        if variable.dtype.kind != "f":
            is_packed = scale is not None or offset is not None
            return None if is_packed else cls(variable.dtype, None, None, ())

        # netCDF fills what was never written with a default, which for bytes is not reserved.
        default = default_fillvals[stored.str[1:]] if stored.itemsize > 1 else np.nan
        markers = [
            encoding.get("_FillValue", default),
            *np.ravel(encoding.get("missing_value", [])),
        ]
        missing = {stored.type(marker) for marker in markers if _can_hold(stored, marker)}
        return cls(variable.dtype, scale, offset, tuple(missing))

    def unpack(self, stored: np.ndarray, out: np.ndarray) -> None:
        """Write the values of ``stored`` to ``out``."""
        np.copyto(out, stored, casting="same_kind")
        if self.scale is not None:
            out *= self.scale
        if self.offset is not None:
            out += self.offset
        for marker in self.missing:
            if (is_missing := stored == marker).any():
                np.copyto(out, np.nan, where=is_missing)


class NetcdfArray(BackendArray):
    """One variable of one file. It pickles as its address, and opens the file for each read."""

    def __init__(
        self, path: str, stamp: Stamp, name: str, shape: tuple[int, ...], packing: Packing
    ) -> None:
        self.path, self.stamp, self.name, self.packing = path, stamp, name, packing
        self.shape, self.dtype = shape, packing.dtype

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        support = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._select)

    def _select(self, key: tuple[int | slice, ...]) -> np.ndarray:
        box, within = surrounding_box(key, self.shape)
        out = np.empty([span.stop - span.start for span in box], self.dtype)
        if out.size:
            for place, stored in self._pieces(box):
                self.packing.unpack(stored, out[(*place, ...)])
        return out[within]

    def _pieces(self, box: Box) -> Pieces:
        if _stamp(Path(self.path)) != self.stamp:
            raise ValueError(f"{self.path} has changed since it was opened; open it again")
        is_large = math.prod(self.shape) * self.dtype.itemsize >= SMALLEST_DIRECT_BYTES
        if is_large and (layout := _layout(self.path, self.stamp, self.name, self.shape)):
            yield from layout.pieces(self.path, box)
        else:
            yield (), self._read_with_library(box)

    def _read_with_library(self, box: Box) -> np.ndarray:
        import netCDF4

        with NETCDF4_PYTHON_LOCK, netCDF4.Dataset(self.path) as file:
            file.set_auto_maskandscale(False)
            return np.asarray(file[self.name][(*box, ...)])


@lru_cache(maxsize=2048)
def _layout(path: str, stamp: Stamp, name: str, shape: tuple[int, ...]) -> Strided | Chunked | None:
    """Locate a variable once per process and version of the file."""
    return locate(path, name, shape)


def _stamp(path: Path) -> Stamp:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def _can_hold(dtype: np.dtype, marker: Any) -> bool:
    if not isinstance(marker, int | float | np.number) or np.isnan(marker):
        return False
    if dtype.kind == "f":
        return bool(np.isinf(marker)) or abs(float(marker)) <= float(np.finfo(dtype).max)
    return np.iinfo(dtype).min <= marker <= np.iinfo(dtype).max and marker == int(marker)


def _refuse_truncated(dataset: xr.Dataset, path: Path) -> None:
    """The netCDF library reads the missing end of a classic file as zeros."""
    encodings = [variable.encoding for variable in dataset.variables.values()]
    if any("contiguous" in encoding for encoding in encodings):
        return  # HDF5 checks this itself
    needed = sum(
        math.prod(encoding["original_shape"]) * np.dtype(encoding["dtype"]).itemsize
        for encoding in encodings
    )
    if (size := path.stat().st_size) < needed:
        raise ValueError(f"it has {size} bytes but its variables need {needed}, so it is cut short")
