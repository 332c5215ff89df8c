"""Plain NumPy answers, and small forecasts whose right pairing is known by construction."""

import numpy as np
import pandas as pd
import xarray as xr

from xvarscale.inputs.pairing import pair

DAY = np.timedelta64(1, "D")
DAYS = pd.date_range("2020-01-01", periods=40).values


def pooled_theta(paired):
    members = paired.forecast.values.transpose(paired.forecast.realization, ...)
    members = members.values.astype("f8")
    variance = (members - members[0]).var(axis=0)
    error = paired.observed.values - members.mean(axis=0)
    usable = np.isfinite(error) & (variance > 0)
    return np.sqrt(np.mean(error[usable] ** 2 / variance[usable]))


def noise(**coords):
    """Distinct values on the given dims; an integer makes a dim without labels."""
    shape = [labels if isinstance(labels, int) else len(labels) for labels in coords.values()]
    labelled = {dim: labels for dim, labels in coords.items() if not isinstance(labels, int)}
    values = np.random.default_rng(0).normal(size=shape)
    return xr.DataArray(values, dims=list(coords), coords=labelled, name="x")


def day_numbers(name="time"):
    """Observations that equal their own position in `DAYS`."""
    return xr.DataArray(np.arange(len(DAYS), dtype="f8"), coords={name: DAYS}, name="obs")


def paired(forecast, target, **options):
    (only,) = pair(forecast, target, **options)
    assert only.observed.dims == only.forecast.case_dims
    return only


def observed(forecast, target, **options):
    return paired(forecast, target, **options).observed.values
