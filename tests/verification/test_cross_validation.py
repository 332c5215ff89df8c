"""`cross_validate` against a loop of fits, and its limits against simulation."""

import numpy as np
import pytest
import xarray as xr
from scipy import stats

import xvarscale  # noqa: F401
from tests.helpers import nothing_computes
from tests.verification.oracle import (
    assert_scores,
    average,
    ensemble,
    gaussian_scores,
    raw_gaussian,
)

METHODS = ["nll", "ratio"]


def by_hand(ds, fold, methods, *, forward=False, weights=None, **options):
    """Each forecast's held-out mean and stddev, from one fit for each fold."""
    weights = xr.DataArray(1.0) if weights is None else weights
    mean, stddev = raw_gaussian(ds.x)
    parts = {name: [] for name in ("constant", *methods)}
    for label in np.unique(fold):
        held = ds.isel(time=fold.values == label)
        trains = ds.time + ds.step <= held.time.min() if forward else fold != label
        if not trains.any():
            continue
        for method in methods:
            model = ds.varscale.fit("obs", method=method, weights=weights * trains, **options)
            parts[method].append(held.varscale.transform(model))
        weight = weights * trains * (stddev + ds.obs).notnull()
        rmse = np.sqrt(average((ds.obs - mean) ** 2, weight, model.sample))
        constant = xr.Dataset({"x_mean": mean, "x_stddev": rmse + 0 * mean})
        parts["constant"].append(constant.sel(time=held.time))
    joined = {name: xr.concat(items, "time").reindex(time=ds.time) for name, items in parts.items()}
    return {"raw": (mean, stddev)} | {k: (v.x_mean, v.x_stddev) for k, v in joined.items()}


def check(found, ds, gaussians, dims, weights=1.0, skip=(), rtol=1e-9):
    weight = weights * (sum(stddev for _, stddev in gaussians.values()) + ds.obs).notnull()
    assert [name for name in found.forecast.values if name != "climatology"] == list(gaussians)
    np.testing.assert_array_equal(
        found["count"], (weight > 0).sum(dims).transpose(*found["count"].dims)
    )
    for label in gaussians.keys() - set(skip):
        expected = gaussian_scores(*gaussians[label], ds.obs, weight, dims)
        assert_scores(found.sel(forecast=label), expected, rtol)


@pytest.mark.parametrize("forward", [False, True])
@pytest.mark.parametrize("feature", [["step", "site"], ["step"], []])
def test_equals_a_fit_for_each_fold(forward, feature):
    ds, weights = ensemble(gaps=True), xr.DataArray([1, 2, 0.5, 1, 3], dims="site")
    options = {"forward": forward, "feature": feature, "weights": weights}
    found = ds.varscale.cross_validate("obs", folds="time.year", methods=METHODS, **options)
    dims = [dim for dim in ds.obs.dims if dim not in feature]
    check(found, ds, by_hand(ds, ds.time.dt.year, METHODS, **options), dims, weights)
    assert found.fold.values.tolist() == [2001, 2002, 2003, 2004]


@pytest.mark.parametrize("forward", [False, True])
def test_emos_equals_a_fit_for_each_fold(forward):
    ds = ensemble(gaps=True)
    found = ds.varscale.cross_validate("obs", folds=3, methods="emos", forward=forward, by=[])
    fold = xr.DataArray(np.arange(30) // 10, dims="time")
    check(found, ds, by_hand(ds, fold, ["emos"], forward=forward), ds.obs.dims, rtol=1e-6)
    np.testing.assert_allclose(
        found.theta.sel(forecast="emos"), ds.varscale.fit("obs", method="emos").theta, rtol=1e-6
    )


def test_groups_with_a_window():
    ds, options = ensemble(60, gaps=True), {"groupby": "time.month", "window": 5}
    found = ds.varscale.cross_validate("obs", folds=4, methods=METHODS, by="step", **options)
    gaussians = by_hand(ds, xr.DataArray(np.arange(60) // 15, dims="time"), METHODS, **options)
    check(found, ds, gaussians, ["time", "site"], skip=["constant"])
    theta = found.theta.sel(forecast="nll", drop=True)
    xr.testing.assert_allclose(theta, ds.varscale.fit("obs", **options).theta)


def test_scores_by_a_dim_that_the_fit_pools():
    ds = ensemble()
    found = ds.varscale.cross_validate(
        "obs", folds="time.year", methods=METHODS, feature=[], by="site"
    )
    check(found, ds, by_hand(ds, ds.time.dt.year, METHODS, feature=[]), ["time", "step"])
    assert found.theta.dims == ("forecast",)
    xr.testing.assert_equal(found.site, ds.site)


def test_blocks_follow_time_and_not_storage():
    ds = ensemble()
    shuffled = ds.isel(time=np.random.default_rng(0).permutation(30))
    for forward in (False, True):
        found, expected = (
            data.varscale.cross_validate("obs", methods=METHODS, forward=forward)
            for data in (shuffled, ds)
        )
        xr.testing.assert_allclose(found, expected)


def test_blocks_divide_the_observed_starts():
    ds = ensemble().isel(step=0)
    observed = ds.obs.assign_coords(time=ds.time + ds.step).drop_vars("step")[:12]
    found = ds.x.varscale.cross_validate(observed.drop_attrs(), folds=4, methods="ratio", by=[])
    assert found["count"] == 12 * 5
    assert found.fold_crps.notnull().all()


def test_forward_ignores_what_verifies_later():
    ds = ensemble()
    last = ds.time >= ds.time[20]
    late = ~last & (ds.time + ds.step > ds.time[20])
    changed = ds.assign(obs=ds.obs + 100 * late)
    found, expected = (
        data.varscale.cross_validate("obs", folds=3, forward=True, reference=None).fold_crps
        for data in (changed, ds)
    )
    assert late.sum() == 2
    assert found.sel(fold=1).isnull().all()
    xr.testing.assert_allclose(found.sel(fold=3), expected.sel(fold=3))


@pytest.mark.parametrize("options", [{"by": []}, {"forward": True, "groupby": "time.season"}])
def test_chunks_change_nothing(options):
    ds, options = ensemble(gaps=True), options | {"folds": 3, "scores": "all"}
    options["methods"] = METHODS if "groupby" in options else [*METHODS, "emos"]
    with nothing_computes():
        lazy = ds.chunk(time=8, member=3, site=3).varscale.cross_validate("obs", **options)
    xr.testing.assert_allclose(lazy.compute(), ds.varscale.cross_validate("obs", **options))


def test_bounds_are_inferred_as_in_fit():
    ds = ensemble().rename(x="precip")
    for data, bounds in ((ds.clip(0), (0, None)), (ds, (None, None))):
        found = data.chunk().varscale.cross_validate("obs", methods="ratio").compute()
        expected = data.varscale.cross_validate("obs", methods="ratio", bounds=bounds)
        xr.testing.assert_allclose(found, expected)
        raw = data.varscale.verify("obs", bounds=bounds).crps
        xr.testing.assert_allclose(found.crps.sel(forecast=["raw"]), raw)


def test_limits_are_the_jackknifes():
    ds = ensemble(40)
    ds["obs"] = ds.obs.where((ds.time > ds.time[9]) | (ds.site != 10))  # a fold without cases
    found = ds.varscale.cross_validate("obs", folds=4, methods="nll", confidence=0.9)
    for site, folds in ((10, [1, 2, 3]), (11, [0, 1, 2, 3])):
        cell, t = found.sel(site=site).isel(step=0), stats.t.ppf(0.95, len(folds) - 1)
        others = [ds.isel(time=np.arange(40) // 10 != fold) for fold in folds]
        thetas = [part.varscale.fit("obs").theta.sel(site=site)[0] for part in others]
        sums = cell.fold_crps.sum("fold") - cell.fold_crps[:, folds]
        for name, values in (("theta", thetas), ("crps_gain", sums[2] / sums[0])):
            margin = t * np.std(values) * np.sqrt(len(folds) - 1)
            assert cell[f"{name}_upper"][2] - cell[name][2] == pytest.approx(margin)
    xr.testing.assert_allclose(
        found.crps_gain, 1 - found.crps / found.crps.sel(forecast="raw", drop=True)
    )


def test_limits_hold_when_errors_are_correlated():
    rng, shape = np.random.default_rng(0), (2000, 10, 20)  # trials, years, starts in a year
    errors = 2 * (0.6 * rng.normal(size=(*shape[:2], 1)) + 0.8 * rng.normal(size=shape))
    ds = xr.Dataset({"obs": (("trial", "sample"), errors.reshape(2000, -1))})
    ds = ds.assign(mean=0 * ds.obs, std=1.0)
    found = ds.varscale.cross_validate("obs", folds=10, methods="nll").sel(forecast="nll")
    truths = {"theta": 2, "crps_gain": found.crps_gain.mean()}
    for name, truth in truths.items():
        covered = (found[f"{name}_lower"] < truth) & (truth < found[f"{name}_upper"])
        assert 0.8 < covered.mean() < 0.98


def test_several_variables():
    ds = ensemble()
    two = xr.Dataset({"x": ds.x, "y": 2 * ds.x, "x_obs": ds.obs, "y_obs": 2 * ds.obs})
    found = two.varscale.cross_validate("obs", methods=METHODS, by=[])
    assert found.crps_gain.dims == ("variable", "forecast")
    np.testing.assert_allclose(*found.crps_gain)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"folds": 1}, ValueError, "whole number from 2"),
        ({"folds": 31}, ValueError, "30 start times"),
        ({"folds": "site"}, ValueError, "sample dims"),
        ({"folds": "time.hour"}, ValueError, "one fold"),
        ({"folds": "decade"}, KeyError, "no label"),
        ({"methods": ["bma"]}, ValueError, "some of"),
        ({"method": "nll"}, TypeError, "methods="),
        ({"by": "member"}, ValueError, "choose from"),
        ({"confidence": 95}, ValueError, "between 0 and 1"),
        ({"scores": "crps_ensemble"}, ValueError, "verify"),
    ],
)
def test_bad_options(options, error, words):
    with pytest.raises(error, match=words):
        ensemble().varscale.cross_validate("obs", **options)


def test_forward_needs_a_case_that_has_verified():
    with pytest.raises(ValueError, match="has verified"):
        ensemble(3).isel(step=[1]).varscale.cross_validate("obs", folds=3, forward=True)


def test_folds_that_cannot_train_each_other_are_an_error():
    ds = ensemble(40)
    with pytest.raises(ValueError, match="of each group lie in one fold"):
        ds.varscale.cross_validate("obs", folds="time.month", groupby="time.month", methods="nll")
    ds["obs"] = ds.obs.where(ds.time < ds.time[10])
    with pytest.raises(ValueError, match="lie in one fold"):
        ds.chunk().varscale.cross_validate("obs", folds=4, methods="nll").compute()
