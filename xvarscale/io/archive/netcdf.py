"""A netCDF file whose numeric variables are read by the quickest route, with no handle kept."""

from __future__ import annotations

import math
import mmap
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from isal.igzip_lib import IsalError
from xarray.backends import NetCDF4DataStore, StoreBackendEntrypoint

from xvarscale._compat import NETCDF_LOCK, lazily_indexed
from xvarscale.io.archive.direct import classic_layouts, locate
from xvarscale.io.archive.mosaic import Box, StoredArray
from xvarscale.io.archive.parts import field_names
from xvarscale.io.decoding import FILL_KEYS, has_integer_gaps, stored_markers

HDF5_SIGNATURE = b"\x89HDF"
# A smaller variable is read by the netCDF library in less time than it takes to locate it.
SMALLEST_DIRECT_BYTES = 2**20


def open_netcdf(path: Path, decode_times: bool) -> xr.Dataset:
    """Open a file as xarray does, then take over the reading of its plain and packed numbers.

    No indexes are built, which would take longer than all the rest.
    """
    unusual = []
    with _opened(path) as file:
        _refuse_truncated(file, path)
        store = NetCDF4DataStore(file, lock=False)
        dataset = StoreBackendEntrypoint().open_dataset(store, decode_times=decode_times)
        dataset.set_close(None)
        fields = field_names(dataset)
        for name, variable in dataset.variables.items():
            if name in fields and (packing := Packing.of(variable)):
                array = NetcdfArray(path, str(name), variable.shape, packing)
                variable.data = lazily_indexed(array)
                if packing.missing and not variable.encoding.keys() & FILL_KEYS:
                    variable.encoding["_FillValue"] = packing.missing[0]  # to write gaps back
            elif name not in fields or variable.nbytes < SMALLEST_DIRECT_BYTES:
                variable.load()
            else:
                unusual.append(name)
    if unusual:  # left to xarray, which reopens the file to read them
        with xr.open_dataset(path, engine="netcdf4", decode_times=decode_times, cache=False) as own:
            dataset.update({name: own.variables[name] for name in unusual})
    return dataset


@contextmanager
def _opened(path: Path, mapped: bool = True) -> Iterator[Any]:
    """The file in the netCDF library, which only one thread may use at a time."""
    import netCDF4

    with ExitStack() as stack:
        file, memory = stack.enter_context(path.open("rb")), None
        if mapped and os.name == "posix" and file.read(4) == HDF5_SIGNATURE:
            _lock_as_hdf5_does(file)
            # Given a name, the library reads 4 MB to guess the format: most of its time to open.
            memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        stack.enter_context(NETCDF_LOCK)
        yield stack.enter_context(netCDF4.Dataset(path, memory=memory))


def _lock_as_hdf5_does(file: Any) -> None:
    """HDF5 takes no lock on a file in memory, and would read one that is half written."""
    import fcntl

    try:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        raise OSError("it is open for writing; wait until its writer has closed it") from None
    except OSError:  # a file system without locks
        pass


class NetcdfArray(StoredArray):
    """One variable of one file."""

    def __init__(self, path: Path, name: str, shape: tuple[int, ...], packing: Packing) -> None:
        super().__init__(path, shape, packing.dtype)
        self.name, self.packing = name, packing

    def fill(self, box: Box, out: np.ndarray) -> None:
        is_large = math.prod(self.shape) * self.dtype.itemsize >= SMALLEST_DIRECT_BYTES
        try:
            if is_large and (layout := locate(self.path, self.stamp, self.name, self.shape)):
                with self.path.open("rb") as file:
                    for target, stored in layout.pieces(file, box, out):
                        self.packing.unpack(stored, target)
            else:
                with _opened(self.path, mapped=not is_large) as file:
                    file.set_auto_maskandscale(False)
                    stored = np.asarray(file[self.name][box or ...])
                self.packing.unpack(stored, out)
        except (RuntimeError, IsalError) as error:  # type: ignore[misc]  # isal's stub errs
            raise OSError(f"{self.name!r} is damaged ({error})") from error


def _refuse_truncated(file: Any, path: Path) -> None:
    """The netCDF library reads the missing end of a classic file as zeros. HDF5 checks itself."""
    if not file.variables:
        raise ValueError("it holds no variables, or only within groups")
    if file.disk_format != "NETCDF3":
        return
    with path.open("rb") as raw:
        layouts = zip(classic_layouts(raw).values(), file.variables.values(), strict=True)
    needed = max(layout.end(variable.shape) for layout, variable in layouts)
    if (size := path.stat().st_size) < needed:
        raise ValueError(f"it has {size} bytes but needs {needed}, so it is cut short")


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
