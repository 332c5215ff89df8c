"""Which coordinate is the member, the start, the lead and the valid time."""

import datetime
import re
import tomllib
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd
import xarray as xr

from xvarscale.cases import Either
from xvarscale.conventions.units import time_unit

TABLE = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
TIME_ROLES = ("start", "lead", "valid")
GEOGRAPHIC = ("latitude", "longitude")
STATED = "varscale_interval"  # the attribute in which users say what their files do not

Coords = Mapping[Hashable, xr.Variable]
_EPOCH = re.compile(r" since +[-+]?\d")


def _folded(name: Hashable) -> str:
    text = str(name)
    return text if len(text) == 1 else text.lower()


_BY_STANDARD_NAME, _BY_UNITS, _BY_NAME = (
    {
        _folded(spelling): meant
        for meant, marks in TABLE["meanings"].items()
        for spelling in marks.get(kind, ())
    }
    for kind in ("standard_names", "units", "names")
)


@dataclass(frozen=True)
class TimeRoles:
    """The names of the coordinates or dims that place a forecast in time."""

    start: str | None = None
    lead: str | None = None
    valid: str | None = None
    ties: Mapping[str, list[str]] = field(default_factory=dict)  # rivals for a role left None


def holds_dates(variable: xr.Variable) -> bool:
    """Whether the values are dates in any calendar, decoded or not."""
    kind = variable.dtype.kind
    if kind == "O" and variable.size and variable.chunks is None:
        first = variable.values.flat[0]
        return isinstance(first, datetime.date | pd.Period) or hasattr(first, "calendar")
    return kind == "M" or (kind in "fiu" and bool(_EPOCH.search(str(variable.attrs.get("units")))))


def lead_unit(lead: xr.Variable) -> str | None:
    """The unit of time that a numeric lead states, also as "hours since time of forecast"."""
    return None if holds_dates(lead) else time_unit(str(lead.attrs.get("units")).split(" since")[0])


def is_duration(coord: xr.Variable) -> bool:
    """Whether the values are timedeltas, or numbers with a unit of time."""
    return coord.dtype.kind == "m" or lead_unit(coord) is not None


def _declared(variable: xr.Variable | None) -> str | None:
    if variable is None or not (attrs := variable.attrs):
        return None
    by_standard_name = _BY_STANDARD_NAME.get(str(attrs.get("standard_name")))
    return by_standard_name or _BY_UNITS.get(_folded(attrs.get("units")))


def meaning(name: Hashable, variable: xr.Variable | None) -> str | None:
    """The entry of the table that a coordinate, or a dim without one, belongs to."""
    meant = _declared(variable) or _BY_NAME.get(_folded(name))
    if variable is None:
        return meant
    kind = variable.dtype.kind
    if kind == "m" and (meant in TIME_ROLES or name == "time"):
        return "lead"
    return "valid" if kind == "M" and meant == "lead" else meant


def find_realization(obj: xr.Dataset | xr.DataArray, explicit: str | None = None) -> str | None:
    """The member dim, or None if there is none. Two that could each be it are refused."""
    sizes, coords = obj.sizes, obj.coords.variables
    if explicit is not None:
        if explicit in sizes:
            return explicit
        if explicit in coords and coords[explicit].ndim == 1:
            return str(coords[explicit].dims[0])
        single = ", which holds a single member" if explicit in coords else ""
        raise ValueError(
            f"realization={explicit!r}{single} is not one of the dims {list(sizes)}; "
            "name the dim that runs over two or more members"
        )
    declared = {
        coord.dims[0]
        for coord in coords.values()
        if coord.ndim == 1 and _declared(coord) == "realization"
    }
    named = {dim for dim in sizes if meaning(dim, coords.get(dim)) == "realization"}
    tiers = ({"realization"} & set(sizes), declared, named, _drawn_as_samples(obj))
    # Observations often carry a member dim of length 1, which is no rival.
    for shortest in (2, 0):
        for tier in tiers:
            found = sorted(str(dim) for dim in tier if sizes[dim] >= shortest)
            if len(found) > 1:
                raise ValueError(
                    f"the dims {found} could each be the ensemble members; "
                    f"choose one, as in realization={found[0]!r}"
                )
            if found:
                return found[0]
    return None


def _drawn_as_samples(obj: xr.Dataset | xr.DataArray) -> set[Hashable]:
    dim, coords = TABLE["members"]["last_resort"], obj.coords.variables
    names = obj.data_vars if isinstance(obj, xr.Dataset) else [obj.name]
    if dim not in obj.sizes or any(str(name).endswith("mean") for name in names):
        return set()
    roles = find_time_roles(obj)
    times = [coords[name] for name in (roles.start, roles.valid) if name in coords]
    times += [coords["time"]] if "time" in coords else []
    along = {dim for time in times for dim in time.dims}
    return {dim} if along and dim not in along else set()


def find_time_roles(obj: xr.Dataset | xr.DataArray) -> TimeRoles:
    """Find the start, lead and valid time among the coordinates and dims, scalar ones too."""
    return time_roles(obj.coords.variables, obj.sizes)


def time_roles(coords: Coords, sizes: Mapping[Hashable, int]) -> TimeRoles:
    """`find_time_roles` on bare coordinates."""
    rivals: dict[str, list[str]] = {role: [] for role in TIME_ROLES}
    for name in {**sizes, **coords}:
        if (role := meaning(name, coords.get(name))) in rivals:
            rivals[role].append(str(name))
    # Many tools stamp standard_name="time" on any time axis, so `valid_time` overrules it.
    if "time" in rivals["valid"] and len(rivals["valid"]) > 1:
        rivals["valid"].remove("time")
    units = [str(coords[name].attrs.get("units")) for name in rivals["lead"] if name in coords]
    if "time" in rivals["valid"] and any(TABLE["time"]["start_beside_units"] in u for u in units):
        rivals["valid"].remove("time")
    rivals = {role: _strongest(names, coords, sizes) for role, names in rivals.items()}

    taken = [name for names in rivals.values() for name in names]
    plain = _plain_times(coords, sizes, taken)
    if not rivals["lead"] and not rivals["valid"]:
        # A duration of any name may be what makes `time` a start.
        offered = [name for name in coords if name in sizes or (plain and not taken)]
        rivals["lead"] = [str(n) for n in offered if is_duration(coords[n])]
    if plain and not rivals["start"] and (rivals["lead"] or rivals["valid"]):
        rivals["start"] = plain
    elif plain and not rivals["valid"]:
        rivals["valid"] = plain
    return TimeRoles(
        **{role: names[0] for role, names in rivals.items() if len(names) == 1},
        ties={role: names for role, names in rivals.items() if len(names) > 1},
    )


def _strongest(names: list[str], coords: Coords, sizes: Mapping[Hashable, int]) -> list[str]:
    """Prefer what varies to a scalar, then what CF attributes declare, then a dim."""
    if len(names) < 2:
        return names
    ranks = [
        (name in sizes or coords[name].ndim > 0, bool(_declared(coords.get(name))), name in sizes)
        for name in names
    ]
    return [name for name, rank in zip(names, ranks, strict=True) if rank == max(ranks)]


def _plain_times(coords: Coords, sizes: Mapping[Hashable, int], taken: list[str]) -> list[str]:
    """Time axes that do not say which time they are; only their company can tell."""
    has_time = ("time" in coords or "time" in sizes) and "time" not in taken
    if has_time and ("time" in sizes or coords["time"].ndim):
        return ["time"]
    others = [
        str(dim)
        for dim in sizes
        if dim in coords
        and dim not in taken
        and dim not in TABLE["time"]["reforecast"]
        and holds_dates(coords[dim])
    ]
    if others or has_time or taken:
        return others or (["time"] if has_time else [])
    return [str(name) for name, coord in coords.items() if coord.ndim == 1 and holds_dates(coord)]


def is_station_id(name: Hashable, variable: xr.Variable) -> bool:
    """Whether a coordinate is meant to identify stations, as `wmo_id` is."""
    return (
        "cf_role" in variable.attrs
        or str(name).lower().rpartition("_")[2] in ("id", "ids")
        or meaning(name, variable) == "station"
    )


def with_labels(data: Either) -> Either:
    """Make coordinates of the data variables that are labels: times, places and grid mappings."""
    if isinstance(data, xr.DataArray):
        return data
    listed = data.attrs.get("variables")  # how anemoi labels its dim of variables
    is_unlabelled = "variable" in data.dims and "variable" not in data.variables
    if is_unlabelled and isinstance(listed, list) and len(listed) == data.sizes["variable"]:
        data = data.assign_coords(variable=listed)
    variables = data.variables
    labels = {name: variables[name] for name in data.data_vars if _is_label(name, variables[name])}
    if not labels:
        return data
    data = data.set_coords(labels)
    # Joining files repeats a grid mapping, whose value means nothing, along the joined dim.
    mappings = {
        name: xr.Variable((), 0, variable.attrs)
        for name, variable in labels.items()
        if variable.ndim and "grid_mapping_name" in variable.attrs
    }
    return data.assign_coords(mappings) if mappings else data


def _is_label(name: Hashable, variable: xr.Variable) -> bool:
    if "grid_mapping_name" in variable.attrs or "cf_role" in variable.attrs:
        return True
    meant = meaning(name, variable)
    if meant in TIME_ROLES:
        return variable.dtype.kind == "m" or holds_dates(variable)
    return variable.ndim <= 2 and meant in (*GEOGRAPHIC, "station")
