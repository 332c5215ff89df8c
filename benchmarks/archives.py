"""Synthetic archives on disk, in each way that forecasts are commonly stored."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import dask.array as da
import netCDF4
import numpy as np
import xarray as xr

if TYPE_CHECKING:
    from distributed import Client

MEMBERS = 50
DISTINCT_STARTS = 4  # drawn once and repeated: drawing 20 GB would take longer than fitting it
THETA = 2.0  # how much too narrow the ensemble is
SCALE, OFFSET = 0.002, 280.0
STORAGES = ("plain", "classic", "packed", "zlib", "zarr", "file per member", "file per start")


def count_starts(gigabytes: float, side: int) -> int:
    """How many starts make that much float32 on a square grid."""
    return max(round(gigabytes * 1e9 / (4 * MEMBERS * side**2)), 2)


@cache
def draw(side: int) -> tuple[np.ndarray, np.ndarray]:
    """Members and observations for a few starts."""
    random = np.random.default_rng(0)
    climate = OFFSET + 15 * np.cos(np.linspace(-1.5, 1.5, side, dtype="f4"))[:, None]
    noise = random.standard_normal((DISTINCT_STARTS, 1 + MEMBERS, side, side), dtype="f4")
    return climate + noise[:, 1:], climate + THETA * noise[:, 0]


def write_archive(folder: Path, storage: str, starts: int, side: int) -> tuple[list[Path], Path]:
    """Write `t2m(time, member, lat, lon)` and its observations; return the paths of both."""
    members, observed = draw(side)
    times, numbers = range(starts), range(MEMBERS)
    _write(folder / "obs.nc", "plain", observed, times, None)
    if storage == "file per member":
        for number in numbers:
            _write(folder / f"t2m_{number:02}.nc", "plain", members[:, [number]], times, [number])
    elif storage == "file per start":
        for time in times:
            _write(folder / f"t2m_{time:05}.nc", "plain", members, [time], numbers)
    elif storage == "zarr":
        _write(folder / "source.nc", "plain", members, times, numbers)
        with xr.open_dataset(folder / "source.nc", chunks={"time": 1}) as source:
            source.to_zarr(folder / "t2m.zarr", consolidated=False)
        (folder / "source.nc").unlink()
    else:
        _write(folder / "t2m.nc", storage, members, times, numbers)
    return sorted(folder.glob("t2m*")), folder / "obs.nc"


def write_unfilled(folder: Path, starts: int, side: int) -> tuple[Path, Path]:
    """An archive of any size and its observations, with labels but no values: it takes no room."""
    members, observed = draw(side)
    _write(folder / "t2m.nc", "unfilled", members, range(starts), range(MEMBERS))
    _write(folder / "obs.nc", "unfilled", observed, range(starts), None)
    return folder / "t2m.nc", folder / "obs.nc"


def generate(chunks: int, starts_per_chunk: int, side: int) -> xr.Dataset:
    """`t2m` and `obs`, made chunk by chunk where they are needed. No two chunks have the same θ."""
    starts = (starts_per_chunk,) * chunks
    shapes = {"t2m": (starts, MEMBERS, side, side), "obs": (starts, side, side)}
    dims = {"t2m": ("time", "member", "lat", "lon"), "obs": ("time", "lat", "lon")}
    variables = {}
    for name, shape in shapes.items():
        meta = np.empty((0,) * len(shape), "f4")
        data = da.map_blocks(_block, name, starts_per_chunk, side, chunks=shape, meta=meta)
        variables[name] = (dims[name], data)
    hours = np.arange(sum(starts)).astype("timedelta64[h]")
    return xr.Dataset(variables, {"time": np.datetime64("2000", "ns") + hours})


def _block(name: str, starts: int, side: int, block_id: Sequence[int] = ()) -> np.ndarray:
    members, observed = draw(side)
    picks = np.arange(starts) % DISTINCT_STARTS
    return members[picks] if name == "t2m" else observed[picks] + np.float32(np.sin(block_id[0]))


@contextmanager
def local_client(workers: int | None = None, **options: Any) -> Iterator["Client"]:
    """A cluster on loopback, by default with a one-thread worker per core."""
    from distributed import Client, LocalCluster

    options |= {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    options["scheduler_kwargs"] = {"dashboard": False}
    with LocalCluster(n_workers=workers, **options) as cluster, Client(cluster) as client:
        yield client


def _write(
    path: Path,
    storage: str,
    values: np.ndarray,
    times: Sequence[int],
    numbers: Sequence[int] | None,
) -> None:
    side = values.shape[-1]
    labels = {"time": times, "member": numbers, "lat": range(side), "lon": range(side)}
    labels = {dim: each for dim, each in labels.items() if each is not None}
    options, attrs = {}, {"units": "K"}
    if storage == "zlib":
        options = {"zlib": True, "complevel": 1, "chunksizes": (1, 1, side, side)}
    elif storage == "packed":
        values = np.round((values - OFFSET) / SCALE).astype("i2")
        options = {"fill_value": -32767}
        attrs |= {"scale_factor": SCALE, "add_offset": OFFSET}

    flavour = "NETCDF3_64BIT_OFFSET" if storage == "classic" else "NETCDF4"
    with netCDF4.Dataset(path, "w", format=flavour) as file:
        file.set_fill_off()
        for dim, each in labels.items():
            file.createDimension(dim, len(each))
            file.createVariable(dim, "i4", (dim,))[:] = np.array(each)
        file["time"].units = "hours since 2000-01-01"
        variable = file.createVariable("t2m", values.dtype, tuple(labels), **options)
        variable.setncatts(attrs)
        variable.set_auto_maskandscale(False)
        for row, time in enumerate(() if storage == "unfilled" else times):
            variable[row] = values[time % DISTINCT_STARTS]
