"""Chunks that wait on disk, for work that visits each case twice but reads the ensemble once."""

from __future__ import annotations

import math
import os
import tempfile
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from xvarscale.reduce.deferred import is_lazy, signal

SPILL_ABOVE = 2**26  # bytes in all


def is_worth_spilling(arrays: Iterable[Any]) -> bool:
    """Whether these are too large to wait in memory."""
    return bool(sum(array.nbytes for array in arrays) > SPILL_ABOVE)


class Spilled:
    """An array in a file that lasts as long as this object, and pickles as its values."""

    def __init__(self, values: np.ndarray) -> None:
        import dask

        folder = Path(dask.config.get("temporary-directory", None) or tempfile.gettempdir())
        folder.mkdir(parents=True, exist_ok=True)
        handle, name = tempfile.mkstemp(prefix="xvarscale-", dir=folder)
        self.path, self.shape, self.dtype = Path(name), values.shape, values.dtype
        weakref.finalize(self, self.path.unlink, missing_ok=True)
        with os.fdopen(handle, "wb") as file:
            file.write(np.ascontiguousarray(values).data)

    def __getitem__(self, rows: slice) -> np.ndarray:
        first, stop, _ = rows.indices(self.shape[0])
        row = math.prod(self.shape[1:])
        offset = first * row * self.dtype.itemsize
        values = np.fromfile(self.path, self.dtype, (stop - first) * row, offset=offset)
        return values.reshape(stop - first, *self.shape[1:])

    def __reduce__(self) -> tuple[type, tuple[np.ndarray]]:
        return Spilled, (self[:],)


def set_aside(variable: xr.Variable, until: Any) -> xr.Variable:
    """A Dask variable whose chunks wait in files until a deferred value is known."""
    if not (is_lazy(variable.data) and is_lazy(until)):
        return variable
    import dask.array as da
    from dask.highlevelgraph import HighLevelGraph

    data, axes = variable.data, tuple(range(variable.ndim))
    # Not blockwise, or Dask would fuse the writing into the task that waits.
    name = f"spill-{data.name}"
    places = np.ndindex(data.numblocks)
    tasks: dict[Any, Any] = {(name, *at): (Spilled, (data.name, *at)) for at in places}
    graph = HighLevelGraph.from_collections(name, tasks, dependencies=[data])
    spilled = da.Array(graph, name, data.chunks, meta=np.empty((0,) * data.ndim, object))
    restored = da.blockwise(_restore, axes, spilled, axes, signal(until), (), meta=data._meta)
    return xr.Variable(variable.dims, restored)


def _restore(spilled: Spilled, _signal: object) -> np.ndarray:
    return spilled[:]
