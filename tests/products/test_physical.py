"""With no options, products stay physical and keep what was good."""

import weakref

import numpy as np
import pytest
import xarray as xr

import xvarscale
from tests.helpers import nothing_computes
from tests.oracle import assert_close

DAY = np.timedelta64(1, "D")


def cases(draw, **attrs):
    """A narrow ensemble, whose values are ``draw`` of standard normal ones."""
    rng = np.random.default_rng(0)
    signal = rng.normal(0, 0.8, 1000)
    members, obs = draw(signal + rng.normal(0, 0.3, (11, 1000))), draw(rng.normal(signal, 0.6))
    time = np.datetime64("2001-01-01", "ns") + np.arange(1000) * DAY
    variables = {"f": (("member", "time"), members, attrs), "obs": ("time", obs, attrs)}
    return xr.Dataset(variables, {"time": time})


@pytest.mark.parametrize(
    ("draw", "attrs", "bounds"),
    [
        (lambda z: np.maximum(z, 0) ** 2, {}, (0, None)),
        (np.exp, {"units": "mm"}, (0, None)),
        (lambda z: np.minimum(85 + 12 * z, 100), {"units": "%"}, (0, 100)),
        (lambda z: 60 + 5 * z, {"units": "%", "standard_name": "relative_humidity"}, (0, 100)),
        (lambda z: 2 + z, {"long_name": "river discharge"}, None),
        (lambda z: 280 + 10 * z, {}, None),
        (lambda z: 8 + 4 * np.sin(z), {}, None),
        (np.exp, {"units": "degC"}, None),
    ],
)
def test_bounds_follow_the_observations(draw, attrs, bounds):
    ds = cases(draw, **attrs)
    model = ds.varscale.fit("obs")
    assert model.bounds == bounds
    old = ds.isel(time=slice(10)).varscale.fit("obs")
    assert (
        ds.isel(time=slice(10, None)).chunk(time=400).varscale.update(old, "obs").bounds == bounds
    )
    if bounds:
        assert ds.f.varscale.quantile(0.001, model).min() >= 0


def test_untrained_cells_and_groups_keep_their_raw_forecast():
    ds = xvarscale.tutorial.ensemble(starts=8, lat=2, lon=2)
    ds["obs"] = ds.obs.where(ds.lon != ds.lon[0].item())
    model = ds.isel(time=slice(5)).varscale.fit("obs", groupby="time.month")
    result = ds.varscale.rescale(model)
    untrained = (ds.time.dt.month == 2) | (ds.lon == ds.lon[0].item())
    assert (result.t2m_fallback == untrained).all()
    xr.testing.assert_allclose(result.t2m.where(untrained), ds.t2m.where(untrained))


@pytest.mark.parametrize("chunks", [None, {"time": 300}])
def test_another_scale_is_refused_but_extreme_weather_is_not(chunks):
    def calibrated(forecast, model):
        forecast = forecast.chunk(chunks) if chunks else forecast
        with nothing_computes():
            result = forecast.varscale.transform(model)
        return result.compute().f_mean

    heat, flow = cases(lambda z: 285 + z, units="K"), cases(np.exp, units="m3 s-1")
    model = heat.varscale.fit("obs", method="emos")
    assert calibrated(heat.f + 30, model).min() > 300
    with pytest.raises(ValueError, match="trained on values near 28"):
        calibrated(heat.f - 273.15, model)
    celsius = (heat.f - 273.15).assign_attrs(units="degC")
    assert_close(calibrated(celsius, model) + 273.15, calibrated(heat.f, model))
    assert calibrated(flow.f * 40, flow.varscale.fit("obs", method="emos")).max() > 100


@pytest.mark.parametrize("chunks", [None, {"step": 3, "time": 40}])
def test_totals_since_the_start_never_fall(chunks):
    totals = np.random.default_rng(1).gamma(0.4, 6, (9, 100, 8)).cumsum(-1)
    attrs = {"units": "mm", "GRIB_stepType": "accum"}
    ds = xr.Dataset(
        {
            "tp": (("number", "time", "step"), totals[1:], attrs),
            "obs": (("time", "step"), 2 * totals[0], attrs),
        },
        {"time": np.datetime64("2001", "ns") + np.arange(100) * DAY, "step": np.arange(1, 9) * DAY},
    )
    model = ds.varscale.fit("obs", method="emos")
    forecast = (ds.tp.chunk(chunks) if chunks else ds.tp).varscale
    mean = forecast.transform(model).tp_mean
    for product in (forecast.rescale(model), forecast.quantile([0.1, 0.9], model), mean):
        assert product.diff("step").min() >= 0


def test_thresholds_may_be_differences_and_have_a_single_member():
    about = {"units": "K", "units_metadata": "temperature: difference"}
    ds = cases(lambda z: z, **about)
    model = ds.varscale.fit("obs")
    threshold = xr.DataArray([1.0], {"member": [0]}, attrs=about | {"units": "degC"})
    exceedance = ds.f.varscale.exceedance
    np.testing.assert_allclose(exceedance(threshold, model), exceedance(1.0, model))


def test_a_lazy_model_applies_to_sliced_data_without_holding_it():
    ds, alive, counts = xvarscale.tutorial.ensemble(starts=100, lat=2, lon=2), [], []

    def read(block):
        alive.append(weakref.ref(block := block.copy()))
        counts.append(sum(one() is not None for one in alive))
        return block

    lazy = ds.chunk(time=4)
    lazy["t2m"] = lazy.t2m.copy(data=lazy.t2m.data.map_blocks(read, meta=np.empty((0,) * 5, "f4")))
    found = lazy.isel(time=slice(2, None)).varscale.fit_transform("obs").t2m_stddev
    expected = ds.isel(time=slice(2, None)).varscale.fit_transform("obs").t2m_stddev
    assert_close(found.compute(scheduler="sync"), expected)
    assert max(counts) < 10
