"""Give files that count in valid time a lead, so that their starts can be stacked."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np
import xarray as xr

from xvarscale.inputs.archive.parts import Part
from xvarscale.inputs.coordinates import time_elapsed

LEAD = "forecast_period"  # the name of a lead that is worked out here
UNLABELLED_LEAD = "lead"  # and of a dim of leads that no one set of durations describes


def with_leads(parts: Sequence[Part]) -> list[Part]:
    """Turn a valid-time dim into a lead dim, and add a lead where a start has several files.

    Joined on valid time instead, each start would fill one band of a mostly empty array.
    """
    derived = {part: _elapsed(part) for part in parts if _lacks_lead(part)}
    elapsed = [lead for lead in derived.values() if lead is not None]
    if elapsed and not any(lead.ndim for lead in elapsed) and _one_time_per_start(list(derived)):
        derived = {}
    elif _are_calendar_steps(elapsed):
        derived = dict.fromkeys(derived)
    parts = [_with_lead(part, derived[part]) if part in derived else part for part in parts]
    return [_along_lead(part) for part in parts]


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


def _are_calendar_steps(leads: Sequence[xr.Variable]) -> bool:
    """Whether the leads differ only as months and years do in length."""
    if len({lead.shape for lead in leads}) != 1 or leads[0].size < 2:
        return False
    table = np.stack([lead.values for lead in leads])
    spread = (table.max(axis=0) - table.min(axis=0)).max()
    is_monthly = np.diff(table).min() >= np.timedelta64(28, "D")
    return bool(is_monthly and np.timedelta64(0, "D") < spread <= np.timedelta64(4, "D"))


def _with_lead(part: Part, lead: xr.Variable | None) -> Part:
    if lead is None:
        dim = _valid_dim(part)
        return part if dim is None else _renamed_dim(part, dim, UNLABELLED_LEAD)
    return replace(
        part,
        metadata={**part.metadata, LEAD: lead},
        coordinate_names=part.coordinate_names | {LEAD},
        times=replace(part.times, lead=LEAD),
    )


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
