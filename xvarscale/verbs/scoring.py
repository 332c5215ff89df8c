"""Scoring one variable's raw forecast beside any number of calibrations, in one pass over it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle, zip_longest
from typing import Any

import numpy as np
import xarray as xr

from xvarscale.align.thresholds import thresholds_in
from xvarscale.cases import Cases
from xvarscale.engine import Block, Sums, Term, as_moments, map_cases, sum_cases, tally
from xvarscale.engine.summing import Totals, in_pieces
from xvarscale.kernels.sums import Partial, combine
from xvarscale.scores import Output, Score, Scored
from xvarscale.scores.climatology import Climatology
from xvarscale.verbs.calibration import Calibration, raw_distribution
from xvarscale.verbs.request import Plan

# What each kind of sums keeps apart: whether the cells, and the values of which operand.
_KEEPS = {
    "cells": (True, "label"),
    "cells and folds": (True, "block and label"),
    "folds": (False, "block"),
    "nothing": (False, None),
}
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
    events: tuple[str, ...]  # the operands that hold thresholds
    places: tuple[bool, ...] | None  # with a climatology, the axes that do not run through time

    def __call__(self, block: Block) -> tuple[Partial, ...]:
        kinds = [
            Sums(tuple(keep and has_cells for keep in self.kept), operand)
            for has_cells, operand in map(_KEEPS.__getitem__, self.keeps)
        ]
        return tally(self._terms, kinds, block, self.places)

    @property
    def keeps(self) -> list[str]:
        """The kinds of sums that are needed."""
        return [each for each in _KEEPS if each in ("cells", *(s.keeps for s in self.scores))]

    def forecasts(self, slab: Block) -> tuple[list[Scored], list[np.ndarray]]:
        """The forecasts of a slab, and the weights of the cases that all of them have.

        A case without a climatology still counts for the others, so each then has its own weights.
        """
        rivals: list[Scored] = []
        rivals.append(Scored(slab, raw_distribution(slab, slab["bounds"]), rivals))
        for calibration, of_members in zip_longest(self.calibrations, self.of_members):
            members = of_members and of_members.distribution(slab)
            rivals.append(Scored(slab, calibration.distribution(slab), rivals, members))
        total = slab.observed + slab.variance
        for rival in rivals[1:]:
            total += rival.distribution.location
            total += rival.distribution.scale
        for key in self.events:
            total[np.broadcast_to(np.isnan(thresholds_in(slab, key)).any(0), slab.shape)] = np.nan
        weights = [np.isfinite(total) * slab.weight]
        if self.places is not None:
            climatology = Climatology.of(slab)
            weights = [*weights * len(rivals), weights[0] * (climatology.size > 1)]
            rivals.append(Scored(slab, climatology, rivals))
        return rivals, weights

    def _terms(self, slab: Block) -> tuple[list[np.ndarray], Iterator[Any]]:
        rivals, weights = self.forecasts(slab)

        def terms(keeps: str) -> Iterator[tuple[str, Sequence[Term]]]:
            is_weighted = slab.get("weight") is not None
            yield "weight", [np.ones(slab.shape)] * len(weights) if is_weighted else weights
            if keeps == "cells" and is_weighted:
                yield "count", [1 / weights[0]]
            done: set[str] = set()
            for score in (score for score in self.scores if score.keeps == keeps):
                each = [score.terms(rival) for rival in rivals]
                yield from ((name, [one[name] for one in each]) for name in each[0].keys() - done)
                done |= set(each[0])

        def kinds() -> Iterator[Any]:
            yield from map(terms, self.keeps)
            rivals.clear()  # they refer to each other, and would keep their arrays until collected

        return weights, kinds()


def score(
    cases: Cases,
    plan: Plan,
    calibrations: Sequence[Calibration],
    of_members: Sequence[Calibration],
    operands: Mapping[str, Any],
    blocks: xr.Variable | None = None,
) -> dict[str, xr.Variable]:
    """The outputs of a plan's scores, with ``count`` and ``weight``.

    ``operands`` holds the calibrations' own, and the raw forecast's ``bounds``. ``blocks`` numbers
    the folds, which confidence limits treat as independent; by default the record's blocks of time.
    """
    scores, labels = plan.scores, {dim: len(each) for dim, each in plan.by.labels.items()}
    operands, places, label = dict(operands), None, plan.by.codes.clip(0)
    if plan.record is not None:
        operands |= plan.record.operands(cases)
        blocks = plan.record.block if blocks is None else blocks
        places = tuple(dim not in plan.record.dims for dim in cases.forecast.case_dims)
    for key, thresholds in plan.events.items():
        operands |= thresholds.operands(key)
    operands["label"], cases, folds = label if labels else None, plan.by.of(cases), 0
    if blocks is not None:
        folds = int(blocks.max()) + 1
        operands["block"] = blocks
        operands["block and label"] = blocks * math.prod(labels.values()) + label
    scoring = Scoring(scores, calibrations, of_members, cases.kept, tuple(plan.events), places)
    if any(each.needs == "range" for each in scores):
        operands["range"] = _range_of_spreads(scoring, cases, operands)
    sizes = {"forecast": 1 + len(calibrations) + (places is not None)}
    sizes |= {dim: len(axis.labels) for each in scores for dim, axis in each.axes.items()}
    outputs, variables = partial(_outputs, scores, sizes, folds), dict[str, xr.Variable]()
    pooled: dict[str, list[Totals]] = {keeps: [] for keeps in scoring.keeps if not _KEEPS[keeps][0]}
    for where, piece, own in in_pieces(cases, operands):
        totals = sum_cases(scoring, piece, own, are_large=True)
        for index, keeps in enumerate(scoring.keeps):
            if keeps in pooled:
                pooled[keeps].append(totals.part(index).pooled())
            else:
                _place(variables, outputs(keeps, labels, totals.part(index)), where, cases)
        del totals
    for keeps, (first, *others) in pooled.items():
        total = combine([each.content for each in (first, *others)]) if others else first.content
        variables |= outputs(keeps, {}, replace(first, content=total))
    return variables


def _outputs(
    scores: Sequence[Score],
    sizes: Mapping[str, int],
    folds: int,
    keeps: str,
    labels: dict[str, int],
    totals: Totals,
) -> dict[str, xr.Variable]:
    """Those of the scores that keep one kind of sums."""
    own = [each for each in scores if each.keeps == keeps]
    results = totals.map(partial(_finish, own, (*[folds] * ("folds" in keeps), *labels.values())))
    outputs = {name: output for each in own for name, output in each.outputs.items()}
    return {
        name: results.variable(name, {dim: sizes[dim] for dim in dims} | labels, dtype)
        for name, (_, _, dims, dtype) in (outputs | (COUNTS if keeps == "cells" else {})).items()
    }


def _place(whole: dict[str, Any], piece: dict[str, xr.Variable], where: Any, cases: Cases) -> None:
    lengths = cases.forecast.values.sizes
    for name, part in piece.items():
        if name not in whole:
            shape = [lengths[dim] if dim in where else n for dim, n in part.sizes.items()]
            whole[name] = xr.Variable(part.dims, np.empty(shape, part.dtype)) if where else part
        if where:
            whole[name][where] = part


def _finish(scores: Sequence[Score], groups: tuple[int, ...], totals: Partial) -> dict[str, Any]:
    """Scores see any folds, and then the labels, as the first axes of the cells."""
    sums = {
        name: np.moveaxis(values, 0, 2).reshape(values.shape[1:3] + groups + values.shape[3:])
        for name, values in combine([totals], np.arange(math.prod(groups))).sums.items()
    }
    weight = sums["weight"][0, 0, ...]
    count = np.rint(sums["count"][0, 0] if "count" in sums else weight)
    results = {"count": np.array(count, np.int64), "weight": weight}
    with np.errstate(all="ignore"):
        return results | {key: x for each in scores for key, x in each.finish(sums).items()}


def _range_of_spreads(scoring: Scoring, cases: Cases, operands: Mapping[str, Any]) -> xr.Variable:
    """Over (end, forecast, *cells): the lowest and the highest stddev of the cases scored."""
    dtypes = [float] * (1 + len(scoring.calibrations) + (scoring.places is not None))
    stddevs = map_cases(partial(_fill_stddevs, scoring), as_moments(cases), operands, dtypes)
    spreads = xr.Variable.concat(stddevs, "varscale_forecast")
    samples = [dim for dim in stddevs[0].dims if dim not in cases.feature]
    lowest = spreads.fillna(np.inf).min(samples, skipna=False)
    return xr.Variable.concat(
        [lowest, spreads.fillna(0).max(samples, skipna=False)], "varscale_end"
    )


def _fill_stddevs(scoring: Scoring, slab: Block, *outputs: np.ndarray) -> None:
    rivals, weights = scoring.forecasts(slab)
    for out, rival, weight in zip(outputs, rivals, cycle(weights)):
        out[...] = np.where(weight > 0, rival.moments[1], np.nan)
    rivals.clear()
