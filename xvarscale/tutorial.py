"""Generated forecasts with a known θ, for trying the package without a download."""

from __future__ import annotations

import numpy as np
import pandas as pd
import xarray as xr

LEAD_DAYS = (1, 3, 5, 10)


def ensemble(
    *, starts: int = 260, members: int = 11, lat: int = 18, lon: int = 24, seed: int = 0
) -> xr.Dataset:
    """Weekly 2 m temperature forecasts that are too confident, and their observations.

    Parameters
    ----------
    starts, members, lat, lon
        The length of each dim. ``members`` must be at least 4.
    seed
        The same seed gives the same data.

    Returns
    -------
    xarray.Dataset
        ``t2m(time, step, member, lat, lon)``; ``obs(time, step, lat, lon)``; and
        ``true_theta(step, lat, lon)``, which an ``nll`` fit approaches as ``starts`` grows. It is
        largest at short leads and over a patch of "mountains".
    """
    if members < 4:
        raise ValueError(f"θ has no true value with {members} members: ask for at least 4.")
    rng = np.random.default_rng(seed)
    ds = _coordinates(starts, members, lat, lon)
    days = ds.step / np.timedelta64(1, "D")
    mountains = np.exp(-(((ds.lat - 47) / 6) ** 2) - ((ds.lon - 10) / 10) ** 2)
    excess = 1 + (2 + 9 * mountains) / days**0.7  # the error's variance over the members'

    def noise(*dims: str) -> xr.DataArray:
        return xr.DataArray(rng.standard_normal([ds.sizes[d] for d in dims], "f4"), dims=dims)

    cases = ("time", "step", "lat", "lon")
    season = np.cos(2 * np.pi * (ds.valid_time.dt.dayofyear - 200) / 365.25)
    centre = 288 + 9 * season - 0.6 * (ds.lat - 45) - 6 * mountains + 2.5 * noise(*cases)
    spread = 0.35 * days**0.6 * np.exp(0.3 * noise(*cases))
    forecast = centre.astype("f4") + spread.astype("f4") * noise("member", *cases)
    observed = centre + spread * excess**0.5 * noise(*cases)
    theta = ((excess + 1 / members) * members / (members - 3)) ** 0.5

    about = {"standard_name": "air_temperature", "long_name": "2 m temperature", "units": "K"}
    layout = ("time", "step", "member", "lat", "lon")
    return ds.assign(
        t2m=(layout, np.ascontiguousarray(forecast.transpose(*layout)), about),
        obs=(cases, np.ascontiguousarray(observed.transpose(*cases), "f4"), about),
        true_theta=(cases[1:], theta.transpose(*cases[1:]).values, {"long_name": "true θ"}),
    )


def _coordinates(starts: int, members: int, lat: int, lon: int) -> xr.Dataset:
    time = pd.date_range("2019-01-03", periods=starts, freq="7D", unit="ns").values
    step = np.array(LEAD_DAYS, "m8[D]").astype("m8[ns]")
    north = {"standard_name": "latitude", "long_name": "latitude", "units": "degrees_north"}
    east = {"standard_name": "longitude", "long_name": "longitude", "units": "degrees_east"}
    return xr.Dataset(
        coords={
            "time": ("time", time, {"standard_name": "forecast_reference_time"}),
            "step": ("step", step, {"standard_name": "forecast_period", "long_name": "lead time"}),
            "member": ("member", np.arange(members, dtype="i4"), {"standard_name": "realization"}),
            "lat": ("lat", np.linspace(35, 69, lat), north),
            "lon": ("lon", np.linspace(-10, 36, lon), east),
            "valid_time": (("time", "step"), time[:, None] + step, {"standard_name": "time"}),
        },
        attrs={"title": "Generated ensemble forecasts", "Conventions": "CF-1.8"},
    )
