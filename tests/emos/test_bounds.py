"""Rain and cloud cover, whose ensembles often lie wholly at a bound."""

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from scipy.stats import norm

import xvarscale  # noqa: F401
from tests.emos.simulate import Archive, assert_same, crps, fit, predict, simulate


def clipped(times, lower, upper):
    """Members and truth from a Gaussian that is cut off at the bounds."""
    rng = np.random.default_rng(0)
    signal, noise = rng.normal(size=(2, times, 40))
    members = np.clip(3 * signal + 0.6 * rng.normal(size=(11, times, 40)), lower, upper)
    return members, np.clip(3 * signal + noise, lower, upper)


@pytest.mark.parametrize(("times", "tolerance"), [(10, 0.15), (300, 0.04)])
@pytest.mark.parametrize("bounds", [(0, None), (None, 1), (-1, 2)])
def test_an_ensemble_at_a_bound_leaves_it_as_often_as_observed(bounds, times, tolerance):
    members, observed = clipped(times + 500, *bounds)
    archive = Archive(members.mean(0), members.var(0), observed)
    old, new = archive.at(np.s_[:times]), archive.at(np.s_[times:])
    mean, stddev = predict(fit(old, bounds=bounds), new)
    for bound, inward in zip(bounds, (1, -1), strict=True):
        if bound is not None:
            resting = new.mean == bound
            chance = norm.cdf(inward * (mean - bound) / stddev)[resting].mean()
            assert chance == pytest.approx(np.mean(new.observed[resting] != bound), abs=tolerance)
    unbounded = crps(*predict(fit(old), new), new.observed).mean()
    assert crps(np.clip(mean, *bounds), stddev, new.observed).mean() < 1.01 * unbounded


@pytest.mark.parametrize("kind", ["stations", "wind"])
def test_bounds_that_no_ensemble_rests_on_change_nothing(kind):
    archive = simulate(kind, 30, 20)
    assert_same(fit(archive, bounds=(0, None)), fit(archive), tolerance=0)


def test_a_cell_that_is_never_dry_is_left_alone():
    archive = simulate("rain", 100, 20)
    archive.mean[:, 0] += 1
    bounded, unbounded = (fit(archive, bounds=b)["intercept"] for b in ((0, None), None))
    assert bounded[0] == unbounded[0]
    assert bounded[1:].mean() < unbounded[1:].mean()


def test_bounds_reach_a_lazy_fit():
    archive = simulate("rain", 30, 20)
    lazy = fit(Archive(*(da.from_array(field, 7) for field in archive)), bounds=(0, None))
    assert_same(dask.compute(lazy)[0], fit(archive, bounds=(0, None)), tolerance=0)


def test_rain_products_are_sensible_by_default():
    members, observed = clipped(600, 0, None)
    members[:, :, 0] = observed[:, 0] = 0  # a desert
    data = xr.Dataset(
        {"rain": (("member", "time", "site"), members**2), "obs": (("time", "site"), observed**2)}
    )
    model = data.isel(time=slice(200)).varscale.fit("obs", method="emos")
    new = data.isel(time=slice(200, None))
    dry, wet = (new.rain == 0).all("member"), new.obs > 0
    chance = new.varscale.exceedance(0, model).rain_exceedance
    assert ((chance - wet) ** 2).mean() < (((new.rain > 0).mean("member") - wet) ** 2).mean() * 1.3
    assert chance.where(dry).mean() < 0.05
    assert new.varscale.quantile(0.01, model).rain.min(skipna=False) == 0
    rescaled = new.varscale.rescale(model).rain
    assert rescaled.min(skipna=False) == 0
    assert rescaled.where(dry).max() == 0
