"""A larger ensemble, from the forecasts of earlier starts for the same times."""

from __future__ import annotations

from numbers import Integral

import numpy as np
import pandas as pd
import xarray as xr

from xvarscale.align.gather import gather
from xvarscale.align.intervals import Interval, accumulates_along, in_milliseconds, interval_of
from xvarscale.align.times import decoded
from xvarscale.conventions.coordinates import Labels
from xvarscale.conventions.roles import find_realization
from xvarscale.verbs.preparing import (
    HOUR_MS,
    Steps,
    fields_along,
    on_dataset,
    values_of,
    with_values,
)


@on_dataset
def lagged(data: xr.Dataset, n: int) -> xr.Dataset:
    """See `VarScaleAccessor.lagged`."""
    data, steps = Steps.of(data)
    labels = Labels.of(data, "the forecast")
    dims = labels.dims_of(labels.roles.start)
    if len(dims) != 1 or dims[0] == steps.dim or steps.valid is None:
        raise ValueError(
            f"lagged needs a dim of starts and one of leads, but found {list(data.dims)}"
        )
    if not isinstance(n, Integral) or not 1 <= n <= data.sizes[dims[0]]:
        raise ValueError(f"n={n!r} is not a count of starts from 1 to {data.sizes[dims[0]]}")
    start, member = dims[0], find_realization(data)
    count = 1 if member is None else data.sizes[member]
    names = fields_along(data, steps.dim if member is None else member)
    names = [name for name in names if {start, steps.dim} <= set(data[name].dims)]

    lag = xr.Variable(member or "member", np.arange(n).repeat(count), {"long_name": "starts back"})
    started = decoded(labels.coords[labels.roles.start]).values
    order = np.argsort(started, kind="stable")
    rank = xr.Variable(start, np.argsort(order)) - xr.Variable(lag.dims, np.arange(n))
    each_member = {lag.dims[0]: lag.values}
    earlier = rank.copy(data=np.where(rank.values < 0, -1, order[np.maximum(rank.values, 0)]))
    result = data.drop_dims(member) if member else data.copy()
    result.coords[lag.dims[0]] = lag.dims, np.arange(lag.size), {"standard_name": "realization"}
    result.coords["lag"] = lag
    for name in names:
        array = values_of(data[name]).variable
        sizes = {**array.sizes, **lag.sizes}
        chunks = {dim: cuts for dim, cuts in array.chunksizes.items() if dim != member}
        picks = {dim: xr.Variable(dim, np.arange(size)) for dim, size in array.sizes.items()}
        picks[start] = earlier[each_member]
        if member:
            picks[member] = xr.Variable(member, np.tile(np.arange(count), n))
        interval = interval_of(data[name], data) or Interval(steps.valid, steps.valid, "point")
        begin, end = in_milliseconds(interval.begin), in_milliseconds(interval.end)
        is_total = interval.since_start or bool(accumulates_along(data[name]))
        key = end if is_total else end + 1j * begin
        step = _find(key, key, earlier, steps)[each_member]
        if n > 1 and not ((step >= 0) & (lag > 0)).any():
            raise ValueError(
                f"no two starts of {name!r} forecast the same time. The leads must reach past the "
                "next start, and the starts must be a whole number of steps apart"
            )
        values = gather(array, picks | {steps.dim: step}, sizes, chunks)
        if is_total:  # an earlier run has gathered some before this one starts
            origin = _find(end, end[{steps.dim: 0}] - steps.hours[0] * HOUR_MS, earlier, steps)
            kept = {dim: size for dim, size in sizes.items() if dim != steps.dim}
            head_start = gather(array, picks | {steps.dim: origin[each_member]}, kept, chunks)
            values = (values - head_start.where(lag > 0, 0)).astype(values.dtype)
        result[name] = with_values(data[name], values)
    return result


def _find(
    held: xr.Variable, wanted: xr.Variable, earlier: xr.Variable, steps: Steps
) -> xr.Variable:
    """The step at which each `earlier` start holds the `wanted` time, or -1."""
    start = earlier.dims[0]
    shape = {start: earlier.shape[0], **steps.starts}
    rows = xr.Variable(
        tuple(shape), np.arange(np.prod([*shape.values()])).reshape([*shape.values()])
    )
    held = held.set_dims({**shape, steps.dim: steps.hours.size})
    index = pd.MultiIndex.from_arrays([rows.values.repeat(steps.hours.size), held.values.ravel()])
    asked = xr.broadcast(
        xr.DataArray(rows[{start: earlier}].where(earlier >= 0, -1)), xr.DataArray(wanted)
    )
    (known,) = np.nonzero(~np.isnan(held.values.ravel()))
    found = index[known].get_indexer(
        pd.MultiIndex.from_arrays([part.values.ravel() for part in asked])
    )
    found = np.where(found < 0, -1, known[found] % steps.hours.size)
    return xr.Variable(asked[0].dims, found.reshape(asked[0].shape))
