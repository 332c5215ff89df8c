"""What each cell's own cases say, by minimum CRPS."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from xvarscale.methods.emos.cases import Calibration, Cases, Sums, divide

# For Gaussian errors, against log stddev and in units of the stddev:
CURVATURE = 1 / (2 * np.sqrt(np.pi))  # the CRPS's expected second derivative
NOISE = (2 / np.sqrt(3) - 1) / np.pi  # the variance of its first
STDDEV_PER_MISS = np.sqrt(np.pi / 2)

# Priors on log floor and log gain, as precisions. They matter only with a handful of cases.
FLOOR_PRIOR = 1 / 2**2
GAIN_PRIOR = 1.0
STEPS = 5  # fixed, so that the result is a smooth function of the data


class Line(NamedTuple):
    """A robust regression of each cell's errors on its ensemble means."""

    centre: np.ndarray  # the mean forecast
    bias: np.ndarray  # the mean error
    xx: np.ndarray  # the variance of the forecasts
    xe: np.ndarray  # their covariance with the errors
    noise: np.ndarray  # the variance about the line
    count: np.ndarray
    raw_stddev: np.ndarray  # what the uncorrected mean would need


def fit_line(cases: Cases) -> Line:
    """Reweighted least squares, in turns with the spread that sets the weights."""
    uncorrected = Calibration(centre=cases.average(cases.mean))
    raw = fit_spread(cases, uncorrected, gain=1.0)
    sums = cases.sums(raw)
    raw_stddev, fitted = sums.stddev, raw
    for _ in range(STEPS):
        line = _regress(sums, fitted.centre, cases.count, raw_stddev)
        tilt = divide(line.xe, line.xx + divide(line.noise, line.count))
        fitted = _step(fitted, sums, cases.count, raw)
        fitted = fitted._replace(centre=line.centre, bias=line.bias, tilt=tilt)
        sums = cases.sums(fitted)
    return _regress(sums, fitted.centre, cases.count, raw_stddev)


def _regress(sums: Sums, centre: np.ndarray, count: np.ndarray, raw_stddev: np.ndarray) -> Line:
    x, xx, e, xe = divide(
        np.stack([sums.pull_x, sums.pull_xx, sums.pull_e, sums.pull_xe]), sums.pull
    )
    xx = np.maximum(xx - x * x, 0)
    return Line(centre + x, e, xx, xe - x * e, sums.stddev**2, count, raw_stddev)


def fit_spread(cases: Cases, corrected: Calibration, gain: float) -> Calibration:
    """Add each cell's floor and gain, the gain drawn toward ``gain``, to a corrected mean."""
    sums = cases.sums(corrected._replace(floor=0.0, gain=1.0))
    needed, offered = (STDDEV_PER_MISS * sums.miss) ** 2, sums.stddev**2
    prior = corrected._replace(floor=needed / 2, gain=gain)
    # Start no wider than the errors call for: steps are short.
    fitted = prior._replace(gain=gain / (1 + divide(gain * offered, needed + gain * offered / 20)))
    for _ in range(STEPS):
        fitted = _step(fitted, cases.sums(fitted), cases.count, prior)
    return fitted


def derivatives(sums: Sums) -> tuple[np.ndarray, ...]:
    """Gradient (f, g) and curvature (ff, fg, gg) of one case, in log floor and log gain.

    They are scaled like those of a log likelihood, so that priors can be added.
    """
    unit = divide(CURVATURE / NOISE / 2, sums.stddev)
    bend = unit * CURVATURE / 2
    return (
        unit * sums.slope_f,
        unit * (sums.slope - sums.slope_f),
        bend * sums.stddev_ff,
        bend * (sums.stddev_f - sums.stddev_ff),
        bend * (sums.stddev - 2 * sums.stddev_f + sums.stddev_ff),
    )


def _step(fitted: Calibration, sums: Sums, count: np.ndarray, prior: Calibration) -> Calibration:
    """One Newton step. Adding the gradient's size to the curvature keeps it short."""
    f, g, ff, fg, gg = (count * term for term in derivatives(sums))
    f += FLOOR_PRIOR * log_ratio(fitted.floor, prior.floor)
    g += GAIN_PRIOR * log_ratio(fitted.gain, prior.gain)
    ff += FLOOR_PRIOR + abs(f) / 2
    gg += GAIN_PRIOR + abs(g) / 2
    determinant = ff * gg - fg * fg
    return fitted._replace(
        floor=fitted.floor * np.exp((fg * g - gg * f) / determinant),
        gain=fitted.gain * np.exp((fg * f - ff * g) / determinant),
    )


def log_ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """``log(above / below)``, and 0 where either is 0."""
    ratio = divide(above, below)
    return np.log(np.where(ratio > 0, ratio, 1))
