"""Saving loses nothing: not on a slip, a full disk or a kill."""

import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
import xarray as xr

import xvarscale
from tests.storage.models import assert_whole, fitted, forecasts, model_of


def test_a_new_file_follows_the_umask_and_an_old_one_keeps_its_mode(tmp_path):
    path = tmp_path / "m.nc"
    earlier = os.umask(0o027)
    try:
        model_of([1]).save(path)
    finally:
        os.umask(earlier)
    assert path.stat().st_mode & 0o777 == 0o640
    path.chmod(0o604)
    model_of([2]).save(path)
    assert (xvarscale.load(path).theta, path.stat().st_mode & 0o777) == (2, 0o604)
    assert list(tmp_path.iterdir()) == [path]


def test_a_link_stays_a_link(tmp_path):
    (tmp_path / "latest.nc").symlink_to("real")
    for theta in (1, 2):
        model_of([theta]).save(tmp_path / "latest.nc")
        assert xvarscale.load(tmp_path / "real").theta == theta
    assert (tmp_path / "latest.nc").is_symlink()


def with_a_model_file_merged_in(path):
    fitted().save(path.with_name("m.nc"))
    xr.load_dataset(path.with_name("m.nc")).merge(forecasts()).to_netcdf(
        path, format="NETCDF3_CLASSIC"
    )


OTHER_FILES = {
    "netCDF-4": lambda path: forecasts().to_netcdf(path, engine="netcdf4"),
    "classic": lambda path: forecasts().to_netcdf(path, engine="scipy"),
    "attached": lambda path: forecasts().varscale.attach(fitted()).to_netcdf(path),
    "merged": with_a_model_file_merged_in,
    "network": lambda path: torch.save(torch.nn.Linear(2, 2).state_dict(), path),
    "checkpoint": lambda path: torch.save({"_weight": [[1.0]], "epoch": 3}, path),
    "text": lambda path: path.write_text("notes"),
}


@pytest.mark.parametrize("name", ["f.nc", "f.pt"])
@pytest.mark.parametrize("write", OTHER_FILES.values(), ids=OTHER_FILES)
def test_only_a_model_is_replaced(tmp_path, write, name):
    path, estimator = tmp_path / name, xvarscale.VarianceScaling().set_params(_weight=[2])
    write(path)
    before = contents(tmp_path)
    for save in (fitted().save, estimator.save_model):
        with pytest.raises(FileExistsError, match="other than a model"):
            save(path)
    assert contents(tmp_path) == before


def converted(path):
    fitted({"site": ["a", "b"], "z": ("site", [1, 2]), "level": 2.0}).save(path)
    xr.load_dataset(path).to_netcdf(path, format="NETCDF4")


def by_netcal(path):
    from netcal.regression import VarianceScaling

    VarianceScaling().save_model(str(path))


@pytest.mark.parametrize("write", [converted, by_netcal, Path.touch])
def test_any_model_and_an_empty_file_are_replaced(tmp_path, write):
    write(tmp_path / "m.nc")
    fitted().save(tmp_path / "m.nc")
    assert_whole(xvarscale.load(tmp_path / "m.nc"), fitted())


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_an_interrupted_write_leaves_only_the_old_file(tmp_path, monkeypatch, error):
    def fail(descriptor):
        raise error

    model_of([1]).save(tmp_path / "m.nc")
    before = contents(tmp_path)
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(error):
        model_of([2]).save(tmp_path / "m.nc")
    assert contents(tmp_path) == before


def test_names_that_cannot_be_written(tmp_path):
    with pytest.raises(ValueError, match=r"Use \.nc"):
        model_of([1]).save(tmp_path / "m.json")
    with pytest.raises(FileNotFoundError, match="create its folder"):
        model_of([1]).save(tmp_path / "missing" / "m.nc")
    (tmp_path / "folder.nc").mkdir()
    with pytest.raises(FileExistsError, match="not a file"):
        model_of([1]).save(tmp_path / "folder.nc")


def test_a_read_only_file_is_not_replaced(tmp_path, monkeypatch):
    path = tmp_path / "m.nc"
    model_of([1]).save(path)
    path.chmod(0o444)
    if os.geteuid() == 0:  # root may write anything
        monkeypatch.setattr(os, "access", lambda *args: False)
    with pytest.raises(PermissionError, match="read-only"):
        model_of([2]).save(path)
    assert xvarscale.load(path).theta == 1


# Past the limit on file size a write fails, as on a full disk; or the signal kills the writer.
WRITE_UNDER_A_SIZE_LIMIT = """
import os, resource, signal, sys
import netCDF4, torch, xvarscale, zarr

big = xvarscale.load(sys.argv[1])
big.save(sys.argv[1] + ".nc")  # imports the rest once, ahead of the forks
for path in sys.argv[2:]:
    if os.fork() == 0:
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL if "/kill/" in path else signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        try:
            (big.attach_to if "forecast" in path else big.save)(path)
        except OSError:
            # zarr may still be writing another file in a thread, which a normal exit waits for.
            (sys.exit if path.endswith(".zarr") else os._exit)(28)
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.filterwarnings("ignore:Consolidated metadata is currently not part")
def test_a_full_disk_or_a_kill_leaves_the_old_files_whole(tmp_path):
    old, full, kill = model_of([1.5]), tmp_path / "full", tmp_path / "kill"
    tagged = xr.Dataset({"t2m": ("x", np.arange(9.0))}).varscale.attach(old)
    full.mkdir()
    for name in ("m.nc", "m.pt"):
        old.save(full / name)
    for version, format in ((2, "NETCDF3_CLASSIC"), (3, "NETCDF4")):
        tagged.to_netcdf(full / f"forecast{version}.nc", format=format)
        tagged.to_zarr(full / f"forecast{version}.zarr", zarr_format=version)
    shutil.copytree(full, kill)
    model_of(np.arange(50_000)).save(tmp_path / "big.nc")
    paths, before = [*full.iterdir(), *kill.iterdir()], contents(tmp_path)

    command = [sys.executable, "-B", "-c", WRITE_UNDER_A_SIZE_LIMIT, tmp_path / "big.nc", *paths]
    result = subprocess.run(command, capture_output=True, text=True)

    assert result.stdout.split() == ["28"] * 6 + [f"-{signal.SIGXFSZ:d}"] * 6, result.stderr
    assert before.items() <= contents(tmp_path).items()
    assert contents(full).keys() <= before.keys()  # only a kill leaves a draft behind
    assert [xvarscale.load(path).theta for path in paths] == [1.5] * 12


@pytest.mark.parametrize("name", ["m.nc", "m.pt", "forecast.nc"])
def test_readers_see_a_whole_model_while_threads_write(tmp_path, name):
    def write_then_read(theta):
        model = model_of(np.full(50, theta))
        (model.attach_to if name == "forecast.nc" else model.save)(tmp_path / name)
        return xvarscale.load(tmp_path / name).theta.values

    xr.Dataset({"t2m": 1.0}).to_netcdf(tmp_path / "forecast.nc")
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(write_then_read, range(1, 21)):
            assert found.tolist() == [found[0]] * 50
