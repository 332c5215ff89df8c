"""The climatology as a reference, skill against it, and ``by=``."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import xvarscale
from tests.helpers import nothing_computes
from tests.verification.oracle import ensemble


def hindcast(correlation, years=24, sites=4, seed=0):
    """Monthly forecasts with a strong annual cycle, a bias, and too little spread."""
    rng = np.random.default_rng(seed)
    time = pd.date_range("1990-01-01", periods=12 * years, freq="MS", unit="ns")
    signal, noise = rng.normal(size=(2, len(time), sites))
    cycle = 10 * np.cos(time.month.values * np.pi / 6)[:, None]
    observed = cycle + correlation * signal + np.sqrt(1 - correlation**2) * noise
    members = cycle + signal + 1 + 0.3 * rng.normal(size=(6, *signal.shape))
    fields = {"x": (("member", "time", "site"), members), "obs": (("time", "site"), observed)}
    return xr.Dataset(fields, {"time": time})


def test_the_climatology_is_an_ensemble_of_the_other_years():
    ds = hindcast(0.5, years=6)
    ds["obs"] = ds.obs.clip(0).where(ds.obs < 11)
    others = xr.concat([ds.obs.roll(time=12 * k) for k in range(1, 6)], "member")
    options = {"thresholds": [0, 5], "edges": [0, 9], "by": ["month", "site"]}
    found = ds.varscale.verify("obs", reference="climatology", **options)
    expected = others.rename("x").varscale.verify(ds.obs, **options).sel(forecast="raw", drop=True)
    reference = found.sel(forecast="climatology", drop=True)
    names = ["crps_ensemble", "brier", "rps", "rmse", "spread_skill", "roc_area"]
    xr.testing.assert_allclose(reference[names], expected[names])
    xr.testing.assert_allclose(reference.crps, expected.crps_ensemble)
    is_whole = found["count"] == expected["count"]
    for name in ("crps", "brier", "rps"):
        skill = 1 - found[name] / reference[name].where(is_whole & (reference[name] > 0))
        xr.testing.assert_allclose(found[f"{name}_skill"].where(skill.notnull()), skill)


def test_no_day_of_the_same_year_or_winter_is_used():
    time = pd.date_range("2001-01-01", "2003-12-31", unit="ns")
    step = pd.to_timedelta([0, 20], "D").as_unit("ns")
    ds = xr.Dataset(coords={"time": time, "step": step})
    valid = ds.time + ds.step
    for marked in (valid.dt.year == 2002, abs(valid - valid[365, 0]) < np.timedelta64(40, "D")):
        data = ds.assign(obs=1.0 * marked, mean=0.0 * marked, std=1.0)
        found = data.varscale.verify("obs", reference="climatology", by=["time", "step"])
        bias = found.bias.sel(forecast="climatology").values[marked]
        assert np.nanmax(bias) == -1
        assert np.isnan(bias).mean() < 0.2


def test_lasting_weather_gives_no_skill_to_the_true_climate():
    time = pd.date_range("2001-01-01", "2003-12-31", freq="3D", unit="ns")
    weather = np.random.default_rng(0).normal(size=(20, 400))[np.arange(len(time)) // 20]
    ds = xr.Dataset({"obs": (("time", "site"), weather)}, {"time": time})
    ds = ds.assign(mean=0 * ds.obs, std=1.0)
    found = ds.varscale.verify("obs", reference="climatology", thresholds=0, scores="brier", by=[])
    assert abs(found.crps_skill[0]) < 0.03
    assert abs(found.brier_skill[0]) < 0.03


def test_the_climatology_keeps_to_the_time_of_day():
    time = pd.date_range("2001-01-01", "2002-12-31", freq="12h", unit="ns")
    ds = xr.Dataset({"obs": ("time", 1.0 * time.hour)}, {"time": time})
    found = ds.assign(mean=ds.obs, std=1.0).varscale.verify("obs", reference="climatology")
    assert found.crps.sel(forecast="climatology") == 0


@pytest.mark.parametrize(("correlation", "words"), [(0, "no method beats"), (0.9, "is beaten by")])
def test_the_summary_compares_with_climatology(correlation, words):
    ds = hindcast(correlation)
    found = ds.assign(x=ds.x - 1).varscale.cross_validate("obs", methods="ratio")
    assert found.crps_gain.sel(forecast="ratio").mean() > 0
    assert words in found.summary


def test_without_other_years_the_default_goes_without():
    short = hindcast(0.5).isel(time=slice(13))
    for ds in (short, short.drop_vars("time").rename(time="sample")):
        found = ds.varscale.cross_validate("obs", methods="ratio")
        assert "climatology" not in found.forecast
        assert "other years" in found.summary
        with pytest.raises(ValueError, match="other years"):
            ds.varscale.verify("obs", reference="climatology")


def test_the_reference_changes_no_other_score():
    ds = ensemble(gaps=True)
    without = ds.varscale.cross_validate("obs", methods="ratio", reference=None)
    found = ds.varscale.cross_validate("obs", methods="ratio")
    xr.testing.assert_allclose(found[list(without)].drop_sel(forecast="climatology"), without)


def test_limits_hold_when_errors_are_shared_in_space_and_time():
    rng, shape = np.random.default_rng(0), (400, 20, 6, 4)  # trials, years, months, sites

    def field():
        return 0.8 * rng.normal(size=(*shape[:2], 1, 1)) + 0.6 * rng.normal(size=shape)

    time = pd.date_range("2000-01-01", periods=120, freq="2MS", unit="ns")
    signal, error = (
        xr.DataArray(field().reshape(400, -1, 4), dims=["trial", "time", "site"]) for _ in "ab"
    )
    ds = xr.Dataset({"mean": signal, "std": 1.0, "obs": signal + error}, {"time": time})
    options = {"thresholds": 0.5, "edges": [-0.6, 0.6], "scores": ["brier", "rps"], "by": "trial"}
    found = ds.varscale.verify("obs", reference="climatology", sample="time", **options)
    found = found.sel(forecast="raw")
    for name in ("crps_skill", "brier_skill", "rps_skill"):
        truth = 1 - 0.5**0.5 if name == "crps_skill" else found[name].mean()
        covered = (found[f"{name}_lower"] < truth) & (truth < found[f"{name}_upper"])
        assert 0.9 < covered.mean() < 0.99


def test_by_labels_and_regions_equals_scoring_each_apart():
    ds = ensemble(60, gaps=True)
    basin = xr.DataArray(["b", None, "a", "b", "a"], {"site": ds.site}, name="basin")[::-1]
    options = {"thresholds": [0, 1], "scores": ["crps", "brier", "coverage"]}
    found = ds.varscale.verify("obs", by=["season", basin, "lead"], **options)
    assert found["count"].dims == ("season", "basin", "step")
    is_summer = (ds.time + ds.step).dt.season == "JJA"
    part = ds.assign(obs=ds.obs.where(is_summer)).sel(site=[10, 13])
    expected = part.varscale.verify("obs", feature="step", **options)
    xr.testing.assert_allclose(found.sel(season="JJA", basin="b", drop=True), expected)
    by_start = ds.varscale.verify("obs", by="time.month", **options).sel(month=3, drop=True)
    march = ds.isel(time=ds.time.dt.month == 3)
    xr.testing.assert_allclose(by_start, march.varscale.verify("obs", by=[], **options))


@pytest.mark.parametrize("by", [None, [], ["month", "site"]])
def test_chunks_and_dim_order_change_nothing(by):
    ds = ensemble(60, gaps=True)
    edges = xvarscale.climatology(ds.obs, [0.3, 0.7], groupby="time.season")
    options = {"thresholds": edges, "edges": edges, "reference": "climatology", "by": by}
    model = ds.varscale.fit("obs")
    with nothing_computes():
        other = ds.transpose("site", "member", "step", "time").chunk(time=25, site=3, step=1)
        lazy = other.varscale.verify("obs", model, scores="all", **options)
    expected = ds.varscale.verify("obs", model, scores="all", **options)
    xr.testing.assert_allclose(
        lazy.compute().transpose(*expected.dims), expected.transpose(*expected.dims)
    )


def test_starts_stand_in_where_the_lead_has_no_unit():
    ds = hindcast(0.5, years=6).rename(site="lead").assign_coords(lead=np.arange(4))
    dated = hindcast(0.5, years=6)
    found, expected = (
        data.varscale.verify(
            "obs",
            edges=xvarscale.climatology(data.obs, [0.3, 0.7], groupby="time.month"),
            reference="climatology",
        )
        for data in (ds, dated)
    )
    np.testing.assert_allclose(found.rps_skill, expected.rps_skill)


def test_years_may_be_numbers():
    ds = hindcast(0.5).isel(time=slice(None, None, 12))
    found, expected = (
        data.varscale.verify("obs", reference="climatology").crps_skill
        for data in (ds.assign_coords(time=ds.time.dt.year.astype("f4")), ds)
    )
    xr.testing.assert_allclose(found, expected)


def test_many_cells_score_as_they_do_in_chunks():
    ds = hindcast(0.5, years=1, sites=40_000).isel(time=slice(5), member=slice(3))
    ds = ds.assign_coords(time=pd.date_range("2001", periods=5, freq="YS", unit="ns"))
    options = {"methods": "ratio", "thresholds": ds.obs[0].drop_vars("time")}
    options["scores"] = ["brier", "spread_error"]
    found, expected = (data.varscale.cross_validate("obs", **options) for data in (ds, ds.chunk()))
    xr.testing.assert_allclose(found, expected)


@pytest.mark.parametrize("verb", ["verify", "cross_validate"])
def test_the_ensemble_is_read_once(verb):
    ds, reads = hindcast(0.5, years=4).chunk(time=12), []

    def read(chunk):
        reads.append(chunk.size)
        return chunk

    counted = ds.assign(x=ds.x.copy(data=ds.x.data.map_blocks(read, meta=ds.x.data)))
    options = {"thresholds": 0, "edges": [0, 1], "reference": "climatology", "by": "season"}
    options |= {"methods": "ratio"} if verb == "cross_validate" else {}
    getattr(counted.varscale, verb)("obs", **options).compute()
    assert sum(reads) == ds.x.size
