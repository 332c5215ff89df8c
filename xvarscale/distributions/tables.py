"""Looking up a function that was tabulated on an even grid."""

from __future__ import annotations

from typing import Any

import numpy as np

from xvarscale.kernels.compiled import driver
from xvarscale.kernels.flat import flat


def is_tensor(x: Any) -> bool:
    """Whether these are the values of a torch layer, which compiled code cannot read."""
    return hasattr(x, "tensor")


def look_up(table: np.ndarray, reach: float, x: Any) -> np.ndarray:
    """``np.interp`` on a grid from −``reach`` to ``reach``, with no search. NaN is the start."""
    if is_tensor(x):
        return np.interp(x, np.linspace(-reach, reach, table.size), table)
    out = np.empty(np.shape(x))
    _interpolate(out.reshape(-1), flat(x, out.shape), table, float(reach))
    return out


@driver(fastmath={"contract"})
def _interpolate(out: np.ndarray, x: np.ndarray, table: np.ndarray, reach: float) -> None:
    last = table.size - 1
    for i in range(len(out)):
        position = (x[i] + reach) * (last / (2 * reach))
        position = min(position, last - 1e-9) if position > 0 else 0.0
        below = np.uint32(position)
        out[i] = table[below] + (position - below) * (table[below + np.uint32(1)] - table[below])
