"""The Gaussian CRPS of each cell's cases, with the sums that a step toward its minimum needs."""

from __future__ import annotations

import math

import numpy as np

from xvarscale.kernels.compiled import kernel

SUM_COUNT = 12
_VECTORISE = {"reassoc", "contract", "nsz", "arcp"}  # lets sums run in SIMD lanes
_ROOT_PI = math.sqrt(math.pi)
_PEAK = math.sqrt(2 / math.pi)  # twice the normal density at 0
_NEAR = 0.15  # stddevs, within which a Taylor series is used
_FAR = 7.0  # stddevs, past which the normal density is below 1e-11


@kernel(inline="always")
def _normal(z: float) -> tuple[float, float]:
    """``2 φ(z)`` and ``(2 Φ(z) − 1) / z`` for z ≥ 0, within 1e-6.

    Plain arithmetic, as calls to ``exp`` and ``erf`` would keep the loop from vectorising.
    """
    near = min(z, _FAR)
    x = near * near / -128
    bell = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x / 720)))))
    for _ in range(6):  # exp(-z²/2) is exp(x) to the power 64
        bell *= bell
    base, away = 1 + 0.2316419 * near, max(z, _NEAR)
    shared = 1 / (base * away)  # one slow division gives both reciprocals
    t = shared * away  # Abramowitz and Stegun, formula 26.2.17
    series = 0.319381530 + t * (
        -0.356563782 + t * (1.781477937 + t * (-1.821255978 + t * 1.330274429))
    )
    density = _PEAK * bell
    taylor = _PEAK * (1 - z * z * (1 / 6 - z * z / 40))  # the quotient loses digits near 0
    return density, taylor if z < _NEAR else (1 - density * t * series) * shared * base


@kernel(fastmath=_VECTORISE)
def crps_sums(
    mean: np.ndarray,
    variance: np.ndarray,
    error: np.ndarray,
    weight: np.ndarray,
    calibration: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill ``out[:, cell]`` with the fields of `Sums`, from finite arrays over (cell, case).

    ``calibration[:, cell]`` holds centre, bias, tilt, floor and gain: the forecast's mean moves
    by ``bias + tilt * (mean - centre)``, and its variance is ``floor + gain * variance``.
    """
    for cell in range(mean.shape[0]):
        centre, bias, tilt = calibration[0, cell], calibration[1, cell], calibration[2, cell]
        floor, gain = calibration[3, cell], calibration[4, cell]
        crps = pull = pull_x = pull_xx = pull_e = pull_xe = 0.0
        stddev = stddev_f = stddev_ff = slope = slope_f = miss = 0.0
        for case in range(mean.shape[1]):
            w, e, x = weight[cell, case], error[cell, case], mean[cell, case] - centre
            distance = abs(e - bias - tilt * x)
            sigma = math.sqrt(floor + gain * variance[cell, case])
            inverse = 1 / sigma if sigma > 0 else 0.0
            density, secant = _normal(distance * inverse)
            p = w * secant * inverse
            s = w * sigma
            ds = s * (density - 1 / _ROOT_PI)
            f = floor * inverse * inverse
            crps += p * distance * distance + ds if sigma > 0 else w * distance
            miss += w * distance
            pull += p
            pull_x += p * x
            pull_xx += p * x * x
            pull_e += p * e
            pull_xe += p * x * e
            stddev += s
            stddev_f += s * f
            stddev_ff += s * f * f
            slope += ds
            slope_f += ds * f
        out[0, cell], out[1, cell] = crps, miss
        out[2, cell], out[3, cell], out[4, cell] = pull, pull_x, pull_xx
        out[5, cell], out[6, cell] = pull_e, pull_xe
        out[7, cell], out[8, cell], out[9, cell] = stddev, stddev_f, stddev_ff
        out[10, cell], out[11, cell] = slope, slope_f
