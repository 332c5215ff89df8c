"""Adding the cases of a tile to the sums of their cells."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from xvarscale.kernels.compiled import step
from xvarscale.kernels.stretch import END_OF_STRETCH
from xvarscale.kernels.tiles import Layout, at, rows

# Each forecast has its own part of the work buffer, with these rows after its calibration's.
# A case that is not scored has a weight of 0 and harmless finite values.
OBSERVED, WEIGHT, NLL_WEIGHT, VALUE, Z, FOLD, PART_SIZE = rows(END_OF_STRETCH, 7)


class Place(NamedTuple):
    """Where a tile's cases go among the cells."""

    cells: Layout
    first: int
    lanes: int


@step(fastmath={"reassoc", "contract"})
def add(sums: np.ndarray, place: Place, work: np.ndarray, values: int, weights: int) -> None:
    """Add the product of two work rows to ``sums``, which runs over the cells."""
    cells, first, lanes = place
    if cells.spacing > 1 or cells.run < 8:
        for i in range(lanes):
            sums[at(first + cells.lane_offsets[i])] += work[at(values + i)] * work[at(weights + i)]
        return
    for lane in range(0, lanes, cells.run):
        cell, run = first + cells.lane_offsets[lane], min(cells.run, lanes - lane)
        if cells.spacing == 1:
            for i in range(run):
                sums[at(cell + i)] += work[at(values + lane + i)] * work[at(weights + lane + i)]
        else:
            total = 0.0
            for i in range(run):
                total += work[at(values + lane + i)] * work[at(weights + lane + i)]
            sums[cell] += total


@step(forceinline=True)
def cell_of(place: Place, lane: int) -> int:
    """The cell of one lane."""
    return at(place.first + place.cells.lane_offsets[at(lane)])  # type: ignore[return-value]


@step
def share(
    histogram: np.ndarray, cell: int, edges: np.ndarray, low: float, high: float, weight: float
) -> None:
    """Spread a tied case's weight evenly over the probabilities from ``low`` to ``high``."""
    density = weight / (high - low)
    for index in range(len(edges) - 1):
        overlap = min(high, edges[index + 1]) - max(low, edges[index])
        if overlap > 0:
            histogram[index, cell] += density * overlap
        if edges[index + 1] >= high:
            return
