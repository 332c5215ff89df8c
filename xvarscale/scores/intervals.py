"""Scores of quantiles and central intervals."""

from __future__ import annotations

from functools import partial

import numpy as np

from xvarscale.engine import Bins, Term
from xvarscale.kernels.compiled import driver
from xvarscale.kernels.flat import per_case
from xvarscale.kernels.sums import quotient
from xvarscale.scores.score import Arrays, Axis, Score, Scored

_DIGITS = 12  # probabilities that agree this far are one edge


class AtQuantiles(Score):
    @property
    def axes(self) -> dict[str, Axis]:
        return {"quantile": Axis("probability of a lower value", self.levels.quantiles)}


class InIntervals(Score):
    @property
    def axes(self) -> dict[str, Axis]:
        return {"interval": Axis("nominal coverage", self.levels.intervals)}


class ShareOfPIT(Score):
    """The share of cases whose probability integral transform, F(y), lies in each of some spans.

    One histogram serves all such scores. Where F jumps at y, the case is spread over the jump.
    """

    def spans(self) -> tuple[np.ndarray, np.ndarray]:
        """The lower and the upper ends."""
        raise NotImplementedError

    @property
    def edges(self) -> np.ndarray:
        spans = (kind(self.levels).spans() for kind in (Coverage, Reliability, PITHistogram))
        return np.unique(np.concatenate([np.ravel(ends) for ends in spans]).round(_DIGITS))

    def terms(self, case: Scored) -> dict[str, Term]:
        edges = self.edges
        return {"pit": Bins(len(edges) - 1, *case.pit, edges)}

    def finish(self, sums: Arrays) -> Arrays:
        spans = np.searchsorted(self.edges, np.round(self.spans(), _DIGITS)).T
        inside = np.stack([sums["pit"][:, first:stop].sum(1) for first, stop in spans], 1)
        return {self.name: quotient(inside, sums["weight"])}


class Coverage(ShareOfPIT, InIntervals):
    name, long_name, is_default = "coverage", "share of observations in the central interval", True

    def spans(self) -> tuple[np.ndarray, np.ndarray]:
        return (1 - self.levels.intervals) / 2, (1 + self.levels.intervals) / 2


class Width(InIntervals):
    name, long_name, power, is_default = "width", "mean width of the central interval", 1, True

    def value(self, case: Scored) -> Term:
        return [partial(case.distribution.width, interval) for interval in self.levels.intervals]


class Reliability(ShareOfPIT, AtQuantiles):
    name, long_name, is_default = "reliability", "share of observations below the quantile", True

    def spans(self) -> tuple[np.ndarray, np.ndarray]:
        return 0 * self.levels.quantiles, self.levels.quantiles


class Pinball(AtQuantiles):
    name, long_name, power, is_default = "pinball", "pinball loss", 1, True

    def value(self, case: Scored) -> Term:
        def loss(level: float) -> np.ndarray:
            return per_case(_pinball, [case.observed, case.distribution.quantile(level)], level)

        return [partial(loss, level) for level in self.levels.quantiles]


@driver
def _pinball(out: np.ndarray, observed: np.ndarray, quantile: np.ndarray, level: float) -> None:
    for i in range(len(out)):
        miss = observed[i] - quantile[i]
        out[i] = miss * (level if miss > 0 else level - 1)


class PITHistogram(ShareOfPIT):
    name, long_name, is_default = "pit_histogram", "share of probability integral transforms", True

    @property
    def axes(self) -> dict[str, Axis]:
        return {"pit": Axis("probability integral transform", np.mean(self.spans(), axis=0))}

    def spans(self) -> tuple[np.ndarray, np.ndarray]:
        edges = np.arange(self.levels.bins + 1) / self.levels.bins
        return edges[:-1], edges[1:]
