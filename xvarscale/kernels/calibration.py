"""From a tile's moments to its calibrated Gaussian, by a table of parameters."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from xvarscale.kernels.compiled import step
from xvarscale.kernels.moments import FIRST_FREE_ROW, MEAN, SIZE, VARIANCE
from xvarscale.kernels.source import Source
from xvarscale.kernels.tiles import (
    ROW,
    Grid,
    Layout,
    Operand,
    Tiling,
    at,
    fill,
    lanes_differ,
    load,
    rows,
    tile_start,
)

# The rows of a parameter table. It may stop after the first or the second.
TABLE_ROWS = ("theta", "trained_size", "intercept", "slope", "floor")
TABLE_DEFAULTS = (1.0, np.nan, 0.0, 1.0, 0.0)  # no correction

_THETA, _TRAINED_SIZE, _INTERCEPT, _SLOPE, _FLOOR = rows(FIRST_FREE_ROW, 5)
_SQUARED_FACTOR, _CONVERTED_SIZE, _HELD = rows(_FLOOR + ROW, 3)
LOCATION, SCALE, END_OF_CALIBRATION = rows(_HELD + 8, 3)  # the three numbers need no whole row

# As `Rule.lost_degrees`: p is 1 in the cells whose trained size is negated, and 3 in the others.
BY_CELL = 4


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
    tiling = source.tiling(tuple(by_cell and length > 1 for length in table.shape[2:]))
    flat = table.reshape(*table.shape[:2], -1)
    flat.setflags(write=False)  # as all inputs are, so that they compile only once
    return tiling, Calibration(flat, tiling.layout(table[0, 0]), tiling.optional(group), rule)


@step
def start_calibrating(grid: Grid, work: np.ndarray) -> None:
    """Set the parameters that a short table leaves out."""
    for index, default in enumerate(TABLE_DEFAULTS):
        fill(work, _THETA + index * ROW, grid.lanes, default)
    work[_HELD] = np.nan


@step
def load_parameters(
    calibration: Calibration, position: np.ndarray, lanes: int, work: np.ndarray
) -> bool:
    """Get a tile's parameters, for the sizes in the row SIZE. Returns whether any have changed."""
    table, cells, (groups, group_layout), rule = calibration
    cell, group_start = tile_start(cells, position), tile_start(group_layout, position)
    first_group = int(groups[group_start] if len(groups) else 0)
    held = work[_HELD], work[_HELD + 1], work[_HELD + 2]
    changed = held != (cell, first_group, lanes) or lanes_differ(group_layout)
    work[_HELD], work[_HELD + 1], work[_HELD + 2] = cell, first_group, lanes
    for index in range(len(table) if changed else 0):
        row = _THETA + index * ROW
        if not lanes_differ(group_layout):
            load(Operand(table[index, first_group], cells), position, lanes, work, row)
            continue
        for i in range(lanes):
            group = groups[at(group_start + group_layout.lane_offsets[i])]
            work[at(row + i)] = table[index, at(group), at(cell + cells.lane_offsets[i])]
    sizes_matter = rule.lost_degrees > 0 or rule.finite_ensemble
    for i in range(lanes if sizes_matter and not changed else 0):
        changed |= work[SIZE + i] != work[_CONVERTED_SIZE + i]
    if changed:
        _convert(work, lanes, rule.lost_degrees)
    return changed


@step
def _convert(work: np.ndarray, lanes: int, lost_degrees: int) -> None:
    """θ² at each lane's ensemble size: solve θ² = (a + 1/R) R/(R − p) for a, then change R."""
    others = False
    for i in range(lanes):
        work[_SQUARED_FACTOR + i] = work[_THETA + i] * work[_THETA + i]
        work[_CONVERTED_SIZE + i] = work[SIZE + i]
        others |= _has_another_size(work, i)
    for i in range(lanes if others and lost_degrees else 0):
        fitted, trained, size = work[_SQUARED_FACTOR + i], work[_TRAINED_SIZE + i], work[SIZE + i]
        lost = lost_now = lost_degrees
        if lost_degrees == BY_CELL:
            lost = 1 if trained < 0 else 3
            lost_now = lost if size > lost else 1
        scatter = (fitted * (abs(trained) - lost) - 1) / abs(trained)
        converted = ((0.0 if scatter < 0 else scatter) * size + 1) / (size - lost_now)
        converted = converted if size > lost_now else np.nan
        work[_SQUARED_FACTOR + i] = converted if _has_another_size(work, i) else fitted


@step(forceinline=True)
def _has_another_size(work: np.ndarray, i: int) -> bool:
    return abs(work[SIZE + i] - abs(work[_TRAINED_SIZE + i])) > 1e-6


@step(forceinline=True)
def is_emos(calibration: Calibration) -> bool:
    """Whether the table goes on past θ and its size. If not, lanes need not read those rows."""
    return len(calibration.table) > 2


@step(forceinline=True)
def location(mean: float, work: np.ndarray, i: int, emos: bool) -> float:
    """A lane's calibrated mean, before any bound."""
    mean = work[_INTERCEPT + i] + work[_SLOPE + i] * mean if emos else mean
    return np.nan if np.isnan(work[_THETA + i]) else mean


@step(forceinline=True)
def scale(variance: float, work: np.ndarray, i: int, emos: bool) -> float:
    """A lane's calibrated stddev."""
    variance *= work[_SQUARED_FACTOR + i]
    return np.sqrt(work[_FLOOR + i] + variance if emos else variance)


@step(forceinline=True)
def member_factor(work: np.ndarray, i: int, emos: bool, finite_ensemble: bool) -> float:
    """A lane's factor on each member's distance from the mean. Only for emos does spread matter."""
    squared = work[_SQUARED_FACTOR + i] + (work[_FLOOR + i] / work[VARIANCE + i] if emos else 0.0)
    size, shrinks = work[SIZE + i], finite_ensemble & (not np.isnan(work[_TRAINED_SIZE + i]))
    return np.sqrt(squared * ((size - 1) / (size + 1) if shrinks else 1.0))


@step
def calibrate(calibration: Calibration, position: np.ndarray, lanes: int, work: np.ndarray) -> None:
    """Fill the rows LOCATION and SCALE, the calibrated Gaussian, from a tile's moments."""
    load_parameters(calibration, position, lanes, work)
    emos = is_emos(calibration)
    for i in range(lanes):
        work[LOCATION + i] = location(work[MEAN + i], work, i, emos)
        work[SCALE + i] = scale(work[VARIANCE + i], work, i, emos)


@step(forceinline=True)
def clip(value: float, rule: Rule) -> float:
    """Hold a value within the bounds; NaN stays NaN."""
    value = rule.lower if value < rule.lower else value
    return rule.upper if value > rule.upper else value
