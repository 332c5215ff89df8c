"""Thresholds and category edges: numbers, fields, or fields for each time of year."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xvarscale.align.case_labels import times_of
from xvarscale.align.intervals import central_times
from xvarscale.align.labels import align_to
from xvarscale.align.times import decoded
from xvarscale.cases import Forecast
from xvarscale.conventions.calendars import calendar_of
from xvarscale.conventions.units import conversion_between

TIMES_OF_YEAR = ("month", "season", "dayofyear")
OF_START = "start_"  # before one of those, for the date of the start
_SEVERAL = ("quantile", "threshold", "edge", "category_edge")


@dataclass(frozen=True, eq=False)
class Thresholds:
    """Some thresholds on one forecast's labels, in its units."""

    values: xr.Variable  # over the thresholds, the times of year, and any of the forecast's dims
    time_of_year: xr.Variable | None = None  # each case's, if there are several
    is_single: bool = False  # whether it was given without a dim of its own

    @property
    def is_numbers(self) -> bool:
        """Whether they are the same for all cases."""
        return self.values.ndim == 2 and self.time_of_year is None

    def __len__(self) -> int:
        return self.values.shape[0]

    def operands(self, key: str) -> dict[str, Any]:
        """What `thresholds_in` reads."""
        values = self.values
        dims = (f"varscale {key}", f"varscale {key} time", *values.dims[2:])
        return {key: xr.Variable(dims, values.data), f"{key} time": self.time_of_year}


def thresholds_in(slab: Any, key: str) -> np.ndarray:
    """Over the thresholds and the case axes, along which it may broadcast."""
    values, time = slab[key], slab.get(f"{key} time")
    values = (values if time is None else np.take_along_axis(values, time[None, None], 1))[:, 0]
    if key == "edges" and (values[1:] < values[:-1]).any():
        raise ValueError(f"The edges of {slab.name!r} must rise, as [1, 10] does. Sort them.")
    return values


def by_variable(given: Any, names: Sequence[str], argument: str) -> dict[str, Any]:
    """The thresholds of each forecast that has some."""
    if not isinstance(given, Mapping):
        if len(names) > 1:
            raise ValueError(
                f"Give each of {list(names)} its {argument}, as in {{{names[0]!r}: [0, 1]}}."
            )
        return {names[0]: given}
    if isinstance(given, xr.Dataset):  # which may hold more
        if len(given) == len(names) == 1:  # as the only column of a table meets the forecast
            return {names[0]: given[next(iter(given))]}
        given = {name: given[name] for name in names if name in given} or given
    if not given or any(name not in names for name in given):
        raise KeyError(
            f"{argument.capitalize()} are for {list(given)}, but the forecasts are {list(names)}."
        )
    return dict(given)


def numbers(levels: Any, argument: str) -> Thresholds:
    """One number, or a list of them."""
    array = np.asarray(levels)
    if array.dtype.kind not in "iuf" or array.ndim > 1 or not array.size or np.isnan(array).any():
        raise ValueError(f"{argument} must be a number or a list of numbers, not {levels!r}.")
    values = xr.Variable(("varscale_level", "varscale_time"), array.astype(float).reshape(-1, 1))
    return Thresholds(values, is_single=not array.ndim)


def find_thresholds(given: Any, forecast: Forecast, argument: str, valid: Any = None) -> Thresholds:
    """Match by label. ``valid`` is the valid times or their name, if the labels do not tell."""
    if not isinstance(given, xr.DataArray):
        return numbers(given, argument)
    values, member = forecast.values, forecast.realization
    scale, offset = conversion_between(given.attrs, values.attrs, argument)
    if given.sizes.get(member) == 1:
        given = given.isel({member: 0}, drop=True)
    elif member in given.coords and member not in given.dims:
        given = given.drop_vars(str(member))
    own = [str(dim) for dim in given.dims if dim not in values.dims]
    several = next((dim for dim in own if dim in _SEVERAL or dim.endswith("_threshold")), None)
    season = next((dim for dim in own if dim.removeprefix(OF_START) in TIMES_OF_YEAR), None)
    # Aligning keeps the order of the forecast's dims, so it is lent the thresholds' own.
    lent = {dim: f"varscale_{role}" for dim, role in ((several, "level"), (season, "time")) if dim}
    bare = given.drop_vars([name for name in given.coords if lent.keys() & given[name].dims])
    dims = {"varscale_level": given.sizes.get(several, 1)}
    dims["varscale_time"] = given.sizes.get(season, 1)
    field = align_to(bare.rename(lent), values.expand_dims(dims), argument)
    if member in field.dims:
        raise ValueError(f"A threshold cannot vary along the member dim {member!r}.")
    field = field.set_dims(dims | dict(field.sizes))
    field = field if (scale, offset) == (1, 0) else field * scale + offset
    time = None
    if season:
        valid = times_of(forecast)[0] if season.startswith(OF_START) else valid
        time = _time_of_year(given[season], valid_dates(forecast, valid, season), argument)
    return Thresholds(field, time, several is None)


def valid_dates(forecast: Forecast, valid: Any, purpose: str) -> xr.DataArray:
    """When each case verifies: for a period, in its middle."""
    if isinstance(valid, str) and valid in forecast.values.coords:
        valid = decoded(forecast.values[valid].variable)
    elif not isinstance(valid, xr.Variable):
        valid = times_of(forecast)[1]
    if valid is None or not calendar_of(valid.values):
        raise ValueError(
            f"The {purpose} of {forecast.name!r} needs its valid dates. Give its lead `units`, or "
            "add a coordinate `valid_time`."
        )
    is_start = purpose.startswith(OF_START)
    return xr.DataArray(valid if is_start else central_times(forecast.values, valid))


def _time_of_year(labels: xr.DataArray, dates: xr.DataArray, argument: str) -> xr.Variable:
    """Each case's position among the labels."""
    field, known = str(labels.name).removeprefix(OF_START), labels.to_index()
    wanted = getattr(dates.dt, field).values.ravel()
    if field == "dayofyear" and 366 not in known:
        wanted = np.minimum(wanted, 365)
    positions, is_dated = known.get_indexer(wanted), pd.notna(dates.values.ravel())
    if len(lacking := np.unique(wanted[is_dated & (positions < 0)])):
        raise ValueError(
            f"The {argument} lacks the {field} {lacking.tolist()}, in which some cases verify. "
            "Give it a value there, or NaN with `reindex`."
        )
    return xr.Variable(dates.dims, np.maximum(positions, 0).reshape(dates.shape))
