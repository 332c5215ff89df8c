"""Members in an awkward layout, copied a tile at a time to where they can be read as vectors."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from xvarscale.kernels.compiled import step
from xvarscale.kernels.tiles import Layout, Operand, Tiling, at, tile_start

SHORTEST_RUN = 8  # of adjacent cases that are worth a vector loop
FEWEST_MEMBERS = 16  # likewise
STAGED_BYTES = 2**18  # of one tile, which must stay in the second-level cache
SIDE_BY_SIDE = 4  # members: one at a time leaves the bus idle


class Members(NamedTuple):
    """An ensemble as kernels see it: in place, or through a buffer that holds one tile."""

    tile: Operand  # what kernels read or write
    stride: int  # between its members
    case_by_case: bool  # vectorise along the members, as they are nearer than the cases
    home: Operand  # the array itself
    home_stride: int
    buffer: np.ndarray  # over (member, lane); empty if the array is used in place


def members_of(array: np.ndarray, tiling: Tiling, *, writeable: bool = False) -> Members:
    """An array with its members last, for one thread."""
    home, stride = tiling.operand(array, writeable=writeable), array.strides[-1] // array.itemsize
    if not needs_staging(array, tiling):
        return in_place(home, stride, case_by_case=not _has_runs(home.layout))
    width = (tiling.grid.lanes // 16 + 1 | 1) * 16  # so that rows do not compete for cache sets
    buffer = np.empty((array.shape[-1], width), array.dtype)
    flat = buffer.reshape(-1)
    flat.setflags(write=writeable)
    return Members(Operand(flat, tiling.reused), width, False, home, stride, buffer)


def in_place(array: Operand, stride: int = 0, *, case_by_case: bool = False) -> Members:
    """Without a buffer."""
    return Members(array, stride, case_by_case, array, stride, np.empty((0, 0), array.data.dtype))


def needs_staging(array: np.ndarray, tiling: Tiling) -> bool:
    """Whether neither neighbouring cases nor a case's members make a vector."""
    layout = tiling.layout(array)
    are_nearest = abs(array.strides[-1]) < abs(layout.spacing) * array.itemsize
    return not (_has_runs(layout) or (are_nearest and array.shape[-1] >= FEWEST_MEMBERS))


def _has_runs(layout: Layout) -> bool:
    return layout.spacing == 1 and layout.run >= SHORTEST_RUN


@step
def fetch(members: Members, position: np.ndarray, lanes: int) -> None:
    """Fill the buffer, if there is one, with a tile."""
    (data, layout), buffer = members.home, members.buffer
    start, last = tile_start(layout, position), len(buffer) - 1
    for group in range(0, len(buffer), SIDE_BY_SIDE):
        for i in range(lanes):
            case = start + layout.lane_offsets[i]
            for k in range(SIDE_BY_SIDE):
                member = min(group + k, last)
                buffer[at(member), i] = data[at(case + member * members.home_stride)]


@step
def put_back(members: Members, position: np.ndarray, lanes: int) -> None:
    """The reverse of `fetch`."""
    (data, layout), buffer = members.home, members.buffer
    for member in range(len(buffer)):
        start = tile_start(layout, position) + member * members.home_stride
        for i in range(lanes):
            data[at(start + layout.lane_offsets[i])] = buffer[member, i]
