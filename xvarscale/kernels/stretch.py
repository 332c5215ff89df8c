"""Members stretched about their mean, and written while the raw ones are still in the cache."""

from __future__ import annotations

import numpy as np

from xvarscale.kernels.compiled import driver, step
from xvarscale.kernels.moments import (
    FIRST_FREE_ROW,
    MEAN,
    VARIANCE,
    has_zero_spread,
    is_present,
    read_moments,
)
from xvarscale.kernels.source import Reader, Source
from xvarscale.kernels.staging import Members, members_of, put_back
from xvarscale.kernels.tiles import Grid, Operand, at, enter_tile, load, rows, tile_start

Bounds = tuple[float, float]

_OFFSET, _FACTOR, _END = rows(FIRST_FREE_ROW, 3)


def stretch(
    source: Source,
    shift: np.ndarray,
    factor: np.ndarray,
    bounds: Bounds,
    out: np.ndarray,
    *,
    needs_all: bool = False,
) -> bool:
    """Write mean + shift + factor · (member − mean), within the bounds.

    With ``needs_all``, it gives up at the first missing member, and then returns False.
    """
    tiling = source.tiling((False,) * len(source.shape))
    operands = (
        tiling.optional(np.array(x, ndmin=len(source.shape), copy=None)) for x in (shift, factor)
    )
    output = members_of(out, tiling, writeable=True)
    return all(source.map_tiles(_stretch, tiling, _END, *operands, bounds, needs_all, output))


@driver
def _stretch(
    grid: Grid,
    first: int,
    stop: int,
    reader: Reader,
    shift: Operand,
    factor: Operand,
    bounds: Bounds,
    needs_all: bool,
    output: Members,
    work: np.ndarray,
    position: np.ndarray,
) -> bool:
    for tile in range(first, stop):
        lanes = enter_tile(grid, tile, position)
        is_whole = read_moments(reader, position, lanes, work)
        if needs_all and not is_whole:
            return False
        load(shift, position, lanes, work, _OFFSET)
        load(factor, position, lanes, work, _FACTOR)
        for i in range(lanes):
            mean, variance = work[MEAN + i], work[VARIANCE + i]
            nothing_to_stretch = np.isnan(variance) | has_zero_spread(
                mean, variance, reader.epsilon
            )
            work[_FACTOR + i] = by = 1.0 if nothing_to_stretch else work[_FACTOR + i]
            work[_OFFSET + i] += mean - by * mean
        if is_whole and bounds == (-np.inf, np.inf):
            _write_members(reader, output, None, position, lanes, work)
        else:
            _write_members(reader, output, bounds, position, lanes, work)
        put_back(output, position, lanes)
    return True


@step(forceinline=True, fastmath={"contract"})
def _stretched(value: float, offset: float, factor: float, bounds: Bounds | None) -> float:
    moved = offset + factor * value
    if bounds is None:  # which halves the work
        return moved
    moved = bounds[0] if moved < bounds[0] else moved
    moved = bounds[1] if moved > bounds[1] else moved
    return moved if is_present(value) else np.nan


@step
def _write_members(
    reader: Reader,
    output: Members,
    bounds: Bounds | None,
    position: np.ndarray,
    lanes: int,
    work: np.ndarray,
) -> None:
    (raw, layout), (members, output_layout) = reader.values.tile, output.tile
    start, output_start = tile_start(layout, position), tile_start(output_layout, position)
    if reader.values.case_by_case or output.case_by_case:
        for lane in range(lanes):
            source = start + layout.lane_offsets[lane]
            target = output_start + output_layout.lane_offsets[lane]
            offset, factor = work[_OFFSET + lane], work[_FACTOR + lane]
            for i in range(reader.ensemble_size):
                value = raw[at(source + i * reader.values.stride)]
                members[at(target + i * output.stride)] = _stretched(value, offset, factor, bounds)
        return
    run = min(layout.run, output_layout.run)
    for lane in range(0, lanes, run):
        row, source = work[lane:], start + layout.lane_offsets[lane]
        target = output_start + output_layout.lane_offsets[lane]
        for _ in range(reader.ensemble_size):
            for i in range(min(run, lanes - lane)):
                value = raw[at(source + i)]
                members[at(target + i)] = _stretched(
                    value, row[_OFFSET + i], row[_FACTOR + i], bounds
                )
            source += reader.values.stride
            target += output.stride
