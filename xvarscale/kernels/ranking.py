"""Each case's members in order.

A sorting network has no branches, so it sorts a whole batch of cases at once in SIMD lanes.
"""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from xvarscale.kernels.compiled import driver, step
from xvarscale.kernels.moments import is_present
from xvarscale.kernels.source import Reader, Source
from xvarscale.kernels.staging import fetch
from xvarscale.kernels.tiles import Grid, Layout, at, enter_tile, tile_start

BATCH = 128  # cases sorted at once: 50 members of them fit in the first-level cache
SPARE_ROWS = 2


class Network(NamedTuple):
    """A sorting network on rows of ``BATCH`` values, by their offsets in a buffer.

    Each step writes to two spare rows, and frees the two that it read. In place, LLVM would use
    masked stores, which are six times slower on some processors.
    """

    steps: np.ndarray  # two rows to read, then the rows for their minimum and maximum
    sorted_rows: np.ndarray  # where the members end up, from the smallest


def batch_type(source: Source) -> type:
    """The float in which members are compared."""
    return np.float32 if source.values.dtype == np.float32 else np.float64


def empty_batch(source: Source) -> np.ndarray:
    """Rows of +∞ for the members and the spares, which start on a cache line."""
    rows = source.ensemble_size + SPARE_ROWS + 1
    batch: np.ndarray = np.full(rows * BATCH, np.inf, batch_type(source))
    return batch[-batch.ctypes.data % 64 // batch.itemsize :]


def sorted_members(source: Source) -> np.ndarray:
    """Over (member, *cases), from the smallest. Missing members come last, as +∞."""
    size, tiling = source.ensemble_size, source.tiling((False,) * len(source.shape))
    batch = empty_batch(source)
    members = tiling.empty(batch.dtype, size)
    rows = members.transpose(0, *[1 + axis for axis in tiling.memory_order]).reshape(size, -1)
    source.map_tiles(
        _sort, tiling, 0, sorting_network(size), batch, rows, tiling.layout(members[0])
    )
    return members


def ranks(source: Source) -> np.ndarray:
    """Over (member, *cases), from 1, and NaN for a missing member. Ties keep the members' order."""
    members = np.moveaxis(source.values, -1, 0)
    result = np.empty(members.shape, np.float32)
    _rank(np.array(members, order="C").reshape(len(members), -1), result.reshape(len(members), -1))
    return result


@driver
def _rank(members: np.ndarray, result: np.ndarray) -> None:
    for first in range(0, members.shape[1], BATCH):
        for member in range(len(members)):
            own, rank = (
                members[member, first : first + BATCH],
                result[member, first : first + BATCH],
            )
            for i in range(len(own)):
                rank[i] = 1.0 if is_present(own[i]) else np.nan
            for other in range(len(members)):
                rival = members[other, first : first + BATCH]
                for i in range(len(own)):
                    is_before = (rival[i] < own[i]) | ((rival[i] == own[i]) & (other < member))
                    rank[i] += np.float32(is_before & is_present(rival[i]))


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


@driver
def _sort(
    grid: Grid,
    first: int,
    stop: int,
    reader: Reader,
    network: Network,
    batch: np.ndarray,
    output: np.ndarray,
    layout: Layout,
    work: np.ndarray,
    position: np.ndarray,
) -> None:
    for tile in range(first, stop):
        lanes = enter_tile(grid, tile, position)
        fetch(reader.values, position, lanes)
        for lane in range(0, lanes, BATCH):
            count, start = min(BATCH, lanes - lane), tile_start(layout, position) + lane
            load_batch(reader, position, lane, count, batch)
            sort_batch(batch, network.steps, count)
            for member, row in enumerate(network.sorted_rows):
                for i in range(count):
                    output[member, at(start + i)] = batch[at(row + i)]


@step(forceinline=True)
def crps_term(error: float, rank: int, size: float) -> float:
    """The fair CRPS is the sum of these over R (R − 1)/2, in which nothing cancels.

    ``error`` is the member of that ``rank``, counted from 0, less the observation.
    """
    return error * ((size - 1 if error > 0 else 0.0) - rank)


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
