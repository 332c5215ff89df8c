"""The default is variance scaling, except where tiny spreads would decide θ."""

import numpy as np
import pytest
import xarray as xr

import xvarscale
from tests.oracle import assert_close


def cases(members, obs, **attrs):
    time = np.datetime64("2001-01-01", "ns") + np.arange(len(obs)) * np.timedelta64(1, "D")
    dims = ("time", "x")[: obs.ndim]
    variables = {"f": (("member", *dims), members, attrs), "obs": (dims, obs, attrs)}
    return xr.Dataset(variables, {"time": time})


def well_behaved(size=11, seed=0):
    rng = np.random.default_rng(seed)
    width = rng.uniform(0.5, 2, (300, 40))
    return cases(rng.normal(0, width, (size, 300, 40)), rng.normal(0, 1.7 * width))


@pytest.fixture
def one_bad_cell():
    ds = well_behaved()
    ds.f[:, 250, 3] *= 1e-3
    return ds


def test_well_behaved_data_get_exactly_variance_scaling():
    ds = well_behaved()
    model = ds.varscale.fit("obs")
    assert model.theta.equals(ds.varscale.fit("obs", method="nll").theta)
    assert not model.parameters.uses_ratio.any()
    assert "auto: nll" in repr(model)


def test_a_perfect_rain_ensemble_stays_good():
    rng = np.random.default_rng(1)
    draws = np.maximum(rng.normal(0, 1.2, 3000) + rng.normal(0, 0.8, (16, 3000)), 0) ** 3
    ds = cases(draws[1:].round(2), draws[0].round(2))
    model, new = ds.isel(time=slice(2000)).varscale.fit("obs"), ds.isel(time=slice(2000, None))
    raw, calibrated = new.varscale.verify("obs", model, scores="crps").crps
    assert calibrated < 1.05 * raw
    assert "tiny spreads" in repr(model)
    chance = float(new.f.varscale.exceedance(10.0, model).mean())
    assert chance == pytest.approx(float((new.f.varscale.rescale(model) > 10).mean()), rel=0.3)


def test_each_cell_converts_to_other_sizes_by_its_own_method(one_bad_cell):
    model = one_bad_cell.varscale.fit("obs")
    assert np.flatnonzero(model.parameters.uses_ratio).tolist() == [3]
    new = well_behaved(25, seed=1).f
    new[7:, :100] = np.nan
    nll, ratio = (
        new.varscale.transform(one_bad_cell.varscale.fit("obs", method=method)).f_stddev
        for method in ("nll", "ratio")
    )
    assert_close(new.varscale.transform(model).f_stddev, nll.where(new.x != 3, ratio))
    assert new[:3].varscale.transform(model).f_stddev.notnull().all()


@pytest.mark.parametrize("size", [11, 3])
def test_updates_decide_anew(one_bad_cell, tmp_path, size):
    one_bad_cell.f[size:, :200] = np.nan
    old = one_bad_cell.isel(time=slice(200), member=slice(size))
    old.varscale.fit("obs").save(tmp_path / "model.nc")
    new = one_bad_cell.isel(time=slice(200, None))
    model = new.varscale.update(xvarscale.load(tmp_path / "model.nc"), "obs")
    xr.testing.assert_allclose(model.parameters, one_bad_cell.varscale.fit("obs").parameters)


def test_cross_validation_tries_the_default(one_bad_cell):
    trial = one_bad_cell.varscale.cross_validate("obs", methods=["auto", "nll"], scores="crps")
    assert_close(trial.theta.sel(forecast="auto"), one_bad_cell.varscale.fit("obs").theta)
    auto, nll = trial.crps.sel(forecast=["auto", "nll"]).values
    assert auto[3] < nll[3]
    np.testing.assert_allclose(np.delete(auto, 3), np.delete(nll, 3))
