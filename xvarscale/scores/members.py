"""Scores of the members themselves."""

from __future__ import annotations

import numpy as np

from xvarscale.engine import Bins, Term
from xvarscale.kernels.compiled import driver
from xvarscale.kernels.flat import flat
from xvarscale.scores.score import Axis, Score, Scored

_BATCH = 512  # cases whose running sums stay in the first-level cache


class FairCRPS(Score):
    """The CRPS that endless members would have, were they drawn as these R are (Ferro 2014)."""

    name, long_name, power = "crps_ensemble", "fair CRPS of the members", 1
    is_default, needs = True, "members"

    def value(self, case: Scored) -> Term:
        return case.once(_compared)[0]


class RankHistogram(Score):
    """Ties share bins, as does a case that has fewer members than the others."""

    name, long_name = "rank_histogram", "share of the observation's ranks"
    is_default, needs = True, "members"

    @property
    def axes(self) -> dict[str, Axis]:
        ranks = np.arange(1, self.levels.ensemble_size + 2)
        return {"rank": Axis("rank of the observation among the members", ranks)}

    def value(self, case: Scored) -> Term:
        (_, below, tied), ranks = case.once(_compared), self.levels.ensemble_size + 1
        if case.block.size.ndim == 0 and not tied.any():
            return Bins(ranks, below)
        own_ranks = case.block.size + 1
        low, high = below / own_ranks, (below + tied + 1) / own_ranks
        return Bins(ranks, low, high, np.arange(ranks + 1) / ranks)


def _compared(case: Scored) -> np.ndarray:
    """Each case's fair CRPS, and its members below the observation and equal to it."""
    members, shape = case.sorted_members(), case.block.shape
    results = np.empty((3, *shape))
    inputs = flat(case.observed, shape), flat(case.block.size, shape)
    _compare(members.reshape(len(members), -1), *inputs, *results.reshape(3, -1))
    return results


@driver(fastmath={"contract"})
def _compare(
    members: np.ndarray,
    observed: np.ndarray,
    size: np.ndarray,
    crps: np.ndarray,
    below: np.ndarray,
    tied: np.ndarray,
) -> None:
    """CRPS = Σ d · (R − 1 − m if d > 0, else −m) ÷ (R (R − 1)/2), in which nothing cancels.

    Here d is the m-th smallest of R members, counted from 0, less the observation.
    """
    for first in range(0, len(observed), _BATCH):
        stop = min(first + _BATCH, len(observed))
        for i in range(np.uint64(first), np.uint64(stop)):
            crps[i] = below[i] = tied[i] = 0.0
        for m in range(len(members)):
            for i in range(np.uint64(first), np.uint64(stop)):
                d, counts = members[m, i] - observed[i], m < size[i]
                term = d * ((size[i] - 1 if d > 0 else 0.0) - m)
                crps[i] += term if counts else 0.0
                below[i] += 1.0 if counts & (d < 0) else 0.0
                tied[i] += 1.0 if counts & (d == 0) else 0.0
        for i in range(np.uint64(first), np.uint64(stop)):
            crps[i] *= 2 / (size[i] * (size[i] - 1))
