"""Which observations of other years make up each case's climatology."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import xarray as xr

from xvarscale.align.periods import sample_times
from xvarscale.cases import Cases
from xvarscale.conventions.calendars import DAY_MS, NO_STAMP, calendar_of, stamps
from xvarscale.conventions.coordinates import Labels

DAYS = 12 * 31  # in a year, as `stamps` counts
YEAR = DAYS * DAY_MS
REACH = 15 * DAY_MS  # on either side of the date
MOST_YEARS = 100  # fair scores do not depend on their number
BLOCKS = 10  # of time, for confidence limits


@dataclass(frozen=True, eq=False)
class Record:
    """The dates of one variable's cases. Each lead has the same starts, and so the same pools."""

    dims: tuple[Hashable, ...]  # those that run through the years
    year: xr.Variable  # in which each case verifies
    pools: np.ndarray  # for each start, a row of flat positions along `dims`, or −1
    pool: xr.Variable  # each start's row
    block: xr.Variable  # each start's block of time

    def operands(self, cases: Cases) -> dict[str, object]:
        """What a block needs: for its cells, the observations and the years of all times."""
        observed = cases.observed
        if cases.weight is not None and set(cases.weight.dims) & set(self.dims):
            observed = observed.where(cases.weight > 0)
        return {
            "record": self._along_record(observed),
            "record year": self._along_record(self.year),
            "year": self.year,
            "pools": (self.pools,),  # wrapped, as it does not lie along the cases
            "pool": self.pool,
        }

    def _along_record(self, values: xr.Variable) -> xr.Variable:
        values = values.set_dims(dict(self.pool.sizes) | dict(values.sizes))
        if values.chunks is not None:
            values = values.chunk(dict.fromkeys(self.dims, -1))
        flat = values.data.reshape(self.pool.size, *values.shape[len(self.dims) :])
        return xr.Variable(("varscale_record", *values.dims[len(self.dims) :]), flat)


def time_dims(labels: Labels, valid: xr.Variable) -> tuple[Hashable, ...]:
    """The dims of the valid times, but for the lead's."""
    leads = labels.dims_of(labels.roles.lead)
    return tuple(dim for dim in valid.dims if dim not in leads) or valid.dims


def find_record(cases: Cases) -> Record | None:
    """None if the cases have no dates, or most have no other year.

    Where the lead has no unit, the starts stand in for the valid times.
    """
    valid = sample_times(cases) if cases.valid_time is None else cases.valid_time
    if valid is None or not valid.ndim or (times := _stamps(valid.values)) is None:
        return None
    dims = time_dims(Labels.of(cases.forecast.values, cases.forecast.name), valid)
    when = xr.Variable(valid.dims, times).transpose(*dims, ...)
    latest = when.data.reshape(*when.shape[: len(dims)], -1).max(-1)
    is_observed = latest > NO_STAMP
    if cases.has_observation is not None:
        has = cases.has_observation.set_dims(dict(when.sizes) | dict(cases.has_observation.sizes))
        is_observed &= has.data.reshape(*latest.shape, -1).any(-1)
    # Days of one year are alike, and so are a last resort: fair scores need independent values.
    for draws in (1, 8):
        pools = _pools(latest.ravel(), is_observed.ravel(), draws)
        starts = latest[is_observed & ((pools >= 0).sum(1) > 1).reshape(latest.shape)]
        if 2 * len(starts) > is_observed.sum():
            break
    else:
        return None
    starts = np.unique(starts)
    openings = [block[0] for block in np.array_split(starts, min(BLOCKS, len(starts)))[1:]]
    return Record(
        dims,
        xr.Variable(valid.dims, np.maximum(times // YEAR, -1)),
        pools,
        xr.Variable(dims, np.arange(latest.size).reshape(latest.shape)),
        xr.Variable(dims, np.searchsorted(openings, latest, "right")),
    )


def _stamps(times: np.ndarray) -> np.ndarray | None:
    """Of dates, or of the years that label annual means."""
    if calendar_of(times):
        return stamps(times)
    are_years = times.dtype.kind in "iuf" and ((times > 1500) & (times < 2500)).all()
    return np.round(times.astype(float) * DAYS).astype(np.int64) * DAY_MS if are_years else None


def _pools(times: np.ndarray, is_observed: np.ndarray, draws: int) -> np.ndarray:
    """For each time, some draws from each other year, near its date and at its time of day."""
    years = np.unique(times[is_observed] // YEAR)
    years = years[:: 1 + len(years) // MOST_YEARS]
    pools = np.full((len(times), len(years), draws), -1, np.int32)
    hours, hour = np.unique(times % DAY_MS, return_inverse=True)
    hour, rng = hour * (len(hours) <= 24), np.random.default_rng(0)
    for each in np.unique(hour[is_observed]):
        rows = np.flatnonzero(is_observed & (hour == each))
        rows = rows[np.argsort(times[rows], kind="stable")]
        own = times[rows]
        for column, year in enumerate(years):
            date = year * YEAR + own % YEAR
            first, stop = np.searchsorted(own, [date - REACH, date + REACH + 1])[..., None]
            shares = (np.arange(draws) + rng.random((len(own), 1))) / draws
            drawn = np.minimum(first + (shares * (stop - first)).astype(int), len(own) - 1)
            counts = (stop > first) & (np.diff(drawn, prepend=-1) > 0)
            for time in (date[:, None], own[drawn]):
                counts &= time // YEAR != own[:, None] // YEAR
            pools[rows, column] = np.where(counts, rows[drawn], -1)
    return pools.reshape(len(times), len(years) * draws)
