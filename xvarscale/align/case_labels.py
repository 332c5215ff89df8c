"""What a forecast's labels say about its cases: which dims a fit reduces over, and their times."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import xarray as xr

from xvarscale.align.times import (
    UnknownTimeError,
    Valid,
    decoded,
    forecast_times,
    given_times,
    with_valid_times_at_hand,
)
from xvarscale.cases import Cases, Forecast, empty_dims
from xvarscale.conventions.coordinates import OWN_SCALARS, Labels, collapsed, read
from xvarscale.conventions.roles import TABLE


@dataclass(frozen=True, eq=False)
class CaseLabels:
    """The roles and times of a forecast's cases."""

    labels: Labels  # without the member dim
    sample: list[str]
    feature: list[str]
    scalars: list[str]  # those of `sample` and `feature` that must still be made dims
    cells: xr.Coordinates
    start: xr.Variable | None
    valid: Valid

    def of(self, forecast: Forecast, observed: xr.Variable, **rest: Any) -> Cases:
        """The cases of a forecast with these labels."""
        if self.scalars:
            forecast = replace(forecast, values=forecast.values.expand_dims(self.scalars))
            observed = observed.set_dims(forecast.case_dims)
        sample = tuple(dim for dim in forecast.case_dims if dim in self.sample)
        feature = tuple(dim for dim in forecast.case_dims if dim in self.feature)
        valid = None if isinstance(self.valid, UnknownTimeError) else self.valid
        return Cases(forecast, observed, sample, feature, self.cells, self.start, valid, **rest)


def label_kind(forecast: Forecast) -> Hashable:
    """What is equal for the forecasts of one Dataset that `study` cannot tell apart."""
    values = forecast.values
    if OWN_SCALARS in values.attrs:
        return forecast
    counts_months = TABLE["time"]["month_numbers_attribute"] in values.attrs
    return values.dims, forecast.realization, counts_months


def study(
    forecast: Forecast,
    sample: list[str] | None,
    feature: list[str] | None,
    valid_time: str | xr.DataArray | None,
) -> CaseLabels:
    """Read a forecast's labels. The other arguments are those of ``fit``."""
    values, owner, member = forecast.values, f"forecast {forecast.name!r}", forecast.realization
    labels = Labels.of(values, owner)
    cases = expanded = labels.without([member])
    if empty := empty_dims(cases.sizes):
        raise ValueError(f"{owner} has no cases, as its dims {empty} are empty; select some")
    sample, feature = split_dims(cases, sample, feature)
    valid = _valid_times(forecast, labels, valid_time)
    if scalars := [name for name in (*sample, *feature) if name not in cases.sizes]:
        values = values.expand_dims(scalars)
        expanded = Labels.of(values, owner).without([member])
    cells = label_cells(values, expanded, sample, feature)
    return CaseLabels(cases, sample, feature, scalars, cells, _starts(labels, member), valid)


def times_of(forecast: Forecast) -> tuple[xr.Variable | None, xr.Variable | None]:
    """The start and the valid times, as far as the forecast's own labels tell them."""
    labels = Labels.of(with_valid_times_at_hand(forecast.values), f"forecast {forecast.name!r}")
    valid, start = _valid_times(forecast, labels, None), _starts(labels, forecast.realization)
    return start, None if isinstance(valid, UnknownTimeError) else valid


def _starts(labels: Labels, member: str | None) -> xr.Variable | None:
    """None if there are none, or if the members differ in them, as in a lagged ensemble."""
    if labels.roles.start not in labels.coords:
        return None
    starts = collapsed(decoded(labels.coords[labels.roles.start]), [member])
    return None if member in starts.dims else starts


def _valid_times(forecast: Forecast, labels: Labels, given: str | xr.DataArray | None) -> Valid:
    """The valid times, or why they are unknown, which matters only if pairing needs them."""
    try:
        if given is None:
            times = forecast_times(labels, forecast.values.attrs)
        else:
            times = given_times(forecast.values, labels, given)
    except UnknownTimeError as unknown:
        return unknown.with_traceback(None)  # its frames would keep the ensemble alive
    shared = collapsed(times, [forecast.realization])
    if forecast.realization in shared.dims:
        raise ValueError(
            f"the members of {labels.owner} verify at different times, so they are not one "
            f"ensemble; line them up by valid time along {forecast.realization!r} first"
        )
    return shared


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
    names = filter(None, (labels.roles.start, labels.roles.valid))
    return [name for name in names if name in labels.coords and not labels.dims_of(name)][:1]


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
