"""Scores of the members: the fair CRPS and the observation's rank.

A sorting network has no branches, so it sorts a whole batch of cases at once in SIMD lanes.
Calibration keeps the members' order, so one sort serves the raw and the calibrated ensemble.
"""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from xvarscale.kernels.calibration import LOCATION, SCALE, Rule, clip
from xvarscale.kernels.compiled import step
from xvarscale.kernels.moments import SIZE, is_present
from xvarscale.kernels.scores.tally import FOLD, OBSERVED, VALUE, WEIGHT, Place, Z, cell_of, share
from xvarscale.kernels.source import Reader
from xvarscale.kernels.stretch import stretched
from xvarscale.kernels.tiles import at, tile_start

BATCH = 128  # cases sorted at once: 50 members of them fit in the first-level cache
SPARE_ROWS = 2
_BELOW, _TIED = Z, FOLD  # these rows are free by now


class Network(NamedTuple):
    """A sorting network on rows of ``BATCH`` values, by their offsets in a buffer.

    Each step writes to two spare rows, and frees the two that it read. In place, LLVM would use
    masked stores, which are six times slower on some processors.
    """

    steps: np.ndarray  # two rows to read, then the rows for their minimum and maximum
    sorted_rows: np.ndarray  # where the members end up, from the smallest


@lru_cache(maxsize=16)
def sorting_network(size: int) -> Network:
    """Batcher's merge exchange, for any size. The buffer needs ``size + SPARE_ROWS`` rows."""
    rows, spare, steps = list(range(size)), (size, size + 1), []
    powers = [1 << bit for bit in reversed(range((size - 1).bit_length()))]
    for index, bit in enumerate(powers):
        for distance, match in [(bit, 0), *((power - bit, bit) for power in powers[:index])]:
            for lower in (i for i in range(size - distance) if i & bit == match):
                read = rows[lower], rows[lower + distance]
                steps.append((*read, *spare))
                (rows[lower], rows[lower + distance]), spare = spare, read
    return Network(BATCH * np.array(steps, int).reshape(-1, 4), BATCH * np.array(rows, int))


@step(forceinline=True)
def _or_infinity(value: float) -> float:
    return value if is_present(value) else np.inf


@step
def load_batch(
    reader: Reader, position: np.ndarray, first: int, count: int, members: np.ndarray
) -> None:
    """Copy some lanes' members into rows of ``BATCH``. Missing ones become +∞, to sort last."""
    data, layout = reader.values.tile
    start, stride = tile_start(layout, position), reader.values.stride
    lane, stop = first, first + count
    while lane < stop:
        source, target = start + layout.lane_offsets[lane], lane - first
        if reader.values.case_by_case:
            for member in range(reader.ensemble_size):
                members[at(member * BATCH + target)] = _or_infinity(
                    data[at(source + member * stride)]
                )
            lane += 1
            continue
        run = min(layout.run - lane % layout.run, stop - lane)
        for member in range(reader.ensemble_size):
            for i in range(run):
                value = data[at(source + member * stride + i)]
                members[at(member * BATCH + target + i)] = _or_infinity(value)
        lane += run


@step
def sort_batch(members: np.ndarray, steps: np.ndarray, count: int) -> None:
    """Sort the members of each of ``count`` lanes."""
    for index in range(len(steps)):
        one, other, low, high = steps[index, 0], steps[index, 1], steps[index, 2], steps[index, 3]
        for i in range(count):
            a, b = members[at(one + i)], members[at(other + i)]
            members[at(low + i)] = a if a < b else b
            members[at(high + i)] = a if a > b else b


@step(fastmath={"contract"})
def compare_batch(
    members: np.ndarray, order: np.ndarray, work: np.ndarray, first: int, count: int, rule: Rule
) -> None:
    """Put the fair CRPS of some lanes in VALUE, and count the members below and at the truth.

    The members are `stretched` by LOCATION and SCALE. With d the m-th smallest of R, less the
    observation, the CRPS is Σ d · (R − 1 − m if d > 0, else −m) ÷ (R (R − 1)/2). No term is
    negative, so nothing cancels.
    """
    row, kind = work[first:], members.dtype.type
    for i in range(count):
        row[VALUE + i] = row[_BELOW + i] = row[_TIED + i] = 0.0
    for member in range(len(order)):
        start = order[member]
        for i in range(count):
            moved = stretched(members[at(start + i)], row[LOCATION + i], row[SCALE + i], None)
            # Rounded as `rescale` would round it, so that ties with the observation are the same.
            distance, size = kind(clip(moved, rule)) - row[OBSERVED + i], row[SIZE + i]
            term = distance * ((size - 1 if distance > 0 else 0.0) - member)
            row[VALUE + i] += term if member < size else 0.0
            row[_BELOW + i] += 1.0 if (member < size) & (distance < 0) else 0.0
            row[_TIED + i] += 1.0 if (member < size) & (distance == 0) else 0.0
    for i in range(count):
        size = row[SIZE + i]
        row[VALUE + i] = 2 * row[VALUE + i] / (size * (size - 1)) if row[WEIGHT + i] > 0 else 0.0


@step
def add_ranks(
    histogram: np.ndarray, place: Place, work: np.ndarray, first: int, count: int, edges: np.ndarray
) -> None:
    """Add a batch's ranks. Ties share bins, as does a case with fewer members than the others."""
    for lane in range(first, first + count):
        below, tied, ranks = work[_BELOW + lane], work[_TIED + lane], work[SIZE + lane] + 1
        weight, cell = work[WEIGHT + lane], cell_of(place, lane)
        if tied == 0 and ranks == len(histogram):
            histogram[at(np.int64(below)), cell] += weight
        elif weight > 0:
            share(histogram, cell, edges, below / ranks, (below + tied + 1) / ranks, weight)
