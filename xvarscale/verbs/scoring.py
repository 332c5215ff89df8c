"""Scoring one variable's raw forecast beside any number of calibrations, in one pass over it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import xarray as xr

from xvarscale.cases import Cases
from xvarscale.engine import Block, Sums, Term, as_moments, map_cases, sum_cases, tally
from xvarscale.kernels.ranking import sorted_members
from xvarscale.kernels.sums import Partial, combine
from xvarscale.scores import Output, Score, Scored
from xvarscale.verbs.calibration import Calibration, raw_distribution

_KEEPS = ("cells", "cells and folds", "nothing")
COUNTS = {
    "count": Output("cases scored", 0, (), np.int64),
    "weight": Output("total weight of the cases scored", 0, ()),
}


@dataclass(frozen=True, eq=False)
class Scoring:
    """What each block of cases is to work out."""

    scores: Sequence[Score]
    calibrations: Sequence[Calibration]
    of_members: Sequence[Calibration]  # the same, as `rescale` applies them
    kept: tuple[bool, ...]

    def __call__(self, block: Block) -> tuple[Partial, ...]:
        kinds = [Sums(self.kept), Sums(self.kept, "fold"), Sums((False,) * len(self.kept))]
        return tally(self._terms, [kinds[_KEEPS.index(keeps)] for keeps in self.keeps], block)

    @property
    def keeps(self) -> list[str]:
        """The kinds of sums that are needed."""
        return [each for each in _KEEPS if each in ("cells", *(s.keeps for s in self.scores))]

    def forecasts(self, slab: Block) -> tuple[list[Scored], np.ndarray]:
        """The forecasts of a slab, and the weights of the cases that all of them have."""
        raw_members = cache(partial(sorted_members, slab.source))
        rivals: list[Scored] = []
        rivals.append(Scored(slab, raw_distribution(slab, slab["bounds"]), rivals, raw_members))
        for index, calibration in enumerate(self.calibrations):
            members = partial(self._members, index, slab, raw_members)
            rivals.append(Scored(slab, calibration.distribution(slab), rivals, members))
        total = slab.observed + slab.variance
        for rival in rivals[1:]:
            total += rival.distribution.location
            total += rival.distribution.scale
        return rivals, np.isfinite(total) * slab.weight

    def _members(self, index: int, slab: Block, raw_members: Any) -> np.ndarray:
        """Calibration keeps the members' order, so one sort serves all forecasts."""
        members, ordered = np.empty_like(raw_members()), np.moveaxis(raw_members(), 0, -1)
        self.of_members[index].write_members(
            slab.with_members(ordered), np.moveaxis(members, 0, -1)
        )
        return members

    def _terms(self, slab: Block) -> tuple[np.ndarray, list[Any]]:
        rivals, weight = self.forecasts(slab)

        def terms(keeps: str) -> Iterator[tuple[str, list[Term]]]:
            yield "weight", [np.ones(slab.shape)]
            if keeps == "cells" and slab.get("weight") is not None:
                yield "count", [1 / weight]
            done: set[str] = set()
            for score in (score for score in self.scores if score.keeps == keeps):
                each = [score.terms(rival) for rival in rivals]
                yield from ((name, [one[name] for one in each]) for name in each[0].keys() - done)
                done |= set(each[0])

        return weight, [terms(keeps) for keeps in self.keeps]


def score(
    cases: Cases,
    scores: Sequence[Score],
    calibrations: Sequence[Calibration],
    of_members: Sequence[Calibration],
    operands: Mapping[str, Any],
) -> dict[str, xr.Variable]:
    """The outputs of ``scores`` over the feature dims, with ``count`` and ``weight``.

    ``operands`` holds the calibrations' own, the raw forecast's ``bounds``, and any ``fold``.
    """
    scoring = Scoring(scores, calibrations, of_members, cases.kept)
    if any(each.needs == "range" for each in scores):
        operands = {**operands, "range": _range_of_spreads(scoring, cases, operands)}
    totals = sum_cases(scoring, cases, operands, are_large=True)
    variables, sizes = {}, {"forecast": 1 + len(calibrations)}
    sizes |= {dim: len(axis.labels) for each in scores for dim, axis in each.axes.items()}
    for index, keeps in enumerate(scoring.keeps):
        own, sums = [each for each in scores if each.keeps == keeps], totals.part(index)
        results = (sums.pooled() if keeps == "nothing" else sums).map(partial(_finish, own, keeps))
        outputs = {name: output for each in own for name, output in each.outputs.items()}
        for name, output in (outputs | (COUNTS if keeps == "cells" else {})).items():
            shape = {dim: sizes[dim] for dim in output.dims}
            variables[name] = results.variable(name, shape, output.dtype)
    return variables


def _finish(scores: Sequence[Score], keeps: str, totals: Partial) -> dict[str, np.ndarray]:
    if keeps == "cells and folds":
        by_fold = combine([totals], np.arange(len(scores[0].levels.folds))).sums
        sums = {name: np.moveaxis(values, 0, 2) for name, values in by_fold.items()}
    else:
        sums = {name: values[0] for name, values in totals.sums.items()}
    weight = sums["weight"] = sums["weight"][0, 0, ...]
    count = np.rint(sums["count"][0, 0] if "count" in sums else weight)
    results = {"count": np.array(count, np.int64), "weight": weight}
    with np.errstate(all="ignore"):
        return results | {key: x for each in scores for key, x in each.finish(sums).items()}


def _range_of_spreads(scoring: Scoring, cases: Cases, operands: Mapping[str, Any]) -> xr.Variable:
    """Over (end, forecast, *cells): the lowest and the highest stddev of the cases scored."""
    dtypes = [float] * (1 + len(scoring.calibrations))
    stddevs = map_cases(partial(_fill_stddevs, scoring), as_moments(cases), operands, dtypes)
    spreads = xr.Variable.concat(stddevs, "varscale_forecast")
    samples = [dim for dim in stddevs[0].dims if dim not in cases.feature]
    lowest = spreads.fillna(np.inf).min(samples, skipna=False)
    return xr.Variable.concat(
        [lowest, spreads.fillna(0).max(samples, skipna=False)], "varscale_end"
    )


def _fill_stddevs(scoring: Scoring, slab: Block, *outputs: np.ndarray) -> None:
    rivals, weight = scoring.forecasts(slab)
    for out, rival in zip(outputs, rivals, strict=True):
        out[...] = np.where(weight > 0, rival.moments[1], np.nan)
