"""Sums per cell: a task per chunk, then their total over the samples."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import product
from operator import itemgetter
from typing import Any

import numpy as np
import xarray as xr

from xvarscale.cases import Cases, Forecast
from xvarscale.engine.block import Block
from xvarscale.engine.deferred import OBJECT, is_lazy
from xvarscale.engine.running import Blocks, Operands, flatten
from xvarscale.kernels.sums import Partial, combine
from xvarscale.kernels.threads import cores
from xvarscale.kernels.tiles import TILE

BATCH = 16  # blocks: enough that a running total, which is serial, keeps up with many workers
RUN = 64  # sums in one running total, which bounds how many can queue for it
MANY_CELLS = 100_000  # per chunk; from here on, fewer partial sums are held at a time
SAMPLES_PER_BLOCK = 16
BLOCK_BYTES = 128 * 2**20


def sum_cases(
    function: Callable[[Block], Sequence[Partial]],
    cases: Cases,
    operands: Operands,
    *,
    are_large: bool = False,
) -> Totals:
    """Add the sums that ``function`` gives for each block, over all but the feature dims.

    Sums that ``are_large``, as histograms are, would outweigh a chunk of few samples.
    """
    if are_large:
        cases = replace(cases, forecast=_thickened(cases.forecast, cases.feature))
    blocks = Blocks(cases, operands)
    if not blocks.is_lazy:
        return Totals(
            blocks.run_now(function), cases.feature, dict.fromkeys(cases.forecast.case_dims, 1)
        )
    partials, dims = blocks.run_lazily(function, "sums")
    axes = tuple(axis for axis, dim in enumerate(dims) if dim not in cases.feature)
    cells = math.prod(max(sizes) for axis, sizes in enumerate(partials.chunks) if axis not in axes)
    fan_in = 4 if are_large or cells >= MANY_CELLS else 16
    counts = dict(zip(dims, partials.numblocks, strict=True))
    blocks_along = {dim: counts[dim] for dim in cases.forecast.case_dims}
    return Totals(_add_up(_add, partials, axes, fan_in), cases.feature, blocks_along)


def in_pieces(cases: Cases, operands: Operands) -> Iterator[tuple[Any, Cases, Operands]]:
    """Many cells in memory as runs of cells, whose sums need not all be held at once.

    Each comes with its slice of one dim, which is empty if there is one piece.
    """
    sizes = {dim: cases.forecast.values.sizes[dim] for dim in cases.feature}
    count = math.prod(sizes.values()) // (2 * cores() * TILE)
    if count < 2 or Blocks(cases, operands).is_lazy:
        yield {}, cases, operands
        return
    dim = max(sizes, key=lambda dim: min(sizes[dim], count))
    step = math.ceil(sizes[dim] / count)
    for where in ({dim: slice(first, first + step)} for first in range(0, sizes[dim], step)):
        fields, own = (
            {
                key: x.isel(where) if dim in getattr(x, "dims", ()) else x
                for key, x in arrays.items()
            }
            for arrays in (vars(cases.forecast), {**cases.operands, **operands})
        )
        yield where, replace(cases, forecast=replace(cases.forecast, **fields)), own


@dataclass(frozen=True, eq=False)
class Totals:
    """Any Python object for each chunk of cells: that object, or a Dask array of them."""

    content: Any
    dims: tuple[str, ...]
    blocks: Mapping[str, int]  # how many there were along each case dim

    def map(self, function: Callable[[Any], Any]) -> Totals:
        """``function`` of each chunk's object."""
        if not is_lazy(self.content):
            return replace(self, content=function(self.content))
        return replace(self, content=self._blockwise(function, self.dims, object))

    def part(self, index: int) -> Totals:
        """One of the kinds of sums that each block gave."""
        return self.map(itemgetter(index))

    def joined(self, groups: int) -> Any:
        """Each chunk's `Partial` in its place, as one of all cells and groups; maybe deferred."""
        if not is_lazy(self.content):
            return combine([self.content], np.arange(groups))
        return self._blockwise(partial(_join_cells, self.content.chunks, groups), (), object)

    def arranged(self, notes: Sequence[Any]) -> np.ndarray:
        """The notes of `joined`, with an axis for each case dim."""
        order = sorted(self.blocks, key=lambda dim: dim not in self.dims)  # in which they arrive
        grid = np.array(notes, object).reshape([self.blocks[dim] for dim in order] or [1])
        return grid.transpose([order.index(dim) for dim in self.blocks] or [0])

    def pooled(self) -> Totals:
        """The sum of every chunk's `Partial`, none of which may keep its cells."""
        if not is_lazy(self.content):
            return replace(self, dims=())
        return replace(self, content=self._blockwise(_combine_nested, (), object), dims=())

    def variable(self, key: str, sizes: Mapping[str, int], dtype: Any = float) -> xr.Variable:
        """One entry of each chunk's dict of arrays, over the dims of ``sizes`` and the cells."""
        dims = (*sizes, *self.dims)
        if not is_lazy(self.content):
            return xr.Variable(dims, self.content[key])
        data = self._blockwise(itemgetter(key), dims, dtype, new_axes=dict(sizes), token=key)
        return xr.Variable(dims, data)

    def _blockwise(self, function: Any, dims: tuple[str, ...], dtype: Any, **options: Any) -> Any:
        import dask.array as da

        meta = np.empty((0,) * len(dims), dtype) if dims or dtype is not object else OBJECT
        return da.blockwise(function, dims, self.content, self.dims, meta=meta, **options)


def _add(sums: list[Sequence[Partial]]) -> tuple[Partial, ...]:
    return tuple(map(combine, zip(*sums, strict=True)))


def _combine_nested(partials: Any) -> Partial:
    return combine(flatten(partials))


def _join_cells(chunks: Sequence[tuple[int, ...]], groups: int, nested: Any) -> Partial:
    """Put the sums of each chunk of cells in their place on the whole grid."""
    every_group, partials = np.arange(groups), flatten(nested)
    if len(partials) == 1:
        return combine(partials, every_group)
    from dask.array.core import slices_from_chunks

    grid, sums = tuple(map(sum, chunks)), {}
    for cells, part in zip(slices_from_chunks(chunks), partials, strict=True):
        for name, values in part.sums.items():
            if name not in sums:
                sums[name] = np.zeros((groups, *values.shape[1 : -len(grid)], *grid))
            where: Any = (part.groups, ..., *cells)
            sums[name][where] = values
    return Partial(every_group, sums, [note for part in partials for note in part.notes])


def _thickened(forecast: Forecast, feature: Sequence[str]) -> Forecast:
    """Join chunks of few samples, such as one start each, whose sums would outweigh them."""
    values, samples = forecast.values, [dim for dim in forecast.case_dims if dim not in feature]
    chunks = values.variable.chunksizes
    dim = next((dim for dim in samples if len(chunks.get(dim, ())) > 1), None)
    if dim is None:
        return forecast
    block = {d: n if d == forecast.realization else max(chunks[d]) for d, n in values.sizes.items()}
    factor = min(
        SAMPLES_PER_BLOCK // math.prod(block[sample] for sample in samples),
        BLOCK_BYTES // (values.dtype.itemsize * math.prod(block.values())),
    )
    if factor < 2:
        return forecast
    joined = tuple(sum(chunks[dim][i : i + factor]) for i in range(0, len(chunks[dim]), factor))
    return replace(forecast, values=xr.DataArray(values.variable.chunk({dim: joined})))


def _add_up(
    add: Callable[[list[Any]], Any], blocks: Any, axes: tuple[int, ...], fan_in: int
) -> Any:
    """Reduce a Dask array of objects along ``axes``, in memory that does not grow with them.

    In a plain tree, every level holds sums that wait for their neighbours. Here only small batches
    of blocks are added in a tree, ``fan_in`` in a task. The batches then join a running total.
    """
    import dask.array as da
    from dask.base import tokenize
    from dask.highlevelgraph import HighLevelGraph

    name = f"add-sums-{tokenize(add, blocks.name, axes, fan_in)}"
    tasks: dict[Any, Any] = {}

    def added(keys: Sequence[Any]) -> Any:
        if len(keys) == 1:
            return keys[0]
        key = (f"partial-{name}", len(tasks))
        tasks[key] = (add, list(keys))
        return key

    kept = [axis for axis in range(blocks.ndim) if axis not in axes]
    for cell in np.ndindex(*(blocks.numblocks[axis] for axis in kept)):
        fixed = dict(zip(kept, cell, strict=True))
        along = ([fixed[a]] if a in fixed else range(n) for a, n in enumerate(blocks.numblocks))
        tasks[name, *cell] = _total(added, list(product([blocks.name], *along)), fan_in)
    graph = HighLevelGraph.from_collections(name, tasks, dependencies=[blocks])
    chunks = tuple(blocks.chunks[axis] for axis in kept)
    return da.Array(graph, name, chunks, meta=np.empty((0,) * len(kept), object))


def _total(added: Callable[[Sequence[Any]], Any], keys: list[Any], fan_in: int) -> Any:
    blocks_in_each = 1
    while blocks_in_each < BATCH:
        keys = [added(group) for group in _groups(keys, fan_in)]
        blocks_in_each *= fan_in
    while len(keys) > 1:
        keys = [reduce(lambda total, key: added([total, key]), run) for run in _groups(keys, RUN)]
    return keys[0]


def _groups(keys: list[Any], size: int) -> list[list[Any]]:
    return [keys[first : first + size] for first in range(0, len(keys), size)]
