"""Simulated forecasts over (time, cell), and plain ways to fit and score them."""

from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.signal import lfilter
from scipy.stats import norm

import xvarscale  # noqa: F401

NAMES = ("intercept", "slope", "floor", "theta")
PLAIN = {"distribution": "normal", "power": 1, "harmonics": 0}


class Archive(NamedTuple):
    mean: np.ndarray
    variance: np.ndarray
    observed: np.ndarray

    def at(self, index):
        return Archive(*(field[index] for field in self))


def simulate(kind, times, cells, seed=0, members=11):
    rng = np.random.default_rng(seed)
    signal, noise, other = rng.normal(size=(3, times, cells))
    local, scale = rng.normal(size=(2, cells))
    draws = rng.normal(size=(members, times, cells))
    stddev = np.exp(0.3 * rng.normal(size=(times, cells)))
    forecast, truth = 2 * signal + stddev * draws, 2 * signal + stddev * noise
    if kind == "stations":
        truth += 0.5 + local + np.exp(0.3 * scale) * other
    elif kind == "heavy tails":
        truth = 2 * signal + 0.3 + stddev * rng.standard_t(2.5, noise.shape)
    elif kind == "shared weather":
        pattern = np.sin(np.arange(cells) / 9)
        truth = 2 * signal + stddev * (1.2 * other[:, :1] * pattern + 0.5 * noise)
    elif kind == "persistent errors":
        truth += lfilter([0.44], [1, -0.9], other, axis=0)
    elif kind == "rain":
        forecast = np.maximum(2 * signal + 0.6 * draws + local - 0.5, 0) ** 1.7
        truth = np.maximum(2 * signal + noise + local - 0.7, 0) ** 1.7
    elif kind == "wind":
        forecast, truth = np.hypot(forecast + 3, 2), np.hypot(truth + 3, 2 + other)
        truth *= np.exp(0.2 * local)
    elif kind == "rivers":
        forecast = np.exp(2.5 * scale + signal + 0.1 * stddev**2 * draws)
        truth = np.exp(2.5 * scale + signal + 0.25 * (stddev * noise + local))
    elif kind != "perfect":
        raise ValueError(kind)
    return Archive(forecast.mean(0), forecast.var(0), truth)


def as_dataset(archive, dims=("time", "cell")):
    names = "x_mean", "x_variance", "obs"
    data = xr.Dataset({name: (dims, field) for name, field in zip(names, archive, strict=True)})
    return data.assign_coords(time=np.arange(data.sizes["time"]))


def fit(archive, dims=("time", "cell"), **options):
    """A model without bounds, unless they are given."""
    options = {"sample": "time", "bounds": (None, None)} | options
    data = as_dataset(archive, dims)
    return data.varscale.fit("obs", method="emos", mean="x_mean", variance="x_variance", **options)


def predict(model, archive, **options):
    """The calibrated mean and stddev."""
    moments = as_dataset(archive).varscale.transform(model, **options)
    return moments.x_mean.values, np.sqrt(moments.x_variance.values)


def crps(mean, stddev, observed):
    z = (observed - mean) / np.where(stddev > 0, stddev, 1)
    score = stddev * (z * (2 * norm.cdf(z) - 1) + 2 * norm.pdf(z) - 1 / np.sqrt(np.pi))
    return np.where(stddev > 0, score, abs(observed - mean))


def quantile_crps(data, model, **options):
    """Twice the mean pinball loss, for each case."""
    levels = xr.DataArray((np.arange(40) + 0.5) / 40, dims="quantile")
    quantiles = next(iter(data.varscale.quantile(levels.values, model, **options).values()))
    error = data.obs - quantiles
    return 2 * (error * (levels - (error < 0))).mean("quantile", skipna=False)


def skill(model, archive, **options):
    """The mean CRPS over that of the raw forecast."""
    raw = crps(archive.mean, np.sqrt(archive.variance), archive.observed)
    return quantile_crps(as_dataset(archive), model, **options).values.mean() / raw.mean()


def assert_same(found, expected, tolerance=1e-7, cells=None):
    """Whether two models hold the same parameters, whatever their sums."""
    found, expected = found.parameters.isel(cells), expected.parameters
    for name in (
        name for name in expected if "sum_" not in name and not name.startswith(("n_", "observed_"))
    ):
        values = found[name].transpose(*expected[name].dims)
        np.testing.assert_allclose(values, expected[name], tolerance, tolerance, err_msg=name)
