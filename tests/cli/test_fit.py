"""`fit`, `update`, `merge`, `attach` and `info` do what the Python calls do."""

import inspect
import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from filelock import FileLock

import xvarscale
from xvarscale import valid_time_from_lead
from xvarscale.cli import run

Accessor = xvarscale.VarScaleAccessor


def assert_saved(path, expected):
    saved = xvarscale.load(path)
    assert saved.variables == expected.variables
    for name in saved:
        xr.testing.assert_allclose(saved[name].parameters, expected[name].parameters)
        assert saved[name].bounds == expected[name].bounds


@pytest.mark.parametrize(
    ("verb", "calls"),
    [
        ("fit", [Accessor.fit, valid_time_from_lead]),
        ("update", [Accessor.update, valid_time_from_lead]),
        ("apply", [Accessor.transform, Accessor.rescale, Accessor.quantile, Accessor.exceedance]),
        ("verify", [Accessor.verify, valid_time_from_lead]),
        ("cross-validate", [Accessor.cross_validate, valid_time_from_lead]),
    ],
)
def test_every_python_argument_is_an_option(command, verb, calls):
    flags = set(re.findall(r"--[\w-]+", command(f"{verb} --help")))
    arguments = [item for call in calls for item in inspect.signature(call).parameters.values()]
    names = {item.name for item in arguments if item.kind != item.VAR_KEYWORD}
    opening = set(inspect.signature(xvarscale.open_archive).parameters) - {"paths", "variables"}
    wanted = (names - {"self", "data", "model"}) | opening | {"open_variables"}
    assert {f"--{name.replace('_', '-')}" for name in wanted} <= flags


def test_the_default_is_auto_and_theta_is_the_formula(command, ds):
    out = command("fit paired.nc --target obs -o m.nc -o m.pt")
    members = ds.t2m.astype("f8")
    squared = (ds.obs - members.mean("member")) ** 2 / members.var("member")
    for path in ("m.nc", "m.pt"):
        xr.testing.assert_allclose(xvarscale.load(path).theta, squared.mean("time") ** 0.5)
    assert xvarscale.load("m.nc").method == "auto"
    for fact in ("member: 7", "2,880 used", "start: time, lead: step, valid: valid_time", "m.pt"):
        assert fact in out


@pytest.mark.parametrize(
    ("line", "options"),
    [
        ("--method ratio --feature step,lat", {"method": "ratio", "feature": ["step", "lat"]}),
        ("--method emos --feature step", {"method": "emos", "feature": "step"}),
        ("--feature ''", {"feature": []}),
        ("--sample time --sample lon", {"sample": ["time", "lon"]}),
        ("--groupby time.month --window 3", {"groupby": "time.month", "window": 3}),
        ("--bounds -5,none", {"bounds": (-5, None)}),
        ("--bounds t2m=,400", {"bounds": {"t2m": (None, 400)}}),
        ("--weights lat --feature step", {"weights": "lat", "feature": "step"}),
        ("--weights area.nc --feature step", {"weights": "lat", "feature": "step"}),
        ("--weights area.nc:area --feature step", {"weights": "lat", "feature": "step"}),
        ("--valid-time valid_time --realization member --chunks time=7,member=3", {}),
    ],
)
def test_options(command, ds, line, options):
    xr.Dataset({"area": ds.lat}).isel(lat=slice(None, None, -1)).to_netcdf("area.nc")
    command(f"fit paired.nc --target obs -o m.nc {line}")
    weights = {"weights": ds[options["weights"]]} if "weights" in options else {}
    assert_saved("m.nc", ds.varscale.fit("obs", **(options | weights)))


@pytest.mark.parametrize("spread", ["stddev", "variance"])
def test_moments(command, ds, spread):
    moments = xr.Dataset({"mu": ds.t2m.mean("member"), "s": ds.t2m.std("member"), "y": ds.obs})
    moments.to_netcdf("moments.nc")
    command(f"fit moments.nc --target y --mean mu --{spread} s -o m.nc")
    assert_saved("m.nc", moments.varscale.fit("y", mean="mu", **{spread: "s"}))


def test_obs_takes_what_the_shell_expanded(command, ds, model):
    for name, starts in {"a.nc": slice(25), "b.nc": slice(25, None)}.items():
        ds.obs.rename("t2m").isel(time=starts).to_netcdf(name)
    command("fit paired.nc --obs a.nc b.nc -o m.nc")
    command("fit --obs '[ab].nc' -o globbed.nc paired.nc")
    assert_saved("m.nc", model)
    assert_saved("globbed.nc", model)


def test_several_variables(command, ds):
    both = ds.assign(u=2 * ds.t2m, truth=2 * ds.obs + 1)
    both.to_netcdf("both.nc")
    expected = both.varscale.fit({"t2m": "obs", "u": "truth"})
    command("fit both.nc --target t2m=obs,u=truth -o m.nc")
    command("fit both.nc --obs both.nc --target t2m=obs --target u=truth -o apart.nc")
    command("fit both.nc --target truth --variables u -o u.nc")
    assert_saved("m.nc", expected)
    assert_saved("apart.nc", expected)
    assert_saved("u.nc", expected["u"])


@pytest.mark.parametrize(
    ("line", "positions"),
    [
        ("time=2019", {"time": slice(52)}),
        ("time=2019-02..2019-03-07", {"time": slice(5, 10)}),
        ("time=2020.. --sel step=1D,72h", {"time": slice(52, None), "step": [0, 1]}),
        ("member=0,2..5 --sel lat=52", {"member": [0, 2, 3, 4, 5], "lat": [1]}),
    ],
)
def test_selection(command, ds, line, positions):
    command(f"fit paired.nc --target obs -o m.nc --sel {line}")
    assert_saved("m.nc", ds.isel(positions).varscale.fit("obs"))


def test_range_of_descending_labels(command, ds):
    ds.isel(lat=slice(None, None, -1)).to_netcdf("southward.nc")
    command("fit southward.nc --target obs -o m.nc --sel lat=30..60")
    assert xvarscale.load("m.nc").theta.lat.values.tolist() == [52, 35]


def test_an_interval_can_be_stated(command):
    time, rng = xr.date_range("2020", periods=40), np.random.default_rng(0)
    forecast = xr.DataArray(rng.normal(size=(20, 5)), {"time": time[1::2], "member": range(5)})
    observed = xr.DataArray(rng.normal(size=40), {"time": time})
    forecast.rename("x").to_netcdf("forecast.nc")
    observed.rename("x").to_netcdf("observed.nc")
    intervals = "--interval '2 days before' --obs-interval '1 day before'"
    command(f"fit forecast.nc --obs observed.nc --method ratio -o m.nc {intervals}")
    error = forecast.mean("member") - observed.values.reshape(20, 2).mean(1)
    expected = ((error**2).mean() / forecast.var("member").mean()) ** 0.5
    np.testing.assert_allclose(xvarscale.load("m.nc").theta, expected)


def test_preprocess(command, ds, monkeypatch):
    Path("site_rules.py").write_text("def northern(ds):\n    return ds.isel(lat=[2])\n")
    monkeypatch.syspath_prepend(Path.cwd())
    command("fit paired.nc --target obs -o m.nc --preprocess site_rules:northern")
    assert_saved("m.nc", ds.isel(lat=[2]).varscale.fit("obs"))


@pytest.mark.parametrize("name", ["m.nc", "m.pt"])
def test_daily_updates_in_place(command, ds, model, name):
    command(f"fit paired.nc --target obs --sel time=2019 -o {name}")
    for month in ("2020-01", "2020-02"):
        command(f"update {name} paired.nc --target obs --sel time={month} --in-place")
    assert_saved(name, model)

    before = Path(name).read_bytes()
    rerun = f"update {name} paired.nc --target obs --sel time=2020-02 --in-place"
    assert "overlap" in command.refusal(rerun)
    assert Path(name).read_bytes() == before


def test_update_to_another_file_with_decay(command, ds):
    old = ds.sel(time="2019").varscale.fit("obs")
    old.save("old.nc")
    command("update old.nc paired.nc --target obs --sel time=2020 --decay 0.5 -o new.nc")
    assert_saved("old.nc", old)
    assert_saved("new.nc", ds.sel(time="2020").varscale.update(old, "obs", decay=0.5))


def test_update_of_an_attached_model_keeps_the_forecast(command, ds, model):
    ds.varscale.attach(ds.sel(time="2019").varscale.fit("obs")).to_netcdf("tagged.nc")
    command("update tagged.nc paired.nc --target obs --sel time=2020 --in-place")
    assert_saved("tagged.nc", model)
    xr.testing.assert_equal(xr.load_dataset("tagged.nc", decode_timedelta=True), ds)


def test_simultaneous_updates_queue(command, ds, model):
    first = ds.sel(time="2019").varscale.fit("obs")
    first.save("m.nc")
    line = "update m.nc paired.nc --target obs --sel time=2020-02 --in-place --quiet"
    with ThreadPoolExecutor(1) as pool:
        with FileLock(".m.nc.lock"):
            waiting = pool.submit(run, line.split())
            with pytest.raises(TimeoutError):
                waiting.result(timeout=1)
            ds.sel(time="2020-01").varscale.update(first, "obs").save("m.nc")
        assert waiting.result() == 0
    assert_saved("m.nc", model)


def test_merge(command, ds, model):
    for year in ("2019", "2020"):
        ds.sel(time=year).varscale.fit("obs").save(f"part{year}.nc")
    command("merge 'part*.nc' -o m.nc")
    assert_saved("m.nc", model)
    assert "overlap" in command.refusal("merge m.nc part2019.nc -o twice.nc")


def test_attach(command, ds, model):
    before = Path("paired.nc").read_bytes()
    command("attach model.nc paired.nc -o copy.nc")
    assert Path("paired.nc").read_bytes() == before
    command("attach model.nc paired.nc")
    for path in ("copy.nc", "paired.nc"):
        assert_saved(path, model)
        np.testing.assert_array_equal(xr.load_dataset(path, decode_timedelta=True).t2m, ds.t2m)


def test_info(command, model):
    assert command("info model.nc").splitlines() == repr(model).splitlines()[1:]
    settings = json.loads(command("info model.nc --json"))["t2m"]
    days = ["2019-01-03", "2020-02-20", "2019-01-04", "2020-03-01"]  # of starts, then valid times
    assert settings["periods"] == [[f"{day}T00:00:00" for day in days]]


def test_quiet(command, ds):
    assert command("fit paired.nc --target obs -o m.nc --quiet") == ""


def test_cross_fit_gives_the_accessors_model(command, ds):
    assert "3 folds" in command("cross-fit paired.nc --target obs --folds 3 -o crossed.nc")
    want = ds.varscale.transform(ds.varscale.cross_fit("obs", folds=3))
    xr.testing.assert_allclose(ds.varscale.transform(xvarscale.load("crossed.nc")), want)
