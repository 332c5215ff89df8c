"""Stations from a grid, totals per step and long tables, beside what users write by hand."""

import argparse
import tempfile
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import xvarscale
from benchmarks.timing import best_times, print_table

MEMBERS, LEADS, SIDE, STATIONS = 20, 10, 160, 2000
LATITUDES, LONGITUDES = np.linspace(70, 30, SIDE), np.linspace(-10, 30, SIDE)
Rivals = tuple[str, Callable[[], np.ndarray], Callable[[], np.ndarray]]


def write_rain(folder: Path, gigabytes: float) -> tuple[list[Path], xr.DataArray]:
    """A file per start of rain summed since the start, and the observed amounts per day."""
    rng = np.random.default_rng(0)
    count = round(gigabytes * 1e9 / (4 * MEMBERS * LEADS * SIDE**2))
    days = pd.date_range("2020-01-01", periods=count + LEADS)
    grid = {"latitude": LATITUDES, "longitude": LONGITUDES}
    leads = pd.to_timedelta(np.arange(1, LEADS + 1), "D")
    paths = [folder / f"{start:%Y%m%d}.nc" for start in days[:count]]
    for path, start in zip(paths, days, strict=False):
        totals = rng.random((1, LEADS, MEMBERS, SIDE, SIDE), np.float32).cumsum(axis=1)
        coords = {"time": [start], "step": leads, "number": range(MEMBERS), **grid}
        xr.DataArray(totals, coords, name="tp", attrs={"units": "mm"}).to_netcdf(path)
    observed = rng.random((len(days), SIDE, SIDE), np.float32)
    attrs = {"units": "mm", "varscale_interval": "1 day after"}
    return paths, xr.DataArray(observed, {"time": days, **grid}, attrs=attrs)


def open_with_xarray(paths: list[Path]) -> xr.DataArray:
    unchecked = {"coords": "minimal", "compat": "override", "join": "override"}
    return xr.open_mfdataset(
        paths, combine="nested", concat_dim="time", data_vars="minimal", **unchecked
    ).tp


def open_afresh(paths: list[Path]) -> xr.DataArray:
    for path in paths:
        path.touch()  # so that nothing learnt about the file in an earlier repeat is reused
    return xvarscale.open_archive(paths).tp


def at_stations(paths: list[Path], method: str) -> Rivals:
    rng = np.random.default_rng(1)
    latitude, longitude = (
        xr.DataArray(rng.uniform(axis.min(), axis.max(), STATIONS), dims="station")
        for axis in (LATITUDES, LONGITUDES)
    )
    places = {"latitude": latitude, "longitude": longitude}

    def ours() -> np.ndarray:
        found = open_afresh(paths).varscale.at(xr.Dataset(coords=places), method)
        return found.mean(["time", "number"], skipna=False).values

    def by_hand() -> np.ndarray:
        grid = open_with_xarray(paths)
        found = (grid.sel if method == "nearest" else grid.interp)(places, method=method)
        return found.mean(["time", "number"], skipna=False).values

    return f"`at`, {method}, {STATIONS:,} stations", ours, by_hand


def fit_per_step(paths: list[Path], observed: xr.DataArray) -> Rivals:
    def ours() -> np.ndarray:
        amounts = open_afresh(paths).varscale.deaccumulate()
        return amounts.varscale.fit(observed, method="nll").theta.values

    def by_hand() -> np.ndarray:
        totals = open_with_xarray(paths)
        amounts = (totals - totals.shift(step=1, fill_value=0)).clip(min=0)
        days = totals.time + totals.step - np.timedelta64(1, "D")
        error = observed.rename(time="day").sel(day=days) - amounts.mean("number", skipna=False)
        squared_z = error**2 / amounts.var("number", skipna=False)
        return np.sqrt(squared_z.mean("time", skipna=False)).values

    return "`deaccumulate`, then `fit`", ours, by_hand


def long_table(folder: Path, rows: int) -> list[Rivals]:
    rng = np.random.default_rng(2)
    days = pd.date_range("2000-01-01", periods=rows // STATIONS).strftime("%Y-%m-%d")
    sites = pd.DataFrame(rng.uniform(30, 70, (STATIONS, 2)).round(3), columns=["lat", "lon"])
    sites.insert(0, "station", [f"{number:05d}" for number in range(STATIONS)])
    table = sites.merge(pd.Series(days, name="date"), how="cross")
    table["rain"] = rng.exponential(3, len(table)).round(1)
    table.to_csv(path := folder / "stations.csv", index=False)

    def ours() -> np.ndarray:
        return xvarscale.open_table(path).rain.values.sum()

    def only_read(**options: object) -> np.ndarray:
        return pd.read_csv(path, **options).rain.to_numpy().sum()

    job = f"`open_table`, {len(table):,} rows, beside `read_csv`"
    with_labels = partial(only_read, dtype={"station": str}, parse_dates=["date"])
    return [(f"{job} alone", ours, only_read), (f"{job} with ids and dates", ours, with_labels)]


def measure(job: str, ours: Callable, by_hand: Callable, repeats: int) -> list[str]:
    tracemalloc.start()
    answer = ours()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(answer, by_hand(), rtol=1e-3)
    own, peer = best_times({"ours": ours, "by hand": by_hand}, repeats).values()
    return [job, f"{own:.2f}", f"{peer:.2f}", f"{peer / own:.2f}×", f"{peak / 1e6:.0f}"]


def rows(options: argparse.Namespace) -> Iterator[list[str]]:
    for gigabytes in options.gigabytes:
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            paths, observed = write_rain(Path(folder), gigabytes)
            jobs = [at_stations(paths, "nearest"), at_stations(paths, "linear")]
            for job, *rivals in [*jobs, fit_per_step(paths, observed)]:
                yield measure(f"{job}, {gigabytes:g} GB", *rivals, options.repeats)
    if options.rows:
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            for rivals in long_table(Path(folder), options.rows):
                yield measure(*rivals, options.repeats)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, nargs="*", default=[0.25, 1])
    parser.add_argument("--rows", type=int, default=10_000_000, help="0 leaves the table out")
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--folder", help="where the files go; by default the temporary folder")
    options = parser.parse_args()
    header = ["job", "xvarscale, s", "by hand, s", "speed-up", "our peak allocation, MB"]
    print_table(header, rows(options))


if __name__ == "__main__":
    main()
