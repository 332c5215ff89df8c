"""The sums behind every score, for several calibrations of a forecast, in one pass over it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from xvarscale.kernels.scores.gaussian import MOMENT_SUMS, SPREAD_BINS
from xvarscale.kernels.scores.members import BATCH, SPARE_ROWS, sorting_network
from xvarscale.kernels.scores.tally import PART_SIZE
from xvarscale.kernels.scores.tiles import Cases, Levels, Scratch, Tables, Totals, score_tiles
from xvarscale.kernels.source import Source
from xvarscale.kernels.sums import Partial
from xvarscale.kernels.tiles import Tiling, readable

__all__ = ["MOMENT_SUMS", "Contest", "Tally", "Wanted", "score"]


class Wanted(NamedTuple):
    """Which sums to keep, by their names in `Totals`, and at which probabilities."""

    sums: frozenset[str]
    quantiles: np.ndarray
    intervals: np.ndarray
    pit_edges: np.ndarray  # from 0 to 1


class Contest(NamedTuple):
    """The calibrations that are scored beside the raw forecast, as `predict` takes them."""

    gaussians: Sequence[tuple[np.ndarray, int]]  # each one's table and lost degrees
    members: Sequence[tuple[np.ndarray, int]]  # the same, where sums of the members are wanted
    group: np.ndarray | None
    bounds: tuple[float, float]


class Tally(NamedTuple):
    """The sums over some cases. Each field adds up with `combine`."""

    by_cell: Partial  # one group of sums over (forecast, row, *cells)
    by_fold: Partial  # per fold, `crps` over (forecast, *cells) and `weight` over the cells
    by_spread: Partial  # per bin, `sums` over (forecast, 3): weight, expected and squared error


def score(
    source: Source,
    observed: np.ndarray,
    kept: tuple[bool, ...],
    contest: Contest,
    wanted: Wanted,
    weight: np.ndarray | None = None,
    fold: np.ndarray | None = None,
) -> Tally:
    """Sum over the case axes that are not ``kept``. Operands broadcast, as in `accumulate`."""
    tiling, size = source.tiling(kept), source.ensemble_size
    folds, fold = (np.zeros(0, int), None) if fold is None else np.unique(fold, return_inverse=True)
    has_members = bool(wanted.sums & {"crps_ensemble", "ranks"})
    tables = _stack(tiling, contest, has_members)
    cases = Cases(tiling.operand(readable(observed)), *map(tiling.optional, (weight, fold)))
    levels = _levels(wanted, size)

    # Cells are stored in the forecast's memory order, so that neighbouring lanes are neighbours.
    stored = [source.shape[axis] if kept[axis] else 1 for axis in tiling.memory_order]
    order = np.array(tiling.case_order)
    cells = tiling.layout(np.empty(stored, bool).transpose(order))
    shapes = _shapes(contest, wanted, size, len(folds), math.prod(stored))
    network = sorting_network(size * has_members) if source.spread is None else None

    def add_tiles(shared: Totals | None, first: int, stop: int) -> Totals:
        totals = shared or Totals(*map(np.zeros, shapes))
        totals = totals._replace(by_spread=np.zeros(totals.by_spread.shape))
        scratch = _scratch(source, tiling, len(tables.lost_degrees), has_members)
        arguments = (source.reader(tiling), cases, tables, levels, cells, totals, scratch, network)
        score_tiles(tiling.grid, first, stop, *arguments)
        return totals

    shared, pieces = None, tiling.split(source.threads)
    if source.threads > 1 and tiling.cell_tiles >= 4 * source.threads:  # each takes its own cells
        shared, pieces = Totals(*map(np.zeros, shapes)), source.split(tiling, whole_cells=True)
    totals, *others = source.run(partial(add_tiles, shared), pieces)
    for other in others:
        for total, addition in zip(totals, other, strict=True):
            if total is not addition:
                total += addition

    def on_cells(sums: np.ndarray) -> np.ndarray:
        sums = sums.reshape(*sums.shape[:2], *stored).transpose(0, 1, *(2 + order))
        return sums[(..., *(slice(None) if keep else 0 for keep in kept))]

    return _as_tally(totals, folds, on_cells)


def _stack(tiling: Tiling, contest: Contest, has_members: bool) -> Tables:
    """All tables as one, of only the groups that these cases need."""
    groups, group = np.zeros(1, int), contest.group
    if group is not None:
        groups, group = np.unique(group, return_inverse=True)
    shape = (
        contest.gaussians[0][0].shape[1:] if contest.gaussians else (1, *[1] * len(tiling.shape))
    )
    raw = (np.empty((0, *shape)), 0)
    entries = [raw, *contest.gaussians, *([raw, *contest.members] if has_members else [])]
    tables, lost_degrees = zip(*entries, strict=True)
    rows = np.ascontiguousarray(np.concatenate([table[:, groups] for table in tables]))
    return Tables(
        rows.reshape(len(rows), len(groups), math.prod(shape[1:])),
        np.cumsum([0, *map(len, tables)]),
        np.array(lost_degrees, np.int64),
        tiling.layout(np.empty(shape[1:], bool)),
        tiling.optional(group),
        *contest.bounds,
    )


def _levels(wanted: Wanted, size: int) -> Levels:
    probabilities = wanted.quantiles, (1 + wanted.intervals) / 2, wanted.pit_edges
    quantiles, upper_ends, pit_edges = (np.stack([p, ndtri(p)]) for p in probabilities)
    rank_edges = np.arange(size + 2) / (size + 1)  # rounded as the kernel's own quotients are
    return Levels(quantiles, upper_ends, pit_edges, rank_edges)


def _shapes(
    contest: Contest, wanted: Wanted, size: int, folds: int, cells: int
) -> list[tuple[int, int, int]]:
    """The shape of each field of `Totals`."""
    forecasts, is_bounded = 1 + len(contest.gaussians), np.isfinite(contest.bounds).any()
    rows = {
        "moments": len(MOMENT_SUMS),
        "pinball": len(wanted.quantiles),
        "width": len(wanted.intervals) if is_bounded else 0,  # else it follows from the stddev
        "pit": len(wanted.pit_edges) - 1,
        "ranks": size + 1,
    }
    shapes = {
        name: (forecasts, rows.get(name, 1) if name in wanted.sums else 0, cells)
        for name in Totals._fields
    }
    shapes["cases"] = (1, 3, cells)
    shapes["by_fold"] = (forecasts + 1, folds, cells)
    shapes["by_spread"] = (forecasts, SPREAD_BINS if "by_spread" in wanted.sums else 0, 3)
    return list(shapes.values())


def _scratch(source: Source, tiling: Tiling, parts: int, has_members: bool) -> Scratch:
    size = source.ensemble_size if has_members else 0
    dtype = np.float32 if source.values.dtype == np.float32 else np.float64  # as `rescale` gives
    members = np.zeros((size + SPARE_ROWS) * BATCH + 16, dtype)
    skip = -members.ctypes.data % 64 // members.itemsize  # start on a cache line
    return Scratch(*tiling.scratch(parts * PART_SIZE), members[skip:])


def _as_tally(
    totals: Totals, folds: np.ndarray, on_cells: Callable[[np.ndarray], np.ndarray]
) -> Tally:
    sums = totals._asdict()
    by_fold = on_cells(sums.pop("by_fold")).swapaxes(0, 1)
    by_spread = sums.pop("by_spread").swapaxes(0, 1)
    filled = np.flatnonzero(by_spread[..., 0].any(axis=1))
    by_cell = {name: on_cells(values)[None] for name, values in sums.items() if values.size}
    return Tally(
        Partial(np.zeros(1, int), by_cell),
        Partial(folds, {"crps": by_fold[:, :-1], "weight": by_fold[:, -1]}),
        Partial(filled, {"sums": by_spread[filled]}),
    )
