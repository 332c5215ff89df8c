"""The Gaussian CRPS of each cell's cases, with the sums that a step toward its minimum needs."""

from __future__ import annotations

import math

import numpy as np

from xvarscale.kernels.compiled import kernel
from xvarscale.kernels.normal import normal

SUM_COUNT = 12
_VECTORISE = {"reassoc", "contract", "nsz", "arcp"}  # lets sums run in SIMD lanes
_ROOT_PI = math.sqrt(math.pi)
_NEAR = 1e-4  # stddevs, within which (2 Φ(z) − 1)/z would lose its digits, and is all but constant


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
            z = max(distance * inverse, _NEAR)
            density, below = normal(z)
            p = w * inverse * (2 * below - 1) / z
            s = w * sigma
            ds = s * (2 * density - 1 / _ROOT_PI)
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
