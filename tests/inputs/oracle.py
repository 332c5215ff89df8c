"""Plain NumPy answers, and small forecasts whose right pairing is known by construction."""

import numpy as np
import pandas as pd
import xarray as xr

from xvarscale.inputs.pairing import pair

DAY = np.timedelta64(1, "D")
DAYS = pd.date_range("2020-01-01", periods=40, unit="ns").values


def theta(members, observations, axis=None):
    """The nll factor of members along the first axis, over the usable cases."""
    members = np.asarray(members, "f8")
    error = np.asarray(observations, "f8") - members.mean(axis=0)
    return np.sqrt(np.nanmean(error**2 / members.var(axis=0), axis=axis))


def pooled(forecast, target, **options):
    return forecast.varscale.fit(target, feature=[], **options).theta.item()


def noise(seed=0, **coords):
    """Distinct values on the given dims; an integer makes a dim without labels."""
    shape = [labels if isinstance(labels, int) else len(labels) for labels in coords.values()]
    labelled = {dim: labels for dim, labels in coords.items() if not isinstance(labels, int)}
    values = np.random.default_rng(seed).normal(size=shape)
    return xr.DataArray(values, dims=list(coords), coords=labelled, name="x")


def numbered(times=DAYS, name="time"):
    """Observations that equal their own position."""
    return xr.DataArray(np.arange(len(times), dtype="f8"), coords={name: times}, name="obs")


def observed(forecast, target, **options):
    """The observation that each case is paired with, the same whether or not it is chunked."""
    (eager,) = pair(forecast, target, **options)
    (lazy,) = pair(chunked(forecast), chunked(target), **options)
    assert eager.observed.dims == lazy.observed.dims == eager.forecast.case_dims
    np.testing.assert_array_equal(lazy.observed, eager.observed)
    return eager.observed.values


def chunked(data):
    if not isinstance(data, xr.DataArray | xr.Dataset):
        return data
    return data.chunk({dim: max(2, size // 3) for dim, size in data.sizes.items()})
