"""One small hindcast, and ways to spread it over files."""

import itertools

import numpy as np
import pandas as pd
import xarray as xr


def hindcast(starts=4, members=5, leads=3, lat=3, lon=4):
    """`t2m` as cfgrib lays it out: `time` is the start."""
    shape = (starts, members, leads, lat, lon)
    values = 280 + 3 * np.random.default_rng(0).standard_normal(shape, dtype="f4")
    data = xr.Dataset(
        {"t2m": (("time", "number", "step", "lat", "lon"), values, {"units": "K"})},
        {
            "time": pd.date_range("2020-01-01", periods=starts, freq="2D", unit="ns"),
            "number": np.arange(members),
            "step": pd.to_timedelta(np.arange(1, leads + 1), "D").as_unit("ns"),
            "lat": 50 + 0.1 * np.arange(lat),
            "lon": 0.1 * np.arange(lon),
        },
    )
    return data.assign_coords(valid_time=data.time + data.step)


def truth(data):
    """Observations on every day that a forecast of `data` verifies."""
    days = np.unique(data.valid_time)
    shape = (days.size, data.lat.size, data.lon.size)
    values = 280 + 5 * np.random.default_rng(1).standard_normal(shape)
    coords = {"time": days, "lat": data.lat.values, "lon": data.lon.values}
    return xr.DataArray(values, coords, name="t2m", attrs={"units": "K"})


def plain_theta(data, observed):
    members = data.t2m.astype("f8")
    observed = observed.rename(time="day").sel(day=data.valid_time)
    squared_z = (observed - members.mean("number")) ** 2 / members.var("number")
    return np.sqrt(squared_z.mean("time")).values


def split(data, dims, *, scalar=True):
    """A piece for each label of `dims`, which it holds as a scalar or as a dim of length 1."""
    places = itertools.product(*(range(data.sizes[dim]) for dim in dims))
    return [
        data.isel({dim: at if scalar else [at] for dim, at in zip(dims, place, strict=True)})
        for place in places
    ]


def write(folder, pieces, suffix=".nc", **options):
    """Write each piece under a name whose order says nothing. Returns the paths in their order."""
    numbers = np.random.default_rng(2).permutation(len(pieces))
    paths = [folder / f"part{number:03}{suffix}" for number in numbers]
    for piece, path in zip(pieces, paths, strict=True):
        if suffix == ".zarr":
            piece.to_zarr(path, consolidated=False, **options)
        else:
            piece.to_netcdf(path, **options)
    return paths


def packed(data):
    """`data`, set to be stored as int16 over its own range."""
    low, high = float(data.t2m.min()), float(data.t2m.max())
    data = data.copy()
    data.t2m.encoding = {
        "dtype": "i2",
        "scale_factor": (high - low) / 65000,
        "add_offset": (high + low) / 2,
        "_FillValue": -32767,
    }
    return data


def assert_same(archive, expected):
    """The same values and labels, in any order of dims."""
    xr.testing.assert_equal(archive.transpose(*expected.dims), expected.transpose(*expected.dims))
