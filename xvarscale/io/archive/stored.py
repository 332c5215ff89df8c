"""A variable that we read from its file ourselves, and how its stored numbers become values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from xvarscale.io.gaps import has_integer_gaps, stored_markers

Box = tuple[slice, ...]  # a start and a stop along every axis
Stamp = tuple[int, int]  # a file's size and modification time


class StoredArray:
    """An unread variable, whose values can be read straight into a part of a block.

    It pickles as its address, and opens its file for each read.
    """

    def __init__(self, path: Path, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.path, self.stamp, self.shape, self.dtype = path, stamp_of(path), shape, dtype

    def fill(self, box: Box, out: np.ndarray) -> None:
        """Write the values in ``box`` to ``out``."""
        raise NotImplementedError

    def read(self, box: Box, out: np.ndarray) -> None:
        """`fill`, from the file as it was when it was opened."""
        try:
            self.fill(box, out)
        finally:
            if stamp_of(self.path) != self.stamp:
                raise ValueError(f"{self.path} has changed since it was opened; open it again")

    def __getitem__(self, key: tuple[int | slice, ...]) -> np.ndarray:
        box, within = surrounding_box(key, self.shape)
        out = np.empty([span.stop - span.start for span in box], self.dtype)
        if out.size:
            self.read(box, out)
        return out[within]


def stamp_of(path: Path) -> Stamp:
    """What changes when a file is written to."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def surrounding_box(
    key: Sequence[int | slice], shape: Sequence[int]
) -> tuple[Box, tuple[Any, ...]]:
    """The smallest box around a selection, and the index that picks the selection from it."""
    box: list[slice] = []
    within: list[int | slice] = []
    for index, size in zip(key, shape, strict=True):
        if isinstance(index, slice):
            chosen = range(size)[index]
            first, last = sorted((chosen[0], chosen[-1])) if chosen else (0, -1)
            within.append(slice(None, None, chosen.step))
        else:
            first = last = range(size)[index]
            within.append(0)
        box.append(slice(first, last + 1))
    return tuple(box), (*within, ...)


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
        return cls(dtype, scale, offset, stored_markers(encoding))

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
        """A scale or offset in the precision that NumPy would work in."""
        number = default if number is None else number
        number = np.asarray(number).item() if np.ndim(number) else number
        return np.result_type(self.dtype, number).type(number)
