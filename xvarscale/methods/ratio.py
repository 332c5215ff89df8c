"""Matching the mean variance to the mean squared error, θ² = Σ w e² ÷ Σ w v."""

from __future__ import annotations

import numpy as np

from xvarscale.methods.sums import Sums, quotient, root_of_quotient

LOST_DEGREES = 1  # the mean of v over R members is (R − 1)/R times the true value


def theta(sums: Sums) -> np.ndarray:
    """The factor on the stddev."""
    return root_of_quotient(sums["sum_squared_error"], sums["sum_variance"] * (count(sums) > 0))


def count(sums: Sums) -> np.ndarray:
    """The cases behind θ. Those with zero spread count, unless a cell has no others."""
    usable = sums["n_cases"] - sums["n_missing"]
    return usable * (usable > sums["n_zero_spread"])


def trained_size(sums: Sums) -> np.ndarray:
    """The one ensemble size that would inflate θ as much as the training sizes did."""
    return LOST_DEGREES + quotient(sums["sum_variance"], sums["sum_size_term"])
