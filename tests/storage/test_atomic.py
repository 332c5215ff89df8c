import os
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import xarray as xr

import xvarscale
from tests.storage.records import assert_same, record
from xvarscale import storage
from xvarscale.storage.atomic import flushing, replacing


def write(path, text):
    with replacing(path) as draft:
        draft.write_text(text)


def test_a_new_file_follows_the_umask_and_an_old_one_keeps_its_mode(tmp_path):
    path = tmp_path / "a.txt"
    earlier = os.umask(0o027)
    try:
        write(path, "one")
    finally:
        os.umask(earlier)
    assert path.stat().st_mode & 0o777 == 0o640
    path.chmod(0o604)
    write(path, "two")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("two", 0o604)
    assert list(tmp_path.iterdir()) == [path]


def test_a_link_stays_a_link(tmp_path):
    (tmp_path / "latest").symlink_to("real")
    for text in ("one", "two"):
        write(tmp_path / "latest", text)
        assert (tmp_path / "real").read_text() == text
    assert (tmp_path / "latest").is_symlink()


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_an_interrupted_write_leaves_only_the_old_file(tmp_path, error):
    def fail():
        with replacing(path) as draft:
            draft.write_text("half")
            raise error

    path = tmp_path / "a.txt"
    path.write_text("old")
    with pytest.raises(error):
        fail()
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_a_failed_flush_during_the_write_leaves_the_old_file(tmp_path, monkeypatch):
    path, failed, flush = tmp_path / "file", threading.Event(), os.fsync
    write(path, "old")

    def fail_once(descriptor):
        monkeypatch.setattr(os, "fsync", flush)
        failed.set()
        raise OSError("lost")

    def write_slowly():
        with replacing(path) as draft:
            draft.write_text("new")
            with flushing(draft):
                failed.wait(10)

    monkeypatch.setattr(os, "fsync", fail_once)
    with pytest.raises(OSError, match="lost"):
        write_slowly()
    assert path.read_text() == "old"


def test_only_files_in_existing_folders_are_replaced(tmp_path):
    with pytest.raises(FileExistsError, match="not a file"):
        write(tmp_path, "text")
    with pytest.raises(FileNotFoundError, match="create its folder"):
        write(tmp_path / "missing" / "a.txt", "text")


def test_a_read_only_file_is_not_replaced(tmp_path, monkeypatch):
    path = tmp_path / "a.txt"
    path.write_text("old")
    path.chmod(0o444)
    if os.geteuid() == 0:  # root may write anything
        monkeypatch.setattr(os, "access", lambda *args: False)
    with pytest.raises(PermissionError, match="read-only"):
        write(path, "new")
    assert path.read_text() == "old"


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


def model_of(theta):
    return xvarscale.VarianceScaling().set_params(_weight=theta).to_model("t2m")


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
    def write_then_read(seed):
        put({"t2m": record(sizes={"x": 50}, seed=seed, seed_used=seed)}, tmp_path / name)
        return storage.load(tmp_path / name)

    put = storage.attach_to if name == "forecast.nc" else storage.save
    xr.Dataset({"t2m": 1.0}).to_netcdf(tmp_path / "forecast.nc")
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(write_then_read, range(40)):
            seed = found["t2m"].settings["seed_used"]
            assert_same(found, {"t2m": record(sizes={"x": 50}, seed=seed, seed_used=seed)})
