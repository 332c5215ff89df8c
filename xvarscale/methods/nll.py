"""Variance scaling: the Gaussian maximum-likelihood factor, θ² = Σ w e²/v ÷ Σ w."""

from __future__ import annotations

import numpy as np

from xvarscale.kernels.sums import quotient
from xvarscale.methods.method import Arrays
from xvarscale.methods.ratio import ThetaAlone

LOST_DEGREES = 3  # the mean of 1/v over R Gaussian members is R/(R − 3) times the true value


def theta(sums: Arrays) -> np.ndarray:
    """The factor on the stddev."""
    return np.sqrt(quotient(sums["nll_sum_squared_z"], sums["nll_sum_weight"]))


def count(sums: Arrays) -> np.ndarray:
    """The cases behind θ."""
    return sums["n_cases"] - sums["n_missing"] - sums["n_zero_spread"] - sums["n_few_members"]


def trained_size(sums: Arrays) -> np.ndarray:
    """The one ensemble size that would inflate θ as much as the training sizes did."""
    return LOST_DEGREES + quotient(sums["nll_sum_weight"], sums["nll_sum_size_term"])


def has_too_few_members(ensemble_size: int | None) -> bool:
    """Whether the θ of such an ensemble has no finite expectation."""
    return ensemble_size is not None and ensemble_size <= LOST_DEGREES


def left_out(sums: Arrays) -> dict[str, np.ndarray]:
    """The cases that say nothing about a factor."""
    return {
        "with zero spread": sums["n_zero_spread"],
        "with under four members": sums["n_few_members"],
    }


def beside_larger_ensembles(sums: Arrays) -> Arrays:
    """The sums of an ensemble that has too few members, as a fit with others would count them."""
    emptied = {name: 0 * sums[name] for name in sums if name.startswith("nll_")}
    return {**sums, **emptied, "n_few_members": count(sums)}


class NLL(ThetaAlone):
    name, is_variance_scaling = "nll", True

    def finish(self, sums: Arrays) -> Arrays:
        return {"theta": theta(sums), "count": count(sums)}

    def size_terms(self, arrays: Arrays) -> tuple[np.ndarray, int]:
        return trained_size(arrays), LOST_DEGREES

    def doubt(self) -> str | None:
        if not has_too_few_members(size := self.settings.ensemble_size):
            return None
        return (
            f"has {size} members. With three or fewer, a few tiny spreads decide the nll θ, and "
            "more data does not help. Use method='ratio'."
        )

    def refusal(self, ensemble_size: int) -> str | None:
        if not has_too_few_members(min(ensemble_size, self.settings.ensemble_size or 0)):
            return None
        return "An nll θ cannot be converted to or from three members or fewer: use method='ratio'"

    def left_out(self, arrays: Arrays) -> dict[str, np.ndarray]:
        return super().left_out(arrays) | left_out(arrays)
