import numpy as np
import pandas as pd
import pytest
import xarray as xr

import xvarscale


@pytest.fixture(scope="module")
def ds():
    return xvarscale.tutorial.ensemble(starts=130, lat=2, lon=3).astype(float)


def by_hand(ds, product, **options):
    parts = []
    for year, own in ds.groupby("time.year"):
        model = ds.sel(time=ds.time.dt.year != year).varscale.fit("obs", **options)
        parts.append(product(own, model))
    return xr.concat(parts, "time")


PRODUCTS = [
    lambda data, model: data.varscale.transform(model).t2m_stddev,
    lambda data, model: data.varscale.rescale(model).t2m,
    lambda data, model: data.varscale.quantile([0.1, 0.9], model).t2m,
    lambda data, model: data.varscale.exceedance(282, model).t2m_exceedance,
]


@pytest.mark.parametrize("product", PRODUCTS)
@pytest.mark.parametrize("options", [{}, {"method": "ratio", "groupby": "time.season"}])
def test_each_start_meets_the_fit_that_did_not_see_it(ds, product, options):
    want = by_hand(ds, product, **options)
    for data in ds, ds.chunk(time=50, lon=2):
        model = data.varscale.cross_fit("obs", folds="time.year", **options)
        xr.testing.assert_allclose(product(data, model), want)
    model = model.compute()
    for some in {"time": 70}, {"time": slice(None, None, -7), "step": 1}:
        xr.testing.assert_allclose(product(ds.isel(some), model), want.isel(some))


def test_a_new_start_meets_the_fit_on_all(ds):
    past, new = ds.isel(time=slice(100)), ds.isel(time=slice(100, None))
    crossed, plain = past.varscale.cross_fit("obs"), past.varscale.fit("obs")
    xr.testing.assert_allclose(crossed.theta, plain.theta)
    xr.testing.assert_allclose(new.varscale.transform(crossed), new.varscale.transform(plain))
    assert "5 folds" in repr(crossed)
    with pytest.raises(ValueError, match="cannot take more data"):
        new.varscale.update(crossed, "obs")


def test_its_scores_are_those_of_cross_validation(ds):
    scores = ds.varscale.verify("obs", ds.varscale.cross_fit("obs", folds=4), scores="crps")
    want = ds.varscale.cross_validate("obs", folds=4, methods="auto", scores="crps")
    np.testing.assert_allclose(
        scores.crps.sel(forecast="calibrated"), want.crps.sel(forecast="auto")
    )
    assert "in_sample" not in scores.attrs


@pytest.mark.parametrize("method", ["auto", "emos"])
@pytest.mark.parametrize("folds", ["time.month", "valid_time.month"])
def test_a_folds_observations_never_change_its_products(method, folds):
    rng, days = np.random.default_rng(0), pd.date_range("2020-01-01", periods=130)
    observed = xr.DataArray(rng.normal(size=130), {"time": days})
    labels = {"member": range(8), "time": days[:115], "step": pd.to_timedelta([1, 6], "D")}
    forecast = xr.DataArray(rng.normal(0, 0.5, (8, 115, 2)), labels, name="x")
    forecast.coords["valid_time"] = forecast.time + forecast.step
    is_february = (forecast[folds] == 2).broadcast_like(forecast.valid_time)
    is_theirs = observed.time.isin(forecast.valid_time.values[is_february.values])
    first, second = (
        forecast.varscale.quantile(0.9, forecast.varscale.cross_fit(y, folds=folds, method=method))
        for y in (observed, observed.where(~is_theirs, -3 * abs(observed)))
    )
    np.testing.assert_array_equal(first.where(is_february), second.where(is_february))
    assert not np.allclose(first, second)


def test_forward_leaves_the_first_fold_raw_and_says_so(ds):
    out = ds.varscale.transform(ds.varscale.cross_fit("obs", folds=2, forward=True))
    np.testing.assert_allclose(out.t2m_stddev[:65], ds.t2m.std("member")[:65])
    assert (out.t2m_fallback.transpose("time", ...)[:65] == 1).all()
    assert (out.t2m_fallback.transpose("time", ...)[65:] == 0).all()


@pytest.mark.parametrize("form", ["model.nc", "model.pt", "attached.nc"])
def test_it_can_be_saved(ds, form, tmp_path):
    ds = ds.assign(other=2 * ds.t2m - 280)
    model = ds.varscale.cross_fit("obs", folds=3, groupby="time.season", bounds=(0, None))
    if form == "attached.nc":
        ds.varscale.attach(model).to_netcdf(tmp_path / form)
    else:
        model.save(tmp_path / form)
    loaded = xvarscale.load(tmp_path / form)
    xr.testing.assert_identical(ds.varscale.rescale(loaded), ds.varscale.rescale(model))


def test_starts_without_labels_are_refused(ds):
    bare = ds.drop_vars(ds.coords).rename(time="sample")
    with pytest.raises(ValueError, match="Label"):
        bare.varscale.cross_fit("obs")
    bare["sample"] = np.arange(130)
    assert bare.varscale.transform(bare.varscale.cross_fit("obs")).t2m_stddev.notnull().all()
