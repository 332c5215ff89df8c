"""Calibrated members, written while the raw ones are still in the cache."""

from __future__ import annotations

from typing import Any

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
from xvarscale.kernels.moments import MEAN, VARIANCE, has_zero_spread, is_present, read_moments
from xvarscale.kernels.source import Reader, Source
from xvarscale.kernels.staging import Members, members_of, put_back
from xvarscale.kernels.threads import once_per_thread
from xvarscale.kernels.tiles import Grid, at, enter_tile, rows, tile_start

_FACTOR, END_OF_STRETCH = rows(END_OF_CALIBRATION, 2)


def stretch(
    source: Source, table: np.ndarray, group: np.ndarray | None, rule: Rule, dtype: np.dtype
) -> np.ndarray:
    """The members, moved to the calibrated mean and stretched about it."""
    # In memory order, each new page of a large output is filled while it is still in the cache.
    tiling, calibration = prepare(source, table, group, rule, by_cell=False)
    members = np.empty_like(source.values, dtype, subok=False)
    output = once_per_thread(lambda: members_of(members, tiling, writeable=True))

    def stretch_tiles(grid: Grid, first: int, stop: int, reader: Reader, *scratch: Any) -> None:
        _stretch(grid, first, stop, reader, calibration, output(), *scratch)

    source.map_tiles(stretch_tiles, tiling, END_OF_STRETCH)
    return members


@driver
def _stretch(
    grid: Grid,
    first: int,
    stop: int,
    reader: Reader,
    calibration: Calibration,
    output: Members,
    work: np.ndarray,
    position: np.ndarray,
) -> None:
    start_calibrating(grid, work)
    rule = calibration.rule
    is_unbounded = rule.lower == -np.inf and rule.upper == np.inf
    for tile in range(first, stop):
        lanes = enter_tile(grid, tile, position)
        is_whole = read_moments(reader, reader.spread, position, lanes, work)
        find_stretch(calibration, position, lanes, work, reader.epsilon)
        if is_whole and is_unbounded:  # which halves the work for each member
            _write_members(reader, output, None, position, lanes, work)
        else:
            _write_members(reader, output, rule, position, lanes, work)
        put_back(output, position, lanes)


@step
def find_stretch(
    calibration: Calibration, position: np.ndarray, lanes: int, work: np.ndarray, epsilon: float
) -> None:
    """Fill the rows with which a member x becomes LOCATION + SCALE · x."""
    changed, emos = load_parameters(calibration, position, lanes, work), is_emos(calibration)
    for i in range(lanes if changed or emos else 0):
        work[_FACTOR + i] = member_factor(work, i, emos, calibration.rule.finite_ensemble)
    for i in range(lanes):
        mean, variance = work[MEAN + i], work[VARIANCE + i]
        nothing_to_stretch = np.isnan(variance) | has_zero_spread(mean, variance, epsilon)
        work[SCALE + i] = factor = 1.0 if nothing_to_stretch else work[_FACTOR + i]
        work[LOCATION + i] = location(mean, work, i, emos) - factor * mean


@step(forceinline=True, fastmath={"contract"})
def stretched(value: float, offset: float, factor: float, rule: Rule | None) -> float:
    """A member, by a lane's LOCATION and SCALE. Without a ``rule``, it must not be missing."""
    moved = offset + factor * value
    if rule is None:
        return moved
    moved = clip(moved, rule)
    return moved if is_present(value) else np.nan


@step
def _write_members(
    reader: Reader,
    output: Members,
    rule: Rule | None,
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
            offset, factor = work[LOCATION + lane], work[SCALE + lane]
            for i in range(reader.ensemble_size):
                value = raw[at(source + i * reader.values.stride)]
                members[at(target + i * output.stride)] = stretched(value, offset, factor, rule)
        return
    run = min(layout.run, output_layout.run)
    for lane in range(0, lanes, run):
        row, source = work[lane:], start + layout.lane_offsets[lane]
        target = output_start + output_layout.lane_offsets[lane]
        for _ in range(reader.ensemble_size):
            for i in range(min(run, lanes - lane)):
                value = raw[at(source + i)]
                members[at(target + i)] = stretched(value, row[LOCATION + i], row[SCALE + i], rule)
            source += reader.values.stride
            target += output.stride
