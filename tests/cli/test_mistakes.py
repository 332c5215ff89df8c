"""A user's mistake gives one line, an exit code and no change to any file."""

import errno
import importlib.util
import os
import socket
import sys
from pathlib import Path
from types import SimpleNamespace

import dask
import numpy as np
import pytest
import torch
import xarray as xr

import xvarscale

FIT = "fit paired.nc --target obs"
APPLY = "apply model.nc paired.nc"


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("refit", "No such command"),
        (FIT, "Missing option '-o'"),
        ("fit paired.nc -o m.nc", "--obs FILES or --target NAME"),
        ("fit -o m.nc --obs paired.nc paired.nc", "Missing argument 'FORECAST...'"),
        (f"{FIT} -o m.nc --bounds 0", "as 0,none is"),
        (f"{FIT} -o m.nc --bounds 0,1 --bounds 0,2", "NAME=VALUE"),
        (f"{FIT} -o m.nc --sel time=2019 --sel time=2020", "twice"),
        (f"{FIT} -o m.nc --obs-sel time=2019", "needs --obs"),
        (f"{FIT} -o m.nc --valid-time valid_time --offset 1h", "either --valid-time"),
        (f"{FIT} -o m.nc --preprocess no_such_module:f", "PYTHONPATH"),
        (f"{FIT} -o m.nc --grib-options [1]", "JSON object"),
        (f"{FIT} -o m.nc --workers 0", "--workers"),
        ("update model.nc paired.nc --target obs", "--in-place"),
        ("apply model.nc -o out.nc", "FORECAST"),
        (f"{APPLY} -o out.nc -q median", "list of numbers"),
        (f"{APPLY} -o out.nc --product quantiles", "needs --q"),
        (f"{APPLY} -o out.nc --product members -q 0.5", "only for --product quantiles"),
        (f"{APPLY} -o a.nc -o b.nc -q 0.5 --threshold 1", "its own file"),
    ],
)
def test_usage(command, model, line, said):
    before = contents()
    assert said in command.refusal(line, code=2)
    assert contents() == before


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("fit 'none*.nc' --target obs -o m.nc", "no file matches none*.nc"),
        ("fit paired.nc --target obs -o m.nc --method best", "not 'best'"),
        ("fit notes.txt --target obs -o m.nc", "cannot read"),
        ("fit paired.nc --target truth -o m.nc", "Name them in --target"),
        ("fit paired.nc --obs paired.nc --target truth -o m.nc", "['t2m', 'obs']"),
        (f"{FIT} -o m.nc --sel time=1999", "selects nothing"),
        (f"{FIT} -o m.nc --sel height=2", "'lat'"),
        (f"{FIT} -o m.nc --weights area.nc", "area.nc"),
        (f"{FIT} -o m.nc --weights paired.nc", "FILE:NAME"),
        (f"{FIT} -o m.nc --window 3", "--groupby 'time.dayofyear'"),
        (f"{FIT} -o m.nc --weights lon", "negative"),  # found only while computing
        (f"{FIT} -o m.nc -o m.csv", "must end in"),
        (f"{FIT} -o m.nc -o ./m.nc", "twice"),
        (f"{FIT} -o nowhere/m.nc", "create its folder"),
        (f"{FIT} -o model.nc", "--overwrite"),
        (f"{APPLY} -o out.pt", "must end in"),
        (f"{APPLY} -o out.nc -q 50", "between 0 and 1"),
        (f"{APPLY} -o out.nc --variables rain", "no variable 'rain'"),
        ("apply paired.nc model.nc -o out.nc", "no model attached"),
        ("info absent.nc", "no model file"),
        ("info notes.txt", "notes.txt"),
        ("attach model.nc notes.txt -o out.nc", "not a readable netCDF"),
        ("update absent/m.nc paired.nc --target obs --in-place", "no model file"),
    ],
)
def test_failure(command, model, line, said):
    Path("notes.txt").write_text("not netCDF")
    before = contents()
    assert said in command.refusal(line)
    assert contents() == before


@pytest.mark.parametrize(
    "line",
    [
        f"{FIT} -o paired.nc",
        f"{FIT} -o link.nc",
        f"{FIT} -o twin.nc",
        "fit 'pai*.nc' --target obs -o paired.nc",
        "fit paired.nc --obs other.nc -o other.nc",
        f"{FIT} --weights other.nc:lat -o other.nc",
        f"{FIT} --valid-time other.nc:valid_time -o other.nc",
        f"{APPLY} -o model.nc",
        f"{APPLY} --threshold t2m=other.nc:obs -o other.nc",
        "update model.nc paired.nc --target obs -o model.nc",
        "merge model.nc -o model.nc",
        "attach model.nc paired.nc -o paired.nc",
        "verify paired.nc --target obs --model model.nc -o model.nc",
        "cross-validate paired.nc --target obs -o paired.nc",
    ],
)
def test_an_output_may_not_be_an_input(command, ds, model, line):
    ds.to_netcdf("other.nc")
    Path("link.nc").symlink_to("paired.nc")
    Path("twin.nc").hardlink_to("paired.nc")
    before = contents()
    assert "also an input" in command.refusal(line, "--overwrite")
    assert contents() == before


def test_overwrite(command, model):
    command(f"{FIT} --method ratio -o model.nc --overwrite")
    assert xvarscale.load("model.nc").method == "ratio"


def test_an_output_that_appears_meanwhile_is_kept(command, ds, monkeypatch):
    def another_job(data):
        Path("m.nc").write_text("theirs")
        return data

    monkeypatch.setitem(sys.modules, "jobs", SimpleNamespace(another=another_job))
    assert "--overwrite" in command.refusal(f"{FIT} -o m.nc --preprocess jobs:another")
    assert Path("m.nc").read_text() == "theirs"


def test_no_output_is_replaced_unless_all_are_written(command, model, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(torch, "save", full)
    before = contents()
    message = command.refusal(f"{FIT} --method ratio -o model.nc -o m.pt --overwrite")
    assert "Cannot write 'model.nc', 'm.pt': No space left" in message
    assert contents() == before


@pytest.mark.parametrize(
    ("line", "module", "extra"),
    [
        (f"{FIT} -o m.nc --workers 2", "distributed", "distributed"),
        ("verify paired.nc --target obs --figure f.png", "matplotlib", "plot"),
    ],
)
def test_missing_extra(command, ds, monkeypatch, line, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    assert f"pip install 'xvarscale[{extra}]'" in command.refusal(line)


@pytest.mark.skipif(not importlib.util.find_spec("distributed"), reason="needs the extra")
def test_scheduler_that_does_not_answer(command, ds):
    with socket.socket() as ours, dask.config.set({"distributed.comm.timeouts.connect": "0.3s"}):
        ours.bind(("127.0.0.1", 0))  # and never listen
        address = f"tcp://127.0.0.1:{ours.getsockname()[1]}"
        assert address in command.refusal(f"{FIT} -o m.nc --scheduler {address}")
        assert "own workers" in command.refusal(
            f"{FIT} -o m.nc --scheduler {address} --workers 2", code=2
        )


def test_a_warning_is_one_line(command, ds):
    result = command.attempt(f"{FIT} --method nll --sel member=0..2 -o m.nc --quiet")
    (line,) = result.err.splitlines()
    assert line.startswith("xvarscale: warning: 't2m' has 3 members")
    assert line.endswith("Use --method 'ratio'.")
    assert result.code == 0


def test_a_bug_shows_its_traceback(command, model, monkeypatch):
    monkeypatch.setattr(xvarscale, "load", lambda path: 1 / 0, raising=False)
    result = command.attempt("info model.nc")
    assert result.code == 70
    assert "Traceback" in result.err


def test_names_stay_text(command, ds, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "0")
    name, odd = "t[bold]:smile:<b>", "[/red]\x1b[2J\x07\n\u202e"
    shown = r"[/red]\x1b[2J\x07\n\u202e"
    ds = ds.rename(t2m=name).assign_coords(lat=[f"{odd}{n}" for n in range(3)]).rename(lat="site")
    for variable in ds.data_vars.values():
        variable.attrs["units"] = odd
    ds.to_netcdf("odd.nc")
    fitted = command("fit odd.nc --target obs -o", "m[red]\x1b.nc")
    scored = command("verify odd.nc --target obs --feature site")
    refused = command.refusal("fit --target obs -o m.nc", odd)
    misused = command.refusal("info odd.nc", odd, code=2)
    assert name in fitted
    assert name in scored
    assert r"wrote m[red]\x1b.nc" in fitted
    assert f"{shown}2" in scored
    for text in (fitted, scored, refused, misused):
        assert r"[/red]\x1b[2J\x07" in text
        assert text.replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Pass valid_time=, or mean= and stddev=", "Pass --valid-time, or --mean and --stddev"),
        ("or pass convert=False.", "or pass --no-convert."),
        ("cannot open /runs/method=nll/a.nc", "cannot open /runs/method=nll/a.nc"),
        ("as in target={'t2m': 'obs'}", "as in --target t2m=obs"),
        ("pass target={'t': observations[NAME]}", "pass --target t=NAME"),
    ],
)
def test_messages_name_options(command, monkeypatch, message, expected):
    def refuse(path):
        raise ValueError(message)

    monkeypatch.setattr(xvarscale, "load", refuse, raising=False)
    assert command.refusal("info m.nc") == f"xvarscale: error: {expected}"


@pytest.mark.parametrize("target", ["rain", "t2m=rain"])
def test_observations_of_another_name_must_cover_as_long(command, target):
    time = np.datetime64("2020-01-01", "ns") + np.arange(5) * np.timedelta64(1, "D")
    for name, hours, members in (("t2m", 24, {"member": 4}), ("rain", 1, {})):
        bounds = np.stack([time - np.timedelta64(hours, "h"), time], 1)
        field = xr.DataArray(np.ones(5), {"time": time}).expand_dims(members)
        data = xr.Dataset({name: field, "bounds": (("time", "end"), bounds)})
        data.time.attrs["bounds"], data.time.encoding["units"] = "bounds", "hours since 2019-01-01"
        data.to_netcdf(f"{name}.nc")
    assert "24 h" in command.refusal(f"fit t2m.nc --obs rain.nc --target {target} -o m.nc")


def test_attach_names_the_file_that_it_cannot_read(command, model):
    Path("notes.nc").write_text("not netCDF")
    assert "notes.nc" in command.refusal("attach model.nc notes.nc -o tagged.nc")
