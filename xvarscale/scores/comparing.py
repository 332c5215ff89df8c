"""The loops that compare members with observations and thresholds, a batch of cases at a time."""

from __future__ import annotations

from typing import Any

import numpy as np

from xvarscale.engine import Block
from xvarscale.kernels.compiled import driver, step
from xvarscale.kernels.ranking import (
    BATCH,
    batch_type,
    crps_term,
    empty_batch,
    load_batch,
    sort_batch,
    sorting_network,
)
from xvarscale.kernels.staging import fetch
from xvarscale.kernels.tiles import at, enter_tile, tile_start

_OBSERVED, _SIZE, _OFFSET, _FACTOR, _CRPS, _BELOW, _TIED, _END = range(0, 8 * BATCH, BATCH)


def count_above(block: Block, thresholds: np.ndarray) -> np.ndarray:
    """Over (threshold, *cases): the members above it, once it is rounded as they are."""
    dtype = batch_type(block.source)
    finite = np.minimum(thresholds, np.finfo(dtype).max)
    return np.subtract(block.size, _run(_count_tiles, block, finite, dtype, len(finite)), dtype="d")


def compare_members(block: Block, stretches: list[Any]) -> np.ndarray:
    """The fair CRPS, and the members below the observation and equal to it, for each stretch.

    A stretch is an offset, a factor, and two bounds.
    """
    inputs = [block.observed, block.size, *(x for each in stretches for x in each[:2])]
    more = sorting_network(block.source.ensemble_size), np.array([x[2:] for x in stretches], float)
    results = _run(_compare_tiles, block, inputs, float, 3 * len(stretches), *more)
    return results.reshape(len(stretches), 3, *block.shape)


def _run(loop: Any, block: Block, given: Any, dtype: type, outputs: int, *more: Any) -> np.ndarray:
    """Inputs and results reach the loop as rows, along which the cases lie as the members' do."""
    source, tiling = block.source, block.source.tiling((False,) * len(block.shape))
    inputs, results = tiling.empty(dtype, len(given)), tiling.empty(dtype, outputs)
    for row, values in zip(inputs, given, strict=True):
        row[...] = values
    axes = 0, *(1 + axis for axis in tiling.memory_order)
    rows = [x.transpose(axes).reshape(len(x), -1) for x in (inputs, results)]
    source.map_tiles(
        loop, tiling, _END, *more, empty_batch(source), tiling.layout(inputs[0]), *rows
    )
    return results


@driver
def _count_tiles(
    grid: Any,
    first: int,
    stop: int,
    reader: Any,
    batch: np.ndarray,
    layout: Any,
    thresholds: np.ndarray,
    counts: np.ndarray,
    work: np.ndarray,
    position: np.ndarray,
) -> None:
    """Count the members up to each threshold, two at a time. One that is not there is +∞."""
    for tile in range(first, stop):
        lanes = enter_tile(grid, tile, position)
        fetch(reader.values, position, lanes)
        for lane in range(0, lanes, BATCH):
            count, start = min(BATCH, lanes - lane), tile_start(layout, position) + lane
            load_batch(reader, position, lane, count, batch)
            for k in range(len(counts)):
                limit, total = thresholds[k, start:], counts[k, start:]
                for i in range(count):
                    total[i] = 0
                for m in range(0, reader.ensemble_size * BATCH, 2 * BATCH):
                    for i in range(count):
                        one, other = batch[at(m + i)], batch[at(m + BATCH + i)]
                        total[i] += np.float32(one <= limit[i]) + np.float32(other <= limit[i])


@driver
def _compare_tiles(
    grid: Any,
    first: int,
    stop: int,
    reader: Any,
    network: Any,
    bounds: np.ndarray,
    batch: np.ndarray,
    layout: Any,
    inputs: np.ndarray,
    results: np.ndarray,
    work: np.ndarray,
    position: np.ndarray,
) -> None:
    """Each batch of cases is sorted and compared while it is in the first-level cache."""
    for tile in range(first, stop):
        lanes = enter_tile(grid, tile, position)
        fetch(reader.values, position, lanes)
        for lane in range(0, lanes, BATCH):
            count, start = min(BATCH, lanes - lane), tile_start(layout, position) + lane
            load_batch(reader, position, lane, count, batch)
            sort_batch(batch, network.steps, count)
            for k in range(len(bounds)):
                for row in range(4):
                    for i in range(count):
                        work[at(row * BATCH + i)] = inputs[row + 2 * k * (row > 1), at(start + i)]
                _compare_batch(batch, network.sorted_rows, count, bounds[k, 0], bounds[k, 1], work)
                for row in range(3):
                    for i in range(count):
                        results[3 * k + row, at(start + i)] = work[at(_CRPS + row * BATCH + i)]


@step(fastmath={"contract"})
def _compare_batch(
    batch: np.ndarray, order: np.ndarray, count: int, lower: float, upper: float, work: np.ndarray
) -> None:
    """Stretch the sorted members, and compare each with the observation."""
    for i in range(_CRPS, _END):
        work[i] = 0.0
    for m in range(len(order)):
        start = order[m]
        for i in range(count):
            member = work[_OFFSET + i] + work[_FACTOR + i] * batch[at(start + i)]
            member = lower if member < lower else member
            member = batch.dtype.type(upper if member > upper else member)  # as `rescale` rounds
            d, size = member - work[_OBSERVED + i], work[_SIZE + i]
            term = crps_term(d, m, size)
            work[_CRPS + i] += term if m < size else 0.0
            work[_BELOW + i] += 1.0 if (m < size) & (d < 0) else 0.0
            work[_TIED + i] += 1.0 if (m < size) & (d == 0) else 0.0
    for i in range(count):
        work[_CRPS + i] *= 2 / (work[_SIZE + i] * (work[_SIZE + i] - 1))
