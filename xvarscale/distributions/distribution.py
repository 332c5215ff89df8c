"""`Distribution`: what every product and score asks of a calibrated forecast."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from xvarscale._compat import cached_property
from xvarscale.distributions.tables import look_up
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
_FAR = 6.0  # arcsinh of the furthest z in a table of integrals
_SPAN = 4.0  # scales on either side of a bound, which take half of a table


@dataclass(frozen=True, eq=False)
class Distribution:
    """The forecasts of some cases: (X − origin)^power = location + scale · Z, censored at bounds.

    A subclass gives the cdf and the quantiles of Z. The rest follows, by quadrature unless it
    knows a closed form. Naming a subclass registers it.
    """

    name: ClassVar[str]
    shape_limits: ClassVar[Mapping[str, tuple[float, float]]] = {}  # of its own fields, if fitted
    has_one_shape: ClassVar[bool] = True  # whether Z is the same in all cases

    location: np.ndarray
    scale: np.ndarray
    lower: float = -np.inf
    upper: float = np.inf
    power: float = 1.0  # 0 stands for the logarithm
    origin: float = 0.0

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            DISTRIBUTIONS[cls.name] = cls

    @classmethod
    def standard(cls, **form: Any) -> Self:
        """With location 0 and scale 1: what the forecasts of one variable have in common."""
        return cls(np.zeros(()), np.ones(()), **form)

    def at(self, location: np.ndarray, scale: np.ndarray) -> Self:
        """The same form, for other cases."""
        return replace(self, location=location, scale=scale)

    def powered(self, x: Any) -> Any:
        """Values on the scale of the location. For a logarithm, they stay clear of the origin."""
        return to_power(
            x if self.power else np.maximum(x, self.origin / 2), self.power, self.origin
        )

    @property
    def powered_bounds(self) -> list[float]:
        """The bounds on that scale."""
        return [self.powered(x) if np.isfinite(x) else x for x in (self.lower, self.upper)]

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
        return distance / self.scale

    def cdf(self, x: Any) -> np.ndarray:
        """P(X ≤ x)."""
        return self._censored(self.standard_cdf(self.standardised(x)), x, 0.0, 1.0)

    def exceedance(self, x: Any) -> np.ndarray:
        """P(X > x)."""
        return self._censored(self.standard_survival(self.standardised(x)), x, 1.0, 0.0)

    def quantile(self, probability: Any) -> np.ndarray:
        """The inverse of `cdf`."""
        return self._value(self.standard_quantile(probability))

    def _value(self, z: np.ndarray) -> np.ndarray:
        powered = z * self.scale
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
        """The mean and the stddev.

        If one point at most is special, as a bound or as the origin of a power, they scale with the
        forecast, and one table over the location's distance from that point serves all cases.
        """
        points = {x for x in (self.lower, self.upper) if np.isfinite(x)}
        points |= set() if self.power == 1 else {self.origin}
        if len(points) > 1 or self.power == 0 or not self.has_one_shape:
            return self._integrated_moments()
        point = points.pop() if points else 0.0
        means, stddevs = _moments(*self._shape, self.lower - point, self.upper - point, self.power)
        if self.power == 1 and not self.is_bounded:
            middle = len(means) // 2
            return self.location + _SPAN * means[middle] * self.scale, stddevs[middle] * self.scale
        distance = self.location - point if self.power == 1 else self.location
        size = _SPAN * self.scale + abs(distance)
        position, stretch = distance / np.maximum(size, 1e-300), size ** (1 / self.power - 1)
        mean = point + size * stretch * look_up(means, 1, position)
        return mean, self.scale * stretch * look_up(stddevs, 1, position)

    def _integrated_moments(self) -> tuple[np.ndarray, np.ndarray]:
        median = self.quantile(0.5)
        offset, squares = self._integral(lambda _, x: np.stack([x - median, (x - median) ** 2]))
        return median + offset, np.sqrt(np.maximum(squares - offset**2, 0))

    def crps(self, observed: np.ndarray) -> np.ndarray:
        """∫ (F(x) − [x ≥ y])² dx: twice the mean pinball loss over all quantile levels."""
        if self.power in (1, 0.5, 0.25) and self.has_one_shape:
            return self._tabulated_crps(observed)

        def pinball(level: np.ndarray, x: np.ndarray) -> np.ndarray:
            return (observed - x) * (level - (observed < x))

        return 2 * self._integral(pinball, self.clipped(observed))

    def _tabulated_crps(self, observed: np.ndarray) -> np.ndarray:
        """The miss of a step at z = 0, plus integrals of D, the cdf's difference from that step.

        Under a root, dx/dz is a polynomial in z, so a table for each of its terms serves all cases.
        Below the origin, where a root is mirrored, the polynomial changes its sign.
        """
        within, order = self.clipped(observed), round(1 / self.power)
        step = self._value(np.zeros(()))
        z, middle, lower, upper = (
            np.arcsinh(self.standardised(x)) if np.ndim(x) or np.isfinite(x) else x
            for x in (within, step, self.lower, self.upper)
        )
        is_mirrored = order > 1 and self.lower < self.origin
        origin = np.arcsinh(self.standardised(self.origin)) if is_mirrored else None

        def up_to(table: np.ndarray, end: Any) -> np.ndarray:
            if origin is None:
                return look_up(table, _FAR, end)
            from_origin = look_up(table, _FAR, end) - look_up(table, _FAR, origin)
            return np.where(end < origin, -from_origin, from_origin)

        crps = abs(observed - within) + abs(within - step)
        for k, (plain, squared) in enumerate(_integrals(*self._shape)[:order]):
            area = 2 * (up_to(plain, z) - up_to(plain, middle))
            area += up_to(squared, upper) - up_to(squared, lower)
            factor = order * math.comb(order - 1, k)
            crps += area * (factor * self.location ** (order - 1 - k) * self.scale ** (k + 1))
        return np.maximum(crps, 0)

    @property
    def _shape(self) -> tuple[Any, Any]:
        return type(self), tuple((name, getattr(self, name)) for name in self.shape_limits)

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
        leave. Otherwise each stands in the middle of an equal share of the probability, as it
        always does at a bound: the first choice cuts the tail, and rain totals would fall short.
        """
        exchangeable &= not self.is_bounded

        def standard(rank: np.ndarray) -> np.ndarray:
            level = rank / (block.size + 1) if exchangeable else (rank - 0.5) / block.size
            return self.standard_quantile(level)

        is_shared = self.has_one_shape and not block.size.ndim
        by_rank = standard(np.arange(block.size + 1.0).clip(1)) if is_shared else None
        for member, rank in enumerate(ranks(block.source)):
            if by_rank is None or np.isnan(rank.sum()):
                out[..., member] = self._value(standard(rank))
            else:
                out[..., member] = self._value(by_rank.take(rank.astype(np.intp)))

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
        return bool((self.scale == 0).any())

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


@lru_cache(32)
def _integrals(kind: Any, shape: Any) -> list[np.ndarray]:
    """Those of D zᵏ and D² zᵏ from 0 to each arcsinh(z), for k up to 3."""
    nodes, width = np.linspace(-_FAR, _FAR, 2**15 + 1, retstep=True)
    middles, family = nodes[1:] - width / 2, kind.standard(**dict(shape))
    z = np.sinh(middles)
    difference = np.where(z < 0, family.standard_cdf(z), -family.standard_survival(z))
    parts = np.stack([difference, difference**2]) * width * np.cosh(middles)
    parts[:, abs(difference) < _TAIL] = 0
    sums = [np.pad(parts * z**k, ((0, 0), (1, 0))).cumsum(axis=1) for k in range(4)]
    return [each - each[:, len(nodes) // 2, None] for each in sums]


@lru_cache(32)
def _moments(kind: Any, shape: Any, lower: float, upper: float, power: float) -> Any:
    """The mean and the stddev, in the units of `moments`, at each position from −1 to 1."""
    position = np.linspace(-1, 1, 2**13 + 1).clip(1e-7 - 1, 1 - 1e-7)
    scale = (1 - abs(position)) / _SPAN
    mean, stddev = kind(position, scale, lower, upper, power, **dict(shape))._integrated_moments()
    return mean, stddev / scale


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
    above = powered * np.abs(powered) ** (1 / power - 1) if power else np.exp(powered)
    return origin + above
