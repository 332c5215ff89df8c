"""Means, sums and extremes over days, weeks or months of valid time."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

import numpy as np
import xarray as xr

from xvarscale.align.calendar_periods import Period, as_dates, windows_of
from xvarscale.align.gather import gather
from xvarscale.align.intervals import (
    Interval,
    adds_up,
    in_milliseconds,
    interval_of,
    statistic_of,
    with_interval,
)
from xvarscale.align.observations import RECORD, STATISTICS, Chunks, Windows, reduced
from xvarscale.conventions import calendars
from xvarscale.conventions.calendars import DAY_MS
from xvarscale.conventions.coordinates import Labels
from xvarscale.conventions.units import is_direction
from xvarscale.verbs.deaccumulate import without_running_totals
from xvarscale.verbs.preparing import (
    HOUR_MS,
    Steps,
    fields_along,
    on_dataset,
    values_of,
    with_values,
)

_MONTH_NUMBER = "forecastMonth"  # 1 is a forecast's first whole month


@on_dataset
def aggregate(
    data: xr.Dataset,
    period: str,
    how: str | Mapping[str, str] | None = None,
    offset: str | None = None,
) -> xr.Dataset:
    """See `VarScaleAccessor.aggregate`."""
    cutter = Period.parse(period, offset)
    data, steps = Steps.of(without_running_totals(data))
    names, valid = fields_along(data, steps.dim), steps.valid
    if not names or valid is None or calendars.calendar_of(valid.values) is None:
        raise ValueError(
            "aggregate needs values with dates; give a forecast's start as a coordinate"
        )
    if isinstance(how, Mapping) and (unknown := [name for name in how if name not in names]):
        raise KeyError(f"how= names {unknown}; choose from {names}")
    spans = {name: _spans(data[name], interval_of(data[name], data), steps) for name in names}
    if steps.from_start:
        starts = steps.by_start(in_milliseconds(valid))[:, 0] - steps.hours[0] * HOUR_MS
    else:
        starts = np.min([begin[:, 0] for begin, _ in spans.values()], axis=0)
    last = np.max([end[:, -1] for _, end in spans.values()], axis=0)
    date = valid.values.ravel()[:1]
    labels, begin, end = cutter.cut(starts, last, steps.from_start, date)

    roles = Labels.of(data, "the data").roles
    dim = _MONTH_NUMBER if steps.from_start and not cutter.length else steps.dim
    sizes = {**steps.starts, dim: labels.size}

    def dates(times: np.ndarray) -> xr.Variable:
        return xr.Variable(tuple(sizes), as_dates(times, date).reshape(tuple(sizes.values())))

    result = data.drop_dims([steps.dim])
    if not steps.from_start:
        result.coords[dim] = dim, as_dates(labels, date), {"standard_name": "time"}
    elif not cutter.length:
        result.coords[dim] = labels.astype(int)
    elif dim == roles.valid:
        result.coords[dim] = dim, as_dates(starts + labels, date), {"standard_name": "time"}
    else:
        leads = calendars.duration(labels / 1000, "second")
        result.coords[dim] = dim, leads, {"standard_name": "forecast_period"}
        if roles.valid:  # a reforecast's dates may be nowhere else
            result.coords[roles.valid] = dates(starts[:, None] + labels)
    for name in names:
        statistic = _statistic(data[name], how.get(str(name)) if isinstance(how, Mapping) else how)
        windows = windows_of(spans[name], (begin, end), statistic)
        if not windows.first.size:
            raise ValueError(
                f"the steps of {name!r} fill no period of {period!r} exactly. Choose a period that "
                "is made of whole steps, and move its edges onto theirs with offset=, as in '6h'"
            )
        values = _reduced(values_of(data[name]).variable, windows, steps, sizes)
        result[name] = with_values(data[name], values)
        result[name] = with_interval(
            _not_a_point(result[name]), Interval(dates(begin), dates(end), statistic)
        )
    if dim != _MONTH_NUMBER:
        before = cutter.length if steps.from_start else 0
        result = _with_cf_bounds(result, dim, before, np.nanmax(end - begin, axis=0))
    return result


def _with_cf_bounds(
    data: xr.Dataset, dim: Hashable, before: float, lengths: np.ndarray
) -> xr.Dataset:
    """The same bounds in the form that other programs read."""
    reach = np.stack([0 * lengths, lengths], axis=1) - before
    labels, moves = data[dim].values[:, None], calendars.duration(reach / 1000, "second")
    is_lead = labels.dtype.kind == "m"
    bounds = labels + moves if is_lead else calendars.add_duration(labels, moves)
    encoding = {"units": "seconds" if is_lead else "seconds since 1970-01-01"}
    data = data.assign_coords({f"{dim}_bounds": ((dim, "bounds"), bounds, None, encoding)})
    data[dim].attrs["bounds"] = f"{dim}_bounds"
    data[dim].encoding |= encoding
    return data


def _statistic(array: xr.DataArray, how: str | None) -> str:
    if how is None:
        own = statistic_of(array.attrs)
        how = "sum" if adds_up(array) else str(own) if own in STATISTICS else "mean"
    if (how := {"max": "maximum", "min": "minimum"}.get(how, how)) not in STATISTICS:
        raise ValueError(f'how={how!r} is not "mean", "sum", "min" or "max"')
    if is_direction(str(array.name), array.attrs):
        raise ValueError(f"{array.name!r} is a direction, which has no {how}; use drop_vars on it")
    return how


def _not_a_point(array: xr.DataArray) -> xr.DataArray:
    methods = str(array.attrs.get("cell_methods", "")).replace("time: point", "")
    return array.assign_attrs(cell_methods=methods.strip())


def _spans(
    array: xr.DataArray, interval: Interval | None, steps: Steps
) -> tuple[np.ndarray, np.ndarray]:
    """The time that each value stands for: its interval, or else one step."""
    if interval is not None:
        return steps.by_start(in_milliseconds(interval.begin)), steps.by_start(
            in_milliseconds(interval.end)
        )
    assert steps.valid is not None
    stamps, gaps = steps.by_start(in_milliseconds(steps.valid)), np.diff(steps.hours) * HOUR_MS
    if not gaps.size:
        raise ValueError(f"{array.name!r} has one time and no bounds, so its length is unknown")
    # A forecast's steps only lengthen and a record's are even. Any other long one is a hole.
    if steps.from_start:
        gaps[-1] = gaps[-2:].min()
        gaps = np.round(np.minimum.accumulate(gaps[::-1])[::-1])
    else:
        gaps = np.round(np.minimum(gaps, np.quantile(gaps, 0.5, method="lower")))
    is_dated = not steps.from_start and not (stamps % DAY_MS).any()
    if adds_up(array) and not is_dated:  # an amount is stamped when it is read
        since_start = min(gaps[0], steps.hours[0] * HOUR_MS) if steps.from_start else gaps[0]
        return stamps - np.append(since_start, gaps), stamps
    begin = stamps - stamps[:, :1] % min(gaps[0], DAY_MS)
    return begin, begin + np.append(gaps, gaps[-1])


def _reduced(
    variable: xr.Variable, windows: Windows, steps: Steps, sizes: Mapping[Hashable, int]
) -> xr.Variable:
    """The windows' statistics, on `sizes` in place of the starts and steps."""
    timely = {**steps.starts, steps.dim: steps.hours.size}
    variable = variable.set_dims({**variable.sizes, **timely})
    cells = {dim: size for dim, size in variable.sizes.items() if dim not in timely}
    in_place = {dim: xr.Variable(dim, np.arange(size)) for dim, size in cells.items()}

    def read(records: np.ndarray, chunks: Chunks) -> xr.Variable:
        places = np.unravel_index(records, tuple(timely.values()))
        picks = {dim: xr.Variable(RECORD, place) for dim, place in zip(timely, places, strict=True)}
        return gather(variable, picks | in_place, {RECORD: records.size, **cells}, chunks)

    values, position = reduced(windows, read, cells, variable.chunks is not None)
    position = xr.Variable(tuple(sizes), position.values.reshape(tuple(sizes.values())))
    made = list(sizes)[-1]
    order = {
        d: (cells | dict(sizes))[d] for d in (made if d == steps.dim else d for d in variable.dims)
    }
    chunks = {}
    if variable.chunks is not None:
        chunks = {**variable.chunksizes, **values.chunksizes}
        most = max(values.chunksizes[RECORD]) if not steps.starts else max(chunks[steps.dim])
        chunks[made] = tuple(np.diff([*range(0, sizes[made], most), sizes[made]]).tolist())
    found = gather(values, {RECORD: position} | in_place, order, chunks)
    return found.astype(np.result_type(variable.dtype, np.float32))
