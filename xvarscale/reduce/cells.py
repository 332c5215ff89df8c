"""Sums per feature cell: a task per chunk, then their total."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from xvarscale.forecast import Forecast
from xvarscale.kernels.sums import Partial, combine
from xvarscale.reduce.blocks import Blocks, Operands, flatten
from xvarscale.reduce.deferred import OBJECT
from xvarscale.reduce.totals import add_up

MANY_CELLS = 100_000  # per chunk; from here on, fewer partial sums are held at a time


def sum_by_cell(
    function: Callable[..., Partial],
    forecast: Forecast,
    operands: Operands,
    feature: Sequence[str],
    groups: int = 1,
) -> Any:
    """Add up ``function(source, kept=..., **operands)`` over all dims but ``feature``.

    Returns a `Partial` of all ``groups``, deferred if any input is lazy. Its cell axes are in the
    forecast's order. A sum that a block leaves out counts as 0 there.
    """
    kept = tuple(dim in feature for dim in forecast.case_dims) or (False,)
    blocks, function = Blocks(forecast, operands), partial(function, kept=kept)
    if not blocks.is_lazy:
        return combine([blocks.run_now(function)], np.arange(groups))
    import dask.array as da

    partials, dims = blocks.run_lazily(function, "sums")
    axes = tuple(axis for axis, dim in enumerate(dims) if dim not in feature)
    chunks = [sizes for axis, sizes in enumerate(partials.chunks) if axis not in axes]
    fan_in = 16 if math.prod(map(max, chunks)) < MANY_CELLS else 4
    totals = add_up(combine, partials, axes, fan_in)
    join = partial(_join_cells, chunks, groups)
    return da.blockwise(join, (), totals, tuple(range(totals.ndim)), meta=OBJECT)


def _join_cells(chunks: list[tuple[int, ...]], groups: int, nested: Any) -> Partial:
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
            sums[name][(part.groups, ..., *cells)] = values
    return Partial(every_group, sums)
