"""Cutting valid time into days, weeks or months. Times are milliseconds, by (start, step)."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from xvarscale.align.observations import Windows
from xvarscale.conventions import calendars
from xvarscale.conventions.calendars import DAY_MS
from xvarscale.conventions.units import SECONDS_IN, time_unit

_MONDAY_MS = 4 * DAY_MS  # the first of 1970
_UNITS = {"w": "week", "ms": "month", "me": "month", "m": "month"}


@dataclass(frozen=True)
class Period:
    """A length of time, and how far from midnight it begins."""

    length: float  # 0 for a calendar month
    offset: float
    is_calendar_week: bool

    @classmethod
    def parse(cls, text: str, offset: str | None) -> Period:
        """Read ``"day"``, ``"week"``, ``"month"``, ``"6h"``, ``"7D"`` and the like."""
        found = re.fullmatch(r"([1-9]\d*)? *(.*)", str(text).strip().lower(), re.S)
        assert found is not None
        count, unit = int(found[1] or 1), time_unit(_UNITS.get(found[2], found[2]))
        if unit not in SECONDS_IN and (count, unit) != (1, "month"):
            raise ValueError(
                f'period={text!r} is not "day", "week", "month" or a length, such as "6h" or "7D"'
            )
        shift = pd.Timedelta(offset or 0) / pd.Timedelta(milliseconds=1)
        return cls(count * SECONDS_IN.get(str(unit), 0) * 1000, shift, (count, unit) == (1, "week"))

    def cut(
        self, starts: np.ndarray, last: np.ndarray, are_forecasts: bool, date: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The labels of the periods from each start to `last`, and their beginnings and ends.

        A forecast's label is the lead at the period's end, or the number of its month; otherwise it
        is the beginning. Edges are NaN where a start has no such period. `date` gives the calendar.
        """
        edges = self._edges(starts, int((last - starts).max()), date)
        label, begin, end = edges[:, :-1], edges[:, :-1], edges[:, 1:]
        if are_forecasts and self.length:
            label = end - starts[:, None]
        elif are_forecasts:
            is_whole = begin - self.offset >= starts[:, None] // DAY_MS * DAY_MS
            label = np.where(is_whole, is_whole.cumsum(axis=1), np.nan)
        is_used = (begin < last[:, None]) & ~np.isnan(label)
        labels, columns = np.unique(label[is_used], return_inverse=True)
        found = np.full((2, starts.size, labels.size), np.nan)
        found[:, is_used.nonzero()[0], columns] = begin[is_used], end[is_used]
        return labels, found[0], found[1]

    def _edges(self, starts: np.ndarray, reach: int, date: np.ndarray) -> np.ndarray:
        counts = np.arange(reach // int(self.length or 28 * DAY_MS) + 3)
        if not self.length:
            first = calendars.month_floor(as_dates(starts - self.offset, date))
            months = calendars.add_months(first[:, None], counts)
            return calendars.milliseconds(months) + self.offset
        origin = np.asarray(self.offset + _MONDAY_MS)
        if self.length > DAY_MS and not self.is_calendar_week:
            origin = np.ceil((starts - self.offset) / DAY_MS) * DAY_MS + self.offset
        return (starts - (starts - origin) % self.length)[:, None] + self.length * counts


def as_dates(times: np.ndarray, date: np.ndarray) -> np.ndarray:
    """Milliseconds as dates in the calendar of one `date`."""
    seconds = (times - calendars.milliseconds(date)) / 1000
    return calendars.add_duration(date, calendars.duration(seconds, "second"))


def windows_of(
    spans: tuple[np.ndarray, np.ndarray], periods: tuple[np.ndarray, np.ndarray], statistic: str
) -> Windows:
    """For each period, the run of values whose `spans` fill it exactly. Both are flat by start."""
    begin, end = spans
    which, runs = np.full(periods[0].shape, -1), []
    for row, (opens, closes) in enumerate(zip(*periods, strict=True)):
        first = begin[row].searchsorted(opens)
        last = np.maximum(end[row].searchsorted(closes, side="right"), first)
        first += (first < last) & (end[row] == begin[row]).take(first, mode="clip")  # lead 0
        covered = np.append(0, np.cumsum(end[row] - begin[row]))
        overlaps = np.append([0, 0], np.cumsum(begin[row, 1:] < end[row, :-1]))
        is_whole = covered[last] - covered[first] == closes - opens
        is_whole &= overlaps[last] == overlaps.take(first + 1, mode="clip")
        which[row, is_whole] = 0
        runs.append(np.stack([first, last])[:, is_whole] + row * begin.shape[1])
    first, last = np.hstack(runs)
    which[which == 0] = np.arange(first.size)
    lengths = np.maximum(end - begin, 1).ravel()
    return Windows(
        xr.Variable(("start", "period"), which),
        first,
        last,
        np.arange(begin.size),
        lengths,
        statistic,
    )
