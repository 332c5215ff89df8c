"""Every score in plain xarray and SciPy, and small ensembles to try them on."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy import integrate, stats

QUANTILES = (0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95)
INTERVALS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)


def ensemble(starts=30, members=7, sites=5, *, seed=0, gaps=False, dtype="f8"):
    """Too narrow and biased forecasts of ``x`` over (time, step, member, site)."""
    rng = np.random.default_rng(seed)
    cases = (starts, 2, 1, sites)
    centre, spread = 3 * rng.normal(size=cases), np.exp(0.4 * rng.normal(size=cases))
    values = centre + spread * rng.normal(size=(starts, 2, members, sites))
    observed = (centre + 0.3 + 1.6 * spread * rng.normal(size=cases))[:, :, 0]
    if gaps:
        values[rng.random(values.shape) < 0.15] = np.nan
        values[1, :, 1:, 0] = np.nan
        values[2, 0, 0] = np.inf
        observed[rng.random(observed.shape) < 0.1] = np.nan
    time = pd.date_range("2001-01-01", periods=starts, freq="45D", unit="ns")
    step = pd.to_timedelta([10, 100], "D").as_unit("ns")
    return xr.Dataset(
        {
            "x": (("time", "step", "member", "site"), values.astype(dtype), {"units": "K"}),
            "obs": (("time", "step", "site"), observed.astype(dtype), {"units": "K"}),
        },
        {"time": time, "step": step, "site": np.arange(sites) + 10},
    )


def finite(values):
    return values.astype(float).where(np.isfinite(values))


def raw_gaussian(members):
    members = finite(members)
    size = members.count("member")
    deviations = (members - members.mean("member")).where(size > 1)
    return members.mean("member"), np.sqrt((deviations**2).sum("member", min_count=1) / size)


def average(values, weight, dims):
    return (values * weight).sum(dims) / weight.sum(dims).where(weight.sum(dims) > 0)


def levels(name, values):
    return xr.DataArray(list(values), {name: list(values)})


def gaussian_scores(mean, stddev, observed, weight, dims):
    """``weight`` is 0 for the cases to leave out."""
    error = finite(observed) - mean
    z, q, c = error / stddev, levels("quantile", QUANTILES), levels("interval", INTERVALS)
    cdf, pdf = (xr.apply_ufunc(f, z) for f in (stats.norm.cdf, stats.norm.pdf))
    miss = error - stddev * xr.apply_ufunc(stats.norm.ppf, q)
    half = stddev * xr.apply_ufunc(stats.norm.ppf, (1 + c) / 2)
    by_case = {
        "crps": stddev * (z * (2 * cdf - 1) + 2 * pdf - 1 / np.sqrt(np.pi)),
        "nll": np.log(stddev) + z**2 / 2 + np.log(2 * np.pi) / 2,
        "rmse": error**2,
        "bias": -error,
        "spread": stddev**2,
        "coverage": abs(error) <= half,
        "width": 2 * half,
        "reliability": miss <= 0,
        "pinball": np.maximum(q * miss, (q - 1) * miss),
        "pit_histogram": np.minimum(cdf // 0.1, 9) == xr.DataArray(np.arange(10), dims="pit"),
    }
    scores = xr.Dataset({name: average(x, weight, dims) for name, x in by_case.items()})
    return scores.assign(rmse=np.sqrt(scores.rmse), spread=np.sqrt(scores.spread))


def member_scores(members, observed, weight, dims):
    members, observed = finite(members), finite(observed)
    size = members.count("member").where(weight > 0)
    pairs = abs(members - members.rename(member="other")).sum(["member", "other"])
    crps = abs(members - observed).mean("member") - pairs / (2 * size * (size - 1))
    low = (members < observed).sum("member") / (size + 1)
    high = ((members <= observed).sum("member") + 1) / (size + 1)
    edges = xr.DataArray(np.linspace(0, 1, members.sizes["member"] + 2), dims="rank")
    shares = ((edges - low) / (high - low)).clip(0, 1).diff("rank")
    by_case = {"crps_ensemble": crps, "rank_histogram": shares}
    return xr.Dataset({name: average(x, weight, dims) for name, x in by_case.items()})


def censored_crps(mean, stddev, observed, lower, upper):
    """The integral that defines the CRPS, for one case."""
    within = np.clip(observed, lower, upper)
    below = integrate.quad(lambda x: stats.norm.cdf(x, mean, stddev) ** 2, lower, within)[0]
    above = integrate.quad(lambda x: stats.norm.sf(x, mean, stddev) ** 2, within, upper)[0]
    return below + above + abs(observed - within)


def assert_scores(found, expected, rtol=1e-9):
    for name, values in expected.data_vars.items():
        np.testing.assert_allclose(
            found[name], values.transpose(*found[name].dims), rtol, 1e-11, err_msg=name
        )
