"""A method, a distribution and a score that the package has never heard of."""

import numpy as np
import pytest
import xarray as xr
from scipy import stats

import xvarscale
from xvarscale.extend import Distribution, Method, Parameter, Score


class Laplace(Distribution):
    name = "laplace"

    def standard_cdf(self, z):
        return 0.5 - 0.5 * np.sign(z) * np.expm1(-abs(z))

    def standard_quantile(self, probability):
        return -np.sign(probability - 0.5) * np.log1p(-abs(2 * probability - 1))


class MeanAbsolute(Method):
    name = "mean_absolute"
    sums = {"sum_absolute_z": Parameter("sum of w |e| / s")}  # noqa: RUF012

    def summarise(self, block):
        return {"sum_absolute_z": abs(block.observed - block.mean) / np.sqrt(block.variance)}

    def finish(self, sums):
        return {"theta": sums["sum_absolute_z"] / sums["sum_weight"]}

    def predict(self, coefficients, block):
        return Laplace(block.mean, coefficients["theta"] * np.sqrt(block.variance))


class MedianError(Score):
    name, long_name, power = "median_error", "mean absolute error of the median", 1

    def value(self, case):
        return abs(case.observed - case.distribution.quantile(0.5))


@pytest.fixture(scope="module")
def ds():
    return xvarscale.tutorial.ensemble(starts=20, lat=2, lon=3).astype(float)


@pytest.fixture(params=["eager", "dask"])
def data(request, ds):
    return ds if request.param == "eager" else ds.chunk(time=7, lon=2)


def theta_of(ds):
    return (abs(ds.obs - ds.t2m.mean("member")) / ds.t2m.std("member")).mean("time")


def laplace(ds):
    scale = (theta_of(ds) * ds.t2m.std("member")).transpose(*ds.obs.dims)
    return stats.laplace(ds.t2m.mean("member"), scale)


def test_fit_and_update(data, ds):
    model = data.varscale.fit("obs", method="mean_absolute")
    np.testing.assert_allclose(model.theta, theta_of(ds))
    first = data.isel(time=slice(9)).varscale.fit("obs", method="mean_absolute")
    updated = data.isel(time=slice(9, None)).varscale.update(first, "obs")
    np.testing.assert_allclose(updated.theta, theta_of(ds))


def test_products(data, ds):
    model, want = data.varscale.fit("obs", method="mean_absolute"), laplace(ds)
    moments = data.varscale.transform(model)
    np.testing.assert_allclose(moments.t2m_mean, want.mean())
    np.testing.assert_allclose(moments.t2m_stddev, want.std(), rtol=1e-3)
    np.testing.assert_allclose(data.varscale.quantile(0.9, model).t2m, want.ppf(0.9))
    chance = data.varscale.exceedance(281, model).t2m_exceedance
    np.testing.assert_allclose(chance, want.sf(281), atol=1e-12)
    members = data.varscale.rescale(model).t2m.transpose("member", ...)
    ranks = stats.rankdata(ds.t2m.transpose("member", ...), "ordinal", axis=0)
    np.testing.assert_allclose(members, want.ppf(ranks / (ds.sizes["member"] + 1)))


@pytest.mark.parametrize("name", ["model.nc", "model.pt"])
def test_save_and_load(data, ds, name, tmp_path):
    model = data.varscale.fit("obs", method="mean_absolute")
    model.save(tmp_path / name)
    for loaded in xvarscale.load(tmp_path / name), ds.varscale.attach(model).varscale.model:
        xr.testing.assert_identical(loaded.parameters, model.parameters)
        np.testing.assert_allclose(ds.varscale.quantile(0.2, loaded).t2m, laplace(ds).ppf(0.2))


def test_verify(data, ds):
    model, want = data.varscale.fit("obs", method="mean_absolute"), laplace(ds)
    scores = data.varscale.verify("obs", model, scores="all", feature=[]).compute()
    scores, error = scores.sel(forecast="calibrated"), abs(ds.obs.values - want.mean())
    scale = want.std() / np.sqrt(2)
    crps = error + scale * (np.exp(-error / scale) - 0.75)
    np.testing.assert_allclose(scores.median_error, error.mean())
    np.testing.assert_allclose(scores.crps, crps.mean(), rtol=1e-3)
    np.testing.assert_allclose(scores.nll, -want.logpdf(ds.obs).mean(), rtol=1e-5)


def test_cross_validate(data, ds):
    options = {"methods": "mean_absolute", "folds": 2, "by": [], "quantiles": 0.9}
    scores = data.varscale.cross_validate("obs", scores=["median_error", "pinball"], **options)
    halves, losses = (ds.isel(time=slice(10)), ds.isel(time=slice(10, None))), []
    for held_out, rest in halves, halves[::-1]:
        scale = theta_of(rest) * held_out.t2m.std("member")
        miss = held_out.obs - held_out.t2m.mean("member") - stats.laplace.ppf(0.9) * scale
        losses.append((miss * (0.9 - (miss < 0))).mean())
    scores = scores.sel(forecast="mean_absolute")
    np.testing.assert_allclose(scores.pinball, np.mean(losses))
    np.testing.assert_allclose(scores.median_error, abs(ds.obs - ds.t2m.mean("member")).mean())
