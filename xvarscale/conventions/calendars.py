"""Arithmetic on dates and leads, in any calendar."""

import datetime
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xvarscale.conventions.coordinates import read
from xvarscale.conventions.roles import holds_dates
from xvarscale.conventions.units import SECONDS_IN

NO_STAMP = np.iinfo(np.int64).min
DAY_MS = 86_400_000
_MONTH_MS = 31 * DAY_MS
_MIDNIGHT = dict.fromkeys(("hour", "minute", "second", "microsecond"), 0)
_REAL_CALENDARS = ("standard", "gregorian", "proleptic_gregorian")


def dates(coord: xr.Variable) -> np.ndarray:
    """A time coordinate as naive UTC datetime64 or cftime; plain numbers stay as they are."""
    values = read(coord)
    if values.dtype.kind == "M" and coord.encoding.get("dtype") == np.float32:
        return _without_rounding_errors(values, coord.encoding.get("units"))
    if values.dtype.kind == "M" or not holds_dates(xr.Variable(coord.dims, values, coord.attrs)):
        return values
    if values.dtype.kind != "O":
        import cftime

        calendar = coord.attrs.get("calendar", "standard")
        calendar = "360_day" if str(calendar) == "360" else calendar  # the IRI's spelling
        decoded = cftime.num2date(np.ma.masked_invalid(values), coord.attrs["units"], calendar)
        return np.where(np.ma.getmaskarray(decoded), np.array(None), np.ma.getdata(decoded))
    if isinstance(values.flat[0], datetime.date):
        utc = pd.to_datetime(values.ravel(), utc=True).tz_localize(None)
        return utc.values.reshape(coord.shape)
    return values


def _without_rounding_errors(values: np.ndarray, units: str | None) -> np.ndarray:
    """Times that were stored as float32, on the round values that they stand for."""
    times = pd.DatetimeIndex(values.ravel())
    try:
        epoch = pd.Timestamp(str(units).partition(" since ")[2]).tz_localize(None)
        reach = abs(times - epoch).max()
    except ValueError:  # an epoch that pandas cannot reach, such as year 1
        return values
    error = reach * float(np.finfo(np.float32).eps)
    step = next((s for s in ("1s", "1min", "15min") if pd.Timedelta(s) > 2 * error), "1h")
    rounded = times.round(step)
    return times.where(abs(rounded - times) > error, rounded).values.reshape(values.shape)


def calendar_of(values: np.ndarray) -> str | None:
    """The calendar of an array from `dates`; None if it holds no dates."""
    if values.dtype.kind == "M":
        return "standard"
    found = (getattr(date, "calendar", None) for date in values.flat)
    calendar = next(filter(None, found), None) if values.dtype.kind == "O" else None
    return "standard" if calendar in _REAL_CALENDARS else calendar


def stamps(values: np.ndarray) -> np.ndarray:
    """Integers that order dates and are equal for the same date, to the millisecond.

    They count as if every month had 31 days, which serves all calendars alike.
    """
    if values.dtype.kind == "O":
        return np.array([_stamp(date) for date in values.flat], np.int64).reshape(values.shape)
    # Times decoded from floats are a few nanoseconds off.
    rounded = (values.astype("M8[us]") + np.timedelta64(500, "us")).astype("M8[ms]")
    month = rounded.astype("M8[M]")
    counted = (month.astype(np.int64) + 1970 * 12) * _MONTH_MS
    with np.errstate(over="ignore"):
        return np.where(np.isnat(values), NO_STAMP, counted + (rounded - month).astype(np.int64))


def _stamp(date: Any) -> int:
    if not hasattr(date, "calendar"):
        return NO_STAMP
    seconds = (date.hour * 60 + date.minute) * 60 + date.second
    into_month = (date.day - 1) * DAY_MS + seconds * 1000 + round(date.microsecond / 1000)
    return (date.year * 12 + date.month - 1) * _MONTH_MS + into_month


def share_of_year(values: np.ndarray) -> np.ndarray:
    """How far into its year each date lies, from 0 to 1, with twelve equal months."""
    counted = stamps(values)
    return np.where(counted == NO_STAMP, np.nan, counted % (12 * _MONTH_MS) / (12 * _MONTH_MS))


def hour_of_day(values: np.ndarray) -> np.ndarray:
    """The hour of each date, with its fraction."""
    counted = stamps(values)
    return np.where(counted == NO_STAMP, np.nan, counted % DAY_MS * 24 / DAY_MS)


def milliseconds(values: np.ndarray) -> np.ndarray:
    """Dates as the time since 1970 in their own calendar, in floats; NaN where there is none."""
    if values.dtype.kind == "M":
        return np.round(
            (values.astype("M8[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "ms")
        )
    import cftime

    counted, known = np.full(values.shape, np.nan), ~pd.isnull(values)
    if known.any():
        counted[known] = cftime.date2num(values[known], "milliseconds since 1970-01-01")
    return np.round(counted)


def begin_months(values: np.ndarray) -> np.ndarray:
    """Whether each date is the first instant of a month."""
    return np.asarray(stamps(values) % _MONTH_MS == 0)


def month_floor(start: np.ndarray, months_on: np.ndarray | int = 0) -> np.ndarray:
    """The start of each date's month, or of one so many months on."""
    if start.dtype.kind == "M":
        return np.asarray(start.astype("M8[M]") + np.asarray(months_on, "m8[M]"), "M8[us]")

    def first(date: Any, on: int) -> Any:
        if pd.isnull(date):
            return None
        year, month = divmod(date.year * 12 + date.month - 1 + on, 12)
        return date.replace(year=year, month=month + 1, day=1, **_MIDNIGHT)

    return np.asarray(np.frompyfunc(first, 2, 1)(start, months_on), object)


def years(values: np.ndarray) -> np.ndarray:
    """The years of dates, or of numbers written as 1999 or 19990104."""
    if calendar_of(values):
        return np.asarray(stamps(values) // (12 * _MONTH_MS))
    numbers = values.astype(np.float64)
    return np.floor(np.where(numbers > 1e7, numbers / 1e4, numbers))


def month_ceiling(values: np.ndarray) -> np.ndarray:
    """The start of the first month that begins on or after each date's day."""
    return month_floor(values, np.asarray(stamps(values) % _MONTH_MS >= DAY_MS, np.int64))


def duration(amount: np.ndarray, unit: str) -> np.ndarray:
    """Numbers in a unit of `SECONDS_IN` as timedeltas, to the second, which float32 can hold."""
    return np.round(np.asarray(amount, np.float64) * SECONDS_IN[unit]).astype("m8[s]")


def add_duration(start: np.ndarray, lead: np.ndarray) -> np.ndarray:
    """Dates plus timedeltas."""
    if start.dtype.kind == "M":
        return np.asarray(start + lead)
    add = np.frompyfunc(lambda date, step: None if None in (date, step) else date + step, 2, 1)
    return np.asarray(add(start, np.asarray(lead, "m8[us]").astype(object)), object)


def add_months(start: np.ndarray, months: np.ndarray) -> np.ndarray:
    """Dates plus calendar months; a fraction is a share of the month it falls in.

    The day is cut to the month's length. Starts that are all month ends stay month ends.
    """
    missing = pd.isnull(start) | ~np.isfinite(months)
    if missing.all():
        return np.full(missing.shape, None, start.dtype)
    if missing.any():
        stand_in = start[~pd.isnull(start)][0]
        start, months = np.where(missing, stand_in, start), np.where(missing, 0, months)
        landed = add_months(start, months)
        return np.where(missing, np.array(None, landed.dtype), landed)
    whole = np.floor(months + 1e-4).astype(np.int64)
    first = month_floor(start)
    day = np.timedelta64(1, "D")
    days, clock = np.divmod(_between(first, start), day)
    last_day = _between(first, month_floor(start, 1)) // day - 1
    if (days == last_day).all():
        days = days + 31
    landed = month_floor(start, whole)
    length = _between(landed, month_floor(start, whole + 1)) // day
    share = duration(np.round(months - whole, 4) * length, "day")
    return add_duration(landed, np.minimum(days, length - 1) * day + clock + share)


def _between(earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
    return np.asarray(later - earlier, "m8[us]")
