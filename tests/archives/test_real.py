"""Archives as their producers wrote them."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from xvarscale import open_archive


def load_grib(path, **options):
    return xr.load_dataset(path, engine="cfgrib", indexpath="", **options)


@pytest.mark.filterwarnings("ignore:.*members")
@pytest.mark.parametrize(("folder", "theta"), [("grid_t2m", 4.5394082), ("sites_t2m", 3.4197439)])
def test_mogreps(real_data, tmp_path, folder, theta):
    folder = real_data / "mogreps_uk" / folder
    history, truth = (open_archive(folder / kind / "*.nc") for kind in ("history", "truth"))
    assert history.varscale.fit(truth, feature=[], method="nll").theta.values == pytest.approx(
        theta, rel=1e-7
    )
    for start, path in enumerate(sorted(folder.glob("history/*.nc"))):
        xr.testing.assert_equal(history.isel(forecast_reference_time=start), xr.load_dataset(path))
    history.to_netcdf(tmp_path / "joined.nc")
    xr.testing.assert_identical(xr.load_dataset(tmp_path / "joined.nc"), history)


def test_forecasts_and_truth_in_one_glob_are_refused(real_data):
    with pytest.raises(ValueError, match=r"history.*truth.*separately"):
        open_archive(real_data / "mogreps_uk/sites_t2m/*/*.nc")


@pytest.mark.parametrize(
    "folder", ["glofas", "seas5_era5_grid", "subx_rmm1", "cesm_decadal", "mpi_cftime", "emos*"]
)
def test_a_single_file_is_what_xarray_opens(real_data, folder):
    paths = list(real_data.glob(f"{folder}/*.nc"))
    assert paths
    for path in paths:
        times = xr.coders.CFDatetimeCoder(use_cftime=folder == "mpi_cftime" or None)
        xr.testing.assert_identical(open_archive(path), xr.load_dataset(path, decode_times=times))


@pytest.mark.parametrize(
    ("forecasts", "observed", "theta"),
    [
        ("glofas/*reforecast*", "glofas/*reanalysis*", 3.7681041),
        ("seas5_era5_grid/*exp.nc", "seas5_era5_grid/*obs.nc", 1.6808923),
    ],
)
def test_theta_without_glue(real_data, forecasts, observed, theta):
    (target,) = open_archive(real_data / observed).data_vars.values()
    model = open_archive(real_data / forecasts).varscale.fit(target, feature=[], method="nll")
    assert model.theta.values == pytest.approx(theta, rel=1e-7)


def test_seasonal_files_on_three_grids_are_named(real_data):
    with pytest.raises(ValueError, match=r"different grids.*19811101.*20001101.*20141101"):
        open_archive(real_data / "ecmwf_seasonal_int16/*.nc")


def test_seasonal_files_with_their_own_scales_and_the_start_in_their_names(real_data):
    def with_start(dataset):
        year = Path(dataset.encoding["source"]).name[:4]
        return dataset.assign_coords(forecast_reference_time=np.datetime64(f"{year}-11-01", "ns"))

    folder = real_data / "ecmwf_seasonal_int16"
    paths = [*sorted(folder.glob("198*.nc")), *folder.glob("2017*.nc")]
    t2m = open_archive(paths, preprocess=with_start).t2m.load()
    assert t2m.shape == (10, 215, 51, 2, 3)
    for values, path in zip(t2m, paths, strict=True):
        expected = xr.load_dataset(path).t2m
        np.testing.assert_array_equal(values.dropna("number"), expected)
        np.testing.assert_array_equal(values.time, expected.time)


def test_grib_control_and_perturbed_members_on_a_cluster(real_data, client):
    path = real_data / "grib_ensembles/z500_ens.grib"
    z = open_archive(path).z.compute(scheduler=client)
    assert z.sizes["number"] == 51
    for kind in ("cf", "pf"):
        expected = load_grib(path, filter_by_keys={"dataType": kind}).z
        xr.testing.assert_equal(z.sel(number=expected.number), expected)


def test_grib_is_what_cfgrib_opens_and_gets_no_index_file(real_data, tmp_path):
    name = "era5-levels-members.grib"
    (path := tmp_path / name).write_bytes((real_data / "grib_ensembles" / name).read_bytes())
    xr.testing.assert_equal(open_archive(path), load_grib(path))
    assert list(tmp_path.iterdir()) == [path]


def test_grib_with_a_file_per_start_and_member(real_data, tmp_path):
    import eccodes

    with (real_data / "grib_ensembles/era5-levels-members.grib").open("rb") as source:
        while (message := eccodes.codes_grib_new_from_file(source)) is not None:
            keys = [eccodes.codes_get(message, key) for key in ("dataDate", "dataTime", "number")]
            with (tmp_path / "-".join(map(str, keys))).open("ab") as file:
                eccodes.codes_write(message, file)
            eccodes.codes_release(message)
    t = open_archive(tmp_path / "*", grib_options={"filter_by_keys": {"shortName": "t"}}).t
    model = t.isel(number=slice(1, None)).varscale.fit(
        t.isel(number=0, drop=True), feature=[], method="nll"
    )
    assert model.theta.values == pytest.approx(0.8719469, rel=1e-6)


def test_grib_messages_that_repeat_or_break_off(real_data, tmp_path, caplog):
    content = (real_data / "grib_ensembles/z500_ens.grib").read_bytes()
    for name, damaged in {"twice.grib": 2 * content, "short.grib": content[:-2000]}.items():
        (tmp_path / name).write_bytes(damaged)
        with pytest.raises(ValueError, match=name):
            open_archive(tmp_path / name)
    assert not caplog.records


def test_grib_messages_on_another_grid_of_the_same_shape(real_data, tmp_path):
    import eccodes

    source = real_data / "grib_ensembles/era5-levels-members.grib"
    with source.open("rb") as messages, (path := tmp_path / "joined.grib").open("wb") as file:
        while (message := eccodes.codes_grib_new_from_file(messages)) is not None:
            if eccodes.codes_get(message, "day") == 2:
                eccodes.codes_set(message, "longitudeOfFirstGridPointInDegrees", -179)
                eccodes.codes_set(message, "longitudeOfLastGridPointInDegrees", 178)
            eccodes.codes_write(message, file)
            eccodes.codes_release(message)
    with pytest.raises(ValueError, match="different grids"):
        open_archive(path)


def test_seasonal_grib_with_a_lead_per_month(real_data):
    path = real_data / "grib_ensembles/forecast_monthly_ukmo.grib"
    monthly = load_grib(path, time_dims=["time", "forecastMonth"])
    xr.testing.assert_equal(open_archive(path), monthly)
    options = {"time_dims": ["time", "step"]}
    xr.testing.assert_equal(open_archive(path, grib_options=options), load_grib(path, **options))
