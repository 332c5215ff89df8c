"""Real archives, as their producers wrote them, give netcal's θ on hand-paired data."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import xvarscale
from tests.helpers import nothing_computes
from tests.inputs import oracle
from xvarscale import valid_time_from_lead

pytestmark = pytest.mark.filterwarnings("ignore:.*has 3 members")


@pytest.fixture(params=[None, {}], ids=["eager", "lazy"])
def read(request, real_data):
    opened = []

    def read(pattern):
        paths = sorted(real_data.glob(pattern))
        if len(paths) > 1:
            opened.append(xvarscale.open_archive(paths))
            return opened[-1].compute() if request.param is None else opened[-1]
        opened.append(xr.open_dataset(paths[0], chunks=request.param))
        return opened[-1]

    yield read
    for dataset in opened:
        dataset.close()


def theta(forecast, target, **options):
    with nothing_computes():
        model = forecast.varscale.fit(target, feature=[], method="nll", **options)
    return pytest.approx(float(model.theta), rel=1e-7)


@pytest.mark.parametrize(
    ("forecast", "truth", "expected"),
    [
        ("mogreps_uk/grid_t2m/history/*", "mogreps_uk/grid_t2m/truth/*", 4.5394082),
        ("mogreps_uk/sites_t2m/history/*", "mogreps_uk/sites_t2m/truth/*", 3.4197439),
        ("glofas/*reforecast*", "glofas/*reanalysis*", 3.7681041),
        ("seas5_era5_grid/*exp.nc", "seas5_era5_grid/*obs.nc", 1.6808923),
    ],
)
def test_without_glue(read, forecast, truth, expected):
    assert theta(read(forecast), read(truth)) == expected


@pytest.mark.parametrize(("kind", "expected"), [("grid", 4.5394082), ("sites", 3.4197439)])
def test_mogreps_joined_by_xarray_and_applied_to_one_file(read, real_data, kind, expected):
    def joined(folder):
        paths = sorted(real_data.glob(f"mogreps_uk/{kind}_t2m/{folder}/*"))
        parts = [read(str(path.relative_to(real_data))) for path in paths]
        options = {"data_vars": "all", "coords": "different", "compat": "equals", "join": "exact"}
        return xr.concat(parts, "time", **options), parts[-1]

    (history, last), (truth, _) = joined("history"), joined("truth")
    assert theta(history, truth) == expected
    model = history.varscale.fit(truth).compute()
    some = {dim: slice(None, None, -2) for dim in model.theta.dims}
    stddev = last.isel(some).varscale.transform(model).air_temperature_stddev
    raw = last.air_temperature.astype("f8").std("realization")
    np.testing.assert_allclose(stddev, (raw * model.theta.variable).isel(some), rtol=1e-5)


def test_subx_leads_are_the_centres_of_days(read):
    forecast, truth = read("subx_rmm1/GMAO*"), read("subx_rmm1/RMM1*").rmm1
    assert theta(forecast, truth) == 10.1598843
    by_hand = forecast.S + forecast.L.copy(data=np.arange(45) * oracle.DAY)
    offsets = ["-12h", "-0.5 days"] + [-0.5] * (forecast.L.dtype.kind == "f")  # in the lead's unit
    helped = [valid_time_from_lead(forecast, offset=by) for by in offsets]
    for valid in (by_hand, *helped):
        assert theta(forecast, truth, valid_time=valid) == 10.1598843


def test_cesm_counts_in_years_and_is_an_anomaly(read):
    forecast, truth = read("cesm_decadal/CESM*"), read("cesm_decadal/ERSST*")
    with pytest.raises(ValueError, match=r"no unit of time.*valid_time="):
        forecast.varscale.fit(truth)
    for valid in (forecast.init + forecast.lead, valid_time_from_lead(forecast, lead_unit="years")):
        with pytest.warns(UserWarning, match="anomaly"):
            model = forecast.varscale.fit(
                truth, valid_time=valid, feature=[], method="nll"
            ).compute()
        assert model.theta == pytest.approx(378.00925, rel=1e-7)
        assert model.count == 640 - 75


@pytest.mark.filterwarnings("ignore:Unable to decode time axis")
def test_perfect_model_in_the_fourth_millennium(read):
    tos = read("mpi_cftime/*ds_mm.nc").tos
    members = tos.isel(member=slice(1, None))
    assert theta(members, tos.sel(member=0)) == 1.2384422


@pytest.mark.filterwarnings("ignore:Unable to decode time axis")
def test_months_added_to_cftime_month_ends(real_data):
    members = xr.load_dataset(real_data / "mpi_cftime" / "PM_MPI-ESM-LR_ds_mm.nc").tos
    control = xr.load_dataset(real_data / "mpi_cftime" / "PM_MPI-ESM-LR_control_mm.nc").tos
    valid = valid_time_from_lead(members, lead_unit="months", offset=-1)
    first = control.indexes["time"].get_loc(members.init.values[0])
    found = oracle.observed(members, control, valid_time=valid)
    np.testing.assert_allclose(found[:, 0], control[:, first : first + 252], atol=1e-7)


def test_packed_kelvins_against_a_table_in_celsius(read, real_data):
    t2m = read("ecmwf_seasonal_int16/1981*").t2m.isel(latitude=0, longitude=0)
    table = pd.read_csv(
        real_data / "ecmwf_seasonal_int16" / "hist_clim_data.csv",
        index_col="Date",
        parse_dates=True,
        date_format="%d/%m/%Y",
    )
    expected = oracle.theta(t2m.T, table.Temp.loc[t2m.time.values] + 273.15)
    assert theta(t2m, table.to_xarray().Temp.assign_attrs(units="°C")) == expected


def grib(real_data, name, **options):
    path = real_data / "grib_ensembles" / name
    return xr.load_dataset(path, backend_kwargs={"indexpath": "", **options}, decode_timedelta=True)


def test_era5_grib(real_data):
    t = grib(real_data, "era5-levels-members.grib").t
    assert theta(t.isel(number=slice(1, None)), t.sel(number=0)) == 0.8719469


def test_monthly_grib_meets_the_same_months_however_it_is_opened(real_data):
    months = oracle.numbered(pd.date_range("2015-10-01", periods=12, freq="MS"))
    for time_dims in (
        ("time", "step"),
        ("time", "forecastMonth"),
        ("indexing_time", "forecastMonth"),
        ("indexing_time", "verifying_time"),
    ):
        t2m = grib(real_data, "forecast_monthly_ukmo.grib", time_dims=time_dims).t2m[..., 0, 0]
        found = oracle.observed(t2m, months)[t2m.notnull().any("number").values]
        assert set(found) == {3, 4, 5, 6}  # January to April


def test_moments_named_like_dataset_methods(read):
    forecast = read("emos_mean_std/*.nc")
    forecast["obs"] = forecast["mean"].astype("f8") + 2 * forecast["std"].astype("f8")
    assert theta(forecast, forecast.obs) == 2
