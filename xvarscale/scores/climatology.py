"""The climatology as a forecast: what was observed in other years, at that place and season."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from xvarscale.distributions import Distribution
from xvarscale.engine import Block
from xvarscale.kernels.compiled import driver
from xvarscale.kernels.flat import flat
from xvarscale.kernels.moments import moments
from xvarscale.kernels.ranking import crps_term, sorted_members


@dataclass(frozen=True, eq=False, kw_only=True)
class Climatology(Distribution):
    """A sample for each case, which is scored fairly for its size, as members are."""

    samples: np.ndarray  # each column is sorted, and filled up with +∞
    column: np.ndarray  # each case's
    size: np.ndarray  # of each case's sample

    @classmethod
    def of(cls, slab: Block) -> Climatology:
        """From the operands of a `Record`. With under two values, its location is NaN."""
        (pools,), record = slab["pools"], slab["record"]
        keys, which = np.unique(slab["year"] * len(pools) + slab["pool"], return_inverse=True)
        year, pool = np.divmod(keys, len(pools))
        times, each = pools[pool], (..., *[None] * len(slab.shape))
        is_barred = (times[each] < 0) | (slab["record year"][times] == year[:, None][each])
        values = record[times] + np.where(is_barred, np.float32("nan"), np.float32(0))
        values = np.moveaxis(values.reshape(*times.shape, -1), 1, -1)
        source = replace(slab.source, values=values, spread=None, size=None, epsilon=0.0)
        cell = np.arange(values.shape[1]).reshape(record.shape[1:])
        column = np.broadcast_to(which * cell.size + cell, slab.shape)
        mean, variance, size = (flat(x, source.shape).take(column) for x in moments(source))
        samples = np.ascontiguousarray(sorted_members(source).reshape(times.shape[1], -1))
        location = np.where(size > 1, mean, np.nan)
        return cls(location, np.sqrt(variance), samples=samples, column=column.ravel(), size=size)

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        return self.location, self.scale

    def cdf(self, x: Any) -> np.ndarray:
        return self._each(_count_up_to, x) / self.size

    def exceedance(self, x: Any) -> np.ndarray:
        return (self.size - self._each(_count_up_to, x)) / self.size

    def quantile(self, probability: Any) -> np.ndarray:
        return self._each(_quantile, probability)

    def width(self, coverage: float) -> np.ndarray:
        return self.quantile((1 + coverage) / 2) - self.quantile((1 - coverage) / 2)

    def pit(self, observed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A new value is as likely in each of the n + 1 gaps that n values leave."""
        below = self._each(_count_up_to, np.nextafter(observed, -np.inf))
        return below / (self.size + 1), (self._each(_count_up_to, observed) + 1) / (self.size + 1)

    def crps(self, observed: np.ndarray) -> np.ndarray:
        return self._each(_fair_crps, observed)

    def log_likelihood(self, observed: np.ndarray) -> np.ndarray:
        """A sample has no density."""
        return np.full(self.size.shape, np.nan)

    def _each(self, formula: Any, x: Any) -> np.ndarray:
        out = np.zeros(self.size.shape)
        formula(out.reshape(-1), self.samples, self.column, self.size.ravel(), flat(x, out.shape))
        return out


@driver
def _count_up_to(out: Any, samples: Any, column: Any, size: Any, x: Any) -> None:
    """By bisection, of all cases in step."""
    left = len(samples)
    while left:
        step = (left + 1) // 2
        for i in range(len(out)):
            out[i] += step * (samples[int(out[i]) + step - 1, column[i]] <= x[i])
        left -= step
    for i in range(len(out)):
        out[i] = min(out[i], size[i])


@driver
def _quantile(out: Any, samples: Any, column: Any, size: Any, probability: Any) -> None:
    """The k-th smallest of n values is the quantile at k/(n + 1)."""
    for i in range(len(out)):
        if size[i] > 1:
            position = min(max(probability[i] * (size[i] + 1) - 1, 0.0), size[i] - 1)
            k = int(min(position, size[i] - 2))
            low, high = samples[k, column[i]], samples[k + 1, column[i]]
            out[i] = low + (position - k) * (high - low)


@driver(fastmath={"reassoc", "contract"})
def _fair_crps(out: Any, samples: Any, column: Any, size: Any, observed: Any) -> None:
    for i in range(len(out)):
        total = 0.0
        for m in range(int(size[i]) if size[i] > 1 else 0):
            total += crps_term(samples[m, column[i]] - observed[i], m, size[i])
        out[i] = total * 2 / (size[i] * (size[i] - 1))
