"""Each producer's layout, written to a file as the producer writes it, needs no glue."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from tests.helpers import nothing_computes
from tests.inputs.oracle import DAY, DAYS, theta

RNG = np.random.default_rng(1)
MEMBERS = RNG.normal(size=(5, 4, 3, 2))  # member, start, lead, place
TRUTH = RNG.normal(size=(len(DAYS), 2))  # time, place
VERIFYING = TRUTH[np.arange(4)[:, None] + np.arange(1, 4)]  # start, lead, place

STARTS, LEADS = DAYS[:4], (np.arange(1, 4) * DAY).astype("m8[ns]")
VALID = STARTS[:, None] + LEADS
MONTHS = pd.date_range("2020-01-01", periods=len(DAYS), freq="MS", unit="ns").values
LAT = [50.1, 50.2]
MEMBER, START, LEAD, TIME = (
    {"standard_name": name}
    for name in ("realization", "forecast_reference_time", "forecast_period", "time")
)


@dataclass
class Layout:
    forecast: xr.Dataset
    truth: xr.Dataset
    feature: set  # the dims that keep their own θ by default
    expected: float = theta(MEMBERS, VERIFYING)
    opening: dict = field(default_factory=dict)


def ensemble(dims, values=MEMBERS, **coords):
    """Coordinates are given as labels, (labels, attrs) or (dims, labels, attrs)."""
    coords = {
        name: (name, *coord) if isinstance(coord, tuple) and len(coord) == 2 else coord
        for name, coord in coords.items()
    }
    dims = dims.split()
    return xr.Dataset({"t": (dims, values, {"units": "K"})}, {dims[-1]: LAT, **coords})


def analysis(time="time", times=DAYS, **coords):
    return ensemble(f"{time} latitude", TRUTH, **{time: times}, **coords)


def cfgrib_gefs():
    forecast = ensemble(
        "number time step latitude",
        number=(range(5), MEMBER),
        time=(STARTS, START),
        step=(LEADS, LEAD),
        valid_time=(("time", "step"), VALID, TIME),
        heightAboveGround=2.0,
    )
    era5 = analysis(
        times=(DAYS, START),
        valid_time=("time", DAYS, TIME),
        step=((), 0 * LEADS[0], LEAD),
        number=0,
    )
    return Layout(forecast, era5, {"step", "latitude"})


def cfgrib_one_step():
    whole = cfgrib_gefs()
    expected = theta(MEMBERS[:, :, 1], VERIFYING[:, 1])
    return Layout(whole.forecast.isel(step=1), whole.truth, {"latitude"}, expected)


def cfgrib_one_start():
    whole = cfgrib_gefs()
    expected = theta(MEMBERS[:, 2], VERIFYING[2])
    return Layout(whole.forecast.isel(time=2), whole.truth, {"step", "latitude"}, expected)


def cf2cdm():
    forecast = ensemble(
        "realization forecast_reference_time leadtime lat",
        realization=(range(5), MEMBER),
        forecast_reference_time=(STARTS, START),
        leadtime=([24.0, 48.0, 72.0], LEAD | {"units": "hours"}),
        time=(("forecast_reference_time", "leadtime"), VALID, TIME),
    )
    return Layout(forecast, analysis(), {"leadtime", "lat"})


def cds_seasonal():
    forecast = ensemble(
        "number forecast_reference_time forecastMonth latitude",
        np.concatenate([MEMBERS, np.full_like(MEMBERS, np.nan)]),
        number=(range(10), MEMBER),
        forecast_reference_time=(MONTHS[1:5], START),
        forecastMonth=([1, 2, 3], {"units": "1"}),
    )
    expver = ("valid_time", ["0001"] * len(MONTHS), {})
    era5 = analysis("valid_time", (MONTHS + 14 * DAY, TIME), number=0, expver=expver)
    return Layout(forecast, era5, {"forecastMonth", "latitude"})


def iri_nmme():
    months = {"units": "months since 1960-01-01", "calendar": "360"}
    north = (LAT, {"units": "degree_north"})
    forecast = ensemble(
        "M S L Y",
        M=(np.arange(1, 6, dtype="f4"), MEMBER),
        S=(np.arange(301, 305, dtype="f4"), START | months),
        L=(np.float32([0.5, 1.5, 2.5]), LEAD | {"units": "months"}),
        Y=north,
    )
    truth = ensemble("T Y", TRUTH, T=(np.arange(300.5, 340, dtype="f4"), months), Y=north)
    return Layout(forecast, truth, {"L", "Y"}, opening={"decode_times": False})


def iri_s2s():
    forecast = ensemble(
        "M hdate S L lat",
        MEMBERS.reshape(5, 2, 2, 3, 2),
        hdate=[2001.0, 2002.0],
        S=(STARTS[:2], START),
        L=([1.0, 2.0, 3.0], LEAD | {"units": "days"}),
    )
    days = np.concatenate([pd.date_range(year, periods=20) for year in ("2001", "2002")])
    expected = theta(MEMBERS, TRUTH[np.array([[0], [1], [20], [21]]) + np.arange(1, 4)])
    return Layout(forecast, analysis(times=days), {"L", "lat"}, expected)


def gefs_nomads():
    days = {"units": "days since 1-1-1 00:00:0.0"}
    forecast = ensemble(
        "ens time lat", MEMBERS[:, 0], ens=np.arange(1.0, 6), time=(737427.0 + np.arange(3), days)
    )
    expected = theta(MEMBERS[:, 0], VERIFYING[0])
    return Layout(forecast, analysis(), {"lat"}, expected)


def dynamical():
    forecast = ensemble(
        "ensemble_member init_time lead_time latitude",
        ensemble_member=(range(5), MEMBER),
        init_time=(STARTS, START),
        lead_time=(LEADS, LEAD),
        valid_time=(("init_time", "lead_time"), VALID, TIME),
        ingested_forecast_length=("init_time", LEADS[[2] * 4], {}),
        spatial_ref=((), 0, {"grid_mapping_name": "latitude_longitude"}),
    )
    return Layout(forecast.transpose("init_time", ...), analysis(), {"lead_time", "latitude"})


def weatherbench_2():
    dims = "number time prediction_timedelta latitude"
    forecast = ensemble(dims, time=STARTS, prediction_timedelta=LEADS)
    return Layout(forecast, analysis(), {"prediction_timedelta", "latitude"})


def weatherbench_x():
    forecast = ensemble("number init_time lead_time latitude", init_time=STARTS, lead_time=LEADS)
    return Layout(forecast, analysis("valid_time"), {"lead_time", "latitude"})


def euppbench():
    times = {"time": STARTS[:2], "year": [1, 2], "step": LEADS, "station_id": [11101, 460]}
    dims = "number time year step station_id"
    forecast = ensemble(dims, MEMBERS.reshape(5, 2, 2, 3, 2), number=range(5), **times)
    truth = ensemble(dims, VERIFYING.reshape(1, 2, 2, 3, 2), number=[0], **times)
    valid = {"valid_time": (("time", "step"), VALID[:2])}
    truth = truth.assign_coords(valid).sortby("station_id").transpose("station_id", ...)
    return Layout(forecast.assign_coords(valid), truth, {"step", "station_id"})


def s2s_ai_challenge():
    times = {
        "forecast_time": (STARTS, START),
        "lead_time": (LEADS, LEAD),
        "valid_time": (("forecast_time", "lead_time"), VALID, TIME),
    }
    forecast = ensemble("realization forecast_time lead_time latitude", **times)
    truth = ensemble("forecast_time lead_time latitude", VERIFYING, **times)
    return Layout(forecast, truth.transpose("lead_time", ...), {"lead_time", "latitude"})


def cmip6_dcpp():
    years = xr.date_range("1960", periods=len(DAYS), freq="YS", calendar="noleap", use_cftime=True)
    padded = np.full((5, 4, 6, 2), np.nan)
    for start in range(4):
        padded[:, start, start : start + 3] = MEMBERS[:, start]
    forecast = ensemble(
        "member_id dcpp_init_year time lat",
        padded,
        member_id=[f"r{n}i1p1f1" for n in range(1, 6)],
        dcpp_init_year=np.arange(1960.0, 1964),
        time=(years[1:7], TIME),
    )
    return Layout(forecast, analysis(times=years), {"time", "lat"})


def climpred():
    lead = ([1, 2, 3], {"units": "months"})
    forecast = ensemble("member init lead lat", init=MONTHS[:4], lead=lead)
    return Layout(forecast, analysis(times=MONTHS), {"lead", "lat"})


def anemoi():
    def store(values, dates, names):
        variables = {
            "data": (("time", "variable", "ensemble", "cell"), values),
            "dates": ("time", dates),
            "latitudes": ("cell", LAT),
            "longitudes": ("cell", [4.0, 4.0]),
            "mean": ("variable", [0.0, 0.0]),
            "stdev": ("variable", [1.0, 1.0]),
        }
        return xr.Dataset(variables, attrs={"variables": names})

    members, truth = MEMBERS[:, :, :2], np.stack([-TRUTH, TRUTH], axis=1)
    return Layout(
        store(members.transpose(1, 2, 0, 3), DAYS[3:7], ["2t", "msl"]),
        store(truth[:, :, None], DAYS, ["msl", "2t"]),
        {"variable", "cell"},
        theta(members, truth[3:7, ::-1]),
    )


def gencast():
    times = {"time": LEADS, "datetime": (("batch", "time"), VALID, {})}
    forecast = ensemble("sample batch time lat", **times)
    return Layout(forecast, ensemble("batch time lat", VERIFYING, **times), {"time", "lat"})


def gencast_against_era5():
    return Layout(gencast().forecast, analysis(), {"time", "lat"})


def gencast_without_batch():
    return Layout(
        ensemble("sample time lat", MEMBERS[:, 0], time=DAYS[1:4]),
        analysis(),
        {"lat"},
        theta(MEMBERS[:, 0], VERIFYING[0]),
    )


def efts():
    lead = ([24, 48, 72], {"standard_name": "lead time", "units": "hours since time of forecast"})
    forecast = ensemble("ens_member time lead_time lat", time=(STARTS, TIME), lead_time=lead)
    return Layout(
        forecast, analysis(), {"lead_time", "lat"}, opening={"decode_times": {"lead_time": False}}
    )


def s2stools():
    times = {"hc_year": [-1, 0], "reftime": STARTS[:2], "leadtime": LEADS}
    forecast = ensemble(
        "number hc_year reftime leadtime lat", MEMBERS.reshape(5, 2, 2, 3, 2), **times
    )
    days = np.concatenate([pd.date_range(year, periods=20) for year in ("2019", "2020")])
    return Layout(forecast, analysis(times=days), {"leadtime", "lat"}, iri_s2s().expected)


def era5_into_era5t():
    truth = analysis()
    releases = [truth.where(truth.time > DAYS[3]), truth.where(truth.time <= DAYS[3])]
    truth = xr.concat(releases, "expver").assign_coords(expver=[5, 1])
    return Layout(weatherbench_2().forecast, truth, {"prediction_timedelta", "latitude"})


def era5_land_by_start_and_step():
    steps = (np.arange(4) * DAY).astype("m8[ns]")
    truth = ensemble("time step latitude", TRUTH.reshape(10, 4, 2), time=DAYS[::4], step=steps)
    return Layout(cfgrib_gefs().forecast, truth, {"step", "latitude"})


NETCDF = [cfgrib_gefs, cfgrib_one_step, cfgrib_one_start, cf2cdm, cds_seasonal, iri_nmme, iri_s2s]
NETCDF += [gefs_nomads, s2s_ai_challenge, cmip6_dcpp, climpred, gencast, gencast_against_era5]
NETCDF += [gencast_without_batch, efts, s2stools, era5_into_era5t, era5_land_by_start_and_step]
ZARR = [dynamical, weatherbench_2, weatherbench_x, euppbench, anemoi]


@pytest.mark.filterwarnings("ignore:The specified chunks separate")
@pytest.mark.filterwarnings("ignore:Ambiguous reference date", "ignore:Unable to decode time axis")
@pytest.mark.parametrize("producer", NETCDF + ZARR)
def test_layout(producer, tmp_path):
    layout = producer()
    paths = tmp_path / "forecast", tmp_path / "truth"
    for dataset, path in zip((layout.forecast, layout.truth), paths, strict=True):
        dataset.to_zarr(path, zarr_format=2) if producer in ZARR else dataset.to_netcdf(path)
    opening = {"engine": "zarr" if producer in ZARR else "netcdf4", **layout.opening}
    for chunks in (None, 2):
        with (
            xr.open_dataset(paths[0], chunks=chunks, **opening) as forecast,
            xr.open_dataset(paths[1], chunks=chunks, **opening) as truth,
        ):
            with nothing_computes():
                one = forecast.varscale.fit(truth, feature=[], method="nll")
                each = forecast.varscale.fit(truth)
                calibrated = forecast.varscale.transform(each)
            assert float(one.theta) == pytest.approx(layout.expected, rel=1e-12)
            assert set(each.theta.dims) == layout.feature
            assert all(variable.notnull().any() for variable in calibrated.values())
