"""Groups and windows equal separate fits on the cases that they hold."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import xvarscale
from tests.oracle import assert_close, chunked, ensembles, theta_and_count


def daily(calendar="standard", days=800, start="2003-01-01"):
    rng = np.random.default_rng(0)
    time = xr.date_range(start, periods=days, calendar=calendar)
    members = ("time", "member", "site"), rng.normal(size=(days, 6, 2))
    observed = ("time", "site"), rng.normal(size=(days, 2)) * 2
    return xr.Dataset({"x": members, "obs": observed}, {"time": time, "site": ["a", "b"]})


@given(ensembles(), st.sampled_from(["month", "season"]), st.data())
def test_each_group_is_fitted_alone(ds, field, data):
    feature = data.draw(st.sampled_from([["row", "column"], ["row"], []]))
    sample = [dim for dim in ("time", "row", "column") if dim not in feature]
    lazy = data.draw(chunked(ds))
    model = lazy.varscale.fit(
        "obs", method="nll", groupby=f"time.{field}", feature=feature
    ).compute()
    for label, group in ds.groupby(f"time.{field}"):
        theta, count = theta_and_count(group.x, group.obs, sample)
        assert_close(model.theta.sel({field: label}), theta)
        assert_close(model.count.sel({field: label}), count)


@pytest.mark.parametrize(
    ("calendar", "year"), [("standard", 366), ("noleap", 365), ("360_day", 360), ("all_leap", 366)]
)
def test_a_window_runs_round_the_year(calendar, year):
    ds = daily(calendar)
    model = ds.chunk(time=100).varscale.fit("obs", groupby="time.dayofyear", window=31).compute()
    assert model.theta.sizes["dayofyear"] == year
    for day in (1, 10, 180, year):
        distance = abs(ds.time.dt.dayofyear - day)
        near = ds.sel(time=np.minimum(distance, year - distance) <= 15)
        assert_close(model.theta.sel(dayofyear=day), theta_and_count(near.x, near.obs, "time")[0])


def test_new_forecasts_pick_their_group():
    ds = daily()
    model = ds.varscale.fit("obs", groupby="time.month")
    new = daily(days=90, start="2030-11-15").drop_vars("obs")
    expected = new.x.std("member") * model.theta.sel(month=new.time.dt.month)
    for version in (new, new.chunk(time=7), new.transpose("site", "member", "time")):
        assert_close(version.varscale.transform(model).x_stddev, expected)
    assert_close(new.isel(time=40).varscale.transform(model).x_stddev, expected.isel(time=40))


def test_any_label_along_a_sample_dim_can_group():
    ds = daily(days=40)
    ds = ds.assign_coords(regime=("time", np.resize(["wet", "dry", "dry"], 40)))
    model = ds.varscale.fit("obs", groupby="regime")
    wet = ds.sel(time=ds.regime == "wet")
    assert_close(model.theta.sel(regime="wet"), theta_and_count(wet.x, wet.obs, "time")[0])


def test_an_untrained_group_keeps_its_raw_forecast():
    model = daily(days=59).varscale.fit("obs", groupby="time.month")
    new = daily(days=2, start="2004-02-29")
    result = new.varscale.transform(model)
    assert result.x_fallback.isel(site=0).values.tolist() == [0, 1]
    assert_close(result.x_stddev[1], new.x.std("member")[1])


def test_days_of_a_360_day_year_do_not_fit_a_real_one():
    model = daily("360_day").varscale.fit("obs", groupby="time.dayofyear", window=31)
    with pytest.raises(ValueError, match="360-day"):
        daily().varscale.transform(model)


def test_times_with_a_zone_are_grouped_in_utc():
    ds = xvarscale.tutorial.ensemble(starts=60, lat=2, lon=2).drop_vars("valid_time")
    zoned = ds.assign_coords(time=ds.indexes["time"].tz_localize("UTC").tz_convert("Etc/GMT+5"))
    found, expected = (data.varscale.fit("obs", groupby="time.dayofyear") for data in (zoned, ds))
    xr.testing.assert_equal(found.theta, expected.theta)


def test_a_model_without_leap_years_serves_the_366th_day():
    ds = xvarscale.tutorial.ensemble(starts=60, lat=2, lon=2).drop_vars("valid_time")
    model = ds.convert_calendar("noleap").varscale.fit("obs", groupby="time.dayofyear", window=31)
    days = np.array(["2024-12-30", "2024-12-31"], "M8[ns]")
    stddev = ds.isel(time=[0, 0]).assign_coords(time=days).varscale.transform(model).t2m_stddev
    np.testing.assert_array_equal(stddev[0], stddev[1])
