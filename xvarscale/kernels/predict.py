"""The calibrated mean and stddev, in the pass that reads the members."""

from __future__ import annotations

import numpy as np

from xvarscale.kernels.calibration import (
    END_OF_CALIBRATION,
    Calibration,
    Rule,
    clip,
    is_emos,
    load_parameters,
    location,
    prepare,
    scale,
    start_calibrating,
)
from xvarscale.kernels.compiled import driver, step
from xvarscale.kernels.moments import MEAN, VARIANCE, are_adjacent, given_moments, read_moments
from xvarscale.kernels.source import Reader, Source
from xvarscale.kernels.tiles import ZERO, Grid, Operand, at, enter_tile, tile_start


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
    arguments = (calibration, outputs[0].data if with_mean else None, outputs[-1])
    source.map_tiles(predict_tiles, tiling, END_OF_CALIBRATION, *arguments)
    return results


@driver
def predict_tiles(
    grid: Grid,
    first: int,
    stop: int,
    reader: Reader,
    calibration: Calibration,
    mean: np.ndarray | None,
    stddev: Operand,
    work: np.ndarray,
    position: np.ndarray,
) -> None:
    """`predict` for some tiles. The flat ``mean`` is laid out as ``stddev`` is."""
    start_calibrating(grid, work)
    for tile in range(first, stop):
        lanes = enter_tile(grid, tile, position)
        output = mean, stddev.data, tile_start(stddev.layout, position)
        if _in_one_pass(reader, reader.spread, calibration, output, position, lanes, work):
            continue
        read_moments(reader, reader.spread, position, lanes, work)
        load_parameters(calibration, position, lanes, work)
        for i in range(lanes):
            _write(work[MEAN + i], work[VARIANCE + i], calibration, work, i, *output)


@step
def _in_one_pass(
    reader: Reader,
    spreads: Operand | None,
    calibration: Calibration,
    output: tuple[np.ndarray | None, np.ndarray, int],
    position: np.ndarray,
    lanes: int,
    work: np.ndarray,
) -> bool:
    """Calibrate given moments as they are read, if that is possible."""
    if spreads is None:
        return False
    if calibration.rule.lost_degrees or not are_adjacent(reader, spreads):
        return False
    load_parameters(calibration, position, lanes, work)
    means, negatives = reader.values.tile, ZERO
    starts = tile_start(means.layout, position), tile_start(spreads.layout, position)
    for i in range(lanes):
        mean, spread = means.data[at(starts[0] + i)], spreads.data[at(starts[1] + i)]
        centre, variance = given_moments(mean, spread, reader)
        _write(centre, variance, calibration, work, i, *output)
        negatives += spread < 0
    return negatives == 0  # `read_moments` reports them


@step(forceinline=True)
def _write(
    mean: float,
    variance: float,
    calibration: Calibration,
    work: np.ndarray,
    i: int,
    means: np.ndarray | None,
    stddevs: np.ndarray,
    start: int,
) -> None:
    emos = is_emos(calibration)
    stddevs[at(start + i)] = scale(variance, work, i, emos)
    if means is not None:
        means[at(start + i)] = clip(location(mean, work, i, emos), calibration.rule)
