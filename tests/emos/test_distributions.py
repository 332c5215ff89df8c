"""All products and scores of a model describe one distribution, whatever its form."""

import numpy as np
import pytest
import xarray as xr
from scipy.stats import norm

import xvarscale
from xvarscale.distributions import DISTRIBUTIONS

LEVELS = norm.cdf(np.linspace(-7, 7, 4001))
WEIGHTS = np.gradient(LEVELS)


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    signal, noise = rng.normal(size=(2, 80, 2))
    members = (signal + 0.4 * rng.normal(size=(9, 80, 2)) + 0.6).clip(0, 2) ** 2
    observed = (signal + 0.4 * np.sinh(noise + 0.3) + 0.6).clip(0, 2) ** 2
    return xr.Dataset(
        {"x": (("member", "time", "site"), members), "obs": (("time", "site"), observed)}
    )


@pytest.mark.parametrize(
    ("distribution", "power", "bounds"),
    [
        *(("skewed", power, (0, None)) for power in (1, 0.5, 0.3, 0.25, 0)),
        *(("logistic", power, (None, None)) for power in (1, 0.5)),
        *(("normal", power, (0, 4)) for power in (1, 0.5, 0)),
        ("logistic", 1, (None, 4)),
        *(("skewed", power, (None, 4)) for power in (0.5, 0.25)),
    ],
)
def test_products_agree(data, distribution, power, bounds, tmp_path):
    options = {"distribution": distribution, "power": power, "bounds": bounds}
    data.varscale.fit("obs", method="emos", **options).save(tmp_path / "model.nc")
    model = xvarscale.load(tmp_path / "model.nc")
    quantiles = data.varscale.quantile(LEVELS, model).x.transpose(..., "quantile").values
    assert (np.diff(quantiles) >= 0).all()

    chance = data.varscale.exceedance(1, model).x_exceedance
    np.testing.assert_allclose(chance, (quantiles > 1) @ WEIGHTS, atol=2e-3)
    if power or bounds[1]:  # under a logarithm, a heavy tail need not have moments
        mean, moments = quantiles @ WEIGHTS, data.varscale.transform(model)
        stddev = np.sqrt((quantiles - mean[..., None]) ** 2 @ WEIGHTS)
        np.testing.assert_allclose([moments.x_mean, moments.x_stddev], [mean, stddev], 2e-3, 1e-4)
        error = data.obs.values[..., None] - quantiles
        crps = data.varscale.verify("obs", model, feature=[]).crps.sel(forecast="calibrated")
        assert crps == pytest.approx(
            2 * np.mean(error * (LEVELS - (error < 0)) @ WEIGHTS), rel=1e-4
        )


def test_members_are_quantiles_in_the_raw_order(data):
    model = data.varscale.fit("obs", method="emos", bounds=(0, None))
    members = data.varscale.rescale(model).x.values
    quantiles = data.varscale.quantile(np.arange(0.5, 9) / 9, model).x.transpose("quantile", ...)
    order = np.argsort(data.x.values, axis=0, kind="stable")
    np.testing.assert_allclose(np.take_along_axis(members, order, 0), quantiles, rtol=1e-6)
    np.testing.assert_array_equal(data.chunk(time=7).varscale.rescale(model).x, members)


def test_whole_numbers_serve_as_location_and_scale():
    forecast = DISTRIBUTIONS["normal"](np.array([2]), np.array([3]))
    np.testing.assert_allclose(forecast.cdf(np.array([1])), norm.cdf(1, 2, 3), atol=1e-6)
