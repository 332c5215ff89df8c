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
LINE_STEPS, SPREAD_STEPS = 6, 5  # fixed, so that the result is a smooth function of the data

CHANCE = 2**2  # a trend counts beyond two standard errors
REACH = 12 * 0.75**2  # a trend's squared anomaly a quarter of the record ahead, over its variance


class Line(NamedTuple):
    """A robust regression of each cell's errors on its ensemble means."""

    centre: np.ndarray  # the mean forecast
    bias: np.ndarray  # the mean error
    xx: np.ndarray  # the variance of the forecasts
    xe: np.ndarray  # their covariance with the errors
    noise: np.ndarray  # the variance about the line
    cases: np.ndarray


def fit_line(cases: Cases) -> Line:
    """Reweighted least squares, in turns with the spread that sets the weights."""
    uncorrected = Calibration(centre=cases.average(cases.mean))
    fitted = raw = fit_spread(cases, uncorrected, gain=1.0, steps=1)
    for _ in range(LINE_STEPS):
        sums = cases.sums(fitted)
        line = _regress(sums, fitted.centre, cases.count)
        # A prior of stddev 1 keeps a tilt from chasing forecasts that hardly vary.
        tilt = divide(line.xe, line.xx + divide(line.noise, line.cases))
        fitted = _step(fitted, sums, cases.count, raw)
        fitted = fitted._replace(centre=line.centre, bias=line.bias, tilt=tilt)
    return _regress(cases.sums(fitted), fitted.centre, cases.count)


def _regress(sums: Sums, centre: np.ndarray, count: np.ndarray) -> Line:
    moments = np.stack([sums.pull_x, sums.pull_xx, sums.pull_e, sums.pull_xe])
    x, xx, e, xe = divide(moments, sums.pull)
    return Line(centre + x, e, np.maximum(xx - x * x, 0), xe - x * e, sums.stddev**2, count)


def steadiness(cases: Cases, start: np.ndarray) -> np.ndarray:
    """The share of each cell's coming forecast anomalies that is not a trend running on.

    Along a trend, a tilt cannot be told from an error that drifts, and would be extrapolated.
    """
    time = start.astype(float)
    x = cases.mean - cases.average(cases.mean)[:, None]
    weighted = cases.weight * x
    span = cases.average(time**2) - cases.average(time) ** 2
    explained = divide(np.vecdot(weighted, time) ** 2, span * np.vecdot(weighted, x))
    trend = np.clip(explained - divide(CHANCE, cases.count), 0, 1)
    return (1 - trend) / (1 - trend + REACH * trend)


def fit_spread(
    cases: Cases, corrected: Calibration, gain: float, steps: int = SPREAD_STEPS
) -> Calibration:
    """Add each cell's floor and gain, the gain drawn toward ``gain``, to a corrected mean."""
    sums = cases.sums(corrected._replace(floor=0.0, gain=1.0))
    needed, offered = (STDDEV_PER_MISS * sums.miss) ** 2, sums.stddev**2
    prior = corrected._replace(floor=needed / 2, gain=gain)
    # Start no wider than the errors call for: steps are short.
    fitted = prior._replace(gain=gain / (1 + divide(gain * offered, needed + gain * offered / 20)))
    for _ in range(steps):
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
