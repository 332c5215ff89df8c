"""The command beside a plain xarray script, each in a fresh process, with start-up included.

Usage: python -m benchmarks.command [MEGABYTES of the large file]
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import chdir, contextmanager
from functools import partial
from pathlib import Path

import pandas as pd
import xarray as xr

import xvarscale
from benchmarks.timing import best_times, print_table

COMMAND = [sys.executable, "-m", "xvarscale"]
FIT = "fit {0} --target obs -o model.nc --overwrite"

# What a careful user would write: Dask for the large file only, and no skipping of NaN.
OPEN = """
import os, sys, numpy as np, xarray as xr
chunks = {"time": 4} if os.path.getsize(sys.argv[1]) > 1e8 else None
ds = xr.open_dataset(sys.argv[1], chunks=chunks, decode_timedelta=True)
mean, variance = ds.t2m.mean("member", skipna=False), ds.t2m.var("member", skipna=False)
"""
CALIBRATE = OPEN + 'theta = xr.load_dataarray("theta.nc", decode_timedelta=True).astype("f4")\n'
JOBS = {
    "fit": (
        FIT,
        OPEN
        + """
np.sqrt(((ds.obs - mean) ** 2 / variance).mean("time", skipna=False)).to_netcdf("theta.nc")
""",
    ),
    "apply, moments": (
        "apply model.nc {0} -o out.nc --overwrite",
        CALIBRATE
        + """
xr.Dataset({"t2m_mean": mean, "t2m_stddev": np.sqrt(variance) * theta}).to_netcdf("peer.nc")
""",
    ),
    "apply, members": (
        "apply model.nc {0} --match stddev -o out.nc --overwrite",
        CALIBRATE + 'ds.assign(t2m=(ds.t2m - mean) * theta + mean).to_netcdf("peer.nc")',
    ),
    "apply, quantiles": (
        "apply model.nc {0} -q 0.1,0.5,0.9 -o out.nc --overwrite",
        CALIBRATE
        + """
from scipy.special import ndtri
levels = ndtri(xr.DataArray([0.1, 0.5, 0.9], dims="quantile")).astype("f4")
(levels * theta * np.sqrt(variance) + mean).to_netcdf("peer.nc")
""",
    ),
    "apply, exceedance": (
        "apply model.nc {0} --threshold 285 -o out.nc --overwrite",
        CALIBRATE
        + """
from scipy.special import ndtr
ndtr((mean - 285) / (theta * np.sqrt(variance))).to_netcdf("peer.nc")
""",
    ),
    "verify": (
        "verify {0} --target obs --model model.nc --scores crps,rmse,bias,spread,coverage "
        "--intervals 0.9",
        CALIBRATE
        + """
from scipy.special import ndtr, ndtri
error, raw = mean - ds.obs, np.sqrt(variance)
stddev = xr.concat([raw, raw * theta], "forecast")
z = error / stddev
crps = stddev * (z * (2 * ndtr(z) - 1) + (2 / np.pi) ** 0.5 * np.exp(-z * z / 2) - np.pi**-0.5)
cases = dict(crps=crps, mse=error**2, bias=error, variance=stddev**2, hit=abs(z) < ndtri(0.95))
print(xr.Dataset(cases).mean(error.dims, skipna=False).compute())
""",
    ),
}


def execute(arguments: Sequence[str], environment: Mapping[str, str] | None = None) -> None:
    subprocess.run(arguments, check=True, stdout=subprocess.DEVNULL, env=environment)


@contextmanager
def scratch_folder() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        # Every process gets the bytecode that pip would have compiled, however this was installed.
        os.environ.update(PYTHONDONTWRITEBYTECODE="", PYTHONPYCACHEPREFIX=f"{folder}/bytecode")
        yield


def remove_outputs() -> None:
    """Then wait, as a virtual machine fills memory that was just freed several times as fast."""
    for name in "out.nc", "peer.nc", "copy.nc":
        Path(name).unlink(missing_ok=True)
    time.sleep(3)


def write_forecasts(path: str, megabytes: float) -> None:
    """A plain netCDF file of about this size, from one generated block that repeats."""
    grid = {"lat": 90, "lon": 120} if megabytes > 100 else {"lat": 9, "lon": 12}
    block = xvarscale.tutorial.ensemble(starts=12, members=25, **grid)[["t2m", "obs"]]
    copies = max(round(megabytes * 1e6 / block.nbytes), 1)
    ds = xr.concat([block.drop_vars("valid_time").chunk()] * copies, "time")
    starts = pd.date_range("2000-01-01", periods=ds.sizes["time"], freq="7D")
    ds.assign_coords(time=("time", starts, block.time.attrs)).to_netcdf(path)


def fit_without_cache() -> None:
    with tempfile.TemporaryDirectory() as empty:
        fit = FIT.format("small.nc").split()
        execute([*COMMAND, *fit], os.environ | {"NUMBA_CACHE_DIR": empty})


def starts() -> Iterator[tuple[str, str]]:
    rivals = {
        "`import xarray`, for scale": partial(execute, [sys.executable, "-c", "import xarray"]),
        "`--help`": partial(execute, [*COMMAND, "--help"]),
        "small fit, warm kernel cache": partial(
            execute, [*COMMAND, *FIT.format("small.nc").split()]
        ),
        "small fit, no kernel cache": fit_without_cache,
    }
    for label, seconds in best_times(rivals, repeats=3).items():
        yield label, f"{seconds:.2f}"


def jobs(paths: Sequence[str]) -> Iterator[tuple[str, ...]]:
    for path in paths:
        megabytes = Path(path).stat().st_size / 1e6
        size, is_large = f"{megabytes:,.0f} MB", megabytes > 100
        for job, (line, script) in JOBS.items():
            rivals = {
                "ours": partial(execute, [*COMMAND, *line.format(path).split()]),
                "peer": partial(execute, [sys.executable, "-c", script, path]),
            }
            ours, peer = best_times(rivals, 2, remove_outputs if is_large else None).values()
            yield job, size, f"{ours:.2f}", f"{peer:.2f}", f"{peer / ours:.2f}×"


def floor_and_zlib(path: str) -> Iterator[tuple[str, ...]]:
    """Members beside only copying the file, and from a compressed file to another."""
    line, script = JOBS["apply, members"]
    encoding = {"t2m": {"zlib": True, "complevel": 1, "chunksizes": (1, 1, 25, 90, 120)}}
    with xr.open_dataset(path, chunks={"time": 4}, decode_timedelta=True) as ds:
        ds.isel(time=slice(48)).to_netcdf("zlib.nc", encoding=encoding)
    copying = (
        "import os, shutil, sys, xarray; os.fsync(os.open(shutil.copy(sys.argv[1], 'copy.nc'), 0))"
    )
    for job, source, peer in (
        ("members, beside starting and copying", path, copying),
        (
            "members, zlib in and out",
            "zlib.nc",
            script.replace('"peer.nc"', f'"peer.nc", {encoding=}'),
        ),
    ):
        rivals = {
            "ours": partial(execute, [*COMMAND, *line.format(source).split()]),
            "peer": partial(execute, [sys.executable, "-c", peer, source]),
        }
        ours, theirs = best_times(rivals, 2, remove_outputs).values()
        size = f"{Path(source).stat().st_size / 1e6:,.0f} MB"
        yield job, size, f"{ours:.2f}", f"{theirs:.2f}", f"{theirs / ours:.2f}×"


def main() -> None:
    megabytes = float(sys.argv[1]) if sys.argv[1:] else 1000
    with scratch_folder():
        write_forecasts("small.nc", 2)
        write_forecasts("large.nc", megabytes)
        print_table(["start", "seconds"], starts())
        header = ["job", "file", "xvarscale, s", "xarray script, s", "speed-up"]
        print_table(header, jobs(["small.nc", "large.nc"]))
        print_table(header, floor_and_zlib("large.nc"))


if __name__ == "__main__":
    main()
