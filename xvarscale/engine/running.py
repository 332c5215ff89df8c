"""Lining up labelled cases as blocks of plain arrays, and calling a function on each."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import xarray as xr

from xvarscale.cases import Cases, EnsembleMoments, Forecast
from xvarscale.engine.block import Block
from xvarscale.engine.deferred import as_deferred, is_lazy
from xvarscale.kernels.source import VALUES_PER_PIECE, Source
from xvarscale.kernels.threads import Item, Result, cores, run_in_threads

# A Variable matches the cases by position. Anything else, deferred or not, goes to every block.
Operands = Mapping[str, Any]

JOINED_CHUNK_BYTES = 64 * 2**20  # chunks are cut to this size when their members are joined


@dataclass(frozen=True)
class BlockCall:
    """Calls ``function(block)``, given a chunk of each Variable and then the constants."""

    function: Callable[[Block], Any]
    dims: dict[str, tuple[Any, ...]]  # of each Variable
    constants: tuple[str, ...]
    case_dims: tuple[str, ...]
    realization: str | None
    description: dict[str, Any]  # the rest of the Source
    steps: Mapping[int, Callable] = field(default_factory=dict)  # still to apply, by position

    def __call__(self, *values: Any, threads: int = 1) -> Any:
        ready = (self.steps[at](x) if at in self.steps else x for at, x in enumerate(values))
        operands = dict(zip((*self.dims, *self.constants), ready, strict=True))
        for name, dims in self.dims.items():
            operands[name] = self._arrange(np.asarray(operands[name]), dims)
        own = {name: operands.pop(name, None) for name in ("values", "spread", "size")}
        return self.function(Block(Source(**own, **self.description, threads=threads), operands))

    def _arrange(self, block: np.ndarray, dims: tuple[Any, ...]) -> np.ndarray:
        member = [dim for dim in dims if dim == self.realization]
        extra = [dim for dim in dims if dim not in self.case_dims and dim not in member]
        order = [*extra, *(self.case_dims or [None]), *member]  # kernels need one case axis
        block = block.transpose([dims.index(dim) for dim in order if dim in dims])
        return block[tuple(slice(None) if dim in dims else None for dim in order)]


class Blocks:
    """Cases and further operands, of which those that are None are left out."""

    def __init__(self, cases: Cases, operands: Operands):
        self.forecast = forecast = cases.forecast
        spread = xr.Variable((), 0.0) if forecast.is_deterministic else None
        given = {
            "values": forecast.values.variable,
            "spread": spread if forecast.spread is None else forecast.spread.variable,
            "size": forecast.size if isinstance(forecast, EnsembleMoments) else None,
            **cases.operands,
            **operands,
        }
        self.variables = {key: item for key, item in given.items() if isinstance(item, xr.Variable)}
        self.constants = {
            key: item
            for key, item in given.items()
            if item is not None and key not in self.variables
        }
        self._values = [*(item.data for item in self.variables.values()), *self.constants.values()]
        self.is_lazy = any(map(is_lazy, self._values))

    def run_now(self, function: Callable[[Block], Any]) -> Any:
        """``function`` of everything as one block, with all cores."""
        return self._call(function)(*self._values, threads=cores())

    def run_lazily(
        self, function: Callable[[Block], Any], name: str
    ) -> tuple[Any, tuple[Any, ...]]:
        """A Dask array whose blocks are whatever ``function`` returns, and that array's dims.

        The member dim stays among them, as one chunk: Dask then fuses the read of each chunk
        with its task, so that members never travel between workers.
        """
        import dask.array as da

        chunks = self._chunks()
        dims = tuple(chunks)
        meta = np.empty((0,) * len(dims), object)
        arguments = list(self._chunked(chunks))
        # Dask's own fusing of a step, such as masking gaps, costs more than that step does.
        steps = {}
        for at, data in enumerate(arguments[::2]):
            if hasattr(data, "last_step"):
                steps[at], arguments[2 * at] = data.last_step
        call = replace(self._call(function), steps=steps)
        return da.blockwise(call, dims, *arguments, align_arrays=False, meta=meta, token=name), dims

    def _call(self, function: Callable[[Block], Any]) -> BlockCall:
        forecast = self.forecast
        description = {
            "name": forecast.name,
            "spread_is_variance": forecast.spread_is_variance,
            "ensemble_size": forecast.ensemble_size or 0,
        }
        dims = {name: variable.dims for name, variable in self.variables.items()}
        layout = forecast.case_dims, forecast.realization
        return BlockCall(function, dims, tuple(self.constants), *layout, description)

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
        for value in self.constants.values():
            yield from (as_deferred(value), ())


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
