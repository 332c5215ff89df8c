"""From a GRIB file per start to θ, opening included, beside `open_mfdataset` with cfgrib."""

import argparse
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import eccodes
import numpy as np
import pandas as pd
import xarray as xr

import xvarscale
from benchmarks.archives import DISTINCT_STARTS, draw
from benchmarks.timing import best_times, print_table

ENSEMBLE_KEYS = {
    1: {"localDefinitionNumber": 1, "stream": "enfo", "type": "pf"},
    2: {"productDefinitionTemplateNumber": 1},
}


def write_files(folder: Path, edition: int, starts: int, side: int) -> xr.DataArray:
    """Write the members at a lead of one day, in 16 bits; return their observations."""
    members, observed = draw(side)
    days = pd.date_range("2020-01-01", periods=starts + 1)
    degrees = np.arange(side) / 8
    keys = {"Ni": side, "Nj": side, "jScansPositively": 1, **ENSEMBLE_KEYS[edition]}
    for axis, name in (("i", "longitude"), ("j", "latitude")):
        keys[f"{axis}DirectionIncrementInDegrees"] = degrees[1]
        keys[f"{name}OfFirstGridPointInDegrees"] = 0
        keys[f"{name}OfLastGridPointInDegrees"] = degrees[-1]
    message = eccodes.codes_grib_new_from_samples(f"regular_ll_sfc_grib{edition}")
    for key, value in (keys | {"paramId": 167, "dataTime": 0, "step": 24}).items():
        eccodes.codes_set(message, key, value)
    for start, day in enumerate(days[:-1]):
        eccodes.codes_set(message, "dataDate", int(f"{day:%Y%m%d}"))
        with (folder / f"{day:%Y%m%d}.grib").open("wb") as file:
            for number, values in enumerate(members[start % DISTINCT_STARTS], 1):
                eccodes.codes_set(message, "number", number)
                eccodes.codes_set(message, "bitsPerValue", 16)
                eccodes.codes_set_values(message, values.ravel())
                eccodes.codes_write(message, file)
    eccodes.codes_release(message)
    coords = {"time": days[1:], "latitude": degrees, "longitude": degrees}
    return xr.DataArray(observed[np.arange(starts) % DISTINCT_STARTS], coords)


def by_expression(paths: list[Path], observed: xr.DataArray, **options: str) -> np.ndarray:
    """What users write today, with the checks and the NaN handling turned off to make it fast."""
    options |= {"coords": "minimal", "compat": "override", "join": "override"}
    members = xr.open_mfdataset(
        paths, engine="cfgrib", combine="nested", concat_dim="time", data_vars="all", **options
    ).t2m
    error = observed.variable - members.mean("number", skipna=False)
    squared_z = error**2 / members.var("number", skipna=False)
    return np.sqrt(squared_z.mean("time", skipna=False)).values


def by_open_archive(paths: list[Path], observed: xr.DataArray) -> np.ndarray:
    return xvarscale.open_archive(paths).varscale.fit(observed).theta.values


def rows(options: argparse.Namespace) -> Iterator[list[str]]:
    for edition in options.editions:
        for side in options.sides:
            with tempfile.TemporaryDirectory(dir=options.folder) as folder:
                observed = write_files(Path(folder), edition, options.starts, side)
                inputs = sorted(Path(folder).iterdir()), observed
                rivals = {
                    "ours": partial(by_open_archive, *inputs),
                    "first": partial(by_expression, *inputs, indexpath=""),
                    "indexed": partial(by_expression, *inputs),
                }
                np.testing.assert_allclose(rivals["ours"](), rivals["first"](), rtol=1e-3)
                ours, *peers = best_times(rivals, options.repeats).values()
            seconds = [f"{each:.2f}" for each in (ours, *peers)]
            yield [str(edition), f"{side}²", *seconds, *(f"{peer / ours:.1f}×" for peer in peers)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--starts", type=int, default=40)
    parser.add_argument("--sides", type=int, nargs="+", default=[160, 480], help="of the grid")
    parser.add_argument("--editions", type=int, nargs="+", choices=(1, 2), default=[1, 2])
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--folder", help="where the files go; by default the temporary folder")
    options = parser.parse_args()

    print(f"{options.starts} files, a message per member; best seconds")
    header = ["edition", "cells", "xvarscale", "xarray", "xarray with its index files"]
    print_table([*header, "speed-up", "over the indexed"], rows(options))


if __name__ == "__main__":
    main()
