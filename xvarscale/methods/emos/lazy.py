"""The fit as a Dask graph: set every chunk aside, learn the pool, then fit the cells."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from dask.array.core import slices_from_chunks
from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph
from dask.layers import ArraySliceDep

from xvarscale.engine.deferred import as_deferred, in_graph
from xvarscale.engine.spilling import is_worth_spilling
from xvarscale.kernels.threads import cores
from xvarscale.methods.emos.layout import numbers_in
from xvarscale.methods.emos.pieces import Piece, Strip
from xvarscale.methods.emos.stages import Plan, Pools, Result

BUNDLE_BYTES = 2**26  # of neighbouring pieces that are cut into strips together
SLAB_BYTES = 2**27  # of strips that one task fits
READ_VALUES = 2**23  # gathered at a time, as each gathering opens every piece
MOST_THREADS = 4  # in one task; each holds a block of cells


def fit_lazily(
    plan: Plan, given: list[xr.Variable], bounds: Any, finish: Callable[..., Any]
) -> Any:
    """``finish(plan, pools, results)``, deferred."""
    layout, core = plan.layout, len(plan.core(given))
    fields = _chunked_alike(given, layout.feature | layout.sample)
    chunks = fields[0].chunks
    axes = tuple(f"axis{axis}" for axis in range(len(chunks)))
    cell_axes, case_axes = axes[: len(layout.feature)], axes[len(layout.feature) :]
    spill = is_worth_spilling(fields)

    inputs = [item for field in (ArraySliceDep(chunks), *fields) for item in (field, axes)]
    pieces = _step(partial(Piece, layout=layout, spill=spill), axes, *inputs)
    seen = _step(
        partial(Piece.has_cases, core=core),
        axes,
        pieces,
        axes,
        dtype=bool,
        adjust_chunks=dict.fromkeys(case_axes, 1),
    )
    seen = seen.any(axis=tuple(range(len(cell_axes), len(axes))))
    chosen = _step(layout.sample_cells, (), seen, cell_axes, concatenate=True)
    samples = _step(Piece.sample, axes, pieces, axes, chosen, ())
    held, bounds = as_deferred(plan), as_deferred(bounds)
    pools = _step(_learn, (), held, (), samples, axes, chosen, (), bounds, ())
    return _fit_cells_lazily(plan, held, pieces, pools, len(fields), finish)


def _step(
    function: Any, out: Sequence[str], *inputs: Any, dtype: type = object, **options: Any
) -> da.Array:
    """A task for each block of ``out``. Along other axes, ``function`` gets lists of blocks."""
    meta: np.ndarray = np.empty((0,) * len(out), dtype)
    return da.blockwise(function, out, *inputs, meta=meta, align_arrays=False, **options)


def _chunked_alike(given: list[xr.Variable], sizes: dict[str, int]) -> list[da.Array]:
    """Every field over all dims, in the chunks of the first that has any: the ensemble's."""
    leader = next(field for field in given if field.chunks is not None).chunksizes
    chunks = {dim: leader.get(dim, (size,)) for dim, size in sizes.items()}
    fields = []
    for field in given:
        field = field.chunk({dim: chunks[str(dim)] for dim in field.dims}).set_dims(list(sizes))
        fields.append(da.broadcast_to(field.data, tuple(sizes.values()), tuple(chunks.values())))
    return fields


def _learn(plan: Plan, samples: list, chosen: np.ndarray, bounds: Any) -> Pools:
    samples = list(flatten([samples]))
    fields = np.empty((samples[0].values.shape[1], chosen.size, plan.layout.case_count))
    for sample in samples:
        fields[:, sample.places[:, None], sample.positions] = sample.values.swapaxes(0, 1)
    return plan.learn_pools(fields, chosen, bounds, min(cores(), MOST_THREADS))


def _fit_cells_lazily(
    plan: Plan, held: Any, pieces: da.Array, pools: da.Array, field_count: int, finish: Any
) -> Any:
    """Regroup each column of pieces by cell, in tasks of a size that any worker can hold.

    Pieces are bundled before they are cut, or an archive of daily chunks would need millions of
    tasks. `rechunk` would keep them all in memory, except on a cluster.
    """
    layout, name = plan.layout, f"emos-{pools.name}"
    split, cell_bytes = len(layout.feature), 8 * field_count * layout.case_count
    width = max(SLAB_BYTES // cell_bytes, 1)
    tasks = max(math.prod(pieces.numblocks[:split]), layout.cell_count // width)
    threads = min(math.ceil(cores() / tasks), MOST_THREADS)
    rows, columns = (
        list(np.ndindex(n)) for n in (pieces.numblocks[split:], pieces.numblocks[:split])
    )
    graph: dict[Any, Any] = {}
    slabs = {}
    for column, region in zip(columns, slices_from_chunks(pieces.chunks[:split]), strict=True):
        count = math.prod(span.stop - span.start for span in region)
        length = max(BUNDLE_BYTES * len(rows) // (count * cell_bytes), 1)
        bundles = {
            (f"bundle-{name}", *column, row): [
                (pieces.name, *column, *index) for index in rows[row : row + length]
            ]
            for row in range(0, len(rows), length)
        }
        graph |= bundles
        for first in range(0, count, width):
            stop = min(first + width, count)
            strips = {(f"strip-{name}", *k[1:], first): (Strip.of, k, first, stop) for k in bundles}
            fit = partial(_fit_slab, region, slice(first, stop), field_count, threads)
            slabs[f"slab-{name}", *column, first] = fit, (held.name,), list(strips), (pools.name,)
            graph |= strips
    graph |= slabs | {(name,): (partial(_finish, finish), (held.name,), (pools.name,), list(slabs))}
    return in_graph(HighLevelGraph.from_collections(name, graph, [pieces, pools, held]), name)


def _fit_slab(
    region: Any, run: slice, fields: int, threads: int, plan: Plan, strips: Any, pools: Pools
) -> list[Result]:
    """Fit a run of a column's cells, from its strips along the sample dims."""
    cells, results = numbers_in(region, plan.layout.feature)[run], []
    size = max(READ_VALUES // (fields * plan.layout.case_count), 1)
    for first in range(0, cells.size, size):
        some = cells[first : first + size]
        block = np.empty((fields, some.size, plan.layout.case_count))
        for strip in strips:
            for values, positions in strip.read(first, first + some.size):
                block[..., positions] = values.swapaxes(0, 1)
        results += plan.fit_cells(partial(block.take, axis=1), some, pools, threads)
    return results


def _finish(finish: Callable[..., Any], plan: Plan, pools: Pools, slabs: list[list[Result]]) -> Any:
    return finish(plan, pools, [result for slab in slabs for result in slab])
