"""Finding the forecasts in a Dataset, as members or as a mean with a spread."""

from __future__ import annotations

import re
import warnings
from collections.abc import Collection, Hashable, Iterable, Iterator

import xarray as xr

from xvarscale.cases import UNNAMED, Forecast
from xvarscale.conventions.roles import (
    find_realization,
    meaning,
)
from xvarscale.conventions.units import conversion_between, is_direction, squared, units_of
from xvarscale.io.decoding import converted, readable

_SPREAD_WORDS = {"std": False, "stddev": False, "variance": True}  # is it a variance?
_FLAG_KEYS = ("flag_values", "flag_masks", "flag_meanings")
_CODES = re.compile(r"(\b|_)(qc|flags?)\b|number_of_observations|code table", re.I)


def find_forecasts(
    data: xr.Dataset | xr.DataArray,
    *,
    variables: str | Iterable[str] | None = None,
    mean: str | None = None,
    stddev: str | None = None,
    variance: str | None = None,
    realization: str | None = None,
    exclude: Collection[Hashable] = (),
    deterministic: bool = False,
) -> list[Forecast]:
    """The forecasts in `data`, ready for the kernels.

    Parameters
    ----------
    data
        Members along a dim, or, in a Dataset, means with their spreads. It has been through
        `with_labels`.
    variables
        The forecasts to take; by default all with the member dim, or else all given as moments.
    mean, stddev, variance
        The names of one forecast's moments, where they are not the usual ones.
    realization
        The member dim, where it is not detected.
    exclude
        Variables that are not forecasts.
    deterministic
        Whether a variable without members or a spread is a forecast, if it is named or alone.
    """
    names = None if variables is None else as_names(variables, "variables")
    if names == []:
        raise ValueError("variables= is empty; name at least one forecast, or leave it out")
    named_moments = {"mean": mean, "stddev": stddev, "variance": variance}
    for argument, name in named_moments.items():
        if name is not None and not (isinstance(name, str) and isinstance(data, xr.Dataset)):
            raise TypeError(f"{argument}= takes the name of a variable, so it needs a Dataset")
    if isinstance(data, xr.DataArray):
        name = UNNAMED if data.name is None else str(data.name)
        if names not in (None, [name]):
            raise KeyError(f"variables={names}, but the only forecast here is {name!r}")
        dim = find_realization(data, realization)
        return _without_directions([_members(name, data, dim, deterministic)])

    if any(name is not None for name in named_moments.values()):
        forecast = _named_moments(data, mean, stddev, variance)
        if names not in (None, [forecast.name], [forecast.values.name]):
            raise ValueError(
                f"variables={names} and mean={forecast.values.name!r} name different forecasts; "
                "pass only one of them"
            )
        return _without_directions([forecast])
    if names is None:
        return _without_directions(_every_forecast(data, realization, exclude, deterministic))
    return _without_directions(
        [_named_forecast(data, name, realization, deterministic) for name in names]
    )


def _without_directions(forecasts: list[Forecast]) -> list[Forecast]:
    """Members at 359° and 1° have no mean and spread on a line."""
    others = [one for one in forecasts if not is_direction(one.name, one.values.attrs)]
    if len(others) < len(forecasts):
        problem = (
            f"{[one.name for one in forecasts if one not in others]} cannot be calibrated, as a "
            "direction is circular. Calibrate its components, such as u and v, or "
            "np.sin(np.deg2rad(direction)).assign_attrs(units='1') and the cosine"
        )
        if not others:
            raise ValueError(problem)
        warnings.warn(f"{problem}. The other variables go ahead", stacklevel=2)
    return others


def as_names(names: str | Iterable[str], argument: str) -> list[str]:
    """One name or several as a list, each once."""
    if isinstance(names, xr.DataArray) or not isinstance(names, Iterable):
        raise TypeError(f"{argument}= takes a name or a list of names, not {type(names).__name__}")
    return [names] if isinstance(names, str) else list(dict.fromkeys(names))


def _every_forecast(
    data: xr.Dataset, realization: str | None, exclude: Collection[Hashable], deterministic: bool
) -> list[Forecast]:
    dim = find_realization(data, realization)
    skipped = {*exclude, *_auxiliary(data)}
    offered = {name: data.variables[name] for name in data.data_vars if name not in skipped}
    members = [name for name, variable in offered.items() if dim in variable.dims]
    # A variable along the member dim alone, or a date, describes the members.
    fields = [n for n in members if offered[n].ndim > 1 and offered[n].dtype.kind not in "mM"]
    means = [str(name) for name in offered if name not in members and _spreads_of(data, name)]
    if fields or (members and not means):
        return [_members(str(name), data[name], dim, deterministic) for name in fields or members]
    if means:
        return [_named_moments(data, name, None, None) for name in means]
    if deterministic and len(alone := [name for name in offered if offered[name].ndim]) == 1:
        return [_members(str(alone[0]), data[alone[0]], None, deterministic)]
    raise _no_members(data, f"none of the variables {list(offered)} is a forecast")


def _auxiliary(data: xr.Dataset) -> Iterator[Hashable]:
    """The variables that describe others, or hold codes and not amounts."""
    for name, variable in data.variables.items():
        attrs = variable.attrs
        yield attrs.get("bounds")
        yield from str((variable.encoding | attrs).get("ancillary_variables", "")).split()
        words = f"{name} {attrs.get('standard_name', '')} {attrs.get('units', '')}"
        if variable.dtype.kind == "b" or attrs.keys() & _FLAG_KEYS or _CODES.search(words):
            yield name


def _named_forecast(
    data: xr.Dataset, name: str, realization: str | None, deterministic: bool
) -> Forecast:
    if name in data.data_vars:
        array = data[name]
        dim = find_realization(array, realization if realization in array.dims else None)
        if realization is not None and dim != realization and not _spreads_of(data, name):
            dim = find_realization(array, realization)
        if dim is not None:
            return _members(name, array, dim, deterministic)
    for mean in (name, f"{name}_mean"):
        if mean in data.data_vars and _spreads_of(data, mean):
            return _named_moments(data, mean, None, None)
    return _members(name, variable_of(data, name, "variables"), None, deterministic)


def variable_of(data: xr.Dataset, name: Hashable, argument: str) -> xr.DataArray:
    """``data[name]``, or an error that lists the choices."""
    if name not in data.data_vars:
        raise KeyError(f"{argument}: no variable {name!r}; choose from {list(data.data_vars)}")
    return data[name]


def _members(name: str, array: xr.DataArray, dim: str | None, deterministic: bool) -> Forecast:
    if deterministic and array.sizes.get(dim, 1) == 1:
        single = array if dim is None else array.isel({dim: 0}, drop=True)
        return Forecast(name, readable(single, None, f"forecast {name!r}", is_forecast=True))
    if dim is None:
        raise _no_members(array, f"{name!r} has no member dim")
    if array.sizes[dim] < 2:
        raise ValueError(
            f"{name!r} has {'a single member' if array.sizes[dim] else 'no members'} along "
            f"{dim!r}; a spread needs two members or more, or mean= and stddev="
        )
    return Forecast(name, readable(array, dim, f"forecast {name!r}", is_forecast=True), dim)


def _no_members(obj: xr.Dataset | xr.DataArray, problem: str) -> ValueError:
    for name, coord in obj.coords.variables.items():
        if not coord.ndim and meaning(name, coord) == "realization":
            problem += f" ({name!r} is a scalar, so this is a single member)"
    return ValueError(
        f"{problem}. Say which of the dims {list(obj.sizes)} runs over two or more members with "
        "realization=, or name the moments in a Dataset with mean= and stddev= or variance=. A "
        "deterministic forecast needs method='emos', and its name in variables="
    )


def _spreads_of(data: xr.Dataset, mean: Hashable) -> dict[str, bool]:
    """The variables named as the spread of `mean`, and whether each is a variance."""
    name = str(mean)
    if name != "mean" and not name.endswith("_mean"):
        return {}
    spreads = {name.removesuffix("mean") + word: square for word, square in _SPREAD_WORDS.items()}
    spreads = {name: square for name, square in spreads.items() if name in data.data_vars}
    return {name: False for name, square in spreads.items() if not square} or spreads


def _named_moments(
    data: xr.Dataset, mean: str | None, stddev: str | None, variance: str | None
) -> Forecast:
    if stddev is not None and variance is not None:
        raise ValueError(f"got stddev={stddev!r} and variance={variance!r}; pass only one")
    spread, is_variance = stddev or variance, variance is not None
    if mean is None:
        stem = str(spread).rpartition("_")[0]
        mean = f"{stem}_mean" if f"{stem}_mean" in data.data_vars else "mean"
    values = variable_of(data, mean, "mean")
    if spread is None:
        spreads = _spreads_of(data, mean)
        if len(spreads) != 1:
            raise ValueError(
                f"the spread of {mean!r} could be any of {list(spreads or data.data_vars)}; "
                "name it with stddev= or variance="
            )
        ((spread, is_variance),) = spreads.items()
    if spread == mean:
        raise ValueError(f"{mean!r} is named as both the mean and the spread; name two variables")
    width = variable_of(data, spread, "variance" if is_variance else "stddev")
    if extra := [dim for dim in width.dims if dim not in values.dims]:
        raise ValueError(
            f"the spread {spread!r} has dims {extra} that the mean {mean!r} lacks; "
            "select along them, or broadcast the mean"
        )
    name = mean.removesuffix("_mean") or mean
    width = readable(width, None, f"spread {spread!r}", is_forecast=True)
    return Forecast(
        name if spread.startswith(f"{name}_") else mean,
        readable(values, None, f"mean {mean!r}", is_forecast=True),
        spread=_in_units(width, values, is_variance),
        spread_is_variance=is_variance,
    )


def _in_units(spread: xr.DataArray, mean: xr.DataArray, is_variance: bool) -> xr.DataArray:
    """The spread in the mean's units. As a difference, it takes no offset."""
    units = units_of(mean)
    if units_of(spread) == units:  # xarray's var() leaves the units unsquared
        return spread
    what = f"spread {spread.name!r} of {mean.name!r}"
    target = squared(units) if is_variance else units
    scale, _ = conversion_between(spread.attrs, mean.attrs | {"units": target}, what)
    if scale == 1:
        return spread
    data = converted(spread.variable, scale, 0).data
    return spread.copy(deep=False, data=data).assign_attrs(units=target)
