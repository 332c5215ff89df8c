"""How far observations lie beyond a pair of bounds."""

from __future__ import annotations

import numpy as np

from xvarscale.kernels.compiled import driver
from xvarscale.kernels.moments import is_present


@driver(fastmath={"reassoc"})
def sum_excess(values: np.ndarray, lower: float, upper: float) -> tuple[float, float, float]:
    """The sums of |value|, of the distance below ``lower`` and of that above ``upper``."""
    magnitude = below = above = 0.0
    for i in range(len(values)):
        value, present = float(values[i]), is_present(values[i])
        magnitude += abs(value) if present else 0.0
        below += lower - value if present & (value < lower) else 0.0
        above += value - upper if present & (value > upper) else 0.0
    return magnitude, below, above
