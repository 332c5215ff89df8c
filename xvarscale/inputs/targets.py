"""Which observations belong to which forecast variable."""

from __future__ import annotations

import math
import re
from collections.abc import Hashable, Mapping

import pandas as pd
import xarray as xr

from xvarscale.forecast import Forecast
from xvarscale.inputs import calendars
from xvarscale.inputs.roles import find_time_roles

Target = str | Mapping[str, "str | xr.DataArray"] | xr.DataArray | xr.Dataset
_INTERVAL = "varscale_interval"


def by_name_if_held(data: xr.Dataset | xr.DataArray, target: Target) -> Target:
    """``ds["obs"]`` as ``"obs"``, so that it gets the labels that `ds` holds as data variables."""
    if not (isinstance(data, xr.Dataset) and isinstance(target, xr.DataArray)):
        return target
    name = target.name
    parts = {**target.coords.variables, name: target.variable}
    is_held = all(data.variables.get(key) is part for key, part in parts.items())
    return name if is_held and isinstance(name, str) else target


def observation_names(data: xr.Dataset | xr.DataArray, target: Target) -> set[Hashable]:
    """The variables of `data` that `target` marks as observations."""
    if not isinstance(target, str | Mapping | xr.DataArray):
        raise TypeError(
            "target= takes a variable's name, a mapping of forecast to observation names, "
            f"a DataArray or a Dataset, not {type(target).__name__}"
        )
    if not isinstance(target, str) or isinstance(data, xr.DataArray):
        return set()
    if target in data.variables:
        return {target}
    names = map(str, data.data_vars)
    return {name for name in names if name.endswith(f"_{target}") or name.startswith(f"{target}_")}


def find_observations(
    data: xr.Dataset | xr.DataArray, target: Target, forecasts: list[Forecast]
) -> list[xr.DataArray]:
    """The observations of each forecast, as the user gave them."""
    if isinstance(target, xr.DataArray):
        return [target] * len(forecasts)
    if isinstance(target, xr.Dataset):
        return [_same_named(target, forecast) for forecast in forecasts]
    if isinstance(target, str):
        return [_named(data, target, forecast) for forecast in forecasts]
    return [_mapped(data, target, forecast) for forecast in forecasts]


def _spellings(forecast: Forecast) -> list[str]:
    return [forecast.name, str(forecast.values.name)]


def _same_named(target: xr.Dataset, forecast: Forecast) -> xr.DataArray:
    for name in _spellings(forecast):
        if name in target.data_vars:
            return target[name]
    raise KeyError(
        f"the target has no variable {forecast.name!r}, only {list(target.data_vars)}. Choose the "
        f"forecasts with variables=, or pass target={{{forecast.name!r}: observations[NAME]}}"
    )


def _mapped(data: xr.Dataset | xr.DataArray, target: Mapping, forecast: Forecast) -> xr.DataArray:
    given = next((target[name] for name in _spellings(forecast) if name in target), None)
    if isinstance(given, xr.DataArray):
        return given
    if given is None:
        raise KeyError(f"target= names observations for {list(target)}; add {forecast.name!r}")
    if not isinstance(given, str):
        raise TypeError(
            f"target= must map {forecast.name!r} to a name or a DataArray, "
            f"not {type(given).__name__}"
        )
    return _named(data, given, forecast)


def _named(data: xr.Dataset | xr.DataArray, target: str, forecast: Forecast) -> xr.DataArray:
    if target in (forecast.values.name, getattr(forecast.spread, "name", None)):
        raise ValueError(f"target={target!r} is the forecast itself; name the observations")
    if target in data.coords:
        return data[target].drop_vars(target)
    if isinstance(data, xr.DataArray):
        raise KeyError(
            f"target={target!r} is a name, but a DataArray holds no other variables; "
            "pass the observations as a DataArray"
        )
    if target in data.data_vars:
        return data[target]
    usual = [f"{forecast.name}_{target}", f"{target}_{forecast.name}"]
    found = [name for name in usual if name in data.data_vars]
    if len(found) > 1:
        raise ValueError(
            f"{found} could each be the observations of {forecast.name!r}; "
            f"choose one, as in target={{{forecast.name!r}: {found[0]!r}}}"
        )
    if not found:
        raise KeyError(
            f"no observations for {forecast.name!r}: found none of {[target, *usual]} among "
            f"{list(data.data_vars)}. Name them in target=, or choose forecasts with variables="
        )
    return data[found[0]]


def check_same_quantity(forecast: Forecast, observed: xr.DataArray) -> None:
    """Refuse a pair whose CF standard names differ."""
    names = [
        str(array.attrs.get("standard_name", "")).split() for array in (forecast.values, observed)
    ]
    if all(name and name != ["unknown"] for name in names) and names[0][0] != names[1][0]:
        raise ValueError(
            f"forecast {forecast.name!r} has standard_name {names[0][0]!r}, but its observations "
            f"have {names[1][0]!r}. Choose the forecasts they belong to with variables=, or pair "
            "them by name with target={forecast: observations}"
        )
    ours, theirs = extreme_of(forecast.values.attrs), extreme_of(observed.attrs)
    if ours and theirs and ours != theirs:
        raise ValueError(
            f"by their cell_methods, forecast {forecast.name!r} is a {ours} over time, but its "
            f"observations are a {theirs}. Pass the observed {ours}"
        )


def extreme_of(attrs: Mapping) -> str | None:
    """Whether values are the ``maximum`` or ``minimum`` over time, which share a standard name."""
    found = re.search(r"time: *(maximum|minimum)", str(attrs.get("cell_methods", "")))
    return found[1] if found else None


def check_same_interval(
    forecast: Forecast,
    data: xr.Dataset | xr.DataArray,
    observed: xr.DataArray,
    holder: xr.Dataset | xr.DataArray,
) -> None:
    """Refuse sums or means over periods of different lengths, where time bounds give both."""
    ours = _interval_in_hours(forecast.values, data)
    theirs = ours and _interval_in_hours(observed, holder)
    if ours and theirs and not math.isclose(ours, theirs, rel_tol=0.1):  # months differ a little
        raise ValueError(
            f"by their time bounds, each value of forecast {forecast.name!r} covers {ours:g} h, "
            f"and each of its observations {theirs:g} h. Resample one side; or, if they do "
            "compare, drop a bounds variable"
        )


def with_interval(array: xr.DataArray, holder: xr.Dataset) -> xr.DataArray:
    """A Dataset's variable that still knows the length of its time bounds, on its own."""
    array = array.copy(deep=False)
    array.encoding[_INTERVAL] = _interval_in_hours(array, holder)
    return array


def _interval_in_hours(array: xr.DataArray, holder: xr.Dataset | xr.DataArray) -> float | None:
    if _INTERVAL in array.encoding:
        return array.encoding[_INTERVAL]
    if isinstance(holder, xr.DataArray) or 2 not in holder.sizes.values():
        return None
    if "time: point" in str(array.attrs.get("cell_methods")):
        return None
    time = array.coords.variables.get(find_time_roles(array).valid)
    name = None if time is None else time.attrs.get("bounds", time.encoding.get("bounds"))
    bounds = holder.variables.get(name)
    if bounds is None or not bounds.size or bounds.shape[-1:] != (2,):
        return None
    first = calendars.dates(bounds[(0,) * (bounds.ndim - 1)])
    if calendars.calendar_of(first) is None or pd.isnull(first).any():
        return None
    return abs(pd.Timedelta(first[1] - first[0]).total_seconds()) / 3600
