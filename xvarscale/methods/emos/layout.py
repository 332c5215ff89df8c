"""One order for cells and cases, whatever the order and chunking of the dims."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from xvarscale._compat import cached_property
from xvarscale.conventions.coordinates import spread_over
from xvarscale.methods.emos.held_out import FOLDS

MOST_VALUES = 2**23  # cases × terms at a time: a cell with more is fitted on an even sample
SAMPLE_CASES = 2**16  # the pool is learnt from about this many cases,
SAMPLE_CELLS = 16  # in at least this many cells if MOST_VALUES allows
SAMPLE_FOLDS = 2**12  # cells × folds, at most
CELL_OVERHEAD = 16  # a cell's own sums take the memory of about this many cases
_GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True, eq=False)
class Layout:
    """Cells and cases, each numbered in C order over their dims sorted by name."""

    feature: dict[str, int]
    sample: dict[str, int]
    terms: int

    @property
    def cell_count(self) -> int:
        return math.prod(self.feature.values())

    @property
    def stride(self) -> int:
        """One case is kept from each run of this many."""
        return max(1, math.ceil(math.prod(self.sample.values()) * self.terms / MOST_VALUES))

    @property
    def case_count(self) -> int:
        """The cases kept of each cell."""
        return math.prod(self.sample.values()) // self.stride

    def case_at(self, position: np.ndarray) -> np.ndarray:
        """The case kept from each run: at a varying place, so as not to beat with a dim."""
        return position * self.stride + (scatter(position) * self.stride).astype(int)

    @cached_property
    def case_index(self) -> tuple[np.ndarray, ...]:
        """Where the kept cases lie along each sample dim."""
        return unravel(self.case_at(np.arange(self.case_count)), self.sample)

    def kept(self, field: xr.Variable) -> np.ndarray:
        """A field over the feature dims, and then over the kept cases or all sample dims."""
        values = _over(field, self.feature | self.sample)
        index: Any = (..., *self.case_index)
        return values[index] if self.stride > 1 else values

    def gather(self, field: xr.Variable, cells: Any = None) -> np.ndarray:
        """A field over (cell, kept case), with one row if it is the same in all cells."""
        if not self.feature.keys() & set(field.dims):
            return _over(field, self.sample)[self.case_index].reshape(1, -1)
        values, index = (
            _over(field, self.feature | self.sample),
            unravel(cells, self.feature),
        )
        if self.stride > 1:
            index = (*(positions[:, None] for positions in index), *self.case_index)
        return values[index].reshape(len(cells), self.case_count)

    @property
    def _most_cells(self) -> int:
        """Those whose terms, and whose cross products by fold, may be held at once."""
        return max(MOST_VALUES // (self.terms * max(self.case_count, FOLDS * self.terms // 2)), 1)

    def blocks(self, cell_count: int, cases: int) -> list[np.ndarray]:
        """Runs of cells with about this many cases in all."""
        size = np.clip(cases // (self.case_count + CELL_OVERHEAD), 1, self._most_cells)
        return np.split(np.arange(cell_count), range(size, cell_count, size))

    def sample_cells(self, has_cases: Any) -> np.ndarray:
        """The cells from which the pool is learnt."""
        size = min(SAMPLE_CASES // self.case_count, SAMPLE_FOLDS // min(self.case_count, FOLDS))
        return even_sample(
            np.flatnonzero(has_cases), min(max(size, SAMPLE_CELLS), self._most_cells)
        )


def even_sample(numbers: np.ndarray, size: int) -> np.ndarray:
    """At most this many, evenly scattered and in order."""
    return np.sort(numbers[np.argsort(scatter(numbers))[:size]])


def unravel(flat: np.ndarray, sizes: dict[str, int]) -> tuple[np.ndarray, ...]:
    """Positions along each of the dims, of which there may be none."""
    return np.unravel_index(flat, tuple(sizes.values())) if sizes else ()


def numbers_in(region: Sequence[slice], sizes: dict[str, int]) -> np.ndarray:
    """The numbers that a chunk's cells or cases have in the whole array."""
    numbers = np.zeros(1, int)
    for span, size in zip(region, sizes.values(), strict=True):
        numbers = np.add.outer(numbers * size, np.arange(span.start, span.stop)).ravel()
    return numbers


def _over(field: xr.Variable, sizes: dict[str, int]) -> np.ndarray:
    return np.broadcast_to(spread_over(field.values, field.dims, list(sizes)), [*sizes.values()])


def scatter(numbers: np.ndarray) -> np.ndarray:
    """Points that fill [0, 1) evenly, in no period."""
    return numbers * _GOLDEN % 1
