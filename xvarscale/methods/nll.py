"""Variance scaling: the Gaussian maximum-likelihood factor, θ² = Σ w e²/v ÷ Σ w."""

from __future__ import annotations

import numpy as np

from xvarscale.methods.sums import Sums, quotient, root_of_quotient

LOST_DEGREES = 3  # the mean of 1/v over R Gaussian members is R/(R − 3) times the true value


def theta(sums: Sums) -> np.ndarray:
    """The factor on the stddev."""
    return root_of_quotient(sums["nll_sum_squared_z"], sums["nll_sum_weight"])


def count(sums: Sums) -> np.ndarray:
    """The cases behind θ."""
    return sums["n_cases"] - sums["n_missing"] - sums["n_zero_spread"] - sums["n_few_members"]


def trained_size(sums: Sums) -> np.ndarray:
    """The one ensemble size that would inflate θ as much as the training sizes did."""
    return LOST_DEGREES + quotient(sums["nll_sum_weight"], sums["nll_sum_size_term"])
