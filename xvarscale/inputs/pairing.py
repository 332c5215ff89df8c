"""Pairing each forecast with its observations."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping

import xarray as xr

from xvarscale.forecast import Forecast, Pair
from xvarscale.inputs.coordinates import Labels
from xvarscale.inputs.decoding import converted
from xvarscale.inputs.dims import label_cells, split_dims
from xvarscale.inputs.forecasts import as_names, find_forecasts, with_labels
from xvarscale.inputs.observations import observe
from xvarscale.inputs.targets import (
    Target,
    by_name_if_held,
    check_same_interval,
    check_same_quantity,
    find_observations,
    observation_names,
)
from xvarscale.inputs.times import (
    UnknownTimeError,
    decoded,
    forecast_times,
    given_times,
    shared_by_members,
    valid_time_from_lead,
    with_valid_times_at_hand,
)
from xvarscale.inputs.units import conversion, units_of

__all__ = ["Target", "pair", "pair_forecast", "valid_time_from_lead"]


def pair(
    data: xr.Dataset | xr.DataArray,
    target: Target,
    *,
    variables: str | Iterable[str] | None = None,
    mean: str | None = None,
    stddev: str | None = None,
    variance: str | None = None,
    realization: str | None = None,
    sample: str | Iterable[str] | None = None,
    feature: str | Iterable[str] | None = None,
    valid_time: str | xr.DataArray | None = None,
) -> list[Pair]:
    """Find the forecasts in `data` and put their observations on the same cases.

    The arguments are those of ``fit``. Only labels are read: Dask-backed data stay lazy.
    """
    target = by_name_if_held(data, target)
    exclude = observation_names(data, target)
    if isinstance(data, xr.Dataset):
        data = with_labels(data)
        if isinstance(valid_time, str) and valid_time in data.data_vars:
            data = data.set_coords(valid_time)
    data = with_valid_times_at_hand(data)
    if isinstance(target, xr.Dataset):
        target = with_valid_times_at_hand(with_labels(target))
    elif isinstance(target, xr.DataArray):
        target = with_valid_times_at_hand(target)
    elif isinstance(target, Mapping) and variables is None:
        variables = [str(name) for name in target]
    forecasts = find_forecasts(
        data,
        variables=variables,
        mean=mean,
        stddev=stddev,
        variance=variance,
        realization=realization,
        exclude=exclude,
    )
    samples = None if sample is None else as_names(sample, "sample")
    features = None if feature is None else as_names(feature, "feature")
    # Among variables on different dims, a dim may belong to only some.
    known = {name for one in forecasts for name in (*one.values.dims, *one.values.coords)}
    pairs = []
    for forecast, observed in zip(
        forecasts, find_observations(data, target, forecasts), strict=True
    ):
        if variables is None and mean is None:
            check_same_quantity(forecast, observed)
        holder = target if isinstance(target, xr.Dataset) else data
        check_same_interval(forecast, data, observed, holder)
        absent = known - {*forecast.values.dims, *forecast.values.coords}
        own_sample, own_feature = (
            names and [name for name in names if name not in absent]
            for names in (samples, features)
        )
        pairs.append(
            pair_forecast(
                forecast, observed, sample=own_sample, feature=own_feature, valid_time=valid_time
            )
        )
    return pairs


def pair_forecast(
    forecast: Forecast,
    observed: xr.DataArray,
    *,
    sample: list[str] | None = None,
    feature: list[str] | None = None,
    valid_time: str | xr.DataArray | None = None,
) -> Pair:
    """`pair` for one forecast and its observations."""
    owner, member = f"forecast {forecast.name!r}", forecast.realization
    scale, offset = _unit_conversion(forecast, observed)
    labels = Labels.of(forecast.values, owner)
    cases = labels.without([member])
    if empty := [dim for dim, size in cases.sizes.items() if not size]:
        raise ValueError(f"{owner} has no cases, as its dims {empty} are empty; select some")
    sample, feature = split_dims(cases, sample, feature)

    valid = _valid_times(forecast, labels, valid_time)
    chunks = dict(forecast.values.variable.chunksizes)
    values, present = observe(cases, valid, observed, chunks, given=valid_time)
    if (scale, offset) != (1, 0):
        values = converted(values, scale, offset)
    start = labels.coords.get(labels.roles.start)
    if start is not None:
        start = shared_by_members(decoded(start), member)

    if scalars := [name for name in (*sample, *feature) if name not in cases.sizes]:
        forecast = dataclasses.replace(forecast, values=forecast.values.expand_dims(scalars))
        values = values.set_dims(forecast.case_dims)
        cases = Labels.of(forecast.values, owner).without([member])
    dims = forecast.case_dims
    return Pair(
        forecast,
        values,
        sample=tuple(dim for dim in dims if dim in sample),
        feature=tuple(dim for dim in dims if dim in feature),
        cells=label_cells(forecast.values, cases, sample, feature),
        start=start,
        valid_time=None if isinstance(valid, UnknownTimeError) else valid,
        has_observation=present,
        observed_attrs=observed.attrs,
    )


def _unit_conversion(forecast: Forecast, observed: xr.DataArray) -> tuple[float, float]:
    what = f"the observations of forecast {forecast.name!r}"
    scale, offset = conversion(units_of(observed), units_of(forecast.values), what)
    marks = (array.attrs.get("units_metadata", "") for array in (forecast.values, observed))
    return scale, (0.0 if offset and any("difference" in str(mark) for mark in marks) else offset)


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
