"""`verify` against plain formulas and other libraries."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import xvarscale
from tests.verification.oracle import (
    assert_scores,
    censored_crps,
    ensemble,
    finite,
    gaussian_scores,
    member_scores,
    raw_gaussian,
)

DIMS = ("time", "step", "site")


def check_against_products(ds, model, feature, weights=None, **options):
    found = ds.varscale.verify("obs", model, feature=feature, weights=weights, **options)
    raw, dims = raw_gaussian(ds.x), [dim for dim in DIMS if dim not in feature]
    calibrated = ds.varscale.transform(model, **options)
    scored = (raw[1] + calibrated.x_stddev + finite(ds.obs)).notnull()
    weight = scored * (1.0 if weights is None else weights.fillna(0))
    forecasts = {
        "raw": (raw, ds.x),
        "calibrated": (calibrated.data_vars.values(), ds.varscale.rescale(model, **options).x),
    }
    for label, (gaussian, members) in forecasts.items():
        mean, stddev, *_ = gaussian
        scores = found.sel(forecast=label)
        assert_scores(scores, gaussian_scores(mean, stddev, ds.obs, weight, dims))
        assert_scores(scores, member_scores(members, ds.obs, weight, dims))
    np.testing.assert_array_equal(
        found["count"], (weight > 0).sum(dims).transpose(*found["count"].dims)
    )
    return found


@pytest.mark.parametrize("method", ["nll", "ratio", "emos"])
@pytest.mark.parametrize("feature", [["step", "site"], ["step"], []])
def test_scores_are_those_of_the_products(method, feature):
    model = ensemble(members=6, seed=1).varscale.fit("obs", method=method)
    check_against_products(ensemble(gaps=True), model, feature)


@given(
    order=st.permutations(["time", "step", "member", "site"]),
    feature=st.lists(st.sampled_from(DIMS), unique=True, max_size=2),
    members=st.integers(4, 20),
    gaps=st.booleans(),
    weighted=st.sampled_from([None, *DIMS]),
)
def test_any_layout(order, feature, members, gaps, weighted):
    ds = ensemble(9, members, 11, gaps=gaps)
    model = ensemble(20, 8, 11).varscale.fit("obs", method="ratio", groupby="time.season")
    ds["x"] = ds.x.transpose(*order).copy(data=ds.x.transpose(*order).values.copy())
    weights = None
    if weighted:
        weights = xr.DataArray(np.resize([2, 0.5, 0, np.nan], ds.sizes[weighted]), dims=weighted)
    check_against_products(ds, model, feature, weights)


@pytest.mark.parametrize("step", [3, -1])
def test_strided_views(step):
    ds = ensemble(5, sites=600, gaps=True).isel(site=slice(None, None, step))
    check_against_products(ds, ds.varscale.fit("obs", feature="step"), ["site"])


@pytest.mark.parametrize("fallback", [None, "raw", "pooled"])
def test_untrained_cells_are_scored_with_their_fallback(fallback):
    training = ensemble(seed=1)
    training["obs"] = training.obs.where(training.site != 11)
    model = training.varscale.fit("obs")
    found = check_against_products(ensemble(), model, ["site"], fallback=fallback)
    assert found["count"].sel(site=11) == 60


def test_theta_as_fitted():
    model = ensemble(members=4).varscale.fit("obs", method="ratio")
    check_against_products(ensemble(members=20), model, [], convert=False)


@pytest.mark.parametrize("feature", [[], ["site"], ["step", "site"]])
def test_threads_share_the_work(feature):
    ds = ensemble(6, 5, 20_000, gaps=True)
    found = ds.varscale.verify("obs", feature=feature)
    expected = ds.chunk(site=3000).varscale.verify("obs", feature=feature)
    xr.testing.assert_allclose(found, expected.compute(), rtol=1e-10)


@pytest.mark.filterwarnings("ignore:.*invalid escape sequence")  # in properscoring's source
def test_scores_and_xskillscore_agree():
    import scores
    import xskillscore

    ds = ensemble(members=12)
    found = ds.varscale.verify("obs").sel(forecast="raw")
    mean, stddev = raw_gaussian(ds.x)
    by_time = {"reduce_dims": ["time"]}
    low, high = (mean + stddev * stats.norm.ppf(q) for q in (0.1, 0.9))
    expected = {
        "crps": xskillscore.crps_gaussian(ds.obs, mean, stddev, dim="time"),
        "crps_ensemble": scores.probability.crps_for_ensemble(
            ds.x, ds.obs, "member", method="fair", **by_time
        ),
        "rmse": xskillscore.rmse(ds.obs, mean, dim="time"),
        "bias": scores.continuous.additive_bias(mean, ds.obs, **by_time),
        "pinball": scores.continuous.quantile_score(high, ds.obs, 0.9, **by_time),
        "width": (high - low).mean("time"),
        "rank_histogram": xskillscore.rank_histogram(ds.obs, ds.x, dim="time") / 30,
    }
    assert_scores(found.sel(quantile=0.9, interval=0.8), xr.Dataset(expected))


def test_ties_are_shared_as_in_scores():
    import scores

    ds = ensemble().round()
    found = ds.varscale.verify("obs", feature=[]).rank_histogram.sel(forecast="raw")
    expected = scores.probability.rank_histogram(ds.x, ds.obs, "member", reduce_dims="all")
    np.testing.assert_allclose(found, expected)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_netcal_agrees():
    from netcal import metrics

    ds = ensemble(200).isel(step=0)
    model = ds.varscale.fit("obs")
    found = ds.chunk(time=70, member=3, site=2).varscale.verify("obs", model, scores="all", bins=7)
    found, y = found.compute(), ds.obs.values
    gaussians = {"raw": raw_gaussian(ds.x), "calibrated": ds.varscale.transform(model).values()}
    for label, moments in gaussians.items():
        pair, scores = tuple(moment.values for moment in moments), found.sel(forecast=label)
        expected = {
            "ence": metrics.ENCE(bins=7).measure(pair, y),
            "uce": metrics.UCE(bins=7).measure(pair, y),
            "qce": metrics.QCE(bins=7, marginal=False).measure(pair, y, found.interval.values),
            "nll": metrics.NLL().measure(pair, y, reduction="batchmean"),
        }
        for name, values in expected.items():
            np.testing.assert_allclose(scores[name], values, rtol=1e-6, err_msg=name)


def test_netcal_scores_take_weights_and_gaps():
    ds = ensemble(gaps=True)
    twice = xr.concat([ds, ds.isel(site=[0]).assign_coords(site=[99])], "site")
    weights = xr.DataArray([2, 1, 1, 1, 1], dims="site")
    options = {"scores": ["ence", "uce", "qce"], "feature": []}
    found = ds.varscale.verify("obs", weights=weights, **options)
    assert_scores(found, twice.varscale.verify("obs", **options)[options["scores"]])


@pytest.mark.parametrize("members", [2, 3, 33, 1000])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_any_ensemble_size(members, dtype):
    ds = ensemble(2, members, 2, dtype=dtype) + np.array(101325, dtype)
    found = ds.varscale.verify("obs", feature="site").sel(forecast="raw")
    assert_scores(found, member_scores(ds.x, ds.obs, xr.ones_like(ds.obs), ["time", "step"]))


def test_members_are_sorted_whatever_their_number():
    rng = np.random.default_rng(0)
    for size in [*range(2, 70), 127, 128, 129]:
        x, y = rng.normal(size=(size, 40)), rng.normal(size=40)
        pairs = abs(x[:, None] - x).sum((0, 1)) / (2 * size * (size - 1))
        members, observed = xr.DataArray(x, dims=("member", "time")), xr.DataArray(y, dims="time")
        found = members.varscale.verify(observed, scores="crps_ensemble").crps_ensemble
        np.testing.assert_allclose(found, np.mean(abs(x - y).mean(0) - pairs))


def test_the_normal_distribution():
    z = np.concatenate([np.linspace(-10, 10, 2001), [-1e4, -50, 50]])
    ds = xr.Dataset({"mean": ("time", z), "std": ("time", np.ones(z.size)), "obs": ("time", z + 1)})
    chance = ds.varscale.exceedance(0, ds.varscale.fit("obs", bounds=(None, None)))
    np.testing.assert_allclose(chance.mean_exceedance, stats.norm.cdf(z), rtol=0, atol=1e-12)
    at_bound = ds.assign(obs=0 * ds.obs).varscale.verify("obs", bounds=(0, None), scores="nll")
    np.testing.assert_allclose(at_bound.nll, -stats.norm.logcdf(-z).mean(), rtol=1e-11)


@pytest.mark.parametrize("members", [3, 20])
def test_a_perfect_ensemble_looks_perfect(members):
    rng = np.random.default_rng(0)
    draws = np.exp(0.5 * rng.normal(size=100_000)) * rng.normal(size=(members + 1, 100_000))
    forecast = xr.DataArray(draws[1:], dims=("member", "sample"))
    found = forecast.varscale.verify(xr.DataArray(draws[0], dims="sample")).sel(forecast="raw")
    assert found.spread_skill == pytest.approx(1, abs=0.015)
    np.testing.assert_allclose(found.rank_histogram, 1 / (members + 1), rtol=0.05)


def test_spread_against_error():
    ds = ensemble(2000, gaps=True)
    weights = xr.DataArray([1, 2, 3, 0, 1], dims="site")
    found = ds.varscale.verify("obs", weights=weights, bins=5).sel(forecast="raw")
    (mean, stddev), size = raw_gaussian(ds.x), finite(ds.x).count("member")
    cases = xr.Dataset(
        {"v": stddev**2 * (size + 1) / (size - 1), "e": (ds.obs - mean) ** 2, "w": weights}
    )
    cases = cases.to_dataframe().dropna().sort_values("v")
    edges = np.cumsum(found.binned_share.values)[:-1] + 1e-9
    bins = np.searchsorted(edges, cases.w.cumsum() / cases.w.sum())
    means = cases[["v", "e"]].mul(cases.w, axis=0).groupby(bins).sum()
    means = means.div(cases.w.groupby(bins).sum(), axis=0)
    np.testing.assert_allclose(found.binned_share, 0.2, atol=0.02)
    np.testing.assert_allclose(found.binned_spread, np.sqrt(means.v))
    np.testing.assert_allclose(found.binned_rmse, np.sqrt(means.e))


@pytest.mark.parametrize("bounds", [(0, None), (None, 1), (-1, 2)])
def test_censored_gaussians(bounds):
    lower, upper = (
        default if b is None else b for b, default in zip(bounds, (-60, 60), strict=True)
    )
    ds = ensemble(6, 5, 2)
    ds["obs"] = ds.obs.clip(lower - 0.01, upper)
    model = ensemble(sites=2).varscale.fit("obs", bounds=bounds)
    found = ds.varscale.verify("obs", model, feature=[]).sel(forecast="calibrated")
    mean, stddev = raw_gaussian(ds.x)
    stddev, y = ds.varscale.transform(model).x_stddev, ds.obs
    crps = np.vectorize(censored_crps)(mean, stddev, y, lower, upper)
    gaussian = stats.norm(mean, stddev)
    log = np.select(
        [y <= lower, y >= upper],
        [gaussian.logcdf(lower), gaussian.logsf(upper)],
        gaussian.logpdf(y),
    )
    low, high = ds.varscale.quantile([0.1, 0.9], model).x
    assert found.crps == pytest.approx(crps.mean(), rel=1e-7)
    assert found.nll == pytest.approx(-log.mean())
    assert found.bias == pytest.approx(float((mean.clip(lower, upper) - y).mean()))
    assert found.width.sel(interval=0.8) == pytest.approx(float((high - low).mean()))
    pinball = np.maximum(0.1 * (y - low), 0.9 * (low - y)).mean()
    assert found.pinball.sel(quantile=0.1) == pytest.approx(float(pinball))
    members = ds.varscale.rescale(model).x
    assert_scores(found, member_scores(members, y, xr.ones_like(y), DIMS))


def test_a_true_censored_forecast_has_a_flat_pit():
    rng = np.random.default_rng(0)
    mean = rng.normal(size=100_000)
    observed = np.clip(mean + rng.normal(size=mean.size), 0, 2)
    ds = xr.Dataset({"mean": ("sample", mean), "std": 1.0, "obs": ("sample", observed)})
    found = ds.varscale.verify("obs", bounds=(0, 2)).sel(forecast="raw")
    np.testing.assert_allclose(found.pit_histogram, 0.1, atol=0.004)
    np.testing.assert_allclose(found.coverage, found.interval, atol=0.005)
    np.testing.assert_allclose(found.reliability, found["quantile"], atol=0.005)


def test_zero_spread():
    members = [[273.15] * 4, [273.15] * 4, [1, 2, 3, 6]]
    ds = xr.Dataset(
        {"x": (("sample", "member"), members), "obs": ("sample", [273.15, 275.15, 3.0])}
    ).astype("f4")
    exact, wrong, usual = (
        ds.isel(sample=[i]).varscale.verify("obs").sel(forecast="raw") for i in range(3)
    )
    assert (exact.crps, exact.crps_ensemble) == (0, 0)
    assert [wrong.crps, wrong.crps_ensemble] == pytest.approx([2, 2])
    np.testing.assert_allclose(exact.pit_histogram, 0.1)
    np.testing.assert_allclose(exact.rank_histogram, 0.2)
    assert wrong.pit_histogram[-1] == wrong.rank_histogram[-1] == 1
    assert np.isnan(wrong.nll)
    assert ds.varscale.verify("obs").nll == usual.nll


def test_moments_score_as_their_ensemble():
    ds = ensemble()
    mean, stddev = raw_gaussian(ds.x)
    moments = xr.Dataset({"x_mean": mean, "x_std": stddev, "obs": ds.obs})
    found = moments.varscale.verify("obs", moments.varscale.fit("obs", method="nll"))
    expected = ds.varscale.verify("obs", ds.varscale.fit("obs", method="nll"))
    assert set(expected) - set(found) == {"crps_ensemble", "rank_histogram"}
    assert_scores(found, expected[["crps", "nll", "pit_histogram", "spread"]])
    np.testing.assert_allclose(found.spread_skill, found.spread / found.rmse)


def test_calibration_helps_the_tutorial():
    ds = xvarscale.tutorial.ensemble(lat=6, lon=6)
    model = ds.sel(time=slice("2022")).varscale.fit("obs")
    found = ds.sel(time="2023").varscale.verify("obs", model, feature=[])
    raw, calibrated = (found.sel(forecast=label) for label in ("raw", "calibrated"))
    assert calibrated.crps < raw.crps
    assert raw.coverage.sel(interval=0.9) < 0.75
    assert calibrated.coverage.sel(interval=0.9) == pytest.approx(0.9, abs=0.02)
