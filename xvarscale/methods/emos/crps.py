"""The CRPS of a censored distribution of any shape: its derivatives, and the best shape.

With z the observation in scales from the location, and F the shape's distribution function, the
CRPS is scale × ∫ (F(t) − [t ≥ z])² dt between the bounds. Its derivatives are integrals of F alone,
which are tabulated, so that one fit serves every shape.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from xvarscale.distributions import Distribution
from xvarscale.distributions.tables import look_up
from xvarscale.methods.emos.held_out import surest
from xvarscale.methods.emos.shrinkage import divide

REACH = 16.0  # scales on either side
GRID = np.linspace(-REACH, REACH, 2049)
THRESHOLDS = 0.7 * np.sinh(np.linspace(-3, 3, 81))
BRIER = 0.5  # scales: the weight of a Brier score beside the CRPS
LUCK = 0.3  # of one case's weight: about what a further choice would gain by chance


class Errors(NamedTuple):
    """The observations and any bounds, in scales from the location."""

    z: np.ndarray
    lower: np.ndarray | None
    upper: np.ndarray | None


class Derivative(NamedTuple):
    """That of CRPS ÷ scale by the location in scales (g = 1), or by the scale's log (g = t).

    The fields are tables over t, where f is the density.
    """

    cdf: np.ndarray
    slope: np.ndarray  # f g
    hit: np.ndarray  # the integral of 2 f g up to t
    square: np.ndarray  # of 2 F f g
    bend: np.ndarray  # of 2 (f g)²

    def at(self, errors: Errors, resting: Sequence[Any] = (None, None)) -> tuple[np.ndarray, Any]:
        """Each case's descent, and the curvature that it is expected to have.

        The CRPS hardly tells a dry day from a trace. So where a forecast is ``resting`` at the
        lower or the upper bound, the Brier score of staying there is added to it.
        """
        z, lower, upper = errors
        descent = _at(self.hit, z)
        descent += _at(self.square, upper, -1) - _at(self.hit, upper, -1) - _at(self.square, lower)
        if lower is None and upper is None:
            return descent, self.bend[-1]
        curvature = _at(self.bend, upper, -1) - _at(self.bend, lower)
        for bound, rests, is_below in zip(
            errors[1:], resting, (np.less_equal, np.less), strict=True
        ):
            if bound is not None and rests is not None:
                slope = _at(self.slope, bound)
                descent += 2 * BRIER * rests * slope * (_at(self.cdf, bound) - is_below(z, bound))
                curvature += 2 * BRIER * rests * slope**2
        # Far beyond a bound the curvature vanishes first, which would make steps endless.
        return descent, np.maximum(curvature, abs(descent) / 2)


@lru_cache(16)
def derivatives(family: Distribution) -> list[Derivative]:
    """By the location, and by the scale."""
    cdf, width = family.standard_cdf(GRID), GRID[1] - GRID[0]
    density, found = np.gradient(cdf, width), []
    for slope in density, density * GRID:
        parts = 2 * width * slope * np.stack([np.ones_like(cdf), cdf, slope])
        found.append(Derivative(cdf, slope, *parts.cumsum(axis=1) - parts / 2))
    return found


def _at(table: np.ndarray, z: np.ndarray | None, end: int = 0) -> Any:
    return table[end] if z is None else look_up(table, REACH, z)


def choose_shape(
    families: Sequence[Distribution], errors: Errors, weight: np.ndarray, fold: np.ndarray
) -> tuple[Distribution, float, float]:
    """The shape that held-out errors call for, and the shift and stretch that go with it.

    The CRPS adds up Brier scores over thresholds, so all that it needs of the cases is how many
    lie below each threshold, of those whose bounds leave that open.
    """

    def below(values: np.ndarray | None, default: float) -> np.ndarray:
        bins = np.searchsorted(THRESHOLDS, default if values is None else values)
        size = THRESHOLDS.size + 1
        index = np.broadcast_to(bins + size * fold, weight.shape).ravel()
        counts = np.bincount(index, weight.ravel(), size * (fold[-1] + 1))
        return counts.reshape(-1, size).cumsum(axis=1)[:, :-1]

    closed = below(errors.upper, np.inf)
    cases, hits = np.maximum(below(errors.lower, -np.inf) - closed, 0), below(errors.z, 0) - closed
    frequency = divide(hits.sum(0), cases.sum(0)).clip(0, 1)
    # The tails count for more than in the CRPS, which hardly feels them.
    width = np.gradient(THRESHOLDS) / np.sqrt(frequency * (1 - frequency) + 0.01)
    emphasis = np.sqrt(width * divide(cases.sum(0), weight.sum()))

    fits = [_closest(family, frequency, emphasis) for family in families]
    cdfs = [family.standard_cdf((THRESHOLDS - shift) / stretch) for family, shift, stretch in fits]
    losses = np.array([(cases * cdf**2 - 2 * hits * cdf) @ width for cdf in cdfs])
    return fits[surest(losses, LUCK * divide(weight.sum(), np.count_nonzero(weight)))]


def _closest(
    family: Distribution, frequency: np.ndarray, emphasis: np.ndarray
) -> tuple[Distribution, float, float]:
    """Fit a shift, a stretch and the shape's own numbers to frequencies, by Gauss-Newton steps."""
    names = list(family.shape_limits)
    least, most = np.transpose([(-1, 1), (0.5, 2), *family.shape_limits.values()])

    def shaped(x: np.ndarray) -> Distribution:
        return replace(family, **dict(zip(names, x[2:].tolist(), strict=True)))

    def misfit(x: np.ndarray) -> np.ndarray:
        return emphasis * (shaped(x).standard_cdf((THRESHOLDS - x[0]) / x[1]) - frequency)

    x = np.array([0.0, 1.0, *(getattr(family, name) for name in names)])
    for _ in range(2 * x.size):  # a fixed number, so that the result is smooth in the data
        now = misfit(x)
        slopes = np.array([misfit(x + nudge) - now for nudge in 1e-5 * np.eye(x.size)]) / 1e-5
        descent = -slopes @ now
        slopes *= np.where(descent > 0, x < most, x > least)[:, None]  # held at a limit
        step = np.linalg.solve(slopes @ slopes.T + 1e-5 * np.eye(x.size), -slopes @ now)
        x = np.clip(x + step / max(1, 3 * abs(step).max()), least, most)
    return shaped(x), x[0], x[1]
