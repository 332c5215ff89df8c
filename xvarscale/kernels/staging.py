"""Members of a strided view, copied a tile at a time to where they can be read as vectors."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from xvarscale.kernels.compiled import step
from xvarscale.kernels.tiles import Layout, Operand, at, tile_start

STAGED_BYTES = 2**19  # of one tile, which must stay in the second-level cache
SIDE_BY_SIDE = 4  # members: one at a time leaves the bus idle


class Staging(NamedTuple):
    """Where the members are, and the buffer over (member, lane) that a tile of them goes to."""

    values: Operand
    member_stride: int
    buffer: np.ndarray


def staged(values: Operand, member_stride: int, members: int) -> tuple[Operand, Staging]:
    """The operand to read in place of ``values``, and what `stage` fills it from."""
    lanes = len(values.layout.lane_offsets)
    buffer = np.empty((members, lanes), values.data.dtype)
    data = buffer.reshape(-1)
    data.setflags(write=False)  # as all inputs are
    layout = Layout(0, np.zeros_like(values.layout.tile_strides), np.arange(lanes), lanes, 1)
    return Operand(data, layout), Staging(values, member_stride, buffer)


@step
def stage(staging: Staging | None, position: np.ndarray, lanes: int) -> None:
    """Copy a tile's members, if they need it."""
    if staging is None:
        return
    (data, layout), stride, buffer = staging
    start, last = tile_start(layout, position), len(buffer) - 1
    for group in range(0, len(buffer), SIDE_BY_SIDE):
        for i in range(lanes):
            case = start + layout.lane_offsets[i]
            for k in range(SIDE_BY_SIDE):
                member = min(group + k, last)
                buffer[at(member), i] = data[at(case + member * stride)]
