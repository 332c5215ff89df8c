"""What the verbs that prepare data have in common."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any, Concatenate, ParamSpec

import numpy as np
import xarray as xr

from xvarscale.align.intervals import EDGES, in_milliseconds, lead_in_hours
from xvarscale.align.times import UnknownTimeError, decoded, forecast_times
from xvarscale.cases import UNNAMED, empty_dims
from xvarscale.conventions.coordinates import Labels
from xvarscale.conventions.roles import find_realization, with_labels
from xvarscale.io.decoding import RANGE_KEYS, readable

HOUR_MS = 3_600_000
Arguments = ParamSpec("Arguments")


def on_dataset(
    verb: Callable[Concatenate[xr.Dataset, Arguments], xr.Dataset],
) -> Callable[Concatenate[Any, Arguments], Any]:
    """Let a verb for Datasets take a DataArray too, and give one back."""

    @functools.wraps(verb)
    def either(data: Any, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Any:
        if isinstance(data, xr.Dataset):
            return verb(with_labels(data), *args, **kwargs)
        name = UNNAMED if data.name is None else data.name
        result = verb(data.to_dataset(name=name), *args, **kwargs)
        for coord in result.coords.variables.values():
            if coord.attrs.get("bounds") in result.variables:  # which a DataArray cannot hold
                del coord.attrs["bounds"]
        return result[name].rename(data.name)

    return either


def values_of(array: xr.DataArray) -> xr.DataArray:
    """Numbers to compute with: in memory or on Dask, and NaN where the file marks a gap."""
    array = array.astype(np.float32) if array.dtype.kind == "b" else array
    members = find_realization(array)
    return readable(array, members, repr(array.name), is_forecast=members is not None)


def fields_along(data: xr.Dataset, dim: Hashable) -> list[Hashable]:
    """The variables of numbers along a dim, apart from bounds."""
    bounds = {(v.attrs | v.encoding).get("bounds") for v in data.variables.values()}
    return [
        name
        for name, variable in data.data_vars.variables.items()
        if dim in variable.dims and variable.dtype.kind in "fiub" and name not in bounds
    ]


def without_time_bounds(data: xr.Dataset, dim: Hashable) -> xr.Dataset:
    """Drop what says which intervals the values along `dim` cover, to make way for new ones."""
    data, stale = data.copy(), [*EDGES]
    for coord in data.coords.variables.values():
        if dim in coord.dims:
            stale += [coord.attrs.pop("bounds", None), coord.encoding.pop("bounds", None)]
    return data.drop_vars(stale, errors="ignore")


def with_values(array: xr.DataArray, values: xr.Variable) -> xr.Variable:
    """New values under an array's attributes, less those that told of the old ones."""
    stale = ("actual_range", *RANGE_KEYS)
    return xr.Variable(
        values.dims, values.data, {k: v for k, v in array.attrs.items() if k not in stale}
    )


@dataclass(frozen=True)
class Steps:
    """The dim that runs through one forecast, or through observations, in order of time."""

    dim: Hashable
    hours: np.ndarray  # since the start if `from_start`; leads of no known unit as they are
    from_start: bool
    valid: xr.Variable | None  # None where the labels give no dates

    @classmethod
    def of(cls, data: xr.Dataset) -> tuple[xr.Dataset, Steps]:
        """The data in order of time, and their steps."""
        labels = Labels.of(data, "the data")
        roles, starts = labels.roles, labels.dims_of(labels.roles.start)
        along = labels.dims_of(roles.lead) or labels.dims_of(roles.valid)
        dims = [dim for dim in along if dim not in starts] or (starts if not along else ())
        if len(dims) != 1:
            raise ValueError(
                f"none of the dims {list(data.dims)} runs through the leads of one forecast, or "
                "through time. Give the data their start and lead, or their time, as coordinates"
            )
        for name in fields_along(data, dims[0]):
            if empty := empty_dims(data[name].sizes):
                raise ValueError(f"{name!r} has no values, as its dims {empty} are empty")
        hours = lead_in_hours(labels) if labels.dims_of(roles.lead) else None
        try:
            valid = forecast_times(labels, {})
        except UnknownTimeError:
            lead = labels.coords.get(roles.lead)
            if lead is None or not lead.ndim or lead.dtype.kind not in "fium":
                raise
            valid, hours = None, lead.to_base_variable() if hours is None else hours
        from_start = hours is not None or (roles.start in labels.coords and not starts)
        if hours is None:
            assert valid is not None
            start = in_milliseconds(decoded(labels.coords[roles.start])) if from_start else 0
            hours = (in_milliseconds(valid) - start) / HOUR_MS
        steps = cls(dims[0], hours.values, from_start, valid)
        times = steps.along(hours)
        if (np.diff(times) > 0).all():
            return data, replace(steps, hours=times)
        if np.unique(times).size < times.size or np.isnan(times).any():
            raise ValueError(
                f"{dims[0]!r} has repeated or missing times; drop those, as with drop_duplicates"
            )
        return cls.of(data.isel({dims[0]: np.argsort(times)}))

    @property
    def starts(self) -> dict[Hashable, int]:
        """The other dims of the valid times."""
        sizes = {} if self.valid is None else self.valid.sizes
        return {dim: size for dim, size in sizes.items() if dim != self.dim}

    def by_start(self, variable: xr.Variable) -> np.ndarray:
        """A variable as (start, step), with all of `starts` flat."""
        count = self.hours.size
        return variable.set_dims({**self.starts, self.dim: count}).values.reshape(-1, count)

    def along(self, variable: xr.Variable) -> np.ndarray:
        """A number for each step, from a variable that may repeat it for each start."""
        others = tuple(axis for axis, dim in enumerate(variable.dims) if dim != self.dim)
        return np.fmax.reduce(variable.values, others)
