"""From files in the page cache to θ, opening included, beside xarray and beside only reading."""

import argparse
import math
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import dask
import numpy as np
import xarray as xr

import xvarscale
from benchmarks.archives import MEMBERS, STORAGES, count_starts, local_client, write_archive
from benchmarks.timing import best_times, print_table

PEER_CHUNK_BYTES = (16e6, 128e6)  # xarray is given the better of the two


def open_with_xarray(paths: list[Path], storage: str, starts_per_chunk: int) -> xr.DataArray:
    chunks = {"time": starts_per_chunk}
    if storage == "zarr":
        return xr.open_dataset(paths[0], engine="zarr", consolidated=False, chunks=chunks).t2m
    if len(paths) == 1:
        return xr.open_dataset(paths[0], chunks=chunks).t2m
    dim = "member" if storage == "file per member" else "time"
    unchecked = {"data_vars": "minimal", "coords": "minimal", "compat": "override"}
    return xr.open_mfdataset(
        paths, chunks=chunks, combine="nested", concat_dim=dim, join="override", **unchecked
    ).t2m


def by_expression(paths: list[Path], obs: Path, storage: str, starts_per_chunk: int) -> np.ndarray:
    """What users write today, with the NaN handling turned off to make it fast."""
    members = open_with_xarray(paths, storage, starts_per_chunk)
    error = xr.open_dataset(obs, chunks={"time": starts_per_chunk}).t2m
    error = error - members.mean("member", skipna=False)
    squared_z = error**2 / members.var("member", skipna=False)
    return np.sqrt(squared_z.mean("time", skipna=False)).values


def by_open_archive(paths: list[Path], obs: Path) -> np.ndarray:
    return open_afresh(paths).varscale.fit(open_afresh([obs])).theta.values


def open_afresh(paths: list[Path]) -> xr.Dataset:
    for path in paths:
        path.touch()  # so that nothing learnt about the file in an earlier repeat is reused
    return xvarscale.open_archive(paths)


def only_read(open_members: Callable[[], xr.DataArray]) -> None:
    open_members().data.map_blocks(_corner, dtype="f4").compute()


def _corner(block: np.ndarray) -> np.ndarray:
    return block[:1, :1, :1, :1].copy()


def compare(paths: list[Path], obs: Path, storage: str, side: int, repeats: int) -> list[str]:
    lengths = [math.ceil(size / (4 * MEMBERS * side**2)) for size in PEER_CHUNK_BYTES]
    rivals = {"ours": partial(by_open_archive, paths, obs)}
    for length in lengths:
        rivals[f"peer {length}"] = partial(by_expression, paths, obs, storage, length)
        rivals[f"read {length}"] = partial(
            only_read, partial(open_with_xarray, paths, storage, length)
        )
    rivals["our read"] = partial(only_read, lambda: open_afresh(paths).t2m)
    np.testing.assert_allclose(rivals["ours"](), rivals[f"peer {lengths[0]}"](), rtol=1e-3)

    times = best_times(rivals, repeats)
    peer, read = (min(times[f"{kind} {n}"] for n in lengths) for kind in ("peer", "read"))
    ours, our_read = times["ours"], times["our read"]
    seconds = [f"{each:.2f}" for each in (ours, peer, our_read, read)]
    return [*seconds, f"{peer / ours:.1f}×", f"{ours / min(read, our_read):.2f}×"]


def rows(options: argparse.Namespace) -> Iterator[list[str]]:
    starts = count_starts(options.gigabytes, options.side)
    for storage in options.storages:
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            paths, obs = write_archive(Path(folder), storage, starts, options.side)
            run = partial(compare, paths, obs, storage, options.side, options.repeats)
            if "threads" in options.schedulers:
                with dask.config.set(scheduler="threads"):
                    yield [storage, "threads", *run()]
            if "distributed" in options.schedulers:
                with local_client():
                    yield [storage, "distributed", *run()]


def main() -> None:
    schedulers = ("threads", "distributed")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=1, help="as float32")
    parser.add_argument("--side", type=int, default=160, help="grid points along each axis")
    parser.add_argument("--storages", nargs="+", choices=STORAGES, default=STORAGES)
    parser.add_argument("--schedulers", nargs="+", choices=schedulers, default=schedulers)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--folder", help="where the files go; by default the temporary folder")
    options = parser.parse_args()

    print(f"{options.gigabytes:g} GB, {MEMBERS} members, {options.side}² cells; best seconds")
    header = ["storage", "scheduler", "xvarscale", "xarray", "our read", "xarray's read"]
    print_table([*header, "speed-up", "over the faster read"], rows(options))


if __name__ == "__main__":
    main()
