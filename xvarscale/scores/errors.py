"""Scores of the mean and the spread."""

from __future__ import annotations

from typing import Any

import numpy as np

from xvarscale.engine import Bins, Term
from xvarscale.kernels.sums import quotient
from xvarscale.scores.score import Arrays, Axis, Output, Score, Scored


def squared_error(case: Scored) -> np.ndarray:
    """e²."""
    return np.square(case.error)


def variance(case: Scored) -> np.ndarray:
    """σ²."""
    return np.square(case.moments[1])


def expected_squared_error(case: Scored) -> np.ndarray:
    """What the spread promises: σ², or for R raw members, (R + 1)/(R − 1) times their variance."""
    size = case.size
    return case.once(variance) * ((size + 1) / (size - 1) if size.any() else 1)


class RMSE(Score):
    name, long_name, power, is_default = "rmse", "root mean squared error", 1, True

    def value(self, case: Scored) -> Term:
        return case.once(squared_error)

    def finish(self, sums: Arrays) -> Arrays:
        return {self.name: np.sqrt(super().finish(sums)[self.name])}

    @classmethod
    def pooled(cls, result: Any, mean: Any) -> Any:
        return mean(result[cls.name] ** 2) ** 0.5


class Bias(Score):
    name, long_name, power, is_default = "bias", "mean of forecast minus observed", 1, True

    def value(self, case: Scored) -> Term:
        return -case.error


class Spread(RMSE):
    name, long_name, power, is_default = "spread", "root mean forecast variance", 1, True

    def value(self, case: Scored) -> Term:
        return case.once(variance)


class SpreadSkill(Score):
    """1 for a perfect ensemble of any size, and below 1 for a narrow one."""

    name, long_name, is_default = "spread_skill", "spread-skill ratio", True

    def terms(self, case: Scored) -> dict[str, Term]:
        expected = case.once(expected_squared_error)
        return {"expected": expected, RMSE.name: case.once(squared_error)}

    def finish(self, sums: Arrays) -> Arrays:
        return {self.name: np.sqrt(quotient(sums["expected"], sums[RMSE.name])[:, 0])}

    @classmethod
    def pooled(cls, result: Any, mean: Any) -> Any:
        if RMSE.name not in result:
            return None
        expected = (result[cls.name] * result[RMSE.name]).fillna(0) ** 2
        return mean(expected) ** 0.5 / RMSE.pooled(result, mean)


class SpreadError(Score):
    """The RMSE against the spread, in bins of about equal weight over all cells.

    Cases are first binned by the leading bits of their variance: 16 narrow bins for each doubling,
    from 2⁻²⁵⁶ to 2²⁵⁶. Those need no knowledge of the data's range, and so no second pass.
    """

    name, is_default, keeps = "spread_error", True, "nothing"
    NARROW_BINS, FIRST_BITS = 512 * 16, (1023 - 256) * 16

    @property
    def axes(self) -> dict[str, Axis]:
        return {"spread_bin": Axis("bin of rising spread", np.arange(1, self.levels.bins + 1))}

    @property
    def outputs(self) -> dict[str, Output]:
        dims = ("forecast", "spread_bin")
        return {
            "binned_spread": Output("root mean forecast variance in the bin", 1, dims),
            "binned_rmse": Output("root mean squared error in the bin", 1, dims),
            "binned_share": Output("share of the cases in the bin", 0, dims),
        }

    def terms(self, case: Scored) -> dict[str, Term]:
        expected = case.once(expected_squared_error)
        bits = (expected.view(np.int64) >> 48) - self.FIRST_BITS
        narrow = np.clip(bits, 0, self.NARROW_BINS - 1).astype(float)
        values = {"share": 1.0, "expected": expected, "squared_error": case.once(squared_error)}
        return {name: Bins(self.NARROW_BINS, narrow, value) for name, value in values.items()}

    def finish(self, sums: Arrays) -> Arrays:
        narrow, bins = sums["share"], self.levels.bins
        middles = (narrow.cumsum(1) - narrow / 2) / np.maximum(narrow.sum(1, keepdims=True), 1e-300)
        # The nudge keeps rounding from choosing the side for a bin that straddles an edge evenly.
        wide = np.minimum(middles * bins + 1e-9, bins - 1).astype(int)
        weight, expected, squared = (
            np.stack([np.bincount(*row, bins) for row in zip(wide, sums[name], strict=True)])
            for name in ("share", "expected", "squared_error")
        )
        return {
            "binned_spread": np.sqrt(quotient(expected, weight)),
            "binned_rmse": np.sqrt(quotient(squared, weight)),
            "binned_share": quotient(weight, weight.sum(1, keepdims=True)),
        }
