"""Every use of another library's private API. `tests/test_compat.py` tries each."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any

import xarray as xr
from xarray.backends.common import ArrayWriter as ArrayWriter
from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK
from xarray.core import indexing

# The netCDF library is not thread-safe, so whoever calls it must share xarray's lock.
NETCDF_LOCK = NETCDF4_PYTHON_LOCK


if TYPE_CHECKING or sys.version_info >= (3, 12):
    from functools import cached_property as cached_property
else:

    class cached_property:
        """Python 3.11's own holds one lock for all instances, so threads would take turns."""

        def __init__(self, function: Callable[[Any], Any]):
            self.func, self.__doc__ = function, function.__doc__

        def __get__(self, instance: Any, owner: type | None = None) -> Any:
            if instance is None:
                return self
            return vars(instance).setdefault(self.func.__name__, self.func(instance))


def is_in_memory(variable: xr.Variable) -> bool:
    """Whether a variable is backed by neither Dask nor a file that is still unread."""
    return variable._in_memory


def backing(variable: xr.Variable) -> Any:
    """What holds a variable's values, without reading or converting them."""
    return variable._data


class _BackendArray(xr.backends.BackendArray):
    def __init__(self, source: Any) -> None:
        self.source, self.shape, self.dtype = source, source.shape, source.dtype

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        support = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, support, self.source.__getitem__)


def lazily_indexed(source: Any) -> Any:
    """Data for a Variable, read on demand from a ``source`` that takes integers and slices.

    Assigning to it changes a copy, as with xarray's own files.
    """
    indexable: Any = indexing.LazilyIndexedArray(_BackendArray(source))
    return indexing.CopyOnWriteArray(indexable)


def untouched_source(variable: xr.Variable) -> Any:
    """What `lazily_indexed` was given, if the variable is still all of it, unread; or None."""
    data = backing(variable)
    data = data.array if isinstance(data, indexing.CopyOnWriteArray) else data
    if isinstance(data, indexing.LazilyIndexedArray) and isinstance(data.array, _BackendArray):
        is_whole = all(isinstance(at, slice) and at.step in (None, 1) for at in data.key.tuple)
        return data.array.source if is_whole and data.shape == data.array.shape else None
    return None


def dask_source(array: Any) -> Any:
    """What `dask.array.from_array` was given, if nothing was done to its result; or None."""
    key = f"original-{array.name}"
    return array.dask.layers.get(key, {}).get(key)


def dask_task_spec() -> Any:
    """Dask's tasks, which can be renamed and rewired. Its public `bind` fails after a slice."""
    from dask import _task_spec

    return _task_spec


def grib_messages(array: Any) -> tuple[int, dict[tuple[int, ...], Any]]:
    """Of cfgrib's unread array: how many dims tell messages apart, and where each message lies."""
    offsets = {place: found[0] for place, found in array.field_id_index.items()}
    return len(array.shape) - array.geo_ndim, offsets


def cftime_type(calendar: str) -> type:
    """The subclass of `cftime.datetime` for a calendar, which is how xarray tells them apart."""
    from cftime._cftime import DATE_TYPES

    return DATE_TYPES[calendar]


def follow_progress(client: Any, futures: Any, report: Callable[[float, float], None]) -> None:
    """Report a cluster's finished tasks and all its tasks, until the ``futures`` are done."""
    from distributed.diagnostics.progressbar import ProgressBar

    class Relay(ProgressBar):
        def _draw_bar(self, remaining: int, all: int, **status: Any) -> None:
            report(all - remaining, all)

    client.sync(Relay(futures, client.scheduler.address).listen)


def _forget_dask_threads() -> None:
    """A forked child has none of its parent's threads, and Dask would wait for them for ever."""
    if threaded := sys.modules.get("dask.threaded"):
        threaded.pools.clear()
        vars(threaded).update(default_pool=None, pools_lock=threading.Lock())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_dask_threads)


def cache_on_disk(dispatcher: Any) -> None:
    """Cache a numba function that allocates nothing. A full or damaged cache costs only time."""
    dispatcher._cache = _optional_cache()(dispatcher.py_func)


@cache
def _optional_cache() -> type:
    from numba.core.caching import FunctionCache

    class OptionalCache(FunctionCache):
        def load_overload(self, sig: Any, target_context: Any) -> Any:
            # numba would first import its whole compiler, which takes a third of a second. Only
            # code that allocates needs any of that.
            with suppress(Exception):
                return self._load_overload(sig, target_context)
            return None

        def save_overload(self, sig: Any, data: Any) -> None:
            try:
                super().save_overload(sig, data)
            except Exception:
                with suppress(OSError):
                    self.flush()  # the index may be damaged, or name code that was never written

    return OptionalCache
