"""Journeys that cross several features: totals, tables, climatologies and emos."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import xvarscale


@pytest.fixture
def gauge():
    """Daily rain of about 10 mm times the number of its month."""
    days = pd.date_range("2000-01-01", "2011-12-31")
    rain = 10.0 * days.month + np.random.default_rng(0).normal(size=len(days))
    return xvarscale.open_table(pd.DataFrame({"date": days, "Rain (mm)": rain}))


@pytest.fixture
def totals(gauge):
    """Rain since the start, whose second day is the last of November."""
    starts = pd.to_datetime([f"{year}-11-29" for year in range(2000, 2012)])
    days = np.arange(3).astype("timedelta64[D]")
    rain = gauge.Rain.sel(time=xr.DataArray(starts.values[:, None] + days)).values
    members = rain[..., None] + np.random.default_rng(1).normal(size=(12, 3, 5))
    coords = {"time": starts, "step": pd.to_timedelta([1, 2, 3], "D"), "number": range(5)}
    attrs = {"units": "mm", "GRIB_stepType": "accum"}
    return xr.DataArray(members.cumsum(axis=1), coords, name="tp", attrs=attrs)


def test_the_last_day_of_a_month_belongs_to_that_month(totals, gauge):
    daily = totals.varscale.deaccumulate()
    edges = xvarscale.climatology(gauge, [1 / 3, 2 / 3], groupby="time.month")
    shares = daily.varscale.categories(edges, daily.varscale.fit(gauge)).mean("time")
    assert shares.max() < 0.7
    counts = daily.varscale.verify(gauge, by="month", scores="crps")["count"]
    assert counts.to_series().to_dict() == {11: 24, 12: 12}


def test_a_climatology_of_months_that_are_stamped_at_their_end():
    edges = pd.date_range("2000-01-01", periods=37, freq="MS")
    obs = xr.Dataset(
        {
            "rain": ("time", edges[:-1].month.astype(float), {"cell_methods": "time: sum"}),
            "time_bnds": (("time", "bnds"), np.stack([edges[:-1], edges[1:]], axis=1)),
        },
        {"time": ("time", edges[1:], {"bounds": "time_bnds"})},
    )
    median = xvarscale.climatology(obs, 0.5, groupby="time.month").rain
    np.testing.assert_array_equal(median, median.month)


def test_emos_does_not_mix_totals_with_amounts(totals, gauge, tmp_path):
    daily = totals.varscale.deaccumulate()
    daily.varscale.fit(gauge, method="emos").save(tmp_path / "model.nc")
    model = xvarscale.load(tmp_path / "model.nc")
    with pytest.raises(ValueError, match=r"totals since the start.*deaccumulate"):
        totals.varscale.transform(model)
    with pytest.raises(ValueError, match="amounts per step"):
        daily.varscale.transform(totals.varscale.fit(gauge, method="emos"))
    means = daily.varscale.transform(model).tp_mean.mean("time")
    np.testing.assert_allclose(means, [110, 110, 120], atol=2)


def test_a_deterministic_forecast_is_cross_validated():
    ds = xvarscale.tutorial.ensemble(starts=40, lat=2, lon=2)[["t2m", "obs"]]
    single = ds.isel(member=0, drop=True)
    crps = single.varscale.cross_validate("obs", variables="t2m", by=[], reference=None).crps
    assert crps.forecast.values.tolist() == ["raw", "constant", "emos"]
    assert crps.sel(forecast="raw") == pytest.approx(float(abs(single.t2m - ds.obs).mean()), 1e-4)
    assert crps.sel(forecast="emos") < crps.sel(forecast="raw")


def test_the_observations_are_no_predictor():
    ds = xvarscale.tutorial.ensemble(starts=10, lat=2, lon=2)
    with pytest.raises(ValueError, match="'obs' is the observations"):
        ds.varscale.fit("obs", method="emos", predictors=["obs"])


def test_calibrated_members_keep_the_total_of_rain():
    rng = np.random.default_rng(0)
    draws = np.maximum(rng.normal(0, 1, 2000) + rng.normal(0, 0.8, (8, 2000)), 0) ** 2
    ds = xr.Dataset({"rain": (("member", "sample"), draws[1:]), "obs": ("sample", draws[0])})
    members = ds.varscale.rescale(ds.varscale.fit("obs", method="emos")).rain
    assert members.mean() == pytest.approx(draws[0].mean(), rel=0.1)


def test_a_predictor_in_other_units_than_it_says_is_refused():
    ds = xvarscale.tutorial.ensemble(starts=100, lat=2, lon=2)[["t2m", "obs"]]
    ds["control"] = ds.obs + np.random.default_rng(0).normal(0, 0.5, ds.obs.shape)
    ds.control.attrs["units"] = "K"
    model = ds.varscale.fit("obs", method="emos", predictors="control")
    celsius = ds.assign(control=(ds.control - 273.15).assign_attrs(units="K"))
    with pytest.raises(ValueError, match="predictor 'control'"):
        celsius.varscale.transform(model)
    celsius.control.attrs["units"] = "degC"
    found, want = (data.varscale.transform(model).t2m_mean for data in (celsius, ds))
    np.testing.assert_allclose(found, want, atol=1e-3)
