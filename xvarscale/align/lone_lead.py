"""What selecting a single lead erases from the labels, so that only the values can show it."""

from __future__ import annotations

import math
import warnings

import numpy as np
import pandas as pd
import xarray as xr

from xvarscale.align.case_labels import CaseLabels
from xvarscale.align.intervals import STATED, Timed, lead_in_hours
from xvarscale.align.times import UnknownTimeError, after_start
from xvarscale.cases import Cases, Forecast
from xvarscale.conventions import calendars
from xvarscale.conventions.coordinates import read

_STARTS, _FEWEST_STARTS, _CHUNKS, _SIDE = 400, 8, 60, 16  # the size of the sample that is read
_CLEAR = 4  # standard errors
_FEWEST_WET, _NEAR = 50, 1.3


def check_not_at_start(forecast: Forecast, cases: CaseLabels, observed: xr.Variable) -> None:
    """Refuse observations that have the forecast's labels, but may have been made at its starts.

    Those by start and lead, and those on the starts' own axis, both become one series in a Dataset.
    """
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


def check_same_days(pair: Cases, timed: Timed) -> None:
    """Refuse a single lead's amounts if they are off by its number of days, as a total would be."""
    if not timed.is_sum:
        return
    hours, interval = lead_in_hours(timed.labels), timed.interval
    is_guessed = (interval is None or interval.since_start) and STATED not in timed.array.attrs
    if hours is None or hours.size != 1 or not is_guessed:
        return
    days, forecast = hours.values.item() / 24, pair.forecast
    if not days >= 2:
        return
    dim = pair.sample[0]
    starts = {
        dim: slice(min(sum(forecast.values.chunksizes.get(dim, [_STARTS])[:_CHUNKS]), _STARTS))
    }
    ours, theirs = (
        _sample(forecast, side, starts).values for side in (forecast.values.variable, pair.observed)
    )
    known = np.isfinite(ours + theirs)
    if (theirs[known] > 0).sum() < _FEWEST_WET:
        return
    ratio = ours[known].sum() / theirs[known].sum() / (1 / days if timed.are_totals else days)
    if 1 / _NEAR < ratio < _NEAR:
        raise ValueError(
            f"forecast {forecast.name!r} and its observations differ by about the {days:g} days of "
            f"its lead, so it may or may not be accumulated. Set its attribute {STATED} to "
            "'since start', or to a step such as '24 h before'"
        )


def _sample(forecast: Forecast, variable: xr.Variable, starts: dict) -> xr.Variable:
    """Some starts of a corner of the cells, as the members' mean."""
    values = forecast.values
    corner = {dim: slice(min(values.chunksizes.get(dim, [_SIDE])[0], _SIDE)) for dim in values.dims}
    part = variable.isel(corner | starts, missing_dims="ignore")
    part = part.copy(data=read(part)).astype(float)
    return part.mean([dim for dim in part.dims if dim == forecast.realization])


def _evidence(
    forecast: Forecast, observed: xr.Variable, rows: np.ndarray, later: np.ndarray
) -> float:
    """By how many standard errors the forecasts follow the `later` rows better than their own."""
    if rows.size < _FEWEST_STARTS:
        return math.nan

    def anomalies(variable: xr.Variable, at: np.ndarray) -> np.ndarray:
        part = _sample(forecast, variable, {"time": at})
        return ((part - part.mean("time")) / part.std("time")).transpose("time", ...).values

    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # of empty cells
        predicted = anomalies(forecast.values.variable, rows)
        own, shifted = (np.abs(predicted - anomalies(observed, at)) for at in (rows, later))
        gains = own - shifted
        gains = np.nanmean(gains.reshape(rows.size, -1), axis=1)
        return float(np.nanmean(gains) / np.nanstd(gains) * math.sqrt(np.isfinite(gains).sum()))
