"""Sums for each chunk of cells, added over the other dims.

Histograms make these sums many times larger than a fit's. So the chunks of cells are never joined,
and each score is a Dask array that is chunked as the forecast is.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from xvarscale.forecast import Forecast
from xvarscale.kernels.sums import Partial, combine
from xvarscale.reduce.blocks import Blocks, Operands, flatten
from xvarscale.reduce.deferred import OBJECT, is_lazy
from xvarscale.reduce.totals import add_up

FAN_IN = 4  # few, as each of the sums that wait for one another can be as large as a chunk
SAMPLES_PER_BLOCK = 16
BLOCK_BYTES = 128 * 2**20


@dataclass(frozen=True, eq=False)
class Tallies:
    """Any Python object for each chunk of cells: that object, or a Dask array of them."""

    content: Any
    dims: tuple[str, ...]

    def map(self, function: Callable[[Any], Any]) -> Tallies:
        """``function`` of each chunk's object."""
        if not is_lazy(self.content):
            return replace(self, content=function(self.content))
        import dask.array as da

        meta = np.empty((0,) * len(self.dims), object)
        mapped = da.blockwise(function, self.dims, self.content, self.dims, meta=meta)
        return replace(self, content=mapped)

    def pooled(self) -> Any:
        """The sum of every chunk's `Partial`, deferred if they are lazy."""
        if not is_lazy(self.content):
            return self.content
        import dask.array as da

        return da.blockwise(_combine, (), self.content, self.dims, meta=OBJECT)

    def variable(self, key: str, sizes: Mapping[str, int], dtype: Any = float) -> xr.Variable:
        """One entry of each chunk's dict of arrays, over the dims of ``sizes`` and the cells."""
        dims = (*sizes, *self.dims)
        if not is_lazy(self.content):
            return xr.Variable(dims, self.content[key])
        import dask.array as da

        options = {"new_axes": dict(sizes), "meta": np.empty((0,) * len(dims), dtype), "token": key}
        data = da.blockwise(partial(_entry, key), dims, self.content, self.dims, **options)
        return xr.Variable(dims, data)


def tally(
    function: Callable[..., Sequence[Partial]],
    forecast: Forecast,
    operands: Operands,
    feature: Sequence[str],
) -> Tallies:
    """Add the tuples ``function(source, kept=..., **operands)`` over all dims but ``feature``."""
    kept = tuple(dim in feature for dim in forecast.case_dims) or (False,)
    cell_dims = tuple(dim for dim in forecast.case_dims if dim in feature)
    blocks, function = Blocks(_thickened(forecast, feature), operands), partial(function, kept=kept)
    if not blocks.is_lazy:
        return Tallies(blocks.run_now(function), cell_dims)
    partials, dims = blocks.run_lazily(function, "scores")
    axes = tuple(axis for axis, dim in enumerate(dims) if dim not in feature)
    return Tallies(add_up(_add, partials, axes, FAN_IN), cell_dims)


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


def _add(tallies: list[Any]) -> Any:
    return type(tallies[0])(*map(combine, zip(*tallies, strict=True)))


def _combine(partials: Any) -> Partial:
    return combine(flatten(partials))


def _entry(key: str, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
    return arrays[key]
