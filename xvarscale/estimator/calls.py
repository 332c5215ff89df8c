"""The estimator's two kernel calls. Axis 0 of the cases holds the samples."""

from __future__ import annotations

import numpy as np

from xvarscale.kernels import small
from xvarscale.kernels.calibration import Rule
from xvarscale.kernels.predict import predict
from xvarscale.kernels.source import Source
from xvarscale.kernels.sums import accumulate, complete
from xvarscale.methods import nll
from xvarscale.methods.sums import Sums


def fit_features(source: Source, observed: np.ndarray) -> tuple[np.ndarray, Sums]:
    """Each feature's θ, and its sums as `complete` takes them."""
    if small.is_small(source):
        totals = small.sum_over_samples(source, observed)
        return nll.theta(totals), totals
    by_group = accumulate(source, observed, (False,) + (True,) * (observed.ndim - 1)).sums
    totals = {name: rows[0] for name, rows in by_group.items()}
    return nll.theta(complete(totals, source.ensemble_size)), totals


def scaled_stddev(source: Source, theta: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """θ times the stddev of each case."""
    if small.is_small(source):
        return small.scaled_stddev(source, theta).astype(dtype, copy=False)
    table = theta.reshape(1, 1, 1, *theta.shape)  # one parameter, one group, any sample
    return predict(source, table, None, Rule(), dtype, with_mean=False)[0]
