"""Chunks that wait on disk, for work that visits each case twice but reads the ensemble once."""

from __future__ import annotations

import math
import mmap
import os
import tempfile
import threading
import weakref
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from xvarscale.cases import Cases
from xvarscale.engine.deferred import is_lazy, signal

SPILL_ABOVE = 2**26  # bytes in all
FILE_BYTES = 2**30  # arrays share files, because a process may keep only so many open


def is_worth_spilling(arrays: Iterable[Any]) -> bool:
    """Whether these are too large to wait in memory."""
    return bool(sum(array.nbytes for array in arrays) > SPILL_ABOVE)


class _Scratch:
    """A file without a name, which the system frees however the process ends."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.file = tempfile.TemporaryFile(prefix="xvarscale-", dir=folder)  # noqa: SIM115
        weakref.finalize(self, self.file.close)

    def append(self, values: np.ndarray) -> int:
        start = self.file.tell()
        self.file.write(np.ascontiguousarray(values).data)
        self.file.flush()
        return start

    def read(self, start: int, size: int) -> bytearray:
        """By a map, because threads and forked processes share a file's position."""
        if not size:
            return bytearray()
        skip = start % mmap.ALLOCATIONGRANULARITY
        region = {"length": skip + size, "offset": start - skip}
        with mmap.mmap(self.file.fileno(), access=mmap.ACCESS_READ, **region) as mapped:
            return bytearray(memoryview(mapped)[skip:])


_OPEN: weakref.WeakValueDictionary[Any, _Scratch] = weakref.WeakValueDictionary()


def _scratch() -> _Scratch:
    """The file that this thread, and no other, appends to."""
    import dask

    folder = Path(dask.config.get("temporary-directory", None) or tempfile.gettempdir())
    writer = os.getpid(), threading.get_ident(), folder
    scratch = _OPEN.get(writer)
    if scratch is None or scratch.file.tell() >= FILE_BYTES:
        scratch = _OPEN[writer] = _Scratch(folder)
    return scratch


class Spilled:
    """An array on disk, which pickles as its values. A file lasts as long as its arrays."""

    def __init__(self, values: np.ndarray) -> None:
        self.shape, self.dtype, self._scratch = values.shape, values.dtype, _scratch()
        self._start = self._scratch.append(values)

    def __getitem__(self, rows: slice) -> np.ndarray:
        first, stop, _ = rows.indices(self.shape[0])
        row = math.prod(self.shape[1:]) * self.dtype.itemsize
        stored = self._scratch.read(self._start + first * row, (stop - first) * row)
        return np.frombuffer(stored, self.dtype).reshape(stop - first, *self.shape[1:])

    def __reduce__(self) -> tuple[type, tuple[np.ndarray]]:
        return Spilled, (self[:],)


def set_aside(cases: Cases, until: Any) -> Cases:
    """Cases as moments, which wait in files, if they are many, until a deferred value is known."""
    moments: Any = cases.forecast
    fields = [moments.values.variable, moments.spread.variable, moments.size, cases.observed]
    if not is_worth_spilling([*fields, *cases.predictors.values()]):
        return cases
    mean, variance, size, observed = (_set_aside(field, until) for field in fields)
    moments = replace(moments, values=xr.DataArray(mean), spread=xr.DataArray(variance), size=size)
    predictors = {name: _set_aside(field, until) for name, field in cases.predictors.items()}
    return replace(cases, forecast=moments, observed=observed, predictors=predictors)


def _set_aside(variable: xr.Variable, until: Any) -> xr.Variable:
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
    restored = da.blockwise(_restore, axes, spilled, axes, signal(until), (), meta=data)
    return xr.Variable(variable.dims, restored)


def _restore(spilled: Spilled, _signal: object) -> np.ndarray:
    return spilled[:]
