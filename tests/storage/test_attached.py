import numpy as np
import pytest
import xarray as xr

from tests.storage.records import assert_same, grid, record
from xvarscale import storage
from xvarscale.forecast import UNNAMED
from xvarscale.storage import attributes

NETCDF = [
    ("netcdf4", "NETCDF4"),
    ("netcdf4", "NETCDF4_CLASSIC"),
    ("netcdf4", "NETCDF3_CLASSIC"),
    ("h5netcdf", "NETCDF4"),
    ("scipy", "NETCDF3_64BIT"),
]
pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata is currently not part")


@pytest.fixture
def forecast():
    values = np.arange(6.0).reshape(3, 2)
    variables = {name: (("lat", "lon"), values, {"units": "K"}) for name in ("t2m", "t2m_mean")}
    return xr.Dataset(variables, grid().parameters.coords, {"history": "made up"})


def tagged(forecast, name, saved):
    return forecast.assign(t2m=forecast.t2m.assign_attrs(storage.to_attributes(name, saved)))


@pytest.mark.parametrize("saved", [grid(), record()], ids=["grid", "one θ"])
@pytest.mark.parametrize(("engine", "format"), NETCDF)
def test_attributes_survive_netcdf_and_a_subset(tmp_path, forecast, saved, engine, format):
    subset = tagged(forecast, "t2m", saved).isel(lat=[2])
    subset.to_netcdf(tmp_path / "f.nc", engine=engine, format=format)
    assert_same(storage.load(tmp_path / "f.nc"), {"t2m": saved})
    attrs = xr.load_dataset(tmp_path / "f.nc", engine=engine).t2m.attrs
    assert_same(dict([storage.from_attributes(attrs)]), {"t2m": saved})


@pytest.mark.parametrize("saved", [grid(), record()], ids=["grid", "one θ"])
@pytest.mark.parametrize("version", [2, 3])
def test_attributes_survive_zarr(tmp_path, forecast, saved, version):
    tagged(forecast, "t2m", saved).to_zarr(tmp_path / "f.zarr", zarr_format=version)
    assert_same(storage.load(tmp_path / "f.zarr"), {"t2m": saved})


def test_attribute_names_share_a_prefix_and_a_small_theta_is_readable():
    saved = record({"x": [1, 2]})
    attrs = storage.to_attributes("t2m", saved)
    assert all(key.startswith(storage.ATTRIBUTE_PREFIX) for key in attrs)
    np.testing.assert_array_equal(attrs["varscale_model_theta"], saved.parameters.theta)
    assert storage.from_attributes({"units": "K", 3: 4}) is None


@pytest.mark.parametrize(("engine", "format"), NETCDF)
def test_attach_to_replaces_the_model_and_nothing_else(tmp_path, forecast, engine, format):
    path = tmp_path / "f.nc"
    forecast.to_netcdf(path, engine=engine, format=format)
    path.chmod(0o640)
    storage.attach_to({"t2m": record()}, path)
    with xr.open_dataset(path):  # a reader in this process must not be in the way
        storage.attach_to({"t2m": grid()}, path)
    assert_same(storage.load(path), {"t2m": grid()})
    xr.testing.assert_identical(xr.load_dataset(path), tagged(forecast, "t2m", grid()))
    assert path.stat().st_mode & 0o777 == 0o640
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("consolidated", [True, False])
@pytest.mark.parametrize("version", [2, 3])
def test_attach_to_a_zarr_store(tmp_path, forecast, version, consolidated):
    path = tmp_path / "f.zarr"
    forecast.to_zarr(path, zarr_format=version, consolidated=consolidated)
    storage.attach_to({"t2m": record()}, path)
    storage.attach_to({"t2m": grid()}, path)
    reopened = xr.open_zarr(path, consolidated=consolidated)
    xr.testing.assert_identical(reopened, tagged(forecast, "t2m", grid()))


def test_a_model_of_moments_goes_on_the_mean(tmp_path, forecast):
    records = {"t2m": grid(mean="t2m_mean")}
    forecast.to_netcdf(tmp_path / "f.nc")
    storage.attach_to(records, tmp_path / "f.nc")
    reopened = xr.load_dataset(tmp_path / "f.nc")
    assert storage.from_attributes(reopened.t2m.attrs) is None
    assert storage.from_attributes(reopened.t2m_mean.attrs)[0] == "t2m"
    assert_same(storage.load(tmp_path / "f.nc"), records)


def test_an_unnamed_model_goes_on_an_unnamed_array(tmp_path):
    xr.DataArray([1.0]).to_netcdf(tmp_path / "f.nc")
    storage.attach_to({UNNAMED: grid()}, tmp_path / "f.nc")
    assert_same(storage.load(tmp_path / "f.nc"), {UNNAMED: grid()})


def test_a_failed_attach_leaves_the_file_as_it_was(tmp_path, forecast):
    path = tmp_path / "f.nc"
    forecast.to_netcdf(path)
    before = path.read_bytes()
    with pytest.raises(KeyError, match=r"no variable \['wind'\].*t2m"):
        storage.attach_to({"t2m": grid(), "wind": grid()}, path)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


def test_attach_to_needs_an_existing_netcdf_file(tmp_path):
    with pytest.raises(FileNotFoundError):
        storage.attach_to({"t2m": grid()}, tmp_path / "f.grib")
    (tmp_path / "f.grib").write_bytes(b"GRIB" * 100)
    with pytest.raises(ValueError, match="not a readable netCDF"):
        storage.attach_to({"t2m": grid()}, tmp_path / "f.grib")


def test_a_model_that_leaked_onto_another_variable_loads_once(tmp_path, forecast):
    dataset = tagged(forecast, "t2m", grid())
    dataset.assign(copy=dataset.t2m).to_netcdf(tmp_path / "same.nc")
    assert_same(storage.load(tmp_path / "same.nc"), {"t2m": grid()})
    dataset.assign(copy=tagged(forecast, "t2m", grid(1)).t2m).to_netcdf(tmp_path / "two.nc")
    with pytest.raises(storage.ModelFileError, match="different models of 't2m'"):
        storage.load(tmp_path / "two.nc")


def test_a_file_without_a_model_says_so(tmp_path, forecast):
    forecast.to_netcdf(tmp_path / "f.nc")
    with pytest.raises(storage.ModelFileError, match="no model attached"):
        storage.load(tmp_path / "f.nc")


def test_a_model_too_large_for_attributes_is_refused(monkeypatch):
    monkeypatch.setattr(attributes, "MAX_ATTACHED_BYTES", 100)
    with pytest.raises(ValueError, match="file of its own"):
        storage.to_attributes("t2m", grid())
