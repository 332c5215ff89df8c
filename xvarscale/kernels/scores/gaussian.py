"""Scores of one forecast's Gaussian, censored at the rule's bounds, on one tile."""

from __future__ import annotations

import math

import numpy as np

from xvarscale.kernels.calibration import LOCATION, SCALE, Rule, clip
from xvarscale.kernels.compiled import step
from xvarscale.kernels.levels import quantile
from xvarscale.kernels.moments import SIZE
from xvarscale.kernels.normal import LOG_ROOT_TWO_PI, log_cdf, normal
from xvarscale.kernels.scores.tally import (
    NLL_WEIGHT,
    OBSERVED,
    VALUE,
    WEIGHT,
    Place,
    Z,
    add,
    cell_of,
    share,
)
from xvarscale.kernels.tiles import at

MOMENT_SUMS = ("error", "squared_error", "stddev", "variance", "expected_error")

# Spreads are binned by the leading bits of their variance: 16 bins for each doubling, from 2⁻²⁵⁶
# to 2²⁵⁶. Those bins need no knowledge of the data's range, and so no second pass.
SPREAD_BINS = 512 * 16
_FIRST_SPREAD_BIN = (1023 - 256) * 16
_ONE_OVER_ROOT_PI = 1 / math.sqrt(math.pi)


@step
def standardise(work: np.ndarray, lanes: int, rule: Rule) -> None:
    """Fill the row Z. Without spread it is infinite, or NaN where the forecast is exactly right."""
    for i in range(lanes):
        work[Z + i] = (clip(work[OBSERVED + i], rule) - work[LOCATION + i]) / work[SCALE + i]


@step(forceinline=True)
def _error(work: np.ndarray, i: int, rule: Rule) -> float:
    return work[OBSERVED + i] - clip(work[LOCATION + i], rule)


@step(forceinline=True)
def _expected_error(work: np.ndarray, i: int, of_members: bool) -> float:
    """The squared error that the spread promises. The mean of R members adds to it."""
    variance, size = work[SCALE + i] * work[SCALE + i], work[SIZE + i]
    return variance * (size + 1) / (size - 1) if of_members else variance


@step
def add_moments(
    sums: np.ndarray, place: Place, work: np.ndarray, rule: Rule, of_members: bool
) -> None:
    """Add the `MOMENT_SUMS`."""
    for index in range(len(sums)):
        is_squared = index == 1 or index == 3
        for i in range(place.lanes):
            value = _error(work, i, rule) if index < 2 else work[SCALE + i]
            work[VALUE + i] = value * value if is_squared else value
        if index == 4:
            for i in range(place.lanes):
                work[VALUE + i] = _expected_error(work, i, of_members)
        add(sums[index], place, work, VALUE, WEIGHT)


@step
def add_by_spread(
    bins: np.ndarray, work: np.ndarray, lanes: int, rule: Rule, of_members: bool
) -> None:
    """Add each case's weight, expected and squared error to the bin of its spread."""
    for i in range(lanes):
        work[VALUE + i] = _expected_error(work, i, of_members)
    for i in range(lanes):
        expected, weight, error = work[VALUE + i], work[WEIGHT + i], _error(work, i, rule)
        leading_bits = int(np.float64(expected).view(np.int64)) >> 48
        index = at(min(max(leading_bits - _FIRST_SPREAD_BIN, 0), SPREAD_BINS - 1))
        bins[index, 0] += weight
        bins[index, 1] += weight * expected
        bins[index, 2] += weight * error * error


@step(fastmath={"contract"})
def find_crps(work: np.ndarray, lanes: int, rule: Rule) -> None:
    """Put each case's CRPS in the row VALUE."""
    for i in range(lanes):
        observed = work[OBSERVED + i]
        within = clip(observed, rule)
        density, below = normal(work[Z + i])
        crps = (within - work[LOCATION + i]) * (2 * below - 1) + abs(observed - within)
        work[VALUE + i] = crps + work[SCALE + i] * (2 * density - _ONE_OVER_ROOT_PI)
    # Censoring removes the integral of Φ² below the lower bound, and its mirror image above.
    for side in range(2):
        bound, sign = (rule.upper, -1.0) if side else (rule.lower, 1.0)
        for i in range(lanes if abs(bound) < np.inf else 0):
            beyond, scale = sign * (bound - work[LOCATION + i]), work[SCALE + i]
            z = beyond / scale
            density, below = normal(z)
            pairs = normal(math.sqrt(2) * z)[1] * _ONE_OVER_ROOT_PI
            work[VALUE + i] -= beyond * below * below + scale * (2 * density * below - pairs)


@step
def add_nll(sums: np.ndarray, place: Place, work: np.ndarray, rule: Rule) -> None:
    """Add the negative log-likelihood: of the density, or at a bound of the probability."""
    for i in range(place.lanes):
        z, observed = work[Z + i], work[OBSERVED + i]
        if work[NLL_WEIGHT + i] == 0:
            work[VALUE + i] = 0.0
        elif rule.lower < observed < rule.upper:
            work[VALUE + i] = math.log(work[SCALE + i]) + z * z / 2 + LOG_ROOT_TWO_PI
        else:
            work[VALUE + i] = -log_cdf(z if observed <= rule.lower else -z)
    add(sums, place, work, VALUE, NLL_WEIGHT)


@step
def add_pinball(
    sums: np.ndarray, place: Place, work: np.ndarray, rule: Rule, levels: np.ndarray
) -> None:
    """Add the loss of each quantile. ``levels`` has a row of probabilities and a row of z."""
    for index in range(len(sums)):
        level, z = levels[0, index], levels[1, index]
        for i in range(place.lanes):
            miss = work[OBSERVED + i] - quantile(work, i, z, rule)
            work[VALUE + i] = miss * (level if miss > 0 else level - 1)
        add(sums[index], place, work, VALUE, WEIGHT)


@step
def add_width(
    sums: np.ndarray, place: Place, work: np.ndarray, rule: Rule, levels: np.ndarray
) -> None:
    """Add the width of each central interval, whose upper ends are ``levels``."""
    for index in range(len(sums)):
        z = levels[1, index]
        for i in range(place.lanes):
            work[VALUE + i] = quantile(work, i, z, rule) - quantile(work, i, -z, rule)
        add(sums[index], place, work, VALUE, WEIGHT)


@step
def add_pit(
    histogram: np.ndarray, place: Place, work: np.ndarray, rule: Rule, edges: np.ndarray
) -> None:
    """Add each case to the bin of its PIT, or share it where the forecast has an atom."""
    for i in range(place.lanes):
        work[VALUE + i] = 0.0
    for first in range(1, len(histogram), 4):
        for i in range(place.lanes):
            passed = work[VALUE + i]
            for k in range(4):  # the last edge is +∞, so it pads the last pass
                passed += 1.0 if work[Z + i] > edges[1, min(first + k, len(histogram))] else 0.0
            work[VALUE + i] = passed
    for i in range(place.lanes):
        z, observed, weight = work[Z + i], work[OBSERVED + i], work[WEIGHT + i]
        low = high = 0.0
        if np.isnan(z):
            high = 1.0
        elif not rule.lower < observed < rule.upper:
            below = normal(z)[1]
            low, high = (0.0, below) if observed <= rule.lower else (below, 1.0)
        if high > low:
            share(histogram, cell_of(place, i), edges[0], low, high, weight)
        else:
            histogram[at(np.int64(work[VALUE + i])), cell_of(place, i)] += weight
