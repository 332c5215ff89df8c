"""Finding the observations that cover each forecast's interval, exactly."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from xvarscale.align import doubts
from xvarscale.align.amounts import is_often_total
from xvarscale.align.intervals import (
    STATED,
    Holder,
    Timed,
    in_milliseconds,
    lost_its_bounds,
    statistic_of,
)
from xvarscale.align.labels import Matcher
from xvarscale.align.observations import Windows, owner_of
from xvarscale.align.time_matching import is_laid_out_alike
from xvarscale.align.times import observed_times, own_times
from xvarscale.conventions import calendars
from xvarscale.conventions.calendars import DAY_MS, month_floor
from xvarscale.conventions.coordinates import Labels, flattened, show


class _Spans(NamedTuple):
    """Intervals in milliseconds, flat, with the dates that they are stamped with."""

    begin: np.ndarray
    end: np.ndarray
    stamp: np.ndarray
    date: np.ndarray

    @property
    def length(self) -> np.ndarray:
        return self.end - self.begin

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
    if forecast.interval is None and is_instant and not doubts.steps_by_weeks(forecast):
        doubts.check_same_statistic(forecast, observed)
        return None
    labels = Labels.of(observed, owner_of(observed))
    if is_sum and statistic_of(observed.attrs) is None:  # whatever their name is
        observed = observed.assign_attrs(cell_methods="time: sum")
    times = observed_times(labels, forecast.labels)
    truth = Timed(observed, own_times(labels, forecast.labels), times, holder)
    if forecast.times is None or truth.times is None or _is_arranged(forecast, truth, labels):
        doubts.check_arranged(forecast, truth)
        return None
    if calendars.calendar_of(forecast.times.values) != calendars.calendar_of(truth.times.values):
        return None  # matching the stamps explains it
    records = _distinct(_spans(truth))
    if not records.stamp.size:
        return None
    if forecast.interval is None:
        doubts.check_same_rhythm(
            forecast, truth, doubts.usual_step(records.stamp), np.median(records.length)
        )
        return None

    wanted = _spans(forecast)
    cases = wanted.at(wanted.end > wanted.begin)
    if not cases.stamp.size:
        return None
    if truth.interval is None:
        placed = _placed(forecast, truth, cases, records, overruled)
        if placed is None:
            doubts.check_same_statistic(forecast, observed, cases.length.min())
            return None
        records = placed
    else:
        records = _closed(records)
        if _stamps_will_do(cases, records, overruled):
            doubts.check_same_statistic(forecast, observed)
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
    is_last_sample = 0 < gap <= records.length.min() / 3
    return records._replace(end=records.end + gap) if is_last_sample else records


def _is_arranged(forecast: Timed, truth: Timed, labels: Labels) -> bool:
    """Whether the observations have the forecast's leads, and so were prepared for it."""
    lead, matcher = truth.labels.roles.lead, Matcher(labels, forecast.labels, "")
    if lead is not None and not truth.labels.dims_of(lead):
        is_own = truth.interval is not None and not truth.are_totals
        return not is_own and lead in matcher.shared and matcher.agree(lead)
    if not (is_alike := is_laid_out_alike(matcher)) or None in (forecast.interval, truth.interval):
        return is_alike
    ours, theirs = _spans(forecast).length, _spans(truth).length
    return forecast.are_totals == truth.are_totals and bool(np.isin(ours[ours > 0], theirs).all())


def _stamps_will_do(cases: _Spans, records: _Spans, overruled: bool) -> bool:
    """Whether the observation with each forecast's time stamp is the one with its interval."""
    index = pd.Index(records.stamp)
    if not index.is_unique or (found := index.get_indexer(cases.stamp)).max() < 0:
        return False
    ours, theirs = cases.at(found >= 0), records.at(found[found >= 0])
    if overruled:
        ratios = ours.length / theirs.length
        return doubts.is_near(ratios.min(), 1) and doubts.is_near(ratios.max(), 1)
    is_elsewhere = np.isin(_keys(cases.at(found < 0)), _keys(records)).any()
    longest = records.length.max()
    is_regular = doubts.is_near(records.length.min(), longest) and doubts.is_near(
        cases.length.max(), longest
    )
    is_complete = is_regular or found.min() >= 0
    return is_complete and not is_elsewhere and np.array_equal(_keys(ours), _keys(theirs))


def _placed(
    forecast: Timed, truth: Timed, cases: _Spans, records: _Spans, overruled: bool
) -> _Spans | None:
    """Give intervals to observations that have only stamps; None if they are the forecast's."""
    assert forecast.interval is not None
    stamps, step, lengths = records.stamp, doubts.usual_step(records.stamp), cases.length
    is_sum = forecast.interval.statistic == "sum"
    on_edges = bool(np.isin(stamps, np.append(cases.begin, cases.end)).any())
    is_point = statistic_of(truth.array.attrs) == "point"
    has_lost = lost_its_bounds(truth.labels) and on_edges and not is_point and not overruled
    if is_sum and is_often_total(truth.array) and "totals" in (truth.course or ""):
        raise ValueError(
            f"{truth.labels.owner} are accumulated over several steps, and nothing says since "
            "when. Turn them into amounts per step, or pass a Dataset with their time bounds"
        )
    if not forecast.are_totals and not step < doubts.SAME_LENGTH * lengths.max():
        if has_lost and lengths.min() > DAY_MS:
            raise doubts.two_readings(forecast, truth, lengths.max())
        if is_sum and lengths.max() < DAY_MS == step and forecast.labels.roles.lead:
            raise doubts.two_readings(forecast, truth, step)
        return _one_each(cases, records, overruled)

    if 28 * DAY_MS <= step <= 31 * DAY_MS and not has_lost:
        begin, end = (calendars.milliseconds(month_floor(records.date, on)) for on in (0, 1))
        return records._replace(begin=begin, end=end)
    at_midnight = not (stamps % DAY_MS).any()
    is_unplaced = not step < DAY_MS and (at_midnight or not on_edges or np.isnan(step))
    if has_lost or (forecast.are_totals and is_unplaced):
        raise doubts.two_readings(forecast, truth, step)
    ends_its_step = truth.array.attrs.get("GRIB_stepType", "instant") != "instant"
    is_from_grib = "GRIB_stepType" in forecast.array.attrs
    if step >= DAY_MS and at_midnight:
        begin = stamps  # a date names its day
    elif not on_edges and (not is_sum or (stamps % step == step / 2).any()):
        begin = stamps - stamps % min(step, DAY_MS)
    elif is_sum or step >= DAY_MS or ends_its_step or (is_from_grib and lengths.max() <= DAY_MS):
        begin = stamps - step
    else:
        begin = stamps
    return records._replace(begin=begin, end=begin + step)


def _one_each(cases: _Spans, records: _Spans, overruled: bool) -> _Spans | None:
    """Observations as long as the forecasts, stamped at their start, middle or last day."""
    lengths = cases.length
    is_month = 28 * DAY_MS <= lengths.min() <= lengths.max() <= 31 * DAY_MS
    is_month = is_month and not (cases.begin % DAY_MS).any()
    coincide = np.isin(cases.stamp, records.stamp).any()
    if coincide and (overruled or not is_month):
        return None
    cases = _distinct(cases)
    first, last = records.stamp.searchsorted(cases.begin), records.stamp.searchsorted(cases.end)
    cases, records = cases.at(last - first == 1), records.at(first[last - first == 1])
    length, into = cases.length, records.stamp - cases.begin
    slack = np.where(length > DAY_MS, np.maximum(length / 20, DAY_MS / 2), 0)
    is_first, is_central = (into == 0) & (length >= DAY_MS), np.abs(into - length / 2) <= slack
    is_last_day = (length > DAY_MS) & (length - into <= DAY_MS)
    fits = is_month | is_first | is_central | is_last_day
    if not fits.any():
        return None  # matching the stamps explains it
    return records._replace(begin=cases.begin, end=cases.end).at(fits)


def _windows(forecast: Timed, truth: Timed, wanted: _Spans, records: _Spans) -> Windows:
    """For each interval, the one record that has it, or else the run of records that tile it."""
    assert forecast.interval is not None
    assert forecast.times is not None
    records = _distinct(records.at(records.end > records.begin))
    which, keys = pd.factorize(np.where(wanted.end > wanted.begin, _keys(wanted), np.nan))
    begin, end = keys.real, -keys.imag
    tiles = records.at(records.begin >= np.maximum.accumulate(np.append(-np.inf, records.end[:-1])))
    first, last = tiles.begin.searchsorted(begin), tiles.end.searchsorted(end, side="right")
    covered = np.append(0, np.cumsum(tiles.length))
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
        doubts.check_same_statistic(forecast, truth.array, wanted.length[which >= 0].min())
        statistic = "sum"
    else:
        doubts.check_reducible(forecast, truth, statistic, rows.length.max())
    which = np.append(np.where(is_whole, np.cumsum(is_whole) - 1, -1), -1)[which]
    sizes = {**forecast.interval.begin.sizes, **forecast.times.sizes}
    which = xr.Variable(tuple(sizes), which.reshape(tuple(sizes.values())))
    return Windows(which, first[is_whole], last[is_whole], rows.date, rows.length, statistic)


def _never_covered(forecast: Timed, truth: Timed, wanted: _Spans, records: _Spans) -> ValueError:
    def described(spans: _Spans) -> str:
        known = spans.length[spans.length > 0]
        ends = map(doubts.in_words, (known.min(), known.max())) if known.size else ["nothing"]
        return f"{' to '.join(dict.fromkeys(ends))}, stamped {show(spans.date)}"

    totals = ", accumulated since the start" if forecast.are_totals else ""
    return ValueError(
        f"the intervals do not overlap exactly: {forecast.labels.owner} covers {described(wanted)}"
        f"{totals}; {truth.labels.owner} cover {described(records)}. Pass observations that fill "
        "the forecast's intervals, or resample the forecast to theirs. If a side covers something "
        f"else, say so in its attribute {STATED}, as in '24 hours before'"
    )
