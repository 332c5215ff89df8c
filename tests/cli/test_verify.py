"""`verify` and `cross-validate` print and write what the Python calls return."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from scipy.stats import norm

VERIFY = "verify paired.nc --target obs"
CROSS = "cross-validate paired.nc --target obs"


def rows(out, *labels):
    """The words after ``labels``, in each line that starts with them."""
    lines = [line.split() for line in out.splitlines()]
    return [words[len(labels) :] for words in lines if tuple(words[: len(labels)]) == labels]


def assert_written(path, expected):
    xr.testing.assert_allclose(xr.load_dataset(path, decode_timedelta=True), expected)


def test_the_table_pools_all_cases(command, ds, model):
    out = command(f"{VERIFY} --model model.nc --scores rmse,coverage")
    error = ds.t2m.astype("f8").mean("member") - ds.obs
    assert "t2m (K): 2,880 cases" in out
    assert rows(out, "forecast") == [["rmse", "coverage_90"]]
    for name, factor in {"raw": 1, "calibrated": model.theta}.items():
        covered = abs(error) < norm.ppf(0.95) * factor * ds.t2m.astype("f8").std("member")
        expected = [(error**2).mean() ** 0.5, covered.mean()]
        np.testing.assert_allclose(np.array(rows(out, name), float), [expected], rtol=1e-3)


def test_an_attached_model_is_scored(command, model):
    expected = command(f"{VERIFY} --model model.nc")
    assert not rows(command(VERIFY), "calibrated")
    model.attach_to("paired.nc")
    assert command(VERIFY) == expected


def test_the_file_keeps_the_cells(command, ds, model):
    levels = "--quantiles 0.5 --intervals 0.5,0.8 --bins 4"
    out = command(f"{VERIFY} --model model.nc {levels} --no-convert -o scores.nc")
    options = {"quantiles": [0.5], "intervals": [0.5, 0.8], "bins": 4, "convert": False}
    assert_written("scores.nc", ds.varscale.verify("obs", model, **options))
    assert "coverage_80" in out
    assert len(rows(out, "raw")) == 1


def test_a_table_by_lead(command, ds):
    out = command(f"{VERIFY} --feature step --scores crps")
    expected = ds.varscale.verify("obs", feature="step").crps.sel(step="3D").item()
    assert float(*rows(out, "3", "days", "raw")[0]) == pytest.approx(expected, rel=1e-3)
    assert "too many" in command(f"{VERIFY} --feature time,step --scores crps")


def test_several_variables(command, ds):
    ds.assign(u=(10 * ds.t2m).assign_attrs(units="m"), y=10 * ds.obs.drop_attrs()).to_netcdf("b.nc")
    out = command("verify b.nc --target t2m=obs,u=y --scores rmse")
    assert "t2m (K): 2,880" in out
    assert "u (m): 2,880" in out
    small, large = np.array(rows(out, "raw"), float)
    np.testing.assert_allclose(large, 10 * small, rtol=1e-3)


@pytest.mark.parametrize(
    ("line", "options"),
    [
        ("--folds 3 --feature step", {"folds": 3, "feature": "step"}),
        ("--folds time.month --forward", {"folds": "time.month", "forward": True}),
        ("--by '' --confidence 0.8", {"by": [], "confidence": 0.8}),
    ],
)
def test_cross_validate(command, ds, line, options):
    out = command(f"{CROSS} --methods nll,ratio --scores crps -o scores.nc {line}")
    options = options | {"methods": ["nll", "ratio"], "scores": ["crps"]}
    assert_written("scores.nc", ds.varscale.cross_validate("obs", **options))
    pooled = ds.varscale.cross_validate("obs", **options | {"by": []}).sel(forecast="ratio")
    gain, lower, upper = (f"{pooled['crps_gain' + end]:+.1%}" for end in ("", "_lower", "_upper"))
    assert rows(out, "ratio") == [[f"{pooled.crps:#.4g}", gain, lower, "to", upper]]


def test_on_a_cluster(command, ds, model, client):
    cluster = f"--chunks time=11 --scheduler {client.scheduler.address}"
    command(f"{VERIFY} --model model.nc -o scores.nc {cluster}")
    assert_written("scores.nc", ds.varscale.verify("obs", model))


@pytest.mark.parametrize("line", [VERIFY, f"{VERIFY} --model model.nc", f"{CROSS} --methods ratio"])
def test_figure(command, model, line):
    pytest.importorskip("matplotlib")
    command(f"{line} --figure f.png --figure f.svg")
    assert Path("f.png").read_bytes().startswith(b"\x89PNG")
    assert "CRPS" in Path("f.svg").read_text()
