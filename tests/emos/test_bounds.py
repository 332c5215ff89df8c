"""Rain and cloud cover, whose ensembles often lie wholly at a bound."""

import dask.array as da
import numpy as np
import pytest
import xarray as xr

import xvarscale  # noqa: F401
from tests.emos.simulate import (
    PLAIN,
    Archive,
    as_dataset,
    assert_same,
    crps,
    fit,
    predict,
    quantile_crps,
    simulate,
)


def clipped(times, lower, upper):
    """Members and truth from a Gaussian that is cut off at the bounds."""
    rng = np.random.default_rng(0)
    signal, noise = rng.normal(size=(2, times, 40))
    members = np.clip(3 * signal + 0.6 * rng.normal(size=(11, times, 40)), lower, upper)
    return members, np.clip(3 * signal + noise, lower, upper)


@pytest.mark.parametrize(("times", "tolerance"), [(10, 0.15), (300, 0.06)])
@pytest.mark.parametrize("bounds", [(0, None), (None, 1), (-1, 2)])
def test_an_ensemble_at_a_bound_leaves_it_as_often_as_observed(bounds, times, tolerance):
    members, observed = clipped(times + 500, *bounds)
    archive = Archive(members.mean(0), members.var(0), observed)
    old, new = archive.at(np.s_[:times]), archive.at(np.s_[times:])
    model, data = fit(old, bounds=bounds), as_dataset(new)
    for bound, inward in zip(bounds, (1, -1), strict=True):
        if bound is not None:
            resting = new.mean == bound
            above = data.varscale.exceedance(bound + inward * 1e-9, model).x_exceedance.values
            chance = (above if inward > 0 else 1 - above)[resting].mean()
            assert chance == pytest.approx(np.mean(new.observed[resting] != bound), abs=tolerance)
    uncensored = crps(*predict(fit(old, **PLAIN), new), new.observed).mean()
    assert quantile_crps(data, model).mean() < 1.02 * uncensored


def test_rain_has_its_dry_days_its_heavy_days_and_its_total():
    archive = simulate("rain", 900, 20)
    model, new = fit(archive.at(np.s_[:300]), bounds=(0, None)), as_dataset(archive.at(np.s_[300:]))
    for threshold in 0, float(new.obs.quantile(0.95)), float(new.obs.quantile(0.99)):
        chance = new.varscale.exceedance(threshold, model).x_exceedance.mean()
        assert chance == pytest.approx((new.obs > threshold).mean().item(), rel=0.15)
    assert new.varscale.transform(model).x_mean.sum() == pytest.approx(
        new.obs.sum().item(), rel=0.05
    )


def test_bounds_reach_a_lazy_fit():
    archive = simulate("rain", 30, 20)
    lazy = fit(Archive(*(da.from_array(field, 7) for field in archive)), bounds=(0, None))
    assert_same(lazy.compute(), fit(archive, bounds=(0, None)))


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
    assert chance.where(dry).mean() == pytest.approx(wet.where(dry).mean().item(), abs=0.05)
    assert new.varscale.quantile(0.01, model).rain.min(skipna=False) == 0
    rescaled = new.varscale.rescale(model).rain
    assert rescaled.min(skipna=False) == 0
    assert rescaled.where(dry).mean() < 0.01
