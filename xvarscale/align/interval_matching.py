"""Finding the observations that cover each forecast's interval, exactly."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from xvarscale.align.amounts import is_often_total
from xvarscale.align.intervals import (
    STATED,
    Holder,
    Timed,
    adds_up,
    in_milliseconds,
    lead_in_hours,
    lost_its_bounds,
    statistic_of,
    statistics_of,
)
from xvarscale.align.labels import Matcher
from xvarscale.align.observations import REDUCERS, Windows, owner_of
from xvarscale.align.time_matching import is_laid_out_alike
from xvarscale.align.times import observed_times, own_times
from xvarscale.conventions import calendars
from xvarscale.conventions.calendars import DAY_MS
from xvarscale.conventions.coordinates import Labels, flattened, show
from xvarscale.conventions.roles import lead_unit
from xvarscale.conventions.units import units_of

_SAME_LENGTH = 0.88  # the least ratio of lengths that count as one: February to January is 0.9
_EXTREMES = {"maximum", "minimum"}


class _Spans(NamedTuple):
    """Intervals in milliseconds, flat, with the dates that they are stamped with."""

    begin: np.ndarray
    end: np.ndarray
    stamp: np.ndarray
    date: np.ndarray

    def at(self, index: np.ndarray) -> _Spans:
        return _Spans(*(column[index] for column in self))


def match_intervals(
    forecast: Timed, observed: xr.DataArray, holder: Holder, overruled: bool
) -> Windows | None:
    """The observations to reduce for each forecast; None if equal time stamps are what pairs.

    `holder` is the Dataset of `observed`. `overruled` says that the user gave
    the forecast's valid times.
    """
    is_sum = forecast.is_sum
    is_instant = statistic_of(forecast.array.attrs) in (None, "point") and not is_sum
    if forecast.interval is None and is_instant and not _steps_by_weeks(forecast):
        _check_same_statistic(forecast, observed)
        return None
    labels = Labels.of(observed, owner_of(observed))
    if is_sum and statistic_of(observed.attrs) is None:  # whatever their name is
        observed = observed.assign_attrs(cell_methods="time: sum")
    times = observed_times(labels, forecast.labels)
    truth = Timed(observed, own_times(labels, forecast.labels), times, holder)
    if forecast.times is None or truth.times is None or _is_arranged(forecast, truth, labels):
        _check_arranged(forecast, truth)
        return None
    if calendars.calendar_of(forecast.times.values) != calendars.calendar_of(truth.times.values):
        return None  # matching the stamps explains it
    records = _distinct(_spans(truth))
    if not records.stamp.size:
        return None
    if forecast.interval is None:
        _check_same_rhythm(forecast, truth, records)
        return None

    wanted = _spans(forecast)
    cases = wanted.at(wanted.end > wanted.begin)
    if not cases.stamp.size:
        return None
    if truth.interval is None:
        placed = _placed(forecast, truth, cases, records, overruled)
        if placed is None:
            _check_same_statistic(forecast, observed, cases)
            return None
        records = placed
    else:
        records = _closed(records)
        if _stamps_will_do(cases, records, overruled):
            _check_same_statistic(forecast, observed)
            return None
    return _windows(forecast, truth, wanted, records)


def _spans(side: Timed) -> _Spans:
    assert side.times is not None
    stamp = in_milliseconds(side.times)
    if side.interval is None:
        begin = end = stamp
    else:
        begin, end = in_milliseconds(side.interval.begin), in_milliseconds(side.interval.end)
    return _Spans(*flattened(begin, end, stamp, side.times))


def _distinct(spans: _Spans) -> _Spans:
    """Each known interval once, in order, the longest first of those that begin together."""
    spans = spans.at(np.isfinite(spans.begin + spans.end + spans.stamp))
    return spans.at(np.unique(_keys(spans), return_index=True)[1])


def _keys(spans: _Spans) -> np.ndarray:
    return spans.begin - 1j * spans.end  # complex numbers sort by one part, then the other


def _closed(records: _Spans) -> _Spans:
    """Some tools end each interval on its last sample, such as a day at 23:00."""
    gaps = records.begin[1:] - records.end[:-1]
    gap = np.median(gaps) if gaps.size else 0
    is_last_sample = 0 < gap <= (records.end - records.begin).min() / 3
    return records._replace(end=records.end + gap) if is_last_sample else records


def _step(stamps: np.ndarray) -> float:
    """The usual time from one stamp to the next; NaN for a single stamp."""
    steps = np.diff(np.unique(stamps[np.isfinite(stamps)]))
    return float(np.quantile(steps, 0.5, method="lower")) if steps.size else np.nan


def _lead_step(forecast: Timed) -> float:
    """The usual time between the values of one forecast, or else between its valid times."""
    assert forecast.times is not None
    times, labels = in_milliseconds(forecast.times), forecast.labels
    starts = labels.dims_of(labels.roles.start) if labels.roles.lead else ()
    dims = [dim for dim in labels.dims_of(labels.roles.lead) if dim not in starts]
    if labels.roles.lead is not None:
        times = times.isel({dim: 0 for dim in times.dims if dim not in dims})
    return _step(times.values)


def _length(milliseconds: float) -> str:
    days = milliseconds / DAY_MS
    if 28 < days <= 31:
        return "1 month"
    return f"{days:g} days" if days > 1 else f"{days * 24:g} h"


def _is_near(first: float, second: float) -> bool:
    return bool(min(first, second) >= _SAME_LENGTH * max(first, second))


def _steps_by_weeks(forecast: Timed) -> bool:
    lead = forecast.labels.coords.get(forecast.labels.roles.lead)
    is_long = lead is not None and lead_unit(lead) in ("week", "pentad")
    return is_long and bool((np.asarray(lead) % 1 == 0).all())


def _is_arranged(forecast: Timed, truth: Timed, labels: Labels) -> bool:
    """Whether the observations have the forecast's leads, and so were prepared for it."""
    lead, matcher = truth.labels.roles.lead, Matcher(labels, forecast.labels, "")
    if lead is not None and not truth.labels.dims_of(lead):
        is_own = truth.interval is not None and not truth.are_totals
        return not is_own and lead in matcher.shared and matcher.agree(lead)
    return is_laid_out_alike(matcher) and (
        forecast.interval is None or truth.interval is None or _cover_alike(forecast, truth)
    )


def _cover_alike(forecast: Timed, truth: Timed) -> bool:
    ours, theirs = (spans.end - spans.begin for spans in (_spans(forecast), _spans(truth)))
    return forecast.are_totals == truth.are_totals and bool(np.isin(ours[ours > 0], theirs).all())


def _check_arranged(forecast: Timed, truth: Timed) -> None:
    _check_same_statistic(forecast, truth.array)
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


def _check_same_statistic(
    forecast: Timed, observed: xr.DataArray, cases: _Spans | None = None
) -> None:
    """Refuse to pair one value with one value of another statistic."""
    sides = forecast.array.attrs, observed.attrs
    ours, theirs = (statistics_of(attrs) for attrs in sides)
    if not ours or not theirs or ours[0] == theirs[0]:
        return
    if "point" in (ours[0], theirs[0]):
        # GRIB's "instant" outlives resample(), so it counts only against GRIB, and within a day.
        is_grib = [("cell_methods" not in attrs) for attrs in sides]
        is_long = cases is not None and (cases.end - cases.begin).min() >= DAY_MS
        if is_grib[0] != is_grib[1] or (is_grib[1] and theirs[0] == "point" and is_long):
            return
        if {ours[0], theirs[0]} == {"point", "sum"} and adds_up(observed.drop_attrs(deep=False)):
            return
    elif ours[-1] == theirs[-1] and len(ours) != len(theirs):
        return  # one side says more of how its mean was made
    elif {ours[0], theirs[0]} == {"sum", "mean"}:
        return  # a rate against an amount is a matter of units
    raise _another_statistic(forecast, observed, ours[0], theirs[0])


def _another_statistic(
    forecast: Timed, observed: xr.DataArray, ours: str, theirs: str
) -> ValueError:
    return ValueError(
        f"by their cell_methods or GRIB step types, {forecast.labels.owner} is a {ours} over time, "
        f"but {owner_of(observed)} are a {theirs}. Pass the observed {ours}; or, if the attribute "
        f"is stale, set cell_methods='time: {ours}' on them"
    )


def _check_same_rhythm(forecast: Timed, truth: Timed, records: _Spans) -> None:
    """Refuse a forecast of unknown intervals, if they seem to differ from those observed."""
    _check_same_statistic(forecast, truth.array)
    owner, roles = forecast.labels.owner, forecast.labels.roles
    if forecast.is_sum:
        _check_not_totals(forecast, truth, records)
    if roles.lead is None and statistic_of(forecast.array.attrs) is None:
        return
    ours = _lead_step(forecast)
    if _steps_by_weeks(forecast) and np.isnan(ours):
        ours = 7 * DAY_MS
    lengths = records.end - records.begin
    theirs = _step(records.stamp) if truth.interval is None else float(np.median(lengths))
    has_lost = lost_its_bounds(forecast.labels)
    hours = lead_in_hours(forecast.labels)
    if has_lost and np.isnan(ours) and hours is not None and hours.values.max() >= 72:
        ours = 7 * DAY_MS if theirs <= DAY_MS else ours  # a single lead may be a whole week
    if np.isnan(ours + theirs) or _is_near(ours, theirs):
        return
    if (
        theirs == DAY_MS
        and DAY_MS < ours < 7 * DAY_MS
        and not (has_lost or _steps_by_weeks(forecast))
    ):
        return  # some days of a daily forecast
    if ours < theirs and not (forecast.is_sum and (roles.lead or truth.interval)):
        return
    raise ValueError(
        f"{owner} may have a value every {_length(ours)}, and {truth.labels.owner} have one every "
        f"{_length(theirs)}, but nothing says which interval a forecast covers. Pass it in a "
        f"Dataset with its time bounds, or say so in its attribute {STATED}, as in "
        f"'{_length(ours)} before' its time stamp, 'around' it or 'after' it"
    )


def _check_not_totals(forecast: Timed, truth: Timed, records: _Spans) -> None:
    seen = forecast.course
    lead = forecast.labels.coords.get(forecast.labels.roles.lead)
    is_lone = lead is not None and lead.size == 1 and is_often_total(forecast.array)
    if is_lone and (hours := lead_in_hours(forecast.labels)) is not None:
        is_lone = hours.values.item() / 24 * DAY_MS > _step(records.stamp)
    if seen == "amounts" and truth.are_totals:
        _check_arranged(forecast, truth)
    if seen in (None, "amounts") and not is_lone:
        return
    if (
        forecast.labels.roles.lead is None
        and Timed(truth.array.rename(forecast.array.name), truth.labels, None).course == seen
    ):
        return  # both sides are accumulated alike
    raise ValueError(
        f"{forecast.labels.owner} {'may be' if seen is None else 'is'} accumulated over several "
        f"steps, but nothing says since when. Give it a start time and the attribute "
        f"{STATED}='since start'; or, for amounts per step, as after diff(), "
        f"{STATED}='{_length(_step(records.stamp))} before'"
    )


def _stamps_will_do(cases: _Spans, records: _Spans, overruled: bool) -> bool:
    """Whether the observation with each forecast's time stamp is the one with its interval."""
    index = pd.Index(records.stamp)
    if not index.is_unique or (found := index.get_indexer(cases.stamp)).max() < 0:
        return False
    ours, theirs = cases.at(found >= 0), records.at(found[found >= 0])
    if overruled:
        ratios = (ours.end - ours.begin) / (theirs.end - theirs.begin)
        return _is_near(ratios.min(), 1) and _is_near(ratios.max(), 1)
    is_elsewhere = np.isin(_keys(cases.at(found < 0)), _keys(records)).any()
    lengths = records.end - records.begin
    is_regular = _is_near(lengths.min(), lengths.max()) and _is_near(
        (cases.end - cases.begin).max(), lengths.max()
    )
    return (
        (is_regular or found.min() >= 0)
        and not is_elsewhere
        and np.array_equal(_keys(ours), _keys(theirs))
    )


def _placed(
    forecast: Timed, truth: Timed, cases: _Spans, records: _Spans, overruled: bool
) -> _Spans | None:
    """Give intervals to observations that have only stamps; None if they are the forecast's."""
    assert forecast.interval is not None
    stamps, step, lengths = records.stamp, _step(records.stamp), cases.end - cases.begin
    is_sum = forecast.interval.statistic == "sum"
    on_edges = bool(np.isin(stamps, np.append(cases.begin, cases.end)).any())
    is_point = statistic_of(truth.array.attrs) == "point"
    has_lost = lost_its_bounds(truth.labels) and on_edges and not is_point and not overruled
    if is_sum and is_often_total(truth.array) and "totals" in (truth.course or ""):
        raise ValueError(
            f"{truth.labels.owner} are accumulated over several steps, and nothing says since "
            "when. Turn them into amounts per step, or pass a Dataset with their time bounds"
        )
    if not forecast.are_totals and not step < _SAME_LENGTH * lengths.max():
        if has_lost and lengths.min() > DAY_MS:
            raise _two_readings(forecast, truth, lengths.max())
        if is_sum and lengths.max() < DAY_MS == step and forecast.labels.roles.lead:
            raise _two_readings(forecast, truth, step)
        return _one_each(truth, cases, records, overruled)

    if 28 * DAY_MS <= step <= 31 * DAY_MS and not has_lost:
        begin, end = (calendars.month_floor(records.date, on) for on in (0, 1))
        return records._replace(
            begin=calendars.milliseconds(begin), end=calendars.milliseconds(end)
        )
    at_midnight = not (stamps % DAY_MS).any()
    if has_lost or (
        forecast.are_totals
        and not step < DAY_MS
        and (at_midnight or not on_edges or np.isnan(step))
    ):
        raise _two_readings(forecast, truth, step)
    is_from_grib = "GRIB_stepType" in forecast.array.attrs
    if step >= DAY_MS and at_midnight:
        begin = stamps  # a date names its day
    elif not on_edges and (not is_sum or (stamps % step == step / 2).any()):
        begin = stamps - stamps % min(step, DAY_MS)
    elif (
        is_sum
        or step >= DAY_MS
        or (is_from_grib and lengths.max() <= DAY_MS)
        or _ends_its_step(truth)
    ):
        begin = stamps - step
    else:
        begin = stamps
    return records._replace(begin=begin, end=begin + step)


def _ends_its_step(truth: Timed) -> bool:
    return truth.array.attrs.get("GRIB_stepType", "instant") != "instant"


def _one_each(truth: Timed, cases: _Spans, records: _Spans, overruled: bool) -> _Spans | None:
    """Observations as long as the forecasts, stamped at their start, middle or last day."""
    lengths = cases.end - cases.begin
    is_month = 28 * DAY_MS <= lengths.min() <= lengths.max() <= 31 * DAY_MS
    is_month = is_month and not (cases.begin % DAY_MS).any()
    coincide = np.isin(cases.stamp, records.stamp).any()
    if coincide and (overruled or not is_month):
        return None
    cases = _distinct(cases)
    first, last = records.stamp.searchsorted(cases.begin), records.stamp.searchsorted(cases.end)
    cases, records = cases.at(last - first == 1), records.at(first[last - first == 1])
    length, into = cases.end - cases.begin, records.stamp - cases.begin
    is_central = np.abs(into - length / 2) <= np.where(
        length > DAY_MS, np.maximum(length / 20, DAY_MS / 2), 0
    )
    fits = (
        is_month
        | is_central
        | ((into == 0) & (length >= DAY_MS))
        | ((length > DAY_MS) & (length - into <= DAY_MS))
    )
    if not fits.any():
        return None  # matching the stamps explains it
    return records._replace(begin=cases.begin, end=cases.end).at(fits)


def _two_readings(forecast: Timed, truth: Timed, step: float) -> ValueError:
    length = _length(step if step > 0 else DAY_MS)
    covers = "is accumulated since its start" if forecast.are_totals else "covers an interval"
    return ValueError(
        f"{forecast.labels.owner} {covers}, but each of {truth.labels.owner} may cover the "
        f"{length} before its time stamp or after it. Pass them in a Dataset with their time "
        f"bounds, or say which in their attribute {STATED}: '{length} before' or '{length} after'"
    )


def _windows(forecast: Timed, truth: Timed, wanted: _Spans, records: _Spans) -> Windows:
    """For each interval, the one record that has it, or else the run of records that tile it."""
    assert forecast.interval is not None
    assert forecast.times is not None
    records = _distinct(records.at(records.end > records.begin))
    which, keys = pd.factorize(np.where(wanted.end > wanted.begin, _keys(wanted), np.nan))
    begin, end = keys.real, -keys.imag
    tiles = records.at(records.begin >= np.maximum.accumulate(np.append(-np.inf, records.end[:-1])))
    first, last = tiles.begin.searchsorted(begin), tiles.end.searchsorted(end, side="right")
    covered = np.append(0, np.cumsum(tiles.end - tiles.begin))
    is_whole = covered[last] - covered[first] == end - begin
    # A record that overlaps others, as totals since midnight do, is a run of its own.
    same = pd.Index(_keys(records)).get_indexer(keys)
    is_extra = (same >= 0) & ~is_whole
    first[is_extra] = tiles.stamp.size + np.arange(is_extra.sum())
    last[is_extra], is_whole = first[is_extra] + 1, is_whole | is_extra
    rows = _Spans(*map(np.append, tiles, records.at(same[is_extra])))
    if not is_whole.any():
        raise _never_covered(forecast, truth, wanted, records)

    statistic = forecast.interval.statistic
    if (last - first)[is_whole].max() == 1:
        _check_same_statistic(forecast, truth.array, wanted.at(which >= 0))
        statistic = "sum"
    else:
        _check_reducible(forecast, truth, rows)
    which = np.append(np.where(is_whole, np.cumsum(is_whole) - 1, -1), -1)[which]
    sizes = {**forecast.interval.begin.sizes, **forecast.times.sizes}
    which = xr.Variable(tuple(sizes), which.reshape(tuple(sizes.values())))
    return Windows(
        which, first[is_whole], last[is_whole], rows.date, rows.end - rows.begin, statistic
    )


def _check_reducible(forecast: Timed, truth: Timed, rows: _Spans) -> None:
    assert forecast.interval is not None
    ours, theirs = statistics_of(forecast.array.attrs), statistics_of(truth.array.attrs)
    statistic = forecast.interval.statistic
    if ours and theirs and {ours[0], theirs[0]} == _EXTREMES:
        raise _another_statistic(forecast, truth.array, ours[0], theirs[0])
    if statistic == "sum" and not (ours or forecast.are_totals or units_of(forecast.array)):
        raise ValueError(
            f"{forecast.labels.owner} may be the sum or the mean of {truth.labels.owner} over its "
            "interval. Give it units, or the attribute cell_methods='time: sum' or 'time: mean'"
        )
    is_nested = len(set(ours) - {"point"}) > 1 and (rows.end - rows.begin).max() < DAY_MS
    if statistic not in REDUCERS or is_nested:
        raise ValueError(
            f"{forecast.labels.owner} is a {' of each '.join(reversed(ours))}, which cannot be "
            f"made from {truth.labels.owner}. Resample them to that statistic first"
        )


def _never_covered(forecast: Timed, truth: Timed, wanted: _Spans, records: _Spans) -> ValueError:
    def described(spans: _Spans) -> str:
        lengths = np.unique(spans.end - spans.begin)
        sizes = (
            dict.fromkeys(map(_length, lengths[lengths > 0][[0, -1]]))
            if (lengths > 0).any()
            else ["nothing"]
        )
        return f"{' to '.join(sizes)}, stamped {show(spans.date)}"

    totals = ", accumulated since the start" if forecast.are_totals else ""
    return ValueError(
        f"the intervals do not overlap exactly: {forecast.labels.owner} covers {described(wanted)}"
        f"{totals}; {truth.labels.owner} cover {described(records)}. Pass observations that fill "
        "the forecast's intervals, or resample the forecast to theirs. If a side covers something "
        f"else, say so in its attribute {STATED}, as in '24 hours before'"
    )
