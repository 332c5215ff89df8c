"""Refusing pairs that may cover different times, by their labels or by a sample of the values."""

import math
import warnings

import numpy as np
import pandas as pd
import xarray as xr

from xvarscale.align.amounts import is_often_total
from xvarscale.align.case_labels import CaseLabels
from xvarscale.align.intervals import (
    STATED,
    Timed,
    adds_up,
    in_milliseconds,
    lead_in_hours,
    lost_its_bounds,
    statistic_of,
    statistics_of,
)
from xvarscale.align.observations import STATISTICS, owner_of
from xvarscale.align.times import UnknownTimeError, after_start
from xvarscale.cases import Cases, Forecast
from xvarscale.conventions import calendars
from xvarscale.conventions.calendars import DAY_MS
from xvarscale.conventions.coordinates import read
from xvarscale.conventions.roles import lead_unit
from xvarscale.conventions.units import units_of

_STARTS, _FEWEST_STARTS, _CHUNKS, _SIDE = 400, 8, 60, 16  # the size of the sample that is read
SAME_LENGTH = 0.88  # the least ratio of lengths that count as one: February to January is 0.9
_CLEAR = 4  # standard errors
_FEWEST_WET, _NEAR = 50, 1.3


def check_arranged(forecast: Timed, truth: Timed) -> None:
    check_same_statistic(forecast, truth.array)
    if not forecast.is_sum:
        return
    kinds = [
        "totals" if side.are_totals else "amounts" if side.interval else side.course
        for side in (forecast, truth)
    ]
    if None not in kinds and kinds[0] != kinds[1] and "totals" in kinds:
        total, other = (forecast, truth) if kinds[0] == "totals" else (truth, forecast)
        raise ValueError(
            f"the values of {total.labels.owner} are accumulated since the start, but those of "
            f"{other.labels.owner} are amounts per step. Take the cumsum of those along the lead, "
            "or the differences of the totals"
        )


def check_same_statistic(forecast: Timed, observed: xr.DataArray, shortest: float = 0) -> None:
    """Refuse to pair one value with one value of another statistic."""
    sides = forecast.array.attrs, observed.attrs
    ours, theirs = (statistics_of(attrs) for attrs in sides)
    if not ours or not theirs or ours[0] == theirs[0]:
        return
    if "point" in (ours[0], theirs[0]):
        # GRIB's "instant" outlives resample(), so it counts only against GRIB, and within a day.
        is_grib = [("cell_methods" not in attrs) for attrs in sides]
        if is_grib[0] != is_grib[1] or (is_grib[1] and theirs[0] == "point" and shortest >= DAY_MS):
            return
        if {ours[0], theirs[0]} == {"point", "sum"} and adds_up(observed.drop_attrs(deep=False)):
            return
    elif ours[-1] == theirs[-1] and len(ours) != len(theirs):
        return  # one side says more of how its mean was made
    elif {ours[0], theirs[0]} == {"sum", "mean"}:
        return  # a rate against an amount is a matter of units
    raise ValueError(
        f"by their cell_methods or GRIB step types, {forecast.labels.owner} is a {ours[0]} over "
        f"time, but {owner_of(observed)} are a {theirs[0]}. Pass the observed {ours[0]}; or, if "
        f"the attribute is stale, set cell_methods='time: {ours[0]}' on them"
    )


def check_same_rhythm(forecast: Timed, truth: Timed, step: float, length: float) -> None:
    """Refuse a forecast of unknown intervals, if they seem to differ from those observed."""
    check_same_statistic(forecast, truth.array)
    owner, roles = forecast.labels.owner, forecast.labels.roles
    if forecast.is_sum:
        _check_not_totals(forecast, truth, step)
    if roles.lead is None and statistic_of(forecast.array.attrs) is None:
        return
    ours = _lead_step(forecast)
    if steps_by_weeks(forecast) and np.isnan(ours):
        ours = 7 * DAY_MS
    theirs = step if truth.interval is None else length
    has_lost = lost_its_bounds(forecast.labels)
    hours = lead_in_hours(forecast.labels)
    if has_lost and np.isnan(ours) and hours is not None and hours.values.max() >= 72:
        ours = 7 * DAY_MS if theirs <= DAY_MS else ours  # a single lead may be a whole week
    if np.isnan(ours + theirs) or is_near(ours, theirs):
        return
    if theirs == DAY_MS < ours < 7 * DAY_MS and not (has_lost or steps_by_weeks(forecast)):
        return  # some days of a daily forecast
    if ours < theirs and not (forecast.is_sum and (roles.lead or truth.interval)):
        return
    raise ValueError(
        f"{owner} may have a value every {in_words(ours)}, and {truth.labels.owner} have one every "
        f"{in_words(theirs)}, but nothing says which interval a forecast covers. Pass it in a "
        f"Dataset with its time bounds, or say so in its attribute {STATED}, as in "
        f"'{in_words(ours)} before' its time stamp, 'around' it or 'after' it"
    )


def _check_not_totals(forecast: Timed, truth: Timed, step: float) -> None:
    seen = forecast.course
    lead = forecast.labels.coords.get(forecast.labels.roles.lead)
    is_lone = lead is not None and lead.size == 1 and is_often_total(forecast.array)
    if is_lone and (hours := lead_in_hours(forecast.labels)) is not None:
        is_lone = hours.values.item() / 24 * DAY_MS > step
    if seen == "amounts" and truth.are_totals:
        check_arranged(forecast, truth)
    if seen in (None, "amounts") and not is_lone:
        return
    namesake = Timed(truth.array.rename(forecast.array.name), truth.labels, None)
    if forecast.labels.roles.lead is None and namesake.course == seen:
        return  # both sides are accumulated alike
    raise ValueError(
        f"{forecast.labels.owner} {'may be' if seen is None else 'is'} accumulated over several "
        f"steps, but nothing says since when. Give it a start time and the attribute "
        f"{STATED}='since start'; or, for amounts per step, as after diff(), "
        f"{STATED}='{in_words(step)} before'"
    )


def check_reducible(forecast: Timed, truth: Timed, statistic: str, longest: float) -> None:
    ours, theirs = statistics_of(forecast.array.attrs), statistics_of(truth.array.attrs)
    if ours and theirs and {ours[0], theirs[0]} == {"maximum", "minimum"}:
        check_same_statistic(forecast, truth.array)
    if statistic == "sum" and not (ours or forecast.are_totals or units_of(forecast.array)):
        raise ValueError(
            f"{forecast.labels.owner} may be the sum or the mean of {truth.labels.owner} over its "
            "interval. Give it units, or the attribute cell_methods='time: sum' or 'time: mean'"
        )
    is_nested = len(set(ours) - {"point"}) > 1 and longest < DAY_MS
    if statistic not in STATISTICS or is_nested:
        raise ValueError(
            f"{forecast.labels.owner} is a {' of each '.join(reversed(ours))}, which cannot be "
            f"made from {truth.labels.owner}. Resample them to that statistic first"
        )


def two_readings(forecast: Timed, truth: Timed, step: float) -> ValueError:
    length = in_words(step if step > 0 else DAY_MS)
    covers = "is accumulated since its start" if forecast.are_totals else "covers an interval"
    return ValueError(
        f"{forecast.labels.owner} {covers}, but each of {truth.labels.owner} may cover the "
        f"{length} before its time stamp or after it. Pass them in a Dataset with their time "
        f"bounds, or say which in their attribute {STATED}: '{length} before' or '{length} after'"
    )


def steps_by_weeks(forecast: Timed) -> bool:
    lead = forecast.labels.coords.get(forecast.labels.roles.lead)
    is_long = lead is not None and lead_unit(lead) in ("week", "pentad")
    return is_long and bool((np.asarray(lead) % 1 == 0).all())


def _lead_step(forecast: Timed) -> float:
    """The usual time between the values of one forecast, or else between its valid times."""
    assert forecast.times is not None
    times, labels = in_milliseconds(forecast.times), forecast.labels
    starts = labels.dims_of(labels.roles.start) if labels.roles.lead else ()
    dims = [dim for dim in labels.dims_of(labels.roles.lead) if dim not in starts]
    if labels.roles.lead is not None:
        times = times.isel({dim: 0 for dim in times.dims if dim not in dims})
    return usual_step(times.values)


def usual_step(stamps: np.ndarray) -> float:
    """The usual time from one stamp to the next; NaN for a single stamp."""
    steps = np.diff(np.unique(stamps[np.isfinite(stamps)]))
    return float(np.quantile(steps, 0.5, method="lower")) if steps.size else np.nan


def in_words(milliseconds: float) -> str:
    days = milliseconds / DAY_MS
    if 28 < days <= 31:
        return "1 month"
    return f"{days:g} days" if days > 1 else f"{days * 24:g} h"


def is_near(first: float, second: float) -> bool:
    return bool(min(first, second) >= SAME_LENGTH * max(first, second))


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
