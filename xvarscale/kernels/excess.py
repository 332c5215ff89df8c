"""How observations are distributed, and how they lie against a pair of bounds."""

from __future__ import annotations

import numpy as np

from xvarscale.kernels.compiled import driver
from xvarscale.kernels.moments import is_present


@driver(fastmath={"reassoc"})
def sum_excess(values: np.ndarray, lower: float, upper: float) -> tuple[float, ...]:
    """The sums of |value| and of the distances beyond each bound, then of the powers 0 to 3.

    Last come the numbers of values on each bound.
    """
    magnitude = below = above = count = total = squares = cubes = at_lower = at_upper = 0.0
    for i in range(len(values)):
        present = is_present(values[i])
        value = np.float64(values[i]) if present else 0.0
        magnitude += abs(value)
        below += lower - value if present & (value < lower) else 0.0
        above += value - upper if present & (value > upper) else 0.0
        count += 1.0 if present else 0.0
        total += value
        squares += value * value
        cubes += value * value * value
        at_lower += 1.0 if present & (value == lower) else 0.0
        at_upper += 1.0 if present & (value == upper) else 0.0
    return magnitude, below, above, count, total, squares, cubes, at_lower, at_upper
