"""Scores of the probability p of an event, "above a threshold", whose outcome o is 1 or 0."""

from __future__ import annotations

from typing import Any

import numpy as np

from xvarscale.align.thresholds import thresholds_in
from xvarscale.engine import Bins, Term
from xvarscale.kernels.compiled import driver
from xvarscale.kernels.flat import flat, per_case
from xvarscale.kernels.sums import quotient
from xvarscale.scores.comparing import count_above
from xvarscale.scores.score import Arrays, Axis, Output, Score, Scored

_NUDGE = 1e-9  # so that rounding leaves a share of members, such as 7/10, in its own bin
_BY_THRESHOLD = ("forecast", "threshold")


def _as_stored(thresholds: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Rounded as the data were: 0.1 mm in float32 is not above 0.1."""
    return thresholds.astype(dtype) if dtype.kind == "f" else thresholds


def probabilities(case: Scored, key: str) -> list[np.ndarray]:
    """p at each threshold. For raw members, it is their share."""
    slab, thresholds = case.block, thresholds_in(case.block, key)
    if case.is_raw and slab.size.any():
        counts = slab.get(f"{key} members")  # where only the moments are left
        return list((count_above(slab, thresholds) if counts is None else counts) / slab.size)
    if case.is_raw or case.is_reference:
        stored = slab.source.values if case.is_raw else slab["observed"]
        thresholds = _as_stored(thresholds, stored.dtype)
    return [case.distribution.exceedance(x) for x in thresholds.astype(float)]


def _outcomes(case: Scored, key: str) -> list[np.ndarray]:
    thresholds = _as_stored(thresholds_in(case.block, key), case.block["observed"].dtype)
    return [(case.observed > x).astype(float) for x in thresholds.astype(float)]


def events(case: Scored, key: str = "thresholds") -> list[tuple[np.ndarray, np.ndarray]]:
    """p and o at each threshold."""
    outcomes = case.rivals[0].once(_outcomes, key)
    return list(zip(case.once(probabilities, key), outcomes, strict=True))


def brier_scores(case: Scored, key: str = "thresholds") -> list[np.ndarray]:
    """At each threshold."""
    shape = case.block.shape
    unfairness = flat(np.where(case.size > 1, 1 / (case.size - 1), 0), shape).reshape(shape)
    return [per_case(_brier, [p, o, unfairness]) for p, o in events(case, key)]


@driver
def _brier(out: np.ndarray, p: np.ndarray, o: np.ndarray, unfairness: np.ndarray) -> None:
    for i in range(len(out)):
        out[i] = (p[i] - o[i]) ** 2 - p[i] * (1 - p[i]) * unfairness[i]


class OfEvents(Score):
    is_default, needs = True, "thresholds"

    @property
    def axes(self) -> dict[str, Axis]:
        return {"threshold": self.levels.thresholds}

    def table(self, sums: np.ndarray) -> np.ndarray:
        """A histogram for each threshold, over (forecast, threshold, bin, *cells)."""
        return sums.reshape(len(sums), len(self.levels.thresholds.labels), -1, *sums.shape[2:])


class Brier(OfEvents):
    """(p − o)², less p (1 − p)/(R − 1) for R members, which makes it fair (Ferro 2014)."""

    name, long_name = "brier", "Brier score"

    def value(self, case: Scored) -> Term:
        return case.once(brier_scores)


class BrierParts(OfEvents):
    """Brier = reliability − resolution + uncertainty (Murphy 1973), from bins of p.

    Resolution takes up what varies within the bins (Stephenson et al. 2008), so the sum is exact.
    """

    name = "brier_parts"

    @property
    def axes(self) -> dict[str, Axis]:
        centres = (np.arange(self.levels.bins) + 0.5) / self.levels.bins
        return super().axes | {"probability_bin": Axis("forecast probability", centres)}

    @property
    def outputs(self) -> dict[str, Output]:
        binned = (*_BY_THRESHOLD, "probability_bin")
        return {
            **{
                f"brier_{part}": Output(f"{part} of the Brier score", 0, _BY_THRESHOLD)
                for part in ("reliability", "resolution", "uncertainty")
            },
            "base_rate": Output("share of the cases with the event", 0, _BY_THRESHOLD),
            "forecast_probability": Output("mean probability in the bin", 0, binned),
            "observed_frequency": Output("share of the bin's cases with the event", 0, binned),
            "probability_share": Output("share of the cases in the bin", 0, binned),
        }

    def terms(self, case: Scored) -> dict[str, Term]:
        size, terms = self.levels.bins, dict[str, Any](n=[], p=[], o=[])
        for p, o in events(case):
            place = np.minimum(p * size + _NUDGE, size - 1)
            for name, value in (("n", 1.0), ("p", p), ("o", o)):
                terms[name].append(Bins(size, place, value))
        return terms | {Brier.name: case.once(brier_scores)}

    def finish(self, sums: Arrays) -> Arrays:
        n, p, o = (self.table(sums[name]) for name in "npo")
        total = n.sum(2)
        base_rate = quotient(o.sum(2), total)
        reliability = quotient(np.nansum(quotient((p - o) ** 2, n), 2), total)
        uncertainty = base_rate * (1 - base_rate)
        return {
            "brier_reliability": reliability,
            "brier_resolution": reliability + uncertainty - quotient(sums[Brier.name], total),
            "brier_uncertainty": uncertainty,
            "base_rate": base_rate,
            "forecast_probability": quotient(p, n),
            "observed_frequency": quotient(o, n),
            "probability_share": quotient(n, total[:, :, None]),
        }


class ROCArea(OfEvents):
    """The area under the hit rate against the false alarm rate, of warnings where p ≥ a level."""

    name, long_name = "roc_area", "area under the ROC curve"
    PER_MILLE = np.array([0, 1, 3, 10, 20, 35, *range(50, 951, 50), 980, 990, 1000])
    PLACES = np.searchsorted(PER_MILLE, np.arange(1001), "right") - 1.0

    @property
    def axes(self) -> dict[str, Axis]:
        levels = Axis("lowest probability that gives a warning", self.PER_MILLE / 1000)
        return super().axes | {"warning_level": levels}

    @property
    def outputs(self) -> dict[str, Output]:
        curve = (*_BY_THRESHOLD, "warning_level")
        return {
            self.name: Output(self.long_name, 0, _BY_THRESHOLD),
            "hit_rate": Output("share of the events that had a warning", 0, curve),
            "false_alarm_rate": Output("share of the other cases that had a warning", 0, curve),
        }

    def value(self, case: Scored) -> Term:
        size, tables = len(self.PER_MILLE), []
        for p, o in events(case):
            place = self.PLACES.take((1000 * p + _NUDGE).astype(int), mode="clip")
            tables.append(Bins(2 * size, place + size * o))
        return tables

    def finish(self, sums: Arrays) -> Arrays:
        without, within = np.split(self.table(sums[self.name]), 2, axis=2)
        warned = (np.flip(np.flip(cases, 2).cumsum(2), 2) for cases in (without, within))
        false_alarms, hits = (quotient(cases, cases[:, :, :1]) for cases in warned)
        heights = hits - quotient(within, within.sum(2, keepdims=True)) / 2  # of the trapezoids
        area = quotient((without * heights).sum(2), without.sum(2))
        return {self.name: area, "hit_rate": hits, "false_alarm_rate": false_alarms}

    @classmethod
    def pooled(cls, result: Any, mean: Any) -> Any:
        return None


class RPS(Score):
    """The sum of the Brier scores at the edges between the categories."""

    name, long_name, is_default, needs = "rps", "ranked probability score", True, "edges"

    def value(self, case: Scored) -> Term:
        return case.once(ranked_probability_score)


def ranked_probability_score(case: Scored) -> np.ndarray:
    """Of each case."""
    first, *others = brier_scores(case, "edges")
    return sum(others, first)
