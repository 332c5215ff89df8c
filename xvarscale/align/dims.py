"""Which dims a fit reduces over, and which keep parameters of their own."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import xarray as xr

from xvarscale.conventions.coordinates import Labels, collapsed, read
from xvarscale.conventions.roles import TABLE


def split_dims(
    labels: Labels, sample: Sequence[str] | None, feature: Sequence[str] | None
) -> tuple[list[str], list[str]]:
    """The sample and the feature dims among a forecast's case dims.

    Either may include scalar coordinates, which the caller turns into dims of length 1.
    """
    dims = [str(dim) for dim in labels.sizes]
    sample, feature = _dims_named(labels, sample, "sample"), _dims_named(labels, feature, "feature")
    if sample is None and feature is None:
        sample = _default_sample(labels)
    elif sample is None:
        assert feature is not None
        sample = [dim for dim in dims if dim not in feature]
        sample += [name for name in _lone_start(labels) if name not in feature]
    if feature is None:
        feature = [dim for dim in dims if dim not in sample]
    if both := [dim for dim in sample if dim in feature]:
        raise ValueError(f"{both} are in both sample= and feature=; put each dim in one of them")
    if neither := [dim for dim in dims if dim not in sample and dim not in feature]:
        raise ValueError(
            f"the dims {neither} of {labels.owner} are in neither sample= nor feature=; "
            "add them to one, or pass only one of the two"
        )
    if not sample:
        raise ValueError(
            f"{labels.owner} has no dim left to fit over, of {dims}; name one in sample="
        )
    return sample, feature


def _dims_named(labels: Labels, names: Sequence[str] | None, argument: str) -> list[str] | None:
    if names is None:
        return None
    for name in names:
        if name not in labels.sizes and (name not in labels.coords or labels.coords[name].ndim):
            raise ValueError(
                f"{argument}={name!r} is not a dim of the cases of {labels.owner}; "
                f"choose from {list(labels.sizes)}"
            )
    return list(names)


def _time_dims(labels: Labels) -> list[str]:
    """The dims that run over starts, or else over valid times."""
    roles = labels.roles
    years = [dim for dim in TABLE["time"]["reforecast"] if dim in labels.sizes]
    lead = roles.lead if roles.lead in labels.sizes else None
    if starts := [str(dim) for dim in labels.dims_of(roles.start) if dim != lead]:
        return list(dict.fromkeys(starts + years))
    lead_dims = () if roles.valid in labels.sizes else labels.dims_of(roles.lead)
    times = [str(dim) for dim in labels.dims_of(roles.valid) if dim not in lead_dims]
    return list(dict.fromkeys(times + years))


def _lone_start(labels: Labels) -> list[str]:
    """The scalar time of a single forecast."""
    if "sample" in labels.sizes or _time_dims(labels):
        return []
    names = (labels.roles.start, labels.roles.valid)
    return [name for name in names if name and name in labels.coords and not labels.dims_of(name)][
        :1
    ]


def _default_sample(labels: Labels) -> list[str]:
    if "sample" in labels.sizes:
        return ["sample"]
    ties = labels.roles.ties
    rivals = ties.get("start") or (labels.roles.start is None and ties.get("valid")) or []
    rival_dims = {labels.dims_of(name) for name in rivals}
    if len(rival_dims) == 1 and len(dims := rival_dims.pop()) == 1:
        return [str(dims[0])]
    if not rivals and (found := _time_dims(labels) or _lone_start(labels)):
        return found
    left = [str(dim) for dim in labels.sizes if dim != "feature"]
    if len(left) > 1:
        raise ValueError(
            f"cannot tell which of the dims {rivals or left} of {labels.owner} runs over past "
            f"forecasts; name it, as in sample={(rivals or left)[0]!r}"
        )
    return left


def label_cells(
    forecast: xr.DataArray, labels: Labels, sample: Sequence[str], feature: Sequence[str]
) -> xr.Coordinates:
    """The coordinates that say where and at which lead each cell's parameters hold."""
    cells: dict[Hashable, xr.Variable] = {}
    for name, coord in labels.coords.items():
        if name in feature:
            cells[name] = coord
            continue
        is_lead = name == labels.roles.lead
        if name in sample or (labels.tells_time(name) and not is_lead):
            continue
        if is_lead and labels.roles.lead not in labels.sizes:
            coord = collapsed(coord, sample)  # joining files repeats it for every start
        if set(coord.dims) <= set(feature) and (coord.ndim or labels.identifies(name)):
            cells[name] = xr.Variable(coord.dims, read(coord), coord.attrs, fastpath=True)
    indexes = forecast.xindexes
    return xr.Coordinates(
        cells, {dim: indexes[dim] for dim in feature if dim in cells and dim in indexes}
    )
