"""Groups of cases, such as months, that each get their own parameters."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from xvarscale.cases import Cases, Groups
from xvarscale.conventions.coordinates import read
from xvarscale.conventions.roles import find_time_roles

_DAYS_IN_YEAR = {"360_day": 360, "noleap": 365, "365_day": 365}  # the others have a 366th
DAILY_WINDOW = 31


def case_labels(forecast: xr.DataArray, label: str) -> xr.DataArray:
    """The labels that ``"site_type"`` or ``"time.month"`` gives to a forecast's cases.

    Where no coordinate is called ``time``, that word stands for the start time.
    """
    if not isinstance(label, str):
        raise TypeError(
            f"Groups are named by text such as 'time.month', not by {type(label).__name__}. Add "
            "your labels as a coordinate with `assign_coords`, and give its name."
        )
    if label in forecast.coords:
        return forecast.coords[label].compute()
    coordinate, _, field = label.rpartition(".")
    try:
        return getattr(_times(forecast, coordinate).dt, field).compute().rename(field)
    except (KeyError, AttributeError):
        raise KeyError(
            f"{forecast.name!r} has no label {label!r}. Give one of its coordinates "
            f"{list(forecast.coords)}, or a field of one that holds dates, as in 'time.month'."
        ) from None


def _times(forecast: xr.DataArray, name: str) -> xr.DataArray:
    if name == "time" and name not in forecast.coords:
        roles = find_time_roles(forecast)
        name = roles.start or roles.valid or name
    times = forecast.coords[name]
    if isinstance(times.dtype, pd.DatetimeTZDtype):  # in UTC, as in pairing
        return xr.DataArray(read(times.variable), dims=times.dims)
    return times


def cycle_length(forecast: xr.DataArray, groupby: str) -> int | None:
    """The groups in a year, for a label that runs round the year from 1."""
    coordinate, _, field = groupby.rpartition(".")
    if coordinate and field == "dayofyear":
        return _DAYS_IN_YEAR.get(_times(forecast, coordinate).dt.calendar, 366)
    return 12 if coordinate and field == "month" else None


def is_daily(groupby: object) -> bool:
    """Whether the groups are the days of the year."""
    return isinstance(groupby, str) and groupby.endswith(".dayofyear")


def usual_window(groupby: str | None, window: int | None) -> int | None:
    """The window that was given, or a month of days: one day alone has a case a year."""
    return DAILY_WINDOW if window is None and is_daily(groupby) else window


def with_groups(cases: Cases, groupby: str | None, window: int | None) -> Cases:
    """The cases with the groups that these arguments of ``fit`` give."""
    if groupby is None:
        if window is not None:
            raise ValueError("A window needs groups: add groupby='time.dayofyear'.")
        return cases
    find = partial(find_groups, cases.forecast.values, groupby, window)
    return replace(cases, groups=cases.once(f"groups of {groupby}, {window}", find))


def find_groups(forecast: xr.DataArray, groupby: str, window: int | None) -> Groups:
    """Group a forecast's cases. With a ``window``, every group of the year is present."""
    labels = case_labels(forecast, groupby)
    codes, found = pd.factorize(labels.values.ravel(), sort=True)
    if groupby in forecast.coords and (codes < 0).any():
        raise ValueError(f"groupby={groupby!r} has missing labels. Fill them, or drop those cases.")
    if groupby not in forecast.coords and found.dtype.kind == "f":
        found = found.astype(np.int64)  # a NaT made them floats
    codes = np.maximum(codes, 0).reshape(labels.shape)  # a NaT has no observation in any group
    dim = str(labels.name)
    dim = f"{dim}_group" if dim in forecast.dims else dim
    cycle = cycle_length(forecast, groupby)
    if window is None:
        return Groups(dim, found, xr.Variable(labels.dims, codes), cycle)
    if cycle is None:
        raise ValueError(
            f"A window needs groupby='time.dayofyear' or 'time.month', not {groupby!r}."
        )
    if not isinstance(window, int | np.integer) or not 1 <= window < cycle:
        raise ValueError(f"window must be a whole number from 1 to {cycle - 1}, not {window!r}.")
    days = xr.Variable(labels.dims, found[codes] - 1)
    return Groups(dim, np.arange(1, cycle + 1), days, cycle, int(window) // 2)


def add_neighbours(sums: np.ndarray, reach: int) -> np.ndarray:
    """Add to each group's sums those of the groups within ``reach`` of it, round the cycle."""
    if reach == 0 or sums.ndim == 0:
        return sums
    identity = np.eye(len(sums))
    window = sum(np.roll(identity, shift, axis=0) for shift in range(-reach, reach + 1))
    return np.tensordot(window, sums, axes=1)
