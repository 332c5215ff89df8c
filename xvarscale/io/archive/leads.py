"""Give files that count in valid time a lead, so that their starts can be stacked."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np
import xarray as xr

from xvarscale.conventions import calendars
from xvarscale.conventions.coordinates import time_elapsed
from xvarscale.conventions.units import SECONDS_IN, time_unit
from xvarscale.io.archive.attributes import COMMON_TIME_UNITS
from xvarscale.io.archive.parts import Part, bounds_names

LEAD = "forecast_period"  # the name of a lead that is worked out here
RANK = "lead"  # and of the count of lead months, which no one set of durations describes
RANK_ATTRS = {"comment": "only places the files"}
DAY = np.timedelta64(1, "D")
MONTH_SPREAD = 4 * DAY  # the most by which the lead to one month differs between starts


def with_leads(parts: Sequence[Part]) -> list[Part]:
    """Turn a valid-time dim into a lead dim, and add a lead where a start has several files.

    Joined on valid time instead, each start would fill one band of a mostly empty array.
    """
    leads = {part: lead for part in parts if (lead := _durations(part)) is not None}
    if (months := _lead_months(leads)) is not None:
        return [_ranked(part, leads[part], months) if part in leads else part for part in parts]
    derived = {part: _elapsed(part) for part in parts if _lacks_lead(part)}
    elapsed = [lead for lead in derived.values() if lead is not None]
    if elapsed and not any(lead.ndim for lead in elapsed) and _one_time_per_start(list(derived)):
        derived = {}
    parts = [_with_lead(part, derived[part]) if part in derived else part for part in parts]
    return [_along_lead(part) for part in parts]


def without_ranks(archive: xr.Dataset) -> xr.Dataset:
    """Drop the count of lead months: the valid times say all, and a count could be misread."""
    rank = archive.variables.get(RANK)
    return archive.drop_vars(RANK) if rank is not None and rank.attrs == RANK_ATTRS else archive


def _durations(part: Part) -> xr.Variable | None:
    """The leads of a part with one start, stated or implied, if nothing else refers to them."""
    start, lead = part.metadata.get(part.times.start), part.metadata.get(part.times.lead)
    if lead is None:
        return _elapsed(part) if _lacks_lead(part) else None
    if start is None or start.size != 1 or start.dtype.kind not in "MO" or lead.ndim > 1:
        return None
    # Only its step tells which window a GRIB value covers.
    is_grib = any("GRIB_stepType" in field.attrs for field in part.fields.values())
    return None if is_grib else _as_timedelta(lead, lead)


def _as_timedelta(amount: xr.Variable, lead: xr.Variable) -> xr.Variable | None:
    """A lead, or its bounds, which have its units."""
    if amount.dtype.kind == "m":
        return amount
    unit = time_unit((lead.encoding | lead.attrs).get("units"))
    if unit is None or unit not in SECONDS_IN:
        return None
    return xr.Variable(amount.dims, calendars.duration(amount.values, unit))


def _lead_months(leads: dict[Part, xr.Variable]) -> np.ndarray | None:
    """The shortest lead to each month, if the leads differ only as months do in length."""
    by_start: dict[object, set[np.timedelta64]] = {}
    for part, lead in leads.items():
        start = part.metadata[part.times.start].values.item()
        by_start.setdefault(start, set()).update(lead.values.astype("m8[s]").flat)
    every = np.array(sorted(set().union(*by_start.values())), "m8[s]")
    if every.size < 2 or np.isnat(every).any():
        return None
    groups = np.split(every, np.flatnonzero(np.diff(every) > MONTH_SPREAD) + 1)
    shortest, longest = (np.array([group[end] for group in groups]) for end in (0, -1))
    are_monthly = (
        len(groups) < every.size
        and longest[-1] >= 14 * DAY  # the middle of February
        and (longest - shortest <= MONTH_SPREAD).all()
        and (longest[1:] - shortest[:-1] >= 28 * DAY).all()
        and all(
            (np.diff(sorted(own)) >= 28 * DAY).all() for own in by_start.values() if len(own) > 1
        )
    )
    return shortest if are_monthly else None


def _ranked(part: Part, lead: xr.Variable, months: np.ndarray) -> Part:
    """Place a part by its count of months, and let valid times take over from its leads."""
    metadata, valid = dict(part.metadata), part.times.valid or "valid_time"
    start = metadata[part.times.start].values.reshape(())

    def dates(amount: xr.Variable) -> xr.Variable:
        encoding = {"units": COMMON_TIME_UNITS["M"], "dtype": "float64"}
        return xr.Variable(amount.dims, calendars.add_duration(start, amount.values), {}, encoding)

    metadata.setdefault(valid, dates(lead))
    if (stated := metadata.pop(part.times.lead, None)) is not None:
        for name in bounds_names([stated]) & metadata.keys():
            bounds = _as_timedelta(metadata.pop(name), stated)
            if bounds is not None and "bounds" not in metadata[valid].attrs:
                metadata[f"{valid}_bounds"] = dates(bounds)
                metadata[valid] = metadata[valid].copy(deep=False)
                metadata[valid].attrs["bounds"] = f"{valid}_bounds"
    rank = np.searchsorted(months, lead.values, side="right")
    metadata[RANK] = xr.Variable(lead.dims, rank, RANK_ATTRS)
    fields = {name: field.copy(deep=False) for name, field in part.fields.items()}
    for field in fields.values():
        field.encoding.pop("coordinates", None)
    names = part.coordinate_names | {RANK, valid}
    times = replace(part.times, lead=RANK, valid=valid)
    part = replace(part, fields=fields, metadata=metadata, coordinate_names=names, times=times)
    return _along_lead(part)


def _valid_dim(part: Part) -> Hashable | None:
    """The dim that a part's valid times run along, if its starts do not."""
    start, valid = part.metadata.get(part.times.start), part.metadata.get(part.times.valid)
    if start is None or valid is None or valid.ndim != 1 or valid.dims[0] in start.dims:
        return None
    return valid.dims[0]


def _lacks_lead(part: Part) -> bool:
    start, valid = part.metadata.get(part.times.start), part.metadata.get(part.times.valid)
    if part.times.lead is not None or start is None or valid is None or start.size != 1:
        return False
    return valid.ndim == 0 or _valid_dim(part) is not None


def _elapsed(part: Part) -> xr.Variable | None:
    lead = time_elapsed(part.metadata[part.times.start], part.metadata[part.times.valid])
    if lead is not None:
        lead.attrs["standard_name"] = LEAD
    return lead


def _one_time_per_start(parts: Sequence[Part]) -> bool:
    cases = {
        tuple(part.metadata[name].values.item() for name in (part.times.start, part.times.valid))
        for part in parts
    }
    return len(cases) == len({start for start, _ in cases})


def _with_lead(part: Part, lead: xr.Variable | None) -> Part:
    if lead is None:
        dim = _valid_dim(part)
        return part if dim is None else _renamed_dim(part, dim, RANK)
    metadata, times = {**part.metadata, LEAD: lead}, replace(part.times, lead=LEAD)
    names = part.coordinate_names | {LEAD}
    return replace(part, metadata=metadata, coordinate_names=names, times=times)


def _along_lead(part: Part) -> Part:
    dim, lead = _valid_dim(part), part.metadata.get(part.times.lead)
    if dim != part.times.valid or lead is None or lead.dims != (dim,):
        return part
    return _renamed_dim(part, dim, str(part.times.lead))


def _renamed_dim(part: Part, old: Hashable, new: str) -> Part:
    def renamed(variable: xr.Variable) -> xr.Variable:
        if old not in variable.dims:
            return variable
        variable = variable.copy(deep=False)
        variable.dims = tuple(new if dim == old else dim for dim in variable.dims)
        stored = variable.encoding.get("preferred_chunks", {})
        variable.encoding["preferred_chunks"] = {**stored, new: stored.get(old, 1)}
        return variable

    return replace(
        part,
        fields={name: renamed(variable) for name, variable in part.fields.items()},
        metadata={name: renamed(variable) for name, variable in part.metadata.items()},
        times=replace(part.times, lead=new),
    )
