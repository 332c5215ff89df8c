"""Each form gives a model back whole."""

import subprocess
import sys

import numpy as np
import pytest
import xarray as xr

import xvarscale
from tests.storage.models import DAYS, LABELS, STATIONS, assert_whole, fitted, forecasts

FITS = {
    "default": {},
    "pooled ratio": {"method": "ratio", "feature": []},
    "seasons": {"method": "nll", "groupby": "time.season", "bounds": (280, None)},
    "window": {"groupby": "time.dayofyear", "window": 91, "feature": "lat"},
    "emos": {"method": "emos"},
}
ATTRS = {
    "units": "m",
    "valid_range": np.float32([0, 1]),
    "flag": np.int8(3),
    "nested": {"a": [1, (2.5, None, b"x")]},
    "data": "<script>",
    "_FillValue": -1,
}
LAYOUTS = {
    "no dims": {"coords": {}},
    "no coords": {"coords": {}, "sizes": {"x": 3, "y": 1}},
    "one cell": {"coords": {"x": [7]}},
    "attrs": {"coords": {"x": ("x", [1.0, 2.0], ATTRS), "crs": ((), 0, ATTRS)}},
    "curvilinear": {"coords": {"lat": (("y", "x"), np.arange(6.0).reshape(3, 2).T)}},
    "multi-index": {"coords": xr.Coordinates.from_pandas_multiindex(STATIONS, "station")},
    "no index": {"coords": xr.Coordinates({"x": [1, 2]}, indexes={})},
    "other index": {"coords": xr.Dataset(coords={"id": ("x", [5, 6])}).set_xindex("id").coords},
    "odd names": {
        "coords": {
            "a/b": [1],
            "a b": ["x", "y"],
            "": [2],
            "höhe" * 99: [3],
            "varscale_manifest": [5],
            "string1": [6, 7, 8],
            "char": ("a b", ["p", "q"]),
            "a_b_2_char": 1.5,
        }
    },
}


@pytest.fixture(scope="module")
def ds():
    return xvarscale.tutorial.ensemble(starts=52, members=5, lat=3, lon=2)[["t2m", "obs"]]


def copies(data, model, folder):
    yield data.varscale.attach(model).varscale.model
    for name in ("m.nc", "m.pt"):
        model.save(folder / name)
        yield xvarscale.load(folder / name)


@pytest.mark.parametrize("options", FITS.values(), ids=FITS)
def test_every_form_gives_the_model_back(ds, options, tmp_path):
    model = ds.varscale.fit("obs", **options)
    for copy in copies(ds, model, tmp_path):
        assert_whole(copy, model)
        xr.testing.assert_equal(ds.varscale.rescale(copy), ds.varscale.rescale(model))


@pytest.mark.parametrize("kind", LABELS)
def test_labels_come_back_whole_and_find_their_cells(tmp_path, kind):
    index = xr.Dataset(coords={"x": LABELS[kind] if kind != "float16" else [1, 2, 3]})
    if kind == "vlen str" and not index.identical(xr.Dataset(coords={"x": LABELS[kind].copy()})):
        pytest.skip("the lowest versions of xarray and pandas cannot compare such labels")
    for coords in (index.coords, {"label": ("x", LABELS[kind])}, index.isel(x=0).coords):
        data, model = forecasts(coords), fitted(coords)
        for copy in copies(data, model, tmp_path):
            assert_whole(copy, model)
        xr.testing.assert_equal(data.varscale.transform(copy), data.varscale.transform(model))


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_layouts_come_back_whole(tmp_path, layout):
    model = fitted(**layout)
    for copy in copies(forecasts(**layout), model, tmp_path):
        assert_whole(copy, model)


def test_variables_keep_their_own_labels_and_any_name(tmp_path):
    fits = [fitted(name=name, seed=len(name)) for name in ("a/b", "transform", "_weight")]
    fits += [fitted({"lat": [1.0, 2.0]}, name=name, method="ratio") for name in ("a_b", "θ")]
    model = xvarscale.merge(fits)
    for copy in copies(xr.Dataset(dict.fromkeys(model, 0)), model, tmp_path):
        assert_whole(copy, model)


def test_members_and_moments_on_different_dims(ds, tmp_path):
    point = ds.isel(lat=0, lon=0, drop=True)
    moments = {"u_mean": point.t2m.mean("member"), "u_std": point.t2m.std("member")}
    both = ds.assign(moments)
    fits = ds.varscale.fit("obs"), xr.Dataset(moments).varscale.fit(point.obs)
    model = xvarscale.merge(fits)
    both.to_netcdf(tmp_path / "f.nc")
    model.attach_to(tmp_path / "f.nc")
    for copy in (*copies(both, model, tmp_path), xvarscale.load(tmp_path / "f.nc")):
        assert_whole(copy, model)


def test_a_reloaded_model_takes_more_data(ds, tmp_path):
    early, late = ds.isel(time=slice(30)), ds.isel(time=slice(30, None))
    for copy in copies(ds, early.varscale.fit("obs"), tmp_path):
        updated = late.varscale.update(copy, "obs")
        xr.testing.assert_allclose(updated.parameters, ds.varscale.fit("obs").parameters)


@pytest.mark.parametrize("name", ["m.nc", "m.pt"])
def test_labels_of_an_unknown_type_are_refused_by_name(tmp_path, name):
    with pytest.raises(TypeError, match=r"'owner'.*type object"):
        fitted({"owner": ("x", np.array([object(), object()]))}).save(tmp_path / name)


@pytest.mark.parametrize("name", ["m.nc", "m.pt"])
def test_constants_take_no_room(tmp_path, name):
    model = fitted({}, {"x": 20_000}, method="ratio")
    model.save(tmp_path / name)
    varying = sum(array.nbytes for array in model.parameters.values() if array.std() > 0)
    assert (tmp_path / name).stat().st_size < 1.05 * varying < model.parameters.nbytes


@pytest.mark.parametrize("engine", ["netcdf4", "scipy"])
def test_the_model_file_is_plain_netcdf(tmp_path, engine):
    steps = np.array([6, 12], "m8[h]").astype("m8[ns]")
    coords = {"step": steps, "site": ["Bø", "Ås"], "z": ("site", [3, 4], {"units": "m"})}
    model = fitted({**coords, "founded": ("site", DAYS[:2].astype("M8[ns]")), "level": 850.0})
    model.save(tmp_path / "m.nc")
    with xr.open_dataset(tmp_path / "m.nc", engine=engine, decode_timedelta=True) as file:
        xr.testing.assert_identical(file.theta, model.theta)
        assert (file.method, file.ensemble_size) == ("nll", 5)


def test_several_variables_share_only_equal_dims(tmp_path):
    fits = fitted(), fitted(seed=1, name="u"), fitted({"lat": [1.0, 2.0]}, name="v")
    xvarscale.merge(fits).save(tmp_path / "m.nc")
    with xr.open_dataset(tmp_path / "m.nc") as file:
        xr.testing.assert_equal(file.u_theta, fits[1].theta)
        assert file.v_theta.lat_2.values.tolist() == [1, 2]
        assert file.v_method == "nll"


def test_a_model_file_survives_conversion(tmp_path):
    fitted().save(tmp_path / "m.nc")
    xr.load_dataset(tmp_path / "m.nc").to_netcdf(tmp_path / "copy", format="NETCDF4")
    xr.load_dataset(tmp_path / "m.nc").to_zarr(tmp_path / "store", consolidated=False)
    for name in ("copy", "store"):
        assert_whole(xvarscale.load(tmp_path / name), fitted())


def test_loading_a_dump_needs_neither_torch_nor_netcdf(tmp_path):
    fitted().save(tmp_path / "m.pt")
    code = (
        "import sys, xvarscale; xvarscale.load(sys.argv[1]);"
        "print(sorted({'torch', 'netCDF4', 'sklearn'} & set(sys.modules)))"
    )
    output = subprocess.check_output([sys.executable, "-c", code, tmp_path / "m.pt"], text=True)
    assert output.strip() == "[]"
