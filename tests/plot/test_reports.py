"""Events, skill and outlooks: what is drawn is what the results hold."""

import numpy as np
import pytest
import xarray as xr

import xvarscale
from xvarscale import plot

METHODS = ["nll", "ratio"]


@pytest.fixture(scope="module")
def years():
    return xvarscale.tutorial.ensemble(lat=2, lon=2).drop_vars("true_theta")


@pytest.fixture(scope="module")
def by_lead(years):
    return years.varscale.cross_validate("obs", methods=METHODS, thresholds=[280, 285], by="lead")


def line(ax, label):
    (found,) = (item for item in ax.lines if item.get_label().split()[0] == label)
    return found


@pytest.mark.parametrize("forecast", ["raw", "calibrated"])
def test_tables_of_events_are_pooled_as_verify_pools_them(ds, model, forecast):
    options = {"thresholds": [275, 280], "weights": ds.lat}
    cells = ds.varscale.verify("obs", model, **options)
    whole = ds.varscale.verify("obs", model, by=[], **options).sel(forecast=forecast, threshold=280)

    ax = plot.reliability_diagram(cells, 280)
    full = whole.isel(probability_bin=whole.probability_share * whole["count"] >= 10)
    assert full.probability_bin.size > 2
    expected = full.forecast_probability, full.observed_frequency
    np.testing.assert_allclose(line(ax, forecast).get_data(), expected)
    bars = ax.child_axes[0].containers[forecast == "calibrated"]
    np.testing.assert_allclose(bars.datavalues, whole.probability_share)
    assert "above 280 K" in ax.get_title("left")

    curve = line(plot.roc(cells.sel(threshold=280)), forecast)
    expected = [[0, *rate[::-1].values] for rate in (whole.false_alarm_rate, whole.hit_rate)]
    np.testing.assert_allclose(curve.get_data(), expected)
    assert curve.get_label() == f"{forecast} {whole.roc_area.item():.2f}"


def test_an_event_that_never_came_is_drawn_without_curves(ds, model):
    scores = ds.varscale.verify("obs", model, thresholds=[400])
    assert plot.roc(scores).get_legend() is None
    assert line(plot.reliability_diagram(scores), "raw").get_xydata().tolist() == [[0, 0]]


@pytest.mark.parametrize("name", ["crps", "brier"])
def test_skill_has_its_limits(by_lead, name):
    ax = plot.skill(by_lead, name, threshold=285)
    expected = by_lead.sel(forecast="ratio", threshold=285)
    np.testing.assert_allclose(line(ax, "ratio").get_ydata(), expected[f"{name}_skill"])
    outline = np.unique(ax.collections[-1].get_paths()[0].vertices[:, 1])
    limits = [expected[f"{name}_skill_{end}"] for end in ("lower", "upper")]
    np.testing.assert_allclose(outline, np.unique(limits))


def test_skill_over_cells_is_pooled_and_has_no_limits(years, by_lead):
    scores = years.varscale.cross_validate("obs", methods="ratio", by=["season", "lead"])
    ax = plot.skill(scores)
    expected = by_lead.crps_skill.sel(forecast="ratio")
    np.testing.assert_allclose(line(ax, "ratio").get_ydata(), expected)
    assert not ax.collections
    ticks = plot.skill(scores, dim="season").get_xticklabels()
    assert [tick.get_text() for tick in ticks] == ["DJF", "MAM", "JJA", "SON"]


@pytest.mark.parametrize(("against", "name"), [(None, "crps_skill"), ("raw", "crps_gain")])
def test_the_scorecard_has_a_row_per_variable_and_forecast(years, against, name):
    both = years.assign(warm=years.t2m + 3).chunk(time=150)
    scores = both.varscale.cross_validate("obs", methods="ratio", by="lead")
    ax = plot.scorecard(scores, against=against)
    shown = scores.sel(forecast=["raw", "constant", "ratio"][against == "raw" :]).compute()
    mesh, dots, _ = ax.collections
    np.testing.assert_allclose(mesh.get_array(), shown[name].values.reshape(-1, 4))
    is_sure = (shown[f"{name}_lower"] > 0) | (shown[f"{name}_upper"] < 0)
    marked = dots.get_offsets().round()[:, ::-1]
    np.testing.assert_array_equal(marked, np.argwhere(is_sure.values.reshape(-1, 4)))
    assert ax.get_yticklabels()[-1].get_text().endswith(": ratio")
    assert ax.texts[0].get_text() == f"{100 * mesh.get_array()[0, 0]:.0f}".replace("-", "−")


def test_a_scorecard_without_a_climatology_is_against_raw(ds, model):
    crps = ds.varscale.verify("obs", model, by="lead").crps
    ax = plot.scorecard(ds.varscale.verify("obs", model))
    np.testing.assert_allclose(ax.collections[0].get_array()[0], 1 - crps[1] / crps[0])


def test_no_legend_covers_data_and_a_forecast_keeps_its_own_colour(by_lead):
    figure = plot.summary(by_lead)
    figure.canvas.draw()
    panels = [ax for ax in figure.axes if ax.get_legend()]
    assert len(panels) >= 6
    for ax in panels:
        assert ax.get_legend().get_window_extent().y0 >= ax.bbox.y1
        assert ax.bbox.width > figure.bbox.width / 6
    ax = plot.score(by_lead)
    colours = {name: line(ax, name).get_color() for name in by_lead.forecast.values}
    assert len({*colours.values()}) == len(colours)
    assert line(plot.roc(by_lead.sel(forecast="nll"), 280), "nll").get_color() == colours["nll"]


@pytest.mark.parametrize(("name", "is_lower_red"), [("t2m", False), ("precipitation", True)])
def test_the_outlook_colours_the_most_likely_category(name, is_lower_red):
    rows = [[0.45, 0.3, 0.25], [0.8, 0.1, 0.1], [0.2, 0.6, 0.2], [0, 0, 1], [0.35, 0.33, 0.32]]
    coords = {"lon": ("site", np.arange(6.0)), "lat": ("site", np.arange(6.0))}
    chances = xr.DataArray([*rows, [np.nan] * 3], coords, ("site", "category"), name)
    (dots,) = plot.category_map(chances).collections
    weak, strong, middle, upper, undecided, missing = dots.to_rgba(dots.get_array())
    assert (weak[0] > weak[2]) == (strong[0] > strong[2]) == (upper[0] < upper[2]) == is_lower_red
    assert strong.sum() < weak.sum() < undecided.sum()
    assert middle[0] == middle[1] == middle[2] < 0.8
    assert missing[3] == 0


def test_the_outlook_takes_the_product(ds, model):
    outlook = ds.varscale.categories([275, 280, 285], model)
    one = outlook.isel(time=0, step=[1])
    ax = plot.category_map(one)
    shades = ax.collections[0].get_array()
    np.testing.assert_array_equal((shades - 1) // 4, one.t2m_probability.argmax("category")[0])
    assert "start 2019-01-03, lead 3 days" in ax.get_title("left")
    with pytest.raises(ValueError, match=r"Select one label of \['time', 'step'\]"):
        plot.category_map(outlook)


def test_errors_say_what_to_ask_for(ds, by_lead):
    plain = ds.varscale.verify("obs")
    with pytest.raises(KeyError, match="thresholds="):
        plot.roc(plain)
    with pytest.raises(KeyError, match="reference='climatology'"):
        plot.skill(plain)
    with pytest.raises(ValueError, match=r"threshold= one of \[280"):
        plot.reliability_diagram(by_lead)
    with pytest.raises(ValueError, match="another forecast"):
        plot.scorecard(plain)
    with pytest.raises(ValueError, match="`categories`"):
        plot.category_map(ds)
