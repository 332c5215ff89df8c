"""The command as a real process: imports, signals, full disks, terminals and read-only installs."""

import multiprocessing
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import xvarscale

pty = pytest.importorskip("pty")
resource = pytest.importorskip("resource")

PACKAGE = Path(xvarscale.__file__).parent
PROGRAM = [sys.executable, "-m", "xvarscale"]
PATIENCE = 300  # seconds before a test gives up; far more than any needs

# A disk that stops answering after the output has been started.
STALLING = """
import pathlib, time

def stall(block):
    pathlib.Path("stalled").touch()
    time.sleep(3600)

def slow(ds):
    data = ds.t2m.chunk().data
    return ds.assign(t2m=ds.t2m.copy(data=data.map_blocks(stall, meta=data._meta)))
"""


@pytest.fixture(autouse=True)
def _shared_bytecode(tmp_path_factory, monkeypatch):
    """Spare each process the compiling of its imports, if they were installed without."""
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    monkeypatch.setenv("PYTHONPYCACHEPREFIX", str(tmp_path_factory.getbasetemp() / "bytecode"))


def execute(line, program=PROGRAM, **options):
    return subprocess.run(
        [*program, *line.split()], capture_output=True, text=True, timeout=PATIENCE, **options
    )


def imported_by(line):
    result = execute(line, [sys.executable, "-X", "importtime", "-m", "xvarscale"])
    assert result.returncode == 0, result.stderr[-2000:]
    return {row.rpartition("|")[2].strip() for row in result.stderr.splitlines()}


def test_help_imports_nothing_heavy():
    assert not imported_by("fit --help") & {"dask", "numba", "netCDF4", "rich", "scipy"}


def test_fit_imports_no_extra(ds):
    modules = imported_by("fit paired.nc --target obs -o m.nc")
    assert not modules & {"torch", "sklearn", "matplotlib", "distributed"}


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_signal_during_a_write(model, name):
    Path("disk.py").write_text(STALLING)
    Path("out.nc").write_text("yesterday's")
    line = "apply model.nc paired.nc --preprocess disk:slow -o out.nc --overwrite"
    number = signal.Signals[name]
    with subprocess.Popen(
        [*PROGRAM, *line.split()],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            wait_until(Path("stalled").exists, process)
            assert list(Path().glob(".xvarscale-*/*.nc"))
            process.send_signal(number)
            _, said = process.communicate(timeout=PATIENCE)
        finally:
            process.kill()
    assert process.returncode == -number
    assert Path("out.nc").read_text() == "yesterday's"
    if name != "SIGKILL":
        assert said == f"xvarscale: error: stopped by {name}\n"
        assert not list(Path().glob(".*"))


@pytest.mark.parametrize(("room", "zlib"), [(2_000, False), (60_000, False), (60_000, True)])
def test_full_disk(command, ds, model, room, zlib):
    ds.to_netcdf("paired.nc", encoding={"t2m": {"zlib": zlib}})
    command("apply model.nc paired.nc --product members -o out.nc")  # also fills the kernel cache
    before = Path("out.nc").read_bytes()
    result = execute(
        "apply model.nc paired.nc --product members -o out.nc --overwrite",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},  # which the limit would cut short
    )
    assert re.fullmatch("xvarscale: error: Cannot write 'out.nc'.*\n", result.stderr), result.stderr
    assert result.returncode == 1
    assert Path("out.nc").read_bytes() == before
    assert not list(Path().glob(".*"))


def test_progress_on_a_terminal_and_a_summary_in_ascii(ds):
    ours, theirs = pty.openpty()
    line = "fit paired.nc --target obs -o θ.nc"
    settings = os.environ | {"TERM": "xterm", "PYTHONIOENCODING": "ascii"}
    with subprocess.Popen(
        [*PROGRAM, *line.split()], stdout=subprocess.PIPE, stderr=theirs, env=settings
    ) as process:
        os.close(theirs)
        shown = b""
        with open(ours, "rb", buffering=0) as terminal:  # noqa: PTH123
            try:
                while more := terminal.read(4096):
                    shown += more
            except OSError:  # how Linux says that the other end has closed
                pass
        summary = process.stdout.read()
    assert process.returncode == 0
    assert b"fitting" in shown
    assert b"100%" in shown
    assert b"\x1b" not in summary
    assert rb"wrote \u03b8.nc" in summary


def wait_until(condition, process):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert process.poll() is None
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.skipif(sys.platform != "linux", reason="looks at the process's open files")
def test_a_kill_leaves_no_moments_on_disk(command):
    def is_spilling():
        with suppress(FileNotFoundError):
            return any(scratch in file.readlink().parents for file in open_files.iterdir())

    ds = xvarscale.tutorial.ensemble(starts=400, members=4, lat=50, lon=60)
    ds[["t2m", "obs"]].to_netcdf("large.nc")
    scratch = Path("scratch").resolve()
    with subprocess.Popen(
        [*PROGRAM, "fit", "large.nc", "--target", "obs", "--method", "emos", "-o", "m.nc"],
        env=os.environ | {"DASK_TEMPORARY_DIRECTORY": str(scratch)},
    ) as process:
        try:
            open_files = Path(f"/proc/{process.pid}/fd")
            wait_until(is_spilling, process)
        finally:
            process.kill()
    assert not list(scratch.iterdir())


def theta_of(path):
    with xr.open_dataset(path, decode_timedelta=True) as ds:
        return ds.varscale.fit("obs").theta.values


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_can_stream_a_file_as_its_parent_did(tmp_path):
    xvarscale.tutorial.ensemble(lat=30, lon=30).to_netcdf(path := tmp_path / "large.nc")
    expected, fork = theta_of(path), multiprocessing.get_context("fork")
    child = fork.Process(target=lambda: np.testing.assert_allclose(theta_of(path), expected))
    child.start()
    child.join(PATIENCE)
    child.kill()
    assert child.exitcode == 0


FIT_ARRAYS = """
import resource, sys, numpy as np, xarray as xr, xvarscale

resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[1]), -1))
ds = xr.Dataset({name: ("time", np.full(9, float(value))) for value, name in enumerate("msy")})
print(ds.varscale.fit("y", mean="m", stddev="s", sample="time").theta.item())
"""


def test_a_kernel_cache_that_is_full_or_damaged_is_done_without(tmp_path):
    def fit(room):
        settings = {"NUMBA_CACHE_DIR": str(tmp_path), "PYTHONDONTWRITEBYTECODE": "1"}
        result = execute(room, [sys.executable, "-c", FIT_ARRAYS], env=os.environ | settings)
        assert (result.stdout, result.stderr) == ("2.0\n", "")

    fit(room="4096")
    indexes = list(tmp_path.rglob("*.nbi"))
    assert indexes
    for index in indexes:
        os.truncate(index, 10)
    fit(room="-1")


def test_read_only_install(ds, model):
    """Permissions do not bind root, so each place for a cache is taken by a file."""
    copy = shutil.copytree(PACKAGE, "site/xvarscale", ignore=shutil.ignore_patterns("__pycache__"))
    for marker in Path(copy).rglob("__init__.py"):
        marker.with_name("__pycache__").touch()
    Path("home").touch()
    nowhere = dict.fromkeys(("HOME", "XDG_CACHE_HOME"), str(Path("home").absolute()))
    settings = {key: value for key, value in os.environ.items() if key != "NUMBA_CACHE_DIR"}
    line = "fit ../paired.nc --target obs -o ../m.nc"
    result = execute(line, cwd="site", env=settings | nowhere)
    assert (result.returncode, result.stderr) == (0, "")
    assert xvarscale.load("m.nc").theta.equals(model.theta)
    assert not list(Path().rglob("*.nbi"))


def test_a_terminal_is_told_why_the_first_use_waits(tmp_path):
    ours, theirs = pty.openpty()
    settings = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run(
        [sys.executable, "-c", FIT_ARRAYS, "-1"], stderr=theirs, env=settings, check=True
    )
    os.close(theirs)
    with os.fdopen(ours, "rb", buffering=0) as terminal:
        assert terminal.read(4096).count(b"compiling") == 1
