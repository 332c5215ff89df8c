"""Lining up a forecast with other labelled arrays, block by block, as plain arrays."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from xvarscale.forecast import EnsembleMoments, Forecast
from xvarscale.kernels.source import VALUES_PER_PIECE, Source
from xvarscale.kernels.threads import Item, Result, cores, run_in_threads
from xvarscale.reduce.deferred import is_lazy

Operands = Mapping[str, xr.Variable | None]

JOINED_CHUNK_BYTES = 64 * 2**20  # chunks are cut to this size when their members are joined


@dataclass(frozen=True)
class BlockCall:
    """Calls ``function(source, **operands)`` on one block of each array.

    Operands arrive with their own dims first, then an axis per case dim, which may broadcast.
    """

    function: Callable[..., Any]
    dims: dict[str, tuple[Any, ...]]  # of each array, in the order in which they are passed
    case_dims: tuple[str, ...]
    realization: str | None
    description: dict[str, Any]  # the rest of the Source

    def __call__(self, *blocks: np.ndarray, threads: int = 1) -> Any:
        arrays = {
            name: self._arrange(np.asarray(block), dims)
            for (name, dims), block in zip(self.dims.items(), blocks, strict=True)
        }
        own: dict[str, Any] = {
            name: arrays.pop(name, None) for name in ("values", "spread", "size")
        }
        return self.function(Source(**own, **self.description, threads=threads), **arrays)

    def _arrange(self, block: np.ndarray, dims: tuple[Any, ...]) -> np.ndarray:
        member = [dim for dim in dims if dim == self.realization]
        extra = [dim for dim in dims if dim not in self.case_dims and dim not in member]
        order = [*extra, *(self.case_dims or [None]), *member]  # kernels need one case axis
        block = block.transpose([dims.index(dim) for dim in order if dim in dims])
        return block[tuple(slice(None) if dim in dims else None for dim in order)]


class Blocks:
    """A forecast and operands that match it by position. ``None`` operands are left out."""

    def __init__(self, forecast: Forecast, operands: Operands):
        spread, size = forecast.spread, None
        if isinstance(forecast, EnsembleMoments):
            size = forecast.size
        variables = {
            "values": forecast.values.variable,
            "spread": None if spread is None else spread.variable,
            "size": size,
            **operands,
        }
        self.forecast = forecast
        self.variables = {name: item for name, item in variables.items() if item is not None}
        self.is_lazy = any(is_lazy(variable.data) for variable in self.variables.values())

    def run_now(self, function: Callable[..., Any]) -> Any:
        """``function`` on everything at once, with all cores."""
        arrays = (variable.data for variable in self.variables.values())
        return self._call(function)(*arrays, threads=cores())

    def run_lazily(self, function: Callable[..., Any], name: str) -> tuple[Any, tuple[Any, ...]]:
        """A Dask array whose blocks are whatever ``function`` returns, and that array's dims.

        The member dim stays among them, as one chunk: Dask then fuses the read of each chunk
        with its task, so that members never travel between workers.
        """
        import dask.array as da

        chunks = self._chunks()
        dims = tuple(chunks)
        meta = np.empty((0,) * len(dims), object)
        arguments = self._chunked(chunks)
        call = self._call(function)
        return da.blockwise(call, dims, *arguments, align_arrays=False, meta=meta, token=name), dims

    def _call(self, function: Callable[..., Any]) -> BlockCall:
        forecast = self.forecast
        description = {
            "name": forecast.name,
            "spread_is_variance": forecast.spread_is_variance,
            "ensemble_size": forecast.ensemble_size or 0,
        }
        dims = {name: variable.dims for name, variable in self.variables.items()}
        return BlockCall(function, dims, forecast.case_dims, forecast.realization, description)

    def _chunks(self) -> dict[Any, tuple[int, ...]]:
        """The forecast's own chunks, with whole members; one chunk along any other dim."""
        from dask.array.core import normalize_chunks

        values, member = self.variables["values"], self.forecast.realization
        if values.chunks is None:
            wanted = tuple(-1 if dim == member else "auto" for dim in values.dims)
            found = normalize_chunks(wanted, values.shape, JOINED_CHUNK_BYTES, values.dtype)
            chunks = dict(zip(values.dims, found, strict=True))
        else:
            chunks = {dim: tuple(filter(None, sizes)) for dim, sizes in values.chunksizes.items()}
        if member is not None and len(chunks[member]) > 1:
            chunks = _join_members(chunks, member, values.dtype.itemsize)
        for variable in self.variables.values():
            chunks |= {dim: (n,) for dim, n in variable.sizes.items() if dim not in chunks}
        return chunks

    def _chunked(self, chunks: dict[Any, tuple[int, ...]]) -> Iterator[Any]:
        import dask.array as da

        for variable in self.variables.values():
            wanted = tuple(chunks[dim] for dim in variable.dims)
            if variable.chunks is None:
                yield da.from_array(variable.data, wanted, name=False)
            else:
                yield variable.data if variable.chunks == wanted else variable.data.rechunk(wanted)
            yield variable.dims


def side_by_side(
    function: Callable[[Item], Result], items: Sequence[Item], forecasts: Sequence[Forecast]
) -> list[Result]:
    """``function`` of each forecast's item; several at once if one cannot keep the cores busy."""
    pieces = [forecast.values.size / VALUES_PER_PIECE for forecast in forecasts]
    is_lazy_anywhere = any(is_lazy(forecast.values.data) for forecast in forecasts)
    threads = min(cores() / max(1, int(max(pieces))), sum(pieces))
    return run_in_threads(function, items, 1 if is_lazy_anywhere else int(threads))


def _join_members(
    chunks: dict[Any, tuple[int, ...]], member: str, itemsize: int
) -> dict[Any, tuple[int, ...]]:
    """Make the member dim whole, and cut the leading dims so that chunks stay small."""
    chunks = chunks | {member: (sum(chunks[member]),)}
    for dim in [dim for dim in chunks if dim != member]:
        excess = itemsize * math.prod(map(max, chunks.values())) / JOINED_CHUNK_BYTES
        limit = max(1, int(max(chunks[dim]) / excess))
        chunks[dim] = tuple(min(limit, n - i) for n in chunks[dim] for i in range(0, n, limit))
    return chunks


def flatten(nested: Any) -> list[Any]:
    """The blocks in the nested lists that Dask passes for the dims a task reduces."""
    return [leaf for item in nested for leaf in flatten(item)] if type(nested) is list else [nested]
