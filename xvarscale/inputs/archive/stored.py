"""A variable that we read from its file ourselves, and how its stored numbers become values."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from xvarscale.inputs.archive.boxes import Box, surrounding_box
from xvarscale.inputs.decoding import default_fill, has_integer_gaps


class StoredArray(BackendArray):
    """An unread variable, whose values can be read straight into a part of a block."""

    def __init__(self, shape: tuple[int, ...], packing: Packing) -> None:
        self.shape, self.dtype, self.packing = shape, packing.dtype, packing

    def lazy(self) -> Any:
        """Data for a Variable. Assigning to it changes a copy, as with xarray's own files."""
        indexable: Any = indexing.LazilyIndexedArray(self)
        return indexing.CopyOnWriteArray(indexable)

    def read(self, box: Box, out: np.ndarray) -> None:
        """Write the values in ``box`` to ``out``."""
        raise NotImplementedError

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        support = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._select)

    def _select(self, key: tuple[int | slice, ...]) -> np.ndarray:
        box, within = surrounding_box(key, self.shape)
        out = np.empty([span.stop - span.start for span in box], self.dtype)
        if out.size:
            self.read(box, out)
        return out[within]


def unread(variable: xr.Variable) -> StoredArray | None:
    """What a variable reads from, if it is all of one of these and nothing was done to it."""
    data = variable._data
    data = data.array if isinstance(data, indexing.CopyOnWriteArray) else data
    if isinstance(data, indexing.LazilyIndexedArray) and isinstance(data.array, StoredArray):
        is_whole = all(isinstance(at, slice) and at.step in (None, 1) for at in data.key.tuple)
        return data.array if is_whole and data.shape == data.array.shape else None
    return None


@dataclass(frozen=True)
class Packing:
    """How stored numbers become values: xarray's arithmetic, with NaN for every kind of gap."""

    dtype: np.dtype
    scale: Any
    offset: Any
    missing: tuple[np.generic, ...]

    @classmethod
    def of(cls, variable: xr.Variable) -> Packing | None:
        """Read it off a variable that xarray opened; None if there is more to its decoding."""
        encoding, dtype = variable.encoding, variable.dtype
        stored = np.dtype(encoding["dtype"])
        if stored.kind not in "fiu" or dtype.kind not in "fiu" or "_Unsigned" in encoding:
            return None
        scale, offset = encoding.get("scale_factor"), encoding.get("add_offset")
        is_packed = scale is not None or offset is not None
        if is_packed and (dtype.kind != "f" or stored.char == "e"):  # numba has no float16
            return None
        if has_integer_gaps(variable):
            dtype = np.dtype(np.float64)
        if dtype.kind != "f":
            return cls(dtype, None, None, ())
        markers = [
            encoding.get("_FillValue", default_fill(encoding)),
            *pd.to_numeric(np.ravel(encoding.get("missing_value", [])), errors="coerce"),
        ]
        missing = {stored.type(marker) for marker in markers if _can_hold(stored, marker)}
        return cls(dtype, scale, offset, tuple(missing))

    def unpack(self, stored: np.ndarray, out: np.ndarray) -> None:
        """Write the values of ``stored`` to ``out``, which may be the same array."""
        is_packed = self.scale is not None or self.offset is not None
        markers = self.missing[1:] if is_packed else self.missing  # scaling sees to the first
        masks = [mask for marker in markers if (mask := stored == marker).any()]
        if is_packed:
            self._scale(stored, out)
        elif stored is not out:
            np.copyto(out, stored, casting="same_kind")
        for mask in masks:
            np.copyto(out, np.nan, where=mask)

    def _scale(self, stored: np.ndarray, out: np.ndarray) -> None:
        from xvarscale.kernels.packing import scale_and_shift  # other files need no numba to read

        scale, offset = self._typed(self.scale, 1), self._typed(self.offset, 0)
        native = np.require(stored, stored.dtype.newbyteorder("="), ["C", "A", "W"])
        values = out if out.flags.c_contiguous else np.empty(out.shape, out.dtype)
        missing = self.missing[0] if self.missing else np.nan
        scale_and_shift(native.reshape(-1), scale, offset, missing, values.reshape(-1))
        if values is not out:
            out[...] = values

    def _typed(self, number: Any, default: int) -> np.generic:
        """A scale or offset in the precision that NumPy would work in: zarr's have no dtype."""
        number = default if number is None else number
        number = np.asarray(number).item() if np.ndim(number) else number
        return np.result_type(self.dtype, number).type(number)


def _can_hold(dtype: np.dtype, marker: Any) -> bool:
    if not isinstance(marker, int | float | np.number) or np.isnan(marker):
        return False
    if dtype.kind == "f":
        return bool(np.isinf(marker)) or abs(float(marker)) <= float(np.finfo(dtype).max)
    return bool(np.iinfo(dtype).min <= marker <= np.iinfo(dtype).max and marker == int(marker))
