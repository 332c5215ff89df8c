"""Proper scores of the whole distribution."""

from __future__ import annotations

from functools import reduce
from typing import Any

import numpy as np

from xvarscale.engine import Term
from xvarscale.kernels.sums import quotient
from xvarscale.scores.score import Arrays, Score, Scored


class CRPS(Score):
    """∫ (F(x) − [x ≥ y])² dx."""

    name, long_name, power, is_default = "crps", "continuous ranked probability score", 1, True

    def value(self, case: Scored) -> Term:
        return case.crps


class NegativeLogLikelihood(Score):
    """−log f(y), over the cases in which every forecast has a spread."""

    name, long_name, is_default = "nll", "negative log-likelihood", True

    def terms(self, case: Scored) -> dict[str, Term]:
        counts = case.rivals[0].once(_all_have_spread)
        likelihood = case.distribution.log_likelihood(case.observed)
        return {"log_likelihood": np.where(counts, likelihood, 0.0), "has_spread": counts}

    def finish(self, sums: Arrays) -> Arrays:
        return {self.name: -quotient(sums["log_likelihood"], sums["has_spread"])[:, 0]}

    @classmethod
    def pooled(cls, result: Any, mean: Any) -> Any:
        return None


def _all_have_spread(case: Scored) -> np.ndarray:
    scales = (rival.distribution.scale for rival in case.rivals if not rival.is_reference)
    return reduce(np.logical_and, (scale > 0 for scale in scales))
