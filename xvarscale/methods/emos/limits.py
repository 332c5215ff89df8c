"""Keeping a dry forecast dry.

Where many ensembles lie wholly at a bound, and the observation mostly does too, the least CRPS has
a mean at the bound and a tiny floor. That scores well, yet puts the chance of rain at one half.
Moving the mean a few of those tiny stddevs past the bound gives the frequency that was observed.
"""

from __future__ import annotations

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from xvarscale.methods.emos.cases import Calibration, Cases

Bounds = tuple[float | None, float | None] | None


class Limit(NamedTuple):
    """A bound at which whole ensembles, and then most observations, come to rest."""

    bound: float
    inward: int  # 1 for a lower bound, -1 for an upper
    margin: float  # in stddevs: how far past the bound the mean of such a case belongs
    fade: float  # per unit of the forecast, so that the other bound is not disturbed

    def apply(self, fitted: Calibration, cases: Cases) -> Calibration:
        """Move each cell's mean outward, but only a little where few of its cases would gain."""
        offset = fitted.centre - self.bound
        inside = self.inward * (fitted.bias - fitted.tilt * offset)
        resting = cases.average(_rests(cases, self.bound))
        stddev = cases.average(
            np.sqrt(fitted.floor[:, None] + fitted.gain[:, None] * cases.variance)
        )
        most = stddev / 2 * resting / np.maximum(1 - resting, 1e-3)
        shift = self.inward * np.clip(inside + self.margin * np.sqrt(fitted.floor), 0, most)
        return fitted._replace(
            bias=fitted.bias - shift * (1 - self.fade * offset),
            tilt=fitted.tilt + shift * self.fade,
        )


def find_limits(cases: Cases, bounds: Bounds) -> list[Limit]:
    """The bounds that act as limits in these cells."""
    lower, upper = bounds or (None, None)
    limits = []
    for bound, other, inward in ((lower, upper, 1), (upper, lower, -1)):
        if bound is None:
            continue
        counted = _rests(cases, bound) * cases.weight * cases.count[:, None]
        # Laplace's rule of succession, which gives one half when there is no such case.
        escapes = (counted[inward * cases.error > 0].sum() + 1) / (counted.sum() + 2)
        if escapes < 0.5:
            fade = 0.0 if other is None else 1 / (other - bound)
            limits.append(Limit(bound, inward, -NormalDist().inv_cdf(escapes), fade))
    return limits


def _rests(cases: Cases, bound: float) -> np.ndarray:
    return (cases.mean == bound) & (cases.variance == 0)
