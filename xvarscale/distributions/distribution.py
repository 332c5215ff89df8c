"""`Distribution`: what every product and score asks of a calibrated forecast."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from xvarscale.kernels.ranking import ranks

if TYPE_CHECKING:
    from xvarscale.engine import Block

DISTRIBUTIONS: dict[str, type[Distribution]] = {}

# The tanh-sinh rule on (0, 1), which does not mind that quantiles diverge at the ends.
_STEPS = np.linspace(-3, 3, 25)
_NODES = 1 / (1 + np.exp(-np.pi * np.sinh(_STEPS)))
_WEIGHTS = np.cosh(_STEPS) * _NODES * (1 - _NODES)
_WEIGHTS /= _WEIGHTS.sum()
_TAIL = 1e-15


@dataclass(frozen=True, eq=False)
class Distribution:
    """The forecasts of some cases: (X − origin)^power = location + scale · Z, censored at bounds.

    A subclass gives the cdf and the quantiles of Z. The rest follows, by quadrature unless it
    knows a closed form. Naming a subclass registers it.
    """

    name: ClassVar[str]

    location: np.ndarray
    scale: np.ndarray
    lower: float = -np.inf
    upper: float = np.inf
    power: float = 1.0  # 0 stands for the logarithm
    origin: float = 0.0

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            DISTRIBUTIONS[cls.name] = cls

    def standard_cdf(self, z: np.ndarray) -> np.ndarray:
        """P(Z ≤ z)."""
        raise NotImplementedError

    def standard_quantile(self, probability: Any) -> np.ndarray:
        """The inverse of `standard_cdf`."""
        raise NotImplementedError

    def standard_survival(self, z: np.ndarray) -> np.ndarray:
        """P(Z > z)."""
        return 1 - self.standard_cdf(z)

    def standard_log_cdf(self, z: np.ndarray) -> np.ndarray:
        """log P(Z ≤ z)."""
        return np.log(self.standard_cdf(z))

    def standard_log_survival(self, z: np.ndarray) -> np.ndarray:
        """log P(Z > z)."""
        return np.log(self.standard_survival(z))

    def standard_log_density(self, z: np.ndarray) -> np.ndarray:
        """The logarithm of Z's density."""
        return np.log((self.standard_cdf(z + 1e-5) - self.standard_cdf(z - 1e-5)) / 2e-5)

    def standardised(self, x: Any) -> np.ndarray:
        """The z of a value. Without spread it is infinite, and +∞ at the one possible value."""
        distance = to_power(x, self.power, self.origin) - self.location
        if self._lacks_spread:
            return np.where((distance == 0) & (self.scale == 0), np.inf, distance / self.scale)
        return np.divide(distance, self.scale, out=distance)

    def cdf(self, x: Any) -> np.ndarray:
        """P(X ≤ x)."""
        return self._censored(self.standard_cdf(self.standardised(x)), x, 0.0, 1.0)

    def exceedance(self, x: Any) -> np.ndarray:
        """P(X > x)."""
        return self._censored(self.standard_survival(self.standardised(x)), x, 1.0, 0.0)

    def quantile(self, probability: Any) -> np.ndarray:
        """The inverse of `cdf`."""
        powered = self.standard_quantile(probability) * self.scale
        powered += self.location
        return self.clipped(from_power(powered, self.power, self.origin))

    def width(self, coverage: float) -> np.ndarray:
        """The length of the central interval."""
        low, high = (1 - coverage) / 2, (1 + coverage) / 2
        if self.power == 1 and not self.is_bounded:
            return self.scale * (self.standard_quantile(high) - self.standard_quantile(low))
        return self.quantile(high) - self.quantile(low)

    def pit(self, observed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """P(X < y) and P(X ≤ y), which differ at a bound and for a forecast without spread."""
        within = self.clipped(observed)
        low = high = self.standard_cdf(self.standardised(within))
        if self._lacks_spread:
            is_exact = (self.scale == 0) & (self.quantile(0.5) == within)
            low, high = np.where(is_exact, 0.0, low), np.where(is_exact, 1.0, high)
        if self.is_bounded:
            low = np.where(within == self.lower, 0.0, low)
            high = np.where(within == self.upper, 1.0, high)
        return low, high

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the stddev."""
        median = self.quantile(0.5)
        offset, squares = self._integral(lambda _, x: np.stack([x - median, (x - median) ** 2]))
        return median + offset, np.sqrt(np.maximum(squares - offset**2, 0))

    def crps(self, observed: np.ndarray) -> np.ndarray:
        """Twice the mean pinball loss over all quantile levels."""

        def pinball(level: np.ndarray, x: np.ndarray) -> np.ndarray:
            return (observed - x) * (level - (observed < x))

        return 2 * self._integral(pinball, self.clipped(observed))

    def log_likelihood(self, observed: np.ndarray) -> np.ndarray:
        """The logarithm of the density or, at a bound, of the probability."""
        z = self.standardised(self.clipped(observed))
        likelihood = self.standard_log_density(z) - np.log(self.scale)
        if self.power != 1:
            slope = (self.power or 1) * np.abs(observed - self.origin) ** (self.power - 1)
            likelihood += np.log(slope)
        if (at_lower := observed <= self.lower).any():
            likelihood = np.where(at_lower, self.standard_log_cdf(z), likelihood)
        if (at_upper := observed >= self.upper).any():
            likelihood = np.where(at_upper, self.standard_log_survival(z), likelihood)
        return likelihood

    @property
    def stretches_members(self) -> bool:
        """Whether members keep the raw ensemble's shape. If not, they take this one's."""
        return False

    def members(self, block: Block, out: np.ndarray, *, exchangeable: bool) -> None:
        """Write quantiles in the rank order of the raw members: ensemble copula coupling.

        With ``exchangeable``, an observation is as likely in each of the R + 1 gaps that they
        leave. Otherwise each stands in the middle of an equal share of the probability.
        """
        for member, rank in enumerate(ranks(block.source)):
            level = rank / (block.size + 1) if exchangeable else (rank - 0.5) / block.size
            out[..., member] = self.quantile(level)

    @property
    def is_bounded(self) -> bool:
        """Whether either bound is finite."""
        return self.lower > -np.inf or self.upper < np.inf

    def clipped(self, x: np.ndarray) -> np.ndarray:
        """Values held within the bounds."""
        return np.clip(x, self.lower, self.upper) if self.is_bounded else x

    def converted(self, factor: float, offset: float) -> Self:
        """The distribution of (X − offset) / factor."""
        if (factor, offset) == (1, 0):
            return self
        location, origin = self.location, (self.origin - offset) / factor
        if self.power == 1:
            location, origin = location - offset, 0.0
        return replace(
            self,
            location=location / factor**self.power if self.power else location - np.log(factor),
            scale=self.scale / factor**self.power,
            lower=(self.lower - offset) / factor,
            upper=(self.upper - offset) / factor,
            origin=origin,
        )

    @cached_property
    def _lacks_spread(self) -> bool:
        return bool(np.fmin.reduce(self.scale, axis=None) == 0)

    def _censored(self, probability: np.ndarray, x: Any, below: float, above: float) -> np.ndarray:
        if not np.any(is_beyond := (x < self.lower) | (x >= self.upper)):
            return probability
        is_beyond = is_beyond & ~np.isnan(self.location + self.scale)
        return np.where(is_beyond, np.where(x < self.lower, below, above), probability)

    def _integral(self, function: Callable[[Any, np.ndarray], Any], *kinks: np.ndarray) -> Any:
        """∫ function(p, quantile(p)) dp from 0 to 1, in pieces on which it is smooth."""
        ends: tuple[Any, ...] = (self.lower, *kinks, self.upper)
        values = [x for x in ends if np.ndim(x) or np.isfinite(x)]
        edges: list[Any] = [0.0, *(self.standard_cdf(self.standardised(x)) for x in values), 1.0]
        total = 0.0
        for first, last in pairwise(edges):
            for node, weight in zip(_NODES, _WEIGHTS, strict=True):
                level = np.clip(first + (last - first) * node, _TAIL, 1 - _TAIL)
                total = total + weight * (last - first) * function(level, self.quantile(level))
        return total


def to_power(x: Any, power: float, origin: float = 0.0) -> Any:
    """(x − origin)^power, mirrored below the origin; for a power of 0, the logarithm."""
    if power == 1:
        return x
    above = x - origin
    return np.copysign(np.abs(above) ** power, above) if power else np.log(np.maximum(above, 0))


def from_power(powered: Any, power: float, origin: float = 0.0) -> Any:
    """The inverse of `to_power`."""
    if power == 1:
        return powered
    above = np.copysign(np.abs(powered) ** (1 / power), powered) if power else np.exp(powered)
    return origin + above
