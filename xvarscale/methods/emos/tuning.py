"""How far to trust each correction, judged on start times left out of its fit."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from xvarscale.methods.emos import local, pooling
from xvarscale.methods.emos.cases import Calibration, Cases, divide
from xvarscale.methods.emos.limits import Bounds, find_limits
from xvarscale.methods.emos.pooling import Pool, Spreads, Trust, Typical

FOLDS = 5
LEVELS = np.array([0, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95, 1])
TIE = 1e-9  # of the score: a gain below this is rounding


def tune(cases: Cases, start: np.ndarray, bounds: Bounds) -> Pool | None:
    """Learn the pool from a sample of cells; None if they have no cases."""
    if not cases.mass.any():
        return None
    trial = _Trial(cases, start)
    line = pooling.pool_lines(local.fit_line(cases), cases.mass * trial.per_unit**2)

    shifted = _choose(Trust(), ["pooled_bias"], trial.score_mean)

    # A cell never seen has no centre and no usual spread: it gets the pooled line alone.
    trust = _choose(shifted, ["pooled_tilt"], trial.score_mean)
    floor, _, gain = pooling.pool_spread(trial.test, trial.correct(trust)[0], 0.0)
    tilt = trust.pooled_tilt * line.tilt * np.average(trial.steady, weights=cases.mass)
    unseen = Calibration(line.centre, trust.pooled_bias * line.bias, tilt, floor, gain)

    # The local bias goes first, or a tilt would stand in for it, and again once tilts are known.
    order = ["local_bias", "pooled_tilt", "anomaly_tilt", "local_bias", "local_tilt"]
    trust = _choose(shifted, order, trial.score_mean)
    corrected, used = trial.correct(trust)
    spread = pooling.pool_spread(trial.test, corrected, pooling.cell_variance(trial.train))
    spreads = Spreads.fit(trial.train, corrected, used, spread)
    trust = _choose(
        trust, ["local_spread"], lambda trust: trial.score(spreads.blend(trust, trial.typical))
    )
    limits = find_limits(cases, bounds)
    return Pool(line, spread, trust, trial.typical, limits, unseen.published().ravel())


class _Trial:
    """The cells' lines fitted without each fold, and scores on the cases inside it."""

    def __init__(self, cases: Cases, start: np.ndarray) -> None:
        self.train, self.test = _folds(cases, start)
        self.raw = local.fit_spread(cases, Calibration(), gain=1.0)
        self.per_unit = 1 / _units(cases.sums(self.raw).stddev, cases.count)
        self.steady = local.steadiness(cases, start)
        self.lines = local.fit_line(self.train)
        self.pooled = pooling.pool_lines(self.lines, self.train.mass * self.per_unit**2)
        evidence = np.array([self.train.count.sum(), pooling.leverage(self.lines).sum()])
        self.typical = Typical(*divide(evidence, np.count_nonzero(self.train.mass)))

    def correct(self, trust: Trust) -> tuple[Calibration, np.ndarray]:
        return pooling.correct_mean(self.lines, self.steady, self.pooled, trust, self.typical)

    def score(self, calibration: Calibration) -> np.ndarray:
        """The total CRPS of each fold."""
        return np.vecdot(self.test.sums(calibration).crps, self.test.mass * self.per_unit)

    def score_mean(self, trust: Trust) -> np.ndarray:
        """Means are compared under the spread of the raw errors, which favours none of them."""
        corrected, _ = self.correct(trust)
        return self.score(corrected._replace(floor=self.raw.floor, gain=self.raw.gain))


def _folds(cases: Cases, start: np.ndarray) -> tuple[Cases, Cases]:
    """The cases away from and inside each of a few runs of consecutive start times."""
    present = np.flatnonzero(cases.weight.any(axis=0))
    starts, rank = np.unique(start[present], return_inverse=True)
    folds = min(FOLDS, starts.size)
    edges = -(np.arange(folds + 1)[:, None] * starts.size // -folds)  # rounded up
    # Errors persist, so starts next to a fold would give away its errors: half a fold is skipped.
    gap = starts.size // (2 * FOLDS)
    inside = (rank >= edges[:-1]) & (rank < edges[1:])
    away = (rank < edges[:-1] - gap) | (rank >= edges[1:] + gap)

    def take(chosen: np.ndarray) -> Cases:
        positions = np.full((folds, chosen.sum(axis=1).max()), -1)
        for row, mask in zip(positions, chosen, strict=True):
            row[: mask.sum()] = present[mask]
        return cases.take(positions)

    return take(away), take(inside)


def _units(stddev: np.ndarray, count: np.ndarray) -> np.ndarray:
    """The scale in which each cell is scored, so that a brook counts as much as a river."""
    if not stddev.any():
        return np.ones_like(stddev)
    # A cell that is all but exact, such as a desert, must count, but not outweigh all others.
    stddev = np.maximum(stddev, np.quantile(stddev[stddev > 0], 0.1))
    # Few cases give a scale that is mostly luck, so it is drawn toward that of the others.
    usual = np.exp(np.average(np.log(stddev), weights=count))
    return usual * (stddev / usual) ** (count / (count + 2))


def _choose(trust: Trust, names: list[str], score: Callable[[Trust], np.ndarray]) -> Trust:
    """Set each field in turn to the level whose gain, less its scatter over folds, is largest."""
    for name in names:
        candidates = [trust._replace(**{name: level}) for level in LEVELS]
        scores = np.array([score(candidate) for candidate in candidates])
        gains = scores[0] - scores
        standard_error = gains.std(axis=1) * np.sqrt(gains.shape[1])
        merit = gains.sum(axis=1) - standard_error - TIE * scores[0].sum() * LEVELS
        trust = candidates[np.argmax(merit)]
    return trust
