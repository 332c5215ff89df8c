"""Applying a calibration, in the same pass that reads the members."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from xvarscale.kernels.compiled import driver, step
from xvarscale.kernels.moments import (
    FIRST_FREE_ROW,
    LONG_PASS,
    MEAN,
    SIZE,
    VARIANCE,
    Reader,
    Source,
    apart,
    has_zero_spread,
    is_present,
    read_moments,
)
from xvarscale.kernels.tiles import (
    ROW,
    ZERO,
    Grid,
    Layout,
    Operand,
    Tiling,
    at,
    enter_tile,
    fill,
    lanes_differ,
    load,
    rows,
    store,
    tile_start,
)

# The rows of a parameter table. It may stop after the first or the second.
TABLE_ROWS = ("theta", "trained_size", "intercept", "slope", "floor")
TABLE_DEFAULTS = (1.0, np.nan, 0.0, 1.0, 0.0)  # no correction

_THETA, _TRAINED_SIZE, _INTERCEPT, _SLOPE, _FLOOR = rows(FIRST_FREE_ROW, 5)
LOCATION, SCALE, _SQUARED_FACTOR, _CONVERTED_SIZE, END_OF_CALIBRATION = rows(_FLOOR + ROW, 5)


class Rule(NamedTuple):
    """How a table of parameters is applied."""

    lost_degrees: int = 0  # p in θ² = (a + 1/R) R/(R − p); 0 uses θ as fitted
    lower: float = -np.inf
    upper: float = np.inf
    finite_ensemble: bool = False  # members get (R − 1)/(R + 1) of the variance


class Calibration(NamedTuple):
    """A parameter table as kernels see it."""

    table: np.ndarray  # parameter, group, cell
    cells: Layout
    group: Operand
    rule: Rule


def prepare(
    source: Source, table: np.ndarray, group: np.ndarray | None, rule: Rule, *, by_cell: bool = True
) -> tuple[Tiling, Calibration]:
    """Tile the cases: by cell, so that parameters are loaded once, or else in memory order.

    ``table`` has an axis of `TABLE_ROWS`, one of groups, then one per case axis, which broadcast.
    ``group`` holds each case's position along the second.
    """
    table = np.ascontiguousarray(table, np.float64)
    table = table if table.flags.carray else table.copy()  # read-only would compile again
    tiling = source.tiling(tuple(by_cell and length > 1 for length in table.shape[2:]))
    flat = table.reshape(*table.shape[:2], -1)
    return tiling, Calibration(flat, tiling.layout(table[0, 0]), tiling.optional(group), rule)


def predict(
    source: Source,
    table: np.ndarray,
    group: np.ndarray | None,
    rule: Rule,
    dtype: np.dtype,
    *,
    with_mean: bool = True,
) -> list[np.ndarray]:
    """The calibrated mean, held within the rule's bounds, and stddev; or the stddev alone."""
    tiling, calibration = prepare(source, table, group, rule)
    results = [tiling.empty(dtype)[0] for _ in range(1 + with_mean)]
    outputs = [tiling.operand(result, writeable=True) for result in results]
    arguments = (calibration, with_mean, outputs[0], outputs[-1])
    source.map_tiles(_predict, tiling, END_OF_CALIBRATION, *arguments)
    return results


def stretch(
    source: Source, table: np.ndarray, group: np.ndarray | None, rule: Rule, dtype: np.dtype
) -> np.ndarray:
    """The members, moved to the calibrated mean and stretched about it."""
    # In memory order, each new page of a large output is filled while it is still in the cache.
    by_cell = source.ensemble_size <= LONG_PASS
    tiling, calibration = prepare(source, table, group, rule, by_cell=by_cell)
    members = np.empty_like(source.values, dtype, subok=False)
    output = tiling.operand(members, writeable=True)
    stride = members.strides[-1] // members.itemsize
    source.map_tiles(_stretch, tiling, END_OF_CALIBRATION, calibration, output, stride)
    return members


@driver
def _predict(
    grid: Grid,
    first: int,
    stop: int,
    reader: Reader,
    calibration: Calibration,
    with_mean: bool,
    mean: Operand,
    stddev: Operand,
    work: np.ndarray,
    position: np.ndarray,
) -> None:
    loaded = start_calibrating(grid, work)
    for tile in range(first, stop):
        lanes, loaded = read_calibrated(grid, tile, reader, calibration, loaded, position, work)
        store(stddev, position, lanes, work, SCALE)
        if with_mean:
            for i in range(lanes):
                work[LOCATION + i] = clip(work[LOCATION + i], calibration.rule)
            store(mean, position, lanes, work, LOCATION)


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
    loaded = start_calibrating(grid, work)
    for tile in range(first, stop):
        lanes, loaded = read_calibrated(grid, tile, reader, calibration, loaded, position, work)
        find_stretch(work, lanes, reader.epsilon, calibration.rule.finite_ensemble)
        _write_members(reader, output, output_stride, calibration.rule, position, lanes, work)


@step
def start_calibrating(grid: Grid, work: np.ndarray) -> tuple[int, int, int]:
    """Set the parameters that a short table leaves out. Returns `calibrate`'s first ``loaded``."""
    for index, default in enumerate(TABLE_DEFAULTS):
        fill(work, _THETA + index * ROW, grid.lanes, default)
    return ZERO, ZERO, ZERO  # no lanes


@step
def read_calibrated(
    grid: Grid,
    tile: int,
    reader: Reader,
    calibration: Calibration,
    loaded: tuple[int, int, int],
    position: np.ndarray,
    work: np.ndarray,
) -> tuple[int, tuple[int, int, int]]:
    """Enter a tile, read its moments and `calibrate` them. Returns its lanes and ``loaded``."""
    lanes = enter_tile(grid, tile, position)
    read_moments(reader, reader.spread, position, lanes, work)
    return lanes, calibrate(calibration, loaded, position, lanes, work)


@step
def calibrate(
    calibration: Calibration,
    loaded: tuple[int, int, int],
    position: np.ndarray,
    lanes: int,
    work: np.ndarray,
) -> tuple[int, int, int]:
    """Fill the rows LOCATION and SCALE, the calibrated Gaussian, from a tile's moments.

    ``loaded`` says whose parameters the work rows hold; pass the result to the next call.
    """
    table, cells, (groups, group_layout), rule = calibration
    cell, group_start = tile_start(cells, position), tile_start(group_layout, position)
    wanted = cell, int(groups[group_start] if len(groups) else 0), lanes
    stale = wanted != loaded or lanes_differ(group_layout)
    for index in range(len(table) if stale else 0):
        row = _THETA + index * ROW
        if not lanes_differ(group_layout):
            load(Operand(table[index, wanted[1]], cells), position, lanes, work, row)
            continue
        for i in range(lanes):
            group = groups[at(group_start + group_layout.lane_offsets[i])]
            work[at(row + i)] = table[index, at(group), at(cell + cells.lane_offsets[i])]
    for i in range(lanes):
        stale |= work[SIZE + i] != work[_CONVERTED_SIZE + i]
    for i in range(lanes if stale else 0):
        theta, size = work[_THETA + i], work[SIZE + i]
        factor = _convert(theta * theta, work[_TRAINED_SIZE + i], size, rule.lost_degrees)
        work[_SQUARED_FACTOR + i], work[_CONVERTED_SIZE + i] = factor, size
    for i in range(lanes):
        location = work[_INTERCEPT + i] + work[_SLOPE + i] * work[MEAN + i]
        work[LOCATION + i] = np.nan if np.isnan(work[_THETA + i]) else location
        variance = work[_FLOOR + i] + work[_SQUARED_FACTOR + i] * work[VARIANCE + i]
        work[SCALE + i] = np.sqrt(variance)
    return wanted


@step
def _convert(squared_theta: float, trained: float, size: float, lost_degrees: int) -> float:
    """θ² at another ensemble size: solve θ² = (a + 1/R) R/(R − p) for a, then change R."""
    scatter = (squared_theta * (trained - lost_degrees) - 1) / trained
    converted = ((0.0 if scatter < 0 else scatter) * size + 1) / (size - lost_degrees)
    converted = converted if size > lost_degrees else np.nan
    return converted if (lost_degrees > 0) & (abs(size - trained) > 1e-6) else squared_theta


@step
def clip(value: float, rule: Rule) -> float:
    """Hold a value within the bounds; NaN stays NaN."""
    value = rule.lower if value < rule.lower else value
    return rule.upper if value > rule.upper else value


@step
def find_stretch(work: np.ndarray, lanes: int, epsilon: float, finite_ensemble: bool) -> None:
    """Replace SCALE by the factor on each member's distance from the mean."""
    for i in range(lanes):
        variance, size = work[VARIANCE + i], work[SIZE + i]
        factor = work[_SQUARED_FACTOR + i] + work[_FLOOR + i] / variance
        shrinks = finite_ensemble & (not np.isnan(work[_TRAINED_SIZE + i]))
        factor *= (size - 1) / (size + 1) if shrinks else 1.0
        nothing_to_stretch = (size < 2) | has_zero_spread(work[MEAN + i], variance, epsilon)
        work[SCALE + i] = 1.0 if nothing_to_stretch else np.sqrt(factor)


@step
def _stretched(value: float, mean: float, location: float, factor: float, rule: Rule) -> float:
    return clip(location + factor * (value - mean), rule) if is_present(value) else np.nan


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
    """Stretch a tile's members while they are still in the cache."""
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
                value = data[at(source + apart(i, reader.spacing))]
                move = row[MEAN + i], row[LOCATION + i], row[SCALE + i]
                members[at(target + i)] = _stretched(value, *move, rule)
            source += reader.member_stride
            target += output_stride
