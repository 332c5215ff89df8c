"""The examples, the README and the docstrings run as they are written."""

import doctest
import os
import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pandas as pd
import pytest
import xarray as xr

import xvarscale

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"


def run(*arguments, **variables):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path} | variables
    result = subprocess.run(arguments, capture_output=True, text=True, env=environment)
    assert result.returncode == 0, result.stderr[-3000:]
    return result.stdout


def numbers_after(label, printed):
    (line,) = (line for line in printed.splitlines() if line.strip().startswith(label))
    return [float(word) for word in re.findall(r"-?\d+\.?\d*", line.strip().removeprefix(label))]


def test_demo(tmp_path):
    printed = run("python", EXAMPLES / "demo.py", tmp_path)
    fitted, known = numbers_after("10 days", printed)
    assert fitted == pytest.approx(known, rel=0.02)
    raw, calibrated, _ = numbers_after("share in the 90% interval", printed)
    assert raw < 0.7
    assert calibrated == pytest.approx(0.9, abs=0.01)
    assert (tmp_path / "summary.png").read_bytes().startswith(b"\x89PNG")


def test_subx(real_data, tmp_path):
    run("python", EXAMPLES / "subx.py", real_data / "subx_rmm1", tmp_path)
    assert xvarscale.load(tmp_path / "model.nc").method == "emos"
    assert (xr.load_dataset(tmp_path / "calibrated.nc").RMM1_stddev > 0).all()


def test_distributed_fit(tmp_path):
    run("python", EXAMPLES / "distributed_fit.py", tmp_path)
    expected = xvarscale.tutorial.ensemble().varscale.fit("obs").theta
    xr.testing.assert_allclose(xvarscale.load(tmp_path / "model.nc").theta, expected)


def test_chain(tmp_path):
    run("sh", EXAMPLES / "chain.sh", tmp_path)
    coverage = xr.load_dataset(tmp_path / "scores.nc").coverage.sel(interval=0.9)
    assert coverage.sel(forecast="calibrated").mean() == pytest.approx(0.9, abs=0.015)


def test_stations(tmp_path):
    run("python", EXAMPLES / "stations.py", tmp_path)
    rows = pd.read_csv(tmp_path / "probabilities.csv", parse_dates=["interval_begin"])
    gauges = pd.read_csv(
        tmp_path / "gauges.csv", sep=";", decimal=",", parse_dates=["Date"], dayfirst=True
    )
    rows = rows.merge(gauges, left_on=["station", "interval_begin"], right_on=["Station", "Date"])
    happened = rows["Rain (mm)"] > 1000 * rows.threshold
    assert len(rows) == 2 * 120 * 3 * 2
    assert rows.tp_exceedance.mean() == pytest.approx(happened.mean(), abs=0.05)
    assert ((rows.tp_exceedance - happened) ** 2).mean() < happened.var() / 2


def test_mc_dropout(tmp_path):
    printed = run("python", EXAMPLES / "mc_dropout.py", tmp_path)
    assert numbers_after("raw:", printed)[0] < 70
    assert numbers_after("calibrated:", printed)[0] == pytest.approx(90, abs=4)


def test_notebook(real_data, tmp_path):
    notebook, executed = EXAMPLES / "seasonal_hindcast.ipynb", tmp_path / "executed.ipynb"
    folder = str(real_data / "seas5_era5_grid")
    run("jupyter", "execute", notebook, f"--output={executed}", DATA_FOLDER=folder)
    cells = nbformat.read(executed, as_version=4).cells
    outputs = [output for cell in cells for output in cell.get("outputs", ())]
    assert sum("image/png" in output.get("data", ()) for output in outputs) == 5
    assert not [output.text for output in outputs if output.get("name") == "stderr"]


def test_readme(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, names = (ROOT / "README.md").read_text("utf-8"), {}
    exec("\n".join(re.findall(r"^```python\n(.*?)^```", text, re.M | re.S)), names)
    xr.testing.assert_identical(xvarscale.load("model.nc").theta, names["model"].theta)


def test_docstrings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner()
    for name in xvarscale.__all__:
        if callable(item := getattr(xvarscale, name)):
            for example in doctest.DocTestFinder().find(item, name):
                runner.run(example)
    assert runner.tries > 0
    assert runner.failures == 0
