"""Finding the observation of each forecast case."""

from __future__ import annotations

import functools
from collections.abc import Collection, Hashable, Mapping
from typing import NamedTuple

import numpy as np
import xarray as xr

from xvarscale.inputs.cases import Cases
from xvarscale.inputs.chunking import read_in_chunks
from xvarscale.inputs.coordinates import Labels, identical, show, show_coord
from xvarscale.inputs.decoding import readable
from xvarscale.inputs.gather import Positions, arranged, gather, narrowed
from xvarscale.inputs.labels import Matcher
from xvarscale.inputs.time_matching import TIMELESS, is_laid_out_alike, match_times
from xvarscale.inputs.times import UnknownTimeError

_REMEDY = "If they are on another grid, regrid them; if they cover less, select that from both"


class Match(NamedTuple):
    """Where each forecast case finds its observation. It follows from the labels alone."""

    members: list[Hashable]  # the observations' member dims, which have length 1
    records: list[Positions]  # one, or more for repeated times; none if the labels are the same
    present: xr.Variable | None = None  # which times have an observation; None if all do


def match_cases(
    forecast: Labels,
    valid: xr.Variable | UnknownTimeError,
    observed: xr.DataArray,
    given: str | xr.DataArray | None,
) -> Match:
    """Match a forecast's cases with observations, by label.

    Parameters
    ----------
    forecast
        The labels of its cases, so without the member dim.
    valid
        Its valid times, or why they are unknown, which is raised if they turn out to be needed.
    observed
        The observations as the user gave them.
    given
        The argument ``valid_time=``, which overrules the labels.
    """
    labels = Labels.of(observed, owner := _owner(observed))
    members = [dim for dim in labels.sizes if labels.meanings[dim] == "realization"]
    if members := [dim for dim in members if dim not in forecast.sizes]:
        labels = Labels.of(_only_member(observed, members, owner), owner)
    overruled = given is not None and not (isinstance(given, str) and given == forecast.roles.valid)
    by_valid_time = overruled and forecast.roles.lead not in forecast.sizes
    if not by_valid_time and _have_same_labels(forecast, labels):
        return Match(members, [])

    matcher = Matcher(labels, forecast, _REMEDY, expect_labels=True)
    matcher.check_scalars(skip=[labels.roles.lead])
    copies: list[Positions] = [{}]
    if by_valid_time or not is_laid_out_alike(matcher):
        copies = match_times(matcher, valid)
    timely = [dim for dim in labels.sizes if dim == "sample" or labels.tells_time(dim)]
    dims = tuple(dim for dim in labels.sizes if dim not in copies[0])
    positions = matcher.match(dims, optional=timely, known=copies[0], spare_singles=True)
    repeating = _repeating_dims(forecast, given) if copies[0] else ()
    _check_coverage(matcher, positions, valid, repeating)
    records = [positions, *(positions | copy for copy in copies[1:])]
    return Match(members, records, _present(matcher, positions))


def observe(
    observed: xr.DataArray, match: Match, cases: Cases, chunks: Mapping[Hashable, tuple[int, ...]]
) -> xr.Variable:
    """The observations on a forecast's cases and chunks. Of a file, only what is needed is read."""
    owner, sizes = _owner(observed), cases.labels.sizes
    if match.members:
        observed = _only_member(observed, match.members, owner)
    if not match.records:
        variable = readable(read_in_chunks(observed, chunks), None, owner).variable
        return arranged(variable, sizes, chunks)

    def read_at(positions: Positions) -> xr.Variable:
        array, positions = narrowed(observed, positions)
        variable = readable(array, None, owner).variable
        if TIMELESS in positions:
            variable = variable.set_dims((TIMELESS, *variable.dims))
        return gather(variable, positions, sizes, chunks)

    merge = functools.partial(_merged, valid=cases.valid, owner=owner)
    return functools.reduce(merge, map(read_at, match.records))


def _owner(observed: xr.DataArray) -> str:
    return "the observations" + ("" if observed.name is None else f" {observed.name!r}")


def _only_member(observed: xr.DataArray, dims: list[Hashable], owner: str) -> xr.DataArray:
    for dim in dims:
        if observed.sizes[dim] != 1:
            raise ValueError(
                f"{owner} have {observed.sizes[dim]} members along {dim!r}; "
                "select one, or take their mean"
            )
    return observed.isel(dict.fromkeys(dims, 0), drop=True)


def _have_same_labels(forecast: Labels, observed: Labels) -> bool:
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


def _repeating_dims(forecast: Labels, given: str | xr.DataArray | None) -> Collection[Hashable]:
    """In an archive indexed by valid time, the dims of the starts or leads that share each one."""
    roles = forecast.roles
    name = roles.valid if given is None else given
    if (
        not isinstance(name, str)
        or name not in forecast.sizes
        or forecast.meanings[name] == "start"
    ):
        return ()
    if given is None and name == "time":  # beside a lead it may be a start, mislabelled by a tool
        return forecast.dims_of(roles.start)
    return (*forecast.dims_of(roles.start), *forecast.dims_of(roles.lead))


def _check_coverage(
    matcher: Matcher,
    positions: Positions,
    valid: xr.Variable | UnknownTimeError,
    repeating: Collection[Hashable],
) -> None:
    """Refuse to use one observation all along a dim of the forecast."""
    forecast = matcher.wanted
    covered = {dim for position in positions.values() for dim in position.dims}
    for dim, size in forecast.sizes.items():
        if size <= 1 or dim in covered or dim in repeating:
            continue
        if forecast.tells_time(dim) and _has_times(matcher.source):
            if isinstance(valid, UnknownTimeError):
                raise valid
            raise UnknownTimeError(
                forecast, f"the valid times {show_coord(valid)} do not depend on its dim {dim!r}"
            )
        raise ValueError(
            f"{forecast.owner} has the dim {dim!r} (length {size}), which {matcher.source.owner}, "
            f"with dims {list(matcher.source.sizes)}, lack. Select along it; or pass valid_time= "
            f"if it is a lead; or, if one observation holds all along it, use expand_dims on them"
        )


def _has_times(labels: Labels) -> bool:
    return any(map(labels.tells_time, labels.meanings))


def _present(matcher: Matcher, positions: Positions) -> xr.Variable | None:
    found = [position >= 0 for position in positions.values() if (position.values < 0).any()]
    if not found:
        return None
    present = functools.reduce(xr.Variable.__and__, found)
    if not present.values.any():
        dims = [dim for dim, position in positions.items() if (position.values < 0).any()]
        sides = "; ".join(
            f"{name} is {show_coord(theirs)} against {show_coord(matcher.source.coords[name])}"
            for name, theirs in matcher.shared.items()
            if set(matcher.source.coords[name].dims) & set(dims)
        )
        raise ValueError(
            f"the times of {matcher.wanted.owner} and {matcher.source.owner} do not overlap: "
            f"{sides}. Pass observations of the same times"
        )
    return present.transpose(*(dim for dim in matcher.wanted.sizes if dim in present.dims))


def _merged(first: xr.Variable, again: xr.Variable, valid: object, owner: str) -> xr.Variable:
    """Two records of the same times as one. Lazy records are compared when they are read."""
    return xr.apply_ufunc(
        _merge_block,
        first,
        again,
        valid,
        kwargs={"owner": owner},
        dask="parallelized",
        output_dtypes=[np.result_type(first.dtype, again.dtype)],
        keep_attrs=False,
    )


def _merge_block(first: np.ndarray, again: np.ndarray, times: np.ndarray, owner: str) -> np.ndarray:
    conflict = (first != again) & ~np.isnan(first) & ~np.isnan(again)
    if conflict.any():
        when, one, other = (
            np.broadcast_to(values, conflict.shape)[conflict][:1]
            for values in (times, first, again)
        )
        raise ValueError(
            f"{owner} have duplicate times with conflicting values: {one[0]} and {other[0]} at "
            f"{show(when)}. Keep one of each, as with drop_duplicates"
        )
    return np.where(np.isnan(first), again, first)
