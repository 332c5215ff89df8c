"""Real archives, as their producers wrote them, give the θ that netcal gives on hand-paired data."""

import numpy as np
import pytest
import xarray as xr

from tests.helpers import nothing_computes
from tests.inputs.oracle import paired, pooled_theta
from xvarscale.inputs.forecasts import find_forecasts
from xvarscale.inputs.pairing import valid_time_from_lead


@pytest.fixture(params=[None, {}], ids=["eager", "lazy"])
def read(request, real_data):
    opened = []

    def read(pattern):
        parts = [xr.open_dataset(p, chunks=request.param) for p in sorted(real_data.glob(pattern))]
        opened.extend(parts)
        if len(parts) == 1:
            return parts[0]
        return xr.concat(parts, "time", data_vars="all", coords="different", compat="equals")

    yield read
    for dataset in opened:
        dataset.close()


def theta(forecast, target, **options):
    with nothing_computes():
        result = paired(forecast, target, **options)
    return pooled_theta(result)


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
    assert theta(read(forecast), read(truth)) == pytest.approx(expected, rel=1e-7)


def test_subx_needs_half_a_day_taken_off(read):
    forecast, truth = read("subx_rmm1/GMAO*"), read("subx_rmm1/RMM1*").rmm1
    with pytest.raises(ValueError, match=r"never coincide.*T12:00.*T00:00.*valid_time"):
        paired(forecast, truth)
    for offset in (-0.5, "-12h", "-0.5 days"):
        valid = valid_time_from_lead(forecast, offset=offset)
        assert theta(forecast, truth, valid_time=valid) == pytest.approx(10.1598843, rel=1e-7)


def test_cesm_counts_in_years(read):
    forecast, truth = read("cesm_decadal/CESM*"), read("cesm_decadal/ERSST*")
    with pytest.raises(ValueError, match=r"no unit of time.*valid_time="):
        paired(forecast, truth)
    for valid in (forecast.init + forecast.lead, valid_time_from_lead(forecast, lead_unit="years")):
        result = paired(forecast, truth, valid_time=valid)
        assert pooled_theta(result) == pytest.approx(378.00925, rel=1e-7)
        assert (~result.has_observation).sum() == 75


@pytest.mark.filterwarnings("ignore:Unable to decode time axis")
def test_perfect_model_in_the_fourth_millennium(read):
    tos = read("mpi_cftime/*ds_mm.nc").tos
    members = tos.isel(member=slice(1, None))
    assert theta(members, tos.sel(member=0)) == pytest.approx(1.2384422, rel=1e-7)

    control = read("mpi_cftime/*control*").tos
    valid = valid_time_from_lead(members, lead_unit="months", offset=-1)
    result = paired(members, control, valid_time=valid)
    first = control.indexes["time"].get_loc(tos.init.values[0])
    np.testing.assert_array_equal(result.observed[:, 0], control[:, first : first + 252])


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("cesm", 1.6879771),
        ("ecmwf_seasonal", 1.2752103),
        ("glofas_G0518", 3.7681041),
        ("mogreps_sites_t2m", 3.4197439),
        ("seas5", 1.6808923),
        ("subx", 10.1598843),
    ],
)
def test_paired_files(read, name, expected):
    result = paired(read(f"paired/{name}.nc"), "obs")
    assert result.sample == ("time",)
    assert pooled_theta(result) == pytest.approx(expected, rel=1e-7)


def test_era5_grib(real_data):
    path = real_data / "grib_ensembles" / "era5-levels-members.grib"
    with xr.open_dataset(path, backend_kwargs={"indexpath": ""}, decode_timedelta=True) as era5:
        result = theta(era5.t.isel(number=slice(1, None)), era5.t.sel(number=0))
    assert result == pytest.approx(0.8719469, rel=1e-7)


def test_moments_named_like_dataset_methods(read):
    (forecast,) = find_forecasts(read("emos_mean_std/*.nc"))
    assert (forecast.name, forecast.spread.name) == ("mean", "std")
