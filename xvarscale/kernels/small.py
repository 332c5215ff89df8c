"""A quicker way into the kernels, for small ensembles of shape (members, samples, features).

Laying out tiles in Python, and passing them to numba, takes several times longer than the
arithmetic on 10,000 values. Here a plain copy of the input is laid out in compiled code instead.
"""

from __future__ import annotations

import math

import numpy as np

from xvarscale.kernels import sums
from xvarscale.kernels.calibration import END_OF_CALIBRATION, Calibration, Rule
from xvarscale.kernels.compiled import kernel
from xvarscale.kernels.predict import predict_tiles
from xvarscale.kernels.source import Reader, Source
from xvarscale.kernels.staging import Members
from xvarscale.kernels.tiles import TILE, ZERO, Grid, Layout, Operand

MOST_VALUES = 2**16
_AS_FITTED = Rule()


def is_small(source: Source) -> bool:
    """Whether this module takes these forecasts, whose first case axis holds the samples."""
    fits = source.values.size <= MOST_VALUES and math.prod(source.shape[1:]) <= TILE
    return fits and source.spread is None


def sum_over_samples(source: Source, observed: np.ndarray) -> dict[str, np.ndarray]:
    """As `sums.accumulate` without its axis of groups, and with the sums of weights."""
    totals = _accumulate(_members(source), source.epsilon, _flat(observed))
    named = zip(sums._NAMES, totals.reshape(-1, *source.shape[1:]), strict=False)
    return dict(named, n_cases=np.array(len(observed), np.float64))


def scaled_stddev(source: Source, theta: np.ndarray) -> np.ndarray:
    """As `predict.predict` with a θ per feature, used as fitted."""
    return _predict(_members(source), source.epsilon, _flat(theta)).reshape(source.shape)


# Copies have one type and layout, so that the kernels compile once.


def _flat(values: np.ndarray) -> np.ndarray:
    return values.astype(np.float64, order="C").ravel()


def _members(source: Source) -> np.ndarray:
    members_first = source.values.transpose(-1, *range(len(source.shape)))
    return _flat(members_first).reshape(source.ensemble_size, source.shape[0], -1)


@kernel(no_cpython_wrapper=True)
def _lay_out(members: np.ndarray, epsilon: float) -> tuple[Grid, Reader, Layout, Operand]:
    """Tiles of whole samples, the way through the features, and an operand that is absent."""
    size, samples, features = members.shape
    block = min(samples, TILE // features)
    tiles, lanes = -(-samples // block), block * features
    last_lanes = samples * features - (tiles - 1) * lanes
    grid = Grid(np.full(1, tiles), ZERO, lanes, last_lanes)
    cases = Layout(ZERO, np.full(1, lanes), np.arange(lanes), lanes, 1)
    still, offsets = np.zeros(1, np.int64), np.zeros(lanes, np.int64)
    absent = Operand(np.empty(0), Layout(ZERO, still, offsets, lanes, ZERO))
    cells = absent.layout
    if features > 1:
        cells = Layout(ZERO, still, np.arange(lanes) % features, features, 1)
    values = Operand(members.reshape(-1), cases)
    stride, no_buffer = samples * features, np.empty((0, 0))
    in_place = Members(values, stride, False, values, stride, no_buffer)
    reader = Reader(in_place, None, absent, size, False, epsilon)
    return grid, reader, cells, absent


@kernel
def _accumulate(members: np.ndarray, epsilon: float, observed: np.ndarray) -> np.ndarray:
    grid, reader, cells, absent = _lay_out(members, epsilon)
    cases = reader.values.tile.layout
    inputs = Operand(observed, cases), Operand(np.ones(len(observed)), cases), absent
    totals = np.zeros((sums._COUNT, 1, members.shape[2]))
    touched = np.zeros(sums._COUNT, np.bool_)
    touched[: sums._FIRST_IF_IRREGULAR] = True
    scratch = np.empty(sums._END), np.empty(1, np.int64)
    sums._accumulate(grid, ZERO, grid.shape[0], reader, *inputs, cells, totals, touched, *scratch)
    return totals


@kernel
def _predict(members: np.ndarray, epsilon: float, theta: np.ndarray) -> np.ndarray:
    grid, reader, cells, absent = _lay_out(members, epsilon)
    calibration = Calibration(theta.reshape(1, 1, -1), cells, absent, _AS_FITTED)
    stddev = Operand(np.empty(reader.values.stride), reader.values.tile.layout)
    scratch = np.empty(END_OF_CALIBRATION), np.empty(1, np.int64)
    predict_tiles(grid, ZERO, grid.shape[0], reader, calibration, None, stddev, *scratch)
    return stddev.data
