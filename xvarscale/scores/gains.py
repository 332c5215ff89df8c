"""Gains over the raw forecast, with confidence limits from leaving out one fold at a time.

Errors within a fold are correlated, in time and in space, so a fold counts as one observation.
"""

from __future__ import annotations

import numpy as np

from xvarscale.engine import Term
from xvarscale.kernels.sums import quotient
from xvarscale.scores.score import Arrays, Axis, Output, Score, Scored


def margin(without_each: np.ndarray, has_cases: np.ndarray, confidence: float) -> np.ndarray:
    """Student's t times the jackknife's standard error. The first axis runs over the folds.

    Only folds that have cases in a cell count for it, and with fewer than two the margin is NaN.
    """
    from scipy.special import stdtrit

    folds = has_cases.sum(0)
    deviations = np.where(has_cases, without_each, 0.0)
    deviations -= quotient(deviations.sum(0), folds)
    deviations *= has_cases
    variance = quotient(np.einsum("i...,i...", deviations, deviations) * (folds - 1), folds)
    students_t = stdtrit(np.arange(-1, len(without_each)), (1 + confidence) / 2)
    return students_t[folds] * np.sqrt(variance)


def with_limits(name: str, output: Output) -> dict[str, Output]:
    """An estimate and its two limits."""
    limits = {
        f"{name}_{end}": output._replace(long_name=f"{end} limit of the {output.long_name}")
        for end in ("lower", "upper")
    }
    return {name: output} | limits


class CRPSGain(Score):
    """1 − CRPS ÷ raw CRPS."""

    name, needs, keeps = "crps_gain", "folds", "cells and folds"

    @property
    def axes(self) -> dict[str, Axis]:
        return {"fold": Axis("fold that was held out", self.levels.folds)}

    @property
    def outputs(self) -> dict[str, Output]:
        by_fold = ("forecast", "fold")
        return with_limits(self.name, Output("fraction of the raw CRPS that is removed")) | {
            "fold_crps": Output("continuous ranked probability score in the fold", 1, by_fold),
            "fold_weight": Output("total weight of the cases scored in the fold", 0, ("fold",)),
        }

    def terms(self, case: Scored) -> dict[str, Term]:
        return {"crps": case.crps}

    def finish(self, sums: Arrays) -> Arrays:
        return crps_gains(sums["crps"][:, 0].swapaxes(0, 1), sums["weight"], self.levels.confidence)


def crps_gains(crps: np.ndarray, weight: np.ndarray, confidence: float) -> Arrays:
    """From the sums of the CRPS over (fold, forecast, *cells), and of the weight by fold."""
    total = crps.sum(0)
    others = total - crps
    gain = 1 - quotient(total, total[0])
    doubt = margin(quotient(others, others[:, :1]), weight[:, None] > 0, confidence)
    return {
        "crps_gain": gain,
        "crps_gain_lower": gain - doubt,
        "crps_gain_upper": gain + doubt,
        "fold_crps": quotient(crps, weight[:, None]).swapaxes(0, 1),
        "fold_weight": weight,
    }
