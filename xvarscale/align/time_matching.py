"""Finding the observations made at each valid time."""

import dataclasses
from collections.abc import Hashable

import numpy as np
import pandas as pd
import xarray as xr

from xvarscale.align.gather import Positions
from xvarscale.align.labels import Matcher
from xvarscale.align.times import UnknownTimeError, Valid, observed_times
from xvarscale.conventions import calendars
from xvarscale.conventions.coordinates import identical, show
from xvarscale.conventions.lookup import MISSING, find, find_every, make_key
from xvarscale.conventions.roles import GEOGRAPHIC, is_station_id

MOST_COPIES = 1000  # of one time stamp
TIMELESS = "__time__"  # stands in for the dim of observations at a single, scalar time


def is_laid_out_alike(matcher: Matcher) -> bool:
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
    is_along_lead = roles.lead in forecast.sizes or not forecast.dims_of(roles.lead)
    if roles.lead is None or not is_along_lead or theirs.get(roles.lead) not in observed.sizes:
        return False
    if any(dim not in theirs for dim in forecast.dims_of(roles.start)):
        return False
    for role in (roles.lead, roles.start):
        name = theirs.get(role)
        if name in matcher.shared and not identical(observed.coords[name], matcher.shared[name]):
            lacking = find([matcher.key(name)]) == MISSING
            if lacking.all() or (lacking.any() and (role == roles.lead or _is_series(matcher))):
                return False
    return True


def _is_series(matcher: Matcher) -> bool:
    """Whether starts and steps merely fold one series of times, as those of a reanalysis do."""
    times = observed_times(matcher.source, matcher.wanted)
    return times is not None and times.ndim == 2 and pd.Index(times.values.ravel()).is_unique


def match_times(matcher: Matcher, valid: Valid) -> list[Positions]:
    """Positions of the first, second, ... observation at each valid time."""
    observed = matcher.source
    times = observed_times(observed, matcher.wanted)
    if isinstance(valid, UnknownTimeError) or times is None:
        _check_matchable_by_label(matcher, valid, times)
        return [{}]
    others = _row_labels(matcher, times)
    if not others and times.dims == valid.dims and identical(times, valid):
        return [{dim: xr.Variable((dim,), np.arange(size)) for dim, size in times.sizes.items()}]

    key = make_key(times, valid, None, f"the times of {observed.owner} and {matcher.wanted.owner}")
    ours, theirs = key.source, key.wanted
    if key.tolerance:  # years, as floats; integers are equal where they pair
        ours, theirs = (
            np.where(np.isnan(years), calendars.NO_STAMP, np.round(years * 1e3)).astype(np.int64)
            for years in (ours, theirs)
        )
    rows, sought = ours, xr.Variable(valid.dims, theirs)
    for name in others:
        rows, sought = _told_apart(matcher, name, rows, sought)
    copies = find_every(rows, sought.values, MOST_COPIES + 1)
    if not copies:
        raise _never_meet(matcher, times, valid, ours, theirs)
    if len(copies) > MOST_COPIES:
        raise ValueError(
            f"{observed.owner} repeat a time more than {MOST_COPIES} times; "
            "use drop_duplicates, or unstack them to give each station its own dim"
        )
    dims, shape = times.dims or (TIMELESS,), times.shape or (1,)
    return [
        {
            dim: xr.Variable(sought.dims, np.where(found < 0, MISSING, place))
            for dim, place in zip(dims, np.unravel_index(np.maximum(found, 0), shape), strict=True)
        }
        for found in copies
    ]


def _row_labels(matcher: Matcher, times: xr.Variable) -> list[Hashable]:
    """In a table that repeats its times, the shared coordinates that tell the rows apart."""
    observed = matcher.source
    names = [
        name
        for name in matcher.shared
        if observed.coords[name].dims == times.dims
        and times.ndim == 1
        and name not in times.dims
        and observed.identifies(name)
        and not observed.tells_time(name)
    ]
    if not names or pd.Index(times.values).dropna().is_unique:
        return []
    if any(is_station_id(name, observed.coords[name]) for name in names):
        return [name for name in names if observed.meanings[name] not in GEOGRAPHIC]
    return names


def _told_apart(
    matcher: Matcher, name: Hashable, rows: np.ndarray, sought: xr.Variable
) -> tuple[np.ndarray, xr.Variable]:
    """Both sides' integers, made to differ where the coordinate `name` does too."""
    key, dims = matcher.key(name), matcher.shared[name].dims
    labels, ours = np.unique(key.source, return_inverse=True)
    theirs = find([dataclasses.replace(key, source=labels)])
    may_lack = any(map(matcher.wanted.lists_stations, dims))
    if (theirs < 0).all() or ((theirs < 0).any() and not may_lack):
        raise matcher.not_found([name], theirs < 0, dims, MISSING)
    known = np.unique(np.append(rows, sought.values))

    def spaced(numbers: np.ndarray) -> np.ndarray:
        return known.searchsorted(numbers) * labels.size

    rows = np.where(rows == calendars.NO_STAMP, rows, spaced(rows) + ours)
    place = xr.Variable(dims, theirs)
    sought = xr.Variable(sought.dims, spaced(sought.values)) + place
    return rows, sought.where(place >= 0, calendars.NO_STAMP)


def _check_matchable_by_label(matcher: Matcher, valid: Valid, times: xr.Variable | None) -> None:
    """Without times on both sides, the observations must carry the forecast's own time labels."""
    forecast, observed = matcher.wanted, matcher.source
    if times is None and not any(map(observed.tells_time, observed.coords)):
        return  # they say nothing of time, so only their shape can be checked
    theirs = {partner: name for name, partner in matcher.partners.items()}
    roles = forecast.roles
    needed: list[str | None] = [name for name in (roles.start, roles.lead) if name]
    names = [theirs.get(name) for name in needed or [roles.valid]]
    lacks_lead = roles.start and not roles.lead and isinstance(valid, UnknownTimeError)
    scalars = [name for name in names if name in matcher.shared and not observed.dims_of(name)]
    if lacks_lead or None in names or not all(map(matcher.agree, scalars)):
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
