"""The labels of an array, apart from its data, and whether two arrays have the same."""

from __future__ import annotations

import copy
import functools
import re
import sys
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xvarscale._compat import backing
from xvarscale.conventions.roles import (
    GEOGRAPHIC,
    TABLE,
    TIME_ROLES,
    TimeRoles,
    holds_dates,
    is_station_id,
    meaning,
    time_roles,
)

# Lists the attributes that stand for scalar coordinates, where variables differ in them.
OWN_SCALARS = "scalar_coordinates"
_SITES = re.compile("station|stn|site|location|point|gauge|basin|catchment|reach|river|farm", re.I)
FEW_CHUNKS = 1000  # work done chunk by chunk while building a graph goes unnoticed up to here


@dataclass(eq=False)
class Labels:
    """Dims and coordinates, with the words that name their owner in an error."""

    owner: str
    sizes: Mapping[Hashable, int]
    coords: Mapping[Hashable, xr.Variable]

    @classmethod
    def of(cls, obj: xr.Dataset | xr.DataArray, owner: str) -> Labels:
        """Collect the labels of `obj`."""
        coords = dict(obj.coords.variables)
        for key in str(obj.attrs.get(OWN_SCALARS, "")).split():
            if key in obj.attrs:
                coords.setdefault(key, xr.Variable((), obj.attrs[key]))
        return cls.along(obj.sizes, coords, owner)

    @classmethod
    def along(
        cls, sizes: Mapping[Any, int], coords: Mapping[Hashable, xr.Variable], owner: str
    ) -> Labels:
        """The `coords` that lie on some dims. A stacked dim is labelled by its levels alone."""
        coords = {
            name: coord
            for name, coord in coords.items()
            if sizes.keys() >= set(coord.dims)
            and not (coord.dtype.kind == "O" and getattr(coord, "level_names", None))
        }
        labels = cls(owner, dict(sizes), coords)
        for name, coord in coords.items():
            if coord.ndim == 2 and labels.tells_place(name):  # joining files repeats it in time
                coords[name] = collapsed(coord, filter(labels.tells_time, coord.dims))
        return labels

    def owned_by(self, owner: str) -> Labels:
        """The same labels for another variable, with what is already known of them."""
        labels = copy.copy(self)
        labels.owner = owner
        return labels

    def without(self, names: Iterable[Hashable]) -> Labels:
        """Drop dims and coordinates, and every coordinate along those dims."""
        gone = set(names)
        return Labels(
            self.owner,
            {dim: size for dim, size in self.sizes.items() if dim not in gone},
            {k: v for k, v in self.coords.items() if k not in gone and gone.isdisjoint(v.dims)},
        )

    def with_lead(self, name: Hashable) -> Labels:
        """Add valid time less start as ``name``, to one forecast that counts in valid time."""
        start, valid = self.coords.get(self.roles.start), self.coords.get(self.roles.valid)
        if self.roles.lead or start is None or valid is None or start.size != 1:
            return self
        lead = time_elapsed(start, valid)
        return self if lead is None else Labels(self.owner, self.sizes, {**self.coords, name: lead})

    @functools.cached_property
    def meanings(self) -> dict[Hashable, str | None]:
        """What each dim and coordinate stands for."""
        names = {**self.sizes, **self.coords}
        return {name: meaning(name, self.coords.get(name)) for name in names}

    @functools.cached_property
    def roles(self) -> TimeRoles:
        """The start, lead and valid time."""
        return time_roles(self.coords, self.sizes)

    def dims_of(self, name: Hashable | None) -> tuple[Hashable, ...]:
        """The dims along which a coordinate, or a dim without one, runs."""
        if name in self.sizes:
            return (name,)
        return self.coords[name].dims if name in self.coords else ()

    def counterpart(self, other: Labels, name: Hashable) -> Hashable | None:
        """What `other`'s dim or coordinate is called here, if it is here."""
        meant = other.meanings[name]
        theirs = other.coords.get(name)
        if self.meanings.get(name) == "lead" and theirs is not None and holds_dates(theirs):
            return None  # `time` is a lead here and a date there
        if name in self.meanings and (meant is None or self.meanings[name] in (None, meant)):
            return name
        alike = [own for own, its in self.meanings.items() if meant and its == meant]
        if len(alike) > 1:
            alike = [own for own in alike if own in self.sizes]
        if len(alike) == 1:
            return alike[0]
        return name if name in self.meanings else None

    def tells_time(self, name: Hashable) -> bool:
        """Whether a dim or coordinate is a date, a lead or a reforecast's year."""
        return (
            self.meanings[name] in TIME_ROLES
            or name in (self.roles.start, self.roles.lead, self.roles.valid)
            or name in TABLE["time"]["reforecast"]
            or (name in self.coords and holds_dates(self.coords[name]))
        )

    def tells_place(self, name: Hashable) -> bool:
        """Whether a coordinate is a latitude, a longitude or a station's id."""
        return self.meanings[name] in GEOGRAPHIC or is_station_id(name, self.coords[name])

    def lists_stations(self, dim: Hashable) -> bool:
        """Whether a dim runs over separate places, which come and go as a grid's rows do not."""
        if self.meanings[dim] not in (None, "station") or self.tells_time(dim):
            return False
        along = [name for name, coord in self.coords.items() if coord.dims == (dim,)]
        is_named = dim in self.coords and self.coords[dim].dtype.kind in "OSUT"
        return is_named or any(map(self.tells_place, along)) or bool(_SITES.search(str(dim)))

    def identifies(self, name: Hashable) -> bool:
        """Whether a scalar coordinate says where values belong, as a level or a lead does."""
        if name == self.roles.lead:
            return True
        return not (
            self.tells_time(name)
            or self.meanings[name] == "realization"
            or name in TABLE["scalars"]["ignored"]
            or self.coords[name].dtype.kind == "b"
        )


def label_identity(array: xr.DataArray) -> Hashable:
    """What is equal for arrays that have the very same labels, while they all exist."""
    if OWN_SCALARS in array.attrs:
        return id(array)
    coords = array.coords.variables
    return array.dims, array.shape, tuple(coords), tuple(map(id, coords.values()))


def chunk_count(variable: xr.Variable) -> int:
    """How many Dask chunks back a variable, if any do. Far quicker than asking for `chunks`."""
    return getattr(backing(variable), "npartitions", 0)


def read(coord: xr.Variable) -> np.ndarray:
    """The values of a coordinate.

    Opening a file with chunks makes its non-index coordinates lazy too. They decide the shape of
    the graph, so they are read now and in this thread, without a round trip to any scheduler.
    """
    if isinstance(coord.dtype, pd.DatetimeTZDtype):
        return coord.to_index().tz_convert(None).to_numpy()
    if isinstance(coord.dtype, pd.PeriodDtype):
        return coord.to_index().to_timestamp().to_numpy()
    if not chunk_count(coord):
        return coord.values
    distributed = sys.modules.get("distributed")
    persisted = distributed.futures_of(coord.data) if distributed else []
    scheduler = persisted[0].client if persisted else "synchronous"
    return np.asarray(coord.data.compute(scheduler=scheduler))


def time_elapsed(start: xr.Variable, valid: xr.Variable) -> xr.Variable | None:
    """Valid times less a lone start; None unless both are dates of one kind."""
    if not (start.dtype.kind == valid.dtype.kind in "MO" and holds_dates(start)):
        return None
    elapsed = np.asarray(read(valid) - read(start).reshape(())).astype("m8[ns]")
    return xr.Variable(valid.dims, elapsed)


def identical(first: xr.Variable, second: xr.Variable) -> bool:
    """Whether two coordinates hold the very same labels, so that no matching is needed."""
    if first is second:
        return True
    kind = first.dtype.kind
    if first.shape != second.shape or kind != second.dtype.kind:
        return False
    if any(first.attrs.get(key) != second.attrs.get(key) for key in ("units", "calendar")):
        return False
    if backing(first) is backing(second):  # as xarray's shallow copies are
        return True
    one, other = read(first), read(second)
    if kind == "O" and one.size and type(one.flat[0]) is not type(other.flat[0]):
        return False  # dates of different calendars refuse to be compared
    return np.array_equal(one, other, equal_nan=kind in "fmM")


def same_labels(forecast: Labels, observed: Labels) -> bool:
    """Whether no matching is needed. A member label that only `observed` has is no obstacle."""
    if forecast.sizes != observed.sizes:
        return False
    for name in forecast.coords.keys() | observed.coords.keys():
        ours, theirs = forecast.coords.get(name), observed.coords.get(name)
        if ours is theirs:
            continue
        if ours is None or theirs is None:
            if ours is not None or observed.meanings[name] != "realization":
                return False
        elif (
            ours.dims != theirs.dims
            or "grid_mapping_name" in ours.attrs
            or forecast.meanings[name] != observed.meanings[name]
            or not identical(ours, theirs)
        ):
            return False
    return True


def spread_over(
    values: np.ndarray, own: Iterable[Hashable], dims: Iterable[Hashable]
) -> np.ndarray:
    """View values on the dims `own` with an axis for each of `dims`, ready to broadcast."""
    own, dims = list(own), list(dims)
    ordered = values.transpose([own.index(dim) for dim in dims if dim in own])
    return ordered[(*(slice(None) if dim in own else None for dim in dims), ...)]


def flattened(*variables: xr.Variable) -> list[np.ndarray]:
    """The variables' values, broadcast against each other and flat."""
    dims = joint_sizes(*variables)
    arrays = (spread_over(variable.values, variable.dims, dims) for variable in variables)
    return [array.ravel() for array in np.broadcast_arrays(*arrays)]


def joint_sizes(*variables: xr.Variable) -> dict[Hashable, int]:
    """The dims that any of the variables has, with their lengths."""
    return {dim: size for variable in variables for dim, size in variable.sizes.items()}


def collapsed(variable: xr.Variable, dims: Iterable[Hashable]) -> xr.Variable:
    """Drop those of `dims` along which the values do not change."""
    for dim in dims:
        if dim in variable.dims and variable.size:
            values = read(variable)
            first = values.take([0], axis=variable.get_axis_num(dim))
            if ((values == first) | ((values != values) & (first != first))).all():
                variable = variable.to_base_variable().copy(data=values).isel({dim: 0})
    return variable


def show(values: np.ndarray, units: object = None) -> str:
    """A few labels, for an error."""
    flat = np.ravel(values)
    shown = flat if flat.size <= 4 else flat[[0, 1, -1]]
    if flat.dtype.kind == "M":
        texts = list(np.datetime_as_string(shown, unit="s"))
    elif flat.dtype.kind == "m":
        texts = [f"{hours:g} h" for hours in shown / np.timedelta64(1, "h")]
    else:
        texts = [repr(label.item()) if flat.dtype.kind in "SU" else str(label) for label in shown]
    if flat.size > 4:
        texts.insert(2, "...")
    return f"[{', '.join(texts)}]" + (f" {units}" if units and flat.dtype.kind in "fiu" else "")


def show_coord(coord: xr.Variable) -> str:
    """A few of a coordinate's labels, for an error."""
    return show(read(coord), coord.attrs.get("units"))


def check_same_projection(source: Labels, wanted: Labels) -> None:
    """Refuse CF grid mappings that disagree on a parameter which both give."""
    ours, theirs = _projection(source), _projection(wanted)
    for name in sorted(ours.keys() & theirs.keys()):
        if _differ(name, np.ravel(ours[name]), np.ravel(theirs[name])):
            raise ValueError(
                f"{wanted.owner} is on another map projection than {source.owner}: "
                f"{name} is {theirs[name]} against {ours[name]}. Regrid one to the other"
            )


def _projection(labels: Labels) -> dict:
    for coord in labels.coords.values():
        if coord.attrs.get("grid_mapping_name", "latitude_longitude") != "latitude_longitude":
            return coord.attrs
    return {}


def _differ(name: str, one: np.ndarray, other: np.ndarray) -> bool:
    if one.size != other.size or not {one.dtype.kind, other.dtype.kind} <= set("fiu"):
        return name == "grid_mapping_name" and not np.array_equal(one, other)
    turn = 360 if "longitude" in name else np.inf
    gap = np.abs(one - other) % turn
    return bool((np.minimum(gap, turn - gap) > 1e-4 + 1e-6 * np.abs(one)).any())
