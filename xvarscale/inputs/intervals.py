"""The interval of time that each value covers, and its statistic over that interval."""

from __future__ import annotations

import xarray as xr

from xvarscale.inputs.amounts import is_amount, runs_up
from xvarscale.inputs.coordinates import Labels


def accumulates_along(forecast: xr.DataArray) -> str | None:
    """The dim of leads along which values are running totals since the start, if they are."""
    labels = Labels.of(forecast, "the forecast")
    dims = labels.dims_of(labels.roles.lead)
    is_declared = forecast.attrs.get("GRIB_stepType") == "accum"
    if len(dims) != 1 or not (is_declared or is_amount(forecast)):
        return None
    ranges = str(forecast.attrs.get("GRIB_stepRanges", "")).split()
    if any(not text.startswith("0-") for text in ranges):
        return None
    rises = runs_up(forecast, labels.coords.get(labels.roles.lead), dims[0])
    return str(dims[0]) if rises or (rises is None and is_declared) else None
