"""The interval of time that each value covers, and its statistic over that interval."""

from __future__ import annotations

import functools
import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass

import numpy as np
import xarray as xr

from xvarscale.align.amounts import Course, course, is_amount, is_often_total
from xvarscale.align.times import (
    UnknownTimeError,
    after_start,
    decoded,
    forecast_times,
    may_count_from_one,
    numbered_months,
    numbers_months,
)
from xvarscale.conventions import calendars
from xvarscale.conventions.coordinates import Labels, collapsed, read
from xvarscale.conventions.roles import STATED, TABLE, is_duration, lead_unit
from xvarscale.conventions.units import MONTHS_IN, SECONDS_IN, time_unit

EDGES = ("interval_begin", "interval_end")  # the coordinates that hold bounds on a DataArray
_HAS_EDGES = "varscale_has_edges"  # in the encoding, where no cell method says so
_SHARE_BEFORE = {"before": 1.0, "around": 0.5, "after": 0.0}
_TIME_METHOD = re.compile(r"(\w+): *(?=(?:\w+: *)*(\w+)\b(?!:))")
_TIME_NAME = re.compile(r"time|step|lead|period|month|day|^[LT]$")

Edges = tuple[xr.Variable, xr.Variable]
Holder = xr.Dataset | xr.DataArray | None


@dataclass(frozen=True, eq=False)
class Interval:
    """When the values of a variable begin and end, as dates on the same dims."""

    begin: xr.Variable
    end: xr.Variable
    statistic: str  # a CF cell method: sum, mean, maximum, minimum, ...
    since_start: bool = False


@dataclass(frozen=True, eq=False)
class Timed:
    """A forecast or its observations, with what places them in time."""

    array: xr.DataArray
    labels: Labels
    stamps: object  # the valid times, or whatever stands for their absence
    holder: Holder = None

    @functools.cached_property
    def times(self) -> xr.Variable | None:
        """The valid times, if they are dates."""
        if isinstance(self.stamps, xr.Variable) and calendars.calendar_of(self.stamps.values):
            return self.stamps
        return None

    @functools.cached_property
    def interval(self) -> Interval | None:
        """What each value covers, if anything says."""
        return None if self.times is None else _find_interval(self, self.times)

    @functools.cached_property
    def course(self) -> Course | None:
        """Whether a sample of the values looks like totals or like amounts."""
        dim, roles = _lead_dim(self.array, self.labels), self.labels.roles
        order = self.labels.coords.get(roles.lead or roles.valid)
        return None if dim is None else course(self.array, dim, order)

    @functools.cached_property
    def is_sum(self) -> bool:
        """Whether the values add up over time."""
        return adds_up(self.array)

    @property
    def are_totals(self) -> bool:
        """Whether the values are known to be sums since the start."""
        return self.interval is not None and self.interval.since_start


def interval_of(array: xr.DataArray, holder: Holder = None) -> Interval | None:
    """What each value covers; None for instants, and where nothing says.

    `holder` is the Dataset that the array came from, which may have its bounds.
    """
    return timing_of(array, holder).interval


def central_times(array: xr.DataArray, stamps: xr.Variable) -> xr.Variable:
    """The middle of each value's period, so that one stamped on 1 December may be November's."""
    interval = Timed(array, Labels.of(array, repr(array.name)), stamps).interval
    if interval is None or interval.since_start or set(interval.end.dims) != set(stamps.dims):
        return stamps
    begin, end = (in_milliseconds(edge) for edge in (interval.begin, interval.end))
    seconds = ((begin + end) / 2 - in_milliseconds(stamps)).fillna(0) // 1000
    return _moved(stamps, seconds, "second")


def summing_of(forecast: xr.DataArray) -> str | None:
    """Whether sums along several leads are ``"totals"`` since the start or ``"amounts"``."""
    if not adds_up(forecast):
        return None
    timed = timing_of(forecast, None)
    if forecast.sizes.get(_lead_dim(forecast, timed.labels), 1) < 2:
        return None
    if accumulates_along(forecast):
        return "totals"
    return "amounts" if timed.interval else None


def with_interval(array: xr.DataArray, interval: Interval) -> xr.DataArray:
    """An array that carries its interval through selections and files, in place of any other."""
    array = array.assign_coords(dict(zip(EDGES, (interval.begin, interval.end), strict=True)))
    stale = (STATED, "GRIB_stepType", "GRIB_stepRanges")
    array.attrs = {key: value for key, value in array.attrs.items() if key not in stale}
    if statistic_of(array.attrs) != interval.statistic:
        methods = f"{array.attrs.get('cell_methods', '')} time: {interval.statistic}"
        array.attrs["cell_methods"] = methods.strip()
    return array


def with_bounds(array: xr.DataArray, holder: xr.Dataset) -> xr.DataArray:
    """A Dataset's variable that keeps its time bounds, as a DataArray otherwise cannot."""
    edges = _from_bounds(array, Labels.of(array, repr(array.name)), holder)
    if edges is not None:
        array = array.assign_coords(dict(zip(EDGES, edges, strict=True)))
        array.encoding = array.encoding | {_HAS_EDGES: True}
    return array


def accumulates_along(forecast: xr.DataArray) -> str | None:
    """The dim of leads along which values are running totals since the start, if they are."""
    if not adds_up(forecast):
        return None
    timed = timing_of(forecast, None)
    is_total = timed.are_totals or (timed.interval is None and timed.course == "totals")
    dim = _lead_dim(forecast, timed.labels)
    return str(dim) if is_total and dim is not None else None


def timing_of(array: xr.DataArray, holder: Holder) -> Timed:
    """An array with the valid times that its labels give."""
    labels = Labels.of(array, repr(array.name))
    try:
        return Timed(array, labels, forecast_times(labels, array.attrs), holder)
    except UnknownTimeError:
        return Timed(array, labels, None, holder)


def statistics_of(attrs: Mapping) -> list[str]:
    """The CF cell methods over time, in the order in which they were applied."""
    if attrs.keys().isdisjoint(("cell_methods", *TABLE["statistics"])):
        return []
    text = re.sub(r"\(.*?\)", "", str(attrs.get("cell_methods", "")))
    if methods := [how for name, how in _TIME_METHOD.findall(text) if _TIME_NAME.search(name)]:
        return methods
    named = (names.get(attrs.get(key)) for key, names in TABLE["statistics"].items())
    return [*filter(None, named)][:1]


def statistic_of(attrs: Mapping) -> str | None:
    """What a value is of its interval, or ``point``, if the attributes say."""
    return next(reversed(statistics_of(attrs)), None)


def adds_up(array: xr.DataArray) -> bool:
    """Whether values are sums over time, by their attributes or else by their name."""
    statistic = statistic_of(array.attrs)
    return statistic == "sum" or (statistic is None and is_amount(array))


def _lead_dim(array: xr.DataArray, labels: Labels) -> Hashable | None:
    """The dim that runs through one forecast: its leads, or else its valid times."""
    roles = labels.roles
    dims = labels.dims_of(roles.lead)
    if roles.lead is None and (roles.start is not None or is_often_total(array)):
        dims = labels.dims_of(roles.valid)
    dims = tuple(dim for dim in dims if dim not in labels.dims_of(roles.start))
    return dims[0] if len(dims) == 1 else None


def lost_its_bounds(labels: Labels) -> bool:
    """Whether a time coordinate names a bounds variable, given that none was found."""
    return any(_bounds_name(labels, name) for name in (labels.roles.valid, labels.roles.lead))


def _find_interval(timed: Timed, valid: xr.Variable) -> Interval | None:
    array, labels, holder = timed.array, timed.labels, timed.holder
    statistic = statistic_of(array.attrs)
    if statistic == "point" and "cell_methods" in array.attrs and STATED not in array.attrs:
        return None
    is_sum, start = timed.is_sum, None
    edges = _from_attribute(array, labels, valid) or _from_bounds(array, labels, holder)
    is_sure = edges is not None
    edges = edges or _from_grib(array.attrs, labels, valid)
    if is_sum and (start := _starts(labels, valid)) is not None:
        is_total = edges is not None and _are_equal(edges[0], start)
        if is_sure and is_total and array.attrs.get(STATED) != "since start":
            is_total = np.unique((in_milliseconds(valid) - in_milliseconds(start)).values).size > 1
        is_total = is_total or (edges is None and array.attrs.get("GRIB_stepType") == "accum")
        # Attributes outlive diff() and cumsum(), so the values have the last word.
        if STATED not in array.attrs and (is_total or not is_sure):
            seen = timed.course
            if seen is not None and is_total != (seen == "totals"):
                is_total, edges = not is_total, None
        if is_total:
            return _interval(edges or (start, valid), "sum", labels, since_start=True)
    edges = edges or _from_lead_unit(array.attrs, labels, valid)
    if edges is None and statistic not in (None, "point") and _are_months(labels, valid):
        edges = _calendar_months(valid, 1)
    if edges is None:
        return None
    if statistic in (None, "point"):
        statistic = "sum" if is_sum else "mean"
    return _interval(edges, str(statistic), labels)


def _interval(edges: Edges, statistic: str, labels: Labels, since_start: bool = False) -> Interval:
    spanned = {**edges[0].sizes, **edges[1].sizes}
    sizes = {dim: size for dim, size in labels.sizes.items() if dim in spanned}
    begin, end = (collapsed(edge, [d for d in edge.dims if d not in sizes]) for edge in edges)
    return Interval(begin.set_dims(sizes), end.set_dims(sizes), statistic, since_start)


def _are_equal(first: xr.Variable, second: xr.Variable) -> bool:
    gap = in_milliseconds(first) - in_milliseconds(second)
    return not (np.abs(gap.values) > 0).any()


def in_milliseconds(dates: xr.Variable) -> xr.Variable:
    """Dates as numbers that can be subtracted and compared."""
    return xr.Variable(dates.dims, calendars.milliseconds(dates.values))


def _moved(dates: xr.Variable, amount: xr.Variable | float, unit: str) -> xr.Variable:
    times, by = xr.broadcast(xr.DataArray(dates), xr.DataArray(amount))
    step = calendars.duration(by.values, unit)
    return xr.Variable(times.dims, calendars.add_duration(times.values, step))


def lead_in_hours(labels: Labels) -> xr.Variable | None:
    """The lead, if it is a duration."""
    if (lead := labels.coords.get(labels.roles.lead)) is None:
        return None
    if lead.dtype.kind == "m":
        return xr.Variable(lead.dims, read(lead) / np.timedelta64(1, "h"))
    seconds = SECONDS_IN.get(lead_unit(lead) or "")
    return None if seconds is None else xr.Variable(lead.dims, read(lead) * (seconds / 3600))


def _starts(labels: Labels, valid: xr.Variable) -> xr.Variable | None:
    if (hours := lead_in_hours(labels)) is not None:
        return _moved(valid, -hours, "hour")
    start = labels.coords.get(labels.roles.start)
    is_dated = start is not None and calendars.calendar_of(calendars.dates(start))
    return decoded(start) if start is not None and is_dated else None


def _calendar_months(within: xr.Variable, count: int, before: int = 0) -> Edges:
    begin, end = (calendars.month_floor(within.values, on) for on in (-before, count - before))
    return xr.Variable(within.dims, begin), xr.Variable(within.dims, end)


def _around(valid: xr.Variable, length: float, unit: str, share_before: float) -> Edges:
    if unit in MONTHS_IN:
        months = round(length * MONTHS_IN[unit])
        if share_before == 1:  # the stamp is on the last day, or just after it
            return _calendar_months(_moved(valid, -1, "second"), months, months - 1)
        return _calendar_months(valid, months, int(months * share_before))
    begin = _moved(valid, -length * share_before, unit)
    return begin, _moved(begin, length, unit)


def _from_attribute(array: xr.DataArray, labels: Labels, valid: xr.Variable) -> Edges | None:
    if (text := array.attrs.get(STATED)) is None:
        return None
    if text == "since start" and (start := _starts(labels, valid)) is not None:
        return start, valid
    found = re.fullmatch(r"(\d+\.?\d*) *([a-zA-Z]+) +(before|around|after)", str(text).strip())
    if not found or not float(found[1]) or (unit := time_unit(found[2])) is None:
        raise ValueError(
            f"{labels.owner}: cannot read {STATED} = {text!r}. Write a length and where it lies "
            "from the time stamp, as in '6 hours before', '1 day after' or '1 month around'; or, "
            "if there is a start time, 'since start'"
        )
    return _around(valid, float(found[1]), unit, _SHARE_BEFORE[found[3]])


def _bounds_name(labels: Labels, name: Hashable) -> str | None:
    coord = labels.coords.get(name)
    return None if coord is None else coord.attrs.get("bounds", coord.encoding.get("bounds"))


def _from_bounds(array: xr.DataArray, labels: Labels, holder: Holder) -> Edges | None:
    """The bounds of the valid time or of the lead. They may be for a Dataset's other variables."""
    statistic = statistic_of(array.attrs)
    edges: Edges | None = None
    has_edges = statistic not in (None, "point") or _HAS_EDGES in array.encoding
    if has_edges and labels.coords.keys() >= set(EDGES):
        edges = decoded(labels.coords[EDGES[0]]), decoded(labels.coords[EDGES[1]])
    variables = holder.variables if isinstance(holder, xr.Dataset) else {}
    for name in (labels.roles.valid, labels.roles.lead):
        edges = edges or _edges_of(labels, name, variables.get(_bounds_name(labels, name)))
    if edges is None or _are_equal(*edges):
        return None
    if statistic in (None, "point") and not is_amount(array):
        others = [v for v in variables.values() if set(v.dims) == set(array.dims)]
        if any(statistic_of(other.attrs) not in (None, "point") for other in others):
            return None
    begin, end = edges
    if statistic != "sum" and calendars.begin_months(begin.values).all():
        # Some tools end a month on its last day.
        month = _calendar_months(end, 1)
        short = in_milliseconds(month[1]) - in_milliseconds(end)
        if _are_equal(month[0], begin) and (short.values <= calendars.DAY_MS).all():
            return month
    return edges


def _edges_of(labels: Labels, name: Hashable, bounds: xr.Variable | None) -> Edges | None:
    extra = [] if bounds is None else [dim for dim in bounds.dims if dim not in labels.sizes]
    if bounds is None or not bounds.size or not extra or bounds.sizes[extra[-1]] != 2:
        return None
    coord = labels.coords[name]
    # Bounds have the units of their coordinate.
    bounds = xr.Variable(bounds.dims, read(bounds), coord.attrs | bounds.attrs, bounds.encoding)
    first, last = (collapsed(bounds.isel({extra[-1]: at}), extra[:-1]) for at in (0, 1))
    if not labels.sizes.keys() >= {*first.dims, *last.dims}:
        return None
    if name != labels.roles.lead:
        first, last = decoded(first), decoded(last)
    elif labels.roles.start not in labels.coords or not is_duration(coord):
        return None
    else:
        if (first.dtype.kind == "m") != (coord.dtype.kind == "m"):  # xarray decoded only the lead
            unit = lead_unit(bounds) or time_unit(coord.encoding.get("units"))
            if unit not in SECONDS_IN or first.dtype.kind == "m":
                return None
            first, last = (e.copy(data=calendars.duration(e.values, unit)) for e in (first, last))
        first, last = after_start(labels, first), after_start(labels, last)
    if calendars.calendar_of(first.values) is None:
        return None
    is_reversed = ((in_milliseconds(first) - in_milliseconds(last)).values > 0).any()
    return (last, first) if is_reversed else (first, last)


def _from_grib(attrs: Mapping, labels: Labels, valid: xr.Variable) -> Edges | None:
    is_seasonal = attrs.get("GRIB_dataType") in TABLE["statistics"]["GRIB_dataType"]
    hours = lead_in_hours(labels) if is_seasonal or "GRIB_stepRanges" in attrs else None
    if is_seasonal:
        on_edge = xr.Variable(valid.dims, calendars.begin_months(valid.values))
        if hours is None:
            return _calendar_months(valid, 1) if on_edge.values.all() else None
        # Weekly means are of the same type. In a lagged ensemble, only some starts use each lead.
        used = on_edge.any([dim for dim in valid.dims if dim not in hours.dims])
        if hours.values.min() >= 28 * 24 and used.values.all():
            return _around(valid, 1, "month", 1)
    if hours is None or "GRIB_stepRanges" not in attrs:
        return None
    ranges = (map(float, text.split("-")) for text in str(attrs["GRIB_stepRanges"]).split())
    begins = {0.0: 0.0} | {round(end, 3): begin for begin, end in ranges}
    found = [begins.get(round(float(end), 3), np.nan) for end in hours.values.flat]
    lengths = hours - np.reshape(found, hours.shape)
    return (_moved(valid, -lengths, "hour"), valid) if np.nansum(lengths.values) else None


def _from_lead_unit(attrs: Mapping, labels: Labels, valid: xr.Variable) -> Edges | None:
    """A lead of whole weeks or months begins its period, and 0.5, 1.5, ... are centres."""
    lead = labels.coords.get(labels.roles.lead)
    if lead is None:
        return None
    if numbers_months(labels, attrs):
        is_counted = labels.roles.start in labels.coords
        return _calendar_months(numbered_months(labels) if is_counted else valid, 1)
    # The IRI gives the width of any lead's cell.
    unit, width = lead_unit(lead), float(np.ravel(lead.attrs.get("pointwidth", 0))[0])
    unit = unit or (time_unit(lead.encoding.get("units")) if width else None)
    # valid_time= may have moved the stamps off the centres.
    is_counted = unit in SECONDS_IN and labels.roles.start in labels.coords
    centres = after_start(labels) if is_counted else valid
    if unit is not None and width:
        return _around(centres, width, unit, 0.5)
    if unit not in (*MONTHS_IN, "week", "pentad") or lead.dtype.kind == "m":
        return None
    shares = np.unique(read(lead)[np.isfinite(read(lead))] % 1).tolist()
    if shares == [0.5]:
        return _around(centres, 1, str(unit), 0.5)
    is_clear = shares == [0] and not (unit in SECONDS_IN and may_count_from_one(labels))
    return _around(valid, 1, str(unit), 0) if is_clear else None


def _are_months(labels: Labels, valid: xr.Variable) -> bool:
    """Whether statistics are stamped as only monthly ones are."""
    times = in_milliseconds(valid)
    begin, end = (in_milliseconds(edge).values for edge in _calendar_months(valid, 1))
    is_central = not (np.abs(times.values - (begin + end) / 2) > 0).any()
    along = labels.dims_of(labels.roles.lead or labels.roles.valid)
    dims = list({*along} & {*times.dims} - {*labels.dims_of(labels.roles.start)})
    if len(dims) != 1 or times.sizes[dims[0]] < 2:
        return is_central
    days = np.abs(np.diff(times.values, axis=times.get_axis_num(dims[0]))) / calendars.DAY_MS
    # On the first of a month, a stamp may begin that month or end the one before.
    hours = lead_in_hours(labels)
    is_doubtful = lost_its_bounds(labels) or (hours is not None and hours.values.min() > 0)
    may_end = is_doubtful and (times.values == begin).any()
    is_monthly = (days >= 28).all() and (is_central or np.median(days) <= 31)
    return bool(is_monthly and not may_end)
