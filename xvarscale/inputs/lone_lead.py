"""The one thing that selecting a lead erases from a Dataset's labels.

Observations by start and lead, and observations on the starts' own time axis, both become a series
along the starts with a scalar lead. Only the values can show which they were.
"""

from __future__ import annotations

import math
import warnings

import numpy as np
import pandas as pd
import xarray as xr

from xvarscale.forecast import Forecast
from xvarscale.inputs import calendars
from xvarscale.inputs.cases import Cases
from xvarscale.inputs.coordinates import read
from xvarscale.inputs.times import UnknownTimeError, after_start

_STARTS, _FEWEST_STARTS, _CHUNKS, _SIDE = 400, 8, 60, 16  # the size of the sample that is read
_CLEAR = 4  # standard errors


def check_not_at_start(forecast: Forecast, cases: Cases, observed: xr.Variable) -> None:
    """Refuse observations that have the forecast's labels, but may have been made at its starts."""
    labels, roles = cases.labels, cases.labels.roles
    if roles.lead is None or labels.dims_of(roles.lead) or labels.dims_of(roles.start) != ("time",):
        return
    try:
        valid = after_start(labels)
    except UnknownTimeError:
        return
    if cases.start is None or valid.ndim != 1 or calendars.calendar_of(valid.values) is None:
        return
    starts = pd.Index(calendars.stamps(cases.start.values))
    if not starts.is_unique:
        return
    later = starts.get_indexer(calendars.stamps(valid.values))
    rows = np.flatnonzero((later >= 0) & (later != np.arange(later.size)))[:_STARTS]
    if chunks := forecast.values.chunksizes.get("time"):
        rows = rows[rows < sum(chunks[:_CHUNKS])]
    if (later < 0).all() or (later == np.arange(later.size)).all():
        return

    evidence = _evidence(forecast, observed, rows, later[rows])
    is_labelled = roles.valid is not None or isinstance(cases.valid, UnknownTimeError)
    if evidence > _CLEAR or (not is_labelled and not evidence < -_CLEAR / 2):
        raise ValueError(
            f"beside the single {roles.lead!r} of forecast {forecast.name!r}, its observations may "
            "be those of the valid times, or of the starts in 'time'. Select the lead with a list, "
            f"as in isel({roles.lead}=[0]), which keeps the two apart"
        )


def _evidence(
    forecast: Forecast, observed: xr.Variable, rows: np.ndarray, later: np.ndarray
) -> float:
    """By how many standard errors the forecasts follow the `later` rows better than their own."""
    if rows.size < _FEWEST_STARTS:
        return math.nan
    values = forecast.values.variable
    corner = {
        dim: slice(min(values.chunksizes.get(dim, [_SIDE])[0], _SIDE))
        for dim in values.dims
        if dim != "time"
    }

    def anomalies(variable: xr.Variable, at: np.ndarray) -> np.ndarray:
        part = variable.isel({"time": at, **corner}, missing_dims="ignore")
        part = part.copy(data=read(part)).astype(float)
        part = part.mean([dim for dim in part.dims if dim == forecast.realization])
        return ((part - part.mean("time")) / part.std("time")).transpose("time", ...).values

    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # of empty cells
        predicted = anomalies(values, rows)
        own, shifted = (np.abs(predicted - anomalies(observed, at)) for at in (rows, later))
        gains = own - shifted
        gains = np.nanmean(gains.reshape(rows.size, -1), axis=1)
        return float(np.nanmean(gains) / np.nanstd(gains) * math.sqrt(np.isfinite(gains).sum()))
