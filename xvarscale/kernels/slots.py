"""Adding weighted values to the sums of their slots. Cases without a weight may hold anything."""

from __future__ import annotations

import numpy as np

from xvarscale.kernels.compiled import driver
from xvarscale.kernels.tiles import at

_GUIDE = 256  # equal steps of probability, each of which knows the bin in which it starts


def find_runs(slot: np.ndarray) -> np.ndarray:
    """Runs of cases whose slots are equal or consecutive, as (first, stop, slot, step)."""
    runs = np.empty((len(slot) // 2 + 1, 4), np.int64)
    return runs[: _fill_runs(slot, runs)]


@driver
def _fill_runs(slot: np.ndarray, runs: np.ndarray) -> int:
    count = first = 0
    while first < len(slot):
        stop = first + 1
        step = slot[stop] - slot[first] if stop < len(slot) else 0
        while stop < len(slot) and slot[at(stop)] - slot[at(stop - 1)] == step:
            stop += 1
        runs[count, 0], runs[count, 1] = first, stop
        runs[count, 2], runs[count, 3] = slot[first], step
        count, first = count + 1, stop
    return count


@driver(fastmath={"reassoc", "contract"})
def add(totals: np.ndarray, runs: np.ndarray, weight: np.ndarray, values: np.ndarray) -> None:
    """Add a value per case."""
    for run in range(len(runs)):
        first, stop, slot, step = runs[run, 0], runs[run, 1], runs[run, 2], runs[run, 3]
        w, x = weight[first:stop], values[first:stop]
        if step == 0:
            total = 0.0
            for i in range(len(w)):
                product = w[i] * x[i]
                total += product if w[i] > 0 else 0.0
            totals[slot] += total
        elif step == 1:
            for i in range(len(w)):
                product = w[i] * x[i]
                totals[at(slot + i)] += product if w[i] > 0 else 0.0
        else:
            for i in range(len(w)):
                totals[slot + i * step] += w[i] * x[i] if w[i] > 0 else 0.0


@driver
def add_to_bins(
    totals: np.ndarray, slot: np.ndarray, weight: np.ndarray, bin: np.ndarray, values: np.ndarray
) -> None:
    """Add a value per case to its row of a histogram."""
    for i in range(len(slot)):
        if weight[i] > 0 and 0 <= bin[i] < len(totals):
            totals[at(np.int64(bin[i])), at(slot[i])] += weight[i] * values[i]


def share(
    totals: np.ndarray,
    slot: np.ndarray,
    weight: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    edges: np.ndarray,
) -> None:
    """Spread each weight evenly over the probabilities from ``low`` to ``high``."""
    guide = np.searchsorted(edges[1 : len(totals)], np.arange(_GUIDE + 1) / _GUIDE)
    _share(totals, slot, weight, low, high, edges, guide)


@driver
def _share(
    totals: np.ndarray,
    slot: np.ndarray,
    weight: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    edges: np.ndarray,
    guide: np.ndarray,
) -> None:
    last = len(totals) - 1
    for i in range(len(slot)):
        if not (weight[i] > 0 and 0 <= low[i] <= 1):
            continue
        row = guide[at(np.int64(low[i] * _GUIDE))]
        while row < last and edges[at(row + 1)] < low[i]:
            row += 1
        if not high[i] > low[i]:
            totals[at(row), at(slot[i])] += weight[i]
            continue
        density = weight[i] / (high[i] - low[i])
        while row <= last and edges[at(row)] < high[i]:
            overlap = min(high[i], edges[at(row + 1)]) - max(low[i], edges[at(row)])
            totals[at(row), at(slot[i])] += density * overlap
            row += 1
