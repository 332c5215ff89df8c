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
PERIODS = 36  # thirds of a month. A climatology takes its own and the one on either side.
MOST_VALUES = 256  # fair scores do not depend on their number
BLOCKS = 10  # of time, for confidence limits


@dataclass(frozen=True, eq=False)
class Record:
    """The dates of one variable's cases. Each lead has the same starts, and so the same pools."""

    dims: tuple[Hashable, ...]  # those that run through the years
    year: xr.Variable  # in which each case verifies
    pools: np.ndarray  # a row of flat positions along `dims` for each pool, filled up with −1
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
    pools, pool = _pools(latest.ravel())
    is_observed = latest > NO_STAMP
    if cases.has_observation is not None:
        has = cases.has_observation.set_dims(dict(when.sizes) | dict(cases.has_observation.sizes))
        is_observed &= has.data.reshape(*latest.shape, -1).any(-1)
    has_pool = ((pools >= 0) & is_observed.ravel()[pools]).sum(1)[pool] > 1
    starts = latest[is_observed & has_pool.reshape(latest.shape)]
    if 2 * len(starts) <= is_observed.sum():
        return None
    starts = np.unique(starts)
    openings = [block[0] for block in np.array_split(starts, min(BLOCKS, len(starts)))[1:]]
    return Record(
        dims,
        xr.Variable(valid.dims, np.maximum(times // YEAR, -1)),
        pools,
        xr.Variable(dims, pool.reshape(latest.shape)),
        xr.Variable(dims, np.searchsorted(openings, latest, "right")),
    )


def _stamps(times: np.ndarray) -> np.ndarray | None:
    """Of dates, or of the years that label annual means."""
    if calendar_of(times):
        return stamps(times)
    are_years = times.dtype.kind in "iuf" and ((times > 1500) & (times < 2500)).all()
    return np.round(times.astype(float) * DAYS).astype(np.int64) * DAY_MS if are_years else None


def _pools(times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The times of other years that are near each period, at the same time of day."""
    hours, hour = np.unique(times % DAY_MS, return_inverse=True)
    hour = hour if len(hours) <= 24 else 0 * hour
    period = times // (YEAR // PERIODS)
    keys, pool = np.unique(period * 24 + hour, return_inverse=True)
    shuffled = np.random.default_rng(0).permutation(np.flatnonzero(times > NO_STAMP))
    in_year, hour = period[shuffled] % PERIODS, hour[shuffled]
    pools = np.full((len(keys), MOST_VALUES), -1, np.int32)
    for key in np.unique(keys % (24 * PERIODS)):
        is_near = ((in_year - key // 24 + 1) % PERIODS <= 2) & (hour == key % 24)
        near = shuffled[is_near][: 4 * MOST_VALUES]
        rows = np.flatnonzero(keys % (24 * PERIODS) == key)
        ours, theirs = keys[rows, None] // 24, period[near]
        counts = (theirs // PERIODS != ours // PERIODS) & (abs(theirs - ours) > 1)
        first = np.argsort(~counts, kind="stable")[:, :MOST_VALUES]
        pools[rows, : first.shape[1]] = np.take_along_axis(np.where(counts, near, -1), first, 1)
    return pools[:, : max(2, (pools >= 0).sum(1).max())], pool
