"""Chunks of moments, set aside until the pool is known.

No cell can be finished before the pool, and the pool needs every chunk. So that memory does not
grow with the archive, each chunk waits in a temporary file, which follows it between workers.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from xvarscale.engine.spilling import Spilled
from xvarscale.methods.emos.climate import usable
from xvarscale.methods.emos.layout import Layout, numbers_in


class Sample(NamedTuple):
    """A piece's part of the cells that the pool is learnt from."""

    places: np.ndarray  # among those cells
    positions: np.ndarray  # among the kept cases
    values: np.ndarray


class Piece:
    """The kept cases of one chunk, over (cell, field, case)."""

    def __init__(
        self, region: tuple[slice, ...], *blocks: np.ndarray, layout: Layout, spill: bool
    ) -> None:
        split = len(layout.feature)
        self.layout, self.cell_region, self.case_region = layout, region[:split], region[split:]
        self.cell_shape = blocks[0].shape[:split]
        shape = math.prod(self.cell_shape), math.prod(blocks[0].shape[split:])
        cases = numbers_in(self.case_region, layout.sample)
        positions = cases // layout.stride
        kept = (cases == layout.case_at(positions)) & (positions < layout.case_count)
        self.positions = positions[kept]  # among all kept cases
        values = np.stack([block.reshape(shape) for block in blocks], axis=1)
        values = values if kept.all() else values[..., kept]
        self.values = Spilled(values) if spill else values
        self.nbytes = values.nbytes

    def __sizeof__(self) -> int:
        return self.nbytes  # the cost of moving it, by which a cluster places tasks

    def has_cases(self, core: int) -> np.ndarray:
        """Which cells have a usable case, by the ``core`` fields. The sample dims have length 1."""
        seen = np.asarray(usable(*self.values[:].swapaxes(0, 1)[:core]).any(axis=-1))
        return seen.reshape(self.cell_shape + (1,) * len(self.case_region))

    def sample(self, chosen: np.ndarray) -> Sample:
        """Its part of the ``chosen`` cells."""
        cells = numbers_in(self.cell_region, self.layout.feature)
        _, rows, places = np.intersect1d(cells, chosen, assume_unique=True, return_indices=True)
        return Sample(places, self.positions, self.values[:][rows])


class Strip:
    """A run of cells in some pieces. It copies nothing until it travels, and then only those."""

    def __init__(self, parts: list[tuple[Any, np.ndarray]], first: int, stop: int) -> None:
        self.parts, self.first, self.stop = parts, first, stop

    @classmethod
    def of(cls, pieces: list[Piece], first: int, stop: int) -> Strip:
        return cls([(piece.values, piece.positions) for piece in pieces], first, stop)

    def read(self, first: int, stop: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each piece's values for some of the strip's cells, with the positions of its cases."""
        for values, positions in self.parts:
            yield values[self.first + first : self.first + stop], positions

    def __sizeof__(self) -> int:
        cell = sum(math.prod(values.shape[1:]) * values.dtype.itemsize for values, _ in self.parts)
        return (self.stop - self.first) * cell

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        count = self.stop - self.first
        return Strip, (list(self.read(0, count)), 0, count)
