"""The mean, variance and member count of each case: the only pass over the ensemble."""

from __future__ import annotations

import numpy as np

from xvarscale.cases import DATA_LIMIT, NEVER_WRITTEN
from xvarscale.kernels.compiled import driver, step
from xvarscale.kernels.source import NegativeSpreadError, Reader, Source
from xvarscale.kernels.staging import fetch
from xvarscale.kernels.tiles import (
    TILE,
    ZERO,
    Grid,
    Operand,
    at,
    enter_tile,
    fill,
    is_one_run,
    load,
    rows,
    tile_start,
)

HIDES_NO_GAP = DATA_LIMIT**2  # a sum of squares below this holds no missing value
LONG_PASS, SHORT_PASS = 12, 4  # members read side by side: one at a time leaves the bus idle

# `read_moments` leaves its results in the first three work rows.
MEAN, VARIANCE, SIZE, _SHIFT, FIRST_FREE_ROW = rows(0, 5)


def moments(source: Source) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean, variance and member count of every case. Zero spread gives exactly 0.

    The count is one number if no case lacks a member.
    """
    tiling = source.tiling((False,) * len(source.shape), TILE)
    (mean, variance), (missing,) = tiling.empty(float, 2), tiling.empty(np.int32)
    missing.fill(0)
    output = tiling.operand(mean, writeable=True)
    others = (tiling.operand(array, writeable=True).data for array in (variance, missing))
    are_whole = source.map_tiles(_moments, tiling, FIRST_FREE_ROW, output, *others)
    size = np.array(source.ensemble_size, float)
    if source.size is not None:
        return mean, variance, size if (source.size == size).all() else source.size
    return mean, variance, size if source.spread is not None or all(are_whole) else size - missing


@driver
def _moments(
    grid: Grid,
    first: int,
    stop: int,
    reader: Reader,
    mean: Operand,
    variance: np.ndarray,
    missing: np.ndarray,
    work: np.ndarray,
    position: np.ndarray,
) -> bool:
    are_whole = True
    for tile in range(first, stop):
        lanes = enter_tile(grid, tile, position)
        is_whole = read_moments(reader, position, lanes, work)
        start = tile_start(mean.layout, position)
        for i in range(lanes):
            centre, spread = work[MEAN + i], work[VARIANCE + i]
            is_zero = has_zero_spread(centre, spread, reader.epsilon)
            mean.data[at(start + i)] = centre
            variance[at(start + i)] = 0.0 if is_zero else spread
        are_whole &= is_whole
        for i in range(0 if is_whole or reader.spread is not None else lanes):
            missing[at(start + i)] = reader.ensemble_size - work[SIZE + i]
    return are_whole


def with_nan_for_missing(values: np.ndarray) -> np.ndarray:
    """A float64 copy in which all that `is_present` rules out is NaN."""
    copy = np.array(values, np.float64, order="C")
    _blank(copy.reshape(-1))
    return copy


@driver
def _blank(values: np.ndarray) -> None:
    for i in range(len(values)):
        values[i] = values[i] if is_present(values[i]) else np.nan


@step
def is_present(value: float) -> bool:
    """Whether a value is neither NaN, infinite nor a cell that was never written."""
    return (abs(value) < np.inf) & (value != NEVER_WRITTEN)


@step
def has_zero_spread(mean: float, variance: float, epsilon: float) -> bool:
    """Whether the spread is within the rounding of the input's dtype."""
    return variance <= (epsilon * mean) * (epsilon * mean)


@step(inline="always")
def read_moments(reader: Reader, position: np.ndarray, lanes: int, work: np.ndarray) -> bool:
    """Fill the rows MEAN, VARIANCE and SIZE for a tile. An unusable case has a NaN variance.

    Returns whether the tile is an ensemble that lacks no member.
    """
    _read_given_moments(reader, reader.spread, position, lanes, work)
    return _read_members(reader, reader.has_members, position, lanes, work)


# Each of the two is empty for the other kind of forecast: numba drops what an argument that is
# None rules out.


@step
def _read_members(
    reader: Reader, has_members: bool | None, position: np.ndarray, lanes: int, work: np.ndarray
) -> bool:
    if has_members is None:
        return False
    fetch(reader.values, position, lanes)
    start = tile_start(reader.values.tile.layout, position)
    # Testing each member costs more than reading it, so only a tile with gaps is read that way.
    if reader.values.case_by_case:
        for skip_gaps in (False, True):
            _sum_along_members(reader, start, lanes, skip_gaps, work)
            if _finish_moments(work, lanes):
                return not skip_gaps
        return False
    if _read_across_cases(reader, start, lanes, work):
        return True
    _sum_across_gaps(reader, start, lanes, work)
    _finish_moments(work, lanes)
    return False


@step
def _read_given_moments(
    reader: Reader, spreads: Operand | None, position: np.ndarray, lanes: int, work: np.ndarray
) -> None:
    if spreads is None:
        return
    means = reader.values.tile
    if len(reader.size.data):
        load(reader.size, position, lanes, work, SIZE)
    else:
        fill(work, SIZE, lanes, 0.0)
    negatives = ZERO
    if are_adjacent(reader, spreads):  # then read both side by side
        starts = tile_start(means.layout, position), tile_start(spreads.layout, position)
        for i in range(lanes):
            mean, spread = means.data[at(starts[0] + i)], spreads.data[at(starts[1] + i)]
            work[MEAN + i], work[VARIANCE + i] = given_moments(mean, spread, reader)
            negatives += spread < 0
    else:
        load(means, position, lanes, work, MEAN)
        load(spreads, position, lanes, work, VARIANCE)
        for i in range(lanes):
            mean, spread = work[MEAN + i], work[VARIANCE + i]
            work[MEAN + i], work[VARIANCE + i] = given_moments(mean, spread, reader)
            negatives += spread < 0
    if negatives:
        raise NegativeSpreadError


@step(forceinline=True)
def are_adjacent(reader: Reader, spreads: Operand) -> bool:
    """Whether a tile's means are one run in memory, and its spreads another."""
    return is_one_run(reader.values.tile.layout) and is_one_run(spreads.layout)


@step(forceinline=True)
def given_moments(mean: float, spread: float, reader: Reader) -> tuple[float, float]:
    """A case's mean and variance in float64, with NaN for what is missing."""
    centre, width = np.float64(mean), np.float64(spread)
    variance = width if reader.spread_is_variance else width * width
    is_usable = is_present(centre) & is_present(width)
    return centre if is_present(centre) else np.nan, variance if is_usable else np.nan


# Members are summed in float64 as distances from the case's first. That shift keeps the precision
# of 101325 ± 0.5, and gives identical members a variance of exactly 0. Until they are finished,
# MEAN and VARIANCE hold the sums of those distances and of their squares.


@step(fastmath={"reassoc", "contract"})
def _sum_along_members(
    reader: Reader, start: int, lanes: int, skip_gaps: bool, work: np.ndarray
) -> None:
    """Sum one case at a time, vectorised along its members."""
    (data, layout), members, stride = reader.values.tile, reader.ensemble_size, reader.values.stride
    for lane in range(lanes):
        first = start + layout.lane_offsets[lane]
        shift, total, squares, size = np.float64(data[at(first)]), 0.0, 0.0, np.float64(members)
        if skip_gaps:
            for member in range(members):
                shift = np.float64(data[at(first + member * stride)])
                if is_present(shift):
                    break
            for member in range(members):
                value = np.float64(data[at(first + member * stride)])
                distance = value - shift if is_present(value) else 0.0
                total += distance
                squares += distance * distance
                size -= 0.0 if is_present(value) else 1.0
        else:
            for member in range(members):
                distance = _distance(data[at(first + member * stride)], shift)
                total += distance
                squares += distance * distance
        work[_SHIFT + lane], work[SIZE + lane] = shift, size
        work[MEAN + lane], work[VARIANCE + lane] = total, squares


@step
def _distance(value: float, shift: float) -> float:
    """On its own, so that reordering a sum cannot pull the shift out of it."""
    return value - shift


@step(inline="always")
def _read_across_cases(reader: Reader, start: int, lanes: int, work: np.ndarray) -> bool:
    """Take a run of neighbouring cases at a time, vectorised across them. Gives up at a gap."""
    layout, members = reader.values.tile.layout, reader.ensemble_size
    for lane in range(0, lanes, layout.run):
        first, run = start + layout.lane_offsets[lane], min(layout.run, lanes - lane)
        for member in range(1, max(members, 2), LONG_PASS):
            if members - member > SHORT_PASS:
                whole = _add_members(reader, first, run, member, LONG_PASS, work[lane:])
            else:
                whole = _add_members(reader, first, run, member, SHORT_PASS, work[lane:])
            if not whole:
                return False
    return True


@step(forceinline=True, fastmath={"contract"})
def _add_members(
    reader: Reader, first: int, run: int, member: int, count: int, row: np.ndarray
) -> bool:
    """Add ``count`` members in one pass. Returns whether they are sure to hide no gap.

    The last pass also finishes the moments. Beyond the last member the first stands in: it adds 0.
    """
    data, members, stride = reader.values.tile.data, reader.ensemble_size, reader.values.stride
    is_first, is_last, whole = member == 1, member + count >= members, True
    for i in range(run):
        case = first + i
        shift = np.float64(data[at(case)])
        total, squares = (0.0, 0.0) if is_first else (row[MEAN + i], row[VARIANCE + i])
        for k in range(count):
            offset = (member + k) * stride if member + k < members else 0
            distance = data[at(case + offset)] - shift
            total += distance
            squares += distance * distance
        whole &= _hide_no_gap(shift, squares)
        finished = _finished(shift, total, squares, np.float64(members))
        row[MEAN + i], row[VARIANCE + i] = finished if is_last else (total, squares)
        row[SIZE + i] = members
    return whole


@step(fastmath={"contract"})
def _sum_across_gaps(reader: Reader, start: int, lanes: int, work: np.ndarray) -> None:
    """Sum a run of neighbouring cases at a time, testing each member."""
    (data, layout), members, stride = reader.values.tile, reader.ensemble_size, reader.values.stride
    for lane in range(0, lanes, layout.run):
        first, run = start + layout.lane_offsets[lane], min(layout.run, lanes - lane)
        row = work[lane:]
        for i in range(run):
            row[MEAN + i] = row[VARIANCE + i] = row[SIZE + i] = 0.0
        for member in range(members):
            for i in range(run):
                value = np.float64(data[at(first + member * stride + i)])
                row[_SHIFT + i] = shift = row[_SHIFT + i] if row[SIZE + i] else value
                distance = value - shift if is_present(value) else 0.0
                row[MEAN + i] += distance
                row[VARIANCE + i] += distance * distance
                row[SIZE + i] += 1.0 if is_present(value) else 0.0


@step
def _finish_moments(work: np.ndarray, lanes: int) -> bool:
    """Turn the rows of sums into moments. Returns whether they are sure to hide no gap."""
    whole = True
    for i in range(lanes):
        shift, squares, size = work[_SHIFT + i], work[VARIANCE + i], work[SIZE + i]
        whole &= _hide_no_gap(shift, squares)
        work[MEAN + i], work[VARIANCE + i] = _finished(shift, work[MEAN + i], squares, size)
    return whole


@step(forceinline=True)
def _hide_no_gap(shift: float, squares: float) -> bool:
    return shift * shift + squares < HIDES_NO_GAP


@step(forceinline=True, fastmath=False)  # so that every path rounds alike
def _finished(shift: float, total: float, squares: float, size: float) -> tuple[float, float]:
    share = 1.0 / size
    offset = total * share
    return shift + offset, squares * share - offset * offset if size > 1 else np.nan
