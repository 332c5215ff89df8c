"""How release 0.1.0 wrote the models in ``recorded/``, with their inputs and results.

They stand for users' saved models, so they are never written again. Each ``NAME-attached.nc`` holds
later forecasts, and ``NAME.json`` what the release made of them.
"""

import json
from pathlib import Path

import calls
import numpy as np
import xarray as xr

import xvarscale

TRAINING, LATER = 70, 2


def stations(seed, calendar="standard", members=7):
    rng = np.random.default_rng(seed)
    time = xr.date_range("2001-01-04", periods=TRAINING + LATER, freq="11D", calendar=calendar)
    shape = (len(time), 2, 3)
    signal = 2 + 2 * rng.standard_normal(shape)
    spread = np.exp(0.4 * rng.standard_normal(shape))
    x = signal[..., None] + spread[..., None] * rng.standard_normal((*shape, members))
    obs = 0.5 + 0.8 * signal + 1.7 * spread * rng.standard_normal(shape)
    cases = ("time", "step", "station")
    return xr.Dataset(
        {"x": ((*cases, "member"), x.astype("f4")), "obs": (cases, obs.astype("f4"))},
        {
            "time": ("time", time, {"standard_name": "forecast_reference_time"}),
            "step": np.array([1, 3], "m8[D]").astype("m8[ns]"),
            "station": ["Bø", "Ås", "Mo"],
            "member": np.arange(members, dtype="i4"),
        },
    )


def with_gaps(ds):
    """One station never reports, and some members are missing."""
    ds.obs[:, :, 2] = ds.obs[::9] = ds.x[::4, 0, 0, 3] = np.nan
    return ds


def described(ds, lower, upper, **attrs):
    return ds.clip(lower, upper).map(lambda values: values.assign_attrs(attrs))


def with_weights(ds):
    return ds.assign(weight=("time", np.arange(ds.sizes["time"]) % 4 / 2))


def with_rain(ds):
    rain = described(stations(99) - 1, 0, None, standard_name="rainfall_rate", units="mm h-1")
    return ds.assign(rain=rain.x, rain_obs=rain.obs)


def as_moments(ds, name, spread):
    return ds.assign({"x": ds.x.mean("member"), name: spread(ds.x, "member")}).drop_dims("member")


def fits():
    wind = {"standard_name": "wind_speed", "units": "m s-1"}
    cloud = {"standard_name": "cloud_area_fraction", "units": "1"}
    stddev = as_moments(stations(11), "sd", xr.DataArray.std)
    variance = as_moments(stations(12), "var", xr.DataArray.var)
    return {
        "nll-gaps": (with_gaps(stations(0)), {}),
        "nll-weights-bounds": (with_weights(stations(1)), {"bounds": (-1, 5.5), "feature": "step"}),
        "nll-360-day-months": (stations(2, "360_day"), {"groupby": "time.month", "window": 3}),
        "nll-stddev": (stddev, {"mean": "x", "stddev": "sd"}),
        "ratio-two-variables": (with_rain(stations(3)), {}),
        "ratio-cloud": (described(stations(4) / 5, 0, 1, **cloud), {"feature": []}),
        "ratio-noleap-days": (
            stations(5, "noleap").isel(step=[0], station=[0]),
            {"groupby": "time.dayofyear", "window": 91},
        ),
        "ratio-variance": (with_weights(variance), {"mean": "x", "variance": "var"}),
        "emos-gaps-weights": (with_weights(with_gaps(stations(6))), {}),
        "emos-two-variables": (with_rain(stations(7)), {}),
        "emos-wind-seasons": (described(stations(8), 0, None, **wind), {"groupby": "time.season"}),
        "emos-noleap-months": (
            stations(9, "noleap").isel(step=[1]),
            {"groupby": "time.month", "window": 5, "bounds": (None, 6)},
        ),
        "emos-stddev": (stddev, {"mean": "x", "stddev": "sd"}),
    }


def numbers(dataset):
    return {name: [array.dims, array.values.tolist()] for name, array in dataset.items()}


def main(folder):
    folder.mkdir()
    for name, (ds, options) in fits().items():
        method = name.partition("-")[0]
        past, later = ds.isel(time=slice(TRAINING)), ds.isel(time=slice(TRAINING, None))
        model = past.varscale.fit(
            calls.target(past), method=method, weights=past.get("weight"), **options
        )
        model.save(folder / f"{name}.nc")
        model.save(folder / f"{name}.pt")
        later.varscale.attach(model).to_netcdf(folder / f"{name}-attached.nc", engine="scipy")
        record = {
            "settings": calls.settings(model),
            "labels": {dim: list(map(str, index)) for dim, index in model.theta.indexes.items()},
            "parameters": {key: numbers(model[key].parameters) for key in model},
            "products": {key: numbers(v) for key, v in calls.products(later, model).items()},
        }
        if method != "emos":
            newer = calls.updated(later, model)
            record["updated"] = {key: numbers(newer[key].parameters[["theta"]]) for key in newer}
        (folder / f"{name}.json").write_text(json.dumps(record, separators=(",", ":")) + "\n")
    members, errors = np.ones((2, 4, 3)) * [[[-1]], [[1]]], np.tile([2.0, 3.0, 4.0], (4, 1))
    xvarscale.VarianceScaling().fit(members, errors).save_model(folder / "estimator.pt")


if __name__ == "__main__":
    main(Path(__file__).parent / "recorded")
