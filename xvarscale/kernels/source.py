"""A forecast as plain arrays, and how its tiles are shared among threads."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from xvarscale.kernels.staging import STAGED_BYTES, Members, in_place, members_of, needs_staging
from xvarscale.kernels.threads import Result, once_per_thread, run_in_threads
from xvarscale.kernels.tiles import SHORT_TILE, Operand, Tiling, readable, tiling_for

VALUES_PER_PIECE = 1_000_000  # below this, handing work to a thread costs more than it saves


class NegativeSpreadError(ValueError):
    """Raised in a kernel, which does not know the variable's name."""


class Reader(NamedTuple):
    """A `Source` as kernels see it."""

    values: Members  # or the means
    has_members: bool | None  # never False: numba leaves out the code that a None rules out
    spread: Operand | None
    size: Operand
    ensemble_size: int
    spread_is_variance: bool
    epsilon: float


@dataclass
class Source:
    """Forecasts as plain arrays, with at least one case axis and no empty axis."""

    name: str
    values: np.ndarray  # members along the last axis; with `spread`, the mean
    spread: np.ndarray | None = None  # broadcasts against the mean
    spread_is_variance: bool = False
    size: np.ndarray | None = None  # members per case, for the moments of an ensemble
    ensemble_size: int = 0  # 0 for forecasts that never had members
    threads: int = 1
    epsilon: float = 0.0  # the relative rounding of the values; by default their dtype's

    def __post_init__(self) -> None:
        dtype = self.values.dtype
        self.epsilon = self.epsilon or float(np.finfo(dtype if dtype.kind == "f" else float).eps)
        self.values = readable(self.values)
        self.shape = self.values.shape
        if self.spread is None:
            self.shape, self.ensemble_size = self.shape[:-1], self.shape[-1]
        self.threads = max(1, min(self.threads, self.values.size // VALUES_PER_PIECE))

    def mapped(self, function: Callable[[np.ndarray], np.ndarray]) -> Source:
        """With ``function`` of each array, for one thread."""
        values, spread, size = (
            None if array is None else function(array)
            for array in (self.values, self.spread, self.size)
        )
        return replace(self, values=values, spread=spread, size=size, threads=1)  # type: ignore[arg-type]

    def tiling(self, kept: tuple[bool, ...], lanes: int = SHORT_TILE) -> Tiling:
        """Tiles for these cases; ``kept`` marks the axes along which the cell changes."""
        cases = self.shape, self.values.strides[: len(self.shape)], kept
        tiling = tiling_for(*cases, lanes)
        if self.spread is None and needs_staging(self.values, tiling):
            fitting = STAGED_BYTES // (self.ensemble_size * self.values.itemsize)
            tiling = tiling_for(*cases, min(lanes, max(fitting, 1)))
        return tiling

    def reader(self, tiling: Tiling) -> Reader:
        """For one thread, as it may hold a buffer."""
        if self.spread is None:
            values, spread = members_of(self.values, tiling), None
        else:
            values = in_place(tiling.operand(self.values))
            spread = tiling.operand(readable(self.spread))
        return Reader(
            values,
            True if spread is None else None,
            spread,
            tiling.optional(self.size),
            self.ensemble_size,
            self.spread_is_variance,
            self.epsilon,
        )

    def run(
        self, function: Callable[[int, int], Result], pieces: list[tuple[int, int]]
    ) -> list[Result]:
        """Call ``function(first, stop)`` on each range of tiles."""
        try:
            return run_in_threads(lambda piece: function(*piece), pieces, self.threads)
        except NegativeSpreadError:
            spread = "variance" if self.spread_is_variance else "stddev"
            raise ValueError(
                f"{self.name!r} has a negative {spread}. If that value marks missing data, "
                "replace it with NaN."
            ) from None

    def map_tiles(
        self, function: Callable[..., Result], tiling: Tiling, work_size: int, *arguments: object
    ) -> list[Result]:
        """Run ``function(grid, first, stop, reader, *arguments, work, position)`` on all tiles."""
        own = once_per_thread(lambda: (self.reader(tiling), *arguments, *tiling.scratch(work_size)))
        return self.run(lambda *piece: function(tiling.grid, *piece, *own()), self.split(tiling))

    def split(self, tiling: Tiling, *, whole_cells: bool = False) -> list[tuple[int, int]]:
        """Several pieces a thread, so that a slow core does not hold up the others."""
        each = min(8, self.values.size // (VALUES_PER_PIECE * self.threads))
        return tiling.split(self.threads * each if self.threads > 1 else 1, whole_cells=whole_cells)
