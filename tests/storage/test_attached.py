"""Models in the attributes of users' own files."""

import multiprocessing
import shutil

import numpy as np
import pytest
import xarray as xr

import xvarscale
from tests.helpers import nothing_computes
from tests.storage.models import GRID, assert_whole, fitted, forecasts, model_of
from xvarscale.storage import ModelFileError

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
    return forecasts().assign_attrs(history="made up")


@pytest.mark.parametrize("coords", [GRID, {}], ids=["grid", "one θ"])
@pytest.mark.parametrize(("engine", "format"), NETCDF)
def test_attributes_survive_netcdf_and_a_subset(tmp_path, forecast, coords, engine, format):
    saved = fitted(coords)
    subset = forecast.varscale.attach(saved).isel(lat=[2])
    subset.to_netcdf(tmp_path / "f.nc", engine=engine, format=format)
    assert_whole(xvarscale.load(tmp_path / "f.nc"), saved)
    with xr.open_dataset(tmp_path / "f.nc", engine=engine, chunks={}) as tagged:
        with nothing_computes():
            assert_whole(tagged.t2m.varscale.model, saved)
        expected = forecast.varscale.transform(saved).isel(lat=[2])
        xr.testing.assert_allclose(tagged.varscale.transform(), expected)


@pytest.mark.parametrize("coords", [GRID, {}], ids=["grid", "one θ"])
@pytest.mark.parametrize("version", [2, 3])
def test_attributes_survive_zarr(tmp_path, forecast, coords, version):
    saved = fitted(coords)
    forecast.varscale.attach(saved).to_zarr(tmp_path / "f.zarr", zarr_format=version)
    assert_whole(xvarscale.load(tmp_path / "f.zarr"), saved)


def test_attribute_names_share_a_prefix_and_a_small_theta_is_readable(forecast):
    attrs = forecast.varscale.attach(fitted()).t2m.attrs
    assert all(key.startswith("varscale_model") for key in attrs)
    np.testing.assert_array_equal(attrs["varscale_model_theta"], fitted().theta.values.ravel())


@pytest.mark.parametrize(("engine", "format"), NETCDF)
def test_attach_to_replaces_the_model_and_nothing_else(tmp_path, forecast, engine, format):
    path = tmp_path / "f.nc"
    forecast.to_netcdf(path, engine=engine, format=format)
    path.chmod(0o640)
    fitted({}).attach_to(path)
    with xr.open_dataset(path):  # a reader in this process must not be in the way
        fitted().attach_to(path)
    assert_whole(xvarscale.load(path), fitted())
    xr.testing.assert_identical(xr.load_dataset(path), forecast.varscale.attach(fitted()))
    assert path.stat().st_mode & 0o777 == 0o640
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("consolidated", [True, False])
@pytest.mark.parametrize("version", [2, 3])
def test_attach_to_a_zarr_store(tmp_path, forecast, version, consolidated):
    path = tmp_path / "f.zarr"
    forecast.to_zarr(path, zarr_format=version, consolidated=consolidated)
    fitted({}).attach_to(path)
    fitted().attach_to(path)
    reopened = xr.open_zarr(path, consolidated=consolidated)
    xr.testing.assert_identical(reopened, forecast.varscale.attach(fitted()))


@pytest.mark.parametrize("version", [2, 3])
def test_every_consolidated_parent_of_a_group_gets_the_new_model(tmp_path, forecast, version):
    path = tmp_path / "f.zarr"
    forecast.varscale.attach(fitted({})).to_zarr(path, group="a/b", zarr_format=version)
    fitted().attach_to(path / "a" / "b")
    assert_whole(xr.open_zarr(path, group="a/b", consolidated=True).varscale.model, fitted())


def attach_at_once(model, path, barrier):
    barrier.wait(60)
    model.attach_to(path)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("form", ["netcdf", "zarr"])
def test_processes_that_attach_at_once_lose_no_model(tmp_path, form):
    path, names, fork = tmp_path / "f", "abcd", multiprocessing.get_context("fork")
    data = xr.Dataset({name: ("x", np.ones(200_000)) for name in names})
    getattr(data, f"to_{form}")(path)
    barrier = fork.Barrier(len(names))
    jobs = [
        fork.Process(target=attach_at_once, args=(model_of([2], n), path, barrier)) for n in names
    ]
    for job in jobs:
        job.start()
    for job in jobs:
        job.join()
    assert [job.exitcode for job in jobs] == [0] * len(names)
    reopened = xr.load_dataset(path, engine=form.replace("cdf", "cdf4"))
    assert sorted(reopened.varscale.model) == list(names)
    assert list(tmp_path.iterdir()) == [path]


def test_a_model_of_moments_goes_on_the_mean(tmp_path, forecast):
    moments = xr.Dataset(
        {"u_mean": forecast.t2m.mean("member"), "u_std": forecast.t2m.std("member")}
    )
    model = moments.varscale.fit(forecast.obs, sample="time")
    moments.to_netcdf(tmp_path / "f.nc")
    model.attach_to(tmp_path / "f.nc")
    reopened = xr.load_dataset(tmp_path / "f.nc")
    assert not reopened.u_std.attrs
    assert_whole(reopened.u_mean.varscale.model, model)


def test_an_unnamed_model_goes_on_an_unnamed_array(tmp_path):
    xr.DataArray([1.0]).to_netcdf(tmp_path / "f.nc")
    model_of([2], None).attach_to(tmp_path / "f.nc")
    assert_whole(xvarscale.load(tmp_path / "f.nc"), model_of([2], None))


def test_a_failed_attach_leaves_the_file_as_it_was(tmp_path, forecast):
    path = tmp_path / "f.nc"
    forecast.to_netcdf(path)
    before = path.read_bytes()
    with pytest.raises(KeyError, match=r"no variable \['wind'\].*t2m"):
        xvarscale.merge([fitted(), fitted(name="wind")]).attach_to(path)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


def test_attach_to_needs_an_existing_netcdf_file(tmp_path):
    with pytest.raises(FileNotFoundError):
        fitted().attach_to(tmp_path / "f.grib")
    (tmp_path / "f.grib").write_bytes(b"GRIB" * 100)
    with pytest.raises(ValueError, match="not a readable netCDF"):
        fitted().attach_to(tmp_path / "f.grib")


def test_a_model_that_leaked_onto_another_variable_loads_once(tmp_path, forecast):
    dataset = forecast.varscale.attach(fitted())
    dataset.assign(copy=dataset.t2m).to_netcdf(tmp_path / "same.nc")
    assert_whole(xvarscale.load(tmp_path / "same.nc"), fitted())
    dataset.assign(copy=forecast.varscale.attach(fitted(seed=1)).t2m).to_netcdf(tmp_path / "two.nc")
    with pytest.raises(ModelFileError, match="different models of 't2m'"):
        xvarscale.load(tmp_path / "two.nc")


def test_a_file_without_a_model_says_so(tmp_path, forecast):
    forecast.to_netcdf(tmp_path / "f.nc")
    with pytest.raises(ModelFileError, match="no model attached"):
        xvarscale.load(tmp_path / "f.nc")


def test_attaching_to_real_files_changes_only_the_attributes(real_data, tmp_path):
    paths = sorted((real_data / "paired").glob("*.nc"))
    assert paths
    for source in paths:
        path = shutil.copyfile(source, tmp_path / source.name)
        before = xr.load_dataset(path, decode_cf=False)
        name = max(before.data_vars, key=lambda key: before[key].size)
        model = model_of([2], name)
        model.attach_to(path)
        assert_whole(xvarscale.load(path), model)
        after = xr.load_dataset(path, decode_cf=False)
        attrs = after[name].attrs
        after[name].attrs = {k: attrs[k] for k in attrs if not k.startswith("varscale_model")}
        xr.testing.assert_identical(after, before)
