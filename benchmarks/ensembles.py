"""Generated ensembles in memory, and the ways to calibrate them without this package."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import xarray as xr

from xvarscale.kernels.threads import cores


def ensemble(times, members, cells, *, member_axis=1, dtype="f4", missing=0.0, seed=0):
    """Members `x` and their `obs`. A share `missing` of the values is NaN, at random."""
    rng = np.random.default_rng(seed)

    def field(shape):
        values = rng.random(shape, "f4")
        gaps = values < missing if missing else None
        values *= 200
        values += 900
        values = values.astype(dtype, copy=False)
        if missing:
            values[gaps] = np.nan
        return values

    dims, shape = ["time", "cell"], [times, cells]
    observed = xr.Variable(dims, field(shape))
    dims.insert(member_axis, "member")
    shape.insert(member_axis, members)
    labels = {"time": np.arange(times).astype("M8[m]").astype("M8[ns]"), "cell": np.arange(cells)}
    return xr.Dataset({"x": (dims, field(shape)), "obs": observed}, labels)


def read(*arrays):
    """Touch every byte once, on all cores: the least that any method must do."""
    with ThreadPoolExecutor(cores()) as pool:
        list(pool.map(np.max, [piece for array in arrays for piece in _pieces(array.values)]))


def copy(*arrays):
    """Copy to new memory, on all cores: the least for an output as large as its input."""
    sources = [piece for array in arrays for piece in _pieces(array.values)]
    with ThreadPoolExecutor(cores()) as pool:
        return list(pool.map(np.copy, sources))


def _pieces(array):
    in_memory_order = array.transpose(np.argsort(np.abs(array.strides))[::-1])
    words = in_memory_order.view(f"u{array.itemsize}")
    words = words.reshape(-1) if words.flags.contiguous else words
    return np.array_split(words, min(len(words), cores()))


def xarray_theta(forecast, observed, *, skipna=False):
    """The expression that users write by hand."""
    error = observed - forecast.mean("member", skipna=skipna)
    return np.sqrt((error**2 / forecast.var("member", skipna=skipna)).mean("time", skipna=skipna))


def members_first(forecast):
    """The view of an ensemble that netcal takes."""
    return forecast.transpose("member", "time", "cell").values
