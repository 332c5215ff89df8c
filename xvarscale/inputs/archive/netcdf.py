"""A netCDF file whose numeric variables are read by the quickest route, with no handle kept."""

from __future__ import annotations

import math
import mmap
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from isal.igzip_lib import IsalError
from xarray.backends import NetCDF4DataStore, StoreBackendEntrypoint
from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK

from xvarscale.inputs.archive.boxes import Box
from xvarscale.inputs.archive.direct import HDF5_SIGNATURE, Chunked, Strided, locate
from xvarscale.inputs.archive.parts import field_names
from xvarscale.inputs.archive.stored import Packing, StoredArray

# A smaller variable is read by the netCDF library in less time than it takes to locate it.
SMALLEST_DIRECT_BYTES = 2**20

Stamp = tuple[int, int]  # a file's size and modification time


def open_netcdf(path: Path, decode_times: bool) -> xr.Dataset:
    """Open a file as xarray does, then take over the reading of its plain and packed numbers.

    No indexes are built, which would take longer than all the rest.
    """
    stamp, unusual = _stamp(path), []
    with _opened(path) as file:
        _refuse_truncated(file, size=stamp[0])
        store = NetCDF4DataStore(file, lock=False)
        dataset = StoreBackendEntrypoint().open_dataset(store, decode_times=decode_times)
        dataset.set_close(None)
        fields = field_names(dataset)
        for name, variable in dataset.variables.items():
            if name in fields and (packing := Packing.of(variable)):
                array = NetcdfArray(str(path), stamp, str(name), variable.shape, packing)
                variable.data = array.lazy()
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
        if mapped and file.read(4) == HDF5_SIGNATURE:
            # Given a name, the library reads 4 MB to guess the format: most of its time to open.
            memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        stack.enter_context(NETCDF4_PYTHON_LOCK)
        yield stack.enter_context(netCDF4.Dataset(path, memory=memory))


class NetcdfArray(StoredArray):
    """One variable of one file. It pickles as its address, and opens the file for each read."""

    def __init__(
        self, path: str, stamp: Stamp, name: str, shape: tuple[int, ...], packing: Packing
    ) -> None:
        super().__init__(shape, packing)
        self.path, self.stamp, self.name = path, stamp, name

    def read(self, box: Box, out: np.ndarray) -> None:
        path = Path(self.path)
        if _stamp(path) != self.stamp:
            raise ValueError(f"{path} has changed since it was opened; open it again")
        is_large = math.prod(self.shape) * self.dtype.itemsize >= SMALLEST_DIRECT_BYTES
        try:
            if is_large and (layout := _layout(self.path, self.stamp, self.name, self.shape)):
                with path.open("rb") as file:
                    for target, stored in layout.pieces(file, box, out):
                        self.packing.unpack(stored, target)
            else:
                with _opened(path, mapped=not is_large) as file:
                    file.set_auto_maskandscale(False)
                    stored = np.asarray(file[self.name][box or ...])
                self.packing.unpack(stored, out)
        except (OSError, RuntimeError, IsalError) as error:  # type: ignore[misc]  # isal's stub errs
            raise ValueError(f"cannot read {self.name!r} from {path}: {error}") from error


@lru_cache(maxsize=2048)
def _layout(path: str, stamp: Stamp, name: str, shape: tuple[int, ...]) -> Strided | Chunked | None:
    """Locate a variable once per process and version of the file."""
    return locate(path, name, shape)


def _stamp(path: Path) -> Stamp:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def _refuse_truncated(file: Any, size: int) -> None:
    """The netCDF library reads the missing end of a classic file as zeros. HDF5 checks itself."""
    if not file.variables:
        raise ValueError("it holds no variables, or only within groups")
    if file.disk_format != "NETCDF3":
        return
    per_variable = 28 if file.data_model == "NETCDF3_CLASSIC" else 32
    needed = 32 + sum(8 + _padded(name) for name in file.dimensions) + _attribute_bytes(file)
    for name, variable in file.variables.items():
        needed += per_variable + _padded(name) + 4 * variable.ndim + _attribute_bytes(variable)
        needed += math.prod(variable.shape) * variable.dtype.itemsize
    if size < needed:
        raise ValueError(f"it has {size} bytes but needs at least {needed}, so it is cut short")


def _attribute_bytes(owner: Any) -> int:
    return sum(12 + _padded(key) + _padded(owner.getncattr(key)) for key in owner.ncattrs())


def _padded(value: Any) -> int:
    size = len(value) if isinstance(value, str | bytes) else np.asarray(value).nbytes
    return size + -size % 4
