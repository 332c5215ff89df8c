import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from tests.storage.records import assert_same, grid, record
from xvarscale import storage
from xvarscale.storage.atomic import replacing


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


WRITE_UNDER_A_SIZE_LIMIT = """
import resource, signal, sys
from tests.storage.records import record
from xvarscale import storage

big = {"t2m": record(sizes={"x": 50_000})}
signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv[1]))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
for path in sys.argv[2:]:
    try:
        (storage.attach_to if "forecast" in path else storage.save)(big, path)
    except OSError:
        print("failed")
"""


def write_under_a_size_limit(reaction, *paths):
    command = [sys.executable, "-B", "-c", WRITE_UNDER_A_SIZE_LIMIT, reaction, *paths]
    return subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)


def test_a_full_disk_leaves_the_old_files_whole(tmp_path):
    paths = [tmp_path / name for name in ("forecast3.nc", "forecast4.nc", "m.nc", "m.pt")]
    for path, format in zip(paths, ("NETCDF3_CLASSIC", "NETCDF4"), strict=False):
        xr.Dataset({"t2m": ("x", np.arange(9.0))}).to_netcdf(path, format=format)
    for path in paths[2:]:
        storage.save({"t2m": grid()}, path)
    before = [path.read_bytes() for path in paths]
    result = write_under_a_size_limit("SIG_IGN", *paths)
    assert result.stdout.split() == ["failed"] * 4, result.stderr
    assert [path.read_bytes() for path in paths] == before
    assert sorted(tmp_path.iterdir()) == paths


def test_a_kill_midway_leaves_the_old_file_whole(tmp_path):
    storage.save({"t2m": grid()}, tmp_path / "m.nc")
    assert write_under_a_size_limit("SIG_DFL", tmp_path / "m.nc").returncode == -signal.SIGXFSZ
    assert_same(storage.load(tmp_path / "m.nc"), {"t2m": grid()})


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
