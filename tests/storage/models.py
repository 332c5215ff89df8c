"""Models to save, and what it means to get one back whole."""

import datetime

import cftime
import numpy as np
import pandas as pd
import xarray as xr

import xvarscale
from tests.storage.version1.calls import SETTINGS

DAYS = np.array(["2001-01-01", "2001-01-02", "2262-01-01"], "M8[s]")
STATIONS = pd.MultiIndex.from_arrays([["b", "a", "a"], DAYS], names=["site", "day"])
LABELS = {
    "float32": np.float32([0.1, 0.2, np.nan]),
    "float16": np.float16([1, 2, 3]),
    "uint64": np.uint64([1, 2, 2**64 - 1]),
    "int8": np.int8([3, 2, 1]),
    "bool": [True, False, True],
    "str": ["Zürich", "", '<b>"x"</b>\x1b[31m'],
    "object str": np.array(["a", "bb", "東京"], object),
    "vlen str": np.array(["a", "bb", "c"], np.dtypes.StringDType()),
    "bytes": np.array([b"a\xff", b"", b"c\0d"]),
    "object bytes": np.array([b"a\0", b"b", b""], object),
    "mixed": np.array(["a", 1, 2.5], object),
    "seconds": DAYS,
    "far": np.array(["0001-01-01", "3000-01-01", "NaT"], "M8[s]"),
    "nanoseconds": DAYS.astype("M8[ns]") + np.timedelta64(1, "ns"),
    "no time": np.array(["NaT"] * 3, "M8[ns]"),
    "zoned": pd.date_range("2020-03-28", periods=3, tz="Europe/Berlin"),
    "offset": pd.date_range("2020", periods=3, tz=datetime.timezone(-datetime.timedelta(hours=3))),
    "timedelta": np.array([6, 12, "NaT"], "m8[ms]"),
    "dates": np.array([datetime.date(2020, 1, day) for day in (1, 2, 3)]),
    "360 day": [cftime.Datetime360Day(3000, 2, day, 6) for day in (28, 29, 30)],
    "noleap": [cftime.DatetimeNoLeap(0, 1, day, 1, 2, 3, 4) for day in (1, 2, 3)],
    "standard": [cftime.DatetimeGregorian(1500, 1, day) for day in (1, 2, 3)],
    "category": pd.CategoricalIndex(["low", "high", "low"], ["low", "high"], ordered=True),
    "interval": pd.interval_range(0.0, 3.0),
    "period": pd.period_range("2020-01", periods=3, freq="M"),
    "pandas str": pd.Index(["a", "b", "c"], dtype="string"),
    "nullable": pd.array([1, 2, 3], "Int32"),
}
GRID = {"lat": [50.0, 49.9, 49.8], "lon": [1, 2]}


def forecasts(coords=GRID, sizes=None, seed=0, name="t2m"):
    """Random members and observations on these coordinates."""
    cells = xr.Dataset(coords=coords)
    sizes = {"time": 30, **cells.sizes, **(sizes or {})}
    values = np.random.default_rng(seed).normal(size=(6, *sizes.values()))
    variables = {name: (("member", *sizes), values[1:]), "obs": (tuple(sizes), 2 * values[0])}
    return cells.assign(variables)


def fitted(coords=GRID, sizes=None, seed=0, name="t2m", method="nll", **options):
    data = forecasts(coords, sizes, seed, name)
    return data.varscale.fit("obs", sample="time", method=method, **options)


def model_of(theta, name="t2m"):
    """A model that is nothing but θ."""
    return xvarscale.VarianceScaling().set_params(_weight=theta).to_model(name)


def assert_whole(found, expected):
    assert found.variables == expected.variables
    for name in expected:
        for setting in SETTINGS:
            assert getattr(found[name], setting) == getattr(expected[name], setting)
        got, parameters = found[name].parameters, expected[name].parameters
        xr.testing.assert_identical(got, parameters)
        assert got.theta.values.tobytes() == parameters.theta.values.tobytes()
        assert set(got.xindexes) == set(parameters.xindexes)
        for key, variable in parameters.variables.items():
            assert got.variables[key].dtype == variable.dtype
            if variable.dtype == object:
                types = [list(map(type, v.values.flat)) for v in (variable, got.variables[key])]
                assert types[0] == types[1]
