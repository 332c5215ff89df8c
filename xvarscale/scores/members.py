"""Scores of the members themselves."""

from __future__ import annotations

import numpy as np

from xvarscale.engine import Bins, Term
from xvarscale.scores.comparing import compare_members
from xvarscale.scores.score import Axis, Score, Scored

_AS_THEY_ARE = (0.0, 1.0, -np.inf, np.inf)


class FairCRPS(Score):
    """The CRPS that endless members would have, were they drawn as these R are (Ferro 2014)."""

    name, long_name, power = "crps_ensemble", "fair CRPS of the members", 1
    is_default, needs = True, "members"

    def value(self, case: Scored) -> Term:
        return case.crps if case.is_reference else case.once(_compared)[0]


class RankHistogram(Score):
    """Ties share bins, as does a case that has fewer members than the others."""

    name, long_name = "rank_histogram", "share of the observation's ranks"
    is_default, needs = True, "members"

    @property
    def axes(self) -> dict[str, Axis]:
        ranks = np.arange(1, self.levels.ensemble_size + 2)
        return {"rank": Axis("rank of the observation among the members", ranks)}

    def value(self, case: Scored) -> Term:
        ranks = self.levels.ensemble_size + 1
        if case.is_reference:
            return Bins(ranks, *case.pit, np.arange(ranks + 1) / ranks)
        _, below, tied = case.once(_compared)
        if case.block.size.ndim == 0 and not tied.any():
            return Bins(ranks, below)
        own_ranks = case.block.size + 1
        low, high = below / own_ranks, (below + tied + 1) / own_ranks
        return Bins(ranks, low, high, np.arange(ranks + 1) / ranks)


def _compared(case: Scored) -> np.ndarray:
    """Each case's fair CRPS, and its members below the observation and equal to it."""
    if case.is_raw or case.of_members.stretches_members:
        return case.rivals[0].once(_of_stretched)[case.rivals.index(case)]
    members = np.empty_like(case.block.source.values, np.result_type(case.block.source.values, "f"))
    case.of_members.members(case.block, members, exchangeable=True)
    return compare_members(case.block.with_members(members), [_AS_THEY_ARE])[0]


def _of_stretched(raw: Scored) -> dict[int, np.ndarray]:
    """Stretching keeps the members' order, so one sort serves all forecasts that do no more."""
    block, stretches = raw.block, dict[int, tuple]({0: _AS_THEY_ARE})
    for index, rival in enumerate(raw.rivals):
        if (form := rival.of_members) is not None and form.stretches_members:
            factor = np.where(block.variance > 0, form.scale / raw.distribution.scale, 1)
            stretches[index] = form.location - factor * block.mean, factor, form.lower, form.upper
    return dict(zip(stretches, compare_members(block, list(stretches.values())), strict=True))
