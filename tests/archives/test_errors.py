"""Files that do not belong together, or cannot be read, are refused by name."""

import os
import subprocess
import sys

import netCDF4
import numpy as np
import pytest
import xarray as xr

from tests.archives.layouts import hindcast, split, write
from xvarscale import open_archive


def message(paths, match, **options):
    with pytest.raises(ValueError, match=match) as raised:
        open_archive(paths, **options).load()
    return str(raised.value)


def with_attrs(**attrs):
    return lambda data: data.assign(t2m=data.t2m.assign_attrs(attrs))


@pytest.mark.parametrize(
    ("change", "match"),
    [
        (lambda data: data.assign_coords(lat=data.lat + 0.05), "different grids: 'lat'"),
        (lambda data: data.isel(lon=slice(1, None)), "different grids: 'lon'"),
        (lambda data: data.assign_coords(level=850), "along='level'"),
        (lambda data: data.rename(lat="y"), "not laid out alike"),
        (lambda data: data.isel(number=0, drop=True), "not laid out alike"),
        (lambda data: data.assign_coords(number=list("abcde")), "cannot be compared"),
        (with_attrs(units="degC"), "'K' in .* but 'degC' in"),
        (with_attrs(units="m"), "units"),
        (with_attrs(standard_name="dew_point_temperature"), "standard_name"),
    ],
)
def test_a_file_that_differs_is_named_beside_another(tmp_path, change, match):
    data = with_attrs(standard_name="air_temperature")(hindcast(starts=2)).assign_coords(level=500)
    first, second = split(data, ["time"])
    paths = write(tmp_path, [first, change(second)])
    text = message(paths, match)
    assert all(str(path) in text for path in paths)


def test_grids_without_labels_are_compared_by_size(tmp_path):
    first, second = split(hindcast(starts=2).drop_vars("lon"), ["time"])
    paths = write(tmp_path, [first, second.isel(lon=[0])])
    assert f"1 in {paths[1]}" in message(paths, "different grids")


def test_other_spellings_of_the_same_grid_and_units_pass(tmp_path):
    first, second = split(hindcast(starts=2), ["time"])
    second = with_attrs(units="kelvin")(second).assign_coords(lat=second.lat.astype("f4"))
    assert open_archive(write(tmp_path, [first, second])).t2m.shape == (2, 5, 3, 3, 4)


@pytest.mark.parametrize("starts", [[2], [1, 2], [0, 1, 2]])
def test_a_forecast_held_twice(tmp_path, starts):
    data = hindcast()
    paths = write(tmp_path, [data.isel(time=[0, 1, 2]), data.isel(time=starts)])
    assert f"{paths[0]} and {paths[1]} both hold 't2m'" in message(paths, "Leave one out")


def test_a_start_held_twice_in_one_file(tmp_path):
    paths = write(tmp_path, [hindcast().isel(time=[0, 0]), hindcast().isel(time=[1])])
    assert str(paths[0]) in message(paths, "more than once")


def test_a_repeated_mask_that_differs(tmp_path):
    pieces = split(hindcast(starts=2), ["time"], scalar=False)
    paths = write(tmp_path, [each.assign(mask=each.lat * at) for at, each in enumerate(pieces)])
    assert str(paths[0]) in message(paths, "'mask' is repeated")


@pytest.mark.parametrize("flavour", ["NETCDF4", "NETCDF3_CLASSIC"])
@pytest.mark.parametrize("kept", [0, 0.001, 0.5, 0.999])
def test_a_download_that_broke_off(tmp_path, flavour, kept):
    paths = write(tmp_path, split(hindcast(starts=2, lat=20, lon=20), ["time"]), format=flavour)
    os.truncate(paths[1], int(kept * paths[1].stat().st_size))
    assert str(paths[1]) in message(paths, "cannot open")


@pytest.mark.parametrize("records", [[], ["time"]])
@pytest.mark.parametrize("flavour", ["CLASSIC", "64BIT", "64BIT_DATA"])
def test_a_classic_file_with_room_in_its_header_that_lacks_one_byte(tmp_path, flavour, records):
    data = hindcast().assign_attrs(history="x" * 999)
    data["odd"] = ("time", "lat"), np.ones((4, 3), "i2")
    data["last"] = "time", np.ones(4)
    options = {"format": f"NETCDF3_{flavour}", "engine": "netcdf4", "unlimited_dims": records}
    (path,) = write(tmp_path, [data], **options)
    size = path.stat().st_size
    with netCDF4.Dataset(path, "a") as file:
        file.delncattr("history")
    xr.testing.assert_equal(open_archive(path), data)
    os.truncate(path, size - 1)
    assert message(path, "cut short")


def test_a_file_that_is_being_written(tmp_path):
    (path,) = write(tmp_path, [hindcast()])
    holding = (
        "import netCDF4, sys; f = netCDF4.Dataset(sys.argv[1], 'a'); print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", holding, path], **pipes) as writer:
        writer.stdout.readline()
        assert str(path) in message(path, "open for writing")
        writer.communicate(b"\n")
    assert open_archive(path).t2m.notnull().all()


@pytest.mark.parametrize("lat", [50, 500])
def test_damaged_compressed_values(tmp_path, lat):
    data = hindcast(lat=lat, lon=20)
    (path,) = write(tmp_path, [data], encoding={"t2m": {"zlib": True}})
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 2)
        file.write(bytes(100))
    assert str(path) in message(path, "cannot read .*'t2m' is damaged")


def test_a_file_that_changed_after_it_was_opened(tmp_path):
    (path,) = write(tmp_path, [hindcast()])
    archive = open_archive(path)
    hindcast(starts=9).to_netcdf(path)
    with pytest.raises(ValueError, match=f"{path} has changed"):
        archive.load()


def test_paths_that_are_no_forecasts(tmp_path):
    (tmp_path / "notes.txt").write_text("not a forecast")
    assert "notes.txt" in message(tmp_path / "notes.txt", "cannot open")
    assert f"{tmp_path}/*.nc" in message(tmp_path, "folder")
    assert message([], "no files")
    with pytest.raises(FileNotFoundError, match=r"\*\.nc"):
        open_archive(tmp_path / "*.nc")


def test_options_that_name_nothing(tmp_path):
    paths = write(tmp_path, [hindcast()])
    with pytest.raises(KeyError, match=r"'tas'.*\['t2m'\]"):
        open_archive(paths, variables="tas")
    assert "'number'" in message(paths, "realization='run'", realization="run")
    assert "'lat'" in message(paths, "cannot join along 'level'", along="level")
    assert "'lat'" in message(paths, r"chunks names \['y'\]", chunks={"y": 1})


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    paths = write(tmp_path, [xr.Dataset({"v": ("x", np.ones(2))})], ".zarr")
    (tmp_path / "forecast").write_bytes(b"GRIB")
    for module, extra, path in [("zarr", "zarr", paths), ("cfgrib", "grib", tmp_path / "forecast")]:
        monkeypatch.setitem(sys.modules, module, None)
        with pytest.raises(ImportError, match=rf"xvarscale\[{extra}\]"):
            open_archive(path)
