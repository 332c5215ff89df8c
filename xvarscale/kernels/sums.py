"""Sums per cell, from which θ follows. They add across threads, chunks, seasons and updates."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from xvarscale.kernels.compiled import driver, step
from xvarscale.kernels.moments import (
    FIRST_FREE_ROW,
    HIDES_NO_GAP,
    MEAN,
    SIZE,
    VARIANCE,
    has_zero_spread,
    is_present,
    read_moments,
)
from xvarscale.kernels.source import Reader, Source
from xvarscale.kernels.threads import once_per_thread, run_in_threads
from xvarscale.kernels.tiles import (
    ROW,
    TILE,
    ZERO,
    Grid,
    Layout,
    Operand,
    at,
    enter_tile,
    fill,
    lanes_differ,
    load,
    readable,
    rows,
    tile_start,
)

# What the kernel adds up. Clean, unweighted cases touch only the first four, so only those are
# written and sent between workers; `complete` derives the rest.
_ALWAYS = ("sum_error", "sum_squared_error", "sum_variance", "nll_sum_squared_z")
_IF_WEIGHTED = ("sum_weight", "nll_sum_weight")
_IF_IRREGULAR = ("n_missing", "n_zero_spread", "n_few_members", "size_excess", "nll_size_excess")
_NAMES = _ALWAYS + _IF_WEIGHTED + _IF_IRREGULAR
_FIRST_IF_WEIGHTED, _FIRST_IF_IRREGULAR, _COUNT = 4, 6, 11

_NLL_VARIANCE, _OBSERVED, _WEIGHT, _GROUP, _SUMS = rows(FIRST_FREE_ROW, 5)
_ERROR, _SQUARED_ERROR, _VARIANCE, _SQUARED_Z, _SUM_WEIGHT, _NLL_WEIGHT = rows(_SUMS, 6)
_MISSING, _ZERO_SPREAD, _FEW_MEMBERS, _EXCESS, _NLL_EXCESS, _END = rows(_NLL_WEIGHT + ROW, 6)


class Partial(NamedTuple):
    """Sums over some cases. Each array has a row per entry of ``groups``, then the cell axes."""

    groups: np.ndarray
    sums: dict[str, np.ndarray]
    notes: Any = ()  # something small from each block, which is kept and not added


def accumulate(
    source: Source,
    observed: np.ndarray,
    kept: tuple[bool, ...],
    weight: np.ndarray | None = None,
    group: np.ndarray | None = None,
) -> Partial:
    """Sum over the case axes that are not ``kept``, in one pass over the forecasts.

    ``observed``, ``weight`` and ``group`` (numbers from 0) broadcast against the cases.
    """
    tiling = source.tiling(kept, TILE)
    groups, group, cases = count_cases(source.shape, kept, group)
    cell_shape = [source.shape[axis] if kept[axis] else 1 for axis in tiling.memory_order]
    inputs = tiling.operand(readable(observed)), tiling.optional(weight), tiling.optional(group)

    touched = np.zeros(_COUNT, bool)  # which sums are in use; threads share it, and only set it
    touched[: _FIRST_IF_WEIGHTED if weight is None else _FIRST_IF_IRREGULAR] = True

    own = once_per_thread(lambda: (source.reader(tiling), tiling.scratch(_END)))

    def add_tiles(first: int, stop: int, sums: np.ndarray) -> None:
        cells = tiling.layout(sums[0, 0].transpose(tiling.case_order))
        flat = sums.reshape(_COUNT, len(groups), -1)
        reader, scratch = own()
        _accumulate(tiling.grid, first, stop, reader, *inputs, cells, flat, touched, *scratch)

    shape = (_COUNT, len(groups), *cell_shape)
    if source.threads == 1 or tiling.cell_tiles >= 8 * source.threads:
        totals = np.zeros(shape)  # threads can share it, as each takes its own cells
        # A fresh page that is read before it is written faults twice.
        run_in_threads(lambda row: totals[row].fill(0), touched.nonzero()[0], source.threads)
        pieces = source.split(tiling, whole_cells=True)
        source.run(lambda a, b: add_tiles(a, b, totals), pieces)
    else:
        private = {piece: np.zeros(shape) for piece in tiling.split(source.threads)}
        source.run(lambda a, b: add_tiles(a, b, private[a, b]), list(private))
        totals, *others = private.values()
        for other in others:
            for row in np.flatnonzero(touched):
                totals[row] += other[row]
    totals = totals.transpose(0, 1, *[2 + axis for axis in tiling.case_order])
    totals = totals.reshape(_COUNT, len(groups), *compress(source.shape, kept))  # a view
    sums = {_NAMES[row]: totals[row] for row in touched.nonzero()[0].tolist()}
    return Partial(groups, sums | {"n_cases": cases})


def count_cases(
    shape: tuple[int, ...], kept: tuple[bool, ...], group: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray | None, np.ndarray]:
    """The groups present, each case's position among them, and the cases per group and cell."""
    samples = math.prod(shape) // math.prod(compress(shape, kept))
    if group is None:
        return np.zeros(1, np.int64), None, np.array(float(samples), ndmin=1 + sum(kept))
    groups, position = np.unique(group, return_inverse=True)
    cell_shape = [n if keep else 1 for n, keep in zip(group.shape, kept, strict=True)]
    cells = np.arange(math.prod(cell_shape)).reshape(cell_shape)
    labels = np.bincount((position * cells.size + cells).ravel(), None, len(groups) * cells.size)
    cases = labels * float(samples * cells.size // group.size)
    return groups, position, cases.reshape(-1, *compress(cell_shape, kept))


def combine(partials: Sequence[Partial], groups: np.ndarray | None = None) -> Partial:
    """Add partial sums of the same cells, over ``groups`` or else the groups they hold."""
    if groups is None:
        groups = np.unique(np.concatenate([partial.groups for partial in partials]))
    if len(partials) == 1 and len(partials[0].groups) == len(groups):
        return partials[0]
    totals: dict[str, np.ndarray] = {}
    for partial in partials:
        has_all = len(partial.groups) == len(groups)
        where = slice(None) if has_all else np.searchsorted(groups, partial.groups)
        for name, values in partial.sums.items():
            if name not in totals:
                totals[name] = np.zeros_like(values, shape=(len(groups), *values.shape[1:]))
            totals[name][where] += values
    return Partial(groups, totals, [note for partial in partials for note in partial.notes])


def quotient(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """A ratio of sums; NaN where the denominator is empty."""
    return numerator / np.where(denominator > 0, denominator, np.nan)


def complete(totals: dict[str, np.ndarray], ensemble_size: int) -> dict[str, np.ndarray]:
    """Every sum that a model keeps. Those that are the same in all cells stay broadcastable."""
    sums = dict.fromkeys(_IF_IRREGULAR, np.zeros(())) | totals
    if "sum_weight" not in sums:
        sums["sum_weight"] = sums["n_cases"] - sums["n_missing"]
        sums["nll_sum_weight"] = sums["sum_weight"] - sums["n_zero_spread"] - sums["n_few_members"]
    for prefix, total, lost_degrees in (("", "sum_variance", 1), ("nll_", "nll_sum_weight", 3)):
        excess = sums.pop(f"{prefix}size_excess")
        term = np.zeros(())  # without members, or with too few, there is no size to convert from
        if ensemble_size > lost_degrees:
            term = sums[total] / (ensemble_size - lost_degrees)
            term += excess
        sums[f"{prefix}sum_size_term"] = term
    return sums


@driver
def _accumulate(
    grid: Grid,
    first: int,
    stop: int,
    reader: Reader,
    observed: Operand,
    weight: Operand,
    group: Operand,
    cells: Layout,
    sums: np.ndarray,
    touched: np.ndarray,
    work: np.ndarray,
    position: np.ndarray,
) -> None:
    """Add tiles lane by lane in the work rows, and move those to ``sums`` when the cells change."""
    weighted, grouped = len(weight.data) > 0, len(group.data) > 0
    mixed_groups = lanes_differ(group.layout)
    for row in range(_WEIGHT, len(work), ROW):
        fill(work, row, grid.lanes, 1.0 if row == _WEIGHT else 0.0)
    open_cell = open_lanes = ZERO
    for tile in range(first, stop + 1):
        lanes = enter_tile(grid, tile, position)
        cell = tile_start(cells, position)
        first_group = group.data[tile_start(group.layout, position)] if grouped else 0.0
        if tile == stop or cell != open_cell or first_group != work[_GROUP] or mixed_groups:
            _flush(work, open_lanes, cells, open_cell, mixed_groups, sums, touched)
            open_lanes = 0
        if tile == stop:
            return
        if grouped and lanes > open_lanes:
            load(group, position, lanes, work, _GROUP)
        open_cell, open_lanes = cell, max(lanes, open_lanes)

        read_moments(reader, position, lanes, work)
        load(observed, position, lanes, work, _OBSERVED)
        if weighted:
            load(weight, position, lanes, work, _WEIGHT)
        divisor = VARIANCE
        if not _is_regular(work, lanes, reader.ensemble_size, reader.epsilon, weighted):
            _leave_out(work, lanes, reader.ensemble_size, reader.epsilon, weighted)
            divisor = _NLL_VARIANCE
            for index in range(_FIRST_IF_IRREGULAR, _COUNT):
                touched[index] = True
        _add_cases(work, lanes, divisor, weighted)


@step
def _is_regular(
    work: np.ndarray, lanes: int, ensemble_size: int, epsilon: float, weighted: bool
) -> bool:
    """Whether every case of a tile is sure to count for all methods, with all its members."""
    doubts = 0
    for i in range(lanes):
        observed, variance = work[_OBSERVED + i], work[VARIANCE + i]
        doubts += (
            (not observed * observed + variance < HIDES_NO_GAP)
            | has_zero_spread(work[MEAN + i], variance, epsilon)
            | (work[SIZE + i] != ensemble_size)
        )
    for i in range(lanes if weighted else 0):
        doubts += not work[_WEIGHT + i] > 0
    return doubts == 0


@step
def _leave_out(
    work: np.ndarray, lanes: int, ensemble_size: int, epsilon: float, weighted: bool
) -> None:
    """Count the cases that are left out, and give them values that add nothing to the sums.

    Also adds how far missing members raise the size terms.
    """
    for i in range(lanes):
        weight, variance, size = work[_WEIGHT + i], work[VARIANCE + i], work[SIZE + i]
        usable = is_present(work[_OBSERVED + i]) & (variance < np.inf) & (weight > 0)
        zero_spread = usable & has_zero_spread(work[MEAN + i], variance, epsilon)
        few_members = usable & (not zero_spread) & (size < 4) & (ensemble_size >= 4)
        in_nll = usable & (not zero_spread) & (not few_members)
        work[_MISSING + i] += 0.0 if usable else 1.0
        work[_ZERO_SPREAD + i] += 1.0 if zero_spread else 0.0
        work[_FEW_MEMBERS + i] += 1.0 if few_members else 0.0
        excess = weight * variance * (1 / (size - 1) - 1 / (ensemble_size - 1))
        work[_EXCESS + i] += excess if usable else 0.0
        nll_excess = weight * (1 / (size - 3) - 1 / (ensemble_size - 3))
        work[_NLL_EXCESS + i] += nll_excess if in_nll & (size > 3) else 0.0

        work[_OBSERVED + i] = work[_OBSERVED + i] if usable else 0.0
        work[MEAN + i] = work[MEAN + i] if usable else 0.0
        work[VARIANCE + i] = variance if usable else 0.0
        work[_NLL_VARIANCE + i] = variance if in_nll else np.inf
        work[_WEIGHT + i] = 0.0 if weighted & (not usable) else weight


@step(fastmath={"contract"})
def _add_cases(work: np.ndarray, lanes: int, divisor: int, weighted: bool) -> None:
    """Add a tile to the main sums. The row ``divisor`` holds the variances that ``nll`` uses."""
    for i in range(lanes):
        weight = work[_WEIGHT + i] if weighted else 1.0
        error = work[_OBSERVED + i] - work[MEAN + i]
        squared_z = weight * error * error / work[at(divisor + i)]
        work[_SQUARED_Z + i] += squared_z
        work[_ERROR + i] += weight * error
        work[_SQUARED_ERROR + i] += weight * error * error
        work[_VARIANCE + i] += weight * work[VARIANCE + i]
    for i in range(lanes if weighted else 0):
        work[_SUM_WEIGHT + i] += work[_WEIGHT + i]
        work[_NLL_WEIGHT + i] += work[_WEIGHT + i] if work[at(divisor + i)] < np.inf else 0.0


@step(fastmath={"reassoc"})
def _flush(
    work: np.ndarray,
    lanes: int,
    cells: Layout,
    first_cell: int,
    mixed_groups: bool,
    sums: np.ndarray,
    touched: np.ndarray,
) -> None:
    """Move the lanes' sums to their cells, a stretch of like lanes at a time."""
    consecutive_cells = cells.spacing == 1 and not mixed_groups
    lane = 0
    while lane < lanes:
        offset, group = cells.lane_offsets[lane], work[_GROUP + lane]
        stop = min(lane + cells.run, lanes) if consecutive_cells else lane + 1
        while not consecutive_cells and stop < lanes:
            if cells.lane_offsets[stop] != offset or work[_GROUP + stop] != group:
                break
            stop += 1
        for index in range(len(touched)):
            if not touched[index]:
                continue
            row, cell = _SUMS + index * ROW + lane, first_cell + offset
            if consecutive_cells:
                for i in range(stop - lane):
                    sums[index, at(group), at(cell + i)] += work[at(row + i)]
            else:
                total = 0.0
                for i in range(stop - lane):
                    total += work[at(row + i)]
                sums[index, at(group), at(cell)] += total
        lane = stop
    for index in range(len(touched)):
        if touched[index]:
            fill(work, _SUMS + index * ROW, lanes, 0.0)
