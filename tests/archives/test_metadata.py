"""What each file says about its own values still holds once the files are joined."""

import netCDF4
import numpy as np
import pytest
import xarray as xr

from tests.archives.layouts import hindcast, packed, plain_theta, split, truth, write
from xvarscale import open_archive


def edit(path, value=None, **attrs):
    """Set attributes of `t2m`, and its first stored number."""
    with netCDF4.Dataset(path, "a") as file:
        file.set_auto_maskandscale(False)
        for key, attribute in attrs.items():
            netCDF4.Variable.setncattr(file["t2m"], key, attribute)
        if value is not None:
            file["t2m"][(0,) * file["t2m"].ndim] = value


@pytest.mark.parametrize("is_packed", [False, True])
def test_each_files_valid_range_masks_its_own_values(tmp_path, is_packed):
    data = hindcast()
    paths = write(tmp_path, [packed(p) if is_packed else p for p in split(data, ["time"])])
    for number, path in enumerate(paths):
        limits = np.int16([-32600, 32600]) if is_packed else np.float32([200, 330 + number])
        edit(path, 32700, valid_range=limits)
    data.t2m[:, 0, 0, 0, 0] = np.nan
    archive = open_archive(paths)
    np.testing.assert_allclose(archive.t2m, data.t2m, atol=1e-3)
    assert "valid_range" not in archive.t2m.attrs


@pytest.mark.filterwarnings("ignore:.*missing_value", "ignore:.*multiple fill values")
@pytest.mark.parametrize("marker", [1e20, -999.9, "-999"])
@pytest.mark.parametrize("opener", [open_archive, xr.load_dataset])
def test_a_missing_value_of_another_type(tmp_path, opener, marker):
    data = hindcast()
    (path,) = write(tmp_path, [data], encoding={"t2m": {"_FillValue": None}})
    edit(path, float(marker), missing_value=marker)
    data.t2m[0, 0, 0, 0, 0] = np.nan
    theta = opener(path).varscale.fit(truth(data), method="nll").theta
    np.testing.assert_allclose(theta, plain_theta(data, truth(data)), rtol=1e-9)


def test_other_map_projections_are_other_grids(tmp_path):
    pole = {"grid_mapping_name": "rotated_latitude_longitude", "grid_north_pole_longitude": -170}
    pieces = [
        piece.assign(crs=((), 0, pole | {"grid_north_pole_latitude": latitude}))
        for piece, latitude in zip(split(hindcast(starts=2), ["time"]), (40, 20), strict=True)
    ]
    with pytest.raises(ValueError, match=r"part00.*another map projection.*part00"):
        open_archive(write(tmp_path, pieces))


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ({"units": "K"}, {}, "units"),
        ({"cell_methods": "time: maximum"}, {"cell_methods": "time: minimum"}, "cell_methods"),
        ({"cell_methods": "area: time: mean"}, {"cell_methods": "time: point"}, "cell_methods"),
    ],
)
def test_files_that_may_hold_another_quantity(tmp_path, first, second, message):
    one, other = (piece.copy() for piece in split(hindcast(starts=2), ["time"]))
    one.t2m.attrs, other.t2m.attrs = first, second
    with pytest.raises(ValueError, match=message):
        open_archive(write(tmp_path, [one, other]))


def test_a_maximum_does_not_pair_with_a_minimum():
    data = hindcast()
    data.t2m.attrs["cell_methods"] = "time: maximum"
    with pytest.raises(ValueError, match="cell_methods"):
        data.varscale.fit(truth(data).assign_attrs(cell_methods="area: mean time: minimum"))


def test_each_variable_keeps_its_height(tmp_path):
    data = hindcast()
    pieces = data.assign_coords(height=2.0), data.rename(t2m="wind").assign_coords(height=10.0)
    wind = open_archive(write(tmp_path, pieces)).wind
    model = wind.varscale.fit(truth(data).assign_coords(height=10.0)).compute()
    with pytest.raises(ValueError, match="height"):
        wind.varscale.fit(truth(data).assign_coords(height=100.0))
    with pytest.raises(ValueError, match="height"):
        pieces[1].assign_coords(height=100.0).varscale.transform(model)


def test_a_model_from_files_per_start_applies_to_one_of_them(tmp_path):
    data = hindcast()
    pieces = [
        piece.rename(time="reftime").swap_dims(step="valid_time").drop_vars("step")
        for piece in split(data, ["time"])
    ]
    paths = write(tmp_path, pieces)
    archive = open_archive(paths)
    model = archive.varscale.fit(truth(data), method="nll").compute()
    alone = open_archive(paths[2]).varscale.transform(model).t2m_stddev
    np.testing.assert_array_equal(alone, archive.varscale.transform(model).t2m_stddev[2])


def test_hourly_times_stored_as_float32_days(tmp_path):
    hours = np.datetime64("2020-01-01", "ns") + np.arange(200) * np.timedelta64(1, "h")
    values = np.random.default_rng(0).normal(size=(200, 6))
    forecast = xr.DataArray(values[:, 1:], {"time": hours}, ("time", "member"), "x")
    encoding = {"time": {"dtype": "f4", "units": "days since 2000-01-01"}}
    observed = xr.Dataset({"x": ("time", values[:, 0])}, {"time": hours})
    (path,) = write(tmp_path, [observed], encoding=encoding)
    for opener in (xr.load_dataset, open_archive):
        assert forecast.varscale.fit(opener(path)).count == 200


def test_a_model_is_kept_only_if_the_files_carry_the_same(tmp_path):
    data = hindcast()
    models = [data.varscale.fit(truth(data) + bias) for bias in (0, 1)]
    one, two, three, _ = split(data, ["time"])
    pieces = zip((one, two, three), (models[0], *models), strict=True)
    paths = write(tmp_path, [piece.varscale.attach(model) for piece, model in pieces])
    np.testing.assert_array_equal(open_archive(paths[:2]).varscale.model.theta, models[0].theta)
    assert open_archive(paths).t2m.attrs == {"units": "K"}


def test_unwritten_packed_cells_stay_gaps_when_written_back(tmp_path):
    data = packed(hindcast())
    (path,) = write(tmp_path, [data])
    edit(path, -32767)
    with netCDF4.Dataset(path, "a") as file:
        file["t2m"].delncattr("_FillValue")
    open_archive(path).to_netcdf(tmp_path / "copy.nc")
    assert xr.load_dataset(tmp_path / "copy.nc").t2m.isnull().sum() == 1


def test_a_damaged_zarr_chunk_names_its_store(tmp_path):
    (store,) = write(tmp_path, [hindcast()], ".zarr")
    (chunk,) = (path for path in (store / "t2m" / "c").rglob("*") if path.is_file())
    chunk.write_bytes(chunk.read_bytes()[:-40])
    with pytest.raises(ValueError, match=store.name):
        open_archive(store).load()
