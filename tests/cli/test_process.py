"""The command as a real process: imports, signals, full disks, terminals and read-only installs."""

import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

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
            deadline = time.monotonic() + PATIENCE
            while not Path("stalled").exists():
                assert process.poll() is None, process.stderr.read()
                assert time.monotonic() < deadline
                time.sleep(0.05)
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


def test_an_edit_to_a_kernel_reaches_its_cached_callers(tmp_path):
    uncached = shutil.ignore_patterns("__pycache__")
    copy = shutil.copytree(PACKAGE, tmp_path / "xvarscale", ignore=uncached)
    header = "from xvarscale.kernels.compiled import driver, step\n"
    calling = "from xvarscale.kernels.inner import inner\n@driver\ndef outer(): return inner()"
    Path(copy, "kernels/outer.py").write_text(header + calling)
    program = [sys.executable, "-c", "from xvarscale.kernels.outer import outer; print(outer())"]
    for answer in (1, 22):
        Path(copy, "kernels/inner.py").write_text(f"{header}@step\ndef inner(): return {answer}")
        assert int(subprocess.check_output(program, cwd=tmp_path)) == answer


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
