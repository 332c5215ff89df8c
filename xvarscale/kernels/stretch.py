"""Calibrated members, written while the raw ones are still in the cache."""

from __future__ import annotations

import numpy as np

from xvarscale.kernels.calibration import (
    END_OF_CALIBRATION,
    LOCATION,
    SCALE,
    Calibration,
    Rule,
    clip,
    is_emos,
    load_parameters,
    location,
    member_factor,
    prepare,
    start_calibrating,
)
from xvarscale.kernels.compiled import driver, step
from xvarscale.kernels.moments import (
    MEAN,
    SIZE,
    VARIANCE,
    Reader,
    Source,
    has_zero_spread,
    is_present,
    read_moments,
)
from xvarscale.kernels.tiles import Grid, Operand, at, enter_tile, rows, tile_start

_FACTOR, END_OF_STRETCH = rows(END_OF_CALIBRATION, 2)

# Per load of a cell's parameters. With more, new pages of the output would have left the cache
# again between being cleared and being filled.
MEMBERS_PER_LOAD = 48


def stretch(
    source: Source, table: np.ndarray, group: np.ndarray | None, rule: Rule, dtype: np.dtype
) -> np.ndarray:
    """The members, moved to the calibrated mean and stretched about it."""
    repeats = max(1, MEMBERS_PER_LOAD // source.ensemble_size)
    tiling, calibration = prepare(source, table, group, rule, repeats)
    members = np.empty_like(source.values, dtype, subok=False)
    output = tiling.operand(members, writeable=True)
    stride = members.strides[-1] // members.itemsize
    source.map_tiles(_stretch, tiling, END_OF_STRETCH, calibration, output, stride)
    return members


@driver
def _stretch(
    grid: Grid,
    first: int,
    stop: int,
    reader: Reader,
    calibration: Calibration,
    output: Operand,
    output_stride: int,
    work: np.ndarray,
    position: np.ndarray,
) -> None:
    start_calibrating(grid, work)
    for tile in range(first, stop):
        lanes = enter_tile(grid, tile, position)
        read_moments(reader, reader.spread, position, lanes, work)
        find_stretch(calibration, position, lanes, work, reader.epsilon)
        _write_members(reader, output, output_stride, calibration.rule, position, lanes, work)


@step
def find_stretch(
    calibration: Calibration, position: np.ndarray, lanes: int, work: np.ndarray, epsilon: float
) -> None:
    """Fill LOCATION, and SCALE with the factor on each member's distance from the mean."""
    changed, emos = load_parameters(calibration, position, lanes, work), is_emos(calibration)
    for i in range(lanes if changed or emos else 0):
        work[_FACTOR + i] = member_factor(work, i, emos, calibration.rule.finite_ensemble)
    for i in range(lanes):
        is_flat = has_zero_spread(work[MEAN + i], work[VARIANCE + i], epsilon)
        work[SCALE + i] = 1.0 if is_flat | (work[SIZE + i] < 2) else work[_FACTOR + i]
        work[LOCATION + i] = location(work, i, emos)


@step
def _stretched(value: float, mean: float, location: float, factor: float, rule: Rule) -> float:
    moved = clip(location + factor * (value - mean), rule)
    return moved if is_present(value) else np.nan


@step
def _write_members(
    reader: Reader,
    output: Operand,
    output_stride: int,
    rule: Rule,
    position: np.ndarray,
    lanes: int,
    work: np.ndarray,
) -> None:
    (data, layout), (members, members_layout) = reader.values, output
    start, output_start = tile_start(layout, position), tile_start(members_layout, position)
    by_case = reader.case_by_case or members_layout.spacing != 1
    run = 1 if by_case else min(layout.run, members_layout.run)
    for lane in range(0, lanes, run):
        row, source = work[lane:], start + layout.lane_offsets[lane]
        target = output_start + members_layout.lane_offsets[lane]
        if by_case and reader.member_stride == output_stride == 1:
            move = row[MEAN], row[LOCATION], row[SCALE]
            for i in range(reader.ensemble_size):
                members[at(target + i)] = _stretched(data[at(source + i)], *move, rule)
            continue
        for _ in range(reader.ensemble_size):
            for i in range(min(run, lanes - lane)):
                value = data[at(source + i)]
                move = row[MEAN + i], row[LOCATION + i], row[SCALE + i]
                members[at(target + i)] = _stretched(value, *move, rule)
            source += reader.member_stride
            target += output_stride
