"""What a forecast's labels say about its cases. Variables with the same labels share it."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

import xarray as xr

from xvarscale.align.dims import label_cells, split_dims
from xvarscale.align.times import (
    UnknownTimeError,
    decoded,
    forecast_times,
    given_times,
    shared_by_members,
    with_valid_times_at_hand,
)
from xvarscale.cases import Forecast
from xvarscale.conventions.coordinates import OWN_SCALARS, Labels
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
    valid: xr.Variable | UnknownTimeError


def label_kind(forecast: Forecast) -> Hashable:
    """What is equal for the forecasts of one Dataset that `study` cannot tell apart."""
    values = forecast.values
    if OWN_SCALARS in values.attrs:
        return forecast
    return (
        values.dims,
        forecast.realization,
        TABLE["time"]["month_numbers_attribute"] in values.attrs,
    )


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
    if empty := [dim for dim, size in cases.sizes.items() if not size]:
        raise ValueError(f"{owner} has no cases, as its dims {empty} are empty; select some")
    sample, feature = split_dims(cases, sample, feature)
    valid = _valid_times(forecast, labels, valid_time)
    start = labels.coords.get(labels.roles.start)
    if start is not None:
        start = shared_by_members(decoded(start), member)
    if scalars := [name for name in (*sample, *feature) if name not in cases.sizes]:
        values = values.expand_dims(scalars)
        expanded = Labels.of(values, owner).without([member])
    cells = label_cells(values, expanded, sample, feature)
    return CaseLabels(cases, sample, feature, scalars, cells, start, valid)


def times_of(forecast: Forecast) -> tuple[xr.Variable | None, xr.Variable | None]:
    """The start and the valid times, as far as the forecast's own labels tell them."""
    labels = Labels.of(with_valid_times_at_hand(forecast.values), f"forecast {forecast.name!r}")
    valid, start = _valid_times(forecast, labels, None), labels.coords.get(labels.roles.start)
    if start is not None:
        start = shared_by_members(decoded(start), forecast.realization)
    return start, None if isinstance(valid, UnknownTimeError) else valid


def _valid_times(
    forecast: Forecast, labels: Labels, given: str | xr.DataArray | None
) -> xr.Variable | UnknownTimeError:
    """The valid times, or why they are unknown, which matters only if pairing needs them."""
    try:
        if given is None:
            times = forecast_times(labels, forecast.values.attrs)
        else:
            times = given_times(forecast.values, labels, given)
    except UnknownTimeError as unknown:
        return unknown.with_traceback(None)  # its frames would keep the ensemble alive
    shared = shared_by_members(times, forecast.realization)
    if shared is None:
        raise ValueError(
            f"the members of {labels.owner} verify at different times, so they are not one "
            f"ensemble; line them up by valid time along {forecast.realization!r} first"
        )
    return shared
