"""The estimator's two kernel calls, with a short cut for small, regular input.

Laying out tiles takes several times longer than the arithmetic on 10,000 values, so those get a
plain loop. It only knows the regular case: a gap or a zero spread sends the input the usual way.
"""

from __future__ import annotations

import numpy as np

from xvarscale.kernels.compiled import kernel
from xvarscale.kernels.moments import Source
from xvarscale.kernels.predict import Rule, predict
from xvarscale.kernels.sums import accumulate, complete
from xvarscale.methods import nll
from xvarscale.methods.sums import Sums

SMALL = 2**16  # values
_SUMS = ("sum_error", "sum_squared_error", "sum_variance", "nll_sum_squared_z")
_HUGE = 1e30  # NaN, infinity and netCDF's fill value are all "not below" this


def fit_features(source: Source, observed: np.ndarray) -> tuple[np.ndarray, Sums]:
    """Each feature's θ, and the sums over axis 0 as `complete` takes them."""
    if _is_small(source):
        samples = np.array(len(observed), np.float64)
        regular, sums = _sums(*_plain(source), _copy(observed).reshape(len(observed), -1))
        if regular:
            sums = sums.reshape(-1, *observed.shape[1:])
            totals = {name: sums[row] for row, name in enumerate(_SUMS)} | {"n_cases": samples}
            return np.sqrt(totals["nll_sum_squared_z"] / samples), totals
    by_group = accumulate(source, observed, (False,) + (True,) * (observed.ndim - 1)).sums
    totals = {name: rows[0] for name, rows in by_group.items()}
    return nll.theta(complete(totals, source.ensemble_size)), totals


def scaled_stddev(source: Source, theta: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """θ times the stddev of each case."""
    if _is_small(source):
        regular, _, variance = _moments(*_plain(source))
        if regular:
            return (theta * np.sqrt(variance).reshape(source.shape)).astype(dtype)
    table = theta.reshape(1, 1, 1, *theta.shape)  # one parameter, one group, any sample
    return predict(source, table, None, Rule(), dtype, with_mean=False)[0]


def _is_small(source: Source) -> bool:
    return source.values.size <= SMALL and source.size is None


def _plain(source: Source) -> tuple[np.ndarray, bool, float]:
    """The arguments of `_moments`."""
    is_pair = source.spread is not None
    members_first = (-1, *range(len(source.shape)))
    rows = (source.values, source.spread) if is_pair else source.values.transpose(members_first)
    return _copy(rows).reshape(len(rows), -1), is_pair, source.epsilon


def _copy(values: object) -> np.ndarray:
    """One type and layout, so that the loops compile once."""
    return np.array(values, np.float64, order="C")


@kernel
def _moments(
    rows: np.ndarray, is_pair: bool, epsilon: float
) -> tuple[bool, np.ndarray, np.ndarray]:
    """Whether all cases are regular, and their moments, from members or a mean and a stddev."""
    size, cases = rows.shape
    mean, variance, regular = np.zeros(cases), np.zeros(cases), True
    if is_pair:
        for i in range(cases):
            mean[i], variance[i] = rows[0, i], rows[1, i] * abs(rows[1, i])  # negative stays so
    else:
        for member in range(1, size):
            for i in range(cases):
                distance = rows[member, i] - rows[0, i]
                mean[i] += distance
                variance[i] += distance * distance
        for i in range(cases):
            offset = mean[i] / size
            mean[i], variance[i] = rows[0, i] + offset, variance[i] / size - offset * offset
    for i in range(cases):
        regular &= ((epsilon * mean[i]) ** 2 < variance[i]) & (variance[i] < _HUGE)
    return regular, mean, variance


@kernel
def _sums(
    rows: np.ndarray, is_pair: bool, epsilon: float, observed: np.ndarray
) -> tuple[bool, np.ndarray]:
    """Whether all cases are regular, and each feature's `_SUMS`."""
    regular, mean, variance = _moments(rows, is_pair, epsilon)
    samples, features = observed.shape
    sums = np.empty((4, features))
    for feature in range(features):
        errors = squared_errors = variances = squared_z = 0.0
        for sample in range(samples):
            i = sample * features + feature
            error = observed[sample, feature] - mean[i]
            errors += error
            squared_errors += error * error
            variances += variance[i]
            squared_z += error * error / variance[i]
        regular &= squared_errors < _HUGE
        for row, total in enumerate((errors, squared_errors, variances, squared_z)):
            sums[row, feature] = total
    return regular, sums
