"""Which observations belong to which forecast variable."""

from __future__ import annotations

import functools
import re
from collections.abc import Hashable, Mapping
from typing import TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from xvarscale.align.amounts import is_amount
from xvarscale.cases import Forecast
from xvarscale.conventions.roles import TABLE
from xvarscale.conventions.units import is_difference, units_of
from xvarscale.io.table.layout import FROM_TABLE

Target: TypeAlias = (
    str | Mapping[str, "str | xr.DataArray"] | xr.DataArray | xr.Dataset | pd.DataFrame
)
# For a forecast's units: those that people write instead, and the range of a column's maximum.
_USUAL_IN_TABLES = {
    "K": ("degC", 150, np.inf),
    "Pa": ("hPa", 1100, np.inf),
    "m": ("mm", -np.inf, 2),
}


def by_name_if_held(data: xr.Dataset | xr.DataArray, target: Target) -> Target:
    """``ds["obs"]`` as ``"obs"``, so that it gets the labels that `ds` holds as data variables."""
    if not (isinstance(target, xr.DataArray) and is_held(data, target)):
        return target
    parts = target.coords.variables.items()
    has_labels = all(data.coords.variables.get(key) is part for key, part in parts)
    return target.name if has_labels and isinstance(target.name, str) else target


def is_held(data: xr.Dataset | xr.DataArray, array: xr.DataArray) -> bool:
    """Whether an array is one of a Dataset's variables."""
    return isinstance(data, xr.Dataset) and data.variables.get(array.name) is array.variable


def observation_names(data: xr.Dataset | xr.DataArray, target: Target) -> set[Hashable]:
    """The variables of `data` that `target` marks as observations."""
    if not isinstance(target, str | Mapping | xr.DataArray):
        raise TypeError(
            "target= takes a variable's name, a mapping of forecast to observation names, "
            f"a DataArray, a Dataset or a DataFrame, not {type(target).__name__}"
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
        columns = list(target.data_vars.values())
        is_lone = len(columns) == len(forecasts) == 1 and FROM_TABLE in columns[0].encoding
        if is_lone and (is_amount(forecasts[0].values) or not is_amount(columns[0])):
            return columns  # people name their columns as they like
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
    for heading, array in target.data_vars.items():
        if FROM_TABLE in array.encoding and str(heading).casefold() == forecast.name.casefold():
            return array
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


def check_table_units(forecast: Forecast, observed: xr.DataArray) -> None:
    """Refuse a column without units whose values cannot be in the forecast's."""
    if FROM_TABLE not in observed.encoding or units_of(observed) or observed.chunks:
        return
    units, top = units_of(forecast.values), np.fmax.reduce(observed.values, None, initial=-np.inf)
    usual, least, most = _USUAL_IN_TABLES.get(str(units), ("", -np.inf, np.inf))
    is_usual = (
        is_amount(forecast.values) if units == "m" else not is_difference(forecast.values.attrs)
    )
    if is_usual and np.isfinite(top) and not least < top < most:
        raise ValueError(
            f"forecast {forecast.name!r} is in {units}, but the table's {observed.name!r} has no "
            f"units and reaches {top:g}. State them in its heading, as in "
            f"'{observed.name} ({usual})', or open it with units={{{observed.name!r}: {usual!r}}}"
        )


def check_same_quantity(forecast: Forecast, observed: xr.DataArray) -> None:
    """Refuse a pair whose CF standard names differ, other than as aliases do."""
    names = [
        str(array.attrs.get("standard_name", "")).split() for array in (forecast.values, observed)
    ]
    is_stated = all(name and name != ["unknown"] for name in names)
    if is_stated and _current_name(names[0][0]) != _current_name(names[1][0]):
        raise ValueError(
            f"forecast {forecast.name!r} has standard_name {names[0][0]!r}, but its observations "
            f"have {names[1][0]!r}. Choose the forecasts they belong to with variables=, or pair "
            "them by name with target={forecast: observations}"
        )


@functools.lru_cache(maxsize=256)
def _current_name(standard_name: str) -> str:
    for pattern, replacement in TABLE["aliases"].items():
        standard_name = re.sub(pattern, replacement, standard_name)
    return standard_name


def check_same_level_type(forecast: Forecast, observed: xr.DataArray) -> None:
    """Refuse GRIB fields on different kinds of level."""
    sides = forecast.values.attrs, observed.attrs
    kinds = [attrs.get("GRIB_typeOfLevel", "unknown") for attrs in sides]
    if "unknown" in kinds or kinds[0] == kinds[1]:
        return
    names_its_level = not any(a.get("GRIB_paramId") in TABLE["levels"]["parameters"] for a in sides)
    if "surface" in kinds and names_its_level and not any("isobaric" in kind for kind in kinds):
        return
    if not any(set(kinds) <= set(alike) for alike in TABLE["levels"]["alike"]):
        raise ValueError(
            f"forecast {forecast.name!r} is on a level of type {kinds[0]!r}, but its observations "
            f"are on one of type {kinds[1]!r}. Pass observations on the same level, or, if they do "
            "belong together, delete the attribute GRIB_typeOfLevel of one side"
        )
