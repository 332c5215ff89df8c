"""What the plots draw is what the model and the scores hold."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr

from xvarscale import plot


@pytest.fixture(scope="module")
def scores(ds, model):
    return ds.varscale.verify("obs", model, weights=ds.lat)


@pytest.fixture(scope="module")
def pooled(ds, model):
    return ds.varscale.verify("obs", model, weights=ds.lat, feature=[])


def drawn(ax, label):
    (artist,) = (item for item in (*ax.lines, *ax.patches) if item.get_label() == label)
    return artist


def test_theta_line_is_the_median_on_a_scale_centred_on_one(model):
    ax = plot.theta_line(model)
    days, theta = drawn(ax, "median").get_data()
    np.testing.assert_allclose(days, [1, 3, 5, 10])
    np.testing.assert_allclose(theta, model.theta.median(["lat", "lon"]))
    assert np.prod(ax.get_ylim()) == pytest.approx(1)
    assert ax.get_xlabel() == "lead time (days)"


@pytest.mark.parametrize("dims", [("lat", "lon"), ("lon", "lat")])
def test_theta_map_puts_each_cell_in_its_place(model, dims):
    theta = model.theta.isel(step=0)
    turned = theta.assign_coords(lon=theta.lon % 360).sortby("lon").sortby("lat", ascending=False)
    (mesh,) = plot.theta_map(turned.transpose(*dims)).collections
    corners = mesh.get_coordinates()
    lon, lat = ((corners[1:, 1:] + corners[:-1, :-1]) / 2).reshape(-1, 2).T
    places = {"lat": xr.Variable("cell", lat), "lon": xr.Variable("cell", lon)}
    expected = theta.sel(places, method="nearest", tolerance=1e-6)
    np.testing.assert_allclose(mesh.get_array().ravel(), expected)
    assert mesh.norm(1) == pytest.approx(0.5)


def test_stations_are_dots(model):
    theta = model.theta.isel(step=0).stack(site=["lat", "lon"]).reset_index("site")
    (dots,) = plot.theta_map(theta).collections
    np.testing.assert_allclose(dots.get_offsets(), np.c_[theta.lon, theta.lat])
    np.testing.assert_allclose(dots.get_array(), theta)


@pytest.mark.parametrize("forecast", ["raw", "calibrated"])
def test_cells_are_pooled_as_verify_pools_them(ds, model, scores, pooled, forecast):
    expected = pooled.sel(forecast=forecast)
    line = drawn(plot.reliability(scores), forecast)
    np.testing.assert_allclose(line.get_data(), [expected["quantile"], expected.reliability])
    for name in ("pit_histogram", "rank_histogram"):
        stairs = drawn(getattr(plot, name)(scores), forecast)
        np.testing.assert_allclose(stairs.get_data().values, expected[name])
    line = drawn(plot.spread_error(scores), forecast)
    np.testing.assert_allclose(line.get_data(), [expected.binned_spread, expected.binned_rmse])
    by_lead = ds.varscale.verify("obs", model, weights=ds.lat, feature="step")
    for name in ("crps", "rmse", "bias", "spread_skill"):
        line = drawn(plot.score(scores, name), forecast)
        np.testing.assert_allclose(line.get_ydata(), by_lead[name].sel(forecast=forecast))


@pytest.mark.parametrize("by", [[], "step", None])
def test_gains_are_those_of_all_cells_together(ds, by):
    expected = ds.varscale.cross_validate("obs", methods="nll", by=[]).sel(forecast="nll")
    ax = plot.gains(ds.varscale.cross_validate("obs", methods="nll", by=by))
    dot, _, (bar,) = ax.containers[-1]
    assert dot.get_xdata()[0] == pytest.approx(expected.crps_gain.item())
    limits = expected.crps_gain_lower, expected.crps_gain_upper
    np.testing.assert_allclose(bar.get_segments()[0][:, 0], limits)


def test_fan_shows_the_products_and_the_observations(ds, model):
    one = ds.isel(time=3, lat=1, lon=2)
    ax = plot.fan(one, model, "obs")
    lower, median, upper = one.varscale.quantile([0.05, 0.5, 0.95], model).t2m
    np.testing.assert_allclose(drawn(ax, "calibrated median").get_ydata(), median)
    np.testing.assert_allclose(drawn(ax, "observed").get_ydata(), one.obs)
    outline = ax.collections[0].get_paths()[0].vertices[:, 1]
    np.testing.assert_allclose(np.unique(outline), np.sort([*lower, *upper]))
    assert ax.get_ylabel() == "t2m (K)"


def test_given_axes_are_used(model, scores):
    _, (left, right) = plt.subplots(2)
    assert plot.theta_map(model, ax=left) is left
    assert plot.reliability(scores, ax=right) is right
    assert len(plt.get_fignums()) == 1


def test_names_stay_text(ds):
    name = r"$\undefined$ <b>cost</b>" + "\x1b[31m"
    odd = ds.assign(t2m=ds.t2m.assign_attrs(long_name=name))
    figure = plot.summary(odd.varscale.verify("obs"))
    figure.canvas.draw()  # TeX would raise here
    title = figure.subfigs[0].subfigs[0].texts[0].get_text()
    assert title.startswith(r"\$\undefined\$ <b>cost</b>")
    assert "\x1b" not in title


def test_summary_has_a_block_per_variable(ds):
    both = ds.assign(other=ds.t2m + 0.1).chunk(time=20)
    model = both.varscale.fit("obs")
    figure = plot.summary(both.varscale.verify("obs", model), model)
    assert [len(block.subfigs[1].axes) for block in figure.subfigs] == [6, 6]


def test_summary_of_each_real_forecast(real_data):
    for path in sorted((real_data / "paired").glob("*.nc")):
        data = xr.load_dataset(path)
        model = data.varscale.fit("obs", method="ratio")
        figure = plot.summary(data.varscale.verify("obs", model), model)
        figure.canvas.draw()
        assert {"Stddev factor θ", "Reliability"} <= {ax.get_title("left") for ax in figure.axes}


def test_other_parameters_are_drawn_where_a_method_has_them(ds, scores):
    model = ds.varscale.fit("obs", method="emos")
    slope = model.parameters.slope
    (mesh,) = plot.theta_map(model, "slope").collections
    np.testing.assert_allclose(mesh.get_array(), slope.median("step"))
    line = drawn(plot.theta_line(slope), "median")
    np.testing.assert_allclose(line.get_ydata(), slope.median(["lat", "lon"]))
    titles = {ax.get_title("left") for ax in plot.summary(scores, model).axes}
    assert {"Stddev factor θ", "Intercept", "Slope", "Floor"} <= titles
    with pytest.raises(ValueError, match="slope"):
        plot.theta_map(model, "gradient")


def test_a_deterministic_forecast_has_no_panel_for_theta(ds):
    single = ds.isel(member=0, drop=True)
    model = single.varscale.fit("obs", method="emos", variables="t2m")
    figure = plot.summary(single.varscale.verify("obs", model), model)
    titles = {ax.get_title("left") for ax in figure.axes}
    assert "Slope" in titles
    assert "Stddev factor θ" not in titles


@pytest.mark.parametrize(
    ("units", "shown"),
    [
        ("m**3 s**-1", "m³ s⁻¹"),
        ("kg m-2 s-1", "kg m⁻² s⁻¹"),
        ("m^2/s2", "m²/s²"),
        ("degC", "°C"),
        ("1e-3 kg CO2", "1e-3 kg CO2"),
    ],
)
def test_units_are_typeset(scores, units, shown):
    assert plot.score(scores.assign_attrs(forecast_units=units)).get_ylabel() == f"CRPS ({shown})"


def test_errors_say_what_to_do(ds, model, scores):
    with pytest.raises(ValueError, match="Select one start and one place"):
        plot.fan(ds, model)
    with pytest.raises(KeyError, match="with scores="):
        plot.reliability(ds.varscale.verify("obs", scores="crps"))
    with pytest.raises(ValueError, match="cross_validate"):
        plot.gains(scores)
    with pytest.raises(ValueError, match="Give x= and y="):
        plot.theta_map(ds.varscale.fit("obs", feature="step"))
