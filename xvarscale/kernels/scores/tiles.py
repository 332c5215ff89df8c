"""One pass over the tiles that scores several forecasts on the same cases."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from xvarscale.kernels.calibration import (
    LOCATION,
    SCALE,
    Calibration,
    Rule,
    calibrate,
    start_calibrating,
)
from xvarscale.kernels.compiled import driver, step
from xvarscale.kernels.moments import (
    MEAN,
    SIZE,
    VARIANCE,
    has_zero_spread,
    is_present,
    read_moments,
)
from xvarscale.kernels.scores import gaussian, members
from xvarscale.kernels.scores.tally import (
    FOLD,
    NLL_WEIGHT,
    OBSERVED,
    PART_SIZE,
    VALUE,
    WEIGHT,
    Place,
    add,
    cell_of,
)
from xvarscale.kernels.source import Reader
from xvarscale.kernels.stretch import find_stretch
from xvarscale.kernels.tiles import (
    Grid,
    Layout,
    Operand,
    at,
    enter_tile,
    fill,
    lanes_differ,
    load,
    tile_start,
)


class Tables(NamedTuple):
    """The calibrations, one after another: those of the Gaussians, then those of the members."""

    rows: np.ndarray  # parameter, group, cell
    starts: np.ndarray  # each calibration's first row; the raw forecast, which is first, has none
    lost_degrees: np.ndarray
    cells: Layout
    group: Operand
    lower: float
    upper: float


class Cases(NamedTuple):
    """What a case has beside its forecast. ``weight`` and ``fold`` may be empty."""

    observed: Operand
    weight: Operand
    fold: Operand


class Levels(NamedTuple):
    """Each but the last has a row of probabilities and a row of their normal quantiles."""

    quantiles: np.ndarray
    upper_ends: np.ndarray  # of the central intervals
    pit_edges: np.ndarray
    rank_edges: np.ndarray


class Totals(NamedTuple):
    """Weighted sums over (forecast, row, cell). One that is not wanted has no rows."""

    cases: np.ndarray  # the count, the weight and the weight in `nll`, for all forecasts at once
    moments: np.ndarray
    crps: np.ndarray
    nll: np.ndarray
    pinball: np.ndarray
    width: np.ndarray
    pit: np.ndarray
    crps_ensemble: np.ndarray
    ranks: np.ndarray
    by_fold: np.ndarray  # the CRPS in a row per fold, and after the forecasts the weight
    by_spread: np.ndarray  # over (forecast, bin, sum), for all cells at once


class Scratch(NamedTuple):
    """The memory that one call works in."""

    work: np.ndarray  # a part for each calibration
    position: np.ndarray
    batch: np.ndarray


@driver
def score_tiles(
    grid: Grid,
    first: int,
    stop: int,
    reader: Reader,
    cases: Cases,
    tables: Tables,
    levels: Levels,
    cells: Layout,
    totals: Totals,
    scratch: Scratch,
    network: members.Network | None,
) -> None:
    """Add some tiles to ``totals``. Without a ``network``, no code for members is compiled."""
    work, position = scratch.work, scratch.position
    forecasts, parts = len(totals.crps), len(tables.lost_degrees)
    for part in range(parts):
        start_calibrating(grid, work[part * PART_SIZE :])
    for tile in range(first, stop):
        lanes = enter_tile(grid, tile, position)
        place = Place(cells, tile_start(cells, position), lanes)
        read_moments(reader, reader.spread, position, lanes, work)
        load(cases.observed, position, lanes, work, OBSERVED)
        if len(cases.weight.data):
            load(cases.weight, position, lanes, work, VALUE)
        else:
            fill(work, VALUE, lanes, 1.0)
        if len(cases.fold.data):
            load(cases.fold, position, lanes, work, FOLD)
        _calibrate_all(tables, forecasts, position, lanes, work, reader.epsilon)
        _choose_cases(work, lanes, forecasts, parts)
        _add_gaussians(
            totals, place, work, tables, levels, reader.ensemble_size, lanes_differ(cases.fold[1])
        )
        if network is not None and parts > forecasts:
            _add_members(totals, place, reader, tables, levels.rank_edges, scratch, network)


@step
def _calibrate_all(
    tables: Tables,
    forecasts: int,
    position: np.ndarray,
    lanes: int,
    work: np.ndarray,
    epsilon: float,
) -> None:
    """Fill LOCATION and SCALE in each part of the buffer, from the moments in the first."""
    for i in range(lanes):
        work[VARIANCE + i] *= 1.0 - has_zero_spread(work[MEAN + i], work[VARIANCE + i], epsilon)
    for index in range(len(tables.lost_degrees)):
        part = work[index * PART_SIZE :]
        for i in range(lanes if index else 0):
            part[MEAN + i], part[VARIANCE + i] = work[MEAN + i], work[VARIANCE + i]
            part[SIZE + i] = work[SIZE + i]
        table = tables.rows[tables.starts[index] : tables.starts[index + 1]]
        rule = Rule(tables.lost_degrees[index], tables.lower, tables.upper, True)
        calibration = Calibration(table, tables.cells, tables.group, rule)
        if index < forecasts:
            calibrate(calibration, position, lanes, part)
        else:
            find_stretch(calibration, position, lanes, part, epsilon)


@step
def _choose_cases(work: np.ndarray, lanes: int, forecasts: int, parts: int) -> None:
    """Give the weights in VALUE to the cases that every forecast has; make the rest harmless."""
    for i in range(lanes):
        usable = is_present(work[OBSERVED + i]) & (work[VALUE + i] > 0)
        work[WEIGHT + i] = work[NLL_WEIGHT + i] = work[VALUE + i] if usable else 0.0
    for index in range(forecasts):
        part = work[index * PART_SIZE :]
        for i in range(lanes):
            exists = abs(part[LOCATION + i]) + part[SCALE + i] < np.inf
            work[WEIGHT + i] *= exists
            work[NLL_WEIGHT + i] *= exists & (part[SCALE + i] > 0)
    left_out = 0
    for i in range(lanes):
        left_out += work[WEIGHT + i] == 0
    for index in range(parts):
        part = work[index * PART_SIZE :]
        for i in range(lanes if index else 0):
            part[WEIGHT + i], part[NLL_WEIGHT + i] = work[WEIGHT + i], work[NLL_WEIGHT + i]
            part[OBSERVED + i] = work[OBSERVED + i]
        for i in range(lanes if left_out else 0):
            if part[WEIGHT + i] == 0:
                part[OBSERVED + i] = part[LOCATION + i] = part[SIZE + i] = 0.0
                part[SCALE + i] = 1.0


@step
def _add_gaussians(
    totals: Totals,
    place: Place,
    work: np.ndarray,
    tables: Tables,
    levels: Levels,
    ensemble_size: int,
    mixed_folds: bool,
) -> None:
    rule, lanes = Rule(0, tables.lower, tables.upper, False), place.lanes
    for i in range(lanes):
        work[VALUE + i] = 1.0 if work[WEIGHT + i] > 0 else 0.0
    for index, weights in enumerate((VALUE, WEIGHT, NLL_WEIGHT)):
        add(totals.cases[0, index], place, work, VALUE, weights)
    _add_by_fold(totals.by_fold[-1], place, work, work, mixed_folds)
    for index in range(len(totals.crps)):
        part, of_members = work[index * PART_SIZE :], index == 0 and ensemble_size > 0
        gaussian.standardise(part, lanes, rule)
        gaussian.add_moments(totals.moments[index], place, part, rule, of_members)
        gaussian.add_pinball(totals.pinball[index], place, part, rule, levels.quantiles)
        gaussian.add_width(totals.width[index], place, part, rule, levels.upper_ends)
        if totals.crps.shape[1]:
            gaussian.find_crps(part, lanes, rule)
            add(totals.crps[index, 0], place, part, VALUE, WEIGHT)
            _add_by_fold(totals.by_fold[index], place, part, work, mixed_folds)
        if totals.nll.shape[1]:
            gaussian.add_nll(totals.nll[index, 0], place, part, rule)
        if totals.pit.shape[1]:
            gaussian.add_pit(totals.pit[index], place, part, rule, levels.pit_edges)
        if totals.by_spread.shape[1]:
            gaussian.add_by_spread(totals.by_spread[index], part, lanes, rule, of_members)


@step
def _add_by_fold(
    sums: np.ndarray, place: Place, part: np.ndarray, work: np.ndarray, mixed_folds: bool
) -> None:
    """Add a part's row VALUE to the sums over (fold, cell), if there are folds."""
    if len(sums) and mixed_folds:
        for i in range(place.lanes):
            sums[at(work[FOLD + i]), cell_of(place, i)] += part[VALUE + i] * part[WEIGHT + i]
    elif len(sums):
        add(sums[at(work[FOLD])], place, part, VALUE, WEIGHT)


@step
def _add_members(
    totals: Totals,
    place: Place,
    reader: Reader,
    tables: Tables,
    rank_edges: np.ndarray,
    scratch: Scratch,
    network: members.Network,
) -> None:
    forecasts, lanes = len(totals.crps), place.lanes
    work, (steps, order) = scratch.work[forecasts * PART_SIZE :], network
    fill(work, LOCATION, lanes, 0.0)  # the raw members stay exactly where they are
    fill(work, SCALE, lanes, 1.0)
    for first in range(0, lanes, members.BATCH):
        count = min(members.BATCH, lanes - first)
        members.load_batch(reader, scratch.position, first, count, scratch.batch)
        members.sort_batch(scratch.batch, steps, count)
        for index in range(forecasts):
            part = work[index * PART_SIZE :]
            lower, upper = (tables.lower, tables.upper) if index else (-np.inf, np.inf)
            members.compare_batch(
                scratch.batch, order, part, first, count, Rule(0, lower, upper, True)
            )
            if totals.ranks.shape[1]:
                members.add_ranks(totals.ranks[index], place, part, first, count, rank_edges)
    for index in range(forecasts if totals.crps_ensemble.shape[1] else 0):
        add(totals.crps_ensemble[index, 0], place, work[index * PART_SIZE :], VALUE, WEIGHT)
