"""Late observations, outages and repeated starts: every case counts once."""

import numpy as np
import pytest
import xarray as xr

import xvarscale
from tests.oracle import assert_close


@pytest.fixture
def ds():
    return xvarscale.tutorial.ensemble(starts=30, lat=2, lon=3)[["t2m", "obs"]]


def assert_same_fit(model, expected):
    assert_close(model.theta, expected.theta)
    assert (model.count == expected.count).all()


LATE = {
    "the last starts": lambda ds: ds.time >= ds.time[25].values,
    "an outage at one place": lambda ds: ds.time.isin(ds.time[8:12]) & (ds.lon == ds.lon[1].item()),
    "leads yet to verify": lambda ds: ds.valid_time > ds.time[-1].values,
}


@pytest.mark.parametrize("late", LATE.values(), ids=LATE)
@pytest.mark.parametrize("feature", [None, []])
@pytest.mark.parametrize("chunks", [None, {"time": 7, "lon": 2}])
def test_late_observations_can_be_added_once(ds, tmp_path, late, feature, chunks):
    early = ds.assign(obs=ds.obs.where(~late(ds)))
    early = early.chunk(chunks) if chunks else early
    early.varscale.fit("obs", feature=feature).save(tmp_path / "model.nc")
    again = ds.isel(time=slice(5, None), lon=slice(None, None, -1))
    model = again.varscale.update(xvarscale.load(tmp_path / "model.nc"), "obs")
    assert_same_fit(model, ds.varscale.fit("obs", feature=feature))
    with pytest.raises(ValueError, match="overlap"):
        again.varscale.update(model, "obs")


def test_forecasts_that_were_missing_can_be_added(ds):
    gap = ds.time.isin(ds.time[10:14])
    for early in (ds.sel(time=~gap), ds.assign(t2m=ds.t2m.where(~gap)).chunk(lon=2, time=9)):
        model = ds.sel(time=gap).varscale.update(early.varscale.fit("obs"), "obs")
        assert_same_fit(model, ds.varscale.fit("obs"))


def test_interleaved_fits_merge(ds):
    models = [ds.isel(time=slice(first, None, 2)).varscale.fit("obs") for first in (0, 1)]
    assert_same_fit(xvarscale.merge(models), ds.varscale.fit("obs"))


def test_repeated_starts_count_once(ds):
    repeated = ds.isel(time=[*range(20), *range(15, 30), 17])
    assert_same_fit(repeated.varscale.fit("obs"), ds.varscale.fit("obs"))
    assert (repeated.varscale.verify("obs", scores="crps")["count"] == 30).all()


def test_a_model_does_not_grow_with_cells_times_starts(tmp_path):
    sizes = []
    for starts in (20, 200):
        ds = xvarscale.tutorial.ensemble(starts=starts, lat=10, lon=10)
        ds["obs"] = ds.obs.where(ds.lat > ds.lat[3])
        ds.varscale.fit("obs").save(tmp_path / "model.nc")
        sizes.append((tmp_path / "model.nc").stat().st_size)
    assert sizes[1] - sizes[0] < 10 * 180


def test_an_update_takes_a_target_for_some_variables(ds):
    ds["other"] = ds.t2m + 1
    old = ds.isel(time=slice(20)).varscale.fit("obs")
    model = ds.isel(time=slice(20, None)).varscale.update(old, {"t2m": "obs"})
    assert (model["t2m"].count == 30).all()
    assert (model["other"].count == 20).all()


@pytest.mark.parametrize("window", [None, 1])
def test_a_day_of_the_year_needs_several_cases(window):
    ds = xvarscale.tutorial.ensemble(starts=104, lat=2, lon=2)
    model = ds.varscale.fit("obs", groupby="time.dayofyear", window=window)
    assert (model.theta.notnull() == (model.count >= 4)).all()
    assert bool(model.theta.notnull().all()) == (window is None)


def test_float32_area_weights_are_zero_at_the_poles(ds):
    ds = ds.assign_coords(lat=np.float32([0, 90]))
    model = ds.varscale.fit("obs", feature=[], weights=np.cos(np.deg2rad(ds.lat)))
    assert_close(model.theta, ds.isel(lat=[0]).varscale.fit("obs", feature=[]).theta)


def test_verify_uses_an_attached_model_and_labels_training_data(ds):
    model = ds.isel(time=slice(0, None, 2)).varscale.fit("obs")
    unseen = ds.isel(time=slice(1, None, 2)).varscale.attach(model)
    scores = unseen.varscale.verify("obs", scores="crps")
    assert scores.forecast.values.tolist() == ["raw", "calibrated"]
    assert "in_sample" not in scores.attrs
    assert "t2m" in ds.varscale.verify("obs", model, scores="crps").attrs["in_sample"]


def test_surface_and_level_variables_are_verified_together(ds):
    level = xr.DataArray([1.0, 2.0], {"level": [850, 500]})
    both = ds.rename(obs="t2m_obs").assign(t=ds.t2m * level, t_obs=ds.obs * level)
    crps = both.varscale.verify("obs").crps
    surface = ds.varscale.verify("obs").crps
    assert crps.level.values.tolist() == [850, 500]
    np.testing.assert_allclose(crps.sel(variable="t2m", level=500), surface)
    np.testing.assert_allclose(crps.sel(variable="t", level=500), 2 * surface, rtol=1e-4)


def test_anomalies_can_be_calibrated_against_absolute_observations():
    ds = xvarscale.tutorial.ensemble(starts=60, lat=2, lon=2)
    anomalies = (ds.t2m - 280).assign_attrs(ds.t2m.attrs)
    model = anomalies.varscale.fit(ds.obs, method="emos")
    assert abs((anomalies.varscale.transform(model).t2m_mean - ds.obs).mean()) < 0.5
    with pytest.raises(ValueError, match="trained on values near"):
        ds.t2m.varscale.transform(model)
