"""What all cells say together, and each cell's calibration between that and its own fit."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from xvarscale.methods.emos import local
from xvarscale.methods.emos.cases import Calibration, Cases, divide
from xvarscale.methods.emos.limits import Limit
from xvarscale.methods.emos.local import Line

POOLED_STEPS = 15


class Trust(NamedTuple):
    """How much of each correction is applied to a typical cell, from 0 to 1."""

    pooled_bias: float = 0.0
    pooled_tilt: float = 0.0
    anomaly_tilt: float = 0.0
    local_bias: float = 0.0
    local_tilt: float = 0.0
    local_spread: float = 0.0


class PooledLine(NamedTuple):
    """One regression through all cells. Arrays hold a value for each fold."""

    centre: Any
    bias: Any
    tilt: Any
    anomaly_share: Any  # how far the variation within cells outweighs the prior on a tilt
    anomaly_tilt: Any  # the tilt that this variation alone gives


class PooledSpread(NamedTuple):
    """Variance as ``floor + typical * (the cell's mean stddev)**2 + gain * v``."""

    floor: float
    typical: float
    gain: float


class Typical(NamedTuple):
    """The evidence of the cell to which `Trust` refers."""

    cases: float
    leverage: float


def pool_lines(line: Line, precision: np.ndarray) -> PooledLine:
    """Combine the lines along the last axis."""
    precision = divide(precision, precision.sum(-1, keepdims=True))

    def average(values: np.ndarray) -> np.ndarray:
        return np.vecdot(precision, values)[..., None]

    centre, bias = average(line.centre), average(line.bias)
    x, xx, xe = line.centre - centre, average(line.xx), average(line.xe)
    prior = divide(average(line.noise), line.cases.sum(-1, keepdims=True))
    tilt = divide(xe + average(x * (line.bias - bias)), xx + average(x * x) + prior)
    return PooledLine(centre, bias, tilt, divide(xx, xx + prior), divide(xe, xx + prior))


def leverage(line: Line) -> np.ndarray:
    """The precision of each cell's own tilt."""
    return divide(line.cases * line.xx, line.noise)


def correct_mean(
    line: Line, steady: np.ndarray, pooled: PooledLine, trust: Trust, typical: Typical
) -> tuple[Calibration, np.ndarray]:
    """Each cell's correction, and the degrees of freedom that it took from the cell's cases."""
    tilt = trust.pooled_tilt * pooled.tilt
    bias = trust.pooled_bias * pooled.bias + tilt * (line.centre - pooled.centre)
    tilt = tilt + trust.anomaly_tilt * (pooled.anomaly_tilt - pooled.anomaly_share * tilt)
    of_bias = share(trust.local_bias, line.cases, typical.cases)
    evidence = leverage(line)
    of_tilt = share(trust.local_tilt, evidence, typical.leverage) * evidence / (1 + evidence)
    bias = bias + of_bias * (line.bias - bias)
    tilt = tilt + of_tilt * (divide(line.xe, line.xx) - tilt)
    return Calibration(line.centre, bias, steady * tilt), of_bias + steady * of_tilt


def share(trust: float, evidence: np.ndarray, typical: float) -> np.ndarray:
    """The weight of a cell's own estimate: ``trust`` for a typical cell, more with more data."""
    return divide(trust * evidence, trust * evidence + (1 - trust) * typical)


def pool_spread(
    cases: Cases, corrected: Calibration, cell_variance: np.ndarray | float
) -> PooledSpread:
    """Minimise the CRPS of all cases, each cell in units of its own stddev."""
    sums = cases.sums(corrected._replace(floor=0.0, gain=1.0))
    count = (divide(cases.mass, cases.mass.sum()) * cases.count.sum()).ravel()
    needed = (local.STDDEV_PER_MISS * sums.miss.ravel()) ** 2
    # The floor starts from the calmest cells, which a floor that suits the others would swamp.
    calm = np.quantile(needed[needed > 0], 0.25) if needed.any() else 0.0
    prior = fitted = np.array([calm / 2, 0.5 * np.any(cell_variance), 1.0])
    precision = np.array([local.FLOOR_PRIOR, local.FLOOR_PRIOR, local.GAIN_PRIOR])
    for _ in range(POOLED_STEPS):
        floor = np.broadcast_to(fitted[0] + fitted[1] * cell_variance, cases.mass.shape)
        sums = cases.sums(corrected._replace(floor=floor, gain=fitted[2]))
        f, g, ff, fg, gg = (count * term.ravel() for term in local.derivatives(sums))
        constant = divide(fitted[0], floor.ravel())
        parts = np.stack([constant, 1 - constant])  # of each cell's floor
        gradient = np.append(parts @ f, g.sum()) + precision * local.log_ratio(fitted, prior)
        curvature = np.diag(precision + abs(gradient) / 2)
        curvature[:2, :2] += (parts * ff) @ parts.T
        curvature[2, :2] = curvature[:2, 2] = parts @ fg
        curvature[2, 2] += gg.sum()
        fitted = fitted * np.exp(-np.linalg.solve(curvature, gradient))
    return PooledSpread(*fitted * (1 + 1 / count.sum()))  # a spread from few cases is uncertain


def cell_variance(cases: Cases) -> np.ndarray:
    """Each cell's usual ensemble variance, from stddevs so that a few storms do not set it."""
    return cases.average(np.sqrt(cases.variance)) ** 2


class Spreads(NamedTuple):
    """A cell's own spread and the pooled one, to be blended."""

    own: Calibration
    pooled_floor: np.ndarray
    pooled_gain: float
    freedom: np.ndarray  # the cases not used up by correcting the mean

    @classmethod
    def fit(
        cls, cases: Cases, corrected: Calibration, used: np.ndarray, pooled: PooledSpread
    ) -> Spreads:
        """Fit the cells' own spreads about a mean that took ``used`` degrees of freedom."""
        own = local.fit_spread(cases, corrected, pooled.gain)
        freedom = np.maximum(cases.count - used, 0)
        # New errors exceed the fitted ones, by the error of the correction and by its overfit.
        inflation = (cases.count + used) / np.maximum(freedom, 1)
        own = own._replace(floor=own.floor * inflation, gain=own.gain * inflation)
        floor = pooled.floor + pooled.typical * cell_variance(cases)
        return cls(own, floor, pooled.gain, freedom)

    def blend(self, trust: Trust, typical: Typical) -> Calibration:
        """The whole calibration. Stddevs are averaged, so neither side's extremes prevail."""
        weight = share(trust.local_spread, self.freedom, typical.cases)
        weight *= self.freedom / (1 + self.freedom)

        def between(own: np.ndarray, pooled: np.ndarray | float) -> np.ndarray:
            return (weight * np.sqrt(own) + (1 - weight) * np.sqrt(pooled)) ** 2

        return self.own._replace(
            floor=between(self.own.floor, self.pooled_floor),
            gain=between(self.own.gain, self.pooled_gain),
        )


class Pool(NamedTuple):
    """All that a cell needs to know of the others."""

    line: PooledLine
    spread: PooledSpread
    trust: Trust
    typical: Typical
    limits: list[Limit]
    unseen: np.ndarray  # the published parameters for a cell without cases

    def calibrate(self, cases: Cases, start: np.ndarray) -> np.ndarray:
        """The published parameters of each cell; NaN where it has no cases."""
        line, steady = local.fit_line(cases), local.steadiness(cases, start)
        corrected, used = correct_mean(line, steady, self.line, self.trust, self.typical)
        spreads = Spreads.fit(cases, corrected, used, self.spread)
        calibration = spreads.blend(self.trust, self.typical)
        for limit in self.limits:
            calibration = limit.apply(calibration, cases)
        return np.where(cases.mass > 0, calibration.published(), np.nan)
