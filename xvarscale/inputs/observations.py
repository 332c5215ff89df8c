"""Finding the observation of each forecast case."""

from __future__ import annotations

import functools
from collections.abc import Collection, Hashable

import numpy as np
import xarray as xr

from xvarscale.inputs import calendars
from xvarscale.inputs.coordinates import Labels, identical, show, show_coord
from xvarscale.inputs.decoding import readable
from xvarscale.inputs.gather import Positions, gather, narrowed
from xvarscale.inputs.labels import Matcher
from xvarscale.inputs.lookup import MISSING, find, find_every, make_key
from xvarscale.inputs.times import PERIOD, UnknownTimeError, observed_times

MOST_COPIES = 1000  # of one time stamp
_TIMELESS = "__time__"  # stands in for the dim of observations at a single, scalar time
_REMEDY = "If they are on another grid, regrid them; if they cover less, select that from both"


def observe(
    forecast: Labels,
    valid: xr.Variable | UnknownTimeError,
    observed: xr.DataArray,
    chunks: dict,
    *,
    given: str | xr.DataArray | None,
) -> tuple[xr.Variable, xr.Variable | None]:
    """The observations on the forecast's dims, and which times have one (None if all do).

    Parameters
    ----------
    forecast
        The labels of its cases, so without the member dim.
    valid
        Its valid times, or why they are unknown, which is raised if they turn out to be needed.
    observed
        The observations as the user gave them; of a file, only what is needed is read.
    chunks
        The forecast's chunks by dim, if it has any.
    given
        The argument ``valid_time=``, which overrules the labels.
    """
    owner = "the observations" + ("" if observed.name is None else f" {observed.name!r}")
    labels = Labels.of(observed, owner)
    members = [dim for dim in labels.sizes if labels.meanings[dim] == "realization"]
    if members := [dim for dim in members if dim not in forecast.sizes]:
        observed = _only_member(observed, members, owner)
        labels = Labels.of(observed, owner)
    overruled = given is not None and not (isinstance(given, str) and given == forecast.roles.valid)
    by_valid_time = overruled and forecast.roles.lead not in forecast.sizes
    if not by_valid_time and _have_same_labels(forecast, labels):
        variable, dims = readable(observed, None, owner).variable, tuple(forecast.sizes)
        return (variable if variable.dims == dims else variable.transpose(*dims)), None

    matcher = Matcher(labels, forecast, _REMEDY, expect_labels=True)
    matcher.check_scalars(skip=[labels.roles.lead])
    copies: list[Positions] = [{}]
    if by_valid_time or not _is_laid_out_alike(matcher):
        copies = _match_times(matcher, valid)
    timely = [dim for dim in labels.sizes if dim == "sample" or labels.tells_time(dim)]
    dims = tuple(dim for dim in labels.sizes if dim not in copies[0])
    positions = matcher.match(dims, optional=timely, known=copies[0], spare_singles=True)
    repeating = _repeating_dims(forecast, given) if copies[0] else ()
    _check_coverage(matcher, positions, valid, repeating)
    present = _present(matcher, positions)

    def read_at(positions: Positions) -> xr.Variable:
        array, positions = narrowed(observed, positions)
        variable = readable(array, None, owner).variable
        if _TIMELESS in positions:
            variable = variable.set_dims((_TIMELESS, *variable.dims))
        return gather(variable, positions, forecast.sizes, chunks)

    values = read_at(positions)
    for copy in copies[1:]:
        values = _merged(values, read_at(positions | copy), valid, owner)
    return values, present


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


def _is_laid_out_alike(matcher: Matcher) -> bool:
    """Whether the observations were already arranged by the forecast's starts and leads."""
    forecast, observed = matcher.wanted, matcher.source
    roles = forecast.roles
    theirs = {partner: name for name, partner in matcher.partners.items() if partner is not None}
    if roles.lead is None and roles.valid is None:
        if roles.start is None:
            return not roles.ties or all(dim in theirs for dim in forecast.sizes)
        start = theirs.get(roles.start)
        labelled = roles.start in forecast.coords and start in observed.coords
        return start is not None and (not labelled or observed.meanings[start] == "start")
    if roles.lead not in forecast.sizes or theirs.get(roles.lead) not in observed.sizes:
        return False
    if any(dim not in theirs for dim in forecast.dims_of(roles.start)):
        return False
    for name, enough in ((theirs[roles.lead], np.all), (theirs.get(roles.start), np.any)):
        if name in matcher.shared and not identical(observed.coords[name], matcher.shared[name]):
            found = find([matcher.key(name)])
            if not enough(found != MISSING):
                return False
    return True


def _match_times(matcher: Matcher, valid: xr.Variable | UnknownTimeError) -> list[Positions]:
    """Positions of the first, second, ... observation at each valid time."""
    forecast, observed = matcher.wanted, matcher.source
    times = observed_times(observed, forecast)
    if isinstance(valid, UnknownTimeError) or times is None:
        _check_matchable_by_label(matcher, valid, times)
        return [{}]
    if times.dims == valid.dims and identical(times, valid):
        return [{dim: xr.Variable((dim,), np.arange(size)) for dim, size in times.sizes.items()}]

    key = make_key(times, valid, None, f"the times of {observed.owner} and {forecast.owner}")
    ours, theirs = key.source, key.wanted
    if key.tolerance:  # years, as floats
        ours, theirs = (
            np.where(np.isnan(years), calendars.NO_STAMP, np.round(years * 1e3)).astype(np.int64)
            for years in (ours, theirs)
        )
    if months := valid.attrs.get(PERIOD):
        # Monthly data are stamped at the start, middle or end of the month, as each producer likes.
        periods = calendars.periods(ours, months)
        if np.unique(periods).size < np.unique(ours).size:
            period, rule = ("month", "MS") if months == 1 else ("year", "YS")
            raise ValueError(
                f"{forecast.owner} has a value per {period}, but {observed.owner} have several: "
                f"{show_coord(times)}. Aggregate them, as with resample(time={rule!r}).mean()"
            )
        ours, theirs = periods, calendars.periods(theirs, months)
    copies = find_every(ours, theirs, MOST_COPIES + 1)
    if not copies:
        raise _never_meet(matcher, times, valid, ours, theirs)
    if len(copies) > MOST_COPIES:
        raise ValueError(
            f"{observed.owner} repeat a time more than {MOST_COPIES} times; "
            "use drop_duplicates, or unstack them to give each station its own dim"
        )
    dims, shape = times.dims or (_TIMELESS,), times.shape or (1,)
    return [
        {
            dim: xr.Variable(valid.dims, np.where(found < 0, MISSING, place))
            for dim, place in zip(dims, np.unravel_index(np.maximum(found, 0), shape), strict=True)
        }
        for found in copies
    ]


def _check_matchable_by_label(
    matcher: Matcher, valid: xr.Variable | UnknownTimeError, times: xr.Variable | None
) -> None:
    """Without times on both sides, the observations must carry the forecast's own time labels."""
    forecast, observed = matcher.wanted, matcher.source
    if times is None and not any(map(observed.tells_time, observed.coords)):
        return  # they say nothing of time, so only their shape can be checked
    theirs = {partner: name for name, partner in matcher.partners.items()}
    roles = forecast.roles
    needed: list[str | None] = [name for name in (roles.start, roles.lead) if name]
    names = [theirs.get(name) for name in needed or [roles.valid]]
    if (
        roles.start is not None and roles.lead is None and isinstance(valid, UnknownTimeError)
    ) or any(
        name is None
        or (name in matcher.shared and not observed.dims_of(name) and not matcher.agree(name))
        for name in names
    ):
        if isinstance(valid, UnknownTimeError):
            raise valid
        raise ValueError(
            f"cannot tell when {observed.owner} were made from their coordinates "
            f"{list(observed.coords)}; give them a `time` coordinate of dates"
        )


def _never_meet(
    matcher: Matcher, times: xr.Variable, valid: xr.Variable, ours: np.ndarray, theirs: np.ndarray
) -> ValueError:
    def in_order(variable: xr.Variable, stamps: np.ndarray) -> tuple[np.ndarray, str]:
        known = np.ravel(stamps != calendars.NO_STAMP)
        unique, first = np.unique(np.ravel(stamps)[known], return_index=True)
        return unique, show(variable.values.ravel()[known][first])

    (ours, observed), (theirs, verifies) = in_order(times, ours), in_order(valid, theirs)
    sides = (
        f"{matcher.wanted.owner} verifies at {verifies}, {matcher.source.owner} are at {observed}"
    )
    if ours.size and theirs.size and ours[0] <= theirs[-1] and theirs[0] <= ours[-1]:
        return ValueError(
            f"the time stamps never coincide: {sides}. Shift one side onto the other, with "
            "valid_time= (from the shell, an offset), or relabel or resample the observations"
        )
    return ValueError(
        f"the times do not overlap: {sides}. Pass observations of the forecast's period, "
        "or correct its times with valid_time="
    )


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
