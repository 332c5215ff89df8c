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
from dask.layers import ArraySliceDep

from xvarscale.kernels.threads import cores
from xvarscale.methods.emos.layout import Timetable
from xvarscale.methods.emos.limits import Bounds
from xvarscale.methods.emos.pieces import Piece
from xvarscale.methods.emos.stages import PARAMETERS, Pools, calibrate_cells, learn_pools

SPILL_ABOVE = 2**26  # bytes of moments in all
READ_CASES = 2**21  # gathered at a time, as each gathering opens every piece of a column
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
    spill = sum(field.nbytes for field in fields) > SPILL_ABOVE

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
    new_axes = {"parameter": len(PARAMETERS), "group": timetable.group_count}
    parameters = _step(
        partial(_calibrate, timetable=timetable, columns=seen.npartitions),
        (*new_axes, *cell_axes),
        *(pieces, axes, pools, ()),
        dtype=float,
        new_axes=new_axes,
    )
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


def _calibrate(column: list, pools: Pools, timetable: Timetable, columns: int) -> np.ndarray:
    """Fit the cells of one chunk, from its pieces along the sample dims."""
    pieces = [(piece, piece.positions()) for piece in flatten([column])]
    first, _ = pieces[0]
    count, field_count, _ = first.values.shape
    threads = min(math.ceil(cores() / columns), MOST_THREADS)

    def calibrate(cells: np.ndarray) -> np.ndarray:
        fields = np.empty((field_count, cells.size, timetable.layout.case_count))
        for piece, positions in pieces:
            fields[..., positions] = piece.values[cells[0] : cells[-1] + 1].swapaxes(0, 1)
        return calibrate_cells(partial(fields.take, axis=1), cells.size, pools, timetable, threads)

    runs = timetable.layout.blocks(count, READ_CASES)
    parameters = np.concatenate([calibrate(cells) for cells in runs], axis=-1)
    return parameters.reshape(*parameters.shape[:2], *first.cell_shape)
