"""A shape whose skew and tails change from case to case."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from xvarscale.distributions.distribution import Distribution


def warp(z: Any, skew: Any, tail: Any, xp: Any = np) -> Any:
    """The sinh-arcsinh map (Jones and Pewsey 2009), through 0 with a slope of 1."""
    return (xp.sinh(tail * xp.arcsinh(z) + skew) - xp.sinh(skew)) / (tail * xp.cosh(skew))


@dataclass(frozen=True, eq=False, kw_only=True)
class Warped(Distribution):
    """Z is the `warp` of another distribution's. A skew of 0 and a tail of 1 leave that alone."""

    has_one_shape = False

    base: Distribution
    skew: np.ndarray
    tail: np.ndarray

    @classmethod
    def of(cls, base: Distribution, skew: np.ndarray, tail: np.ndarray) -> Warped:
        """With the location, the scale and the power of ``base``."""
        form: dict[str, Any] = {
            "power": base.power,
            "origin": base.origin,
            "skew": skew,
            "tail": tail,
        }
        return cls(base.location, base.scale, base=base, **form)

    def standard_quantile(self, probability: Any) -> np.ndarray:
        return warp(self.base.standard_quantile(probability), self.skew, self.tail)

    def standard_cdf(self, z: np.ndarray) -> np.ndarray:
        return self.base.standard_cdf(self._unwarped(z))

    def standard_survival(self, z: np.ndarray) -> np.ndarray:
        return self.base.standard_survival(self._unwarped(z))

    def standard_log_cdf(self, z: np.ndarray) -> np.ndarray:
        return self.base.standard_log_cdf(self._unwarped(z))

    def standard_log_survival(self, z: np.ndarray) -> np.ndarray:
        return self.base.standard_log_survival(self._unwarped(z))

    def standard_log_density(self, z: np.ndarray) -> np.ndarray:
        inner, skew = self._unwarped(z), self.skew
        slope = np.cosh(self.tail * np.arcsinh(inner) + skew) / (np.cosh(skew) * np.hypot(1, inner))
        return self.base.standard_log_density(inner) - np.log(slope)

    def _unwarped(self, z: np.ndarray) -> np.ndarray:
        skew, tail = self.skew, self.tail
        return np.sinh((np.arcsinh(z * tail * np.cosh(skew) + np.sinh(skew)) - skew) / tail)
