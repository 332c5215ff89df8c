"""How far to trust each correction, judged on start times left out of its fit."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from xvarscale.methods.emos import local, pooling
from xvarscale.methods.emos.cases import Calibration, Cases, divide
from xvarscale.methods.emos.pooling import Pool, Spreads, Trust, Typical

FOLDS = 5
LEVELS = np.array([0, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95, 1])
CAUTION = 0.0


def tune(cases: Cases, start: np.ndarray) -> Pool | None:
    """Learn the pool from a sample of cells; None if they have no cases."""
    if not cases.mass.any():
        return None
    train, test = _folds(cases, start)
    raw = local.fit_spread(cases, Calibration(), gain=1.0)
    per_weight = divide(1, _units(cases.sums(raw).stddev, cases.count))
    lines = local.fit_line(train)
    pooled_lines = pooling.pool_lines(lines, train.mass * per_weight)
    trained = train.mass > 0
    typical = Typical(
        divide(train.count.sum(), trained.sum()),
        divide(pooling.leverage(lines).sum(), trained.sum()),
    )

    def score(calibration: Calibration) -> np.ndarray:
        return np.vecdot(test.sums(calibration).crps, test.mass * per_weight)

    def corrected(trust: Trust) -> Calibration:
        fitted, _ = pooling.correct_mean(lines, pooled_lines, trust, typical)
        return fitted._replace(floor=raw.floor, gain=raw.gain)

    trust = Trust()
    for name in Trust._fields[:2]:
        trust = _choose(trust, name, lambda trust: score(corrected(trust)))
    unseen_spread = pooling.pool_spread(test, corrected(trust), 0.0)
    line = pooling.pool_lines(local.fit_line(cases), cases.mass * per_weight)
    unseen = Calibration(
        line.centre,
        trust.pooled_bias * line.bias,
        trust.pooled_tilt * line.tilt,
        unseen_spread.floor,
        unseen_spread.gain,
    )
    for name in Trust._fields[2:5]:
        trust = _choose(trust, name, lambda trust: score(corrected(trust)))

    held_out, used = pooling.correct_mean(lines, pooled_lines, trust, typical)
    variance = np.where(trained, pooling.cell_variance(train), pooling.cell_variance(cases))
    spread = pooling.pool_spread(test, held_out, variance)
    spreads = Spreads.fit(train, held_out, used, spread)
    trust = _choose(
        trust, "local_spread", lambda trust: score(spreads.blend(trust.local_spread, typical))
    )
    return Pool(line, spread, trust, typical, unseen.published().ravel())


def _folds(cases: Cases, start: np.ndarray) -> tuple[Cases, Cases]:
    """The cases outside and inside each of a few runs of consecutive start times."""
    present = np.flatnonzero(cases.weight.any(axis=0))
    starts, rank = np.unique(start[present], return_inverse=True)
    folds = min(FOLDS, starts.size)
    inside = rank * folds // starts.size == np.arange(folds)[:, None]

    def take(chosen: np.ndarray) -> Cases:
        positions = np.full((folds, chosen.sum(axis=1).max()), -1)
        for row, mask in zip(positions, chosen, strict=True):
            row[: mask.sum()] = present[mask]
        return cases.take(positions)

    return take(~inside), take(inside)


def _units(stddev: np.ndarray, count: np.ndarray) -> np.ndarray:
    """The scale in which each cell is scored, so that a brook counts as much as a river.

    Few cases give a scale that is mostly luck, so it is drawn toward that of the others.
    """
    if not stddev.any():
        return stddev
    usual = np.exp(np.log(stddev[stddev > 0]).mean())
    return usual * (stddev / usual) ** (count / (count + 2))


def _choose(trust: Trust, name: str, score: Callable[[Trust], np.ndarray]) -> Trust:
    """Set one field to the level that scores best in the folds."""
    candidates = [trust._replace(**{name: level}) for level in LEVELS]
    scores = np.array([score(candidate) for candidate in candidates])
    change = scores - scores[0]
    doubt = change.std(axis=1) * np.sqrt(change.shape[1])
    cost = change.sum(axis=1) + CAUTION * doubt + 1e-6 * scores[0].sum() * LEVELS
    return candidates[np.argmin(cost)]
