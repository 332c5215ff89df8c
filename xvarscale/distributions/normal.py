"""The normal distribution."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from xvarscale.distributions.distribution import Distribution
from xvarscale.distributions.tables import is_tensor
from xvarscale.kernels.compiled import driver, step
from xvarscale.kernels.flat import per_case
from xvarscale.kernels.normal import FAR, normal
from xvarscale.kernels.stretch import stretch

if TYPE_CHECKING:
    from xvarscale.engine import Block

_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2
_ONE_OVER_ROOT_PI = 1 / math.sqrt(math.pi)


class Normal(Distribution):
    """Z is a standard Gaussian."""

    name = "normal"

    def standard_cdf(self, z: np.ndarray) -> np.ndarray:
        if is_tensor(z):
            from scipy.special import ndtr

            return ndtr(z)
        return per_case(_cdf, [z], 1.0)

    def standard_survival(self, z: np.ndarray) -> np.ndarray:
        return per_case(_cdf, [z], -1.0)

    def standard_quantile(self, probability: Any) -> np.ndarray:
        from scipy.special import ndtri

        return ndtri(probability)

    def standard_log_cdf(self, z: np.ndarray) -> np.ndarray:
        from scipy.special import log_ndtr

        return log_ndtr(z)

    def standard_log_survival(self, z: np.ndarray) -> np.ndarray:
        return self.standard_log_cdf(-z)

    def standard_log_density(self, z: np.ndarray) -> np.ndarray:
        return -0.5 * z * z - _LOG_ROOT_TWO_PI

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        return (self.location, self.scale) if self.stretches_members else super().moments()

    def crps(self, observed: np.ndarray) -> np.ndarray:
        if self.power != 1:
            return super().crps(observed)
        return per_case(_crps, [observed, self.location, self.scale], self.lower, self.upper)

    @property
    def stretches_members(self) -> bool:
        return self.power == 1 and not self.is_bounded

    def members(self, block: Block, out: np.ndarray, *, exchangeable: bool) -> None:
        """Move the raw members to the location, and stretch them until they have the scale."""
        if not self.stretches_members:
            return super().members(block, out, exchangeable=exchangeable)
        factor, bounds = self.scale / np.sqrt(block.variance), (self.lower, self.upper)
        stretch(block.source, self.location - block.mean, factor, bounds, out)


class ScaledEnsemble(Normal):
    """The Gaussian that stands for an ensemble, whose moments are those from before censoring."""

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        return self.clipped(self.location), self.scale

    @property
    def stretches_members(self) -> bool:
        return True


@driver(fastmath={"contract"})
def _cdf(out: np.ndarray, z: np.ndarray, sign: float) -> None:
    for i in range(len(out)):
        probability = normal(sign * z[i])[1] * (sign * z[i] > -FAR)
        out[i] = np.nan if np.isnan(z[i]) else probability


@driver(fastmath={"contract"})
def _crps(
    out: np.ndarray,
    observed: np.ndarray,
    location: np.ndarray,
    scale: np.ndarray,
    lower: float,
    upper: float,
) -> None:
    """σ [z (2Φ(z) − 1) + 2φ(z) − 1/√π], less what censoring removes (Jordan et al. 2019)."""
    for i in range(len(out)):
        within = min(max(observed[i], lower), upper)
        error = within - location[i]
        density, below = normal(error / scale[i])
        crps = error * (2 * below - 1) + scale[i] * (2 * density - _ONE_OVER_ROOT_PI)
        out[i] = crps + abs(observed[i] - within)
    for i in range(len(out) if lower > -np.inf else 0):
        out[i] -= _integral_of_squared_cdf(lower - location[i], scale[i])
    for i in range(len(out) if upper < np.inf else 0):
        out[i] -= _integral_of_squared_cdf(location[i] - upper, scale[i])


@step(forceinline=True, fastmath={"contract"})
def _integral_of_squared_cdf(end: float, scale: float) -> float:
    """∫ Φ(x/σ)² dx, from −∞ to ``end``."""
    density, below = normal(end / scale)
    pairs = normal(math.sqrt(2) * end / scale)[1] * _ONE_OVER_ROOT_PI
    return end * below * below + scale * (2 * density * below - pairs)
