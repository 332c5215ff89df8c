"""When each forecast verifies, and when each observation was made."""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from xvarscale.align.labels import align_to
from xvarscale.cases import Either
from xvarscale.conventions import calendars
from xvarscale.conventions.coordinates import (
    FEW_CHUNKS,
    Labels,
    chunk_count,
    read,
    show_coord,
    spread_over,
)
from xvarscale.conventions.roles import TABLE, holds_dates, with_labels
from xvarscale.conventions.roles import lead_unit as stated_unit
from xvarscale.conventions.units import MONTHS_IN, time_unit

_SPOT_CHECKS = 32


class UnknownTimeError(ValueError):
    """The labels do not say when the forecasts verify."""

    def __init__(self, labels: Labels, reason: str) -> None:
        super().__init__(
            f"cannot tell when {labels.owner} verifies: {reason}. Pass valid_time=, a coordinate's "
            "name or a DataArray such as start + lead; from the shell, a lead unit or offset"
        )


Valid = xr.Variable | UnknownTimeError


def valid_time_from_lead(
    data: xr.Dataset | xr.DataArray,
    *,
    lead_unit: str | None = None,
    offset: float | str | None = None,
) -> xr.DataArray:
    """Start + lead + offset, to pass as ``valid_time=``.

    Parameters
    ----------
    data
        The forecasts.
    lead_unit
        The unit of a numeric lead, from ``"seconds"`` to ``"years"``; by default its `units`.
    offset
        A number in the lead's unit, or text with its own, as in ``"-12 hours"``.
    """
    data = with_labels(data)
    labels = Labels.of(data, "the forecast")
    roles = labels.roles
    unit = None if lead_unit is None else _known_unit(lead_unit)
    if unit is None and roles.valid in labels.coords:
        origin, steps = labels.coords[roles.valid], []
    else:
        origin, steps = _start(labels), [_lead(labels, unit)]
    if offset is not None:
        text = str(offset).strip()
        number = text.rstrip("abcdefghijklmnopqrstuvwxyzDH")
        unit = text[len(number) :] or (steps[0][1] if steps else _lead(labels, None)[1])
        try:
            steps.append((xr.Variable((), float(number)), _known_unit(unit)))
        except ValueError as error:
            raise ValueError(
                f"offset {offset!r} is not a number with a unit of time, as in '-12 hours'"
            ) from error
    valid = _shifted(labels, origin, steps)
    coords = {name: data.coords[name] for name in valid.dims if name in data.coords}
    return xr.DataArray(valid, coords=coords, name="valid_time")


def _known_unit(units: str | None) -> str:
    if (unit := time_unit(units)) is None:
        raise ValueError(
            f"{units!r} is not a unit of time; use seconds, minutes, hours, days, pentads, weeks, "
            "months, seasons or years"
        )
    return unit


def decoded(coord: xr.Variable) -> xr.Variable:
    """A time coordinate in memory, as datetime64, cftime or plain numbers."""
    return xr.Variable(coord.dims, calendars.dates(coord), fastpath=True)


def given_times(forecast: xr.DataArray, labels: Labels, given: str | xr.DataArray) -> xr.Variable:
    """The argument ``valid_time=`` on the forecast's dims."""
    if isinstance(given, xr.DataArray):
        loaded = given.copy(data=read(given.variable)) if given.chunks else given
        valid = decoded(align_to(loaded, forecast, "valid_time"))
    elif not isinstance(given, str):
        raise TypeError(
            f"valid_time= takes a coordinate's name or a DataArray, not {type(given).__name__}"
        )
    elif given in labels.coords:
        valid = decoded(labels.coords[given])
    else:
        raise KeyError(
            f"valid_time: {labels.owner} has no coordinate {given!r}; "
            f"choose from {list(labels.coords)}"
        )
    if valid.dtype.kind not in "fiu" and not holds_dates(valid):
        raise TypeError(f"valid_time= must hold dates or years, not {show_coord(valid)}")
    start = labels.coords.get(labels.roles.start)
    if start is not None and start.dtype.kind == valid.dtype.kind == "M":
        leads = np.abs((valid - decoded(start)).values)
        if ((leads > np.timedelta64(0, "s")) & (leads < np.timedelta64(1, "s"))).any():
            raise ValueError(
                f"valid_time= is less than a second after the start of {labels.owner}: a number "
                "added to a date counts nanoseconds. Multiply it by np.timedelta64(1, 'h') or so"
            )
    return valid


def with_valid_times_at_hand(data: Either) -> Either:
    """Put start + lead in place of a valid-time coordinate that has too many chunks to read.

    CF defines it as that sum; it is kept if chunks from all along it say otherwise.
    """
    if max(map(chunk_count, data.coords.variables.values()), default=0) <= FEW_CHUNKS:
        return data
    labels = Labels.of(data, "the forecast")
    stored = labels.coords.get(labels.roles.valid)
    if stored is None or stored.chunks is None:
        return data
    try:
        summed = after_start(labels)
    except UnknownTimeError:
        return data
    if summed.sizes != stored.sizes:
        return data
    summed = xr.Variable(stored.dims, summed.transpose(*stored.dims).data, stored.attrs)
    dim = max(stored.dims, key=lambda dim: len(stored.chunksizes[dim]))
    spots = {dim: np.linspace(0, stored.sizes[dim] - 1, _SPOT_CHECKS).astype(int)}
    if not np.array_equal(read(stored.isel(spots)), summed.isel(spots).values):
        return data
    return data.assign_coords({labels.roles.valid: summed})  # type: ignore[return-value]


def forecast_times(labels: Labels, attrs: Mapping) -> xr.Variable:
    """The valid times that a forecast's labels and attributes imply."""
    roles = labels.roles
    if roles.valid in labels.coords:
        return decoded(labels.coords[roles.valid])
    for role, names in roles.ties.items():
        raise UnknownTimeError(labels, f"{names} could each be its {role} time")
    start, lead = _start(labels), _lead(labels, None)
    undeclared = labels.meanings[roles.start] is None and roles.lead not in labels.sizes
    if undeclared and roles.lead not in TABLE["time"]["start_beside"] and lead[0].values.any():
        raise UnknownTimeError(
            labels, f"beside {roles.lead!r}, {roles.start!r} may be the start or the valid time"
        )
    if numbers_months(labels, attrs):
        return numbered_months(labels)
    if lead[1] == "month" and may_count_from_one(labels) and start.dtype.kind not in "fiu":
        raise UnknownTimeError(
            labels,
            f"{roles.lead} = 1 may be the start's own month or the next. For its own, take "
            "valid_time_from_lead(forecast, offset=-1); for the next, offset=0",
        )
    return _shifted(labels, start, [lead])


def numbers_months(labels: Labels, attrs: Mapping) -> bool:
    """Whether the lead numbers calendar months, where 1 is the first whole month."""
    name = labels.roles.lead
    if name not in labels.coords or labels.coords[name].dtype.kind not in "fiu":
        return False
    return name in TABLE["time"]["month_numbers"] or (
        TABLE["time"]["month_numbers_attribute"] in attrs
        and stated_unit(labels.coords[name]) == "month"
    )


def numbered_months(labels: Labels) -> xr.Variable:
    """The middle of each month that such a lead numbers."""
    start, lead = decoded(_start(labels)), labels.coords[labels.roles.lead]
    first = xr.Variable(start.dims, calendars.month_ceiling(start.values))
    return _shifted(labels, first, [(xr.Variable(lead.dims, read(lead) - 0.5), "month")])


def may_count_from_one(labels: Labels) -> bool:
    """Whether nothing says if a lead of 1, in whole months or weeks, is the first or the second."""
    lead = read(labels.coords[labels.roles.lead])
    is_known = labels.roles.lead in TABLE["time"]["counted_from_zero"]
    return not is_known and bool(((lead % 1 == 0) & (lead > 0)).all())


def after_start(labels: Labels, lead: xr.Variable | None = None) -> xr.Variable:
    """The starts plus the forecast's lead, or plus other numbers in its unit."""
    own, unit = _lead(labels, None)
    return _shifted(labels, _start(labels), [(own if lead is None else lead, unit)])


def own_times(labels: Labels, forecast: Labels) -> Labels:
    """The observations' labels, without the scalar times that a Dataset hands on to them."""
    axes = [dim for dim in labels.sizes if dim in labels.coords and dim != labels.roles.lead]
    if any(map(labels.tells_time, axes)):
        labels = labels.without(
            name
            for name, coord in labels.coords.items()
            if not coord.ndim and labels.tells_time(name) and name != labels.roles.lead
        )
    roles = labels.roles
    counts_from_start = roles.start in labels.coords and (
        labels.meanings[roles.start] == "start" or roles.start == forecast.roles.start
    )
    if roles.lead is None or labels.dims_of(roles.lead) or counts_from_start:
        return labels
    return labels.without([roles.lead])


def observed_times(labels: Labels, forecast: Labels) -> xr.Variable | None:
    """When the observations were made; None if they do not say."""
    labels = own_times(labels, forecast)
    roles = labels.roles
    if roles.valid in labels.coords:
        return decoded(labels.coords[roles.valid])
    for role, names in roles.ties.items():
        raise ValueError(
            f"{names} could each be the {role} time of {labels.owner}; drop all but one"
        )
    if roles.start not in labels.coords:
        years = labels.coords.get("year")
        return decoded(years) if years is not None and "year" not in forecast.sizes else None
    if roles.lead is None:
        return decoded(labels.coords[roles.start])
    try:
        return after_start(labels)
    except UnknownTimeError:
        return None


def _start(labels: Labels) -> xr.Variable:
    """The times that leads count from."""
    if labels.roles.start not in labels.coords:
        raise UnknownTimeError(
            labels, f"none of its coordinates {list(labels.coords)} is a start or a valid time"
        )
    start = labels.coords[labels.roles.start]
    if not holds_dates(start):
        return start
    if labels.roles.lead in TABLE["time"]["month_numbers"]:
        start = xr.Variable(start.dims, calendars.month_ceiling(calendars.dates(start)))
    if (back := labels.coords.get(TABLE["time"]["reforecast_offset"])) is not None:
        return _shifted(labels, start, [(xr.Variable(back.dims, read(back)), "year")])
    hindcast = labels.coords.get(TABLE["time"]["reforecast_year"])
    return start if hindcast is None else _in_years_of(hindcast, decoded(start), labels)


def _in_years_of(hindcast: xr.Variable, start: xr.Variable, labels: Labels) -> xr.Variable:
    years = [xr.Variable(c.dims, calendars.years(calendars.dates(c))) for c in (hindcast, start)]
    if (years[0] < 1000).any():
        raise UnknownTimeError(labels, f"its hindcast dates {show_coord(hindcast)} are not years")
    back = 12.0 * (years[0] - years[1])
    moved = calendars.add_months(spread_over(start.values, start.dims, back.dims), back.values)
    return xr.Variable(back.dims, moved)


def _lead(labels: Labels, unit: str | None) -> tuple[xr.Variable, str | None]:
    """The lead and its unit, which timedeltas do without."""
    name = labels.roles.lead
    if name not in labels.coords:
        raise UnknownTimeError(
            labels, f"it starts at {labels.roles.start!r} but has no lead labels"
        )
    coord = labels.coords[name]
    lead = xr.Variable(coord.dims, read(coord), fastpath=True)
    if lead.dtype.kind == "m":
        return lead, None
    if lead.dtype.kind in "fiu":
        if name in TABLE["time"]["month_numbers"]:
            return lead - 0.5, "month"
        unit = unit or stated_unit(coord)
        if unit or not lead.values.any():
            return lead, unit or "year"
    raise UnknownTimeError(labels, f"its lead {name!r} = {show_coord(coord)} has no unit of time")


def _shifted(
    labels: Labels, origin: xr.Variable, steps: list[tuple[xr.Variable, str | None]]
) -> xr.Variable:
    spanned = {dim for part in (origin, *(step for step, _ in steps)) for dim in part.dims}
    dims = [dim for dim in labels.sizes if dim in spanned]
    times = spread_over(calendars.dates(origin), origin.dims, dims)
    months, durations = np.zeros(()), []
    for step, unit in steps:
        amount = spread_over(step.values, step.dims, dims)
        if unit in MONTHS_IN:
            months = months + amount.astype(np.float64) * MONTHS_IN[unit]
        else:
            durations.append(amount if unit is None else calendars.duration(amount, unit))

    if calendars.calendar_of(times) is None:
        if durations or times.dtype.kind not in "fiu" or (times > 9999).any():  # as 202001 is
            raise UnknownTimeError(
                labels, f"its starts {show_coord(origin)} are not dates or years"
            )
        return xr.Variable(dims, times + months / 12)  # plain numbers count years
    if months.ndim or months:
        times = calendars.add_months(times, months)
    for amount in durations:
        times = calendars.add_duration(times, amount)
    return xr.Variable(dims, times, fastpath=True)
