"""What keeps products physical, beside their bounds."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from xvarscale.forecast import Forecast
from xvarscale.inputs.intervals import accumulates_along
from xvarscale.kernels.moments import NEVER_WRITTEN
from xvarscale.model import Fitted
from xvarscale.model.survey import Shape, plausible_range
from xvarscale.reduce.deferred import is_lazy, later


def on_trained_scale(forecast: Forecast, fit: Fitted, units: tuple[float, float]) -> Forecast:
    """The forecast, which is refused as it is read if it is far from what an ``emos`` fit saw.

    θ alone is right on any scale. ``units`` lead from the forecast's to the model's.
    """
    if fit.settings.method != "emos" or "observed_count" not in fit.names:
        return forecast
    values = forecast.values
    first_member = tuple(slice(1 if dim == forecast.realization else None) for dim in values.dims)
    check = partial(_checked, forecast.name, first_member, units)
    scale = later(partial(_trained_scale, fit.settings), fit.arrays)
    if not is_lazy(values.data) and not is_lazy(scale):
        check(values.data, scale)
        return forecast
    import dask.array as da

    data, axes = da.asarray(values.data), tuple(range(values.ndim))
    scale_axes = () if is_lazy(scale) else None
    data = da.blockwise(check, axes, data, axes, scale, scale_axes, meta=data._meta)
    return replace(forecast, values=values.copy(deep=False, data=data))


def _trained_scale(settings: Any, arrays: Any) -> np.ndarray:
    return np.array([*plausible_range(settings, arrays), Shape.of(arrays).mean])


def _checked(name: str, index: Any, units: tuple[float, float], block: Any, scale: Any) -> Any:
    lowest, highest, usual = (scale - units[1]) / units[0]
    values = np.asarray(block)[index]
    far = np.atleast_1d(values)[np.atleast_1d((values < lowest) | (values > highest))]
    if (far := far[np.isfinite(far) & (far != NEVER_WRITTEN)]).size:
        raise ValueError(
            f"{name!r} has the value {far[0]:.4g}, but its model was trained on values near "
            f"{usual:.4g}. If it was converted, correct its `units` attribute; if it is an anomaly "
            "or another quantity, fit a model on that."
        )
    return block


def never_falling(product: xr.Variable, forecast: Forecast, bounds: xr.Variable) -> xr.Variable:
    """A product of totals since the start, raised to its highest value at any earlier lead.

    Totals without a lower bound, such as those of a heat flux, may fall and are left alone.
    """
    dim = accumulates_along(forecast.values)
    if dim not in product.dims:
        return product
    order = np.argsort(forecast.values[dim].values)
    raise_block = partial(_running_maximum, product.get_axis_num(dim), order)
    if not is_lazy(product.data):
        return product.copy(deep=False, data=raise_block(product.data, bounds.values))
    import dask.array as da

    whole, axes = product.data.rechunk({product.get_axis_num(dim): -1}), range(product.ndim)
    operands = whole, tuple(axes), da.asarray(bounds.data), (product.ndim,)
    raised = da.blockwise(raise_block, tuple(axes), *operands, concatenate=True, meta=whole._meta)
    return product.copy(deep=False, data=raised.rechunk(product.data.chunks))


def _running_maximum(axis: int, order: np.ndarray, block: np.ndarray, bounds: Any) -> np.ndarray:
    if bounds[0] < 0:
        return block
    highest = np.fmax.accumulate(block.take(order, axis), axis).take(np.argsort(order), axis)
    return np.maximum(block, highest)  # which keeps the gaps
