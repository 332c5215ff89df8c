"""Applying a stencil to an array, in memory or one Dask chunk at a time."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import xarray as xr

from xvarscale.cases import DATA_LIMIT
from xvarscale.io.chunking import CEILING_BYTES

POINT = "varscale_point"
_CELL = "varscale_cell"


def sample(
    variable: xr.Variable, grid: Sequence[Hashable], corners: np.ndarray, weights: np.ndarray
) -> xr.Variable:
    """The weighted sum over each point's corners, with `POINT` in place of the `grid` dims."""
    if any(len(variable.chunksizes.get(dim, ())) > 1 for dim in grid):
        (variable, corners), grid = _needed_cells(variable, grid, corners), [_CELL]
    elif not grid:
        variable, grid = variable.set_dims((*variable.dims, _CELL)), [_CELL]
    variable = variable.transpose(..., *grid)
    kept = variable.dims[: -len(grid)]
    points = np.argsort(corners[:, 0]).astype("u4")  # memory is quickest when read in order
    weigh = functools.partial(
        _weigh, len(kept), corners[points].astype("u4"), weights[points], points
    )
    if variable.chunks is None:
        data: Any = weigh(variable.values)
    else:
        widest = max(math.prod(variable.shape[len(kept) :]), len(corners))
        data = variable.chunk(_with_whole_fields(variable, grid, widest)).data
        chunks = (*data.chunks[: len(kept)], *[1] * (len(grid) - 1), len(corners))
        data = data.map_blocks(
            weigh, chunks=chunks, meta=np.empty((0,) * data.ndim, _float(data.dtype))
        )
    return xr.Variable((*kept, POINT), data[..., *[0] * (len(grid) - 1), :])


def _with_whole_fields(variable: xr.Variable, grid: Sequence[Hashable], cells: int) -> dict:
    """Chunks that span the grid, and hold fewer fields where they would grow too large."""
    lengths = {dim: max(sizes) for dim, sizes in variable.chunksizes.items() if dim not in grid}
    chunks = dict.fromkeys(grid, -1)
    for dim in lengths:
        if excess := math.prod(lengths.values()) * cells * variable.dtype.itemsize // CEILING_BYTES:
            chunks[dim] = lengths[dim] = max(lengths[dim] // (excess + 1), 1)
    return chunks


def _needed_cells(
    variable: xr.Variable, grid: Sequence[Hashable], corners: np.ndarray
) -> tuple[xr.Variable, np.ndarray]:
    """The corners' values, from just the chunks that hold them, and where each went."""
    cells, corners = np.unique(corners, return_inverse=True)
    places = np.unravel_index(cells, [variable.sizes[dim] for dim in grid])
    picks = {dim: xr.Variable(_CELL, place) for dim, place in zip(grid, places, strict=True)}
    return variable.isel(picks), corners


def _float(dtype: np.dtype) -> np.dtype:
    return np.result_type(dtype, np.float32)


def _weigh(
    kept: int, corners: np.ndarray, weights: np.ndarray, points: np.ndarray, block: np.ndarray
) -> np.ndarray:
    """The grid's axes stay, with the points along the last: Dask would copy to drop one."""
    from xvarscale.align.loops import weigh_corners

    fields = np.ascontiguousarray(block, _float(block.dtype))
    fields = fields.reshape(-1, math.prod(block.shape[kept:]))
    out = np.empty((len(fields), len(corners)), fields.dtype)
    weigh_corners(fields, corners, weights, points, DATA_LIMIT, out)
    return out.reshape(*block.shape[:kept], *[1] * (block.ndim - kept - 1), len(corners))
