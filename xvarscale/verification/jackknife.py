"""Confidence limits from leaving out one fold at a time.

Errors within a fold are correlated, in time and in space, so a fold counts as one observation.
"""

from __future__ import annotations

import numpy as np
from scipy.special import stdtrit

from xvarscale.kernels.sums import Partial
from xvarscale.methods.sums import quotient
from xvarscale.verification.formulas import Scores


def margin(without_each: np.ndarray, has_cases: np.ndarray, confidence: float) -> np.ndarray:
    """Student's t times the jackknife's standard error. The first axis runs over the folds.

    Only folds that have cases in a cell count for it, and with fewer than two the margin is NaN.
    """
    folds = has_cases.sum(0)
    deviations = np.where(has_cases, without_each, 0.0)
    deviations -= quotient(deviations.sum(0), folds)
    deviations *= has_cases
    variance = quotient(np.einsum("i...,i...", deviations, deviations) * (folds - 1), folds)
    students_t = stdtrit(np.arange(-1, len(without_each)), (1 + confidence) / 2)
    return students_t[folds] * np.sqrt(variance)


def crps_gains(confidence: float, by_fold: Partial) -> Scores:
    """Each forecast's CRPS by fold, and its gain over the first, with limits."""
    crps, weight = by_fold.sums["crps"], by_fold.sums["weight"][:, None]
    total = crps.sum(0)
    others = total - crps
    gain = 1 - quotient(total, total[0])
    doubt = margin(quotient(others, others[:, :1]), weight > 0, confidence)
    return {
        "crps_gain": gain,
        "crps_gain_lower": gain - doubt,
        "crps_gain_upper": gain + doubt,
        "fold_crps": quotient(crps, weight).swapaxes(0, 1),
        "fold_weight": by_fold.sums["weight"],
    }
