"""Simulated archives over (time, station), and a score that the package has no part in."""

import numpy as np
import xarray as xr

import xvarscale  # noqa: F401

LEVELS = (np.arange(40) + 0.5) / 40


def archive(kind="bent", times=200, stations=6, members=8, seed=0):
    """``bent`` has an error that no linear term of ``cloud`` explains; ``perfect`` has none."""
    rng = np.random.default_rng(seed)
    signal, cloud, noise = rng.normal(size=(3, times, stations))
    stddev = np.exp(0.3 * rng.normal(size=signal.shape))
    forecast = 2 * signal + stddev * rng.normal(size=(members, *signal.shape))
    observed = 2 * signal + stddev * noise
    if kind != "perfect":
        season = np.cos(2 * np.pi * 3 * np.arange(times) / 365)[:, None]
        observed += 2 * np.sin(2.5 * cloud) + season
    if kind == "rain":
        forecast, observed = np.maximum(forecast, 0) ** 2, np.maximum(observed, 0) ** 2
    if kind == "flow":
        forecast, observed = np.exp(forecast / 4), np.exp(observed / 4)
    dims = ("time", "station")
    return xr.Dataset(
        {"x": (("member", *dims), forecast), "obs": (dims, observed), "cloud": (dims, cloud)},
        {
            "time": xr.date_range("2020-01-01", periods=times, freq="3D"),
            "station": np.arange(stations),
        },
    )


def fit(data, method="network", **options):
    return data.varscale.fit("obs", method=method, **{"predictors": ["cloud"]} | options)


def crps(data, model):
    quantiles = next(iter(data.varscale.quantile(LEVELS, model).values()))
    errors = data.obs - quantiles
    return 2 * float((errors * (errors["quantile"] - (errors < 0))).mean(skipna=False))
