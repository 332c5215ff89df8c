"""Inputs large enough for threads and for many tiles, in each layout that has its own route."""

import multiprocessing
import subprocess
import sys

import numpy as np
import pytest
import xarray as xr
from scipy.special import ndtri

import xvarscale  # noqa: F401
from tests.oracle import assert_close, case_moments, theta_and_count

BACKWARDS, THINNED = slice(None, None, -1), slice(None, None, 2)
LAYOUTS = {
    "grid": ({"time": 21, "member": 14, "cell": 7001}, {}),
    "leads first": ({"lead": 3, "time": 19, "member": 5, "cell": 7500}, {}),
    "members first": ({"member": 30, "time": 11, "lead": 3, "cell": 2100}, {}),
    "cells first": ({"cell": 20, "member": 6, "time": 17_000}, {}),
    "few members last": ({"time": 83, "cell": 5000, "member": 5}, {}),
    "many members last": ({"time": 19, "cell": 5000, "member": 22}, {}),
    "members thinned": ({"time": 19, "cell": 5000, "member": 44}, {"member": THINNED}),
    "few cells": ({"time": 700, "member": 1000, "cell": 3}, {}),
    "cells reversed": ({"time": 21, "member": 14, "cell": 7001}, {"cell": BACKWARDS}),
    "cells thinned": ({"time": 21, "member": 14, "cell": 14_001}, {"cell": THINNED}),
}


def forecasts(sizes, seed=0):
    """Clean in its first half, so that tiles with and without gaps alternate."""
    rng = np.random.default_rng(seed)
    x = xr.DataArray(rng.normal(280, 2, list(sizes.values())).astype("f4"), dims=list(sizes))
    x = x.assign_coords(time=xr.date_range("2000", periods=sizes["time"], freq="5D"))
    observed = x.isel(member=0) + rng.normal(0, 3, x.isel(member=0).shape)
    gaps = x.copy(data=rng.random(x.shape) < 0.001) & (x.time > x.time[sizes["time"] // 2])
    x.values[gaps.values] = np.nan
    return xr.Dataset({"x": x, "obs": observed})


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_verb_equals_numpy(layout):
    sizes, view = LAYOUTS[layout]
    ds = forecasts(sizes).isel(view)
    model = ds.varscale.fit("obs", method="nll", sample="time")
    theta, _ = theta_and_count(ds.x, ds.obs, ["time"])
    assert_close(model.theta, theta)
    mean, variance, _, _ = case_moments(ds.x)
    stddev = theta * np.sqrt(variance)
    moments = ds.varscale.transform(model, convert=False)
    assert_close(moments.x_mean, mean, rtol=1e-6)
    assert_close(moments.x_stddev, stddev, rtol=1e-6)
    upper = ds.varscale.quantile(0.9, model, convert=False).x
    assert_close(upper, mean + ndtri(0.9) * stddev, rtol=1e-6)
    members = ds.varscale.rescale(model, match="stddev", convert=False).x
    assert_close(members, mean + theta * (ds.x - mean), rtol=1e-6, atol=1e-4)
    rmse = ds.varscale.verify("obs", sample="time", scores="rmse").rmse.squeeze()
    assert_close(rmse, np.sqrt(((mean - ds.obs) ** 2).mean("time")))


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_mean_and_stddev_by_month(order):
    ds = forecasts({"time": 70, "member": 4, "cell": 30_001})
    given = {"mean": ds.x.mean("member", skipna=False), "std": ds.x.std("member")}
    given["std"] = given["std"].copy(data=np.asarray(given["std"], order=order))
    ds = xr.Dataset({**given, "obs": ds.obs})
    model = ds.varscale.fit("obs", method="nll", groupby="time.month")
    theta, result = model.theta.sel(month=ds.time.dt.month), ds.varscale.transform(model)
    assert_close(result["std"], (theta * ds["std"]).where(ds["mean"].notnull()), rtol=1e-6)
    assert_close(result["mean"], ds["mean"].where(theta.notnull()), rtol=0)
    ds["std"][-1, -1] = -999
    with pytest.raises(ValueError, match="negative stddev"):
        ds.varscale.transform(model)


@pytest.fixture(scope="module")
def many():
    """Variables that are each too small for threads, but not all together."""
    sizes = {"time": 40, "member": 10, "cell": 1000}
    ds = xr.Dataset()
    for seed in range(8):
        own = forecasts(dict(reversed(sizes.items())) if seed % 3 else sizes, seed)
        ds = ds.assign({f"x{seed}": own.x, f"x{seed}_obs": own.obs})
    return ds


def test_variables_together_equal_each_alone(many):
    model = many.varscale.fit("obs", method="nll")
    moments, members = many.varscale.transform(model), many.varscale.rescale(model)
    medians = many.varscale.quantile(0.5, model)
    assert list(model) == list(medians) == [f"x{seed}" for seed in range(8)]
    for name in model:
        alone = many[name].varscale.fit(many[f"{name}_obs"], method="nll")
        xr.testing.assert_identical(model[name].parameters, alone.parameters)
        xr.testing.assert_equal(members[name], many[name].varscale.rescale(alone))
        xr.testing.assert_equal(medians[name], many[name].varscale.quantile(0.5, alone))
        key = f"{name}_stddev"
        xr.testing.assert_equal(moments[key], many[name].varscale.transform(alone)[key])


def test_an_error_among_variables_with_the_same_labels_names_its_own(many):
    target = {name: many[f"{name}_obs"] for name in ("x0", "x3")}
    target["x3"] = target["x3"].isel(cell=0)
    with pytest.raises(ValueError, match="forecast 'x3' has the dim 'cell'"):
        many.varscale.fit(target)


def test_a_thread_that_outlives_the_main_one_can_fit():
    script = """
import threading, xvarscale
ds = xvarscale.tutorial.ensemble(starts=30, lat=40, lon=100)
theta = ds.varscale.fit("obs", method="nll").theta
def later():
    threading.main_thread().join()
    print(ds.varscale.fit("obs", method="nll").theta.round(9).equals(theta.round(9)))
threading.Thread(target=later).start()
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "True\n"


def fitted_theta(ds):
    return ds.varscale.fit("obs", method="nll").theta


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_can_fit_too(many):
    theta = fitted_theta(many)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        xr.testing.assert_identical(pool.apply_async(fitted_theta, [many]).get(60), theta)
