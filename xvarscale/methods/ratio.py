"""Matching the mean variance to the mean squared error, θ² = Σ w e² ÷ Σ w v."""

from __future__ import annotations

import numpy as np

from xvarscale.distributions import Distribution, ScaledEnsemble
from xvarscale.engine import Block
from xvarscale.kernels.sums import quotient
from xvarscale.methods.ensemble_size import convertible, squared_theta
from xvarscale.methods.method import Arrays, Method

LOST_DEGREES = 1  # the mean of v over R members is (R − 1)/R times the true value


def theta(sums: Arrays) -> np.ndarray:
    """The factor on the stddev."""
    return np.sqrt(quotient(sums["sum_squared_error"], sums["sum_variance"] * (count(sums) > 0)))


def count(sums: Arrays) -> np.ndarray:
    """The cases behind θ. Those with zero spread count, unless a cell has no others."""
    usable = sums["n_cases"] - sums["n_missing"]
    return usable * (usable > sums["n_zero_spread"])


def trained_size(sums: Arrays) -> np.ndarray:
    """The one ensemble size that would inflate θ as much as the training sizes did."""
    return LOST_DEGREES + quotient(sums["sum_variance"], sums["sum_size_term"])


class ThetaAlone(Method):
    """A method that leaves the mean alone, and multiplies the stddev by θ."""

    only_scales = True

    def size_terms(self, arrays: Arrays) -> tuple[np.ndarray, np.ndarray | int]:
        """The trained size and the lost degrees of its θ."""
        return trained_size(arrays), LOST_DEGREES

    def coefficients(self, arrays: Arrays, *, for_members: bool) -> Arrays:
        if self.settings.ensemble_size is None:
            return {"theta": arrays["theta"]}
        if for_members:  # by the sums of `ratio`, which do not assume Gaussian members
            stretch = np.where(np.isnan(arrays["theta"]), np.nan, theta(arrays))
            return convertible(stretch, trained_size(arrays), LOST_DEGREES)
        return convertible(arrays["theta"], *self.size_terms(arrays))

    def predict(self, coefficients: Arrays, block: Block) -> Distribution:
        variance = squared_theta(coefficients, block.size) * block.variance
        return ScaledEnsemble(block.mean, np.sqrt(variance))


class Ratio(ThetaAlone):
    name = "ratio"

    def finish(self, sums: Arrays) -> Arrays:
        return {"theta": theta(sums), "count": count(sums)}
