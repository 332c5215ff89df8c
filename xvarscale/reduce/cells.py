"""Sums per feature cell: a task per chunk, then their total."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from xvarscale.forecast import Forecast
from xvarscale.kernels.sums import Partial, combine
from xvarscale.reduce.blocks import Blocks, Operands, flatten
from xvarscale.reduce.deferred import OBJECT, later
from xvarscale.reduce.totals import add_up

MANY_CELLS = 100_000  # per chunk; from here on, fewer partial sums are held at a time


def sum_by_cell(
    function: Callable[..., tuple[Partial, Any]],
    forecast: Forecast,
    operands: Operands,
    feature: Sequence[str],
    groups: int = 1,
) -> tuple[Any, Any]:
    """Add up ``function(source, kept=..., **operands)`` over all dims but ``feature``.

    ``function`` gives a block's sums, and a small note that is kept as it is: a second task on the
    same chunks would make Dask hold them all. Returns a `Partial` of all ``groups``, and an array
    of the notes with an axis per case dim, both deferred if any input is lazy. The cell axes are in
    the forecast's order. A sum that a block leaves out counts as 0 there.
    """
    kept = tuple(dim in feature for dim in forecast.case_dims) or (False,)
    blocks, function = Blocks(forecast, operands), partial(_listed, function, kept=kept)
    if not blocks.is_lazy:
        sums, notes = blocks.run_now(function)
        return combine([sums], np.arange(groups)), np.array(notes).reshape((1,) * len(kept))
    import dask.array as da

    partials, dims = blocks.run_lazily(function, "sums")
    axes = tuple(axis for axis, dim in enumerate(dims) if dim not in feature)
    chunks = [sizes for axis, sizes in enumerate(partials.chunks) if axis not in axes]
    fan_in = 16 if math.prod(map(max, chunks)) < MANY_CELLS else 4
    totals = add_up(_add, partials, axes, fan_in)
    counts = dict(zip(dims, partials.numblocks, strict=True))
    order = sorted(forecast.case_dims, key=lambda dim: dim not in feature)  # as the notes arrive
    grid = [counts[dim] for dim in order], [order.index(dim) for dim in forecast.case_dims]
    join = partial(_join, chunks, groups, *grid)
    both = da.blockwise(join, (), totals, tuple(range(totals.ndim)), meta=OBJECT)
    return later(itemgetter(0), both), later(itemgetter(1), both)


def _listed(function: Callable[..., Any], *args: Any, **kwargs: Any) -> tuple[Partial, list[Any]]:
    sums, note = function(*args, **kwargs)
    return sums, [note]


def _add(blocks: list[tuple[Partial, list[Any]]]) -> tuple[Partial, list[Any]]:
    return combine([sums for sums, _ in blocks]), [note for _, notes in blocks for note in notes]


def _join(chunks: Any, groups: int, shape: list[int], axes: list[int], nested: Any) -> Any:
    blocks = flatten(nested)
    notes = np.array([note for _, notes in blocks for note in notes]).reshape(shape).transpose(axes)
    return _join_cells(chunks, groups, [sums for sums, _ in blocks]), notes


def _join_cells(chunks: list[tuple[int, ...]], groups: int, partials: list[Partial]) -> Partial:
    """Put the sums of each chunk of cells in their place on the whole grid."""
    every_group = np.arange(groups)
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
    return Partial(every_group, sums)
