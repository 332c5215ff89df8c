"""The sinh-arcsinh distribution (Jones and Pewsey 2009): a normal with a skew and other tails."""

from __future__ import annotations

from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import numpy as np

from xvarscale._compat import cached_property
from xvarscale.distributions.distribution import Distribution
from xvarscale.distributions.normal import Normal

_NORMAL = Normal(np.zeros(()), np.ones(()))


@dataclass(frozen=True, eq=False)
class Skewed(Distribution):
    """Z is sinh(tail · arcsinh(N) + skew) for a standard normal N, at mean 0 and variance 1."""

    name = "skewed"
    shape_limits = MappingProxyType({"skew": (-1.0, 1.0), "tail": (0.7, 2.0)})

    skew: float = 0.0
    tail: float = 1.0

    def standard_cdf(self, z: np.ndarray) -> np.ndarray:
        return _NORMAL.standard_cdf(self._to_normal(z))

    def standard_survival(self, z: np.ndarray) -> np.ndarray:
        return _NORMAL.standard_survival(self._to_normal(z))

    def standard_quantile(self, probability: Any) -> np.ndarray:
        mean, stddev = self._unscaled
        normal = _NORMAL.standard_quantile(probability)
        return (np.sinh(self.tail * np.arcsinh(normal) + self.skew) - mean) / stddev

    def standard_log_cdf(self, z: np.ndarray) -> np.ndarray:
        return _NORMAL.standard_log_cdf(self._to_normal(z))

    def standard_log_survival(self, z: np.ndarray) -> np.ndarray:
        return _NORMAL.standard_log_survival(self._to_normal(z))

    def standard_log_density(self, z: np.ndarray) -> np.ndarray:
        (mean, stddev), normal = self._unscaled, self._to_normal(z)
        slope = stddev / self.tail * np.hypot(1, normal) / np.hypot(1, mean + stddev * z)
        return _NORMAL.standard_log_density(normal) + np.log(slope)

    def _to_normal(self, z: np.ndarray) -> np.ndarray:
        mean, stddev = self._unscaled
        return np.sinh((np.arcsinh(mean + stddev * z) - self.skew) / self.tail)

    @cached_property
    def _unscaled(self) -> tuple[float, float]:
        """The mean and the stddev before scaling, from E cosh(q · arcsinh N)."""
        from scipy.special import kv

        q = np.array([self.tail, 2 * self.tail])
        cosh = np.exp(0.25) / np.sqrt(8 * np.pi) * (kv((q + 1) / 2, 0.25) + kv((q - 1) / 2, 0.25))
        mean = np.sinh(self.skew) * cosh[0]
        return mean, np.sqrt((np.cosh(2 * self.skew) * cosh[1] - 1) / 2 - mean**2)
