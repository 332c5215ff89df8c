"""ENCE, UCE and QCE, as netcal defines them: errors of calibration within bins of the spread.

The bins divide each cell's range of spreads evenly, so these scores visit each case twice.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from xvarscale.engine import Bins, Term
from xvarscale.kernels.sums import quotient
from xvarscale.scores.errors import squared_error, variance
from xvarscale.scores.score import Arrays, Score, Scored


class BySpread(Score):
    needs = "range"

    def binned(self, case: Scored, power: int, values: np.ndarray | float) -> Bins:
        """``values`` in equal bins of a power of the stddev."""
        lowest, highest = case.block["range"][:, case.rivals.index(case)] ** power
        fraction = np.nan_to_num(quotient(case.moments[1] ** power - lowest, highest - lowest))
        bins = self.levels.bins
        return Bins(bins, np.clip(fraction * bins, 0, bins - 1), values)

    @classmethod
    def pooled(cls, result: Any, mean: Any) -> Any:
        return None


class ENCE(BySpread):
    """The mean over the bins of |RMSE − spread| ÷ spread."""

    name, long_name = "ence", "expected normalized calibration error"

    def terms(self, case: Scored) -> dict[str, Term]:
        return {
            "binned_variance": self.binned(case, 1, case.once(variance)),
            "binned_squared_error": self.binned(case, 1, case.once(squared_error)),
        }

    def finish(self, sums: Arrays) -> Arrays:
        error = abs(1 - np.sqrt(quotient(sums["binned_squared_error"], sums["binned_variance"])))
        return {self.name: quotient(np.nansum(error, 1), np.isfinite(error).sum(1))}


class UCE(BySpread):
    """The mean over the cases of their bin's |mean squared error − mean variance|."""

    name, long_name, power = "uce", "uncertainty calibration error", 2

    def value(self, case: Scored) -> Term:
        return self.binned(case, 2, case.once(squared_error) - case.once(variance))

    def finish(self, sums: Arrays) -> Arrays:
        return {self.name: quotient(abs(sums[self.name]).sum(1), sums["weight"][:, 0])}


class QCE(BySpread):
    """The mean over cases and intervals of their bin's |coverage − nominal coverage|."""

    name, long_name = "qce", "quantile calibration error"

    def terms(self, case: Scored) -> dict[str, Term]:
        from scipy.special import ndtri

        return {
            f"qce_{level}": self.binned(
                case, 1, (abs(case.error) <= ndtri((1 + level) / 2) * case.moments[1]) - level
            )
            for level in self.levels.intervals
        }

    def finish(self, sums: Arrays) -> Arrays:
        errors = [abs(sums[f"qce_{level}"]).sum(1) for level in self.levels.intervals]
        return {self.name: quotient(np.mean(errors, axis=0), sums["weight"][:, 0])}
