"""Quantiles, probabilities and bounds."""

import numpy as np
import pytest
import xarray as xr
from scipy.stats import norm

import xvarscale
from tests.oracle import assert_close


@pytest.fixture(params=[False, True], ids=["eager", "chunked"])
def ds(request):
    ds = xvarscale.tutorial.ensemble(starts=20, lat=2, lon=3).drop_vars("true_theta").astype(float)
    return ds.chunk(time=7, member=6) if request.param else ds


def rain(name="x", **attrs):
    rng = np.random.default_rng(0)
    centre = rng.normal(0.5, 1, 2000)
    members = np.maximum(centre[:, None] + 0.3 * rng.normal(size=(2000, 10)), 0) ** 2
    observed = np.maximum(centre + 0.8 * rng.normal(size=2000), 0) ** 2
    return xr.Dataset({name: (("sample", "member"), members, attrs), "obs": ("sample", observed)})


@pytest.mark.parametrize("method", ["nll", "ratio", "emos"])
def test_they_equal_scipy(ds, method):
    model = ds.varscale.fit("obs", method=method).compute()
    moments = ds.varscale.transform(model).compute()
    gaussian = norm(moments.t2m_mean.values, moments.t2m_stddev.values)
    quantiles = ds.varscale.quantile([0.05, 0.9], model).t2m
    np.testing.assert_allclose(quantiles, [gaussian.ppf(0.05), gaussian.ppf(0.9)])
    above = ds.varscale.exceedance([275, 280], model).t2m_exceedance
    np.testing.assert_allclose(above, [gaussian.sf(275), gaussian.sf(280)], atol=1e-12)
    assert (quantiles.units, quantiles.standard_name) == ("K", "air_temperature")
    assert (above.units, above.threshold.units) == ("1", "K")
    assert "standard_name" not in above.attrs


def test_a_scalar_level_becomes_a_scalar_coordinate(ds):
    model = ds.varscale.fit("obs")
    median, above = ds.t2m.varscale.quantile(0.5, model), ds.t2m.varscale.exceedance(280, model)
    assert (median["quantile"].item(), above.threshold.item()) == (0.5, 280)
    assert median.dims == above.dims == ds.obs.dims
    assert_close(median, ds.t2m.mean("member"))


def test_a_field_of_thresholds_in_other_units(ds):
    model = ds.varscale.fit("obs").compute()
    upper = ds.varscale.quantile(0.8, model).t2m.drop_vars("quantile")
    celsius = (upper - 273.15).assign_attrs(units="degC").isel(lat=[1, 0])
    np.testing.assert_allclose(ds.t2m.varscale.exceedance(celsius, model), 0.2)


@pytest.mark.parametrize("dims", [(), ("lat",), ("lon", "time", "step")])
def test_any_layout_and_a_lone_case(ds, dims):
    model = ds.varscale.fit("obs").compute()
    part = ds.t2m.isel({dim: 1 for dim in ds.obs.dims if dim not in dims}).transpose(*dims, ...)
    part = part.copy(data=part.data.T.copy().T)
    expected = part.varscale.transform(model)
    median, upper = part.varscale.quantile([0.5, norm.cdf(1)], model)
    assert median.dims == dims
    assert_close(upper - median, expected.t2m_stddev)
    np.testing.assert_allclose(part.varscale.exceedance(median.drop_vars("quantile"), model), 0.5)


def test_both_terciles_at_once(ds):
    model, terciles = ds.varscale.fit("obs"), ds.obs.compute().quantile([1 / 3, 2 / 3], "time")
    above = ds.t2m.varscale.exceedance(terciles, model)
    expected = ds.t2m.varscale.exceedance(terciles.isel(quantile=1, drop=True), model)
    xr.testing.assert_allclose(above.sel(quantile=2 / 3, drop=True), expected)


def test_a_threshold_is_the_same_for_all_members(ds):
    with pytest.raises(ValueError, match="member dim"):
        ds.varscale.exceedance(ds.t2m, ds.varscale.fit("obs"))


def test_several_variables_get_their_own_thresholds(ds):
    ds = ds.assign(tas=ds.t2m)
    model = ds.varscale.fit("obs")
    result = ds.varscale.exceedance({"t2m": [280], "tas": [270, 280]}, model)
    assert (result.sizes["t2m_threshold"], result.sizes["tas_threshold"]) == (1, 2)
    assert_close(result.t2m_exceedance[0], result.tas_exceedance[1])
    with pytest.raises(ValueError, match="Give each"):
        ds.varscale.exceedance(280, model)


@pytest.mark.parametrize("q", [0, 90, [0.5, np.nan], [], "median"])
def test_a_quantile_is_a_probability(ds, q):
    with pytest.raises(ValueError, match="q must"):
        ds.varscale.quantile(q, ds.varscale.fit("obs"))


@pytest.mark.parametrize("method", ["nll", "ratio", "emos"])
@pytest.mark.parametrize(
    ("name", "attrs"),
    [
        ("x", {"standard_name": "lwe_thickness_of_precipitation_amount"}),
        ("x", {"standard_name": "wind_speed"}),
        ("x", {"standard_name": "water_volume_transport_in_river_channel"}),
        ("x", {"GRIB_shortName": "tp"}),
        ("dis24", {}),
    ],
)
def test_rain_wind_and_discharge_are_never_negative(name, attrs, method):
    ds = rain(name, **attrs)
    model = ds.chunk(sample=500).varscale.fit("obs", method=method).compute()
    assert model.bounds == (0, None)
    assert ds.varscale.rescale(model)[name].min() == 0
    assert ds.varscale.quantile(0.01, model)[name].min() == 0
    assert ds.varscale.transform(model)[f"{name}_mean"].min() >= 0
    assert (ds.varscale.exceedance(-0.1, model)[f"{name}_exceedance"] == 1).all()


def test_anomalies_of_rain_are_not_bounded():
    ds = rain("tp") - 1
    model = ds.varscale.fit("obs", method="ratio")
    assert model.bounds is None
    assert ds.varscale.quantile(0.01, model).tp.min() < -1


@pytest.mark.parametrize("chunks", [None, {"sample": 300}])
def test_a_few_negative_observations_leave_rain_bounded(chunks):
    ds = rain("tp")
    ds.obs[:3] = [-0.1, -1, -999]
    ds = ds.chunk(chunks) if chunks else ds
    assert ds.varscale.fit("obs", weights=ds.obs > -999).compute().bounds == (0, None)


@pytest.mark.parametrize("name", ["tp24", "precip_24h", "APCP_surface", "RAINNC", "ws10", "x"])
def test_rain_is_known_by_many_names_and_by_its_observations(name):
    ds = rain(name)
    ds.obs.attrs = {"standard_name": "precipitation_amount"} if name == "x" else {}
    assert ds.varscale.fit("obs").bounds == (0, None)


def test_given_bounds_replace_inferred_ones():
    ds = rain("tp")
    assert ds.varscale.fit("obs", bounds=(None, None)).bounds is None
    model = ds.varscale.fit("obs", method="ratio", bounds=(None, 3))
    members = ds.varscale.rescale(model).tp
    assert (members.max(), members.min() < 0) == (3, True)
    assert (ds.varscale.exceedance(3, model).tp_exceedance == 0).all()


def test_zero_spread_gives_a_certain_answer():
    model = rain().varscale.fit("obs", method="ratio")
    flat = xr.DataArray(np.ones((1, 10)), dims=("sample", "member"), name="x")
    assert flat.varscale.exceedance([0.5, 1, 2], model).values.ravel().tolist() == [1, 0, 0]
