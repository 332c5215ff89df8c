"""Results with a value per case or per member."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from xvarscale.forecast import EnsembleMoments, Forecast
from xvarscale.kernels.moments import moments
from xvarscale.reduce.blocks import Blocks, Operands, flatten


def map_cases(
    function: Callable[..., Sequence[np.ndarray]],
    forecast: Forecast,
    operands: Operands,
    dtypes: Sequence[Any],
    *,
    per_member: bool = False,
    leading: Mapping[str, int] | None = None,
) -> list[xr.Variable]:
    """The arrays that ``function(source, **operands)`` returns, one of each of ``dtypes``.

    They have the case dims, and with ``per_member`` the member dim, in the forecast's order.
    Before those come any ``leading`` dims, which an operand must have too.
    """
    sizes: dict[Any, int] = dict(leading or {}) | dict(forecast.values.sizes)
    blocks = Blocks(forecast, operands)
    dims = tuple(dim for dim in sizes if per_member or dim != forecast.realization)
    if 0 in sizes.values():
        return [xr.Variable(dims, np.empty([sizes[dim] for dim in dims], kind)) for kind in dtypes]
    member_axis = dims.index(forecast.realization) if per_member else None
    takers = [partial(_take, i, member_axis, not forecast.case_dims) for i in range(len(dtypes))]
    if not blocks.is_lazy:
        results = blocks.run_now(function)
        return [xr.Variable(dims, take(tuple(results))) for take in takers]
    import dask.array as da

    results, result_dims = blocks.run_lazily(partial(_as_tuple, function), "cases")
    metas = [np.empty((0,) * len(dims), dtype) for dtype in dtypes]
    return [
        xr.Variable(dims, da.blockwise(take, dims, results, result_dims, meta=meta))
        for take, meta in zip(takers, metas, strict=True)
    ]


def _as_tuple(function: Callable[..., Sequence[np.ndarray]], *args: Any, **kwargs: Any) -> Any:
    return tuple(function(*args, **kwargs))


def _take(index: int, member_axis: int | None, is_lone_case: bool, results: Any) -> np.ndarray:
    """One result of a block, with the axes that the forecast has."""
    result = flatten(results)[0][index]
    if is_lone_case:  # it was given an axis
        result = result.squeeze(-1 if member_axis is None else 0)
    return result if member_axis is None else np.moveaxis(result, -1, member_axis)


def as_moments(forecast: Forecast) -> EnsembleMoments:
    """The forecast as float64 moments, for work that must visit each case more than once."""
    mean, variance, size = map_cases(moments, forecast, {}, (np.float64, np.float64, np.int32))
    return EnsembleMoments(
        forecast.name,
        xr.DataArray(mean),
        spread=xr.DataArray(variance),
        spread_is_variance=True,
        size=size,
        members=forecast.ensemble_size,
    )
