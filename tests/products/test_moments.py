"""`transform`, and what all products share: sizes, labels, fallbacks and metadata."""

import netCDF4
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import xvarscale
from tests.oracle import assert_close, case_moments, chunked, converted, ensembles, simulate


@pytest.fixture
def ds():
    return xvarscale.tutorial.ensemble(starts=30, lat=4, lon=3).drop_vars("true_theta")


@given(ensembles(), st.data())
def test_any_layout_and_chunking_equals_numpy(ds, data):
    feature = data.draw(st.sampled_from([["row", "column"], ["column"], []]))
    model = ds.varscale.fit("obs", feature=feature)
    mean, variance, size, _ = case_moments(ds.x)
    untouched = ds.copy(deep=True)
    for version in (ds, data.draw(chunked(ds))):
        result = version.varscale.transform(model, convert=False).compute()
        assert result.x_mean.dtype == result.x_stddev.dtype == ds.x.dtype
        assert result.x_mean.dims == tuple(dim for dim in ds.x.dims if dim != "member")
        assert_close(result.x_stddev, model.theta.fillna(1) * np.sqrt(variance), rtol=1e-6)
        assert_close(result.x_mean, mean.where(size > 0), rtol=1e-6)
    xr.testing.assert_identical(ds, untouched)


@pytest.mark.parametrize(("method", "lost"), [("nll", 3), ("ratio", 1)])
def test_theta_is_converted_to_each_cases_members(method, lost):
    model = simulate(1000, 11, 4).varscale.fit("obs", method=method)
    new = simulate(40, 51, 4).x
    new = new.where(new.member < 5 + new.sample)
    theta = converted(model.theta, 11, new.count("member"), lost)
    assert_close(new.varscale.transform(model).x_stddev, theta * new.std("member"))


def test_converted_theta_is_that_of_a_fit_at_the_new_size():
    small, large = simulate(300_000, 11, 4), simulate(100_000, 51, 4, seed=1)
    stddev = large.varscale.transform(small.varscale.fit("obs")).x_stddev
    assert_close(stddev, large.varscale.fit_transform("obs").x_stddev, rtol=0.01)


@pytest.mark.filterwarnings("ignore:.*has 3 members")
@pytest.mark.parametrize(("trained", "size"), [(3, 11), (11, 3)])
def test_nll_does_not_convert_three_members(trained, size):
    model, new = simulate(50, trained, 1).varscale.fit("obs", method="nll"), simulate(5, size, 1)
    with pytest.raises(ValueError, match="method='ratio'"):
        new.varscale.transform(model)
    stddev = new.varscale.transform(model, convert=False).x_stddev
    assert_close(stddev, model.theta * new.x.std("member"))


@pytest.mark.parametrize(("kind", "power"), [("stddev", 1), ("variance", 2)])
def test_moments_keep_their_names(ds, kind, power):
    moments = xr.Dataset({"mu": ds.t2m.mean("member"), "s": ds.t2m.std("member") ** power})
    moments.s.attrs = {}
    model = moments.varscale.fit(ds.obs, mean="mu", **{kind: "s"})
    result = moments.varscale.transform(model)
    assert list(result) == ["mu", "s"]
    assert_close(result.s, moments.s * model.theta**power, rtol=1e-6)


def test_any_subset_and_order_of_the_trained_cells(ds):
    model, cells = ds.varscale.fit("obs"), {"lat": [3, 0], "lon": 1, "step": [2, 1]}
    expected = ds.varscale.transform(model).isel(cells)
    xr.testing.assert_identical(ds.isel(cells).varscale.transform(model), expected)


def test_one_case_and_no_case(ds):
    model, case = ds.varscale.fit("obs"), dict.fromkeys(ds.obs.dims, 1)
    expected = ds.varscale.transform(model)
    for version in (ds, ds.chunk()):
        xr.testing.assert_allclose(version.isel(case).varscale.transform(model), expected[case])
    assert ds.isel(time=[]).varscale.transform(model).sizes["time"] == 0


@pytest.mark.parametrize("method", ["nll", "ratio", "emos"])
def test_an_untrained_cell_keeps_its_raw_forecast_unless_pooled(ds, method):
    model = ds.assign(obs=ds.obs.where(ds.lat > 36)).varscale.fit("obs", method=method)
    assert (model.count.isel(lat=0) == 0).all()
    plain, raw, pooled = (ds.varscale.transform(model, fallback=f) for f in (None, "raw", "pooled"))
    xr.testing.assert_identical(plain, raw)
    assert_close(raw.t2m_stddev.isel(lat=0), ds.t2m.astype(float).std("member").isel(lat=0), 1e-6)
    assert (pooled.t2m_stddev.isel(lat=0).mean() > raw.t2m_stddev.isel(lat=0).mean()).item()
    for result in (raw, pooled):
        assert (result.t2m_fallback == (ds.lat < 36)).all()
        assert_close(result.t2m_stddev.drop_isel(lat=0), plain.t2m_stddev.drop_isel(lat=0))


def test_an_unknown_cell_is_an_error_unless_there_is_a_fallback(ds):
    known = ds.isel(lat=slice(1, None))
    model = known.varscale.fit("obs")
    with pytest.raises((ValueError, KeyError), match="fallback"):
        ds.varscale.transform(model)
    stddev = ds.varscale.transform(model, fallback="pooled").t2m_stddev
    pooled = known.varscale.fit("obs", feature=[]).theta
    assert_close(stddev.isel(lat=0), pooled * ds.t2m.astype(float).std("member").isel(lat=0), 1e-6)


def test_a_model_applies_in_other_units(ds):
    ds = ds.astype(float)
    model = ds.varscale.fit("obs", method="emos", bounds=(275, None))
    kelvin = ds.varscale.transform(model)
    result = (ds.t2m * 1.8 - 459.67).assign_attrs(units="degF").varscale.transform(model)
    assert_close(result.t2m_mean, kelvin.t2m_mean * 1.8 - 459.67, atol=1e-8)
    assert_close(result.t2m_stddev, kelvin.t2m_stddev * 1.8)


def test_a_model_of_another_variable_is_refused(ds):
    with pytest.raises(KeyError, match=r"for \['t2m'\].*'sst'"):
        ds.rename(t2m="sst").varscale.transform(ds.varscale.fit("obs"))


def test_an_attached_model_needs_no_argument_and_is_not_passed_on(ds):
    model = ds.varscale.fit("obs")
    result = ds.varscale.attach(model).varscale.transform()
    xr.testing.assert_identical(result, ds.varscale.transform(model))
    with pytest.raises(ValueError, match="No model is attached"):
        ds.varscale.transform()


def test_calibrating_twice_is_an_error(ds):
    model = ds.varscale.fit("obs")
    for output in (ds.varscale.rescale(model), ds.varscale.transform(model)):
        with pytest.raises(ValueError, match="already calibrated"):
            output.varscale.transform(model)


def test_outputs_keep_their_grid_and_gain_history(ds):
    ds = ds.assign(crs=0, lat_bnds=(("lat", "nv"), np.zeros((4, 2)))).assign_attrs(history="made")
    ds.t2m.attrs["grid_mapping"], ds.lat.attrs["bounds"] = "crs", "lat_bnds"
    result = ds.varscale.fit_transform("obs")
    assert set(result) == {"t2m_mean", "t2m_stddev", "crs", "lat_bnds"}
    assert set(result.coords) == set(ds.coords) - {"member"}
    assert (result.t2m_stddev.units, result.t2m_stddev.grid_mapping) == ("K", "crs")
    assert result.history.startswith("made\nxvarscale")


def test_widened_values_escape_the_inputs_packing_and_range(ds, tmp_path):
    low, high = ds.t2m.min().item(), ds.t2m.max().item()
    packing = {"scale_factor": (high - low) / 65000, "add_offset": (high + low) / 2}
    ds.t2m.encoding = {"dtype": "i2", "_FillValue": -32767, **packing}
    ds.t2m.attrs["valid_range"] = np.array([-32500, 32500], "i2")
    ds.to_netcdf(tmp_path / "packed.nc")
    with xr.open_dataset(tmp_path / "packed.nc") as packed:
        wide = packed.varscale.rescale(packed.varscale.fit(ds.obs.copy(data=ds.obs + 3)))
        wide.to_netcdf(tmp_path / "wide.nc")
    assert wide.t2m.max() > high
    with netCDF4.Dataset(tmp_path / "wide.nc") as written:
        np.testing.assert_array_equal(written["t2m"][:].filled(np.nan), wide.t2m)
