"""One order for cells and cases, whatever the order and chunking of the dims."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr

MOST_CASES = 2**20  # a cell with more is fitted on an even sample of them
TUNING_CASES = 2**17  # the pool is learnt from about this many cases,
TUNING_CELLS = 32  # in at least this many cells if MOST_CASES allows
MOST_TUNING_CELLS = 2**13
CELL_OVERHEAD = 16  # a cell's own sums take the memory of about this many cases
_GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True, eq=False)
class Layout:
    """Cells and cases, each numbered in C order over their dims sorted by name."""

    feature: dict[str, int]
    sample: dict[str, int]

    @property
    def cell_count(self) -> int:
        return math.prod(self.feature.values())

    @property
    def stride(self) -> int:
        """One case is kept from each run of this many."""
        return max(1, math.ceil(math.prod(self.sample.values()) / MOST_CASES))

    @property
    def case_count(self) -> int:
        """The cases kept of each cell."""
        return math.prod(self.sample.values()) // self.stride

    def case_at(self, position: np.ndarray) -> np.ndarray:
        """The case kept from each run: at a varying place, so as not to beat with a dim."""
        return position * self.stride + (_scatter(position) * self.stride).astype(int)

    @cached_property
    def case_index(self) -> tuple[np.ndarray, ...]:
        """Where the kept cases lie along each sample dim."""
        return unravel(self.case_at(np.arange(self.case_count)), self.sample)

    def blocks(self, cell_count: int, cases: int) -> list[np.ndarray]:
        """Runs of cells with about this many cases in all."""
        size = max(cases // (self.case_count + CELL_OVERHEAD), 1)
        return np.split(np.arange(cell_count), range(size, cell_count, size))

    def tuning_cells(self, has_cases: np.ndarray) -> np.ndarray:
        """An evenly scattered sample of the cells that have cases, in order."""
        cases = max(self.case_count, 1)
        size = max(TUNING_CASES // cases, min(TUNING_CELLS, MOST_CASES // cases))
        cells = np.flatnonzero(has_cases)
        return np.sort(cells[np.argsort(_scatter(cells))[: min(size, MOST_TUNING_CELLS)]])


@dataclass(frozen=True, eq=False)
class Timetable:
    """The start time and the groups of each kept case."""

    layout: Layout
    start: xr.Variable
    membership: xr.Variable | None

    @property
    def group_count(self) -> int:
        return 1 if self.membership is None else self.membership.shape[0]

    @cached_property
    def starts(self) -> np.ndarray:
        return self._per_case(self.start)

    def members(self, group: int) -> np.ndarray | slice:
        """The kept cases that train a group."""
        return slice(None) if self.membership is None else self._per_case(self.membership[group])

    def _per_case(self, labels: xr.Variable) -> np.ndarray:
        return np.atleast_1d(labels.set_dims(self.layout.sample).values[self.layout.case_index])


def unravel(flat: np.ndarray, sizes: dict[str, int]) -> tuple[np.ndarray, ...]:
    """Positions along each of the dims, of which there may be none."""
    return np.unravel_index(flat, tuple(sizes.values())) if sizes else ()


def _scatter(numbers: np.ndarray) -> np.ndarray:
    """Points that fill [0, 1) evenly, in no period."""
    return numbers * _GOLDEN % 1
