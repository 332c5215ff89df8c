"""From totals and means that run on from step to step, to values per step."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Sequence

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from xvarscale.align.amounts import is_often_total
from xvarscale.align.forecasts import as_names, variable_of
from xvarscale.align.intervals import (
    STATED,
    Interval,
    Timed,
    in_milliseconds,
    interval_of,
    statistic_of,
    timing_of,
    with_interval,
)
from xvarscale.cases import DATA_LIMIT
from xvarscale.conventions import calendars
from xvarscale.conventions.roles import find_realization
from xvarscale.io.chunking import TARGET_BYTES, block_shape, read_in_chunks
from xvarscale.model.bounds import suggested_bounds
from xvarscale.verbs.preparing import (
    HOUR_MS,
    Steps,
    fields_along,
    on_dataset,
    values_of,
    with_values,
    without_time_bounds,
)


@on_dataset
def deaccumulate(
    data: xr.Dataset, variables: str | Sequence[str] | None = None, reset: str | None = None
) -> xr.Dataset:
    """See `VarScaleAccessor.deaccumulate`."""
    data, steps = Steps.of(data)
    names = fields_along(data, steps.dim) if variables is None else as_names(variables, "variables")
    arrays = [variable_of(data, name, "variables") for name in names]
    fields = [timing_of(_with_whole_series(array, steps.dim), data) for array in arrays]
    if running := _running(fields, steps, variables is not None, reset):
        return _per_step(data, steps, running)
    if any(field.interval for field in fields):
        return data  # they are values per step already
    if len(fields) == 1 and fields[0].course == "totals":  # whatever its name
        return _per_step(data, steps, _running(fields, steps, True))
    raise ValueError(
        f"none of {names} seems to run on along {steps.dim!r}. If one is a total or a mean since "
        "the start, name it with variables=; if it restarts at regular leads, pass reset='6h' or so"
    )


def without_running_totals(data: xr.Dataset) -> xr.Dataset:
    """`deaccumulate`, if anything needs it."""
    data, steps = Steps.of(data)
    arrays = [_with_whole_series(data[name], steps.dim) for name in fields_along(data, steps.dim)]
    running = _running([timing_of(array, data) for array in arrays], steps, False)
    return _per_step(data, steps, running) if running else data


def _running(
    fields: list[Timed], steps: Steps, are_named: bool, reset: str | None = None
) -> dict[Timed, np.ndarray]:
    found = {field: _window_begins(field, steps, are_named, reset) for field in fields}
    return {field: begins for field, begins in found.items() if begins is not None}


def _window_begins(
    field: Timed, steps: Steps, is_named: bool, reset: str | None
) -> np.ndarray | None:
    """When each value's window begins, on the scale of `steps.hours`; None if none runs on."""
    array, ends = field.array, steps.hours
    if reset is not None and (is_named or field.is_sum):
        every = pd.Timedelta(reset) / pd.Timedelta(hours=1)
        if not every > 1e-3 or not steps.from_start:
            raise ValueError(
                f"reset={reset!r} needs a length such as '6h', and the forecast's start"
            )
        return np.maximum(np.ceil(ends / every) - 1, 0) * every
    if (interval := field.interval) is not None:
        lengths = (in_milliseconds(interval.end) - in_milliseconds(interval.begin)) / HOUR_MS
        begins = ends - steps.along(lengths)
        runs_on = (begins[1:] == begins[:-1]).any() or interval.since_start
        return begins if runs_on and interval.statistic in ("sum", "mean") else None
    if not (is_named or field.is_sum):
        return None
    course = field.course if field.is_sum else None
    if course == "restarting totals" or (course == "amounts" and is_named):
        raise ValueError(
            f"{array.name!r} falls along {steps.dim!r}, so it is no total since the start. If it "
            "starts again from zero at regular leads, say so, as in reset='6h'"
        )
    if is_named or course == "totals" or (course is None and is_often_total(array)):
        return np.full(ends.size, 0 if steps.from_start else -np.inf)
    return None


def _per_step(data: xr.Dataset, steps: Steps, running: dict[Timed, np.ndarray]) -> xr.Dataset:
    ends, dim = steps.hours, steps.dim
    result, lengths = without_time_bounds(data, dim), np.zeros(0)
    names = [field.array.name for field in running]
    for name, (field, begin) in zip(names, running.items(), strict=True):
        runs_on = np.append(False, (begin[1:] == begin[:-1]) & (ends[:-1] > begin[:-1]))
        own = np.where(runs_on, np.diff(ends, prepend=np.nan), ends - begin)
        own = np.where(np.isfinite(own) & (own > 0), own, np.nan)
        if lengths.size and not np.array_equal(lengths, own, equal_nan=True):
            raise ValueError(f"{names} cover different steps; deaccumulate each on its own")
        lengths = own
        array = values_of(field.array)
        # A mean times the length of its window is a total.
        is_mean = statistic_of(array.attrs) == "mean"
        share = (ends - begin) / lengths if is_mean else lengths / lengths
        earlier = np.where(runs_on, share - 1 if is_mean else 1, 0)
        floor = 0 if suggested_bounds(str(name), array.attrs, {}) else -np.inf
        amounts = _differences(array.variable, dim, np.stack([share, earlier], axis=1), floor)
        result[name] = with_values(array, amounts)
        result = _stamped(result, name, steps, lengths, "mean" if is_mean else "sum")
    others = [name for name in fields_along(data, dim) if name not in names]
    for name in others:
        result[name].attrs = _keeping_its_interval(data, name, steps, lengths)
    # Lead 0 ends no step.
    return result.isel({dim: slice(int(np.isnan(lengths[0]) and not others), None)})


def _stamped(
    data: xr.Dataset, name: Hashable, steps: Steps, lengths: np.ndarray, statistic: str
) -> xr.Dataset:
    if steps.valid is None:
        data[name].attrs["cell_methods"] = f"time: {statistic}"
        return data
    back = xr.Variable(steps.dim, np.nan_to_num(lengths)).set_dims(steps.valid.sizes)
    begin = calendars.add_duration(steps.valid.values, calendars.duration(-back.values, "hour"))
    interval = Interval(xr.Variable(back.dims, begin), steps.valid, statistic)
    return data.assign({name: with_interval(data[name], interval)})


def _keeping_its_interval(
    data: xr.Dataset, name: Hashable, steps: Steps, lengths: np.ndarray
) -> dict:
    """Attributes that keep the totals' new bounds from being taken for another variable's."""
    attrs = data[name].attrs
    if STATED in attrs or steps.valid is None:
        return attrs
    if (interval := interval_of(data[name], data)) is None:
        return attrs
    own = steps.along(in_milliseconds(interval.end) - in_milliseconds(interval.begin)) / HOUR_MS
    if np.array_equal(np.nan_to_num(lengths), own):
        return attrs
    if np.unique(own[own > 0]).size != 1:
        raise ValueError(
            f"{name!r} covers other intervals than the steps along {steps.dim!r}; select the "
            "totals first, or name it in variables= if it runs on too"
        )
    return attrs | {STATED: f"{own.max():g} hours before"}


def _with_whole_series(array: xr.DataArray, dim: Hashable) -> xr.DataArray:
    """Files that are still unread, in blocks that need no other and so never wait in memory."""
    whole = {
        name: array.sizes[name] for name in (dim, find_realization(array)) if name in array.dims
    }
    stored = {**array.encoding.get("preferred_chunks", {}), **whole}
    block = block_shape(array.sizes, array.dtype.itemsize, stored, dim, target=2 * TARGET_BYTES)
    chunks = da.core.normalize_chunks(tuple(block[name] for name in array.dims), array.shape)
    return read_in_chunks(array, dict(zip(array.dims, chunks, strict=True)))


def _differences(
    variable: xr.Variable, dim: Hashable, shares: np.ndarray, floor: float
) -> xr.Variable:
    """A share of each value less a share of the one before, and at least `floor`."""
    axis, data = variable.get_axis_num(dim), variable.data
    dtype = np.result_type(data.dtype, np.float32)
    edges = np.cumsum((0, *variable.chunksizes.get(dim, [len(shares)])))
    subtract = functools.partial(_subtract, axis, edges, shares.astype(dtype), floor)
    if variable.chunks is None:
        return xr.Variable(variable.dims, subtract(data))
    # The step before each chunk. The first has none, and takes no share of its stand-in.
    before = [variable[{dim: slice(max(edge - 1, 0), max(edge, 1))}].data for edge in edges[:-1]]
    before = [da.concatenate(before, axis)] if len(before) > 1 else []
    made = da.map_blocks(
        subtract, data, *before, chunks=data.chunks, meta=np.empty((0,) * data.ndim, dtype)
    )
    return xr.Variable(variable.dims, made)


def _subtract(
    axis: int,
    edges: np.ndarray,
    shares: np.ndarray,
    floor: float,
    block: np.ndarray,
    before: np.ndarray | None = None,
    block_id: tuple[int, ...] | None = None,
) -> np.ndarray:
    from xvarscale.align.loops import subtract_earlier

    def as_series(values: np.ndarray) -> np.ndarray:
        shape = (
            math.prod(block.shape[:axis]),
            values.shape[axis],
            math.prod(block.shape[axis + 1 :]),
        )
        return np.ascontiguousarray(values, shares.dtype).reshape(shape)

    totals, first = as_series(block), edges[block_id[axis] if block_id else 0]
    out, limits = np.empty_like(totals), np.array([floor, DATA_LIMIT], shares.dtype)
    subtract_earlier(
        totals, totals if before is None else as_series(before), shares[first:], *limits, out
    )
    return out.reshape(block.shape)
