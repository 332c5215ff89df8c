"""What one file contributes to an archive."""

from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from xvarscale.conventions.coordinates import joint_sizes
from xvarscale.conventions.roles import (
    TIME_ROLES,
    TimeRoles,
    find_realization,
    find_time_roles,
    is_station_id,
    meaning,
    with_labels,
)

Variables = dict[Hashable, xr.Variable]
FILES_NAMED = 3  # per group, in an error


@dataclass(frozen=True, eq=False)
class Part:
    """One file, or one Dataset of a GRIB file, as bare variables: thousands are held at once."""

    path: str
    fields: Variables  # the data, unread
    metadata: Variables  # coordinates, bounds and grid mappings, in memory
    coordinate_names: frozenset[Hashable]
    attrs: Mapping[Hashable, Any]
    member: Hashable | None  # the coordinate, or bare dim, that tells members apart
    times: TimeRoles

    @cached_property
    def sizes(self) -> dict[Hashable, int]:
        return joint_sizes(*self.fields.values(), *self.metadata.values())

    def label(self, name: Hashable | None) -> xr.Variable | None:
        """The coordinate of that name. A dim that has none counts from 0."""
        if name in self.metadata:
            return self.metadata[name]
        size = self.sizes.get(name)
        return None if size is None else xr.Variable([name], np.arange(size))


def with_placing_labels(dataset: xr.Dataset) -> xr.Dataset:
    """Make coordinates of the times, the member and stations' ids, however a file stores them.

    MET Norway's start is a data variable, and Delft-FEWS's a dim of length 1 that no field has.
    """
    variables = dataset.variables
    roles = {name: meaning(name, variables[name]) for name in variables}
    placing = {name for name, role in roles.items() if role in (*TIME_ROLES, "realization")}
    ids = {name for name, variable in variables.items() if _names_stations(name, variable)}
    if unlisted := (placing | ids).intersection(dataset.data_vars):
        labels = with_labels(dataset).coords
        dataset = dataset.set_coords([n for n in unlisted if n in labels or not variables[n].ndim])
    used = {dim for name in field_names(dataset) for dim in variables[name].dims}
    lone = {dim for name in placing if variables[name].size == 1 for dim in variables[name].dims}
    return dataset.squeeze(list(lone - used)) if used and lone - used else dataset


def _names_stations(name: Hashable, variable: xr.Variable) -> bool:
    """Whether it has an id for each station, unlike a table's column, which repeats them."""
    return variable.ndim == 1 and is_station_id(name, variable) and variable.to_index().is_unique


def describe(path: str, dataset: xr.Dataset, realization: str | None, seen: Variables) -> Part:
    """Note what a Dataset holds. Metadata equal to that ``seen`` last is shared, not held twice."""
    names = field_names(dataset)
    metadata = {}
    for name, variable in dataset.variables.items():
        if name not in names:
            variable = xr.Variable(
                variable.dims, variable.values, variable.attrs, variable.encoding
            )
            last = seen.get(name)
            if last is None or last.dtype != variable.dtype or not last.identical(variable):
                seen[name] = variable
            metadata[name] = seen[name]
    return Part(
        path=path,
        fields={name: dataset.variables[name] for name in names},
        metadata=metadata,
        coordinate_names=frozenset(dataset.coords),
        attrs=dataset.attrs,
        member=_member_name(dataset, realization),
        times=find_time_roles(dataset),
    )


def field_names(dataset: xr.Dataset) -> list[Hashable]:
    """The data variables, less those that describe another: bounds and grid mappings."""
    described = bounds_names(dataset.variables.values())
    for variable in dataset.variables.values():
        described.update(str(variable.attrs.get("grid_mapping", "")).replace(":", " ").split())
    return [
        name
        for name in dataset.data_vars
        if name not in described and "grid_mapping_name" not in dataset.variables[name].attrs
    ]


def bounds_names(variables: Iterable[xr.Variable]) -> set[Hashable]:
    """The names of these coordinates' bounds variables."""
    return {
        str(variable.attrs[key])
        for variable in variables
        for key in ("bounds", "climatology")
        if key in variable.attrs
    }


def keep_only(dataset: xr.Dataset, wanted: Collection[Hashable]) -> xr.Dataset:
    """Drop the other fields, and the dims that only they had."""
    others = [name for name in field_names(dataset) if name not in wanted]
    unused = {dim for name in others for dim in dataset.variables[name].dims}
    unused -= {dim for name in wanted if name in dataset for dim in dataset.variables[name].dims}
    return dataset.drop_dims(unused).drop_vars(others, errors="ignore")


def name_files(parts: Iterable[Part]) -> str:
    """The first few paths, for an error."""
    paths = list(dict.fromkeys(part.path for part in parts))
    more = f" and {len(paths) - FILES_NAMED} more" if len(paths) > FILES_NAMED else ""
    return ", ".join(paths[:FILES_NAMED]) + more


def same_values(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two arrays are equal, gaps included, to the precision of the coarser float."""
    if first.shape != second.shape:
        return False
    if first.dtype.kind == second.dtype.kind == "f":
        coarser = min(first.dtype, second.dtype, key=lambda dtype: dtype.itemsize)
        first, second = first.astype(coarser, copy=False), second.astype(coarser, copy=False)
    return bool(np.all((first == second) | ((first != first) & (second != second))))


def same_entry(first: Any, second: Any) -> bool:
    """Whether two values of an attribute or an encoding are the same."""
    if first is second or (isinstance(first, str) and isinstance(second, str)):
        return first is second or first == second
    if isinstance(first, np.ndarray | np.generic | float):
        return same_values(np.asarray(first), np.asarray(second))
    return type(first) is type(second) and bool(first == second)


def _member_name(dataset: xr.Dataset, explicit: str | None) -> Hashable | None:
    coords = dataset.coords.variables
    if explicit in coords or explicit in dataset.dims:
        return explicit
    dim = find_realization(dataset)
    dims = () if dim is None else (dim,)
    labels = [
        name
        for name, coord in coords.items()
        if coord.dims == dims and meaning(name, coord) == "realization"
    ]
    return dim if dim in labels or not labels else labels[0]
