"""Scores of events and categories against `scores`, xskillscore and plain xarray."""

import operator

import numpy as np
import pytest
import xarray as xr

import xvarscale
from tests.helpers import nothing_computes
from tests.verification.oracle import average, ensemble, finite

THRESHOLDS = [0.0, 1.0, 3.0]
WEIGHTS = xr.DataArray([1, 2, 0.5, 0, 3], dims="site")


def rain(starts=60, **options):
    """With many ties at zero."""
    return ensemble(starts, **options).clip(0).rename(x="rain")


def assert_close(found, expected, **options):
    np.testing.assert_allclose(found, expected.transpose(*found.dims), **options)


@pytest.mark.parametrize("gaps", [False, True])
def test_fair_brier_of_members(gaps):
    scores = pytest.importorskip("scores.probability")
    ds = rain(gaps=gaps)
    found = ds.varscale.verify("obs", thresholds=THRESHOLDS, weights=WEIGHTS, by="step")
    members = finite(ds.rain)
    expected = scores.brier_score_for_ensemble(
        members.where(members.count("member") > 1),
        ds.obs,
        "member",
        THRESHOLDS,
        event_threshold_operator=operator.gt,
        preserve_dims="all",
    )
    weight = WEIGHTS * ((members.count("member") > 1) & ds.obs.notnull())
    assert_close(found.brier.sel(forecast="raw"), average(expected, weight, ["time", "site"]))


def test_calibrated_scores_are_those_of_the_products():
    xskillscore = pytest.importorskip("xskillscore")
    ds = rain()
    model = ds.varscale.fit("obs")
    found = ds.varscale.verify("obs", model, thresholds=THRESHOLDS, edges=THRESHOLDS, by="step")
    found, dims = found.sel(forecast="calibrated"), ["time", "site"]
    p = ds.rain.varscale.exceedance(THRESHOLDS, model)
    event = (ds.obs > p.threshold).broadcast_like(p)
    assert_close(found.brier, xskillscore.brier_score(event, p, dim=dims))
    edges = np.linspace(0, 1, 11)
    table = xskillscore.reliability(event, p, dim=dims, probability_bin_edges=edges)
    table = table.rename(forecast_probability="probability_bin")
    assert_close(found.observed_frequency, table)
    assert_close(found.probability_share, table.samples / 300)
    exact = xskillscore.roc(event.astype(int), p, "continuous", dim=dims, return_results="area")
    assert_close(found.roc_area, exact, atol=0.01)

    chances = ds.rain.varscale.categories(THRESHOLDS, model)
    outcome = (1 + event.sum("threshold") == chances.category).astype(float)
    rps = xskillscore.rps(outcome, chances, None, dim=dims, input_distributions="p")
    assert_close(found.rps, rps)


def test_fair_rps_of_members():
    xskillscore = pytest.importorskip("xskillscore")
    ds = ensemble()
    found = ds.varscale.verify("obs", edges=[-1, 2], scores="rps", weights=WEIGHTS, by="step")
    options = {"dim": ["time", "site"], "fair": True, "weights": WEIGHTS}
    assert_close(found.rps[0], xskillscore.rps(ds.obs, ds.x, np.array([-1, 2]), **options))


def test_roc_and_parts_of_members():
    from scipy.stats import mannwhitneyu

    ds = rain(members=10)
    found = ds.varscale.verify("obs", thresholds=1, bins=11, by=[]).squeeze()
    p, event = (ds.rain > 1).mean("member").values.ravel(), (ds.obs > 1).values.ravel()
    pairs = event.sum() * (~event).sum()
    assert found.roc_area == pytest.approx(mannwhitneyu(p[event], p[~event]).statistic / pairs)
    warned = p >= found.warning_level.values[:, None]
    np.testing.assert_allclose(found.hit_rate, warned[:, event].mean(1))
    np.testing.assert_allclose(found.false_alarm_rate, warned[:, ~event].mean(1))
    frequency = np.array([event[p == each].mean() for each in p])
    assert found.brier_reliability == pytest.approx(np.mean((p - frequency) ** 2))
    assert found.brier_uncertainty == pytest.approx(event.var())
    unfairness = np.mean(p * (1 - p) / 9)
    assert found.brier_resolution == pytest.approx(frequency.var() + unfairness)


def test_a_value_that_is_the_threshold_in_float32_is_not_above_it():
    ds = rain(dtype="f4").clip(max=np.float32(0.1))
    found = ds.varscale.verify("obs", thresholds=0.1, reference="climatology", by=[])
    assert (found.base_rate == 0).all()
    assert (found.brier == 0).all()


@pytest.mark.parametrize("field", ["month", "season", "dayofyear"])
def test_thresholds_follow_the_valid_date(field):
    ds = ensemble(120)
    ds = ds.assign_coords(valid_time=ds.time + ds.step)
    model = ds.varscale.fit("obs")
    table = xvarscale.climatology(ds.obs, [0.3, 0.8], groupby=f"time.{field}")
    by_case = table.sel({field: getattr(ds.valid_time.dt, field)}).drop_vars(field)
    for verb in ("exceedance", "categories"):
        found, expected = (getattr(ds.x.varscale, verb)(x, model) for x in (table, by_case))
        np.testing.assert_allclose(found, expected)
    found = ds.varscale.verify("obs", thresholds=table, by=[])
    assert found.threshold.values.tolist() == [0.3, 0.8]
    assert_close(
        found.base_rate[0], (ds.obs > by_case).mean(ds.obs.dims).rename(quantile="threshold")
    )
    with pytest.raises(ValueError, match=f"lacks the {field}"):
        ds.varscale.exceedance(table.isel({field: [0, 1]}), model)


@pytest.mark.parametrize("chunks", [None, {"time": 50, "site": 2}])
def test_climatology_is_the_quantile_by_valid_date(chunks):
    ds = ensemble(120, gaps=True)
    obs, month = ds.obs.chunk(chunks) if chunks else ds.obs, (ds.time + ds.step).dt.month
    with nothing_computes():
        found = xvarscale.climatology(obs, [0.1, 0.5], groupby="time.month", window=3)
    expected = ds.obs.where(month.isin([12, 1, 2])).quantile([0.1, 0.5], "time")
    xr.testing.assert_allclose(found.sel(month=1, drop=True).compute(), expected)
    xr.testing.assert_allclose(xvarscale.climatology(obs, 0.5), ds.obs.quantile(0.5, "time"))
    assert found.units == "K"


def test_categories_share_out_the_probability():
    ds = rain(gaps=True)
    model = ds.varscale.fit("obs")
    with nothing_computes():
        found = ds.chunk(time=20).varscale.categories([0, 0, 2], model).rain_probability
    above = ds.rain.varscale.exceedance([0, 2], model)
    assert found.category.values.tolist() == [1, 2, 3, 4]
    np.testing.assert_allclose(found, [1 - above[0], 0 * above[0], above[0] - above[1], above[1]])
    with pytest.raises(ValueError, match="must rise"):
        ds.varscale.categories([2, 0], model)


def test_a_case_without_a_threshold_is_left_out():
    ds = ensemble()
    field = xr.DataArray([0, np.nan, 1, 2, 3], {"site": ds.site})
    found = ds.varscale.verify("obs", thresholds=field, by="site")
    assert found["count"].values.tolist() == [60, 0, 60, 60, 60]


def test_cross_validation_scores_raw_members_as_verify_does():
    ds = rain(gaps=True)
    options = {"thresholds": THRESHOLDS, "edges": [0, 2], "by": "season"}
    with nothing_computes():
        found = ds.chunk(time=25, site=3).varscale.cross_validate("obs", methods="ratio", **options)
    expected = ds.varscale.verify("obs", reference="climatology", **options)
    names = ["brier", "rps", "roc_area", "brier_skill"]
    xr.testing.assert_allclose(found[names].sel(forecast=expected.forecast), expected[names])


def test_each_variable_has_its_own_thresholds():
    ds = ensemble()
    two = xr.Dataset({"x": ds.x, "y": 2 * ds.x, "x_obs": ds.obs, "y_obs": 2 * ds.obs})
    brier = two.varscale.verify("obs", thresholds={"x": 1, "y": [2, 1]}, by=[]).brier.squeeze()
    assert brier.sel(variable="x", threshold=1) == brier.sel(variable="y", threshold=2)
    assert brier.sel(variable="x", threshold=2).isnull()
    with pytest.raises(KeyError, match="no thresholds"):
        two.varscale.verify("obs", thresholds={"x": 1})
