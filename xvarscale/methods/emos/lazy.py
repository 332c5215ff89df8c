"""The fit as a Dask graph.

No cell can be finished before the pool is known, and the pool needs every chunk. Each chunk of
moments therefore waits in a temporary file, which follows it from worker to worker.
"""

from __future__ import annotations

import math
import os
import tempfile
import weakref
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import numpy as np
import xarray as xr

from xvarscale.kernels.threads import cores
from xvarscale.methods.emos.cases import usable
from xvarscale.methods.emos.layout import Layout
from xvarscale.methods.emos.stages import PARAMETERS, Pools, calibrate_cells, learn_pools

SPILL_ABOVE = 2**26  # bytes of moments in all
MOST_THREADS = 4  # in one task; each holds a block of cells
Span = tuple[int, int]


class Spilled:
    """An array in a file that lasts as long as this object, and pickles as its values."""

    def __init__(self, values: np.ndarray) -> None:
        folder = dask.config.get("temporary-directory", None)
        handle, name = tempfile.mkstemp(prefix="xvarscale-", dir=folder)
        self.path, self.shape, self.dtype = Path(name), values.shape, values.dtype
        weakref.finalize(self, self.path.unlink, missing_ok=True)
        with os.fdopen(handle, "wb") as file:
            file.write(np.ascontiguousarray(values).data)

    def __getitem__(self, rows: slice) -> np.ndarray:
        first, stop, _ = rows.indices(self.shape[0])
        row = math.prod(self.shape[1:])
        offset = first * row * self.dtype.itemsize
        values = np.fromfile(self.path, self.dtype, (stop - first) * row, offset=offset)
        return values.reshape(stop - first, *self.shape[1:])

    def __reduce__(self) -> tuple[type, tuple[np.ndarray]]:
        return Spilled, (self[:],)


class Piece:
    """The kept cases of one chunk, over (cell, field, case)."""

    def __init__(self, values: np.ndarray, spans: list[Span], layout: Layout, spill: bool) -> None:
        self.cell_spans = spans[: len(layout.feature)]
        self.case_spans = spans[len(layout.feature) :]
        self.values = Spilled(values) if spill else values
        self.nbytes = values.nbytes

    def __sizeof__(self) -> int:
        return self.nbytes  # the cost of moving it, by which a cluster places tasks

    def cells(self, layout: Layout) -> np.ndarray:
        return _numbers(self.cell_spans, layout.feature)

    def positions(self, layout: Layout) -> np.ndarray:
        return _kept(self.case_spans, layout) // layout.stride


def fit_lazily(given: list[xr.Variable], layout: Layout) -> tuple[da.Array, da.Array]:
    """Parameters over (parameter, group, *feature), and those for a cell never seen."""
    fields = _chunked_alike(given, layout.feature | layout.sample)
    axes = tuple(f"axis{axis}" for axis in range(fields[0].ndim))
    cell_axes = axes[: len(layout.feature)]
    chunks = fields[0].chunks
    cell_chunks = dict(zip(cell_axes, chunks, strict=False))
    edges = [np.cumsum((0, *sizes)) for sizes in chunks]
    spill = sum(field.nbytes for field in fields) > SPILL_ABOVE
    pieces = da.map_blocks(
        partial(_set_aside, edges=edges, layout=layout, spill=spill),
        *fields,
        chunks=(1,) * len(axes),
        meta=np.empty((0,) * len(axes), object),
    )

    def step(function: Any, out: tuple, *inputs: Any, dtype: type = object, **options: Any) -> Any:
        # Along an axis that `out` lacks, the function is given a list of blocks.
        meta = np.empty((0,) * len(out), dtype)
        return da.blockwise(function, out, *inputs, meta=meta, align_arrays=False, **options)

    seen = step(_has_cases, axes, pieces, axes, dtype=bool, adjust_chunks=cell_chunks)
    seen = seen.any(axis=tuple(range(len(cell_axes), len(axes)))).rechunk(-1)
    chosen = step(layout.tuning_cells, (), seen, cell_axes, concatenate=True)
    samples = step(partial(_sample, layout=layout), axes, pieces, axes, chosen, ())
    pools = step(partial(_learn, layout=layout), (), samples, axes, chosen, ())
    columns = math.prod(pieces.numblocks[: len(cell_axes)])
    parameters = step(
        partial(_calibrate, layout=layout, columns=columns),
        ("parameter", "group", *cell_axes),
        *(pieces, axes, pools, ()),
        dtype=float,
        new_axes={"parameter": len(PARAMETERS), "group": layout.group_count},
        adjust_chunks=cell_chunks,
    )
    new_axes = {"parameter": len(PARAMETERS)}
    return parameters, step(_unseen, ("parameter",), pools, (), dtype=float, new_axes=new_axes)


def _chunked_alike(given: list[xr.Variable], sizes: dict[str, int]) -> list[da.Array]:
    """Every field over all dims, in the chunks of the first that has any: the ensemble's."""
    leader = next(field for field in given if field.chunks is not None).chunksizes
    chunks = {dim: leader.get(dim, (size,)) for dim, size in sizes.items()}
    fields = []
    for field in given:
        field = field.chunk({dim: chunks[str(dim)] for dim in field.dims}).set_dims(list(sizes))
        fields.append(da.broadcast_to(field.data, tuple(sizes.values()), tuple(chunks.values())))
    return fields


def _set_aside(
    *blocks: np.ndarray,
    edges: list[np.ndarray],
    layout: Layout,
    spill: bool,
    block_id: tuple[int, ...],
) -> Piece:
    spans = [(edge[block], edge[block + 1]) for edge, block in zip(edges, block_id, strict=True)]
    split = len(layout.feature)
    shape = math.prod(blocks[0].shape[:split]), math.prod(blocks[0].shape[split:])
    values = np.stack([block.reshape(shape) for block in blocks], axis=1)
    if layout.stride > 1:
        cases = _numbers(spans[split:], layout.sample)
        values = values[..., np.searchsorted(cases, _kept(spans[split:], layout))]
    return Piece(values, spans, layout, spill)


def _has_cases(piece: Piece) -> np.ndarray:
    seen = usable(*piece.values[:].swapaxes(0, 1)).any(axis=-1)
    return seen.reshape(*_shape(piece.cell_spans), *(1 for _ in piece.case_spans))


def _sample(piece: Piece, chosen: np.ndarray, layout: Layout) -> tuple[np.ndarray, ...]:
    _, rows, places = np.intersect1d(piece.cells(layout), chosen, True, return_indices=True)
    return places, piece.positions(layout), piece.values[:][rows]


def _learn(samples: list, chosen: np.ndarray, layout: Layout) -> Pools:
    samples = list(_flatten(samples))
    fields = np.empty((samples[0][2].shape[1], chosen.size, layout.case_count))
    for places, positions, values in samples:
        fields[:, places[:, None], positions] = values.swapaxes(0, 1)
    return learn_pools(fields, layout, min(cores(), MOST_THREADS))


def _calibrate(column: list, pools: Pools, layout: Layout, columns: int) -> np.ndarray:
    """Fit the cells of one chunk, from its pieces along the sample dims."""
    pieces = [(piece, piece.positions(layout)) for piece in _flatten(column)]
    first, _ = pieces[0]
    count, field_count, _ = first.values.shape

    def read(cells: np.ndarray) -> np.ndarray:
        fields = np.empty((field_count, cells.size, layout.case_count))
        for piece, positions in pieces:
            fields[..., positions] = piece.values[cells[0] : cells[-1] + 1].swapaxes(0, 1)
        return fields

    threads = min(math.ceil(cores() / columns), MOST_THREADS)
    parameters = calibrate_cells(read, count, pools, layout, threads)
    return parameters.reshape(*parameters.shape[:2], *_shape(first.cell_spans))


def _unseen(pools: Pools) -> np.ndarray:
    return pools.unseen


def _shape(spans: list[Span]) -> list[int]:
    return [stop - first for first, stop in spans]


def _numbers(spans: list[Span], sizes: dict[str, int]) -> np.ndarray:
    """The numbers that a chunk's cells or cases have in the whole array."""
    numbers = np.zeros(1, int)
    for span, size in zip(spans, sizes.values(), strict=True):
        numbers = np.add.outer(numbers * size, np.arange(*span)).ravel()
    return numbers


def _kept(spans: list[Span], layout: Layout) -> np.ndarray:
    cases = _numbers(spans, layout.sample)
    positions = cases // layout.stride
    return cases[(cases == layout.case_at(positions)) & (positions < layout.case_count)]


def _flatten(blocks: Any) -> Iterator[Any]:
    return dask.core.flatten([blocks])
