"""Seasons, cycles, predictors, shapes and powers are found where they are, and only there."""

import re

import numpy as np
import pytest
import xarray as xr

import xvarscale
from tests.emos.simulate import PLAIN, assert_same, quantile_crps


def forecasts(time, sites=4, seed=0):
    """A perfect ensemble, whose observations each test then changes."""
    rng = np.random.default_rng(seed)
    signal, noise = rng.normal(size=(2, len(time), sites))
    members = 3 * signal + rng.normal(size=(20, *signal.shape))
    fields = {
        "t": (("member", "time", "site"), members),
        "obs": (("time", "site"), 3 * signal + noise),
    }
    return xr.Dataset(fields, {"time": time, "site": np.arange(sites)})


def days(count, freq="D"):
    return xr.date_range("2001-01-01", periods=count, freq=freq)


def noise(data, seed):
    return data.obs.copy(data=np.random.default_rng(seed).normal(size=data.obs.shape))


def held_out(data, change=lambda new: new, **options):
    """The CRPS of the last third over that of a standard normal error, and the model."""
    cut = data.sizes["time"] * 2 // 3
    options = {"variables": "t"} | options
    model = data.isel(time=slice(cut)).varscale.fit("obs", method="emos", **options)
    new = change(data.isel(time=slice(cut, None)))
    return quantile_crps(new, model).values.mean() * np.sqrt(np.pi), model


def test_the_seasonal_cycle_of_bias_and_spread_is_learnt():
    data = forecasts(days(1100, "2D"))
    angle = 2 * np.pi * data.time.dt.dayofyear / 365
    size = np.exp(0.6 * np.sin(angle))
    data["obs"] = data.t.mean("member") + 2 * np.cos(2 * angle) + size * noise(data, 1)
    score, model = held_out(data)
    assert score < 1.05 * size.mean()
    stddev = data.varscale.transform(model).t_stddev
    np.testing.assert_allclose(stddev / size, 1, atol=0.25)
    assert held_out(data, harmonics=0)[0] > 1.3 * score
    with pytest.raises(ValueError, match="depends on the date"):
        data.drop_vars("time").varscale.transform(model)


def test_a_part_of_one_year_has_no_seasons():
    data = forecasts(days(150))
    data["obs"] += np.sin(np.arange(150) / 20)[:, None]
    assert "harmonics    0" in repr(held_out(data)[1])


@pytest.mark.parametrize("freq", ["MS", "3MS"])
def test_start_months_are_told_apart(freq):
    data = forecasts(days(30 * 12, "MS")[:: 1 if freq == "MS" else 3], sites=12)
    drift = np.random.default_rng(1).normal(0, 2, (13, 12))
    data["obs"] += drift[data.time.dt.month]
    assert held_out(data)[0] < 1.15


def test_the_cycles_of_a_day_are_told_apart():
    data = forecasts(days(300, "12h"))
    data["obs"] += (data.time.dt.hour / 6 - 1) * (data.site - 1)
    assert held_out(data)[0] < 1.1


def test_a_strong_predictor_is_found_among_many_that_do_no_harm():
    data = forecasts(days(450), sites=1)
    weak = {f"weak{seed}": noise(data, seed) for seed in range(2, 202)}
    alone = held_out(data)[0]
    assert held_out(data.assign(weak), predictors=list(weak))[0] < 1.02 * alone
    data = data.assign(**weak, wind=noise(data, 1), obs=data.obs + 2 * noise(data, 1))
    assert held_out(data, predictors=[*weak, "wind"])[0] < 1.05 * alone


def test_a_case_without_its_predictor_gets_a_wider_forecast():
    data = forecasts(days(900))
    data = data.assign(
        other=data.t.mean("member") + noise(data, 1), obs=data.obs + 2 * noise(data, 1)
    )
    score, model = held_out(data, predictors="other")
    assert score < 1.1
    without = held_out(data, lambda new: new.assign(other=np.nan), predictors="other")[0]
    assert without == pytest.approx(held_out(data)[0], rel=0.03)
    gappy = data.assign(other=data.other.where(noise(data, 2) > 0))
    assert held_out(gappy, predictors="other")[0] < 1.05 * (score + without) / 2
    assert_same(held_out(data.chunk(time=200, site=3), predictors="other")[1].compute(), model)


def test_a_predictor_of_the_site_reaches_a_site_never_seen():
    data = forecasts(days(30), sites=60)
    data = data.assign_coords(height=("site", np.random.default_rng(1).uniform(0, 2000, 60)))
    data["obs"] -= 0.006 * data.height
    model = data.isel(site=slice(40)).varscale.fit("obs", method="emos", predictors="height")
    score = quantile_crps(data.isel(site=slice(40, None)), model, fallback="pooled").mean()
    assert score * np.sqrt(np.pi) < 1.15


def test_a_deterministic_forecast_gets_a_distribution():
    data = forecasts(days(600))
    data["t"] = data.t.mean("member") / 2 + 5
    assert held_out(data)[0] < 1.07


@pytest.mark.parametrize(
    ("error", "chosen"),
    [
        (lambda z: z, "normal"),
        (lambda z: np.sinh(1.5 * np.arcsinh(z) + 0.5), "skewed, skew 0.[45]"),
    ],
)
def test_the_shape_follows_the_errors(error, chosen):
    data = forecasts(days(3000))
    data["obs"] = data.t.mean("member") + error(noise(data, 1))
    assert re.search(f"distribution {chosen}", repr(held_out(data)[1]))


@pytest.mark.parametrize("power", [1, 0.5])
def test_the_power_follows_the_errors(power):
    data = forecasts(days(1500))
    data = ((data + 4).clip(0) ** (1 / power)).assign_coords(data.coords)
    assert held_out(data, bounds=(0, None))[1].parameters.power == power


def test_a_logarithm_carries_to_floods_beyond_the_record():
    data = forecasts(days(600))
    score = held_out(np.exp(data / 4), lambda new: new * 20, power=0)[0] / 20
    assert score == pytest.approx(held_out(np.exp(data / 4), power=0)[0], rel=0.1)


def test_the_plain_form_is_four_numbers(tmp_path):
    data = forecasts(days(800))
    data["obs"] += np.cos(2 * np.pi * data.time.dt.dayofyear / 365)
    data.varscale.fit("obs", method="emos", **PLAIN).save(tmp_path / "model.nc")
    model = xvarscale.load(tmp_path / "model.nc")
    p, found = model.parameters, data.varscale.transform(model)
    mean = p.intercept + p.slope * data.t.mean("member")
    variance = p.floor + p.theta**2 * data.t.var("member")
    np.testing.assert_allclose([found.t_mean.T, found.t_stddev.T**2], [mean, variance])
