"""The sums that every model keeps per cell, with e the error, v the variance and w the weight."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

Sums = Mapping[str, np.ndarray]

COUNTS = {
    "n_cases": "cases seen",
    "n_missing": "cases left out for a missing observation, weight or forecast",
    "n_zero_spread": "other cases that nll leaves out for zero spread",
    "n_few_members": "other cases that nll leaves out for having under four members",
}
WEIGHTED_SUMS = {
    "sum_weight": "sum of w",
    "sum_error": "sum of w e",
    "sum_squared_error": "sum of w e^2",
    "sum_variance": "sum of w v",
    "sum_size_term": "sum of w v / (R - 1)",
    "nll_sum_weight": "sum of w over the cases that nll uses",
    "nll_sum_squared_z": "sum of w e^2 / v over the cases that nll uses",
    "nll_sum_size_term": "sum of w / (R - 3) over the cases that nll uses",
}
SUMS = COUNTS | WEIGHTED_SUMS


def quotient(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """A ratio of sums; NaN where the denominator is empty."""
    return numerator / np.where(denominator > 0, denominator, np.nan)


def root_of_quotient(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """The square root of `quotient`, taken in place."""
    ratio = np.asarray(quotient(numerator, denominator))
    return np.sqrt(ratio, out=ratio)
