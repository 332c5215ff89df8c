"""Plain NumPy answers, and small forecasts whose right pairing is known by construction."""

import numpy as np
import pandas as pd
import xarray as xr

import xvarscale  # noqa: F401
from tests.helpers import nothing_computes

DAY = np.timedelta64(1, "D")
DAYS = pd.date_range("2020-01-01", periods=40, unit="ns").values


def theta(members, observations, axis=None):
    """The nll factor of members along the first axis, over the usable cases."""
    members = np.asarray(members, "f8")
    error = np.asarray(observations, "f8") - members.mean(axis=0)
    return np.sqrt(np.nanmean(error**2 / members.var(axis=0), axis=axis))


def pooled(forecast, target, **options):
    return forecast.varscale.fit(target, feature=[], **{"method": "nll", **options}).theta.item()


def noise(seed=0, **coords):
    """Distinct values on the given dims; an integer makes a dim without labels."""
    shape = [labels if isinstance(labels, int) else len(labels) for labels in coords.values()]
    labelled = {dim: labels for dim, labels in coords.items() if not isinstance(labels, int)}
    values = np.random.default_rng(seed).normal(size=shape).round(8)
    return xr.DataArray(values, dims=list(coords), coords=labelled, name="x")


def numbered(times=DAYS, name="time"):
    """Observations that equal their own position."""
    return xr.DataArray(np.arange(len(times), dtype="f8"), coords={name: times}, name="obs")


def observed(forecast, target, **options):
    """The observation that each case is paired with, the same whether or not it is chunked."""
    eager = paired(forecast, target, **options)
    np.testing.assert_array_equal(paired(chunked(forecast), chunked(target), **options), eager)
    return eager


def paired(forecast, target, **options):
    """The ensemble mean less the bias, where each case is scored on its own."""
    members = forecast if isinstance(forecast, xr.DataArray) else forecast["x"]
    mean = members.astype("f8").mean([dim for dim in members.dims if dim in ("member", "number")])
    with nothing_computes():
        scores = forecast.assign_coords(case=0).varscale.verify(target, sample="case", **options)
    bias = scores.bias.squeeze([dim for dim in scores.bias.dims if dim not in mean.dims])
    return np.round(mean.values - bias.transpose(*mean.dims).values, 8)


def chunked(data):
    if not isinstance(data, xr.DataArray | xr.Dataset):
        return data
    return data.chunk({dim: max(2, size // 3) for dim, size in data.sizes.items()})
