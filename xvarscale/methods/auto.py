"""Variance scaling, unless a few tiny spreads would decide θ; then ``ratio``.

Where the error scales with the spread, the two estimate the same thing but for a known factor k.
So q = θ_nll / (k θ_ratio) tests that assumption, from sums that every model has.
"""

from __future__ import annotations

import numpy as np

from xvarscale.methods import nll, ratio
from xvarscale.methods.sums import Sums, quotient

VARIABLE_LIMIT = 1.25  # on the geometric mean of q over the cells
CELL_LIMIT = 3.0  # on a single cell's q


def parameters(sums: Sums, ensemble_size: int | None) -> dict[str, np.ndarray]:
    """θ, the cases behind it, and the cells in which they are those of ``ratio``."""
    theta, count = nll.theta(sums), nll.count(sums)
    uses_ratio = _needs_ratio(sums, theta, ensemble_size)
    if not uses_ratio.any():
        return {"theta": theta, "count": count, "uses_ratio": np.zeros((), np.int64)}
    return {
        "theta": np.where(uses_ratio, ratio.theta(sums), theta),
        "count": np.where(uses_ratio, ratio.count(sums), count),
        "uses_ratio": uses_ratio.astype(np.int64),
    }


def _needs_ratio(sums: Sums, theta: np.ndarray, ensemble_size: int | None) -> np.ndarray:
    if has_too_few_members(ensemble_size):
        return np.ones(theta.shape, bool)
    squared_k = 1.0 if ensemble_size is None else 1 + 2 / (nll.trained_size(sums) - 3)
    squared_q = quotient(theta**2 * sums["sum_variance"], squared_k * sums["sum_squared_error"])
    known = squared_q[squared_q > 0]
    if known.size and np.log(known).mean() > np.log(VARIABLE_LIMIT**2):
        return np.ones(theta.shape, bool)
    return (squared_q > CELL_LIMIT**2) | (np.isnan(theta) & (ratio.count(sums) > 0))


def has_too_few_members(ensemble_size: int | None) -> bool:
    """Whether the ``nll`` θ of such an ensemble has no finite expectation."""
    return ensemble_size is not None and ensemble_size <= nll.LOST_DEGREES


def trained_size(arrays: Sums) -> np.ndarray:
    """The trained size by each cell's own method; negated where that is ``ratio``."""
    if not arrays["uses_ratio"].any():
        return nll.trained_size(arrays)
    return np.where(arrays["uses_ratio"], -ratio.trained_size(arrays), nll.trained_size(arrays))
