"""Quantiles and probabilities of the calibrated Gaussian, in the pass that reads the members."""

from __future__ import annotations

import numpy as np

from xvarscale.kernels.calibration import (
    END_OF_CALIBRATION,
    LOCATION,
    SCALE,
    Calibration,
    Rule,
    calibrate,
    clip,
    prepare,
    start_calibrating,
)
from xvarscale.kernels.compiled import driver, step
from xvarscale.kernels.moments import read_moments
from xvarscale.kernels.normal import FAR, normal
from xvarscale.kernels.source import Reader, Source
from xvarscale.kernels.tiles import Grid, Layout, Operand, at, enter_tile, load, rows, tile_start

_LEVEL, _END = rows(END_OF_CALIBRATION, 2)


def at_levels(
    source: Source,
    table: np.ndarray,
    group: np.ndarray | None,
    rule: Rule,
    levels: np.ndarray,
    dtype: np.dtype,
    *,
    exceedance: bool,
) -> np.ndarray:
    """The quantile at each standard normal level, or the probability above each level.

    ``levels`` and the result have an axis of levels, then the case axes, which broadcast.
    """
    tiling, calibration = prepare(source, table, group, rule)
    levels, result = np.array(levels, np.float64, order="C"), tiling.empty(dtype, len(levels))
    flat_result = result.transpose(0, *[1 + axis for axis in tiling.memory_order])
    inputs = levels.reshape(len(levels), -1), tiling.layout(levels[0])
    outputs = flat_result.reshape(len(levels), -1), tiling.layout(result[0])
    source.map_tiles(_at_levels, tiling, _END, calibration, exceedance, *inputs, *outputs)
    return result


@driver
def _at_levels(
    grid: Grid,
    first: int,
    stop: int,
    reader: Reader,
    calibration: Calibration,
    exceedance: bool,
    levels: np.ndarray,
    level_layout: Layout,
    results: np.ndarray,
    result_layout: Layout,
    work: np.ndarray,
    position: np.ndarray,
) -> None:
    start_calibrating(grid, work)
    for tile in range(first, stop):
        lanes = enter_tile(grid, tile, position)
        read_moments(reader, reader.spread, position, lanes, work)
        calibrate(calibration, position, lanes, work)
        start, rule = tile_start(result_layout, position), calibration.rule
        for index in range(len(levels)):
            load(Operand(levels[index], level_layout), position, lanes, work, _LEVEL)
            result = results[index]
            if exceedance:
                for i in range(lanes):
                    result[at(start + i)] = _exceedance(work, i, work[_LEVEL + i], rule)
            else:
                for i in range(lanes):
                    result[at(start + i)] = quantile(work, i, work[_LEVEL + i], rule)


@step(forceinline=True)
def quantile(work: np.ndarray, i: int, z: float, rule: Rule) -> float:
    """A lane's quantile, for the standard normal's quantile ``z``."""
    return clip(work[LOCATION + i] + z * work[SCALE + i], rule)


@step(forceinline=True, fastmath={"contract"})
def _exceedance(work: np.ndarray, i: int, level: float, rule: Rule) -> float:
    """A lane's probability above ``level``."""
    scale = work[SCALE + i]
    z = (work[LOCATION + i] - level) / scale  # without spread infinite, or NaN at the level
    probability = normal(z)[1] * (z > -FAR)
    probability = 1.0 if level < rule.lower else 0.0 if level >= rule.upper else probability
    return np.nan if np.isnan(scale + level) else probability
