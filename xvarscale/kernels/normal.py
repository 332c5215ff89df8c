"""The standard normal distribution to about 1e-13, in plain arithmetic that vectorises."""

from __future__ import annotations

import math

import numpy as np
from numpy.polynomial import Chebyshev, chebyshev
from scipy.special import erfcx

from xvarscale.kernels.compiled import step

_PEAK = 1 / math.sqrt(2 * math.pi)
FAR = 9.0  # stddevs, past which the density is below 1e-17
_KNEE = 4.0  # u = (_KNEE − z)/(_KNEE + z) maps z ≥ 0 to (−1, 1]


def _scaled_mills_ratio(u: np.ndarray) -> np.ndarray:
    z = _KNEE * (1 - u) / (1 + u)
    return (_KNEE + z) * math.sqrt(math.pi / 2) * erfcx(z / math.sqrt(2))


_MILLS_FIT = Chebyshev.interpolate(_scaled_mills_ratio, 17)
# Tuples have their length in their type, so LLVM unrolls the loop over them and can vectorise.
_MILLS_SERIES = tuple(chebyshev.cheb2poly(_MILLS_FIT.coef)[::-1].tolist())
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(11, -1, -1))

_inlined = step(forceinline=True, fastmath={"contract"})


@_inlined
def _polynomial(series: tuple[float, ...], x: float) -> float:
    """Horner's rule on even and odd powers apart, which halves the wait for each result."""
    odd = even = 0.0
    for index in range(0, len(series), 2):
        odd = odd * (x * x) + series[index]
        even = even * (x * x) + series[index + 1]
    return odd * x + even


@_inlined
def mills_ratio(z: float) -> float:
    """(1 − Φ(z))/φ(z), for z ≥ 0."""
    inverse = 1 / (_KNEE + z)
    return inverse * _polynomial(_MILLS_SERIES, 2 * _KNEE * inverse - 1)


@_inlined
def normal(z: float) -> tuple[float, float]:
    """φ(z) and Φ(z). NaN counts as +∞."""
    distance = abs(z) if abs(z) < FAR else FAR
    bell = _polynomial(_EXP_SERIES, distance * distance * (-1 / 128))
    for _ in range(6):  # exp(−z²/2) is exp(−z²/128) to the power 64
        bell *= bell
    tail = _PEAK * bell * mills_ratio(distance)
    return _PEAK * bell, tail if z < 0 else 1 - tail
