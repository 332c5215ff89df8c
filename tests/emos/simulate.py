"""Simulated forecasts over (time, cell), and plain ways to fit and score them."""

from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.signal import lfilter
from scipy.stats import norm

from xvarscale.methods import emos

NAMES = ("intercept", "slope", "floor", "theta")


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


def fit(
    archive,
    weight=None,
    membership=None,
    dims=("time", "cell"),
    sample=("time",),
    feature=None,
    bounds=None,
):
    fields = [xr.Variable(dims, field) for field in archive]
    return emos.fit(
        *fields,
        weight,
        sample=sample,
        feature=tuple(dim for dim in dims if dim not in sample) if feature is None else feature,
        start=xr.Variable("time", np.arange(fields[0].sizes["time"])),
        membership=None if membership is None else xr.Variable(("group", "time"), membership),
        bounds=bounds,
    )


def predict(fitted, archive, prefix=""):
    intercept, slope, floor, theta = (fitted[prefix + name] for name in NAMES)
    return intercept + slope * archive.mean, np.sqrt(floor + theta**2 * archive.variance)


def crps(mean, stddev, observed):
    z = (observed - mean) / np.where(stddev > 0, stddev, 1)
    score = stddev * (z * (2 * norm.cdf(z) - 1) + 2 * norm.pdf(z) - 1 / np.sqrt(np.pi))
    return np.where(stddev > 0, score, abs(observed - mean))


def skill(fitted, archive, prefix=""):
    """The mean CRPS over that of the raw forecast."""
    raw = crps(archive.mean, np.sqrt(archive.variance), archive.observed)
    return crps(*predict(fitted, archive, prefix), archive.observed).mean() / raw.mean()


def assert_same(found, expected, tolerance=1e-9):
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(
            found[name], values, rtol=tolerance, atol=tolerance, err_msg=name, strict=True
        )
