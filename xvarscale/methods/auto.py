"""Variance scaling, unless a few tiny spreads would decide θ; then ``ratio``.

Where the error scales with the spread, the two estimate the same thing but for a known factor k.
So q = θ_nll / (k θ_ratio) tests that assumption, from sums that every model has.
"""

from __future__ import annotations

import numpy as np

from xvarscale.kernels.sums import quotient
from xvarscale.methods import nll, ratio
from xvarscale.methods.method import Arrays, Parameter

VARIABLE_LIMIT = 1.25  # on the geometric mean of q over the cells
CELL_LIMIT = 3.0  # on a single cell's q


class Auto(ratio.ThetaAlone):
    name, is_variance_scaling = "auto", True

    @property
    def parameters(self) -> dict[str, Parameter]:
        choice = Parameter("1 where the method is ratio, 0 where it is nll", dtype=np.int64)
        return super().parameters | {"uses_ratio": choice}

    def finish(self, sums: Arrays) -> Arrays:
        theta, count = nll.theta(sums), nll.count(sums)
        uses_ratio = self._needs_ratio(sums, theta)
        if not uses_ratio.any():
            return {"theta": theta, "count": count, "uses_ratio": np.zeros((), np.int64)}
        return {
            "theta": np.where(uses_ratio, ratio.theta(sums), theta),
            "count": np.where(uses_ratio, ratio.count(sums), count),
            "uses_ratio": uses_ratio.astype(np.int64),
        }

    def _needs_ratio(self, sums: Arrays, theta: np.ndarray) -> np.ndarray:
        size = self.settings.ensemble_size
        if nll.has_too_few_members(size):
            return np.ones(theta.shape, bool)
        squared_k = 1.0 if size is None else 1 + 2 / (nll.trained_size(sums) - 3)
        squared_q = quotient(theta**2 * sums["sum_variance"], squared_k * sums["sum_squared_error"])
        known = squared_q[squared_q > 0]
        if known.size and np.log(known).mean() > np.log(VARIABLE_LIMIT**2):
            return np.ones(theta.shape, bool)
        return (squared_q > CELL_LIMIT**2) | (np.isnan(theta) & (ratio.count(sums) > 0))

    def size_terms(self, arrays: Arrays) -> tuple[np.ndarray, np.ndarray | int]:
        if not (uses_ratio := arrays["uses_ratio"]).any():
            return nll.trained_size(arrays), nll.LOST_DEGREES
        size = np.where(uses_ratio, ratio.trained_size(arrays), nll.trained_size(arrays))
        return size, np.where(uses_ratio, ratio.LOST_DEGREES, nll.LOST_DEGREES)

    def describe(self, arrays: Arrays) -> dict[str, str]:
        uses_ratio = arrays["uses_ratio"]
        if not uses_ratio.any():
            return {"method": "auto: nll (variance scaling)"}
        if nll.has_too_few_members(self.settings.ensemble_size):
            return {"method": "auto: ratio, as nll needs four members"}
        share = f"nll, but ratio in {uses_ratio.sum():,} of {uses_ratio.size:,} cells"
        used = "ratio" if uses_ratio.all() else share
        return {"method": f"auto: {used}, as tiny spreads would decide an nll θ"}

    def fallbacks(self, arrays: Arrays) -> dict[str, np.ndarray]:
        return {"fitted by ratio": (arrays["uses_ratio"] == 1) & ~np.isnan(arrays["theta"])}

    def left_out(self, arrays: Arrays) -> dict[str, np.ndarray]:
        uses_nll = arrays["uses_ratio"] == 0
        own = {why: cases * uses_nll for why, cases in nll.left_out(arrays).items()}
        return super().left_out(arrays) | own
