"""The fit as a Dask graph: set every chunk aside, learn the pool, then fit the cells."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from operator import attrgetter
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph
from dask.layers import ArraySliceDep

from xvarscale.engine.spilling import is_worth_spilling
from xvarscale.kernels.threads import cores
from xvarscale.methods.emos.layout import Timetable
from xvarscale.methods.emos.limits import Bounds
from xvarscale.methods.emos.pieces import Piece, Strip
from xvarscale.methods.emos.stages import PARAMETERS, Pools, calibrate_cells, learn_pools

BUNDLE_BYTES = 2**26  # of neighbouring pieces that are cut into strips together
SLAB_BYTES = 2**27  # of strips that one task fits
READ_CASES = 2**21  # gathered at a time, as each gathering opens every piece
MOST_THREADS = 4  # in one task; each holds a block of cells


def fit_lazily(
    given: list[xr.Variable], timetable: Timetable, bounds: Bounds
) -> tuple[da.Array, da.Array]:
    """Parameters over (parameter, group, *feature), and those for a cell never seen."""
    layout = timetable.layout
    fields = _chunked_alike(given, layout.feature | layout.sample)
    chunks = fields[0].chunks
    axes = tuple(f"axis{axis}" for axis in range(len(chunks)))
    cell_axes, case_axes = axes[: len(layout.feature)], axes[len(layout.feature) :]
    spill = is_worth_spilling(fields)

    inputs = [item for field in (ArraySliceDep(chunks), *fields) for item in (field, axes)]
    pieces = _step(partial(Piece, layout=layout, spill=spill), axes, *inputs)
    seen = _step(
        Piece.has_cases, axes, pieces, axes, dtype=bool, adjust_chunks=dict.fromkeys(case_axes, 1)
    )
    seen = seen.any(axis=tuple(range(len(cell_axes), len(axes))))
    chosen = _step(layout.tuning_cells, (), seen, cell_axes, concatenate=True)
    samples = _step(Piece.sample, axes, pieces, axes, chosen, ())
    pools = _step(
        partial(_learn, timetable=timetable, bounds=bounds), (), samples, axes, chosen, ()
    )
    parameters = _calibrate_lazily(pieces, pools, timetable, len(fields))
    unseen = _step(
        attrgetter("unseen"), "p", pools, (), dtype=float, new_axes={"p": len(PARAMETERS)}
    )
    return parameters, unseen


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


def _learn(samples: list, chosen: np.ndarray, timetable: Timetable, bounds: Bounds) -> Pools:
    samples = list(flatten([samples]))
    fields = np.empty((samples[0].values.shape[1], chosen.size, timetable.layout.case_count))
    for sample in samples:
        fields[:, sample.places[:, None], sample.positions] = sample.values.swapaxes(0, 1)
    return learn_pools(fields, timetable, bounds, min(cores(), MOST_THREADS))


def _calibrate_lazily(
    pieces: da.Array, pools: da.Array, timetable: Timetable, field_count: int
) -> da.Array:
    """Regroup each column of pieces by cell, in tasks of a size that any worker can hold.

    Pieces are bundled before they are cut, or an archive of daily chunks would need millions of
    tasks. `rechunk` would keep them all in memory, except on a cluster.
    """
    split, name = len(timetable.layout.feature), f"calibrate-{pools.name}"
    cell_bytes = 8 * field_count * timetable.layout.case_count
    width = max(SLAB_BYTES // cell_bytes, 1)
    tasks = max(math.prod(pieces.numblocks[:split]), timetable.layout.cell_count // width)
    threads = min(math.ceil(cores() / tasks), MOST_THREADS)
    calibrate = partial(_calibrate, timetable=timetable, field_count=field_count, threads=threads)
    rows = list(np.ndindex(pieces.numblocks[split:]))
    graph: dict[Any, Any] = {}
    for column in np.ndindex(pieces.numblocks[:split]):
        shape = [sizes[block] for sizes, block in zip(pieces.chunks, column, strict=False)]
        count = math.prod(shape)
        length = max(BUNDLE_BYTES * len(rows) // (count * cell_bytes), 1)
        bundles = {
            (f"bundle-{name}", *column, row): [
                (pieces.name, *column, *index) for index in rows[row : row + length]
            ]
            for row in range(0, len(rows), length)
        }
        slabs = {}
        for first in range(0, count, width):
            strips = {
                (f"strip-{name}", *key[1:], first): (
                    Strip.of,
                    key,
                    first,
                    min(first + width, count),
                )
                for key in bundles
            }
            slabs[f"slab-{name}", *column, first] = (calibrate, list(strips), (pools.name,))
            graph |= strips
        graph |= bundles | slabs | {(name, 0, 0, *column): (_join, list(slabs), shape)}
    chunks = ((len(PARAMETERS),), (timetable.group_count,), *pieces.chunks[:split])
    inputs: list[Any] = [pieces, pools]
    layers = HighLevelGraph.from_collections(name, graph, inputs)
    return da.Array(layers, name, chunks, meta=np.empty((0,) * len(chunks)))


def _calibrate(
    strips: list[Strip], pools: Pools, timetable: Timetable, field_count: int, threads: int
) -> np.ndarray:
    """Fit a run of cells, from its strips along the sample dims."""

    def calibrate(cells: np.ndarray) -> np.ndarray:
        fields = np.empty((field_count, cells.size, timetable.layout.case_count))
        for strip in strips:
            for values, positions in strip.read(cells[0], cells[-1] + 1):
                fields[..., positions] = values.swapaxes(0, 1)
        return calibrate_cells(lambda rows: fields[:, rows], cells.size, pools, timetable, threads)

    runs = timetable.layout.blocks(strips[0].stop - strips[0].first, READ_CASES)
    return np.concatenate([calibrate(cells) for cells in runs], axis=-1)


def _join(slabs: list[np.ndarray], cell_shape: list[int]) -> np.ndarray:
    return np.concatenate(slabs, axis=-1).reshape(*slabs[0].shape[:2], *cell_shape)
