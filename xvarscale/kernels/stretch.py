"""Members moved and stretched, each case's by its own offset and factor."""

from __future__ import annotations

import numpy as np

from xvarscale.kernels.compiled import driver, step
from xvarscale.kernels.moments import is_present
from xvarscale.kernels.source import Reader, Source
from xvarscale.kernels.staging import Members, fetch, members_of, put_back
from xvarscale.kernels.tiles import Grid, Operand, at, enter_tile, load, rows, tile_start

Bounds = tuple[float, float]

_OFFSET, _FACTOR, _END = rows(0, 3)


def stretch(
    source: Source, offset: np.ndarray, factor: np.ndarray, bounds: Bounds | None, out: np.ndarray
) -> None:
    """Write offset + factor · member, within any bounds. Without those, none may be missing."""
    tiling = source.tiling((False,) * len(source.shape))
    operands = tiling.operand(offset), tiling.operand(factor)
    output = members_of(out, tiling, writeable=True)
    source.map_tiles(_stretch, tiling, _END, *operands, bounds, output)


@driver
def _stretch(
    grid: Grid,
    first: int,
    stop: int,
    reader: Reader,
    offset: Operand,
    factor: Operand,
    bounds: Bounds | None,
    output: Members,
    work: np.ndarray,
    position: np.ndarray,
) -> None:
    for tile in range(first, stop):
        lanes = enter_tile(grid, tile, position)
        load(offset, position, lanes, work, _OFFSET)
        load(factor, position, lanes, work, _FACTOR)
        fetch(reader.values, position, lanes)
        _write_members(reader, output, bounds, position, lanes, work)
        put_back(output, position, lanes)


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
