"""Arithmetic on dates and leads, in any calendar."""

from __future__ import annotations

import datetime
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xvarscale.inputs.coordinates import read
from xvarscale.inputs.roles import holds_dates

NO_STAMP = np.iinfo(np.int64).min
MONTHS_IN = {"month": 1, "season": 3, "year": 12, "yr": 12}
SECONDS_IN = {
    **dict.fromkeys(("s", "sec", "second"), 1),
    **dict.fromkeys(("min", "minute"), 60),
    **dict.fromkeys(("h", "hr", "hour"), 3600),
    **dict.fromkeys(("d", "day"), 86400),
    "pentad": 5 * 86400,
    "week": 7 * 86400,
}
_DAY_MS = 86_400_000
_MONTH_MS = 31 * _DAY_MS
_REAL_CALENDARS = ("standard", "gregorian", "proleptic_gregorian")


def time_unit(units: object) -> str | None:
    """The key of `MONTHS_IN` or `SECONDS_IN` that `units` spells, if any."""
    text = str(units).strip().lower()
    text = text.removesuffix("s") if len(text) > 2 else text
    return text if text in MONTHS_IN or text in SECONDS_IN else None


def dates(coord: xr.Variable) -> np.ndarray:
    """A time coordinate as naive UTC datetime64 or cftime; plain numbers stay as they are."""
    values = read(coord)
    if values.dtype.kind == "M" or not holds_dates(xr.Variable(coord.dims, values, coord.attrs)):
        return values
    if values.dtype.kind != "O":
        import cftime

        calendar = coord.attrs.get("calendar", "standard")
        calendar = "360_day" if str(calendar) == "360" else calendar  # the IRI's spelling
        decoded = cftime.num2date(np.ma.masked_invalid(values), coord.attrs["units"], calendar)
        return np.where(np.ma.getmaskarray(decoded), np.array(None), np.ma.getdata(decoded))
    if isinstance(values.flat[0], datetime.date):
        return (
            pd.to_datetime(values.ravel(), utc=True).tz_localize(None).values.reshape(coord.shape)
        )
    return values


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
    into_month = (date.day - 1) * _DAY_MS + seconds * 1000 + round(date.microsecond / 1000)
    return (date.year * 12 + date.month - 1) * _MONTH_MS + into_month


def periods(stamped: np.ndarray, months: int) -> np.ndarray:
    """Floor `stamps` to the start of their month, or of a longer period such as a year."""
    return np.where(stamped == NO_STAMP, NO_STAMP, stamped - stamped % (months * _MONTH_MS))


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
    known = np.isfinite(months)
    whole = np.floor(np.where(known, months, 0) + 1e-4).astype(np.int64)
    first = _first_of_month(start, np.zeros((), np.int64))
    day = np.timedelta64(1, "D")
    days, clock = np.divmod(_between(first, start), day)
    last_day = _between(first, _first_of_month(start, np.ones((), np.int64))) // day - 1
    if (days == last_day).all():
        days = days + 31
    landed = _first_of_month(start, whole)
    length = _between(landed, _first_of_month(start, whole + 1)) // day
    share = duration(np.round(months - whole, 4) * length, "day")
    return add_duration(landed, np.minimum(days, length - 1) * day + clock + share)


def _between(earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
    return np.asarray(later - earlier, "m8[us]")


def _first_of_month(start: np.ndarray, months_on: np.ndarray) -> np.ndarray:
    if start.dtype.kind == "M":
        return np.asarray(start.astype("M8[M]") + months_on.astype("m8[M]"), "M8[us]")

    def first(date: Any, on: int) -> Any:
        year, month = divmod(date.year * 12 + date.month - 1 + on, 12)
        return date.replace(
            year=year, month=month + 1, day=1, hour=0, minute=0, second=0, microsecond=0
        )

    return np.asarray(np.frompyfunc(first, 2, 1)(start, months_on), object)
