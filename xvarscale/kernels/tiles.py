"""Walking arrays of any layout in cache-sized tiles, without copying them.

A tile is up to ``TILE`` cases that are neighbours in the forecast's memory; each is a *lane*.
Kernels load a tile into rows of one float64 ``work`` buffer and compute on the rows. The rows lie
a constant distance apart, which is what lets LLVM vectorise those loops.
"""

from __future__ import annotations

import math
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from xvarscale.kernels.compiled import step

TILE = 4096
SHORT_TILE = TILE // 2  # for kernels that keep many rows, or the members, in the cache
ROW = TILE + 8  # the padding keeps rows from competing for the same cache sets

# Constants that kernels pass on are NumPy integers: numba compiles anew for each Python one.
ZERO: Any = np.int64(0)


def rows(first: int, count: int) -> list[Any]:
    """Where ``count`` consecutive rows start in the work buffer, from offset ``first``."""
    return list(first + ROW * np.arange(count))


class Layout(NamedTuple):
    """Where an array keeps each tile and lane, in elements."""

    origin: int
    tile_strides: np.ndarray
    lane_offsets: np.ndarray
    run: int  # lanes come in runs of this length ...
    spacing: int  # ... within which they lie this far apart


class Operand(NamedTuple):
    """An array as kernels see it: its memory as one flat array, and the way through it."""

    data: np.ndarray
    layout: Layout


class Grid(NamedTuple):
    """The tiles. One axis is cut into blocks, so its last tile may have fewer lanes."""

    shape: np.ndarray
    cut_axis: int
    lanes: int
    last_lanes: int


class Tiling:
    """Tiles for cases of one shape, ordered so that all tiles of the same cells are adjacent."""

    def __init__(
        self, shape: tuple[int, ...], strides: tuple[int, ...], kept: tuple[bool, ...], most: int
    ):
        self.shape = shape
        self.memory_order = sorted(range(len(shape)), key=lambda a: -(abs(strides[a]) or math.inf))
        outer = [axis for axis in self.memory_order if shape[axis] > 1] or [0]
        whole: list[int] = []
        lanes = 1
        while len(outer) > 1 and lanes * shape[outer[-1]] <= most:
            whole.insert(0, outer.pop())
            lanes *= shape[whole[0]]
        self._cut = cut = outer[-1]
        blocks = math.ceil(shape[cut] / (most // lanes))
        self._block = block = math.ceil(shape[cut] / blocks)
        self._lane_axes = {cut: block} | {axis: shape[axis] for axis in whole}
        self._outer = sorted(outer, key=lambda axis: not kept[axis])
        counts = [blocks if axis == cut else shape[axis] for axis in self._outer]
        last_block = shape[cut] - (blocks - 1) * block
        self.grid = Grid(
            np.array(counts), self._outer.index(cut), lanes * block, lanes * last_block
        )
        self.tiles = math.prod(counts)
        self.cell_tiles = math.prod(n for a, n in zip(self._outer, counts, strict=True) if kept[a])
        self._layouts: dict[tuple[Any, ...], Layout] = {}
        self._absent = Operand(_NOTHING, self.layout(_NOTHING.reshape((0,) * len(shape))))
        self._memory_shape = [shape[axis] for axis in self.memory_order]
        self.case_order = tuple(map(self.memory_order.index, range(len(shape))))  # the way back

    @cached_property
    def reused(self) -> Layout:
        """The way through a buffer that holds each tile in turn."""
        lanes = self.grid.lanes
        return Layout(0, np.zeros(len(self._outer), np.int64), np.arange(lanes), lanes, 1)

    def layout(self, array: np.ndarray) -> Layout:
        """The way through an array whose first axes broadcast against the cases."""
        key = (array.shape, array.strides, array.itemsize)
        if key not in self._layouts:
            self._layouts[key] = self._find_layout(array)
        return self._layouts[key]

    def _find_layout(self, array: np.ndarray) -> Layout:
        strides = element_strides(array)
        origin = sum((1 - n) * s for n, s in zip(array.shape, strides, strict=True) if s < 0)
        tile_strides = [strides[a] * (self._block if a == self._cut else 1) for a in self._outer]
        offsets = np.zeros(1, np.int64)
        for axis, length in self._lane_axes.items():
            offsets = np.add.outer(offsets, np.arange(length) * strides[axis]).ravel()
        run, spacing = 1, strides[list(self._lane_axes)[-1]]
        for axis, length in reversed(self._lane_axes.items()):
            if strides[axis] != run * spacing:
                break
            run *= length
        return Layout(origin, np.array(tile_strides, np.int64), offsets, run, spacing)

    def operand(self, array: np.ndarray, *, writeable: bool = False) -> Operand:
        """``array`` for a kernel. Inputs are all read-only, so that they compile only once."""
        if array.flags.forc:  # contiguous: the same, in a tenth of the time
            flat = array.ravel("K")
            flat.setflags(write=writeable)
            return Operand(flat, self.layout(array))
        extent = 1 + sum(
            (n - 1) * abs(s) for n, s in zip(array.shape, element_strides(array), strict=True)
        )
        lowest = array[tuple(slice(None, None, -1 if s < 0 else 1) for s in array.strides)]
        flat = as_strided(lowest, (extent,), (array.itemsize,), writeable=writeable)
        return Operand(flat, self.layout(array))

    def optional(self, array: np.ndarray | None) -> Operand:
        """A float64 operand that is empty for ``None``, so that one compilation serves both."""
        if array is None:
            return self._absent
        return self.operand(readable(array.astype(np.float64, copy=False)))

    def empty(self, dtype: np.dtype | type, count: int = 1) -> np.ndarray:
        """``count`` arrays of a value per case, each laid out in memory as the forecast is."""
        arrays = np.empty((count, *self._memory_shape), dtype)
        return arrays.transpose(0, *[1 + axis for axis in self.case_order])

    def scratch(self, size: int) -> tuple[np.ndarray, np.ndarray]:
        """The ``work`` buffer and the tile ``position`` for one thread."""
        work = np.empty(size + 8)
        skip = -work.__array_interface__["data"][0] % 64 // 8  # start on a cache line
        return work[skip : skip + size], np.empty(len(self._outer), np.int64)

    def split(self, pieces: int, *, whole_cells: bool = False) -> list[tuple[int, int]]:
        """Ranges of tiles. With ``whole_cells``, no two ranges hold cases of the same cell."""
        if pieces == 1:
            return [(0, self.tiles)]
        units = self.cell_tiles if whole_cells else self.tiles
        pieces = min(pieces, units)
        return list(pairwise(units * i // pieces * self.tiles // units for i in range(pieces + 1)))


tiling_for = lru_cache(maxsize=64)(Tiling)  # the chunks of an array share a few shapes

_NOTHING = np.empty(0)
_NOTHING.flags.writeable = False


def element_strides(array: np.ndarray) -> list[int]:
    """Strides in elements; 0 along an axis of length 1, which broadcasts it."""
    return [
        stride // array.itemsize if length > 1 else 0
        for length, stride in zip(array.shape, array.strides, strict=True)
    ]


def readable(array: np.ndarray) -> np.ndarray:
    """``array`` itself, or a copy in the rare case that numba cannot read it in place."""
    if array.dtype.kind == "b":
        return array.view(np.uint8)
    if array.dtype.kind == "f" and array.itemsize not in (4, 8):
        return array.astype(np.float32 if array.itemsize < 4 else np.float64)
    if not (array.dtype.isnative and array.flags.aligned):
        return array.astype(array.dtype.newbyteorder("="))
    return array


@step
def enter_tile(grid: Grid, tile: int, position: np.ndarray) -> int:
    """Set ``position`` to a tile's place in the grid, and return its number of lanes."""
    for axis in range(len(position) - 1, -1, -1):
        position[axis] = tile % grid.shape[axis]
        tile //= grid.shape[axis]
    is_last = position[grid.cut_axis] == grid.shape[grid.cut_axis] - 1
    return grid.last_lanes if is_last else grid.lanes


@step
def tile_start(layout: Layout, position: np.ndarray) -> int:
    """The offset of a tile's first lane."""
    start = layout.origin
    for axis in range(len(position)):
        start += position[axis] * layout.tile_strides[axis]
    return start


@step
def lanes_differ(layout: Layout) -> bool:
    """Whether an operand can vary within a tile."""
    return layout.spacing != 0 or layout.run < len(layout.lane_offsets)


@step
def is_one_run(layout: Layout) -> bool:
    """Whether a tile's lanes are adjacent in an operand's memory."""
    return layout.spacing == 1 and layout.run == len(layout.lane_offsets)


# An unsigned index spares numba's test for a negative one, which would stop vectorisation.
at = np.uint64


@step
def load(operand: Operand, position: np.ndarray, lanes: int, work: np.ndarray, row: int) -> None:
    """Copy a tile into a work row."""
    data, layout = operand
    start = tile_start(layout, position)
    for lane in range(0, lanes, layout.run):
        first, run = start + layout.lane_offsets[lane], min(layout.run, lanes - lane)
        if layout.spacing == 1:
            for i in range(run):
                work[at(row + lane + i)] = data[at(first + i)]
        elif layout.spacing == 0:
            fill(work, row + lane, run, np.float64(data[at(first)]))
        else:
            for i in range(lane, lane + run):
                work[at(row + i)] = data[at(start + layout.lane_offsets[at(i)])]


@step
def fill(work: np.ndarray, row: int, lanes: int, value: float) -> None:
    """Set a work row. This compiles much faster than assigning to a slice."""
    for i in range(lanes):
        work[at(row + i)] = value
