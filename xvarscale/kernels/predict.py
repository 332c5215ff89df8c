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
from xvarscale.kernels.compiled import driver
from xvarscale.kernels.moments import Reader, Source, read_moments
from xvarscale.kernels.tiles import Grid, Operand, at, enter_tile, tile_start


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
    emos = is_emos(calibration)
    for tile in range(first, stop):
        lanes = enter_tile(grid, tile, position)
        read_moments(reader, reader.spread, position, lanes, work)
        load_parameters(calibration, position, lanes, work)
        start = tile_start(stddev.layout, position)
        for i in range(lanes):
            centre, width = clip(location(work, i, emos), calibration.rule), scale(work, i, emos)
            stddev.data[at(start + i)] = width
            if mean is not None:
                mean[at(start + i)] = centre
