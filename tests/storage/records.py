"""Records to save, and what it means to get one back whole."""

import numpy as np
import xarray as xr

from xvarscale import storage

SETTINGS = {
    "method": "nll",
    "realization": "member",
    "sample": ["time"],
    "ensemble_size": 11,
    "units": "°C",
    "bounds": [0.0, None],
    "groupby": None,
    "periods": [{"start": "2001-01-01", "end": "2002-01-01"}],
}


def record(coords=None, sizes=None, seed=0, **settings):
    """A record on these coordinates with random θ, a NaN, a constant and a scalar."""
    dataset = xr.Dataset(coords=coords)
    sizes = {**dataset.sizes, **(sizes or {})}
    dims, shape = tuple(sizes), tuple(sizes.values())
    rng = np.random.default_rng(seed)
    theta = np.array(rng.uniform(0.5, 3, shape))
    if theta.size > 2:
        theta.flat[1] = -np.nan
    variables = {
        "theta": (dims, theta, {"long_name": "factor", "units": "1"}),
        "count": (dims, rng.integers(0, 99, shape)),
        "slope": (dims, np.broadcast_to(1.0, shape)),
        "sum": (dims, rng.normal(size=shape)),
        "huge": (dims, rng.integers(2**60, 2**61, shape)),
        "pooled": ((), np.inf),
    }
    return storage.Record({**SETTINGS, **settings}, dataset.assign(variables))


def grid(seed=0, **settings):
    return record({"lat": [50.0, 49.9, 49.8], "lon": [1, 2]}, seed=seed, **settings)


def assert_same(found, expected):
    assert list(found) == list(expected)
    for name, (settings, parameters) in expected.items():
        assert found[name].settings == settings
        got = found[name].parameters
        xr.testing.assert_identical(got, parameters)
        assert got.theta.values.tobytes() == parameters.theta.values.tobytes()
        assert set(got.xindexes) == set(parameters.xindexes)
        for key, variable in parameters.variables.items():
            assert got.variables[key].dtype == variable.dtype
            if variable.dtype == object:
                types = [list(map(type, v.values.flat)) for v in (variable, got.variables[key])]
                assert types[0] == types[1]
