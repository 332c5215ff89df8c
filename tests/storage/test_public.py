"""Real fits through `save`, `load`, `attach` and `attach_to`."""

import json
import random
import shutil

import numpy as np
import pytest
import xarray as xr

import xvarscale
from tests.helpers import nothing_computes
from tests.storage import damage
from tests.storage.records import LABELS, STATIONS
from xvarscale.model.attaching import without_model
from xvarscale.model.model import fits_of
from xvarscale.storage import ModelFileError, attributes

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata is currently not part")

FITS = {
    "nll": {},
    "pooled ratio": {"method": "ratio", "feature": []},
    "seasons": {"groupby": "time.season", "bounds": (280, None)},
    "window": {"groupby": "time.dayofyear", "window": 31, "feature": "lat"},
    "emos": {"method": "emos"},
}
WRITERS = {
    "netCDF4": lambda ds, path: ds.to_netcdf(path, format="NETCDF4"),
    "classic": lambda ds, path: ds.to_netcdf(path, format="NETCDF3_CLASSIC"),
    "zarr": lambda ds, path: ds.to_zarr(path),
}


@pytest.fixture(scope="module")
def ds():
    return xvarscale.tutorial.ensemble(starts=52, members=5, lat=3, lon=2)[["t2m", "obs"]]


@pytest.fixture(scope="module", params=FITS)
def model(request, ds):
    return ds.varscale.fit("obs", **FITS[request.param])


def assert_whole(found, expected):
    assert found.variables == expected.variables
    for name in expected:
        assert fits_of(found)[name].settings == fits_of(expected)[name].settings
        xr.testing.assert_identical(found[name].parameters, expected[name].parameters)
        assert found[name].theta.values.tobytes() == expected[name].theta.values.tobytes()


def copies(data, model, folder):
    yield data.varscale.attach(model).varscale.model
    for name in ("m.nc", "m.pt"):
        model.save(folder / name)
        yield xvarscale.load(folder / name)


def test_every_form_gives_the_model_back(ds, model, tmp_path):
    for copy in copies(ds, model, tmp_path):
        assert_whole(copy, model)
        xr.testing.assert_equal(ds.varscale.rescale(copy), ds.varscale.rescale(model))


@pytest.mark.parametrize("writer", WRITERS)
def test_an_attached_model_applies_to_a_later_subset(ds, model, tmp_path, writer):
    subset = {"lat": [2, 0], "step": 1, "time": slice(5)}
    expected = ds.varscale.transform(model).isel(subset)
    WRITERS[writer](ds.varscale.attach(model), tmp_path / "before")
    WRITERS[writer](ds, tmp_path / "after")
    model.attach_to(tmp_path / "after")
    for path in (tmp_path / "before", tmp_path / "after"):
        assert_whole(xvarscale.load(path), model)
        engine = "zarr" if writer == "zarr" else None
        with xr.open_dataset(path, engine=engine, chunks={}, decode_timedelta=True) as tagged:
            with nothing_computes():
                assert_whole(tagged.t2m.varscale.model, model)
            xr.testing.assert_allclose(tagged.isel(subset).varscale.transform(), expected)


@pytest.mark.parametrize("kind", [*(kind for kind in LABELS if kind != "float16"), "multi-index"])
def test_labels_of_every_kind_still_find_their_cells(ds, tmp_path, kind):
    sites = ds.isel(step=0, lon=0).drop_vars("lat").rename(lat="station")
    if kind == "multi-index":
        sites = sites.assign_coords(xr.Coordinates.from_pandas_multiindex(STATIONS, "station"))
    else:
        sites = sites.assign_coords(station=LABELS[kind])
    model = sites.varscale.fit("obs", sample="time")
    for copy in copies(sites, model, tmp_path):
        assert_whole(copy, model)
        xr.testing.assert_equal(sites.varscale.transform(copy), sites.varscale.transform(model))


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


def test_attaching_to_real_files_changes_only_the_attributes(real_data, tmp_path):
    paths = sorted((real_data / "paired").glob("*.nc"))
    assert paths
    for source in paths:
        path = shutil.copyfile(source, tmp_path / source.name)
        before = xr.load_dataset(path, decode_cf=False)
        name = max(before.data_vars, key=lambda key: before[key].size)
        model = xvarscale.VarianceScaling().fit(([0], [1]), [2]).to_model(name)
        model.attach_to(path)
        assert_whole(xvarscale.load(path), model)
        after = xr.load_dataset(path, decode_cf=False)
        after[name].attrs = without_model(after[name].attrs)
        xr.testing.assert_identical(after, before)


def load_edited(ds, model, edit, path):
    """Load a file whose description was edited, under a checksum that agrees with the edit."""
    attrs = ds.varscale.attach(model).t2m.attrs
    content = edit(json.loads(attrs[attributes.DESCRIPTION]))
    xr.Dataset({"t2m": ((), 0, damage.resealed(attrs, content))}).to_netcdf(path)
    return xvarscale.load(path)


def test_fuzzed_descriptions_give_a_usable_model_or_one_error(ds, model, tmp_path):
    def edit(content):
        return damage.malformed(content, rng, rng.choice(["settings", "settings", "parameters"]))

    rng, messages = random.Random(5), []
    for _ in range(damage.ROUNDS // 5):
        try:
            found = load_edited(ds, model, edit, tmp_path / "f.nc")
        except ModelFileError as error:
            messages.append(str(error))
            continue
        np.testing.assert_array_equal(found.theta, model.theta)
        assert "t2m" in repr(found)
    assert len(messages) > damage.ROUNDS // 20
    assert all("damaged" in message and message.isprintable() for message in messages)


@pytest.mark.parametrize(
    "settings",
    [
        {"method": "emos"},
        {"feature": ["lon", "lat", "step"]},
        {"groupby": "time.month", "group_dim": "month"},
        {"ensemble_size": 0},
        {"colour": "red"},
        {"realization": "lat"},
        {"bounds": [1.0, 0.0]},
        {"bounds": [float("nan"), None]},
        {"window": 3},
        {"periods": [["2020", "2019"]]},
        {"periods": [[1, 2], ["2019", "2020"]]},
    ],
    ids=str,
)
def test_impossible_settings(ds, tmp_path, settings):
    def edit(content):
        return content | {"settings": content["settings"] | settings}

    with pytest.raises(ModelFileError, match=r"damaged.*Restore"):
        load_edited(ds, ds.varscale.fit("obs"), edit, tmp_path / "f.nc")
