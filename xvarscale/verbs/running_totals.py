"""Products of totals since the start, which must not fall with the lead."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from xvarscale.align.intervals import accumulates_along
from xvarscale.cases import Forecast
from xvarscale.engine.deferred import as_deferred, is_lazy


def never_falling(product: xr.Variable, forecast: Forecast, bounds: Any) -> xr.Variable:
    """A product of totals since the start, raised to its highest value at any earlier lead.

    Totals without a lower bound, such as those of a heat flux, may fall and are left alone.
    """
    dim = accumulates_along(forecast.values)
    if dim not in product.dims:
        return product
    order = np.argsort(forecast.values[dim].values)
    raise_block = partial(_running_maximum, product.get_axis_num(dim), order)
    if not is_lazy(product.data):
        return product.copy(deep=False, data=raise_block(product.data, bounds))
    import dask.array as da

    whole, axes = product.data.rechunk({product.get_axis_num(dim): -1}), range(product.ndim)
    operands = whole, tuple(axes), as_deferred(bounds), ()
    raised = da.blockwise(raise_block, tuple(axes), *operands, concatenate=True, meta=whole)
    return product.copy(deep=False, data=raised.rechunk(product.data.chunks))


def _running_maximum(axis: int, order: np.ndarray, block: np.ndarray, bounds: Any) -> np.ndarray:
    if bounds[0] < 0:
        return block
    highest = np.fmax.accumulate(block.take(order, axis), axis).take(np.argsort(order), axis)
    return np.maximum(block, highest)  # which keeps the gaps
