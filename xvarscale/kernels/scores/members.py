"""Scores of the members: the fair CRPS and the observation's rank.

A sorting network has no branches, so it sorts a whole batch of cases at once in SIMD lanes.
Calibration keeps the members' order, so one sort serves the raw and the calibrated ensemble.
"""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from xvarscale.kernels.compiled import step
from xvarscale.kernels.moments import MEAN, SIZE, Reader, is_present
from xvarscale.kernels.predict import LOCATION, SCALE, Rule, clip
from xvarscale.kernels.scores.tally import FOLD, OBSERVED, VALUE, WEIGHT, Place, Z, cell_of, share
from xvarscale.kernels.tiles import at, tile_start

BATCH = 128  # cases sorted at once: 50 members of them fit in the first-level cache
_BELOW, _TIED = Z, FOLD  # these rows are free by now


@lru_cache(maxsize=16)
def sorting_network(size: int) -> np.ndarray:
    """The pairs to put in order, one after another: Batcher's merge exchange, for any size."""
    pairs = [np.empty((0, 2), np.int64)]
    powers = [1 << bit for bit in reversed(range((size - 1).bit_length()))]
    for index, bit in enumerate(powers):
        for distance, match in [(bit, 0), *((power - bit, bit) for power in powers[:index])]:
            lower = np.flatnonzero(np.arange(size - distance) & bit == match)
            pairs.append(np.stack([lower, lower + distance], axis=1))
    return np.concatenate(pairs)


@step
def load_batch(
    reader: Reader, position: np.ndarray, first: int, count: int, members: np.ndarray
) -> None:
    """Copy some lanes' members into rows of ``BATCH``. Missing ones become +∞, to sort last."""
    data, layout = reader.values
    start, stride = tile_start(layout, position), reader.member_stride
    lane, stop = first, first + count
    while lane < stop:
        source, target = start + layout.lane_offsets[lane], lane - first
        if reader.case_by_case:
            for member in range(reader.ensemble_size):
                members[at(member * BATCH + target)] = data[at(source + member * stride)]
            lane += 1
            continue
        run = min(layout.run - lane % layout.run, stop - lane)
        for member in range(reader.ensemble_size):
            for i in range(run):
                members[at(member * BATCH + target + i)] = data[at(source + member * stride + i)]
        lane += run
    kind = members.dtype.type
    for i in range(len(members)):
        members[i] = members[i] if is_present(members[i]) else kind(np.inf)


@step
def sort_batch(members: np.ndarray, network: np.ndarray, count: int) -> None:
    """Sort the members of each of ``count`` lanes."""
    for pair in range(len(network)):
        lower, upper = network[pair, 0] * BATCH, network[pair, 1] * BATCH
        for i in range(count):
            a, b = members[at(lower + i)], members[at(upper + i)]
            members[at(lower + i)] = a if a < b else b
            members[at(upper + i)] = b if a < b else a


@step(fastmath={"contract"})
def compare_batch(
    members: np.ndarray, work: np.ndarray, first: int, count: int, rule: Rule
) -> None:
    """Put the fair CRPS of some lanes in VALUE, and count the members below and at the truth.

    The members are moved from MEAN to LOCATION and stretched by SCALE. With d the m-th smallest of
    R, less the observation, the CRPS is Σ d · (R − 1 − m if d > 0, else −m) ÷ (R (R − 1)/2). No
    term is negative, so nothing cancels.
    """
    row, kind = work[first:], members.dtype.type
    for i in range(count):
        row[VALUE + i] = row[_BELOW + i] = row[_TIED + i] = 0.0
    for member in range(len(members) // BATCH):
        for i in range(count):
            moved = row[LOCATION + i] + row[SCALE + i] * (
                members[at(member * BATCH + i)] - row[MEAN + i]
            )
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
