"""The folds on which a fit makes its choices, and the rule by which it chooses."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

FOLDS = 10
GAP = 25  # starts on either side of a fold that do not train it, but no more than two folds
CONFIDENCE = 0.8


class Folds(NamedTuple):
    """Runs of consecutive starts."""

    firsts: np.ndarray  # the first start of each fold but the first
    trains: np.ndarray  # over (fit, fold)

    @classmethod
    def of(cls, starts: np.ndarray) -> Folds:
        """Cut distinct starts into even runs. A lone start is its own training."""
        count = min(FOLDS, starts.size)
        # Errors persist, so the starts next to a fold would give its errors away.
        gap = min(round(GAP * FOLDS / starts.size), 2) if count == FOLDS else 0
        apart = abs(np.arange(count)[:, None] - np.arange(count)) > gap
        trains = np.vstack([apart | (count == 1), np.ones(count)])
        return cls(starts[np.arange(1, count) * starts.size // count], trains)

    def edges(self, start: np.ndarray) -> np.ndarray:
        """Where each fold begins among cases in order of start, and where the last one ends."""
        return np.array([0, *np.searchsorted(start, self.firsts), start.size], np.uint64)


def surest(losses: np.ndarray, tie: float = 0.0) -> int:
    """Given losses by (candidate, fold), the one with the best lower limit of gain on the first."""
    gains, folds = losses[0] - losses, losses.shape[1]
    if folds < 2:
        return 0
    total = gains.sum(axis=1)
    scatter = gains - total[:, None] / folds
    doubt = stdtrit(folds - 1, CONFIDENCE) * np.sqrt(np.vecdot(scatter, scatter) / (1 - 1 / folds))
    return int(np.argmax(total - doubt - tie * np.arange(len(gains))))
